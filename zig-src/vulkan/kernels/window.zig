//! Launches shaders/window.comp, for pooling and depthwise convolution.

const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const reduce = @import("reduce.zig");
const shader = @import("../shaders.zig").entries.window;
const Launcher = @import("../launcher.zig").Launcher;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;
const pair = @import("../uniform.zig").pair;

pub const Pass = struct {
    kind: shader.Kind,
    pass: shader.Pass,
    window: table.Window,
    a: kernel.Dense,
    b: ?kernel.Dense = null,
    known_winners: bool = false,
    /// Pixels in each partial sum of the kernel's gradient.
    run: u32 = 1,
};

fn kindOf(pooling: table.Pooling) shader.Kind {
    return switch (pooling) {
        inline else => |known| @field(shader.Kind, @tagName(known)),
    };
}

pub fn pool(launcher: *Launcher, work: kernel.WorkOf(.pool), epilogue: kernel.Program) Error!void {
    try launch(launcher, .{
        .kind = kindOf(work.kind),
        .pass = .forward,
        .window = work.window,
        .a = work.x,
    }, epilogue);
}

pub fn poolGrad(launcher: *Launcher, work: kernel.WorkOf(.pool_grad), epilogue: kernel.Program) Error!void {
    const window = work.window;
    var pass: Pass = .{
        .kind = kindOf(work.kind),
        .pass = .input_grad,
        .window = window,
        .a = work.grad,
        .b = work.x,
    };
    // Every cell of a window needs its winner. Only in the smallest is it cheaper for each to search again.
    const taps = @as(u64, window.kernel_h) * window.kernel_w;
    if (work.kind == .max and taps > 4) {
        const dtype: table.Dtype = if (taps < 256 and window.in_channels % 4 == 0) .u8 else .i32;
        const winners = launcher.scratch(dtype, window.batch * window.out_h * window.out_w * window.in_channels);
        try launch(launcher, .{ .kind = .max, .pass = .winners, .window = window, .a = work.x.? }, winners.writer());
        launcher.barrier();
        pass.b = .{ .region = winners.region(), .dtype = dtype };
        pass.known_winners = true;
    }
    try launch(launcher, pass, epilogue);
}

pub fn depthwiseKernelGrad(launcher: *Launcher, work: kernel.Conv, epilogue: kernel.Program) Error!void {
    const window = work.window;
    const pixels = window.batch * window.out_h * window.out_w;
    const weights = window.kernel_h * window.kernel_w * window.in_channels;
    const wanted_runs = divCeil(launcher.capacity() * 8, weights);
    const run = @max(@min(@max(pixels / wanted_runs, 16), 4096), divCeil(pixels, table.limits.elements / weights));
    const runs = divCeil(pixels, run);
    const pass: Pass = .{
        .kind = .depthwise,
        .pass = .kernel_grad,
        .window = window,
        .a = work.a,
        .b = work.b,
        .run = run,
    };
    if (runs == 1) return launch(launcher, pass, epilogue);
    const partials = launcher.scratch(.f32, runs * weights);
    try launch(launcher, pass, partials.writer());
    launcher.barrier();
    try reduce.lower(launcher, .sum, .{ .outer = 1, .size = runs, .inner = weights }, partials.reader(), epilogue);
}

fn smallSide(height: u32, width: u32) u32 {
    return if (height == width and height <= 3) height else 0;
}

pub fn launch(launcher: *Launcher, pass: Pass, epilogue: kernel.Program) Error!void {
    const window = pass.window;
    const lanes: u32 = if (window.in_channels % 4 == 0) 4 else 1;
    const pixels = window.batch * window.out_h * window.out_w;
    const entries, const height, const width = switch (pass.pass) {
        .forward, .winners => .{ window.batch, window.out_h, window.out_w },
        .input_grad => .{ window.batch, window.in_h, window.in_w },
        .kernel_grad => .{ divCeil(pixels, pass.run), window.kernel_h, window.kernel_w },
    };
    const items = entries * height * width * (window.in_channels / lanes);
    const is_dilated = pass.pass == .input_grad and (window.dilation_h > 1 or window.dilation_w > 1);
    const reach = smallSide(divCeil(window.kernel_h, window.stride_h), divCeil(window.kernel_w, window.stride_w));
    const b = pass.b orelse pass.a;
    try launcher.launch(.window, .{
        .threads = launcher.threads(),
        .groups = divCeil(items, launcher.threads()),
        .cost = elementCost(@as(u64, pixels) * window.in_channels) *| window.kernel_h *| window.kernel_w / 4,
        .turns = if (pass.pass == .kernel_grad) pass.run else window.kernel_h * (@as(u64, window.kernel_w) + 2),
        .epilogue = epilogue,
        .lanes = lanes,
    }, .{
        .kind = pass.kind,
        .pass = pass.pass,
        .a_dtype = pass.a.dtype,
        .b_dtype = b.dtype,
        .side = smallSide(window.kernel_h, window.kernel_w),
        .reach = if (pass.pass == .input_grad and !is_dilated) reach else 0,
        .is_dilated = is_dilated,
        .known_winners = pass.known_winners,
    }, .{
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
