//! An executable recorded once against parameter memory of its own. A run rewrites that memory and submits.

const std = @import("std");
const Binding = @import("../backend.zig").Binding;
const Error = @import("../system/failure.zig").Error;
const vk = @import("vk.zig");
const barrier = @import("barrier.zig").barrier;
const Dispatch = @import("launcher.zig").Dispatch;
const executables = @import("executable.zig");
const host_alignment = @import("block.zig").host_alignment;
const Pool = @import("pool.zig").Pool;
const Queue = @import("queue.zig").Queue;
const Span = @import("spans.zig").Span;
const Executable = executables.Executable;
const allocator = @import("../system/heap.zig").allocator;

pub const Replay = struct {
    parameters: *Span,
    written: []u64 = &.{},
    /// One for each submit, since the work in a submit is bounded.
    buffers: std.ArrayList(vk.CommandBuffer) = .empty,
    /// The last submit that uses it.
    serial: u64 = 0,
    /// For the list of those that wait to be destroyed.
    next: ?*Replay = null,

    pub fn create(executable: *const Executable, queue: *Queue, pool: *Pool) Error!*Replay {
        const bytes = std.mem.alignForward(u64, executable.bytes(), host_alignment);
        const span = try pool.heap.take(bytes) orelse try pool.grow(queue.device, bytes);
        const replay = allocator.create(Replay) catch |err| {
            pool.heap.give(span);
            return err;
        };
        replay.* = .{ .parameters = span };
        errdefer replay.destroy(queue, pool);
        replay.written = try allocator.alloc(u64, executable.parameters.patches.items.len);
        @memset(replay.written, std.math.maxInt(u64));
        executable.writeTemplate(span.range);

        const device = queue.device;
        var rest: []const Dispatch = executable.dispatches;
        while (rest.len > 0) {
            const submitted, _ = executables.firstSubmit(device, rest);
            try replay.buffers.ensureUnusedCapacity(allocator, 1);
            const buffer = try queue.createBuffer();
            replay.buffers.appendAssumeCapacity(buffer);
            try device.check(device.commands.BeginCommandBuffer(buffer, &.{}));
            barrier(device, buffer, .kernels);
            executables.record(device, buffer, submitted, span.range);
            try device.check(device.commands.EndCommandBuffer(buffer));
            rest = rest[submitted.len..];
        }
        return replay;
    }

    /// The device must be done with it.
    pub fn destroy(replay: *Replay, queue: *Queue, pool: *Pool) void {
        for (replay.buffers.items) |buffer| queue.destroyBuffer(buffer);
        replay.buffers.deinit(allocator);
        allocator.free(replay.written);
        pool.heap.give(replay.parameters);
        allocator.destroy(replay);
    }

    /// One that the device is done with, holding this run's parameters.
    pub fn ready(
        executable: *Executable,
        queue: *Queue,
        pool: *Pool,
        bindings: []const Binding,
        feeds: []const u32,
    ) Error!*Replay {
        var oldest = executable.replays[0];
        const replay = for (&executable.replays) |*entry| {
            if (entry.* == null) entry.* = try create(executable, queue, pool);
            if (try queue.isDone(entry.*.?.serial)) break entry.*.?;
            if (entry.*.?.serial < oldest.?.serial) oldest = entry.*;
        } else oldest.?;
        try queue.wait(replay.serial);
        executable.writeRun(replay.parameters.range, bindings, feeds, replay.written);
        try replay.parameters.range.flush(queue.device);
        return replay;
    }

    pub fn submit(replay: *Replay, queue: *Queue) Error!void {
        for (replay.buffers.items) |buffer| {
            try queue.submit(buffer);
            replay.serial = queue.submitted;
        }
    }
};
