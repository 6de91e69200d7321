//! A plan as dispatches in the order of their levels, with the parameters that they read.

const std = @import("std");
const kernel = @import("../plan/kernel.zig");
const Binding = @import("../backend.zig").Binding;
const Error = @import("../system/failure.zig").Error;
const vk = @import("vk.zig");
const Address = @import("uniform.zig").Address;
const Device = @import("device.zig").Device;
const Range = @import("block.zig").Range;
const launchers = @import("launcher.zig");
const lowering = @import("lowering.zig");
const Parameters = @import("parameters.zig").Parameters;
const Pipelines = @import("pipelines.zig").Pipelines;
const Replay = @import("replay.zig").Replay;
const barrier = @import("barrier.zig").barrier;
const Dispatch = launchers.Dispatch;
const allocator = @import("../system/heap.zig").allocator;

pub const Executable = struct {
    dispatches: []Dispatch,
    /// The feeds follow these in memory.
    parameters: Parameters,
    feed_bytes: u64,
    /// As in `Chained`.
    products: []const [2]u32,
    cost: u64 = 0,
    /// Recordings of it, so that the host can ready one run while the device works on others.
    replays: [3]?*Replay = @splat(null),

    pub fn create(plan: *const kernel.Plan, pipelines: *Pipelines) Error!*Executable {
        const hardware = pipelines.device.hardware;
        var output: launchers.Output = .{
            .pipelines = pipelines,
            .alignment = hardware.parameter_alignment,
            .parameters = .{ .allocator = allocator },
        };
        defer output.recipe.deinit(allocator);
        defer output.dispatches.deinit(allocator);
        errdefer output.parameters.deinit();
        errdefer pipelines.abandon();

        var arena: std.heap.ArenaAllocator = .init(allocator);
        defer arena.deinit();
        const chained = try lowering.lowerPlan(arena.allocator(), &hardware.traits, plan, &output);
        try pipelines.compile();

        const products = try allocator.dupe([2]u32, chained.products);
        errdefer allocator.free(products);
        const executable = try allocator.create(Executable);
        errdefer allocator.destroy(executable);
        executable.* = .{
            .dispatches = try output.dispatches.toOwnedSlice(allocator),
            .parameters = output.parameters,
            .products = products,
            .feed_bytes = @as(u64, plan.feed_words) * 4,
        };
        for (executable.dispatches) |dispatch| {
            dispatch.pipeline.users += 1;
            executable.cost +|= dispatch.cost;
        }
        return executable;
    }

    /// The caller has seen to the replays.
    pub fn destroy(executable: *Executable) void {
        for (executable.dispatches) |dispatch| dispatch.pipeline.users -= 1;
        allocator.free(executable.dispatches);
        allocator.free(executable.products);
        executable.parameters.deinit();
        allocator.destroy(executable);
    }

    /// Of the parameters and the feeds together.
    pub fn bytes(executable: *const Executable) u64 {
        return executable.parameters.bytes.items.len + executable.feed_bytes + 64;
    }

    pub fn writeTemplate(executable: *const Executable, to: Range) void {
        const template = executable.parameters.bytes.items;
        @memcpy(to.host()[0..template.len], template);
    }

    /// Writes one run's feeds and addresses over the template. `written` remembers each patch from the run
    /// before: the memory may be across a bus, and most addresses stay.
    pub fn writeRun(
        executable: *const Executable,
        to: Range,
        bindings: []const Binding,
        feeds: []const u32,
        written: ?[]u64,
    ) void {
        const host = to.host();
        const feeds_at = executable.parameters.bytes.items.len;
        @memcpy(host[feeds_at..][0..executable.feed_bytes], std.mem.sliceAsBytes(feeds)[0..executable.feed_bytes]);
        for (executable.parameters.patches.items, 0..) |patch, index| {
            const target = patch.target;
            const base = switch (target.slot) {
                Address.parameters_slot => to.address(),
                kernel.slots.feeds => to.address() + feeds_at,
                else => bindings[target.slot].memory.address,
            };
            const address = base + target.offset;
            if (written) |known| {
                if (known[index] == address) continue;
                known[index] = address;
            }
            host[patch.at..][0..8].* = std.mem.toBytes(address);
        }
    }
};

/// As many from the start as one submit may hold, and at least one. Returns them and their cost.
pub fn firstSubmit(device: *const Device, dispatches: []const Dispatch) struct { []const Dispatch, u64 } {
    var cost = dispatches[0].cost;
    for (dispatches[1..], 1..) |dispatch, count| {
        if (cost +| dispatch.cost > device.hardware.traits.submitCost()) return .{ dispatches[0..count], cost };
        cost += dispatch.cost;
    }
    return .{ dispatches, cost };
}

/// Records dispatches that read their parameters from `parameters`, with a barrier between levels.
pub fn record(device: *const Device, buffer: vk.CommandBuffer, dispatches: []const Dispatch, parameters: Range) void {
    const commands = &device.commands;
    const compute = vk.PIPELINE_BIND_POINT_COMPUTE;
    var previous: ?*const Dispatch = null;
    for (dispatches) |*dispatch| {
        if (previous != null and previous.?.level != dispatch.level) barrier(device, buffer, .kernels);
        if (previous == null or previous.?.pipeline != dispatch.pipeline) {
            commands.CmdBindPipeline(buffer, compute, dispatch.pipeline.handle);
        }
        if (previous == null or previous.?.first_group != dispatch.first_group) {
            commands.CmdPushConstants(
                buffer,
                device.pipeline_layout,
                vk.SHADER_STAGE_COMPUTE_BIT,
                0,
                4,
                &dispatch.first_group,
            );
        }
        const offset: u32 = @intCast(parameters.offset + dispatch.parameters);
        commands.CmdBindDescriptorSets(
            buffer,
            compute,
            device.pipeline_layout,
            0,
            1,
            &parameters.block.descriptor_set,
            1,
            &offset,
        );
        commands.CmdDispatch(buffer, dispatch.groups, 1, 1);
        previous = dispatch;
    }
}
