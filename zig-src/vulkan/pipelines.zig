//! The device's pipelines, by recipe. Those that a plan lacks are compiled together, on several threads.

const std = @import("std");
const Error = @import("../system/failure.zig").Error;
const sync = @import("../system/sync.zig");
const vk = @import("vk.zig");
const Device = @import("device.zig").Device;
const Recipe = @import("recipe.zig").Recipe;
const cache_file = @import("cache_file.zig");
const spirv = @import("spirv.zig");
const allocator = @import("../system/heap.zig").allocator;

/// Pipelines are kept after their last plan is gone, until there are this many more than after the last eviction.
const spare_pipelines = 2048;
const compile_threads = 8;
/// Compile time that is worth saving at once, in case the process never exits cleanly.
const save_after_nanoseconds = 2 * std.time.ns_per_s;

pub const Pipeline = struct {
    recipe: Recipe,
    handle: vk.Pipeline = .null,
    result: vk.Result = vk.SUCCESS,
    /// Launches in live executables.
    users: u32 = 0,
};

pub const Pipelines = struct {
    device: *Device,
    cache: vk.PipelineCache = .null,
    cache_path: ?[]u8,
    saved_bytes: usize = 0,
    unsaved_nanoseconds: u64 = 0,
    by_recipe: std.array_hash_map.String(*Pipeline) = .empty,
    evict_at: usize = spare_pipelines,
    /// Those from this index on are not compiled yet.
    compiled: usize = 0,

    pub fn init(device: *Device) Error!Pipelines {
        if (!device.hardware.driver.gainsFromPipelineCache()) return .{ .device = device, .cache_path = null };
        const properties = &device.hardware.properties;
        var pipelines: Pipelines = .{ .device = device, .cache_path = cache_file.pathFor(properties) };
        errdefer if (pipelines.cache_path) |path| allocator.free(path);
        const saved = if (pipelines.cache_path) |path| cache_file.read(path, cache_file.driverOf(properties)) else null;
        defer if (saved) |data| allocator.free(data);
        const info: vk.PipelineCacheCreateInfo = if (saved) |data| .{
            .initialDataSize = data.len,
            .pInitialData = data.ptr,
        } else .{};
        pipelines.cache = try device.create("PipelineCache", info);
        pipelines.saved_bytes = info.initialDataSize;
        return pipelines;
    }

    /// The device must be idle.
    pub fn deinit(pipelines: *Pipelines) void {
        pipelines.save();
        for (pipelines.by_recipe.values()) |pipeline| pipelines.destroy(pipeline);
        pipelines.by_recipe.deinit(allocator);
        pipelines.device.commands.DestroyPipelineCache(pipelines.device.handle, pipelines.cache, null);
        if (pipelines.cache_path) |path| allocator.free(path);
    }

    /// A new pipeline has no handle until `compile`.
    pub fn find(pipelines: *Pipelines, recipe: Recipe) Error!*Pipeline {
        if (pipelines.by_recipe.get(recipe.bytes)) |pipeline| return pipeline;
        try pipelines.by_recipe.ensureUnusedCapacity(allocator, 1);
        const pipeline = try allocator.create(Pipeline);
        errdefer allocator.destroy(pipeline);
        pipeline.* = .{ .recipe = .{ .bytes = try allocator.dupe(u8, recipe.bytes) } };
        pipelines.by_recipe.putAssumeCapacity(pipeline.recipe.bytes, pipeline);
        return pipeline;
    }

    pub fn compile(pipelines: *Pipelines) Error!void {
        const pending = pipelines.by_recipe.values()[pipelines.compiled..];
        if (pending.len == 0) return;
        const started = sync.now();
        var taken: std.atomic.Value(usize) = .init(0);
        var storage: [compile_threads]std.Thread = undefined;
        var helpers: std.ArrayList(std.Thread) = .initBuffer(&storage);
        for (1..@min(pending.len, compile_threads, std.Thread.getCpuCount() catch 1)) |_| {
            helpers.appendAssumeCapacity(std.Thread.spawn(
                .{},
                compileShare,
                .{ pipelines, pending, &taken },
            ) catch break);
        }
        pipelines.compileShare(pending, &taken);
        for (helpers.items) |helper| helper.join();
        for (pending) |pipeline| try pipelines.device.check(pipeline.result);
        pipelines.compiled += pending.len;
        pipelines.unsaved_nanoseconds += sync.now() - started;
        if (pipelines.unsaved_nanoseconds >= save_after_nanoseconds) pipelines.save();
    }

    /// Forgets the pipelines found since the last `compile` that succeeded.
    pub fn abandon(pipelines: *Pipelines) void {
        while (pipelines.by_recipe.count() > pipelines.compiled) pipelines.destroy(pipelines.by_recipe.pop().?.value);
    }

    pub fn isCrowded(pipelines: *const Pipelines) bool {
        return pipelines.compiled >= pipelines.evict_at;
    }

    /// Destroys the pipelines that no executable uses. The device must be idle.
    pub fn evict(pipelines: *Pipelines) void {
        var index = pipelines.compiled;
        while (index > 0) {
            index -= 1;
            const pipeline = pipelines.by_recipe.values()[index];
            if (pipeline.users > 0) continue;
            pipelines.by_recipe.swapRemoveAt(index);
            pipelines.destroy(pipeline);
        }
        pipelines.compiled = pipelines.by_recipe.count();
        pipelines.evict_at = pipelines.compiled + spare_pipelines;
    }

    fn compileShare(pipelines: *const Pipelines, pending: []const *Pipeline, taken: *std.atomic.Value(usize)) void {
        while (true) {
            const index = taken.fetchAdd(1, .monotonic);
            if (index >= pending.len) return;
            pending[index].result = pipelines.create(pending[index]);
        }
    }

    fn create(pipelines: *const Pipelines, pipeline: *Pipeline) vk.Result {
        const device = pipelines.device;
        const traits = &device.hardware.traits;
        var arena: std.heap.ArenaAllocator = .init(allocator);
        defer arena.deinit();
        const code = spirv.link(arena.allocator(), pipeline.recipe, traits) catch return vk.ERROR_OUT_OF_HOST_MEMORY;
        var module: vk.ShaderModule = .null;
        const result = device.commands.CreateShaderModule(device.handle, &.{
            .codeSize = code.len * 4,
            .pCode = code.ptr,
        }, null, &module);
        if (result != vk.SUCCESS) return result;
        defer device.commands.DestroyShaderModule(device.handle, module, null);

        const uses_subgroups = pipeline.recipe.header().usesSubgroups();
        const subgroup: vk.PipelineShaderStageRequiredSubgroupSizeCreateInfo =
            .{ .requiredSubgroupSize = traits.subgroup };
        return device.commands.CreateComputePipelines(device.handle, pipelines.cache, 1, &.{
            .layout = device.pipeline_layout,
            .stage = .{
                .pNext = if (uses_subgroups and traits.subgroup_varies) &subgroup else null,
                .flags = if (uses_subgroups) vk.PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT else 0,
                .stage = vk.SHADER_STAGE_COMPUTE_BIT,
                .module = module,
                .pName = "main",
            },
        }, null, &pipeline.handle);
    }

    fn destroy(pipelines: *const Pipelines, pipeline: *Pipeline) void {
        pipelines.device.commands.DestroyPipeline(pipelines.device.handle, pipeline.handle, null);
        allocator.free(pipeline.recipe.bytes);
        allocator.destroy(pipeline);
    }

    pub fn save(pipelines: *Pipelines) void {
        if (pipelines.unsaved_nanoseconds == 0) return;
        const device = pipelines.device;
        pipelines.unsaved_nanoseconds = 0;
        const path = pipelines.cache_path orelse return;
        var size: usize = 0;
        if (device.commands.GetPipelineCacheData(device.handle, pipelines.cache, &size, null) != vk.SUCCESS) return;
        if (size == pipelines.saved_bytes) return;
        const data = allocator.alloc(u8, size) catch return;
        defer allocator.free(data);
        if (device.commands.GetPipelineCacheData(device.handle, pipelines.cache, &size, data.ptr) != vk.SUCCESS) return;
        cache_file.write(path, cache_file.driverOf(&device.hardware.properties), data[0..size]);
        pipelines.saved_bytes = size;
    }
};
