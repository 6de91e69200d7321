//! Launches shaders/window.comp, for pooling and depthwise convolution.

const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const lowerings = @import("../lowering.zig");
const parameters = @import("../parameters.zig");
const reduce = @import("reduce.zig");
const Divisor = parameters.Divisor;
const Lowering = lowerings.Lowering;
const Pair = parameters.Pair;
const pair = parameters.pair;

pub const Pass = struct {
    kind: enum { max, sum, depthwise },
    pass: enum { forward, winners, input_grad, kernel_grad },
    window: table.Window,
    a: kernel.Dense,
    b: ?kernel.Dense = null,
    known_winners: bool = false,
    /// Pixels in each partial sum of the kernel's gradient.
    run: u32 = 1,
};

pub fn pool(lowering: *Lowering, work: @FieldType(kernel.Work, "pool"), epilogue: kernel.Program) Error!void {
    try launch(lowering, .{
        .kind = if (work.kind == .max) .max else .sum,
        .pass = .forward,
        .window = work.window,
        .a = work.x,
    }, epilogue);
}

pub fn poolGrad(lowering: *Lowering, work: @FieldType(kernel.Work, "pool_grad"), epilogue: kernel.Program) Error!void {
    const window = work.window;
    var pass: Pass = .{
        .kind = if (work.kind == .max) .max else .sum,
        .pass = .input_grad,
        .window = window,
        .a = work.grad,
        .b = work.x,
    };
    // Every cell of a window needs its winner. Only in the smallest is it cheaper for each to search again.
    if (work.kind == .max and @as(u64, window.kernel_h) * window.kernel_w > 4) {
        const winners = lowering.scratch(.i32, window.batch * window.out_h * window.out_w * window.in_channels);
        try launch(lowering, .{ .kind = .max, .pass = .winners, .window = window, .a = work.x.? }, winners.writer());
        lowering.barrier();
        pass.b = .{ .region = winners.region(), .dtype = .f32 };
        pass.known_winners = true;
    }
    try launch(lowering, pass, epilogue);
}

pub fn depthwiseKernelGrad(lowering: *Lowering, work: kernel.Conv, epilogue: kernel.Program) Error!void {
    const window = work.window;
    const pixels = window.batch * window.out_h * window.out_w;
    const weights = window.kernel_h * window.kernel_w * window.in_channels;
    const wanted_runs = lowerings.divCeil(lowering.capacity() * 8, weights);
    const run = @max(@min(@max(pixels / wanted_runs, 16), 4096), lowerings.divCeil(pixels, table.limits.elements / weights));
    const runs = lowerings.divCeil(pixels, run);
    const pass: Pass = .{ .kind = .depthwise, .pass = .kernel_grad, .window = window, .a = work.a, .b = work.b, .run = run };
    if (runs == 1) return launch(lowering, pass, epilogue);
    const partials = lowering.scratch(.f32, runs * weights);
    try launch(lowering, pass, partials.writer());
    lowering.barrier();
    try reduce.lower(lowering, .sum, .{ .outer = 1, .size = runs, .inner = weights }, partials.reader(), epilogue);
}

const Fields = extern struct {
    channel_items: Divisor,
    grid_w: Divisor,
    grid_h: Divisor,
    stride_h: Divisor,
    stride_w: Divisor,
    out_h: Divisor,
    out_w: Divisor,
    a: parameters.Address,
    b: parameters.Address,
    image: Pair,
    kernel: Pair,
    dilation: Pair,
    padding: Pair,
    items: u32,
    channels: u32,
    pixels: u32,
    run: u32,
};

pub fn launch(lowering: *Lowering, pass: Pass, epilogue: kernel.Program) Error!void {
    const window = pass.window;
    const lanes: u32 = if (window.in_channels % 4 == 0) 4 else 1;
    const pixels = window.batch * window.out_h * window.out_w;
    const entries, const height, const width = switch (pass.pass) {
        .forward, .winners => .{ window.batch, window.out_h, window.out_w },
        .input_grad => .{ window.batch, window.in_h, window.in_w },
        .kernel_grad => .{ lowerings.divCeil(pixels, pass.run), window.kernel_h, window.kernel_w },
    };
    const items = entries * height * width * (window.in_channels / lanes);
    const side = if (window.kernel_h == window.kernel_w and window.kernel_h <= 3) window.kernel_h else 0;
    const b = pass.b orelse pass.a;
    try lowering.launch(.{
        .module = .window,
        .threads = lowering.threads(),
        .groups = lowerings.divCeil(items, lowering.threads()),
        .cost = lowerings.elementCost(@as(u64, pixels) * window.in_channels) *| window.kernel_h *| window.kernel_w / 4,
        .turns = if (pass.pass == .kernel_grad) pass.run else window.kernel_h * (@as(u64, window.kernel_w) + 2),
        .epilogue = epilogue,
        .lanes = lanes,
    }, .{ pass.kind, pass.pass, pass.a.dtype, b.dtype, side, pass.known_winners }, Fields{
        .channel_items = .of(window.in_channels / lanes),
        .grid_w = .of(width),
        .grid_h = .of(height),
        .stride_h = .of(window.stride_h),
        .stride_w = .of(window.stride_w),
        .out_h = .of(window.out_h),
        .out_w = .of(window.out_w),
        .a = .of(pass.a.region),
        .b = .of(b.region),
        .image = pair(window.in_h, window.in_w),
        .kernel = pair(window.kernel_h, window.kernel_w),
        .dilation = pair(window.dilation_h, window.dilation_w),
        .padding = pair(window.pad_top, window.pad_left),
        .items = items,
        .channels = window.in_channels,
        .pixels = pixels,
        .run = pass.run,
    });
}
