//! What one JavaScript realm owns: its handles and its lanes. Used from that realm's thread alone.

const std = @import("std");
const devices = @import("device.zig");
const failure = @import("../system/failure.zig");
const handles = @import("handles.zig");
const Buffer = @import("buffer.zig").Buffer;
const Lane = @import("lane.zig").Lane;
const Plan = @import("plan.zig").Plan;
const Error = failure.Error;
const allocator = @import("../system/heap.zig").allocator;

pub const Context = struct {
    table: handles.Table = .{},
    lanes: [devices.max_devices]?*Lane = @splat(null),
    /// The buffers of the run being submitted.
    bound: std.ArrayList(*Buffer) = .empty,

    pub fn deinit(context: *Context) void {
        context.closeLanes(0);
        context.table.deinit();
        context.bound.deinit(allocator);
    }

    /// Frees all that it has on the devices from number `first` on.
    pub fn closeLanes(context: *Context, first: usize) void {
        for (context.lanes) |each| if (each) |open| open.drain();
        for (context.lanes[first..]) |*each| {
            const closing = each.* orelse continue;
            for (context.table.slots.items, 0..) |slot, index| {
                const device = switch (slot.object orelse continue) {
                    inline else => |object| object.device,
                };
                if (device == closing.device) context.release(context.table.handleAt(index));
            }
            closing.close();
            allocator.destroy(closing);
            each.* = null;
        }
    }

    pub fn lane(context: *Context, number: u32) Error!*Lane {
        _ = try devices.at(number);
        if (context.lanes[number]) |open| return open;
        const opened = try allocator.create(Lane);
        errdefer allocator.destroy(opened);
        opened.* = try .open(number);
        context.lanes[number] = opened;
        return opened;
    }

    /// Of a device on which it has a buffer or a plan.
    pub fn laneOf(context: *const Context, device: *const devices.Device) *Lane {
        for (context.lanes) |each| if (each) |open| if (open.device == device) return open;
        unreachable;
    }

    pub fn buffer(context: *Context, handle: u32) Error!*Buffer {
        const object = context.table.find(handle);
        if (object == null or object.?.* != .buffer) {
            return failure.fail(error.Disposed, "the tensor has been disposed", .{});
        }
        const found = object.?.buffer;
        if (found.writer != found.device) found.awaitWriter();
        return found;
    }

    pub fn plan(context: *Context, handle: u32) Error!*Plan {
        const object = context.table.find(handle);
        if (object == null or object.?.* != .plan) {
            return failure.fail(error.Disposed, "the plan has been disposed", .{});
        }
        return object.?.plan;
    }

    /// After `table.reserve`. The first handle takes over the creator's reference.
    pub fn adopt(context: *Context, held: *Buffer) u32 {
        context.attach(held);
        return context.table.add(.{ .buffer = held });
    }

    /// Points a handle at a new buffer, taking over the creator's reference.
    pub fn rebind(context: *Context, handle: u32, to: *Buffer) void {
        const object = context.table.find(handle).?;
        context.attach(to);
        context.detach(object.buffer);
        object.buffer = to;
    }

    /// A handle that is already gone is no error.
    pub fn release(context: *Context, handle: u32) void {
        switch (context.table.remove(handle) orelse return) {
            .buffer => |held| context.detach(held),
            .plan => |held| held.release(),
        }
    }

    fn attach(context: *Context, held: *Buffer) void {
        const account = context.laneOf(held.device);
        account.tensors += 1;
        held.handles += 1;
        if (held.handles > 1) return;
        account.bytes += held.bytes;
        account.peak_bytes = @max(account.peak_bytes, account.bytes);
    }

    fn detach(context: *Context, held: *Buffer) void {
        const account = context.laneOf(held.device);
        account.tensors -= 1;
        held.handles -= 1;
        if (held.handles > 0) return;
        account.bytes -= held.bytes;
        held.release();
    }
};
