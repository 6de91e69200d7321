//! Turns a program into calls to the routines in shaders/program/, and rows of its parameter table.
//!
//! The routines are scalar. A program that covers four positions repeats each call for each lane,
//! except that aligned neighbours move as one quad and a value shared by the lanes is worked out once.

const std = @import("std");
const table = @import("../graph/table.zig");
const kernel = @import("../plan/kernel.zig");
const uniform = @import("uniform.zig");
const Parameters = @import("parameters.zig").Parameters;
const Call = @import("recipe.zig").Call;
const Value = @import("recipe.zig").Value;
const most_loads = @import("shaders.zig").Common.most_loads;
const Error = std.mem.Allocator.Error;

const Lanes = [4]Value;
const position: Value = .{ .kind = .parameter, .index = 0 };
const result: Value = .{ .kind = .parameter, .index = 1 };

pub const Translator = struct {
    program: kernel.Program,
    /// 1, or 4 when the first position is always a multiple of 4 and all four exist.
    lanes: u32,
    parameters: *Parameters,
    /// The calls are appended to it.
    recipe: *std.ArrayList(u8),
    calls: u32 = 0,
    registers: [table.limits.instructions]Lanes = undefined,
    /// Many gathers may share one load, and the table has no room for a copy each.
    load_rows: [most_loads]?u32 = @splat(null),
    fault_row: ?Value = null,
    /// Constants are packed four to a row.
    constant_row: u32 = 0,
    constants: u32 = 0,
    /// The slot of `ahead` in which a load already stands.
    slots: [table.limits.instructions]?u8 = @splat(null),

    /// Moves the first `most` loads that differ from one position to the next into a function of their own, and returns
    /// how many calls that has. No driver moves a load above a store, so only thus can several be in flight.
    pub fn readAhead(translator: *Translator, most: u32) Error!u32 {
        var slot: u8 = 0;
        for (translator.program.instructions, 0..) |instruction, index| {
            if (slot == most or !loadsAhead(translator.program, instruction)) continue;
            const bits = try translator.join(instruction.class, try translator.load(instruction.imm, null));
            _ = try translator.call("keep_ahead", null, &.{ .literal(slot), bits });
            translator.slots[index] = slot;
            slot += 1;
        }
        defer translator.calls = 0;
        return translator.calls;
    }

    pub fn epilogue(translator: *Translator) Error!void {
        try translator.evaluate();
        var raised: ?Value = null;
        const stores = translator.program.stores;
        var next: usize = 0;
        while (next < stores.len) {
            const one = &stores[next];
            if (one.guarded and raised == null) {
                raised = try translator.call("fault_raised", null, &.{try translator.fault()});
            }
            const guard: Value = if (one.guarded) raised.? else .literal(0);
            const is_pair = next + 1 < stores.len and translator.interleave(one, &stores[next + 1]);
            if (is_pair) try translator.storePair(stores[next..][0..2], guard) else try translator.store(one, guard);
            next += if (is_pair) 2 else 1;
        }
    }

    /// The last call gives the bits of the last register.
    pub fn prologue(translator: *Translator) Error!void {
        try translator.evaluate();
        const last = translator.program.instructions.len - 1;
        const class = translator.program.instructions[last].class;
        const register = translator.registers[last];
        _ = if (class == .i64)
            try translator.call("join_wide", null, register[0..1])
        else
            try translator.join(class, register);
    }

    fn evaluate(translator: *Translator) Error!void {
        for (translator.program.instructions, 0..) |*instruction, index| {
            const class = instruction.class;
            var lanes: Lanes = undefined;
            switch (instruction.opcode) {
                .load => lanes = if (translator.slots[index]) |slot|
                    try translator.split(class, try translator.call("kept_ahead", null, &.{.literal(slot)}), 0)
                else
                    try translator.load(instruction.imm, null),
                .gather => lanes = try translator.load(instruction.imm, translator.registers[instruction.a]),
                .constant => lanes = @splat(try translator.constant(class, instruction.imm)),
                .position => for (0..translator.lanes) |lane| {
                    lanes[lane] = try translator.call("from_bits", .i32, &.{try translator.positionOf(lane)});
                },
                .result => lanes = if (class == .i64)
                    @splat(try translator.call("wide_bits", null, &.{result}))
                else
                    try translator.split(class, result, instruction.imm),
                else => lanes = try translator.operate(instruction),
            }
            translator.registers[index] = if (translator.lanes == 1) @splat(lanes[0]) else lanes;
        }
    }

    fn operate(translator: *Translator, instruction: *const table.Instruction) Error!Lanes {
        const operands = instruction.operands();
        const from = translator.program.instructions[instruction.a].class;
        const extras: []const Value = switch (instruction.opcode) {
            .narrow => &.{.literal(instruction.imm)},
            .bound => &.{ try translator.word(@intCast(@min(instruction.imm, 1 << 31))), try translator.fault() },
            else => &.{},
        };
        var shared = true;
        for (operands) |operand| shared = shared and isShared(translator.registers[operand]);

        var lanes: Lanes = undefined;
        for (0..if (shared) 1 else translator.lanes) |lane| {
            var storage: [3]Value = undefined;
            var arguments: std.ArrayList(Value) = .initBuffer(&storage);
            for (operands) |operand| arguments.appendAssumeCapacity(translator.registers[operand][lane]);
            arguments.appendSliceAssumeCapacity(extras);
            lanes[lane] = try switch (instruction.opcode) {
                .convert => switch (from) {
                    inline else => |known| translator.call(
                        "convert_" ++ @tagName(known),
                        instruction.class,
                        arguments.items,
                    ),
                },
                .bitcast => translator.call(
                    "from_bits",
                    instruction.class,
                    &.{try translator.call("to_bits", from, arguments.items)},
                ),
                .select => translator.call("select", instruction.class, arguments.items),
                else => translator.call(@tagName(instruction.opcode), from, arguments.items),
            };
        }
        return if (shared) @splat(lanes[0]) else lanes;
    }

    fn load(translator: *Translator, nth: usize, indices: ?Lanes) Error!Lanes {
        const access = &translator.program.loads[nth];
        const class = access.dtype.class();
        const dtype: Value = .literal(@backingInt(access.dtype));
        const row = translator.load_rows[nth] orelse try translator.parameters.addAccess(access);
        translator.load_rows[nth] = row;
        const step = if (indices == null) undefined else try translator.word(@bitCast(access.gather_step));
        const pattern = if (indices == null or isShared(indices.?)) translator.patternOf(access) else .scattered;
        var lanes: Lanes = undefined;
        const first = try translator.elementOf(row, access.layout.rank, 0);
        for (0..translator.lanes) |lane| {
            var element = try translator.laneElement(row, &access.layout, first, lane);
            if (indices) |index| {
                element = try translator.call("gather_element", null, &.{ element, index[lane], step });
            }
            const arguments = [_]Value{ dtype, .literal(row), element };
            if (pattern == .quad or pattern == .run) {
                const stem = if (pattern == .run) "load_run" else "load4";
                return translator.split(class, try translator.call(stem, class, &arguments), 0);
            }
            lanes[lane] = try translator.call("load", class, &arguments);
            if (pattern == .shared) return @splat(lanes[0]);
        }
        return lanes;
    }

    fn store(translator: *Translator, one: *const kernel.Store, guard: Value) Error!void {
        const class = one.to.dtype.class();
        const register = translator.registers[one.register];
        const row = try translator.parameters.addAccess(&one.to);
        const indices = if (one.index) |index| translator.registers[index.register] else null;
        const step = if (indices == null) undefined else try translator.word(@bitCast(one.to.gather_step));
        const extent = if (one.index) |index| try translator.word(index.extent) else undefined;
        const pattern = if (indices == null or isShared(indices.?)) translator.patternOf(&one.to) else .scattered;
        const is_run = pattern == .run and class == .f32;
        const quad = pattern == .quad or is_run;
        const first = try translator.elementOf(row, one.to.layout.rank, 0);
        for (0..if (quad) 1 else translator.lanes) |lane| {
            var element = try translator.laneElement(row, &one.to.layout, first, lane);
            var held = guard;
            if (indices) |index| {
                element = try translator.call("gather_element", null, &.{ element, index[lane], step });
                held = try translator.call("held_outside", null, &.{ guard, index[lane], extent });
            }
            const value = if (quad) try translator.join(class, register) else register[lane];
            const arguments = [_]Value{ .literal(@backingInt(one.to.dtype)), .literal(row), element, held, value };
            _ = try translator.call(if (is_run) "store_run" else if (quad) "store4" else "store", class, &arguments);
        }
    }

    /// Whether the lanes of two stores take turns to fill two aligned quads, as those of a stack of pairs do.
    fn interleave(translator: *const Translator, even: *const kernel.Store, odd: *const kernel.Store) bool {
        var moved = even.to;
        const inner = &moved.layout.strides[moved.layout.rank - 1];
        if (even.index != null or inner.* != 2) return false;
        moved.layout.start += 1;
        if (!std.meta.eql(moved, odd.to)) return false;
        moved.layout.start -= 1;
        inner.* = 1;
        return translator.patternOf(&moved) == .quad;
    }

    /// Apart, 16-bit elements would each take two atomics.
    fn storePair(translator: *Translator, pair: *const [2]kernel.Store, guard: Value) Error!void {
        const to = &pair[0].to;
        const even, const odd = .{ translator.registers[pair[0].register], translator.registers[pair[1].register] };
        const row = try translator.parameters.addAccess(to);
        for ([_]usize{ 0, 2 }) |lane| {
            const element = try translator.elementOf(row, to.layout.rank, lane);
            const lanes: Lanes = .{ even[lane], odd[lane], even[lane + 1], odd[lane + 1] };
            const quad = try translator.join(to.dtype.class(), lanes);
            const arguments = [_]Value{ .literal(@backingInt(to.dtype)), .literal(row), element, guard, quad };
            _ = try translator.call("store4", to.dtype.class(), &arguments);
        }
    }

    /// Where the four lanes' elements lie. A run is like a quad but not aligned, and of elements smaller than a word.
    fn patternOf(translator: *const Translator, access: *const kernel.Access) enum { quad, run, shared, scattered } {
        const layout = &access.layout;
        const last = layout.rank - 1;
        if (translator.lanes == 1 or (last > 0 and layout.sizes[last] % 4 != 0)) return .scattered;
        if (layout.strides[last] == 0) return .shared;
        var offsets = layout.start | @as(u32, @bitCast(access.gather_step));
        for (layout.strides[0..last]) |stride| offsets |= @bitCast(stride);
        if (layout.strides[last] != 1 or access.region.slot == kernel.slots.feeds) return .scattered;
        if (offsets % 4 == 0 and access.dtype != .i64) return .quad;
        return if (access.dtype.size() < 4) .run else .scattered;
    }

    fn elementOf(translator: *Translator, row: u32, rank: u32, lane: usize) Error!Value {
        var cursor = try translator.call("open_cursor", null, &.{ .literal(row), try translator.positionOf(lane) });
        for (1..rank) |axis| cursor = try translator.call("cross_axis", null, &.{ .literal(row + axis), cursor });
        return translator.call("close_cursor", null, &.{ .literal(row), cursor });
    }

    /// Given the first lane's. Lanes that lie along one axis need no divisions of their own.
    fn laneElement(translator: *Translator, row: u32, layout: *const kernel.Layout, first: Value, lane: usize) !Value {
        if (lane == 0) return first;
        const last = layout.rank - 1;
        if (last > 0 and layout.sizes[last] % 4 != 0) return translator.elementOf(row, layout.rank, lane);
        return translator.call("lane_element", null, &.{ .literal(row + @min(last, 1)), first, .literal(lane) });
    }

    fn positionOf(translator: *Translator, lane: usize) Error!Value {
        return if (lane == 0) position else translator.call("lane_position", null, &.{ position, .literal(lane) });
    }

    fn split(translator: *Translator, class: table.Class, bits: Value, first: usize) Error!Lanes {
        var lanes: Lanes = undefined;
        for (0..translator.lanes) |lane| {
            lanes[lane] = try translator.call(
                "from_bits",
                class,
                &.{try translator.call("lane_bits", null, &.{ bits, .literal(first + lane) })},
            );
        }
        return lanes;
    }

    fn join(translator: *Translator, class: table.Class, lanes: Lanes) Error!Value {
        var bits: Lanes = @splat(.literal(0));
        for (0..translator.lanes) |lane| bits[lane] = try translator.call("to_bits", class, &.{lanes[lane]});
        return translator.call("join_lanes", null, &bits);
    }

    fn constant(translator: *Translator, class: table.Class, bits: u64) Error!Value {
        const low = try translator.word(@truncate(bits));
        return translator.call(
            "from_bits",
            class,
            if (class == .i64) &.{ low, try translator.word(@intCast(bits >> 32)) } else &.{low},
        );
    }

    fn word(translator: *Translator, value: u32) Error!Value {
        const place = translator.constants % 4;
        translator.constants += 1;
        if (place == 0) translator.constant_row = try translator.parameters.addRow([4]u32{ 0, 0, 0, 0 });
        translator.parameters.setWord(translator.constant_row, place, value);
        return translator.call("table_word", null, &.{ .literal(translator.constant_row), .literal(place) });
    }

    fn fault(translator: *Translator) Error!Value {
        const Row = struct { address: uniform.Address = .fault };
        if (translator.fault_row == null) translator.fault_row = .literal(try translator.parameters.addRow(Row{}));
        return translator.fault_row.?;
    }

    /// Calls the routine `stem`, or `stem_class`.
    fn call(translator: *Translator, stem: []const u8, class: ?table.Class, arguments: []const Value) Error!Value {
        var made: Call = .{};
        @memcpy(made.name[0..stem.len], stem);
        if (class) |suffix| {
            made.name[stem.len] = '_';
            @memcpy(made.name[stem.len + 1 ..][0..3], @tagName(suffix));
        }
        @memcpy(made.arguments[0..arguments.len], arguments);
        try translator.recipe.appendSlice(translator.parameters.allocator, std.mem.asBytes(&made));
        translator.calls += 1;
        return .{ .kind = .call, .index = @intCast(translator.calls - 1) };
    }
};

/// Whether `readAhead` takes it, while there is room.
fn loadsAhead(program: kernel.Program, instruction: table.Instruction) bool {
    if (instruction.opcode != .load or instruction.class == .i64) return false;
    const layout = &program.loads[instruction.imm].layout;
    return layout.strides[layout.rank - 1] != 0;
}

fn isShared(lanes: Lanes) bool {
    return lanes[0] == lanes[1];
}

test "the gathers of two long programs fit the table" {
    const allocator = std.testing.allocator;
    var instructions: [table.limits.instructions]table.Instruction = undefined;
    instructions[0] = .{ .opcode = .position, .class = .i32 };
    for (instructions[1..], 1..) |*instruction, index| instruction.* = if (index % 2 == 1)
        .{ .opcode = .bound, .class = .i32, .imm = index }
    else
        .{ .opcode = .gather, .class = .f32, .a = @intCast(index - 1) };
    const access: kernel.Access = .{
        .region = .{ .slot = kernel.slots.first_input, .offset = 0, .bytes = 4096 },
        .dtype = .f32,
        .layout = .{ .start = 0, .rank = table.limits.rank, .sizes = @splat(2), .strides = @splat(3) },
    };
    var parameters: Parameters = .{ .allocator = allocator };
    defer parameters.deinit();
    var recipe: std.ArrayList(u8) = .empty;
    defer recipe.deinit(allocator);
    for (0..2) |_| {
        const program: kernel.Program = .{ .instructions = &instructions, .loads = &.{access} };
        var translator: Translator = .{ .program = program, .lanes = 1, .parameters = &parameters, .recipe = &recipe };
        try translator.epilogue();
    }
    try std.testing.expect(parameters.bytes.items.len <= uniform.sizeOf(uniform.Table));
}
