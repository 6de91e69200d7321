const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const table = @import("../../graph/table.zig");
const cases = @import("case.zig");
const pixelUnder = @import("products.zig").pixelUnder;
const rounds = @import("products.zig").rounds;
const Case = cases.Case;
const Window = table.Window;

const Form = struct {
    x: table.Dtype = .u8,
    weights: table.Dtype = .i8,
    zeros: enum { symmetric, one, each } = .symmetric,
    /// How the weights are stored, from their outermost axis in.
    order: [5]usize = .{ 0, 1, 2, 3, 4 },
    is_stack: bool = false,
    /// Only the least and the largest byte, whose products overflow 16 bits when two are added.
    is_extreme: bool = false,
};

fn bytes(case: *Case, dtype: table.Dtype, count: usize, is_extreme: bool) cases.Tensor {
    const tensor = case.input(dtype, count);
    if (dtype == .f32) return tensor;
    for (tensor.values) |*value| {
        const byte: f64 = @floatFromInt(case.random.random().int(u8));
        const extreme: f64 = if (byte < 128) 0 else 255;
        value.* = (if (is_extreme) extreme else byte) - @as(f64, if (dtype == .i8) 128 else 0);
    }
    return tensor;
}

/// `image` is the batch, height, width and channels. `slide` is the kernel's side, the stride, dilation and padding.
fn windowOf(image: [4]u32, filters: u32, groups: u32, slide: [4]u32) Window {
    const side, const stride, const dilation, const pad = slide;
    const span = (side - 1) * dilation + 1;
    return .{
        .batch = image[0],
        .in_h = image[1],
        .in_w = image[2],
        .in_channels = image[3],
        .out_h = (image[1] + 2 * pad - span) / stride + 1,
        .out_w = (image[2] + 2 * pad - span) / stride + 1,
        .out_channels = filters,
        .kernel_h = side,
        .kernel_w = side,
        .stride_h = stride,
        .stride_w = stride,
        .dilation_h = dilation,
        .dilation_w = dilation,
        .pad_top = pad,
        .pad_left = pad,
        .groups = groups,
    };
}

fn matmulOf(batch: u32, m: u32, n: u32, k: u32) Window {
    return windowOf(.{ batch, 1, m, k }, n, 1, .{ 1, 1, 1, 0 });
}

fn checkIntegers(case: *Case, work: kernel.Work, dtype: table.Dtype, expected: []const f64) !void {
    const out = case.output(dtype, expected.len);
    @memcpy(out.values, expected);
    case.nmse = 0;
    try case.check(work, .{
        .count = @intCast(expected.len),
        .instructions = &.{.{ .opcode = .result, .class = .i32 }},
        .stores = &.{.{ .register = 0, .to = cases.contiguous(out) }},
    });
}

fn checkProduct(w: Window, form: Form) !void {
    var case: Case = .{ .extensions = true };
    defer case.deinit();
    const channels, const filters = .{ w.in_channels / w.groups, w.out_channels / w.groups };
    const sizes = [5]u32{ if (form.is_stack) w.batch else 1, w.kernel_h, w.kernel_w, channels, w.out_channels };
    var strides: [5]i32 = undefined;
    var count: u32 = 1;
    var inner_first = std.mem.reverseIterator(&form.order);
    while (inner_first.next()) |axis| strides[axis], count = .{ @intCast(count), count * sizes[axis] };
    const layout = cases.layoutOf(0, &sizes, &strides);

    const x = bytes(&case, form.x, w.batch * w.in_h * w.in_w * w.in_channels, form.is_extreme);
    const weights = bytes(&case, form.weights, count, form.is_extreme);
    const x_zero = if (form.x == .f32) null else bytes(&case, form.x, 1, false);
    const zeros = bytes(&case, form.weights, if (form.zeros == .each) w.out_channels else 1, false);
    if (form.zeros == .symmetric) zeros.values[0] = if (form.weights == .u8) 128 else 0;

    const pixels, const taps = .{ w.batch * w.out_h * w.out_w, w.kernel_h * w.kernel_w };
    const expected = case.zeros(pixels * w.out_channels);
    for (0..pixels) |pixel| for (0..taps) |tap| {
        const first = (pixelUnder(w, pixel, tap) orelse continue) * w.in_channels;
        const entry = if (form.is_stack) pixel / w.out_w / w.out_h else 0;
        for (0..channels) |channel| for (0..w.out_channels) |filter| {
            const position = ((entry * taps + tap) * channels + channel) * w.out_channels + filter;
            const weight = weights.values[layout.at(@intCast(position))] - zeros.values[filter % zeros.values.len];
            const value = x.values[first + filter / filters * channels + channel];
            expected[pixel * w.out_channels + filter] += weight * (value - if (x_zero) |zero| zero.values[0] else 0);
        };
    };
    const work: kernel.Work = .{ .byte_product = .{
        .window = w,
        .x = x.dense,
        .weights = cases.strided(weights, layout),
        .weights_zero = zeros.dense,
        .x_zero = if (x_zero) |zero| zero.dense else null,
    } };
    if (form.x == .f32) try case.checkResults(work, expected) else try checkIntegers(&case, work, .i32, expected);
}

const by_filter = [5]usize{ 0, 4, 3, 1, 2 };

test "products of bytes are exact for every sign, at their extremes and over several blocks" {
    for ([_]table.Dtype{ .u8, .i8 }) |x| for ([_]table.Dtype{ .u8, .i8 }) |weights| {
        try checkProduct(matmulOf(1, 13, 70, 64), .{ .x = x, .weights = weights, .is_extreme = true });
        try checkProduct(matmulOf(1, 9, 19, 6203), .{ .x = x, .weights = weights, .zeros = .each });
        try checkProduct(matmulOf(3, 7, 5, 9), .{ .x = x, .weights = weights, .zeros = .one, .is_stack = true });
    };
    try checkProduct(matmulOf(1, 1, 2100, 36), .{ .order = by_filter, .zeros = .each });
    try checkProduct(matmulOf(1, 700, 1, 1), .{});
}

test "convolutions of bytes, at random sizes and in groups" {
    var generator: std.Random.DefaultPrng = .init(3);
    const random = generator.random();
    for (0..3 * rounds()) |round| {
        const groups = ([_]u32{ 1, 1, 2, 6, 37 })[random.uintLessThan(usize, 5)];
        const most: u32 = if (groups == 1) 70 else if (round % 3 == 0) 1 else 5;
        const channels, const filters = .{ 1 + random.uintLessThan(u32, most), 1 + random.uintLessThan(u32, most) };
        var slide: [4]u32 = undefined;
        for (&slide, [_]u32{ 3, 2, 2, 3 }, [_]u32{ 1, 1, 1, 0 }) |*size, choices, least| {
            size.* = least + random.uintLessThan(u32, choices);
        }
        try checkProduct(windowOf(.{ 2, 5, 7, groups * channels }, groups * filters, groups, slide), .{
            .x = if (random.boolean()) .u8 else .i8,
            .weights = if (random.boolean()) .u8 else .i8,
            .zeros = random.enumValue(@FieldType(Form, "zeros")),
            .order = if (random.boolean()) by_filter else .{ 0, 1, 2, 3, 4 },
        });
    }
    try checkProduct(windowOf(.{ 1, 3, 3, 4200 }, 4200, 4200, .{ 2, 1, 1, 0 }), .{ .zeros = .each });
    try checkProduct(windowOf(.{ 1, 3, 4, 350 }, 17, 1, .{ 3, 1, 1, 1 }), .{ .zeros = .one, .order = by_filter });
}

test "3x3 convolutions of many pixels are exact, with odd sides, any padding and the most channels" {
    const forms = [_]Form{ .{}, .{ .x = .i8, .weights = .u8, .order = by_filter }, .{ .zeros = .each } };
    for (forms, 0..) |form, pad| {
        try checkProduct(windowOf(.{ 1, 15, 17, 16 }, 8, 1, .{ 3, 1, 1, @intCast(pad) }), form);
        try checkProduct(windowOf(.{ 7, 7, 6, 32 }, 85, 1, .{ 3, 1, 1, @intCast(pad) }), form);
    }
    try checkProduct(windowOf(.{ 1, 4, 139, 16 }, 270, 1, .{ 3, 1, 1, 1 }), .{ .x = .i8 });
    try checkProduct(windowOf(.{ 1, 12, 12, 1024 }, 9, 1, .{ 3, 1, 1, 1 }), .{ .is_extreme = true });
}

test "rows of floats by weights of bytes" {
    try checkProduct(matmulOf(1, 1, 301, 1101), .{ .x = .f32, .weights = .u8, .zeros = .each });
    try checkProduct(matmulOf(2, 19, 70, 130), .{ .x = .f32, .zeros = .one, .order = by_filter });
}

test "max pooling of bytes ignores the padding" {
    for ([_]table.Dtype{ .u8, .i8 }) |dtype| for ([_]u32{ 3, 113 }) |channels| {
        var case: Case = .{};
        defer case.deinit();
        const w = windowOf(.{ 2, 5, 6, channels }, channels, 1, .{ 3, 2, 1, 1 });
        const x = bytes(&case, dtype, 2 * 5 * 6 * channels, false);
        const expected = case.zeros(2 * w.out_h * w.out_w * channels);
        for (expected, 0..) |*largest, index| {
            largest.* = -128;
            for (0..9) |tap| {
                const first = (pixelUnder(w, index / channels, tap) orelse continue) * w.in_channels;
                largest.* = @max(largest.*, x.values[first + index % channels]);
            }
        }
        try checkIntegers(&case, .{ .byte_pool = .{ .window = w, .x = x.dense } }, dtype, expected);
    };
}
