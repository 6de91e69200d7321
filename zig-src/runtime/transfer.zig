//! Moves bytes between the host and buffers.

const std = @import("std");
const failure = @import("../system/failure.zig");
const Buffer = @import("buffer.zig").Buffer;
const Context = @import("context.zig").Context;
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

/// Fills part of a buffer that has one handle.
pub fn write(context: *Context, handle: u32, offset: u64, bytes: []const u8) Error!void {
    const buffer = try context.buffer(handle);
    try checkRange(buffer, offset, bytes.len);
    if (buffer.handles > 1) return failure.fail(error.InvalidArgument, "cannot fill a tensor that has views", .{});
    if (bytes.len == 0) return;
    if (buffer.device.isCpu() and buffer.references.load(.acquire) == 1) {
        // No job uses it, so there is no turn to wait for.
        buffer.stamp = 0;
        return @memcpy(buffer.hostBytes()[offset..][0..bytes.len], bytes);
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
        if (!try buffer.isUnconfirmed()) return @memcpy(into, buffer.hostBytes()[offset..][0..into.len]);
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
        try write(context, copy, 0, source.hostBytes()[offset..][0..length]);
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
