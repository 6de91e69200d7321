//! Moves bytes between the host and buffers.

const std = @import("std");
const bulk = @import("../cpu/bulk.zig");
const cpu_backend = @import("../cpu/backend.zig");
const failure = @import("../system/failure.zig");
const Buffer = @import("buffer.zig").Buffer;
const Context = @import("context.zig").Context;
const Device = @import("device.zig").Device;
const Job = @import("job.zig").Job;
const Error = failure.Error;

/// These are copied sooner than the queue's thread is woken.
const brief_copy_bytes = 64 << 10;

pub fn allocate(context: *Context, device: u32, bytes: u64) Error!u32 {
    const lane = try context.lane(device);
    try context.table.reserve(1);
    return context.adopt(try lane.allocate(bytes));
}

pub fn alias(context: *Context, handle: u32) Error!u32 {
    const buffer = try context.buffer(handle);
    try context.table.reserve(1);
    return context.adopt(buffer);
}

fn checkRange(buffer: *const Buffer, offset: u64, length: u64) Error!void {
    if (offset +| length <= buffer.bytes) return;
    return failure.fail(
        error.InvalidArgument,
        "{d} bytes at {d} do not fit a tensor of {d} bytes",
        .{ length, offset, buffer.bytes },
    );
}

/// Between host memory and a CPU buffer that no job writes. It borrows the threads, unless they are at work.
fn copyOnHost(cpu: *Device, comptime To: type, comptime From: type, to: [*]To, from: []const From) void {
    const has_threads = from.len * @sizeOf(From) >= bulk.least_shared_bytes and cpu.mutex.tryLock();
    defer if (has_threads) cpu.mutex.unlock();
    bulk.copy(if (has_threads) cpu_backend.pool() else null, To, From, to, from);
}

/// Fills part of a buffer that has one handle. Doubles are stored as f32, and only in a CPU buffer that no job uses.
pub fn write(context: *Context, handle: u32, offset: u64, bytes: []const u8, are_doubles: bool) Error!void {
    const buffer = try context.buffer(handle);
    try checkRange(buffer, offset, if (are_doubles) bytes.len / 2 else bytes.len);
    if (buffer.handles > 1) return failure.fail(error.InvalidArgument, "cannot fill a tensor that has views", .{});
    if (bytes.len == 0) return;
    const is_free = buffer.device.isCpu() and buffer.references.load(.acquire) == 1;
    if (are_doubles and !(is_free and offset % 4 == 0 and (@intFromPtr(bytes.ptr) | bytes.len) % 8 == 0)) {
        return failure.fail(error.InvalidArgument, "doubles must be aligned, and fill a new tensor on the CPU", .{});
    }
    if (is_free) {
        // No job uses it, so there is no turn to wait for.
        buffer.stamp = 0;
        const to = buffer.hostBytes()[offset..].ptr;
        if (!are_doubles) return copyOnHost(buffer.device, u8, u8, to, bytes);
        return copyOnHost(buffer.device, f32, f64, @ptrCast(@alignCast(to)), @ptrCast(@alignCast(bytes)));
    }
    const action: @FieldType(Job, "action") = .{ .upload = .{ .offset = offset } };
    const job: Job = .{
        .lane = context.laneOf(buffer.device),
        .buffers = &.{buffer},
        .first_result = 0,
        .data = bytes,
        .action = action,
    };
    return job.submit(.soon);
}

pub fn read(context: *Context, handle: u32, offset: u64, into: []u8) Error!void {
    const buffer = try context.buffer(handle);
    try checkRange(buffer, offset, into.len);
    if (buffer.device.isCpu()) {
        buffer.awaitWriter();
        const bytes = buffer.hostBytes()[offset..][0..into.len];
        if (!try buffer.isUnconfirmed()) return copyOnHost(buffer.device, u8, u8, into.ptr, bytes);
    }
    const action: @FieldType(Job, "action") = .{ .download = .{ .offset = offset, .into = into } };
    const job: Job = .{
        .lane = context.laneOf(buffer.device),
        .buffers = &.{buffer},
        .first_result = 1,
        .action = action,
    };
    return job.submit(.now);
}

/// Copies part of a buffer to a new one on another device. One of the two devices is the CPU.
pub fn move(context: *Context, handle: u32, offset: u64, length: u64, device: u32) Error!u32 {
    const source = try context.buffer(handle);
    try checkRange(source, offset, length);
    if (device != 0 and !source.device.isCpu()) {
        return failure.fail(error.InvalidArgument, "a copy between GPUs goes through the CPU", .{});
    }
    const copy = try allocate(context, device, length);
    errdefer context.release(copy);
    if (device == 0) {
        try read(context, handle, offset, (try context.buffer(copy)).hostBytes());
    } else {
        try read(context, handle, 0, &.{}); // Waits for the contents, and fails if they are wrong.
        try write(context, copy, 0, source.hostBytes()[offset..][0..length], false);
    }
    return copy;
}

/// Queues a copy of part of a buffer to a new one on the CPU. Using that reports what went wrong.
pub fn stage(context: *Context, handle: u32, offset: u64, length: u64) Error!u32 {
    const source = try context.buffer(handle);
    try checkRange(source, offset, length);
    const copy = try allocate(context, 0, length);
    errdefer context.release(copy);
    const target = try context.buffer(copy);
    const action: @FieldType(Job, "action") = .{ .download = .{ .offset = offset, .into = target.hostBytes() } };
    const job: Job = .{
        .lane = context.laneOf(source.device),
        .buffers = &.{ source, target },
        .first_result = 1,
        .action = action,
    };
    try job.submit(if (source.device.isCpu() and length <= brief_copy_bytes) .if_free else .later);
    return copy;
}

pub fn synchronize(context: *Context, device: u32) Error!void {
    const job: Job = .{ .lane = try context.lane(device), .buffers = &.{}, .first_result = 0, .action = .settle };
    return job.submit(.now);
}
