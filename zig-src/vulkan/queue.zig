//! The device's queue, as a ring of batches.
//!
//! Commands gather in the open batch, which is submitted when it is full or holds enough work, or
//! when someone waits. Each batch has its own staging and parameter memory, free again once the
//! batch is done, so the ring also bounds the work in flight. Submits are numbered by a timeline semaphore.

const std = @import("std");
const Error = @import("../system/failure.zig").Error;
const sync = @import("../system/sync.zig");
const vk = @import("vk.zig");
const Device = @import("device.zig").Device;
const barrier = @import("barrier.zig").barrier;
const blocks = @import("block.zig");
const Block = blocks.Block;
const Range = blocks.Range;

const batch_count = 8;
pub const staging_bytes = 4 << 20;
pub const parameter_bytes = 64 << 10;
/// A submit costs about as much as recording this many commands.
const commands_per_batch = 32;
/// Waking from a sleep in the driver takes tens of microseconds, so short waits poll.
const poll_nanoseconds = 2_000_000;

pub const Queue = struct {
    device: *Device,
    handle: vk.Queue = .null,
    command_pool: vk.CommandPool = .null,
    timeline: vk.Semaphore = .null,
    buffers: [batch_count]vk.CommandBuffer = @splat(.null),
    staging: Block = .{ .bytes = 0 },
    parameters: Block = .{ .bytes = 0 },
    /// The number of the last submit, and of the last one known to be done.
    submitted: u64 = 0,
    completed: u64 = 0,
    lose_after: ?u64 = null,
    batch: Batch = .{},
    /// What the last command was. Between two kernels a lighter barrier will do.
    last: Command = .transfer,

    pub const Command = enum { kernel, transfer };

    const Batch = struct { commands: u32 = 0, cost: u64 = 0, staged: u64 = 0, parameters: u64 = 0 };

    pub fn init(device: *Device) Error!Queue {
        const family = device.hardware.queue_family;
        var queue: Queue = .{ .device = device };
        errdefer queue.deinit();
        device.commands.GetDeviceQueue(device.handle, family, 0, &queue.handle);
        queue.command_pool = try device.create("CommandPool", .{
            .flags = vk.COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
            .queueFamilyIndex = family,
        });
        const timeline: vk.SemaphoreTypeCreateInfo = .{ .semaphoreType = vk.SEMAPHORE_TYPE_TIMELINE };
        queue.timeline = try device.create("Semaphore", .{ .pNext = &timeline });
        for (&queue.buffers) |*buffer| buffer.* = try queue.createBuffer();
        queue.staging = try .init(device, .staging, batch_count * staging_bytes);
        queue.parameters = try .init(device, .parameters, batch_count * parameter_bytes);
        return queue;
    }

    /// The device must be idle.
    pub fn deinit(queue: *Queue) void {
        const device = queue.device;
        device.commands.DestroyCommandPool(device.handle, queue.command_pool, null);
        device.commands.DestroySemaphore(device.handle, queue.timeline, null);
        queue.staging.deinit(device);
        queue.parameters.deinit(device);
    }

    pub fn createBuffer(queue: *Queue) Error!vk.CommandBuffer {
        var buffer: vk.CommandBuffer = .null;
        const info: vk.CommandBufferAllocateInfo = .{ .commandPool = queue.command_pool, .commandBufferCount = 1 };
        try queue.device.check(queue.device.commands.AllocateCommandBuffers(queue.device.handle, &info, &buffer));
        return buffer;
    }

    pub fn destroyBuffer(queue: *Queue, buffer: vk.CommandBuffer) void {
        queue.device.commands.FreeCommandBuffers(queue.device.handle, queue.command_pool, 1, &buffer);
    }

    /// The number that the open batch will have.
    pub fn serial(queue: *const Queue) u64 {
        return queue.submitted + 1;
    }

    /// The open batch's command buffer, ready for a command that follows all earlier ones.
    pub fn next(queue: *Queue, command: Command) Error!vk.CommandBuffer {
        const device = queue.device;
        try device.checkAlive();
        const buffer = queue.buffers[queue.serial() % batch_count];
        if (queue.batch.commands == 0) {
            try queue.wait(queue.serial() -| batch_count);
            try device.check(device.commands.BeginCommandBuffer(
                buffer,
                &.{ .flags = vk.COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT },
            ));
        }
        queue.batch.commands += 1;
        barrier(device, buffer, if (queue.last == .kernel and command == .kernel) .kernels else .everything);
        queue.last = command;
        return buffer;
    }

    /// Counts the command just recorded, and submits the batch if it would keep the device busy for a while.
    /// The device pauses between submits, so batches grow longer when it already has two to work on.
    pub fn charge(queue: *Queue, cost: u64) Error!void {
        queue.batch.cost +|= cost;
        const worthwhile = queue.device.hardware.traits.submitCost() / 256;
        const full = queue.batch.commands >= commands_per_batch or queue.batch.cost >= 32 * worthwhile;
        if (full or (queue.batch.cost >= worthwhile and try queue.isDone(queue.submitted -| 1))) {
            try queue.submit(.null);
        }
    }

    /// Parameter memory for the command that follows, to be written after `next`. At most `parameter_bytes`.
    pub fn reserveParameters(queue: *Queue, bytes: u64) Error!Range {
        return queue.reserve(&queue.parameters, &queue.batch.parameters, bytes);
    }

    /// Staging memory in the same way. At most `staging_bytes`.
    pub fn reserveStaging(queue: *Queue, bytes: u64) Error!Range {
        return queue.reserve(&queue.staging, &queue.batch.staged, bytes);
    }

    fn reserve(queue: *Queue, block: *const Block, used: *u64, bytes: u64) Error!Range {
        const share = block.bytes / batch_count;
        if (used.* + bytes > share) {
            try queue.submit(.null);
            used.* = 0;
        }
        defer used.* += std.mem.alignForward(u64, bytes, blocks.host_alignment);
        return .{ .block = block, .offset = queue.serial() % batch_count * share + used.*, .bytes = bytes };
    }

    /// Submits the open batch, followed by `recorded` if there is one: kernels that start with their own barrier.
    pub fn submit(queue: *Queue, recorded: vk.CommandBuffer) Error!void {
        const device = queue.device;
        try device.checkAlive();
        if (recorded != .null and queue.last == .transfer) _ = try queue.next(.kernel);
        var storage: [2]vk.CommandBuffer = undefined;
        var buffers: std.ArrayList(vk.CommandBuffer) = .initBuffer(&storage);
        if (queue.batch.commands > 0) buffers.appendAssumeCapacity(queue.buffers[queue.serial() % batch_count]);
        if (recorded != .null) buffers.appendAssumeCapacity(recorded);
        if (buffers.items.len == 0) return;
        try queue.wait(queue.serial() -| batch_count);

        // Earlier calls have already returned, so if their commands are dropped no tensor can be trusted.
        if (queue.submitted == queue.lose_after) return device.lose();
        if (queue.batch.commands > 0 and device.commands.EndCommandBuffer(storage[0]) != vk.SUCCESS) {
            return device.lose();
        }
        const number = queue.serial();
        const signal: vk.TimelineSemaphoreSubmitInfo = .{
            .signalSemaphoreValueCount = 1,
            .pSignalSemaphoreValues = &number,
        };
        if (device.commands.QueueSubmit(queue.handle, 1, &.{
            .pNext = &signal,
            .commandBufferCount = @intCast(buffers.items.len),
            .pCommandBuffers = &storage,
            .signalSemaphoreCount = 1,
            .pSignalSemaphores = &queue.timeline,
        }, .null) != vk.SUCCESS) return device.lose();
        queue.submitted = number;
        queue.batch = .{};
    }

    /// If this or `wait` fails, part of a plan may have run, so the device counts as lost.
    pub fn isDone(queue: *Queue, number: u64) Error!bool {
        if (number <= queue.completed) return true;
        var value: u64 = 0;
        const result = queue.device.commands.GetSemaphoreCounterValue(queue.device.handle, queue.timeline, &value);
        // Some drivers signal the largest value when they lose the device.
        if (result != vk.SUCCESS or value > queue.submitted) return queue.device.lose();
        queue.completed = value;
        return number <= value;
    }

    /// Waits for a submit that has been made.
    pub fn wait(queue: *Queue, number: u64) Error!void {
        if (number <= queue.completed) return;
        const device = queue.device;
        // A software device needs the core for itself.
        const deadline = if (device.hardware.traits.software) 0 else sync.now() + poll_nanoseconds;
        while (sync.now() < deadline) : (std.atomic.spinLoopHint()) if (try queue.isDone(number)) return;
        const info: vk.SemaphoreWaitInfo = .{ .semaphoreCount = 1, .pSemaphores = &queue.timeline, .pValues = &number };
        while (!try queue.isDone(number)) {
            const result = device.commands.WaitSemaphores(device.handle, &info, std.time.ns_per_s);
            if (result != vk.SUCCESS and result != vk.TIMEOUT) return device.lose();
        }
    }

    pub fn finish(queue: *Queue) Error!void {
        try queue.submit(.null);
        try queue.wait(queue.submitted);
    }

    /// Leaves the device idle, even a lost one, and the driver's own threads done with what was submitted.
    pub fn drain(queue: *Queue) void {
        queue.finish() catch {};
        _ = queue.device.commands.DeviceWaitIdle(queue.device.handle);
    }
};
