//! The CPU as a `Backend`: one instruction set's kernels, a heap and a thread pool.
//! Every call has taken effect by the time it returns.

const std = @import("std");
const backend = @import("../backend.zig");
const kernel = @import("../plan/kernel.zig");
const Error = @import("../system/failure.zig").Error;
const fail = @import("../system/failure.zig").fail;
const allocator = @import("../system/heap.zig").allocator;
const sync = @import("../system/sync.zig");
const Heap = @import("heap.zig").Heap;
const interface = @import("interface.zig");
const Level = @import("isa.zig").Level;
const Pool = @import("pool.zig").Pool;
const weights = @import("weights.zig");
const Memory = backend.Memory;

const Executable = struct {
    /// Holds all of it.
    arena: std.heap.ArenaAllocator,
    /// A run's feeds are copied here, where kernels may read past their end.
    feeds: []align(8) u32,
    whole: Ready,
};

/// A plan, or the body of one of its loops.
const Ready = struct {
    plan: *const kernel.Plan,
    prepared: *const interface.Prepared,
    /// For each kernel.
    uses: []const weights.Use,
    /// For each loop, in order.
    bodies: []const Body,

    const Body = struct { ready: Ready, bindings: []backend.Binding };
};

// Unlike `@memcpy` and `@memset`, these are the C library's tuned routines.
extern "c" fn memcpy(to: *anyopaque, from: *const anyopaque, bytes: usize) *anyopaque;
extern "c" fn memset(to: *anyopaque, byte: c_int, bytes: usize) *anyopaque;

pub const Device = struct {
    kernels: *const interface.Kernels,
    level: Level,
    heap: Heap,
    pool: Pool,
    serial: u64 = 0,
    /// Stands in for a missing stamp on the running kernel's weights.
    local_stamp: u64 = 0,

    pub fn init(kernels: *const interface.Kernels, level: Level, memory_limit: u64, threads: u32) Error!Device {
        if (!level.enable()) return fail(error.NoDevice, "the system does not let this process use {t}", .{level});
        var pool: Pool = .{ .workspace_bytes = kernels.workspace_bytes };
        try pool.resize(threads);
        return .{ .kernels = kernels, .level = level, .heap = .{ .limit = memory_limit }, .pool = pool };
    }

    pub fn deinit(device: *Device) void {
        device.pool.deinit();
        device.heap.trim();
    }

    pub fn allocate(device: *Device, bytes: u64) Error!Memory {
        return device.heap.allocate(bytes);
    }

    pub fn release(device: *Device, memory: Memory) void {
        device.heap.release(memory);
    }

    pub fn trim(device: *Device) void {
        device.heap.trim();
    }

    pub fn upload(_: *Device, to: Memory, offset: u64, bytes: []const u8) Error!void {
        _ = memcpy(@ptrFromInt(to.address + offset), bytes.ptr, bytes.len);
    }

    pub fn download(_: *Device, from: Memory, offset: u64, bytes: []u8) Error!void {
        _ = memcpy(bytes.ptr, @ptrFromInt(from.address + offset), bytes.len);
    }

    pub fn copy(_: *Device, to: Memory, from: Memory) Error!void {
        _ = memcpy(@ptrFromInt(to.address), @ptrFromInt(from.address), from.bytes);
    }

    pub fn fill(_: *Device, memory: Memory, byte: u8) Error!void {
        _ = memset(@ptrFromInt(memory.address), byte, memory.bytes);
    }

    pub fn scratchBytes(device: *Device, of: *const kernel.Kernel) u64 {
        return device.kernels.scratchBytes(of, device.level);
    }

    pub fn prepare(device: *Device, plan: *const kernel.Plan) Error!*backend.Executable {
        var arena: std.heap.ArenaAllocator = .init(allocator);
        errdefer arena.deinit();
        const executable = try arena.allocator().create(Executable);
        const feeds = try arena.allocator().alignedAlloc(u32, .@"8", plan.feed_words + interface.overread_bytes / 4);
        const whole = try device.ready(&arena, plan);
        executable.* = .{ .arena = arena, .feeds = feeds, .whole = whole };
        return @ptrCast(executable);
    }

    fn ready(device: *Device, arena: *std.heap.ArenaAllocator, plan: *const kernel.Plan) Error!Ready {
        var bodies: std.ArrayList(Ready.Body) = .empty;
        for (plan.kernels) |*each| if (each.work == .loop) {
            const body = each.work.loop.body;
            const bindings = try arena.allocator().alloc(backend.Binding, body.slot_count);
            try bodies.append(arena.allocator(), .{ .ready = try device.ready(arena, body), .bindings = bindings });
        };
        const memory: interface.Arena = .{ .state = arena, .allocate = allocateIn };
        return .{
            .plan = plan,
            .prepared = device.kernels.prepare(plan, &memory) orelse return error.OutOfMemory,
            .uses = try weights.findUses(arena.allocator(), plan),
            .bodies = bodies.items,
        };
    }

    pub fn discard(_: *Device, handle: *backend.Executable) void {
        const executable: *Executable = @ptrCast(@alignCast(handle));
        var arena = executable.arena;
        arena.deinit();
    }

    pub fn run(device: *Device, handle: *backend.Executable, bindings: []const backend.Binding, feeds: []const u32, nanoseconds: ?[]u64) Error!void {
        const executable: *Executable = @ptrCast(@alignCast(handle));
        const words = @min(feeds.len, executable.whole.plan.feed_words);
        @memcpy(executable.feeds[0..words], feeds[0..words]);
        device.runKernels(&executable.whole, bindings, executable.feeds.ptr, nanoseconds);
    }

    fn runKernels(
        device: *Device,
        of: *const Ready,
        bindings: []const backend.Binding,
        feeds: [*]const u32,
        nanoseconds: ?[]u64,
    ) void {
        var host: interface.Host = .{
            .state = device,
            .bindings = bindings.ptr,
            .first_arena_slot = of.plan.firstArenaSlot(),
            .feeds = feeds,
            .serial = undefined,
            .threads = device.pool.members.len,
            .level = device.level,
            .may_copy = undefined,
            .workspace = device.pool.members[0].workspace,
            .parallel = parallel,
            .packedCopy = packedCopy,
        };
        const first_serial = device.serial;
        device.serial += of.uses.len;
        var next_body = of.bodies.ptr;
        for (of.uses, of.plan.kernels, 0..) |use, *each, index| {
            // The runtime's stamps count up from 0, so these count down from the top.
            device.local_stamp = if (use.version) |version| ~(first_serial + version) else 0;
            host.may_copy = use.may_copy;
            device.pool.foresee(if (use.next_streamed) |region| .{
                .address = bindings[region.slot].memory.address + region.offset,
                .bytes = region.bytes,
            } else .{});
            host.serial = first_serial + index + 1;
            const start = if (nanoseconds != null) sync.now() else 0;
            if (each.work == .loop) {
                device.runLoop(&each.work.loop, &next_body[0], &host);
                next_body += 1;
            } else device.kernels.run(of.prepared, index, &host);
            if (nanoseconds) |times| times[index] = sync.now() - start;
        }
    }

    fn runLoop(device: *Device, loop: *const kernel.Loop, body: *const Ready.Body, host: *const interface.Host) void {
        const ported = body.bindings[kernel.slots.first_input..];
        @memset(body.bindings[0..kernel.slots.first_input], host.bindings[kernel.slots.fault]);
        for (ported, loop.ports) |*binding, port| {
            binding.* = host.bindings[port.slot];
            // Packed copies are kept for whole allocations that stay as they are, and no owner means none.
            if (port.entries > 1 or port.offset > 0 or port.slot >= host.first_arena_slot) binding.memory.owner = 0;
            if (binding.stamp == 0 and loop.steps >= weights.worthwhile_uses) binding.stamp = ~host.serial;
        }
        for (0..loop.steps) |done| {
            for (ported, loop.ports) |*binding, port| {
                binding.memory.address = host.bindings[port.slot].memory.address + loop.offsetOf(port, done);
            }
            device.runKernels(&body.ready, body.bindings, host.feeds, null);
        }
    }

    pub fn finish(_: *Device) Error!void {}

    fn allocateIn(state: *anyopaque, bytes: usize) callconv(.c) ?[*]u8 {
        const arena: *std.heap.ArenaAllocator = @ptrCast(@alignCast(state));
        return (arena.allocator().alignedAlloc(u8, .@"16", bytes) catch return null).ptr;
    }

    fn parallel(state: *anyopaque, count: usize, task: interface.Task, context: *const anyopaque) callconv(.c) void {
        const device: *Device = @ptrCast(@alignCast(state));
        device.pool.run(count, task, context);
    }

    fn packedCopy(state: *anyopaque, of: *const backend.Binding, key: *const interface.PackedKey, bytes: usize) callconv(.c) interface.Packed {
        const device: *Device = @ptrCast(@alignCast(state));
        if (of.memory.owner == 0) return .{};
        return device.heap.packedCopy(.{ .memory = of.memory, .stamp = if (of.stamp != 0) of.stamp else device.local_stamp }, key.*, bytes);
    }
};
