//! One step of a device's work, done on the calling thread or handed to the device's queue.

const std = @import("std");
const buffers = @import("buffer.zig");
const failure = @import("../system/failure.zig");
const queues = @import("queue.zig");
const slots = @import("../plan/kernel.zig").slots;
const Binding = @import("../backend.zig").Binding;
const Device = @import("device.zig").Device;
const Lane = @import("lane.zig").Lane;
const Plan = @import("plan.zig").Plan;
const Buffer = buffers.Buffer;
const Error = failure.Error;
const allocator = @import("../system/heap.zig").allocator;

pub const When = enum {
    /// Done when `submit` returns.
    now,
    /// Now, unless that would mean waiting for queued work.
    soon,
    /// Now, unless that would mean waiting for any other work, such as another context's.
    if_free,
    /// On the queue's thread.
    later,
};

pub const Job = struct {
    lane: *Lane,
    /// Those that it makes come last, from `first_result` on.
    buffers: []const *Buffer,
    first_result: usize,
    /// The feeds of a run or the bytes of an upload. A queued job has its own copy.
    data: []const u8 = &.{},
    action: union(enum) {
        /// Buffers: the inputs, then the outputs.
        run: Run,
        upload: struct { offset: u64 },
        /// Buffers: from, to.
        copy,
        /// Buffers: the source, and the CPU buffer that owns `into` if there is one.
        download: struct { offset: u64, into: []u8 },
        /// Waits for the device.
        settle,
    },

    pub const Run = struct {
        plan: *Plan,
        /// Fills the outputs and the arena with NaN first, to expose a kernel that trusts them.
        poison: bool,
        /// Looks for a bad index at once.
        report: bool,
        nanoseconds: ?[]u64,
    };

    pub fn submit(job: *const Job, when: When) Error!void {
        const mutex = &job.lane.device.mutex;
        if (when == .later or (when != .now and !job.lane.isIdle())) return job.enqueue();
        job.lane.drain();
        if (when != .if_free) mutex.lock() else if (!mutex.tryLock()) return job.enqueue();
        defer mutex.unlock();
        return job.perform();
    }

    fn enqueue(job: *const Job) Error!void {
        const device = job.lane.device;
        try device.queue.start();
        const queued = try allocator.create(Queued);
        errdefer allocator.destroy(queued);
        queued.* = .{ .job = job.* };
        queued.job.buffers = try allocator.dupe(*Buffer, job.buffers);
        errdefer allocator.free(queued.job.buffers);
        queued.data = try allocator.alignedAlloc(u8, .@"4", job.data.len);
        @memcpy(queued.data, job.data);
        queued.job.data = queued.data;

        for (job.buffers) |buffer| buffer.retain();
        if (job.action == .run) job.action.run.plan.retain();
        job.lane.ticket = device.queue.push(&queued.entry);
        for (job.buffers, 0..) |buffer, index| {
            if (!job.writes(index)) continue;
            buffer.writer = device;
            buffer.ticket = job.lane.ticket;
        }
    }

    fn writes(job: *const Job, index: usize) bool {
        return index >= job.first_result or (job.action == .run and job.action.run.plan.compiled.inputs[index].written);
    }

    /// Under the device's lock.
    fn perform(job: *const Job) Error!void {
        const lane = job.lane;
        const device = lane.device;
        defer device.countJob();
        for (job.buffers, 0..) |buffer, index| if (job.writes(index)) {
            buffer.stamp = 0;
        };
        switch (job.action) {
            .run => |run| try job.performRun(run),
            .upload => |upload| try device.call("upload", .{ job.buffers[0].memory, upload.offset, job.data }),
            .copy => {
                try device.call("copy", .{ job.buffers[1].memory, job.buffers[0].memory });
                job.buffers[1].setValidity(job.buffers[0].validity);
            },
            .download => |download| {
                try lane.report();
                _ = try job.buffers[0].isUnconfirmed();
                if (download.into.len > 0) {
                    try device.call("download", .{ job.buffers[0].memory, download.offset, download.into });
                }
            },
            .settle => {
                try device.call("finish", .{});
                try lane.report();
            },
        }
    }

    fn performRun(job: *const Job, run: Run) Error!void {
        const lane = job.lane;
        const device = lane.device;
        const compiled = &run.plan.compiled;
        const outputs = job.buffers[job.first_result..];
        var unconfirmed = compiled.raises_fault;
        for (job.buffers[0..job.first_result], compiled.inputs) |buffer, input| {
            if (input.read) unconfirmed = try buffer.isUnconfirmed() or unconfirmed;
        }
        if (compiled.plan.kernels.len == 0) return;
        const validity = if (unconfirmed) try lane.faults.validityFor(compiled.raises_fault) else null;
        if (run.plan.executable == null) run.plan.executable = try device.call("prepare", .{&compiled.plan});

        try device.bindings.resize(allocator, compiled.plan.slot_count);
        const bindings = device.bindings.items;
        @memset(bindings[0..slots.first_input], .{ .memory = lane.faults.cell.memory });
        for (bindings[slots.first_input..][0..job.buffers.len], job.buffers, 0..) |*binding, buffer, index| {
            const is_constant = !run.plan.is_eager and !job.writes(index);
            if (is_constant and buffer.stamp == 0) {
                device.last_stamp += 1;
                buffer.stamp = device.last_stamp;
            }
            binding.* = .{ .memory = buffer.memory, .stamp = if (is_constant) buffer.stamp else 0 };
        }
        // Runs on a device take turns, so the pool hands the same arena from one to the next.
        const arena = bindings[compiled.plan.firstArenaSlot()..];
        allocateArena(device, compiled.plan.arena_blocks, arena) catch {
            device.call("trim", .{});
            try allocateArena(device, compiled.plan.arena_blocks, arena);
        };
        defer for (arena) |block| device.release(block.memory);

        if (run.poison) {
            for (arena) |block| try device.call("fill", .{ block.memory, 0xff });
            for (outputs) |output| if (output.bytes > 0) try device.call("fill", .{ output.memory, 0xff });
        }
        const feeds: []const u32 = if (job.data.len == 0) &.{} else @ptrCast(@alignCast(job.data));
        try device.call("run", .{ run.plan.executable.?, bindings, feeds, run.nanoseconds });
        for (outputs) |output| output.setValidity(validity);
        // Overwriting a spoilt tensor mends it, unless a bad index not yet reported has stopped the write.
        for (job.buffers[0..job.first_result], compiled.inputs) |buffer, input| {
            if (input.written and !input.read and buffer.validity != null) buffer.setValidity(lane.faults.validity);
        }
        if (run.report) try lane.report();
    }
};

/// All of the blocks, or none.
fn allocateArena(device: *Device, blocks: []const u64, bindings: []Binding) Error!void {
    for (blocks, bindings, 0..) |bytes, *binding, index| {
        errdefer for (bindings[0..index]) |earlier| device.release(earlier.memory);
        binding.* = .{ .memory = try device.allocate(bytes) };
    }
}

const Queued = struct {
    entry: queues.Entry = .{ .perform = perform },
    job: Job,
    data: []align(4) u8 = &.{},

    fn perform(entry: *queues.Entry) void {
        const queued: *Queued = @fieldParentPtr("entry", entry);
        const job = &queued.job;
        job.lane.device.mutex.lock();
        job.perform() catch |code| {
            // Nobody is there to throw to: whoever uses the results, or next waits for the device, is told.
            var cause = failure.take(code);
            if (code == error.OutOfMemory) cause.code = error.WasOutOfMemory;
            buffers.Validity.invalidate(job.buffers[job.first_result..], cause);
            const changes_state = job.action == .run and job.action.run.plan.compiled.writes_state;
            if (changes_state and job.lane.lost == null) job.lane.lost = cause;
        };
        job.lane.device.mutex.unlock();

        for (job.buffers) |buffer| buffer.release();
        if (job.action == .run) job.action.run.plan.release();
        allocator.free(job.buffers);
        allocator.free(queued.data);
        allocator.destroy(queued);
    }
};
