//! The library's own allocator: the C heap, counted, and with a way to make it fail on purpose.
//! Tests fail each allocation in turn and then look for leaks.

const std = @import("std");
const Alignment = std.mem.Alignment;
const parent = std.heap.c_allocator;

pub const allocator: std.mem.Allocator = .{
    .ptr = undefined,
    .vtable = &.{ .alloc = alloc, .resize = parent.vtable.resize, .remap = parent.vtable.remap, .free = free },
};

/// Host allocations and pieces of device memory that have not been given back.
var live: std.atomic.Value(u32) = .init(0);
var sabotage: std.atomic.Value(bool) = .init(false);
var attempts: std.atomic.Value(u64) = .init(0);
var failing: struct { first: u64 = 0, count: u64 = 0, most_bytes: u64 = 0 } = .{};

/// Of the allocations from now on, fails `count` after the first `skip`, and any of more than
/// `most_bytes` unless that is 0. Returns how many were tried since the last call. For an idle library.
pub fn failAllocations(skip: u32, count: u32, most_bytes: u32) u64 {
    failing = .{ .first = skip, .count = count, .most_bytes = most_bytes };
    sabotage.store(count > 0 or most_bytes > 0, .release);
    return attempts.swap(0, .monotonic);
}

pub fn liveAllocations() u32 {
    return live.load(.monotonic);
}

/// Counts an allocation about to be made, unless it is one that should fail.
pub fn admit(bytes: u64) error{OutOfMemory}!void {
    if (sabotage.load(.acquire)) {
        @branchHint(.cold);
        if (attempts.fetchAdd(1, .monotonic) -% failing.first < failing.count) return error.OutOfMemory;
        if (failing.most_bytes > 0 and bytes > failing.most_bytes) return error.OutOfMemory;
    }
    _ = live.fetchAdd(1, .monotonic);
}

/// Undoes `admit`.
pub fn dismiss() void {
    _ = live.fetchSub(1, .monotonic);
}

fn alloc(_: *anyopaque, bytes: usize, alignment: Alignment, return_address: usize) ?[*]u8 {
    admit(bytes) catch return null;
    return parent.rawAlloc(bytes, alignment, return_address) orelse {
        dismiss();
        return null;
    };
}

fn free(_: *anyopaque, memory: []u8, alignment: Alignment, return_address: usize) void {
    dismiss();
    parent.rawFree(memory, alignment, return_address);
}
