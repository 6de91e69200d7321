//! Turns a kernel's program into steps for a `Frame`: hoists what does not depend on the position, joins
//! neighbouring arithmetic into chains, gives registers their buffers, and finds the stores that need no copy.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const table = @import("../../../graph/table.zig");
const simd = @import("../simd.zig");
const chains = @import("chain.zig");
const frame = @import("frame.zig");
const opcodes = @import("opcodes.zig");
const Allocator = std.mem.Allocator;

const max_registers = table.limits.instructions;

/// Defines one register over a block.
pub const Step = struct {
    instruction: table.Instruction,
    register: u8,
    action: union(enum) {
        /// A source, `bound` or `gather`.
        fetch,
        loop: opcodes.Loop,
        /// Only finds room for a result of a chain. The chain's last step then runs it.
        link: ?*const chains.Chain,
    },
    /// Bytes of one element of the register.
    size: u8,
    /// Of its buffer in the frame.
    home: u32 = 0,
    /// For a load: whether the register may point at the data instead of holding a copy.
    in_place: bool = true,
    /// For a load: whether its readers widen 16-bit floats themselves, so that it may point at those too.
    stays_narrow: bool = false,
    /// For a gather: whether each run along its layout's last axis has one index.
    moves_runs: bool = false,
    /// The store whose memory may serve as its buffer, or that alone reads what it fetches.
    direct_store: ?u8 = null,
};

/// What a kernel does with a program's last register: nothing, reads it, or adds it up.
pub const Role = enum { epilogue, prologue, summed };

pub const Program = struct {
    source: kernel.Program = .{},
    /// Run once for a whole kernel.
    hoisted: []const Step = &.{},
    /// Registers that are written and read within one chain.
    chain_locals: []const u8 = &.{},
    /// Run for each block.
    steps: []const Step = &.{},
    /// Set when all it does is store float results as they come.
    plain_store: ?kernel.Dense = null,
    /// The shortest last axis among layouts of several axes, or 0. Blocks do best to follow it.
    width: usize = 0,
    /// If a layout with rows of that width has a third axis, its rows between two steps of that one. Otherwise 0.
    height: usize = 0,
    /// Whether a load walks down the columns of its tensor, which calls for squarer blocks.
    transposes: bool = false,
    /// Positions in a block.
    capacity: usize = frame.min_capacity,
    /// Roughly, the simple operations that one position takes.
    cost: usize = 1,
    /// The instructions that compute a value for each position.
    operations: usize = 0,
    /// Whether its last instruction, a product, is left for the caller to work out as it adds the values up.
    leaves_product: bool = false,

    pub fn compile(allocator: Allocator, source: kernel.Program, role: Role) !Program {
        if (source.instructions.len == 0) return .{};
        var compiler: Compiler = .{
            .allocator = allocator,
            .source = source,
            .role = role,
            .program = .{ .source = source, .plain_store = plainStore(source) },
        };
        for (source.loads) |load| compiler.program.follow(load.layout);
        for (source.stores) |store| compiler.program.follow(store.to.layout);
        compiler.schedule();
        const last = source.instructions[source.instructions.len - 1];
        const is_full = compiler.extents[source.instructions.len - 1] == .full;
        compiler.program.leaves_product = role == .summed and last.opcode == .mul and is_full;
        compiler.findChains();
        try compiler.makeSteps();
        for (source.instructions, compiler.extents[0..source.instructions.len]) |instruction, extent| {
            compiler.program.operations += @intFromBool(extent == .full and instruction.opcode.form() != .source);
        }
        return compiler.program;
    }

    /// Of a block, if it `transposes`: one cache line of each column, or two if that leaves the rows long enough.
    pub fn transposingRows(program: *const Program) usize {
        return if (program.capacity >= 4 * frame.min_capacity) 32 else 16;
    }

    fn follow(program: *Program, layout: kernel.Layout) void {
        program.cost += 1;
        if (layout.rank == 1) return;
        const last = layout.rank - 1;
        if (program.width == 0 or layout.sizes[last] < program.width) {
            program.width = layout.sizes[last];
            program.height = 0;
        }
        if (last > 1 and layout.sizes[last] == program.width) {
            program.height = std.math.gcd(program.height, @as(usize, layout.sizes[last - 1]));
        }
        const is_far = @abs(layout.strides[last]) >= @min(simd.lanes, 8);
        if (is_far and layout.strides[last - 1] == 1) program.transposes = true;
    }
};

/// How much of a block a register's values vary over.
const Extent = enum { uniform, broadcast, full };

const Compiler = struct {
    allocator: Allocator,
    source: kernel.Program,
    role: Role,
    program: Program,
    extents: [max_registers]Extent = undefined,
    uniform: [max_registers]bool = undefined,
    /// Each register is the same throughout aligned runs of this many positions, or everywhere if it is 0.
    alike: [max_registers]u32 = undefined,
    /// Registers in the order they are run, and each one's turn in that order.
    order: [max_registers]u8 = undefined,
    turns: [max_registers]usize = undefined,
    /// The turn of each register's last reader; past the end if the caller or a store reads it.
    last_use: [max_registers]usize = undefined,
    /// By turn, and false for one past the last.
    chained: [max_registers + 1]bool = @splat(false),

    /// Sources, broadcast values and gathers go first, so that they do not break up chains.
    fn schedule(compiler: *Compiler) void {
        const instructions = compiler.source.instructions;
        var stages: [max_registers]Extent = undefined;
        for (instructions, 0..) |*instruction, register| {
            var extent: Extent = switch (instruction.opcode) {
                .position, .gather => .full,
                .result => if (compiler.source.spread > 1) .broadcast else .full,
                .load => extentOf(compiler.source.loads[instruction.imm].layout),
                else => .uniform,
            };
            for (instruction.operands()) |operand| {
                extent = @fromBackingInt(@max(@backingInt(extent), @backingInt(compiler.extents[operand])));
            }
            compiler.extents[register] = extent;
            compiler.alike[register] = compiler.alikeFor(instruction);
            compiler.uniform[register] = extent == .uniform;
            stages[register] = if (extent == .full and instruction.opcode.form() == .source) .broadcast else extent;
        }
        // A gather takes with it all that its index is made from.
        var later = instructions.len;
        while (later > 0) {
            later -= 1;
            if (stages[later] == .full and instructions[later].opcode == .gather) stages[later] = .broadcast;
            if (stages[later] == .full) continue;
            for (instructions[later].operands()) |operand| {
                if (stages[operand] == .full) stages[operand] = .broadcast;
            }
        }
        var turn: usize = 0;
        for (std.enums.values(Extent)) |stage| for (instructions, 0..) |*instruction, register| {
            if (stages[register] != stage) continue;
            compiler.order[turn] = @intCast(register);
            compiler.turns[register] = turn;
            compiler.last_use[register] = turn;
            for (instruction.operands()) |operand| compiler.last_use[operand] = turn;
            turn += 1;
        };
        for (compiler.source.stores) |store| {
            compiler.last_use[store.register] = turn;
            if (store.index) |index| compiler.last_use[index.register] = turn;
        }
        compiler.last_use[instructions.len - 1] = turn;
    }

    fn alikeFor(compiler: *const Compiler, instruction: *const table.Instruction) u32 {
        var run: u32 = switch (instruction.opcode) {
            .position, .result, .gather => 1,
            .load => alikeIn(compiler.source.loads[instruction.imm].layout),
            else => 0,
        };
        for (instruction.operands()) |operand| {
            const other = compiler.alike[operand];
            if (other != 0) run = std.math.gcd(run, other);
        }
        return run;
    }

    /// The turns that become steps.
    fn turnCount(compiler: *const Compiler) usize {
        return compiler.source.instructions.len - @intFromBool(compiler.program.leaves_product);
    }

    /// Finding a chunk's operands takes longer than a pass of a cheap instruction does, so a chain must save passes.
    fn findChains(compiler: *Compiler) void {
        const instructions = compiler.source.instructions;
        for (compiler.order[0..compiler.turnCount()], 0..) |register, turn| {
            const instruction = instructions[register];
            compiler.chained[turn] = compiler.extents[register] == .full and instruction.opcode.form() != .source and
                chains.accepts(instruction, instructions[instruction.a].class);
        }
        var start: usize = 0;
        while (start < compiler.turnCount()) {
            const end = std.mem.findScalarPos(bool, &compiler.chained, start, false).?;
            var saved: usize = 0;
            for (start..end) |turn| saved += compiler.passesSaved(turn);
            if (2 * saved < end - start) @memset(compiler.chained[start..end], false);
            start = end + 1;
        }
    }

    /// A chain hands a result to the next link and converts 16-bit floats in registers, and interleaves the vectors of
    /// a long function.
    fn passesSaved(compiler: *const Compiler, turn: usize) usize {
        const source = compiler.source;
        const register = compiler.order[turn];
        const instruction = &source.instructions[register];
        var saved: usize = if (chains.interleaves(instruction.opcode)) 4 else 0;
        if (compiler.chained[turn + 1] and compiler.last_use[register] == turn + 1) {
            const next = source.instructions[compiler.order[turn + 1]];
            saved += @intFromBool(next.opcode != .select or next.a == register);
        }
        for (instruction.operands()) |operand| {
            const read = source.instructions[operand];
            const is_half = read.opcode == .load and chains.isHalf(source.loads[read.imm].dtype);
            saved += @intFromBool(is_half and compiler.last_use[operand] == turn);
        }
        for (source.stores) |store| saved += @intFromBool(store.register == register and chains.isHalf(store.to.dtype));
        return saved;
    }

    fn isChained(compiler: *const Compiler, turn: usize) bool {
        return compiler.chained[turn];
    }

    fn makeSteps(compiler: *Compiler) !void {
        const count = compiler.turnCount();
        var steps: std.ArrayList(Step) = try .initCapacity(compiler.allocator, count);
        var locals: std.ArrayList(u8) = try .initCapacity(compiler.allocator, max_registers);
        var busy_until: [max_registers]?usize = @splat(null);
        var buffers: usize = 0;
        var written: std.bit_set.IntegerBitSet(max_registers) = .empty;
        var chain_start: usize = 0;
        var hoisted: usize = 0;
        for (compiler.order[0..count], 0..) |register, turn| {
            var step = compiler.stepFor(register);
            if (compiler.uniform[register]) {
                step.home = frame.smallHome(register);
                steps.appendAssumeCapacity(step);
                hoisted += 1;
                continue;
            }
            compiler.program.cost += step.instruction.opcode.cost();
            if (turn == 0 or !compiler.isChained(turn) or !compiler.isChained(turn - 1)) chain_start = turn;
            if (compiler.isChained(turn)) {
                var end = turn + 1;
                while (compiler.isChained(end)) end += 1;
                step.action = .{ .link = if (end == turn + 1) try compiler.makeChain(
                    chain_start,
                    end,
                    &locals,
                ) else null };
                if (compiler.last_use[register] < end and end > turn + 1) continue;
            }
            // A result never shares a buffer with an operand, which may be of another size or shape.
            const buffer = for (busy_until, 0..) |until, index| {
                if (until == null or until.? < chain_start) break index;
            } else unreachable;
            busy_until[buffer] = compiler.last_use[register];
            buffers = @max(buffers, buffer + 1);
            step.home = @intCast(buffer);
            if (step.action != .fetch or compiler.isMoved(register)) step.direct_store = compiler.directStore(register);
            // Along long rows, a broadcast value fills little of its buffer.
            const is_thin = compiler.extents[register] == .broadcast and compiler.program.width >= 2 * simd.lanes;
            if (step.action != .fetch and step.direct_store == null and !is_thin) written.set(buffer);
            steps.appendAssumeCapacity(step);
        }
        const program = &compiler.program;
        program.capacity = frame.capacityFor(written.count(), buffers);
        for (steps.items[hoisted..]) |*step| step.home = frame.blockHome(step.home, program.capacity);
        program.hoisted = steps.items[0..hoisted];
        program.steps = steps.items[hoisted..];
        program.chain_locals = locals.items;
    }

    fn stepFor(compiler: *const Compiler, register: u8) Step {
        const source = compiler.source;
        const instruction = withThreeOperands(source.instructions[register]);
        const fetched = instruction.opcode.form() == .source or
            instruction.opcode == .bound or instruction.opcode == .gather;
        // A load that is stored as it is must not change under the stores before it.
        const stored_load = instruction.opcode == .load and compiler.last_use[register] == source.instructions.len;
        return .{
            .instruction = instruction,
            .register = register,
            .size = if (instruction.class == .i64) 8 else 4,
            .action = if (fetched)
                .fetch
            else
                .{ .loop = opcodes.loopFor(instruction, source.instructions[instruction.a].class) },
            .in_place = !(stored_load and isOverwritten(source, source.loads[instruction.imm])),
            .stays_narrow = compiler.staysNarrow(register),
            .moves_runs = instruction.opcode == .gather and
                compiler.alike[instruction.a] % lastSize(source.loads[instruction.imm].layout) == 0,
        };
    }

    /// For a load of 16-bit floats that only one chain reads. That widens them into a spare register.
    fn staysNarrow(compiler: *const Compiler, register: usize) bool {
        const source = compiler.source;
        const instruction = source.instructions[register];
        if (instruction.opcode != .load or compiler.extents[register] != .full) return false;
        const is_half = chains.isHalf(source.loads[instruction.imm].dtype);
        if (!is_half or compiler.spareFor(register) >= max_registers) return false;
        var is_read = false;
        for (compiler.turns[register] + 1..compiler.last_use[register] + 1) |turn| {
            if (turn == source.instructions.len) return false;
            is_read = is_read or compiler.reads(compiler.order[turn], register);
            if (is_read and !compiler.isChained(turn)) return false;
        }
        return is_read;
    }

    fn spareFor(compiler: *const Compiler, load: usize) usize {
        var spare = compiler.source.instructions.len;
        for (compiler.source.instructions[0..load]) |earlier| spare += @intFromBool(earlier.opcode == .load);
        return spare;
    }

    fn reads(compiler: *const Compiler, reader: usize, register: usize) bool {
        for (compiler.source.instructions[reader].operands()) |operand| if (operand == register) return true;
        return false;
    }

    /// For the end of a chain that nothing reads but one store of 16-bit floats. The chain narrows it to that dtype.
    fn narrowedTo(compiler: *const Compiler, register: u8) ?table.Dtype {
        const source = compiler.source;
        const turn = compiler.turns[register];
        if (compiler.role != .epilogue or !compiler.isChained(turn) or compiler.isChained(turn + 1)) return null;
        for (0..source.instructions.len) |reader| if (compiler.reads(reader, register)) return null;
        var dtype: ?table.Dtype = null;
        for (source.stores) |store| if (store.register == register) {
            if (dtype != null or !chains.isHalf(store.to.dtype)) return null;
            dtype = store.to.dtype;
        };
        return dtype;
    }

    fn makeChain(compiler: *const Compiler, start: usize, end: usize, locals: *std.ArrayList(u8)) !*const chains.Chain {
        const source = compiler.source;
        const registers = compiler.order[start..end];
        var in_memory: [max_registers]bool = @splat(false);
        var links: std.ArrayList(chains.Link) = .empty;
        // The register that each link defines.
        var defined: [max_registers]u8 = undefined;
        var renamed: [max_registers]u8 = std.simd.iota(u8, max_registers);
        var uniform: [max_registers]bool = @splat(false);
        @memcpy(uniform[0..source.instructions.len], compiler.uniform[0..source.instructions.len]);
        for (registers) |register| {
            var instruction = source.instructions[register];
            for (instruction.operands()) |operand| {
                if (renamed[operand] != operand or !compiler.staysNarrow(operand)) continue;
                renamed[operand] = @intCast(compiler.spareFor(operand));
                in_memory[operand] = true;
                defined[links.items.len] = renamed[operand];
                const dtype = source.loads[source.instructions[operand].imm].dtype;
                try links.append(compiler.allocator, .widening(dtype, operand));
            }
            instruction = withThreeOperands(instruction);
            inline for (.{ &instruction.a, &instruction.b, &instruction.c }) |operand| operand.* = renamed[operand.*];
            const in_hand: ?u8 = if (links.items.len > 0) defined[links.items.len - 1] else null;
            const reversed = instruction.opcode.arity() == 2 and instruction.a != in_hand and
                (instruction.b == in_hand or uniform[instruction.a]);
            var link: chains.Link = .of(instruction, reversed, &uniform);
            for (instruction.operands(), 0..) |operand, which| {
                if (which == @intFromBool(reversed)) {
                    if (operand == in_hand) continue;
                    link.takes = operand;
                } else if (uniform[operand]) continue;
                in_memory[operand] = true;
            }
            defined[links.items.len] = register;
            try links.append(compiler.allocator, link);
        }
        for (defined[0..links.items.len], links.items, 0..) |register, *link, index| {
            link.is_last = index == links.items.len - 1;
            const spans = link.is_last or (register < source.instructions.len and compiler.last_use[register] >= end);
            if (in_memory[register] or spans) link.keeps = register;
            if (in_memory[register] and !spans) locals.appendAssumeCapacity(register);
            in_memory[register] = spans;
        }
        const last = registers[registers.len - 1];
        if (compiler.narrowedTo(last)) |dtype| {
            links.items[links.items.len - 1].keeps = null;
            try links.append(compiler.allocator, .narrowing(dtype, last));
        }
        chains.joinIdioms(links.items);
        var spanning: std.ArrayList(u8) = .empty;
        for (in_memory, 0..) |spans, register| if (spans) try spanning.append(compiler.allocator, @intCast(register));
        const chain = try compiler.allocator.create(chains.Chain);
        chain.* = .{ .links = links.items, .spanning = spanning.items };
        return chain;
    }

    /// Whether it is a load or a gather that nothing reads but one store of the same dtype, to other memory.
    fn isMoved(compiler: *const Compiler, register: u8) bool {
        const source = compiler.source;
        const instruction = source.instructions[register];
        if (compiler.role != .epilogue or (instruction.opcode != .load and instruction.opcode != .gather)) return false;
        for (0..source.instructions.len) |reader| if (compiler.reads(reader, register)) return false;
        const load = source.loads[instruction.imm];
        var stores: usize = 0;
        for (source.stores) |store| {
            if (store.index != null and store.index.?.register == register) return false;
            if (store.register == register and store.to.dtype != load.dtype) return false;
            stores += @intFromBool(store.register == register);
        }
        return stores == 1 and !isOverwritten(source, load);
    }

    /// A register may be computed straight into memory if no later step needs what was there.
    fn directStore(compiler: *const Compiler, register: u8) ?u8 {
        const source = compiler.source;
        const turn = compiler.turns[register];
        candidates: for (source.stores, 0..) |store, index| {
            if (store.register != register or store.index != null) continue;
            const is_narrowed = store.to.dtype.size() < 4 and !compiler.isMoved(register);
            if (is_narrowed and compiler.narrowedTo(register) == null) continue;
            if (store.guarded and source.raisesFault()) continue;
            for (source.instructions, 0..) |instruction, reader| {
                if (instruction.opcode != .load and instruction.opcode != .gather) continue;
                const load = source.loads[instruction.imm];
                if (load.region.overlaps(store.to.region) and
                    (compiler.last_use[reader] > turn or load.dtype.size() != store.to.dtype.size()))
                {
                    continue :candidates;
                }
            }
            return @intCast(index);
        }
        return null;
    }
};

fn lastSize(layout: kernel.Layout) u32 {
    return layout.sizes[layout.rank - 1];
}

fn alikeIn(layout: kernel.Layout) u32 {
    return if (layout.isScalar()) 0 else if (layout.strides[layout.rank - 1] == 0) lastSize(layout) else 1;
}

fn extentOf(layout: kernel.Layout) Extent {
    if (layout.isScalar()) return .uniform;
    return if (layout.rank > 1 and (layout.strides[layout.rank - 1] == 0 or layout.strides[layout.rank - 2] == 0))
        .broadcast
    else
        .full;
}

/// Unused operands repeat a used one, so that a frame can treat every step alike.
fn withThreeOperands(instruction: table.Instruction) table.Instruction {
    var result = instruction;
    if (instruction.opcode.arity() < 2) result.b = instruction.a;
    if (instruction.opcode.arity() < 3) result.c = instruction.a;
    return result;
}

fn isOverwritten(source: kernel.Program, load: kernel.Access) bool {
    for (source.stores) |store| if (store.to.region.overlaps(load.region)) return true;
    return false;
}

fn plainStore(source: kernel.Program) ?kernel.Dense {
    if (source.instructions.len != 1 or source.instructions[0].opcode != .result or source.stores.len != 1) return null;
    const store = source.stores[0];
    const dense = store.to.layout.isContiguous() and store.to.layout.start == 0;
    if (!dense or store.to.dtype.class() != .f32 or store.guarded or source.spread > 1) return null;
    return .{ .region = store.to.region, .dtype = store.to.dtype };
}
