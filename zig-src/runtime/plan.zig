//! A compiled graph on its device, and the cache of those that eager ops use.

const std = @import("std");
const compiler = @import("../plan/compile.zig");
const Device = @import("device.zig").Device;
const Error = @import("../system/failure.zig").Error;
const Executable = @import("../backend.zig").Executable;
const allocator = @import("../system/heap.zig").allocator;

pub const Plan = struct {
    device: *Device,
    arena: std.heap.ArenaAllocator,
    compiled: compiler.Compiled,
    /// Made by the first run, so that a queued run compiles its shaders off the JS thread.
    executable: ?*Executable = null,
    references: std.atomic.Value(u32) = .init(1),
    /// Eager plans are shared by unrelated tensors, so a packed copy of an input would be wasted.
    is_eager: bool = false,

    pub fn create(device: *Device, words: []const u32, fuse: bool) Error!*Plan {
        const plan = try allocator.create(Plan);
        errdefer allocator.destroy(plan);
        plan.* = .{ .device = device, .arena = .init(allocator), .compiled = undefined };
        errdefer plan.arena.deinit();
        plan.compiled = try compiler.compile(plan.arena.allocator(), device.backend, words, fuse);
        return plan;
    }

    pub fn retain(plan: *Plan) void {
        _ = plan.references.fetchAdd(1, .monotonic);
    }

    /// Not under the device's lock.
    pub fn release(plan: *Plan) void {
        if (plan.references.fetchSub(1, .acq_rel) > 1) return;
        if (plan.executable) |executable| {
            plan.device.mutex.lock();
            defer plan.device.mutex.unlock();
            plan.device.call("discard", .{executable});
        }
        plan.arena.deinit();
        allocator.destroy(plan);
    }
};

/// Keyed by a graph's words. When the young generation fills, the old one is dropped; a hit there
/// moves a plan back among the young.
pub const Cache = struct {
    young: Generation = .empty,
    old: Generation = .empty,

    const Generation = std.StringHashMapUnmanaged(*Plan);
    /// More than the distinct ops of one eager training step of a large model.
    const generation_size = 1024;

    pub fn get(cache: *Cache, device: *Device, words: []const u32) Error!*Plan {
        const key = std.mem.sliceAsBytes(words);
        if (cache.young.get(key)) |plan| return plan;
        if (cache.young.count() == generation_size) {
            drop(&cache.old);
            std.mem.swap(Generation, &cache.young, &cache.old);
        }
        try cache.young.ensureUnusedCapacity(allocator, 1);
        if (cache.old.fetchRemove(key)) |entry| {
            cache.young.putAssumeCapacity(entry.key, entry.value);
            return entry.value;
        }
        const plan = try Plan.create(device, words, true);
        errdefer plan.release();
        plan.is_eager = true;
        cache.young.putAssumeCapacity(try plan.arena.allocator().dupe(u8, key), plan);
        return plan;
    }

    pub fn clear(cache: *Cache) void {
        drop(&cache.young);
        drop(&cache.old);
    }

    fn drop(generation: *Generation) void {
        var plans = generation.valueIterator();
        while (plans.next()) |plan| plan.*.release();
        generation.clearAndFree(allocator);
    }
};
