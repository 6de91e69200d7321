const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const table = @import("../../graph/table.zig");
const Level = @import("../isa.zig").Level;
const cases = @import("case.zig");
const Case = cases.Case;

pub fn stack(tensor: cases.Tensor, batch: u32, rows: u32, columns: u32, transposed: bool) kernel.Matrices {
    const step = if (tensor.values.len == rows * columns) 0 else rows * columns;
    return .{
        .region = tensor.dense.region,
        .dtype = tensor.dense.dtype,
        .batches = cases.layoutOf(0, &.{batch}, &.{@intCast(step)}),
        .row_stride = @intCast(if (transposed) 1 else columns),
        .column_stride = @intCast(if (transposed) rows else 1),
    };
}

pub fn indexOf(matrices: kernel.Matrices, entry: usize, row: usize, column: usize) usize {
    return entry * @abs(matrices.batches.strides[0]) + row * @abs(matrices.row_stride) +
        column * @abs(matrices.column_stride);
}

/// Of a test at random sizes. Arm is tested under emulation, which is slow.
pub fn rounds() usize {
    return if (Level.baseline.isSupported()) 20 else 2;
}

/// `size` is the batch, m, n and k. The bits of `form` transpose the operands, and 0 shares the right one.
fn checkMatmul(size: [4]u32, form: usize, left: table.Dtype, right: table.Dtype) !void {
    var case: Case = .{ .extensions = left == .bf16 and right == .bf16 };
    defer case.deinit();
    const batch, const m, const n, const k = size;
    const x = case.input(left, batch * m * k);
    const y = case.input(right, (if (form == 0) 1 else batch) * k * n);
    const a = stack(x, batch, m, k, form & 1 == 1);
    const b = stack(y, batch, k, n, form & 2 == 2);
    const expected = case.zeros(batch * m * n);
    for (0..batch) |entry| for (0..m) |i| for (0..k) |step| for (0..n) |j| {
        const term = x.values[indexOf(a, entry, i, step)] * y.values[indexOf(b, entry, step, j)];
        expected[(entry * m + i) * n + j] += term;
    };
    if (expected.len == 1) case.nmse = 1e-10;
    try case.checkResults(.{ .matmul = .{ .batch = batch, .m = m, .n = n, .k = k, .a = a, .b = b } }, expected);
}

test "matmul of awkward sizes, transposed and in 16 bits" {
    const sizes = [_][4]u32{
        .{ 1, 1, 1, 1 },      .{ 1, 7, 5, 3 },     .{ 3, 13, 17, 9 },   .{ 1, 1, 301, 1100 }, .{ 2, 3, 70, 130 },
        .{ 1, 2500, 1, 70 },  .{ 1, 50, 2, 1200 }, .{ 1, 1, 1, 9000 },  .{ 1, 67, 131, 401 }, .{ 4, 20, 96, 50 },
        .{ 1, 25, 33, 2100 }, .{ 1, 301, 80, 33 }, .{ 1, 8, 2100, 20 }, .{ 1, 40, 40, 1 },
    };
    const dtypes = [_]table.Dtype{ .f32, .f16, .f32, .bf16, .f32 };
    for (sizes, 0..) |size, index| for (0..4) |form| {
        try checkMatmul(size, form, dtypes[(index + form) % 5], dtypes[(index + 2 * form) % 5]);
    };
}

test "tall products, whose tiles are strips of columns or are evened out among the threads" {
    for ([_][4]u32{ .{ 1, 611, 379, 37 }, .{ 1, 1043, 191, 70 }, .{ 1, 149, 130, 530 } }) |size| {
        for (0..4) |form| try checkMatmul(size, form, .f32, .f32);
    }
}

test "a deep right operand that meets few rows" {
    for (0..4) |form| try checkMatmul(.{ 1, 13, 80, 2050 }, form, .f32, .f32);
}

test "large 16-bit weights give the same bits from their kept copy" {
    try checkMatmul(.{ 1, 33, 601, 270 }, 2, .f32, .f16);
    try checkMatmul(.{ 1, 5, 2300, 70 }, 0, .f32, .bf16);
}

test "a batch of rows by large 16-bit weights that lie along the depth" {
    try checkMatmul(.{ 1, 5, 601, 270 }, 2, .f32, .f16);
    try checkMatmul(.{ 2, 11, 257, 1061 }, 3, .f32, .bf16);
    try checkMatmul(.{ 1, 32, 263, 301 }, 2, .f16, .f16);
}

test "a batch of rows by f32 weights that are too large for a packed copy" {
    try checkMatmul(.{ 1, 7, 8101, 1043 }, 2, .f32, .f32);
}

test "thin products in bf16" {
    for ([_][4]u32{ .{ 1, 1, 7, 8300 }, .{ 2, 3, 37, 70 }, .{ 1, 4, 9, 2101 }, .{ 1, 50, 2, 4200 } }) |size| {
        for (0..4) |form| try checkMatmul(size, form, .bf16, .bf16);
    }
}

test "a tall bf16 operand of an odd depth is copied in strips that fit the workspace" {
    try checkMatmul(.{ 1, 130, 16, 1023 }, 0, .bf16, .bf16);
}

test "a wide product in bf16, whose tasks share the left operand, and one of several deep blocks" {
    for (0..4) |form| {
        try checkMatmul(.{ 1, 37, 700, 67 }, form, .bf16, .bf16);
        try checkMatmul(.{ 1, 70, 140, 2100 }, form, .bf16, .bf16);
    }
}

test "matmul in bf16, at random sizes" {
    var generator: std.Random.DefaultPrng = .init(1);
    const random = generator.random();
    for (0..rounds()) |_| for ([_][4]u32{ .{ 3, 70, 140, 70 }, .{ 1, 210, 40, 1300 }, .{ 1, 36, 900, 600 } }) |most| {
        var size = most;
        for (&size) |*each| each.* = random.intRangeAtMost(u32, 1, each.*);
        try checkMatmul(size, random.uintLessThan(usize, 4), .bf16, .bf16);
    };
}

test "a NaN in a bf16 operand reaches only its own row or column, at an odd depth too" {
    for ([_]u32{ 33, 34 }) |k| for (0..4) |form| {
        var case: Case = .{ .extensions = true };
        defer case.deinit();
        const m, const n = .{ 9, 18 };
        const x = case.input(.bf16, m * k);
        const y = case.input(.bf16, k * n);
        const a = stack(x, 1, m, k, form & 1 == 1);
        const b = stack(y, 1, k, n, form & 2 == 2);
        x.values[indexOf(a, 0, 3, 0)] = std.math.nan(f64);
        y.values[indexOf(b, 0, 0, 5)] = std.math.nan(f64);
        x.values[indexOf(a, 0, 7, k - 1)] = std.math.inf(f64);
        y.values[indexOf(b, 0, k - 1, 11)] = std.math.inf(f64);
        const expected = case.zeros(m * n);
        for (0..m) |i| for (0..k) |step| for (0..n) |j| {
            expected[i * n + j] += x.values[indexOf(a, 0, i, step)] * y.values[indexOf(b, 0, step, j)];
        };
        try case.checkResults(.{ .matmul = .{ .batch = 1, .m = m, .n = n, .k = k, .a = a, .b = b } }, expected);
    };
}

test "results are stored in bf16 by rounding to the nearest even, subnormal ones too" {
    var case: Case = .{ .extensions = true, .ulps = 0 };
    defer case.deinit();
    const m, const n = .{ 7, 100 };
    const x = case.input(.f32, m * n);
    const out = case.output(.bf16, m * n);
    const powers = [m]f64{ 0, 100, -100, -126, -130, -134, -136 };
    for (x.values, out.values, 0..) |*given, *value, index| {
        // Ten bits make ties common.
        const exact = @exp2(powers[index / n]) * @as(f64, @floatFromInt(1 + index % n * 37 % 1024));
        given.* = exact;
        const spacing = std.math.ldexp(@as(f64, 1), @max(-133, std.math.frexp(exact).exponent - 8));
        const steps = exact / spacing;
        value.* = spacing * if (steps - @floor(steps) == 0.5) 2 * @round(steps / 2) else @round(steps);
    }
    // A product would take the subnormals for zero.
    try case.check(.{ .reduce = .{ .kind = .sum, .axis = .{ .outer = m * n, .size = 1, .inner = 1 }, .prologue = .{
        .count = m * n,
        .instructions = &.{.{ .opcode = .load, .class = .f32 }},
        .loads = &.{cases.contiguous(x)},
    } } }, .{
        .count = m * n,
        .instructions = &.{.{ .opcode = .result, .class = .f32 }},
        .stores = &.{.{ .register = 0, .to = cases.contiguous(out) }},
    });
}

test "a thin product of overlapping windows has the same bits when a tile is one column wide" {
    var case: Case = .{};
    defer case.deinit();
    const m, const n, const k = .{ 4, 65, 400 };
    const x = case.input(.f32, m * k);
    const signal = case.input(.f32, k + n - 1);
    var windows = stack(signal, 1, k, n, false);
    windows.row_stride = 1;
    const expected = case.zeros(m * n);
    for (0..m) |i| for (0..k) |step| for (0..n) |j| {
        expected[i * n + j] += x.values[i * k + step] * signal.values[step + j];
    };
    try case.checkResults(
        .{ .matmul = .{ .batch = 1, .m = m, .n = n, .k = k, .a = stack(x, 1, m, k, false), .b = windows } },
        expected,
    );
}

test "weights that a plan reads often are packed again after it writes them" {
    const m, const side, const products = .{ 8, 96, 12 };
    const first = kernel.slots.first_input;
    const x: kernel.Region = .{ .slot = first, .offset = 0, .bytes = m * side * 4 };
    const weights: kernel.Region = .{ .slot = first + 1, .offset = 0, .bytes = side * side * 4 };
    const all_weights: kernel.Access = .{
        .region = weights,
        .dtype = .f32,
        .layout = cases.layoutOf(0, &.{side * side}, &.{1}),
    };
    const a: kernel.Matrices = .{
        .region = x,
        .dtype = .f32,
        .batches = cases.layoutOf(0, &.{1}, &.{0}),
        .row_stride = side,
        .column_stride = 1,
    };
    var b = a;
    b.region = weights;

    var kernels: [products + 1]kernel.Kernel = undefined;
    var stores: [products + 1]kernel.Store = undefined;
    for (&kernels, &stores, 0..) |*each, *store, index| {
        const out: kernel.Region = .{ .slot = first + 2, .offset = index * x.bytes, .bytes = x.bytes };
        store.* = .{
            .register = 0,
            .to = .{ .region = out, .dtype = .f32, .layout = cases.layoutOf(0, &.{m * side}, &.{1}) },
        };
        each.* = .{
            .work = .{ .matmul = .{ .batch = 1, .m = m, .n = side, .k = side, .a = a, .b = b } },
            .epilogue = .{
                .count = m * side,
                .instructions = &.{.{ .opcode = .result, .class = .f32 }},
                .stores = store[0..1],
            },
        };
    }
    kernels[products / 2] = .{ .work = .map, .writes = &.{weights}, .epilogue = .{
        .count = side * side,
        .instructions = &.{ .{ .opcode = .load, .class = .f32 }, .{ .opcode = .add, .class = .f32 } },
        .loads = &.{all_weights},
        .stores = &.{.{ .register = 1, .to = all_weights }},
    } };

    for (std.enums.values(Level)) |level| {
        const device = try cases.deviceFor(level, 3) orelse continue;
        var bindings: [first + 3]@import("../../backend.zig").Binding = undefined;
        for (&bindings) |*binding| binding.* = .{ .memory = try device.allocate(kernels.len * x.bytes) };
        defer for (bindings) |binding| device.release(binding.memory);
        const values: [*]f32 = @ptrFromInt(bindings[first + 2].memory.address);
        @memset(@as([*]f32, @ptrFromInt(bindings[x.slot].memory.address))[0 .. m * side], 1);
        const plan: kernel.Plan = .{
            .kernels = &kernels,
            .slot_count = bindings.len,
            .feed_words = 0,
            .arena_blocks = &.{},
        };
        const executable = try device.prepare(&plan);
        defer device.discard(executable);
        for ([_]f32{ 1, 5 }) |weight| {
            @memset(@as([*]f32, @ptrFromInt(bindings[weights.slot].memory.address))[0 .. side * side], weight);
            try device.run(executable, &bindings, &.{}, null);
            const half = products / 2 * m * side;
            try std.testing.expect(std.mem.allEqual(f32, values[0..half], side * weight));
            try std.testing.expect(std.mem.allEqual(f32, values[half + m * side ..][0..half], 2 * side * weight));
        }
    }
}

const Shape = struct {
    image: [4]u32,
    filters: u32 = 0,
    kernel: [2]u32 = .{ 3, 3 },
    stride: u32 = 1,
    dilation: u32 = 1,
    pad: u32 = 0,
    groups: u32 = 1,
    dtype: table.Dtype = .f32,
    nmse: f64 = 1e-12,

    fn window(shape: Shape) table.Window {
        const pad_top = if (shape.image[1] == 1) 0 else shape.pad;
        return .{
            .batch = shape.image[0],
            .in_h = shape.image[1],
            .in_w = shape.image[2],
            .in_channels = shape.image[3],
            .out_h = (shape.image[1] + 2 * pad_top - (shape.kernel[0] - 1) * shape.dilation - 1) / shape.stride + 1,
            .out_w = (shape.image[2] + 2 * shape.pad - (shape.kernel[1] - 1) * shape.dilation - 1) / shape.stride + 1,
            .out_channels = if (shape.filters == 0) shape.image[3] else shape.filters,
            .kernel_h = shape.kernel[0],
            .kernel_w = shape.kernel[1],
            .stride_h = shape.stride,
            .stride_w = shape.stride,
            .dilation_h = shape.dilation,
            .dilation_w = shape.dilation,
            .pad_top = pad_top,
            .pad_left = shape.pad,
            .groups = shape.groups,
        };
    }
};

/// The input pixel under one cell of an output pixel's window. Null in the padding.
pub fn pixelUnder(w: table.Window, pixel: usize, tap: usize) ?usize {
    const y = (pixel / w.out_w % w.out_h * w.stride_h + tap / w.kernel_w * w.dilation_h) -% w.pad_top;
    const x = (pixel % w.out_w * w.stride_w + tap % w.kernel_w * w.dilation_w) -% w.pad_left;
    return if (y < w.in_h and x < w.in_w) (pixel / w.out_w / w.out_h * w.in_h + y) * w.in_w + x else null;
}

/// `spoil` may change the images, the kernel and the output's gradient first.
fn checkConv(shape: Shape, spoil: ?*const fn (operands: [3][]f64) void) !void {
    var case: Case = .{ .nmse = shape.nmse, .extensions = shape.dtype == .bf16 };
    defer case.deinit();
    const w = shape.window();
    const channels = w.in_channels / w.groups;
    const filters = w.out_channels / w.groups;
    const pixels = w.batch * w.out_h * w.out_w;
    const x = case.input(shape.dtype, w.batch * w.in_h * w.in_w * w.in_channels);
    const weights = case.input(shape.dtype, w.kernel_h * w.kernel_w * channels * w.out_channels);
    const grad = case.input(shape.dtype, pixels * w.out_channels);
    if (spoil) |change| change(.{ x.values, weights.values, grad.values });
    const out = case.zeros(grad.values.len);
    const dx = case.zeros(x.values.len);
    const dw = case.zeros(weights.values.len);
    for (0..pixels) |pixel| for (0..w.kernel_h * w.kernel_w) |tap| for (0..w.in_channels) |channel| {
        const at = (pixelUnder(w, pixel, tap) orelse break) * w.in_channels + channel;
        for (channel / channels * filters..(channel / channels + 1) * filters) |filter| {
            const weight = (tap * channels + channel % channels) * w.out_channels + filter;
            const result = pixel * w.out_channels + filter;
            out[result] += x.values[at] * weights.values[weight];
            dx[at] += grad.values[result] * weights.values[weight];
            dw[weight] += grad.values[result] * x.values[at];
        }
    };
    const operands = case.slots.items.len;
    try case.checkResults(.{ .conv = .{ .window = w, .a = x.dense, .b = weights.dense } }, out);
    case.slots.shrinkRetainingCapacity(operands);
    try case.checkResults(.{ .conv_input_grad = .{ .window = w, .a = grad.dense, .b = weights.dense } }, dx);
    case.slots.shrinkRetainingCapacity(operands);
    try case.checkResults(.{ .conv_kernel_grad = .{ .window = w, .a = x.dense, .b = grad.dense } }, dw);
}

test "convolution and its gradients" {
    for ([_]Shape{
        .{ .image = .{ 3, 28, 28, 1 }, .filters = 32 },
        .{ .image = .{ 2, 37, 21, 3 }, .filters = 19, .kernel = .{ 7, 5 }, .stride = 2, .pad = 3 },
        .{ .image = .{ 2, 9, 7, 50 }, .filters = 21, .stride = 2, .pad = 1 },
        .{ .image = .{ 1, 11, 13, 6 }, .filters = 10, .dilation = 2, .pad = 2, .groups = 2, .dtype = .f16 },
        .{ .image = .{ 2, 5, 5, 33 }, .filters = 48, .kernel = .{ 1, 1 } },
        .{ .image = .{ 2, 5, 5, 12 }, .filters = 6, .kernel = .{ 1, 1 }, .groups = 3 },
        .{ .image = .{ 1, 8, 8, 5 }, .filters = 400, .kernel = .{ 1, 1 }, .stride = 3, .pad = 2 },
        .{ .image = .{ 2, 1, 700, 4 }, .filters = 7, .kernel = .{ 1, 5 }, .stride = 2, .pad = 2, .dtype = .bf16 },
        .{ .image = .{ 1, 3, 3, 2 }, .filters = 3 },
        .{ .image = .{ 33, 35, 30, 3 }, .filters = 5, .kernel = .{ 4, 4 }, .stride = 2, .pad = 1 },
        .{ .image = .{ 2, 17, 14, 83 }, .groups = 83, .pad = 1 },
        .{ .image = .{ 2, 9, 8, 38 }, .groups = 19, .pad = 1, .dtype = .f16 },
        .{ .image = .{ 1, 4, 5, 6 }, .groups = 3, .kernel = .{ 2, 3 }, .dilation = 2, .pad = 2, .dtype = .bf16 },
        .{ .image = .{ 3, 13, 9, 104 }, .groups = 13, .kernel = .{ 3, 2 }, .stride = 2, .pad = 1 },
        .{
            .image = .{ 1, 40, 9, 5 },
            .groups = 5,
            .kernel = .{ 5, 2 },
            .stride = 2,
            .dilation = 2,
            .pad = 3,
            .dtype = .f16,
        },
        .{ .image = .{ 1, 7, 6, 76 }, .groups = 19, .pad = 1 },
        .{ .image = .{ 1, 6, 6, 4 }, .filters = 8, .groups = 4, .pad = 1 },
    }) |shape| try checkConv(shape, null);
}

test "depthwise convolution and narrow groups, at any stride, dilation and padding" {
    var generator: std.Random.DefaultPrng = .init(11);
    const random = generator.random();
    for (0..4 * rounds()) |_| {
        const widest = ([_]u32{ 1, 4, 8, 16 })[random.int(u2)];
        const width = random.intRangeAtMost(u32, 1, widest);
        const groups = random.intRangeAtMost(u32, 2, 130 / widest);
        var shape: Shape = .{
            .image = .{ random.intRangeAtMost(u32, 1, 2), 0, 0, groups * width },
            .filters = groups * random.intRangeAtMost(u32, 1, widest),
            .groups = groups,
            .kernel = .{ random.intRangeAtMost(u32, 1, 4), random.intRangeAtMost(u32, 1, 5) },
            .stride = random.intRangeAtMost(u32, 1, 4),
            .dilation = random.intRangeAtMost(u32, 1, 4),
            .pad = random.uintAtMost(u32, 4),
        };
        for (shape.image[1..3], shape.kernel) |*size, taps| {
            size.* = @max(2, ((taps - 1) * shape.dilation + 1) -| 2 * shape.pad) + random.uintAtMost(u32, 7);
        }
        try checkConv(shape, null);
    }
}

test "depthwise convolution with a multiplier" {
    for ([_]Shape{
        .{ .image = .{ 2, 19, 17, 7 }, .filters = 14, .groups = 7, .pad = 1 },
        .{ .image = .{ 1, 11, 8, 29 }, .filters = 87, .groups = 29, .kernel = .{ 5, 3 }, .stride = 2, .pad = 2 },
        .{ .image = .{ 3, 5, 7, 3 }, .filters = 21, .groups = 3, .dilation = 2, .pad = 2, .dtype = .bf16 },
        .{ .image = .{ 1, 1, 1100, 2 }, .filters = 26, .groups = 2, .kernel = .{ 1, 4 }, .dtype = .f16 },
        .{ .image = .{ 1, 4, 4, 3 }, .filters = 93, .groups = 3 },
        .{ .image = .{ 1, 3, 4, 1500 }, .filters = 4500, .groups = 1500, .kernel = .{ 2, 2 } },
    }) |shape| try checkConv(shape, null);
}

test "depthwise convolution of images large enough to be prefetched" {
    try checkConv(.{ .image = .{ 2, 47, 45, 37 }, .groups = 37, .pad = 1 }, null);
}

test "convolution and its gradients in bf16" {
    for ([_]Shape{
        .{ .image = .{ 2, 37, 21, 3 }, .filters = 19, .kernel = .{ 7, 5 }, .stride = 2, .pad = 3 },
        .{ .image = .{ 1, 9, 7, 67 }, .filters = 37, .stride = 2, .pad = 1 },
        .{ .image = .{ 5, 11, 13, 6 }, .filters = 10, .dilation = 2, .pad = 2, .groups = 2 },
        .{ .image = .{ 2, 5, 5, 33 }, .filters = 48, .kernel = .{ 1, 1 } },
        .{ .image = .{ 2, 5, 5, 30 }, .filters = 21, .kernel = .{ 1, 1 }, .groups = 3 },
        .{ .image = .{ 3, 13, 13, 32 }, .filters = 64, .pad = 1, .nmse = 1e-11 },
    }) |given| {
        var shape = given;
        shape.dtype = .bf16;
        try checkConv(shape, null);
    }
}

test "the gradient of a kernel with thousands of filters and few pixels" {
    try checkConv(.{ .image = .{ 1, 3, 3, 98 }, .filters = 2040, .kernel = .{ 1, 1 }, .stride = 2 }, null);
}

test "a stride far beyond the image" {
    try checkConv(.{ .image = .{ 2, 3, 3, 16 }, .groups = 16, .stride = 1 << 30 }, null);
    try checkConv(.{ .image = .{ 2, 3, 3, 16 }, .filters = 5, .stride = 1 << 30 }, null);
}

const winograd_shapes = [_]Shape{
    .{ .image = .{ 9, 13, 13, 32 }, .filters = 64, .nmse = 1e-11 },
    .{ .image = .{ 1, 30, 23, 70 }, .filters = 83, .pad = 1, .nmse = 1e-11 },
    .{ .image = .{ 40, 2, 2, 48 }, .filters = 33, .pad = 1, .dtype = .f16, .nmse = 1e-11 },
    .{ .image = .{ 2, 14, 18, 20 }, .filters = 24, .pad = 2, .nmse = 1e-11 },
};

test "Winograd convolution and its gradients" {
    for (winograd_shapes) |shape| try checkConv(shape, null);
}

test "Winograd convolution stays accurate on values of wide range" {
    try checkConv(winograd_shapes[0], struct {
        fn spread(operands: [3][]f64) void {
            for (operands) |values| for (values, 0..) |*value, index| {
                value.* = std.math.ldexp(value.*, @as(i32, @intCast(index * index % 41)) - 20);
            };
        }
    }.spread);
}

test "Winograd convolution keeps a NaN to the results that depend on it" {
    try checkConv(winograd_shapes[0], struct {
        fn plant(operands: [3][]f64) void {
            operands[0][(5 * 13 + 6) * 32 + 3] = std.math.nan(f64);
            operands[2][(11 * 11 + 7 * 11 + 2) * 64 + 40] = std.math.nan(f64);
        }
    }.plant);
}

test "a NaN or an infinity in a corner reaches one tap of a Winograd kernel's gradient" {
    try checkConv(winograd_shapes[0], struct {
        fn plant(operands: [3][]f64) void {
            operands[0][3] = std.math.nan(f64);
            operands[0][operands[0].len - 1] = std.math.inf(f64);
        }
    }.plant);
}

test "pooling and its gradient, with ties" {
    for ([_]Shape{
        .{ .image = .{ 3, 27, 26, 32 }, .kernel = .{ 2, 2 }, .stride = 2, .dtype = .bf16 },
        .{ .image = .{ 2, 11, 11, 83 }, .kernel = .{ 2, 2 }, .stride = 2 },
        .{ .image = .{ 1, 45, 13, 67 }, .stride = 2, .pad = 1 },
        .{ .image = .{ 2, 5, 6, 1 }, .kernel = .{ 2, 2 }, .pad = 2 },
        .{ .image = .{ 2, 9, 14, 19 }, .kernel = .{ 3, 4 }, .stride = 4, .dilation = 2, .pad = 1 },
        .{ .image = .{ 1, 2, 70, 4100 }, .kernel = .{ 1, 2 }, .stride = 3 },
    }) |shape| for ([_]table.Pooling{ .max, .sum }) |kind| {
        var case: Case = .{};
        defer case.deinit();
        const w = shape.window();
        const x = case.input(shape.dtype, w.batch * w.in_h * w.in_w * w.in_channels);
        const grad = case.input(.f32, w.batch * w.out_h * w.out_w * w.in_channels);
        for (x.values) |*value| value.* = @round(value.*);
        x.values[w.in_channels] = std.math.nan(f64);
        const out = case.zeros(grad.values.len);
        const dx = case.zeros(x.values.len);
        for (out, grad.values, 0..) |*result, upstream, index| {
            var best: ?usize = null;
            for (0..w.kernel_h * w.kernel_w) |tap| {
                const at = (pixelUnder(w, index / w.in_channels, tap) orelse continue) * w.in_channels +
                    index % w.in_channels;
                result.* += x.values[at];
                if (kind == .sum) dx[at] += upstream;
                if (best == null or (!std.math.isNan(x.values[best.?]) and !(x.values[at] <= x.values[best.?]))) {
                    best = at;
                }
            }
            if (kind == .sum) continue;
            result.* = if (best) |at| x.values[at] else -std.math.inf(f64);
            if (best) |at| dx[at] += upstream;
        }
        try case.checkResults(.{ .pool = .{ .kind = kind, .window = w, .x = x.dense } }, out);
        case.slots.shrinkRetainingCapacity(2);
        try case.checkResults(
            .{ .pool_grad = .{
                .kind = kind,
                .window = w,
                .x = if (kind == .max) x.dense else null,
                .grad = grad.dense,
            } },
            dx,
        );
    };
}
