//! Turns a kernel's program into steps for a `Frame`: picks each opcode's loop, hoists what does not
//! depend on the position, gives registers their buffers, and finds the stores that need no copy.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const table = @import("../../../graph/table.zig");
const simd = @import("../simd.zig");
const frame = @import("frame.zig");
const opcodes = @import("opcodes.zig");

const max_registers = table.limits.instructions;

pub const Step = struct {
    instruction: table.Instruction,
    register: u8,
    /// Null for sources, `bound` and `gather`.
    loop: ?opcodes.Loop = null,
    /// Bytes of one element of the register.
    size: u8,
    /// Of its buffer in the frame.
    home: u32 = 0,
    /// For a source: whether the register may point at the data instead of holding a copy.
    in_place: bool = true,
    /// The store whose memory may serve as its buffer.
    direct_store: ?u8 = null,
};

pub const Program = struct {
    source: kernel.Program = .{},
    /// Run once for a whole kernel.
    hoisted: []const Step = &.{},
    /// Run for each block.
    steps: []const Step = &.{},
    /// Set when all it does is store f32 results as they come.
    plain_store: ?kernel.Region = null,
    /// The shortest last axis among layouts of several axes, or 0. Blocks do best to follow it.
    width: usize = 0,
    /// Whether a load walks down the columns of its tensor, which calls for squarer blocks.
    transposes: bool = false,
    /// Positions in a block.
    capacity: usize = frame.min_capacity,
    /// Roughly, the simple operations that one position takes.
    cost: usize = 1,

    pub fn compile(allocator: std.mem.Allocator, source: kernel.Program) !Program {
        const instructions = source.instructions;
        if (instructions.len == 0) return .{};
        var uniform: [max_registers]bool = undefined;
        var last_use: [max_registers]usize = undefined;
        for (instructions, 0..) |*instruction, register| {
            uniform[register] = switch (instruction.opcode) {
                .position, .result, .gather => false,
                .load => source.loads[instruction.imm].layout.isScalar(),
                else => true,
            };
            last_use[register] = register;
            for (instruction.operands()) |operand| {
                uniform[register] = uniform[register] and uniform[operand];
                last_use[operand] = register;
            }
        }
        for (source.stores) |store| last_use[store.register] = instructions.len;
        last_use[instructions.len - 1] = instructions.len;

        const steps = try allocator.alloc(Step, instructions.len);
        const hoisted_count = std.mem.count(bool, uniform[0..instructions.len], &.{true});
        var program: Program = .{ .source = source, .hoisted = steps[0..hoisted_count], .steps = steps[hoisted_count..] };
        var next = [2]usize{ hoisted_count, 0 };
        var busy_until: [max_registers]?usize = @splat(null);
        var buffers: usize = 0;
        var written: std.bit_set.IntegerBitSet(max_registers) = .empty;
        for (instructions, 0..) |instruction, register| {
            const step = &steps[next[@intFromBool(uniform[register])]];
            next[@intFromBool(uniform[register])] += 1;
            step.* = stepFor(source, register);
            if (uniform[register]) {
                step.home = frame.hoistedHome(register);
                step.in_place = false;
                continue;
            }
            // A result never shares a buffer with an operand, which may be of another size or shape.
            const buffer = for (busy_until, 0..) |until, index| {
                if (until == null or until.? < register) break index;
            } else unreachable;
            busy_until[buffer] = last_use[register];
            step.home = @intCast(buffer);
            buffers = @max(buffers, buffer + 1);
            if (step.loop != null) written.set(buffer);
            if (instruction.opcode == .load and last_use[register] == instructions.len) {
                step.in_place = !isOverwritten(source, source.loads[instruction.imm]);
            }
            if (step.loop != null) step.direct_store = directStore(source, register, &last_use);
            program.cost += costOf(instruction.opcode);
        }
        program.capacity = frame.capacityFor(written.count(), buffers);
        for (steps[hoisted_count..]) |*step| step.home = frame.blockHome(step.home, program.capacity);
        for (source.loads) |load| program.follow(load.layout);
        for (source.stores) |store| program.follow(store.to.layout);
        program.cost += source.stores.len;
        program.plain_store = plainStore(source);
        return program;
    }

    fn follow(program: *Program, layout: kernel.Layout) void {
        if (layout.rank == 1) return;
        const last = layout.rank - 1;
        if (program.width == 0 or layout.sizes[last] < program.width) program.width = layout.sizes[last];
        if (@abs(layout.strides[last]) >= simd.lanes and layout.strides[last - 1] == 1) program.transposes = true;
    }
};

fn stepFor(source: kernel.Program, register: usize) Step {
    var instruction = source.instructions[register];
    // Unused operands repeat a used one, so that a frame can treat every step as having three.
    if (instruction.opcode.arity() < 2) instruction.b = instruction.a;
    if (instruction.opcode.arity() < 3) instruction.c = instruction.a;
    const computed = instruction.opcode.form() != .source and instruction.opcode != .bound and instruction.opcode != .gather;
    return .{
        .instruction = instruction,
        .register = @intCast(register),
        .size = if (instruction.class == .i64) 8 else 4,
        .loop = if (computed) opcodes.loopFor(instruction, source.instructions[instruction.a].class) else null,
    };
}

fn isOverwritten(source: kernel.Program, load: kernel.Access) bool {
    for (source.stores) |store| if (store.to.region.overlaps(load.region)) return true;
    return false;
}

/// A register may be computed straight into memory if no later step needs what was there.
fn directStore(source: kernel.Program, register: usize, last_use: *const [max_registers]usize) ?u8 {
    candidates: for (source.stores, 0..) |store, index| {
        if (store.register != register or store.to.dtype.size() < 4) continue;
        if (store.guarded and source.raisesFault()) continue;
        for (source.instructions, 0..) |instruction, reader| {
            if (instruction.opcode != .load and instruction.opcode != .gather) continue;
            const load = source.loads[instruction.imm];
            if (load.region.overlaps(store.to.region) and (last_use[reader] > register or load.dtype.size() != store.to.dtype.size())) {
                continue :candidates;
            }
        }
        return @intCast(index);
    }
    return null;
}

fn plainStore(source: kernel.Program) ?kernel.Region {
    if (source.instructions.len != 1 or source.instructions[0].opcode != .result or source.stores.len != 1) return null;
    const store = source.stores[0];
    const dense = store.to.layout.isContiguous() and store.to.layout.start == 0;
    return if (dense and store.to.dtype == .f32 and !store.guarded) store.to.region else null;
}

fn costOf(opcode: table.Opcode) usize {
    return switch (opcode) {
        .pow, .random => 40,
        .exp, .expm1, .log, .log1p, .sin, .cos, .tanh, .erf, .gather => 10,
        .div, .sqrt => 4,
        else => 1,
    };
}
