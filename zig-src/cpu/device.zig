//! The CPU as a `Backend`: one instruction set's kernels, a heap and a thread pool.
//! Every call has taken effect by the time it returns.

const std = @import("std");
const backend = @import("../backend.zig");
const kernel = @import("../plan/kernel.zig");
const Error = @import("../system/failure.zig").Error;
const fail = @import("../system/failure.zig").fail;
const allocator = @import("../system/heap.zig").allocator;
const bulk = @import("bulk.zig");
const Heap = @import("heap.zig").Heap;
const interface = @import("interface.zig");
const Level = @import("isa.zig").Level;
const Pool = @import("pool.zig").Pool;
const runs = @import("run.zig");
const weights = @import("weights.zig");
const Memory = backend.Memory;
const Ready = runs.Ready;

const Executable = struct {
    /// Holds all of it.
    arena: std.heap.ArenaAllocator,
    /// A run's feeds are copied here, where kernels may read past their end.
    feeds: []align(8) u32,
    whole: Ready,
};

// Unlike `@memset`, this is the C library's tuned routine.
extern "c" fn memset(to: *anyopaque, byte: c_int, bytes: usize) *anyopaque;

pub const Device = struct {
    kernels: *const interface.Kernels,
    level: Level,
    heap: Heap,
    pool: Pool,
    serial: u64 = 0,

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

    pub fn upload(device: *Device, to: Memory, offset: u64, bytes: []const u8) Error!void {
        bulk.copy(&device.pool, u8, u8, @ptrFromInt(to.address + offset), bytes);
    }

    pub fn download(device: *Device, from: Memory, offset: u64, bytes: []u8) Error!void {
        bulk.copy(&device.pool, u8, u8, bytes.ptr, @as([*]const u8, @ptrFromInt(from.address + offset))[0..bytes.len]);
    }

    pub fn copy(device: *Device, to: Memory, from: Memory) Error!void {
        return device.upload(to, 0, @as([*]const u8, @ptrFromInt(from.address))[0..from.bytes]);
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
        var bodies: std.ArrayList(runs.Body) = .empty;
        for (plan.kernels) |*each| if (each.work == .loop) {
            const body = try device.ready(arena, each.work.loop.body);
            try bodies.append(arena.allocator(), try .init(arena.allocator(), &each.work.loop, body));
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

    pub fn run(
        device: *Device,
        handle: *backend.Executable,
        bindings: []const backend.Binding,
        feeds: []const u32,
        nanoseconds: ?[]u64,
    ) Error!void {
        const executable: *Executable = @ptrCast(@alignCast(handle));
        const words = @min(feeds.len, executable.whole.plan.feed_words);
        @memcpy(executable.feeds[0..words], feeds[0..words]);
        var pass: runs.Run = .{
            .device = device,
            .ready = &executable.whole,
            .bindings = bindings,
            .feeds = executable.feeds.ptr,
            .mode = .current(),
        };
        pass.all(nanoseconds);
    }

    pub fn finish(_: *Device) Error!void {}

    fn allocateIn(state: *anyopaque, bytes: usize) callconv(.c) ?[*]u8 {
        const arena: *std.heap.ArenaAllocator = @ptrCast(@alignCast(state));
        return (arena.allocator().alignedAlloc(u8, .@"16", bytes) catch return null).ptr;
    }
};
