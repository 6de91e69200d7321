//! Convolution and its gradients as tiled products, with a batch entry for each group.

const std = @import("std");
const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const padding = @import("padding.zig");
const product = @import("product.zig");
const reduce = @import("reduce.zig");
const windows = @import("window.zig");
const winograd = @import("winograd.zig");
const Launcher = @import("../launcher.zig").Launcher;
const divCeil = @import("../sizes.zig").divCeil;
const linear = @import("../buffer.zig").linear;
const pair = @import("../uniform.zig").pair;
const Window = table.Window;

/// Patches by the kernel.
pub fn forward(launcher: *Launcher, work: kernel.Conv, epilogue: kernel.Program) Error!void {
    const window = work.window;
    if (isDepthwise(window)) {
        return windows.launch(launcher, .{
            .kind = .depthwise,
            .pass = .forward,
            .window = window,
            .a = work.a,
            .b = work.b,
        }, epilogue);
    }
    if (try withWholePixels(launcher, work)) |widened| {
        var whole = widened;
        const weights = window.in_channels * window.out_channels;
        const taps: padding.Lines = .{ .count = window.kernel_h * window.kernel_w, .pitch = weights, .run = weights };
        const length = whole.window.in_channels * window.out_channels;
        whole.b.region = try padding.copy(launcher, startOf(work.b), taps, length);
        launcher.barrier();
        return forward(launcher, whole, epilogue);
    }
    const outputs = window.out_channels / window.groups;
    try lowerProduct(launcher, .forward, work, .{
        .shape = .{ .batch = window.groups, .m = outputPixels(window), .n = outputs, .k = patchSize(window) },
        .a = patches(work.a, window, window.in_channels, true),
        .b = grouped(work.b, window, window.out_channels, false),
        .out = .{ .pitch = window.out_channels, .batch_pitch = outputs },
        .geometry = geometry(window),
    }, epilogue);
}

/// Transposed patches by the output's gradient.
pub fn kernelGrad(launcher: *Launcher, work: kernel.Conv, epilogue: kernel.Program) Error!void {
    const window = work.window;
    if (isDepthwise(window)) return windows.depthwiseKernelGrad(launcher, work, epilogue);
    if (try withWholePixels(launcher, work)) |whole| {
        launcher.barrier();
        var sums = launcher.scratch(.f32, patchSize(whole.window) * window.out_channels);
        try kernelGrad(launcher, whole, sums.writer());
        launcher.barrier();
        const taps = window.kernel_h * window.kernel_w;
        const pitch = whole.window.in_channels * window.out_channels;
        const weights = window.in_channels * window.out_channels;
        sums.store.to.layout = kernel.Layout.scalar.withAxis(taps, @intCast(pitch)).withAxis(weights, 1).merged();
        const as_they_are: table.Axis = .{ .outer = 1, .size = 1, .inner = taps * weights };
        return reduce.lower(launcher, .sum, as_they_are, sums.reader(), epilogue);
    }
    const outputs = window.out_channels / window.groups;
    try lowerProduct(launcher, .kernel_grad, work, .{
        .shape = .{ .batch = window.groups, .m = patchSize(window), .n = outputs, .k = outputPixels(window) },
        .a = patches(work.a, window, window.in_channels, false),
        .b = grouped(work.b, window, window.out_channels, false),
        .out = .{ .pitch = window.out_channels, .batch_pitch = outputs },
        .geometry = geometry(window),
    }, epilogue);
}

/// Patches of the output's gradient by the kernel. Under a stride, only some taps reach a given pixel.
/// Pixels that share their taps form a phase, and each phase is a product with no zeros in it.
pub fn inputGrad(launcher: *Launcher, work: kernel.Conv, epilogue: kernel.Program) Error!void {
    const window = work.window;
    if (isDepthwise(window)) {
        return windows.launch(launcher, .{
            .kind = .depthwise,
            .pass = .input_grad,
            .window = window,
            .a = work.a,
            .b = work.b,
        }, epilogue);
    }
    const inputs = window.in_channels / window.groups;
    const outputs = window.out_channels / window.groups;
    const tap_pitch = inputs * window.out_channels;
    const row_pitch = window.in_w * window.in_channels;
    for (0..@min(window.stride_h, window.in_h)) |y| for (0..@min(window.stride_w, window.in_w)) |x| {
        const down: Phase = .of(
            @intCast(y),
            window.in_h,
            window.kernel_h,
            window.stride_h,
            window.dilation_h,
            window.pad_top,
        );
        const across: Phase = .of(
            @intCast(x),
            window.in_w,
            window.kernel_w,
            window.stride_w,
            window.dilation_w,
            window.pad_left,
        );
        var taps = grouped(work.b, window, window.out_channels, true);
        taps.form = .taps;
        taps.access.layout.start = (down.first_tap * window.kernel_w + across.first_tap) * tap_pitch;
        try lowerProduct(launcher, .input_grad, work, .{
            .shape = .{
                .batch = window.groups,
                .m = window.batch * down.cells * across.cells,
                .n = inputs,
                .k = down.taps * across.taps * outputs,
            },
            .a = patches(work.a, window, window.out_channels, true),
            .b = taps,
            .out = .{
                .start = @intCast(y * row_pitch + x * window.in_channels),
                .pitch = 0,
                .batch_pitch = inputs,
                .image_pitch = window.in_h * row_pitch,
            },
            .whole = window.stride_h == 1 and window.stride_w == 1,
            .geometry = .{
                .grid_w = .of(across.cells),
                .grid_h = .of(down.cells),
                .channels = .of(outputs),
                .taps_w = .of(@max(across.taps, 1)),
                .image = pair(window.out_h, window.out_w),
                .stride = pair(1, 1),
                .dilation = pair(0 -% down.retreat, 0 -% across.retreat),
                .origin = pair(down.origin, across.origin),
                .tap_pitch = pair(down.tap_step *% window.kernel_w *% tap_pitch, across.tap_step *% tap_pitch),
                .out_pixel_pitch = pair(window.stride_h *% row_pitch, window.stride_w *% window.in_channels),
            },
        }, epilogue);
    };
}

/// Matrix units are fed several times more quickly with pixels of whole fours of channels. Where that pays, it launches
/// a copy of the images with zeros for the missing ones, and gives the work with those in place of its own.
fn withWholePixels(launcher: *Launcher, work: kernel.Conv) Error!?kernel.Conv {
    const window, const dtype = .{ work.window, work.a.dtype };
    if (window.in_channels % 4 == 0 or window.groups > 1 or dtype == .f32 or dtype != work.b.dtype) return null;
    var whole = work;
    whole.window.in_channels = divCeil(window.in_channels, 4) * 4;
    const pixels = window.batch * window.in_h * window.in_w;
    const weights = @as(u64, window.kernel_h * window.kernel_w) * whole.window.in_channels * window.out_channels;
    const elements = @as(u64, pixels) * whole.window.in_channels;
    if (launcher.traits.matrixSide(dtype) == 0 or weights > 1 << 28) return null;
    if (!padding.pays(launcher, elements, weights * outputPixels(window) / elements)) return null;
    const lines: padding.Lines = .{ .count = pixels, .pitch = window.in_channels, .run = window.in_channels };
    whole.a.region = try padding.copy(launcher, startOf(work.a), lines, whole.window.in_channels);
    return whole;
}

fn startOf(dense: kernel.Dense) kernel.Access {
    return .{ .region = dense.region, .dtype = dense.dtype, .layout = linear(0, 1, 0) };
}

fn lowerProduct(
    launcher: *Launcher,
    pass: winograd.Pass,
    work: kernel.Conv,
    direct: product.Product,
    epilogue: kernel.Program,
) Error!void {
    try if (winograd.pays(launcher, pass, work, direct))
        winograd.lower(launcher, pass, work, direct, epilogue)
    else
        product.lower(launcher, direct, epilogue);
}

/// Along one axis, the input cells `first + i * stride`. Tap `first_tap + t * tap_step` joins cell i
/// to the output `origin + i - t * retreat`.
const Phase = struct {
    cells: u32,
    taps: u32 = 0,
    first_tap: u32 = 0,
    tap_step: u32,
    origin: u32 = 0,
    retreat: u32,

    fn of(first: u32, size: u32, taps: u32, stride: u32, dilation: u32, before: u32) Phase {
        const common = std.math.gcd(stride, dilation);
        var phase: Phase = .{
            .cells = divCeil(size - first, stride),
            .tap_step = stride / common,
            .retreat = dilation / common,
        };
        for (0..@min(taps, phase.tap_step)) |tap| {
            const reach = @as(i64, first) + before - @as(i64, @intCast(tap)) * dilation;
            if (@mod(reach, stride) != 0) continue;
            phase.first_tap = @intCast(tap);
            phase.taps = divCeil(taps - phase.first_tap, phase.tap_step);
            phase.origin = @bitCast(@as(i32, @truncate(@divExact(reach, stride))));
        }
        return phase;
    }
};

fn isDepthwise(window: Window) bool {
    return window.groups == window.in_channels and window.groups == window.out_channels;
}

fn outputPixels(window: Window) u32 {
    return window.batch * window.out_h * window.out_w;
}

fn patchSize(window: Window) u32 {
    return window.kernel_h * window.kernel_w * (window.in_channels / window.groups);
}

/// A matrix of `channels` columns, of which each group has its share.
fn grouped(dense: kernel.Dense, window: Window, channels: u32, along_k: bool) product.Operand {
    const share = channels / window.groups;
    return .{
        .access = .{
            .region = dense.region,
            .dtype = dense.dtype,
            .layout = linear(0, window.groups, @intCast(share)),
        },
        .along_k = along_k,
        .pitch = channels,
        .run = share,
    };
}

fn patches(images: kernel.Dense, window: Window, channels: u32, along_k: bool) product.Operand {
    var operand = grouped(images, window, channels, along_k);
    const pointwise = window.kernel_h == 1 and window.kernel_w == 1 and
        window.stride_h == 1 and window.stride_w == 1 and window.pad_top == 0 and window.pad_left == 0 and
        window.in_h == window.out_h and window.in_w == window.out_w;
    if (!pointwise) operand.form = .patches;
    return operand;
}

fn geometry(window: Window) product.Geometry {
    return .{
        .grid_w = .of(window.out_w),
        .grid_h = .of(window.out_h),
        .channels = .of(window.in_channels / window.groups),
        .taps_w = .of(window.kernel_w),
        .image = pair(window.in_h, window.in_w),
        .stride = pair(window.stride_h, window.stride_w),
        .dilation = pair(window.dilation_h, window.dilation_w),
        .origin = pair(0 -% window.pad_top, 0 -% window.pad_left),
    };
}
