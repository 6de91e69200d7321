//! Which thread of a subgroup holds which element of a cooperative matrix. Vulkan leaves that to the driver, so
//! shaders/layout_cooperative.comp finds it out when the device opens.

const std = @import("std");
const Dtype = @import("../graph/table.zig").Dtype;
const kernel = @import("../plan/kernel.zig");
const failure = @import("../system/failure.zig");
const Error = failure.Error;
const Binding = @import("../backend.zig").Binding;
const Executable = @import("executable.zig").Executable;
const Gpu = @import("gpu.zig").Gpu;
const Launcher = @import("launcher.zig").Launcher;
const Layout = @import("traits.zig").Layout;
const Memory = @import("../backend.zig").Memory;
const Output = @import("launcher.zig").Output;
const allocator = @import("../system/heap.zig").allocator;

const dtypes = [_]Dtype{ .f16, .bf16 };
const most_places = 16 * 16;
/// For each dtype, the place of each holder in a matrix of sums, and then in a left operand.
const Places = [dtypes.len][2 * most_places]u32;
const places_slot = kernel.slots.first_input;

/// Of f16's matrices and of bf16's.
pub fn find(gpu: *Gpu) Error![dtypes.len]?Layout {
    const traits = &gpu.device.hardware.traits;
    var layouts: [dtypes.len]?Layout = @splat(null);
    if (traits.f16_matrix == 0 and traits.bf16_matrix == 0) return layouts;
    const memory = try gpu.allocate(@sizeOf(Places));
    defer gpu.release(memory);
    probe(gpu, memory) catch |problem| {
        if (problem == error.OutOfMemory or gpu.device.lost.load(.monotonic)) return problem;
        // A driver that cannot compile for its matrices can still run everything else.
        _ = failure.take(problem);
        gpu.pipelines.abandon();
        return layouts;
    };
    var places: Places = undefined;
    try gpu.download(memory, 0, std.mem.asBytes(&places));
    for (dtypes, &places, &layouts) |dtype, *held, *layout| {
        const side = traits.matrixSide(dtype);
        if (side > 0) layout.* = layoutOf(side, held[0 .. side * side], held[side * side ..][0 .. side * side]);
    }
    return layouts;
}

/// So few dispatches join the open batch, which leaves no replay to destroy.
fn probe(gpu: *Gpu, places: Memory) Error!void {
    const hardware = gpu.device.hardware;
    var output: Output = .{
        .pipelines = &gpu.pipelines,
        .alignment = hardware.parameter_alignment,
        .parameters = .{ .allocator = allocator },
    };
    defer output.recipe.deinit(allocator);
    defer output.dispatches.deinit(allocator);
    defer output.parameters.deinit();
    var launcher: Launcher = .{ .traits = &hardware.traits, .kernel = &.{ .work = .map }, .output = &output };
    try launch(&launcher);
    try output.parameters.pad(64);
    try gpu.pipelines.compile();
    var executable: Executable = .{
        .dispatches = output.dispatches.items,
        .parameters = output.parameters,
        .products = &.{},
        .feed_bytes = 0,
    };
    const bindings: [places_slot + 1]Binding = @splat(.{ .memory = places });
    try gpu.run(@ptrCast(&executable), &bindings, &.{}, null);
}

fn launch(launcher: *Launcher) Error!void {
    for (dtypes, 0..) |dtype, index| {
        const side = launcher.traits.matrixSide(dtype);
        if (side == 0) continue;
        const bytes = @sizeOf(Places) / dtypes.len;
        try launcher.launch(.layout, .{
            .tier = .cooperative(dtype),
            .threads = launcher.traits.subgroup,
            .groups = 1,
            .cost = 1,
            .uses_subgroups = true,
            .shared_quads = side * side / 4 + side * side / 8,
        }, .{ .dtype = dtype, .side = side }, .{
            .places = .of(.{ .slot = places_slot, .offset = index * bytes, .bytes = bytes }),
        });
    }
}

/// Null unless the bits of each place are those of its holder, in another order.
fn layoutOf(side: u32, sums: []const u32, left: []const u32) ?Layout {
    var layout: Layout = .{ .left_agrees = std.mem.eql(u32, sums, left) };
    var all: u32 = 0;
    for (0..std.math.log2_int(usize, sums.len)) |bit| {
        const place = sums[@as(usize, 1) << @intCast(bit)];
        if (@popCount(place) != 1) return null;
        layout.place_bits |= @as(u32, @ctz(place)) << @intCast(4 * bit);
        if (place >= side) layout.row_bits |= @as(u32, 1) << @intCast(bit);
        all |= place;
    }
    if (all != sums.len - 1 or sums[0] != 0) return null;
    for (sums[1..], 1..) |place, holder| {
        const rest = holder & (holder - 1);
        if (place != sums[rest] | sums[holder - rest]) return null;
    }
    return layout;
}

test "a layout is known only if it reorders the bits of each holder" {
    // NVIDIA's: pairs of columns, four threads to a row, and the rows 8 apart.
    var places: [most_places]u32 = undefined;
    for (&places, 0..) |*place, holder| {
        const thread, const i = .{ holder / 8, holder % 8 };
        place.* = @intCast((thread / 4 + i / 2 % 2 * 8) * 16 + thread % 4 * 2 + i % 2 + i / 4 * 8);
    }
    var layout: Layout = .{ .place_bits = 0x65421370, .row_bits = 0b11100010, .left_agrees = true };
    try std.testing.expectEqual(layout, layoutOf(16, &places, &places));
    const other_length: [most_places]u32 = @splat(most_places);
    layout.left_agrees = false;
    try std.testing.expectEqual(layout, layoutOf(16, &places, &other_length));
    try std.testing.expectEqual(null, layoutOf(16, &other_length, &places));
    std.mem.swap(u32, &places[3], &places[5]);
    try std.testing.expectEqual(null, layoutOf(16, &places, &places));
}
