//! An open Vulkan device: the `Backend` that the runtime calls.

const std = @import("std");
const backend = @import("../backend.zig");
const kernel = @import("../plan/kernel.zig");
const failure = @import("../system/failure.zig");
const Mutex = @import("../system/sync.zig").Mutex;
const Device = @import("device.zig").Device;
const executables = @import("executable.zig");
const Hardware = @import("hardware.zig").Hardware;
const Instance = @import("instance.zig").Instance;
const lowering = @import("lowering.zig");
const Pipelines = @import("pipelines.zig").Pipelines;
const Pool = @import("pool.zig").Pool;
const profile = @import("profile.zig");
const queues = @import("queue.zig");
const Range = @import("block.zig").Range;
const Replay = @import("replay.zig").Replay;
const Span = @import("spans.zig").Span;
const transfer = @import("transfer.zig");
const Error = failure.Error;
const Executable = executables.Executable;
const Memory = backend.Memory;
const allocator = @import("../system/heap.zig").allocator;

/// Tensors up to this size have blocks of their own, so that a small survivor pins no large block.
const small_bytes = 1 << 20;
/// Idle blocks beyond this are freed before a pool grows.
const idle_allowance = 256 << 20;
/// A plan with no more dispatches is recorded afresh into the open batch, which costs less than a submit.
const inline_dispatches = 4;

pub const Gpu = struct {
    device: Device,
    /// The most that tensors may take, so that a driver which would overcommit refuses instead.
    capacity: u64,
    pipelines: Pipelines,
    small: Pool = .{ .use = .tensors, .block_bytes = 4 << 20 },
    large: Pool = .{ .use = .tensors, .block_bytes = 32 << 20 },
    /// Guards the fields below. Calls come one at a time, except that `allocate` may have to trim.
    mutex: Mutex = .{},
    queue: queues.Queue,
    parameters: Pool = .{ .use = .parameters, .block_bytes = 1 << 20 },
    /// Replays of discarded executables that the device may still be running.
    retired: ?*Replay = null,

    pub fn create(instance: *const Instance, hardware: *const Hardware, capacity: u64) Error!*Gpu {
        const gpu = try allocator.create(Gpu);
        errdefer allocator.destroy(gpu);
        gpu.* = .{
            .device = try .init(instance, hardware),
            .capacity = capacity,
            .pipelines = undefined,
            .queue = undefined,
        };
        errdefer gpu.device.deinit();
        gpu.queue = try .init(&gpu.device);
        errdefer gpu.queue.deinit();
        gpu.pipelines = try .init(&gpu.device);
        return gpu;
    }

    pub fn destroy(gpu: *Gpu) void {
        gpu.trim();
        gpu.pipelines.deinit();
        gpu.queue.deinit();
        gpu.device.deinit();
        allocator.destroy(gpu);
    }

    pub fn allocate(gpu: *Gpu, wanted: u64) Error!Memory {
        try gpu.device.checkAlive();
        const hardware = gpu.device.hardware;
        const largest = std.mem.alignBackward(u64, @min(hardware.traits.largest_allocation, gpu.capacity), 64);
        if (wanted > largest) {
            return failure.fail(
                error.OutOfMemory,
                "cannot allocate {d} bytes on {s}: it allows at most {d} at once",
                .{ wanted, hardware.name(), largest },
            );
        }
        const bytes = std.mem.alignForward(u64, wanted, 64);
        const pool = gpu.poolFor(bytes);
        const span = try pool.heap.take(bytes) orelse grown: {
            if (pool.heap.idle_bytes.load(.monotonic) > idle_allowance) gpu.trim();
            break :grown gpu.grow(pool, bytes) catch |err| {
                if (err != error.OutOfMemory) return err;
                gpu.trim();
                break :grown try gpu.grow(pool, bytes);
            };
        };
        return .{ .address = span.range.address(), .bytes = bytes, .owner = @intFromPtr(span) };
    }

    pub fn release(gpu: *Gpu, memory: Memory) void {
        gpu.poolFor(rangeOf(memory).bytes).heap.give(@ptrFromInt(memory.owner));
    }

    pub fn trim(gpu: *Gpu) void {
        gpu.mutex.lock();
        defer gpu.mutex.unlock();
        gpu.drain();
        for ([_]*Pool{ &gpu.small, &gpu.large, &gpu.parameters }) |pool| pool.trim(&gpu.device);
    }

    pub fn upload(gpu: *Gpu, to: Memory, offset: u64, bytes: []const u8) Error!void {
        gpu.mutex.lock();
        defer gpu.mutex.unlock();
        try transfer.upload(&gpu.queue, rangeOf(to).part(offset, bytes.len), bytes);
    }

    pub fn download(gpu: *Gpu, from: Memory, offset: u64, bytes: []u8) Error!void {
        gpu.mutex.lock();
        defer gpu.mutex.unlock();
        try transfer.download(&gpu.queue, rangeOf(from).part(offset, bytes.len), bytes);
    }

    pub fn copy(gpu: *Gpu, to: Memory, from: Memory) Error!void {
        gpu.mutex.lock();
        defer gpu.mutex.unlock();
        try transfer.copy(&gpu.queue, rangeOf(to), rangeOf(from));
    }

    pub fn fill(gpu: *Gpu, memory: Memory, byte: u8) Error!void {
        gpu.mutex.lock();
        defer gpu.mutex.unlock();
        try transfer.fill(&gpu.queue, rangeOf(memory), byte);
    }

    pub fn finish(gpu: *Gpu) Error!void {
        gpu.mutex.lock();
        defer gpu.mutex.unlock();
        try gpu.queue.finish();
    }

    pub fn scratchBytes(gpu: *Gpu, one: *const kernel.Kernel) u64 {
        return lowering.scratchBytes(&gpu.device.hardware.traits, one);
    }

    pub fn prepare(gpu: *Gpu, plan: *const kernel.Plan) Error!*backend.Executable {
        try gpu.device.checkAlive();
        if (gpu.pipelines.isCrowded()) {
            gpu.mutex.lock();
            defer gpu.mutex.unlock();
            gpu.drain();
            gpu.pipelines.evict();
        }
        return @ptrCast(try Executable.create(plan, &gpu.pipelines));
    }

    pub fn discard(gpu: *Gpu, prepared: *backend.Executable) void {
        const executable: *Executable = @ptrCast(@alignCast(prepared));
        gpu.mutex.lock();
        defer gpu.mutex.unlock();
        for (executable.replays) |entry| {
            const replay = entry orelse break;
            replay.next = gpu.retired;
            gpu.retired = replay;
        }
        executable.destroy();
        gpu.destroyRetired(gpu.queue.completed);
    }

    pub fn run(
        gpu: *Gpu,
        prepared: *backend.Executable,
        bindings: []const backend.Binding,
        feeds: []const u32,
        nanoseconds: ?[]u64,
    ) Error!void {
        const executable: *Executable = @ptrCast(@alignCast(prepared));
        gpu.mutex.lock();
        defer gpu.mutex.unlock();
        try gpu.device.checkAlive();
        const queue = &gpu.queue;
        const short = executable.dispatches.len <= inline_dispatches and
            executable.bytes() <= queues.parameter_bytes and
            executable.cost <= gpu.device.hardware.traits.submitCost();
        if (short and nanoseconds == null) {
            const parameters = try queue.reserveParameters(executable.bytes());
            const buffer = try queue.next(.kernel);
            executable.writeTemplate(parameters);
            executable.writeRun(parameters, bindings, feeds, null);
            try parameters.flush(&gpu.device);
            executables.record(&gpu.device, buffer, executable.dispatches, parameters);
            return queue.charge(executable.cost);
        }
        const replay = try Replay.ready(executable, queue, &gpu.parameters, bindings, feeds);
        if (nanoseconds) |times| try profile.run(executable, replay, queue, times) else try replay.submit(queue);
    }

    fn poolFor(gpu: *Gpu, bytes: u64) *Pool {
        return if (bytes <= small_bytes) &gpu.small else &gpu.large;
    }

    fn grow(gpu: *Gpu, pool: *Pool, bytes: u64) Error!*Span {
        const held = gpu.small.heap.bytes.load(.monotonic) + gpu.large.heap.bytes.load(.monotonic);
        const span = if (held + bytes > gpu.capacity) error.OutOfMemory else pool.grow(&gpu.device, bytes);
        return span catch |err|
            if (err != error.OutOfMemory) err else failure.fail(err, "cannot allocate {d} bytes on {s}: " ++
                "this process holds {d} of its {d}", .{ bytes, gpu.device.hardware.name(), held, gpu.capacity });
    }

    fn drain(gpu: *Gpu) void {
        gpu.queue.drain();
        gpu.destroyRetired(gpu.queue.submitted);
    }

    fn destroyRetired(gpu: *Gpu, completed: u64) void {
        var link = &gpu.retired;
        while (link.*) |replay| {
            if (replay.serial > completed) {
                link = &replay.next;
            } else {
                link.* = replay.next;
                replay.destroy(&gpu.queue, &gpu.parameters);
            }
        }
    }
};

fn rangeOf(memory: Memory) Range {
    return @as(*const Span, @ptrFromInt(memory.owner)).range;
}
