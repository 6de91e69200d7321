//! Finds and opens Vulkan devices. The runtime calls these functions under one lock.

const std = @import("std");
const backend = @import("../backend.zig");
const failure = @import("../system/failure.zig");
const vk = @import("vk.zig");
const loader = @import("instance.zig");
const matrix_layout = @import("matrix_layout.zig");
const Gpu = @import("gpu.zig").Gpu;
const Hardware = @import("hardware.zig").Hardware;
const Settings = @import("settings.zig").Settings;
const Error = failure.Error;
const allocator = @import("../system/heap.zig").allocator;

const max_devices = 32;
const largest_page = 2 << 20;

const Found = struct {
    settings: Settings,
    instance: loader.Instance,
    count: usize = 0,
    hardware: [max_devices]Hardware = undefined,
    descriptions: [max_devices]backend.Description = undefined,
    opened: [max_devices]?*Gpu = @splat(null),

    fn listDevices(all: *Found) Error!void {
        const instance = &all.instance;
        const handles = try loader.enumerate(
            vk.PhysicalDevice,
            .null,
            instance.commands.EnumeratePhysicalDevices,
            .{instance.handle},
        );
        defer allocator.free(handles);
        var unusable: ?Hardware = null;
        for (handles[0..@min(handles.len, max_devices)]) |handle| {
            const hardware = &all.hardware[all.count];
            hardware.* = try .query(instance, handle, all.settings.limits);
            if (all.settings.as_moltenvk) hardware.traits.becomes_metal = true;
            if (hardware.lacks != null) {
                unusable = hardware.*;
                continue;
            }
            all.descriptions[all.count] = hardware.describe();
            all.count += 1;
        }
        if (all.count > 0) return;
        const hardware = unusable orelse return failure.fail(
            error.NoDevice,
            "no Vulkan driver found a device. {s}",
            .{loader.install_advice},
        );
        return failure.fail(
            error.NoDevice,
            "the Vulkan driver of {s} lacks {s}. A newer driver may have it",
            .{ hardware.name(), hardware.lacks.? },
        );
    }
};

var found: ?*Found = null;

/// The usable devices, in the loader's order. They stay valid until `shutdown`.
pub fn discover() Error![]const backend.Description {
    if (found == null) {
        const all = try allocator.create(Found);
        errdefer allocator.destroy(all);
        const settings: Settings = try .read();
        all.* = .{ .settings = settings, .instance = try .init(settings.validate) };
        errdefer all.instance.deinit();
        try all.listDevices();
        found = all;
    }
    return found.?.descriptions[0..found.?.count];
}

/// `index` is into what `discover` returned.
pub fn open(index: usize) Error!backend.Backend {
    const all = found.?;
    const gpu = try Gpu.create(&all.instance, &all.hardware[index], all.descriptions[index].memory);
    errdefer gpu.destroy();
    all.hardware[index].traits.matrix_layouts = try matrix_layout.find(gpu);
    if (all.settings.lose_after) |submits| gpu.queue.lose_after = gpu.queue.submitted +| submits;
    all.opened[index] = gpu;
    var opened: backend.Backend = .of(gpu);
    // A driver may round a buffer's size up to its pages, and what it then allocates must still be within its limit.
    opened.overlaps_kernels = true;
    const largest = all.hardware[index].traits.largest_allocation;
    opened.largest_allocation = std.mem.alignBackward(u64, largest, largest_page);
    return opened;
}

/// Of an open device, between its other calls.
pub fn savePipelines(index: usize) void {
    found.?.opened[index].?.pipelines.save();
}

/// Waits for every device, saves its pipeline cache and closes it. All memory and executables have been released.
pub fn shutdown() void {
    const all = found orelse return;
    found = null;
    for (all.opened) |entry| if (entry) |gpu| gpu.destroy();
    all.instance.deinit();
    allocator.destroy(all);
}

test {
    _ = @import("block_test.zig");
    _ = @import("cache_file.zig");
    _ = @import("chains_test.zig");
    _ = @import("constants.zig");
    _ = @import("hardware.zig");
    _ = @import("instance.zig");
    _ = @import("kernels/attention_tiling.zig");
    _ = @import("kernels/matvec_plan.zig");
    _ = @import("kernels/radix_test.zig");
    _ = @import("kernels/tiling.zig");
    _ = matrix_layout;
    _ = @import("metal.zig");
    _ = @import("program.zig");
    _ = @import("spans.zig");
    _ = @import("spirv.zig");
    _ = @import("parameters.zig");
    _ = @import("schedule.zig");
    _ = @import("shaders_test.zig");
    _ = @import("uniform.zig");
}
