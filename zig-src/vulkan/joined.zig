//! A program that starts with a product's epilogue for each tap, and ends with the program that read its results.

const std = @import("std");
const table = @import("../graph/table.zig");
const kernel = @import("../plan/kernel.zig");
const views = @import("../plan/views.zig");
const most_loads = @import("shaders.zig").Common.most_loads;
const Allocator = std.mem.Allocator;

pub const Error = error{CannotJoin};
/// Where each register of a program now is.
pub const Registers = [table.limits.instructions]u8;
/// For each load of the reader, the register that stands in for it, if any does.
pub const Taken = [most_loads]?u8;

pub const Joined = struct {
    instructions: [table.limits.instructions]table.Instruction = undefined,
    instruction_count: u8 = 0,
    accesses: [most_loads]kernel.Access = undefined,
    access_count: u8 = 0,
    stores: [2 * table.limits.stores]kernel.Store = undefined,
    store_count: u8 = 0,

    /// Adds `source` but for its stores, at the positions that `view` gives.
    pub fn addSource(joined: *Joined, source: kernel.Program, view: kernel.Layout, tap: u32) Error!Registers {
        const first_load = joined.access_count;
        for (source.loads) |load| _ = try joined.addLoad(try seenThrough(view, load));
        var registers: Registers = undefined;
        for (source.instructions, 0..) |instruction, register| {
            var moved = instruction;
            if (moved.opcode == .position) return error.CannotJoin;
            if (moved.opcode == .result) moved.imm = tap;
            if (moved.opcode == .load or moved.opcode == .gather) moved.imm += first_load;
            registers[register] = try joined.add(moved, &registers);
        }
        return registers;
    }

    /// The register of what a load would find where the source had made this store.
    pub fn stored(joined: *Joined, store: kernel.Store, registers: *const Registers) Error!u8 {
        if (store.to.dtype.size() >= 4) return registers[store.register];
        const class, const dtype = .{ store.to.dtype.class(), @backingInt(store.to.dtype) };
        return joined.add(.{ .opcode = .narrow, .class = class, .a = store.register, .imm = dtype }, registers);
    }

    pub fn addStore(joined: *Joined, store: kernel.Store, registers: *const Registers) Error!void {
        if (joined.store_count == joined.stores.len) return error.CannotJoin;
        const added = &joined.stores[joined.store_count];
        added.* = store;
        added.register = registers[store.register];
        if (added.index) |*index| index.register = registers[index.register];
        joined.store_count += 1;
    }

    pub fn finish(joined: *Joined, arena: Allocator, reader: kernel.Program, taken: *const Taken) !?kernel.Program {
        joined.addReader(reader, taken) catch return null;
        return .{
            .count = reader.count,
            .instructions = try arena.dupe(table.Instruction, joined.instructions[0..joined.instruction_count]),
            .loads = try arena.dupe(kernel.Access, joined.accesses[0..joined.access_count]),
            .stores = try arena.dupe(kernel.Store, joined.stores[0..joined.store_count]),
        };
    }

    fn addReader(joined: *Joined, reader: kernel.Program, taken: *const Taken) Error!void {
        var places: [most_loads]u8 = undefined;
        for (reader.loads, 0..) |load, nth| if (taken[nth] == null) {
            places[nth] = try joined.addLoad(load);
        };
        var registers: Registers = undefined;
        for (reader.instructions, 0..) |instruction, register| {
            var moved = instruction;
            if (moved.opcode == .load or moved.opcode == .gather) {
                if (taken[moved.imm]) |known| {
                    registers[register] = if (moved.opcode == .load) known else return error.CannotJoin;
                    continue;
                }
                moved.imm = places[moved.imm];
            }
            registers[register] = try joined.add(moved, &registers);
        }
        for (reader.stores) |store| try joined.addStore(store, &registers);
    }

    /// `registers` says where the instruction's operands now are.
    fn add(joined: *Joined, instruction: table.Instruction, registers: *const Registers) Error!u8 {
        if (joined.instruction_count == joined.instructions.len) return error.CannotJoin;
        const added = &joined.instructions[joined.instruction_count];
        added.* = instruction;
        for (@constCast(added.operands())) |*operand| operand.* = registers[operand.*];
        joined.instruction_count += 1;
        return joined.instruction_count - 1;
    }

    fn addLoad(joined: *Joined, access: kernel.Access) Error!u8 {
        if (joined.access_count == joined.accesses.len) return error.CannotJoin;
        joined.accesses[joined.access_count] = access;
        joined.access_count += 1;
        return joined.access_count - 1;
    }
};

pub fn seenThrough(view: kernel.Layout, access: kernel.Access) Error!kernel.Access {
    var seen = access;
    seen.layout = views.compose(view, access.layout) orelse return error.CannotJoin;
    return seen;
}
