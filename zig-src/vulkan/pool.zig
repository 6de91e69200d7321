//! A heap that gets its blocks from the device.

const std = @import("std");
const Error = @import("../system/failure.zig").Error;
const Device = @import("device.zig").Device;
const blocks = @import("block.zig");
const Heap = @import("spans.zig").Heap;
const Span = @import("spans.zig").Span;
const allocator = @import("../system/heap.zig").allocator;

pub const Pool = struct {
    use: blocks.Use,
    /// Blocks grow with the pool from this size to eight times it, unless one span needs more.
    block_bytes: u64,
    heap: Heap = .{},

    /// Takes `bytes` from a new block.
    pub fn grow(pool: *Pool, device: *Device, bytes: u64) Error!*Span {
        const roomy = std.math.clamp(pool.heap.bytes.load(.monotonic) / 2, pool.block_bytes, 8 * pool.block_bytes);
        const whole = try allocator.create(Span);
        whole.* = .{ .range = .{ .offset = 0, .bytes = undefined, .block = made: {
            errdefer allocator.destroy(whole);
            const block = try allocator.create(blocks.Block);
            errdefer allocator.destroy(block);
            const preferred = std.mem.alignForward(u64, roomy, pool.block_bytes);
            block.* = blocks.Block.init(device, pool.use, @max(bytes, preferred)) catch |err|
                if (err == error.OutOfMemory and bytes < preferred) try .init(device, pool.use, bytes) else return err;
            break :made block;
        } } };
        whole.range.bytes = whole.range.block.bytes;
        return pool.heap.grow(whole, bytes);
    }

    /// Frees the blocks that have nothing in them. The device must be idle.
    pub fn trim(pool: *Pool, device: *Device) void {
        while (pool.heap.popIdle()) |block| {
            block.deinit(device);
            allocator.destroy(block);
        }
    }
};
