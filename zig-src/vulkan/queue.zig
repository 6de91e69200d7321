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
const blocks = @import("block.zig");
const Block = blocks.Block;
const Range = blocks.Range;

const batch_count = 8;
const staging_bytes = 4 << 20;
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
    lose_after: ?u64,
    batch: Batch = .{},
    /// What the last command was. Between two kernels a lighter barrier will do.
    last: Command = .transfer,

    pub const Command = enum { kernel, transfer };

    const Batch = struct { commands: u32 = 0, cost: u64 = 0, staged: u64 = 0, parameters: u64 = 0 };

    pub fn init(device: *Device, lose_after: ?u64) Error!Queue {
        const commands = &device.commands;
        const family = device.hardware.queue_family;
        var queue: Queue = .{ .device = device, .lose_after = lose_after };
        errdefer queue.deinit();
        commands.GetDeviceQueue(device.handle, family, 0, &queue.handle);
        try device.check(commands.CreateCommandPool(device.handle, &.{
            .flags = vk.COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
            .queueFamilyIndex = family,
        }, null, &queue.command_pool));
        const timeline: vk.SemaphoreTypeCreateInfo = .{ .semaphoreType = vk.SEMAPHORE_TYPE_TIMELINE };
        try device.check(commands.CreateSemaphore(device.handle, &.{ .pNext = &timeline }, null, &queue.timeline));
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
        if (full or (queue.batch.cost >= worthwhile and try queue.isDone(queue.submitted -| 1))) try queue.submit(.null);
    }

    /// Parameter memory for the command that follows, to be written after `next`. At most `parameter_bytes`.
    pub fn reserveParameters(queue: *Queue, bytes: u64) Error!Range {
        return queue.reserve(&queue.parameters, &queue.batch.parameters, bytes);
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
        if (queue.batch.commands > 0 and device.commands.EndCommandBuffer(storage[0]) != vk.SUCCESS) return device.lose();
        const number = queue.serial();
        const signal: vk.TimelineSemaphoreSubmitInfo = .{ .signalSemaphoreValueCount = 1, .pSignalSemaphoreValues = &number };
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

    pub fn isDone(queue: *Queue, number: u64) Error!bool {
        if (number <= queue.completed) return true;
        var value: u64 = 0;
        try queue.device.check(queue.device.commands.GetSemaphoreCounterValue(queue.device.handle, queue.timeline, &value));
        // Some drivers signal the largest value when they lose the device.
        if (value > queue.submitted) return queue.device.lose();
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
            if (result != vk.TIMEOUT) try device.check(result);
        }
    }

    pub fn finish(queue: *Queue) Error!void {
        try queue.submit(.null);
        try queue.wait(queue.submitted);
    }

    pub fn copy(queue: *Queue, to: Range, from: Range) Error!void {
        queue.recordCopy(try queue.next(.transfer), to, from);
        try queue.charge(byte_cost * 2 * from.bytes);
    }

    pub fn fill(queue: *Queue, range: Range, byte: u8) Error!void {
        queue.device.commands.CmdFillBuffer(
            try queue.next(.transfer),
            range.block.buffer,
            range.offset,
            range.bytes,
            @as(u32, byte) * 0x01010101,
        );
        try queue.charge(byte_cost * range.bytes);
    }

    pub fn upload(queue: *Queue, to: Range, bytes: []const u8) Error!void {
        var done: usize = 0;
        while (done < bytes.len) : (done += staging_bytes) {
            const staged = try queue.reserve(&queue.staging, &queue.batch.staged, @min(staging_bytes, bytes.len - done));
            const buffer = try queue.next(.transfer);
            @memcpy(staged.host(), bytes[done..][0..staged.bytes]);
            try staged.flush(queue.device);
            queue.recordCopy(buffer, to.part(done, staged.bytes), staged);
            try queue.charge(byte_cost * staged.bytes);
        }
    }

    /// The device copies each piece while the host takes the one before.
    pub fn download(queue: *Queue, from: Range, bytes: []u8) Error!void {
        var requested: usize = 0;
        var previous: ?Range = null;
        while (requested < bytes.len or previous != null) {
            const arriving = queue.submitted;
            const current = if (requested < bytes.len)
                try queue.request(from.part(requested, @min(staging_bytes, bytes.len - requested)))
            else
                null;
            if (previous) |staged| {
                try queue.wait(arriving);
                try staged.invalidate(queue.device);
                @memcpy(bytes[requested - staged.bytes .. requested], staged.host());
            }
            if (current) |staged| requested += staged.bytes;
            previous = current;
        }
    }

    fn request(queue: *Queue, from: Range) Error!Range {
        const staged = try queue.reserve(&queue.staging, &queue.batch.staged, from.bytes);
        const buffer = try queue.next(.transfer);
        queue.recordCopy(buffer, staged, from);
        barrier(queue.device, buffer, .host);
        try queue.submit(.null);
        return staged;
    }

    fn recordCopy(queue: *Queue, buffer: vk.CommandBuffer, to: Range, from: Range) void {
        const region: vk.BufferCopy = .{ .srcOffset = from.offset, .dstOffset = to.offset, .size = from.bytes };
        queue.device.commands.CmdCopyBuffer(buffer, from.block.buffer, to.block.buffer, 1, &region);
    }
};

/// Moving a byte takes about as long as this many operations.
pub const byte_cost = 16;

pub fn barrier(device: *const Device, buffer: vk.CommandBuffer, between: enum { kernels, everything, host }) void {
    const Side = struct { stages: u32, reads: u32, writes: u32 };
    const kernels: Side = .{
        .stages = vk.PIPELINE_STAGE_COMPUTE_SHADER_BIT,
        .reads = vk.ACCESS_SHADER_READ_BIT,
        .writes = vk.ACCESS_SHADER_WRITE_BIT,
    };
    const everything: Side = .{
        .stages = kernels.stages | vk.PIPELINE_STAGE_TRANSFER_BIT,
        .reads = kernels.reads | vk.ACCESS_TRANSFER_READ_BIT,
        .writes = kernels.writes | vk.ACCESS_TRANSFER_WRITE_BIT,
    };
    const before = if (between == .kernels) kernels else everything;
    const after: Side = if (between == .host) .{
        .stages = vk.PIPELINE_STAGE_HOST_BIT,
        .reads = vk.ACCESS_HOST_READ_BIT,
        .writes = 0,
    } else before;
    const memory: vk.MemoryBarrier = .{ .srcAccessMask = before.writes, .dstAccessMask = after.reads | after.writes };
    device.commands.CmdPipelineBarrier(buffer, before.stages, after.stages, 0, 1, &memory, 0, null, 0, null);
}
