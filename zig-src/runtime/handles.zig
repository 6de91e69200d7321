//! Numbers that stand for buffers and plans in JavaScript. Each holds a slot and that slot's
//! generation, so a stale one is an error rather than someone else's tensor.

const std = @import("std");
const failure = @import("../system/failure.zig");
const Buffer = @import("buffer.zig").Buffer;
const Plan = @import("plan.zig").Plan;
const allocator = @import("../system/heap.zig").allocator;

pub const Object = union(enum) { buffer: *Buffer, plan: *Plan };

/// Positive as an i32, and never 0. The slot is in the low bits, where JavaScript finds it too.
const Handle = packed struct(u32) { slot: u23, generation: u8, zero: u1 = 0 };

pub const Table = struct {
    slots: std.ArrayList(Slot) = .empty,
    free: std.ArrayList(u23) = .empty,

    const Slot = struct { object: ?Object, generation: u8 };

    pub fn deinit(table: *Table) void {
        table.slots.deinit(allocator);
        table.free.deinit(allocator);
    }

    /// Makes room, so that the next `count` calls of `add` cannot fail.
    pub fn reserve(table: *Table, count: usize) failure.Error!void {
        const total = table.slots.items.len + (count -| table.free.items.len);
        if (total > std.math.maxInt(u23)) {
            return failure.fail(error.OutOfMemory, "too many tensors are alive: {d}", .{total});
        }
        try table.slots.ensureTotalCapacity(allocator, total);
        try table.free.ensureTotalCapacity(allocator, total);
    }

    pub fn add(table: *Table, object: Object) u32 {
        const slot = table.free.pop() orelse fresh: {
            table.slots.appendAssumeCapacity(.{ .object = null, .generation = 1 });
            break :fresh table.slots.items.len - 1;
        };
        table.slots.items[slot].object = object;
        return table.handleAt(slot);
    }

    pub fn handleAt(table: *const Table, slot: usize) u32 {
        return @bitCast(Handle{ .slot = @intCast(slot), .generation = table.slots.items[slot].generation });
    }

    /// The pointer lasts until the next `reserve`.
    pub fn find(table: *Table, number: u32) ?*Object {
        const handle: Handle = @bitCast(number);
        if (handle.slot >= table.slots.items.len or table.handleAt(handle.slot) != number) return null;
        return if (table.slots.items[handle.slot].object) |*object| object else null;
    }

    pub fn remove(table: *Table, number: u32) ?Object {
        const object = (table.find(number) orelse return null).*;
        const handle: Handle = @bitCast(number);
        table.slots.items[handle.slot] = .{ .object = null, .generation = handle.generation % std.math.maxInt(u8) + 1 };
        table.free.appendAssumeCapacity(handle.slot);
        return object;
    }
};

test "a handle dies with its object, although the slot is reused" {
    var table: Table = .{};
    defer table.deinit();
    var buffer: Buffer = undefined;
    try table.reserve(1);
    const first = table.add(.{ .buffer = &buffer });
    try std.testing.expect(table.remove(first) != null);
    try table.reserve(1);
    const second = table.add(.{ .buffer = &buffer });
    try std.testing.expectEqual(1, table.slots.items.len);
    try std.testing.expect(table.find(first) == null and table.remove(first) == null and table.find(second) != null);
}
