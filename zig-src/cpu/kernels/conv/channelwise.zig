//! Pooling, depthwise convolution and narrow groups: windows that keep channels apart. Lanes run along
//! the channels, up to four vectors at a time, and a window is clipped to the image once for all of them.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const table = @import("../../../graph/table.zig");
const partials = @import("../gemm/partials.zig");
const Range = @import("../gemm/product.zig").Range;
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const Floats = @import("../storage.zig").Floats;
const Band = @import("bands.zig").Band;
const Bands = @import("bands.zig").Bands;
const Pass = @import("conv.zig").Pass;
const F = simd.F;
const Window = table.Window;
const lanes = simd.lanes;

const Kind = enum { max, sum, weighted };

/// Floats that reach the epilogue together.
const group_floats = 4 << 10;

pub fn pool(job: *const Job, kind: table.Pooling, window: Window, x: kernel.Dense) void {
    const work: Work = .{ .job = job, .window = &window, .x = job.floats(x) };
    if (kind == .max) work.forward(.max, 1) else work.forward(.sum, 1);
}

pub fn poolGradScratchBytes(window: Window) u64 {
    return bandsOf(window).scratchBytes();
}

/// Only max pooling has an `x`.
pub fn poolGrad(job: *const Job, window: Window, x: ?kernel.Dense, grad: kernel.Dense) void {
    const bands = bandsOf(window);
    const work: Work = .{
        .job = job,
        .window = &bands.window,
        .x = if (x) |images| job.floats(images) else none,
        .grad = job.floats(grad),
    };
    if (x != null) work.inputGrad(.max, 1, &bands) else work.inputGrad(.sum, 1, &bands);
}

/// Groups of this many channels and filters would leave most lanes of a product empty. 1 is depthwise.
const narrow_widths = if (lanes > 8) [_]usize{ 1, 2, 4, 8 } else [_]usize{ 1, 2, 4 };

pub fn hasNarrowGroups(window: Window) bool {
    if (window.groups == 1 or window.in_channels != window.out_channels) return false;
    const width = window.in_channels / window.groups;
    const fits = width == 1 or tapsOf(&window) * width * simd.padded(window.in_channels) <= Worker.panel_floats;
    return fits and std.mem.findScalar(usize, &narrow_widths, width) != null;
}

pub fn narrowScratchBytes(pass: Pass, window: Window) u64 {
    const rows = tapsOf(&window) * (window.in_channels / window.groups);
    return switch (pass) {
        .forward => 0,
        .input_grad => bandsOf(window).scratchBytes(),
        .kernel_grad => partials.bytes(kernelGradParts(&window), 1, rows, window.in_channels),
    };
}

pub fn narrowGroups(job: *const Job, pass: Pass, conv: kernel.Conv) void {
    const window = &conv.window;
    const a, const b = .{ job.floats(conv.a), job.floats(conv.b) };
    inline for (narrow_widths) |width| if (window.in_channels == width * window.groups) switch (pass) {
        .forward => Work.forward(&.{ .job = job, .window = window, .x = a, .weights = b }, .weighted, width),
        .input_grad => {
            const bands = bandsOf(conv.window);
            const work: Work = .{ .job = job, .window = &bands.window, .grad = a, .weights = b };
            work.inputGrad(.weighted, width, &bands);
        },
        .kernel_grad => {
            const work: Work = .{ .job = job, .window = window, .x = a, .grad = b };
            const parts = kernelGradParts(window);
            const operations = pixelsOf(window) / parts *| work.operations() *| width;
            job.parallelRanges(parts, operations, &work, KernelGrad(width).run);
            const placement: partials.Placement = .{ .pitch = window.in_channels, .entry_step = 0 };
            partials.merge(job, parts, 1, tapsOf(window) * width, window.in_channels, placement);
        },
    };
}

fn bandsOf(window: Window) Bands {
    return .of(window, @max(1, group_floats / window.in_channels / window.stride_h / window.stride_w));
}

pub fn tapsOf(window: *const Window) usize {
    return @as(usize, window.kernel_h) * window.kernel_w;
}

pub fn pixelsOf(window: *const Window) usize {
    return @as(usize, window.batch) * window.out_h * window.out_w;
}

fn kernelGradParts(window: *const Window) usize {
    return std.math.clamp(pixelsOf(window) / 128, 1, 256 / (window.in_channels / window.groups));
}

/// The kernel's rows, or columns, that fall inside the image.
const Span = struct {
    first: usize,
    count: usize,
    /// Where the first of them falls.
    at: usize,

    inline fn of(out: usize, stride: usize, dilation: usize, pad: usize, taps: usize, extent: usize) Span {
        const origin = out * stride;
        if (origin >= pad and origin + (taps - 1) * dilation < extent + pad) {
            return .{ .first = 0, .count = taps, .at = origin - pad };
        }
        const first = simd.divCeil(pad -| origin, dilation);
        const end = @min(taps, simd.divCeil((extent + pad) -| origin, dilation));
        return .{ .first = first, .count = end -| first, .at = origin + first * dilation - pad };
    }
};

/// Steps through output pixels, giving each one's clipped window.
pub const Walk = struct {
    window: *const Window,
    image: usize,
    y: usize,
    x: usize,
    rows: Span = undefined,

    pub inline fn from(window: *const Window, pixel: usize) Walk {
        var walk: Walk = .{
            .window = window,
            .image = pixel / window.out_w / window.out_h,
            .y = pixel / window.out_w % window.out_h,
            .x = pixel % window.out_w,
        };
        walk.clipRows();
        return walk;
    }

    inline fn clipRows(walk: *Walk) void {
        const window = walk.window;
        walk.rows = .of(walk.y, window.stride_h, window.dilation_h, window.pad_top, window.kernel_h, window.in_h);
    }

    pub inline fn next(walk: *Walk) Cells {
        const window = walk.window;
        const channels: usize = window.in_channels;
        const columns: Span =
            .of(walk.x, window.stride_w, window.dilation_w, window.pad_left, window.kernel_w, window.in_w);
        const cells: Cells = .{
            .rows = if (columns.count == 0) 0 else walk.rows.count,
            .columns = columns.count,
            .element = ((walk.image * window.in_h + walk.rows.at) * window.in_w + columns.at) * channels,
            .row_step = channels * window.in_w * window.dilation_h,
            .column_step = channels * window.dilation_w,
            .tap = walk.rows.first * window.kernel_w + columns.first,
            .kernel_w = window.kernel_w,
        };
        walk.x += 1;
        if (walk.x == window.out_w) {
            walk.x = 0;
            walk.y += 1;
            if (walk.y == window.out_h) walk.y, walk.image = .{ 0, walk.image + 1 };
            walk.clipRows();
        }
        return cells;
    }
};

pub const Cells = struct {
    rows: usize,
    columns: usize,
    element: usize,
    row_step: usize,
    column_step: usize,
    tap: usize,
    kernel_w: usize,

    pub inline fn elementAt(cells: Cells, row: usize, column: usize) usize {
        return cells.element + row * cells.row_step + column * cells.column_step;
    }

    pub inline fn tapAt(cells: Cells, row: usize, column: usize) usize {
        return cells.tap + row * cells.kernel_w + column;
    }
};

const none: Floats = .{ .address = 0, .dtype = .f32 };

/// Only f32 operands get the wide loops: `fast` says that all of them are.
inline fn load(comptime fast: bool, floats: Floats, element: usize) F {
    return if (fast) floats.loadAs(.f32, element) else floats.load(element);
}

const Work = struct {
    job: *const Job,
    window: *const Window,
    x: Floats = none,
    weights: Floats = none,
    grad: Floats = none,

    fn operations(work: *const Work) usize {
        return (simd.padded(work.window.in_channels) + lanes) * (tapsOf(work.window) + work.job.epilogue.cost) * 2;
    }

    /// Calls `step(work, vectors, fast, channel, count, arguments...)` on pieces of the channels.
    inline fn overChannels(work: *const Work, channels: Range, comptime step: anytype, arguments: anytype) void {
        @setEvalBranchQuota(50_000);
        var channel = channels.first;
        if (work.x.dtype == .f32 and work.weights.dtype == .f32 and work.grad.dtype == .f32) {
            inline for (.{ 4, 2 }) |vectors| {
                while (channel + vectors * lanes <= channels.end()) : (channel += vectors * lanes) {
                    @call(.always_inline, step, .{ work, vectors, true, channel, lanes } ++ arguments);
                }
            }
        }
        while (channel < channels.end()) : (channel += lanes) {
            @call(.always_inline, step, .{ work, 1, false, channel, channels.end() - channel } ++ arguments);
        }
    }

    fn forward(work: *const Work, comptime kind: Kind, comptime group_width: usize) void {
        work.job.parallelRanges(
            pixelsOf(work.window),
            work.operations() * group_width,
            work,
            Forward(kind, group_width).run,
        );
    }

    fn inputGrad(work: *const Work, comptime kind: Kind, comptime group_width: usize, bands: *const Bands) void {
        bands.run(work.job, work.operations() * group_width, work, InputGrad(kind, group_width).run);
    }

    /// A tap's weights for one member of each group, in step with the channels.
    inline fn weightsAt(work: *const Work, comptime fast: bool, row: usize, channel: usize) F {
        return load(fast, work.weights, row * work.window.in_channels + channel);
    }

    /// The weights with each group's channels and filters exchanged, which the worker holds while this kernel runs.
    fn turnedWeights(work: *const Work, comptime group_width: usize, worker: *Worker) Floats {
        const identity = [4]u64{ work.job.host.serial, 0, 0, 0 };
        if (std.mem.eql(u64, &worker.held, &identity)) return .of(&worker.panels);
        worker.held = identity;
        const channels: usize = work.window.in_channels;
        for (0..tapsOf(work.window) * group_width) |row| for (0..channels) |channel| {
            const member, const filter = .{ row % group_width, channel % group_width };
            const turned = (row - member + filter) * channels + channel - filter + member;
            worker.panels[turned] = work.weights.load(row * channels + channel)[0];
        };
        return .of(&worker.panels);
    }
};

/// One channel of each group, in all of that group's lanes.
inline fn spread(x: F, comptime group_width: usize, comptime member: usize) F {
    return @shuffle(f32, x, undefined, (simd.iota & simd.ints(-@as(i32, group_width))) + simd.ints(member));
}

fn KernelGrad(comptime group_width: usize) type {
    return struct {
        /// Each pixel adds to all the rows of sums, and groups have so many that only this much of each stays in the
        /// L1 cache. They build up in the worker's panels.
        const block_channels = 4 * lanes;

        const Sums = struct { data: [*]f32, channels: Range };

        fn run(shared: *const Work, first: usize, end: usize, worker: *Worker) void {
            const work = shared.*;
            const window = work.window.*;
            const rows, const pitch = .{ tapsOf(&window) * group_width, simd.padded(window.in_channels) };
            const size = if (group_width == 1) pitch else block_channels;
            worker.held = @splat(0);
            for (first..end) |part| for (0..simd.divCeil(window.in_channels, size)) |block| {
                const pixels: Range = .share(part, kernelGradParts(&window), pixelsOf(&window), 1, 0);
                const kept = work.job.scratch(f32) + part * rows * pitch + block * size;
                const channels: Range = .piece(block, size, window.in_channels);
                const sums: Sums = .{ .data = if (group_width == 1) kept else &worker.panels, .channels = channels };
                const width = simd.padded(channels.count);
                simd.fill(sums.data, rows * width, 0);
                var walk: Walk = .from(&window, pixels.first);
                for (pixels.first..pixels.end()) |pixel| {
                    work.overChannels(channels, step, .{ walk.next(), pixel, sums });
                }
                if (group_width == 1) continue;
                for (0..rows) |row| @memcpy(kept + row * pitch, sums.data[row * width ..][0..width]);
            };
        }

        fn step(
            work: *const Work,
            comptime vectors: usize,
            comptime fast: bool,
            channel: usize,
            _: usize,
            cells: Cells,
            pixel: usize,
            sums: Sums,
        ) void {
            const own, const pitch = .{ sums.data + (channel - sums.channels.first), simd.padded(sums.channels.count) };
            const channels: usize = work.window.in_channels;
            var grads: [vectors]F = undefined;
            inline for (&grads, 0..) |*grad, j| grad.* = load(fast, work.grad, pixel * channels + channel + j * lanes);
            for (0..cells.rows) |row| for (0..cells.columns) |column| {
                inline for (grads, 0..) |grad, j| {
                    const x = load(fast, work.x, cells.elementAt(row, column) + channel + j * lanes);
                    inline for (0..group_width) |member| {
                        const line = cells.tapAt(row, column) * group_width + member;
                        const sum = own + line * pitch + j * lanes;
                        simd.store(sum, simd.mulAdd(spread(x, group_width, member), grad, simd.load(sum)));
                    }
                }
                simd.keepLoop();
            };
        }
    };
}

fn Forward(comptime kind: Kind, comptime group_width: usize) type {
    return struct {
        fn run(shared: *const Work, first: usize, end: usize, worker: *Worker) void {
            const work = shared.*;
            const window = work.window.*;
            const total: usize = window.in_channels;
            const destination = work.job.destination();
            for (0..simd.divCeil(total, group_floats)) |piece| {
                const channels: Range = .piece(piece, group_floats, total);
                const group = group_floats / channels.count;
                const pitch = if (destination != null) total else channels.count;
                var walk: Walk = .from(&window, first);
                var pixel = first;
                while (pixel < end) : (pixel += group) {
                    const start = pixel * total + channels.first;
                    const out: [*]f32 = if (destination) |all| all + start else &worker.tile;
                    const count = @min(group, end - pixel);
                    for (0..count) |row| {
                        work.overChannels(channels, step, .{ walk.next(), out + row * pitch - channels.first });
                    }
                    if (destination == null) {
                        work.job.emit(
                            worker,
                            .{ .start = start, .rows = count, .columns = channels.count, .pitch = total },
                            out,
                            pitch,
                        );
                    }
                }
            }
        }

        fn step(
            work: *const Work,
            comptime vectors: usize,
            comptime fast: bool,
            channel: usize,
            count: usize,
            cells: Cells,
            out: [*]f32,
        ) void {
            var results: [vectors]F = @splat(simd.splat(if (kind == .max) -simd.infinity else 0));
            for (0..cells.rows) |row| {
                // Summing each row apart keeps a window the size of an image accurate.
                var line: [vectors]F = if (kind == .sum) @splat(simd.zero) else results;
                for (0..cells.columns) |column| {
                    inline for (&line, 0..) |*result, j| {
                        const x = load(fast, work.x, cells.elementAt(row, column) + channel + j * lanes);
                        result.* = switch (kind) {
                            .max => simd.max(result.*, x),
                            .sum => result.* + x,
                            .weighted => addWeighted(
                                work,
                                fast,
                                result.*,
                                x,
                                cells.tapAt(row, column),
                                channel + j * lanes,
                            ),
                        };
                    }
                    simd.keepLoop();
                }
                inline for (&results, line) |*result, part| result.* = if (kind == .sum) result.* + part else part;
            }
            inline for (results, 0..) |result, j| simd.storeUpTo(out + channel + j * lanes, result, count);
        }

        inline fn addWeighted(work: *const Work, comptime fast: bool, sum: F, x: F, tap: usize, channel: usize) F {
            var total = sum;
            inline for (0..group_width) |member| {
                const weights = work.weightsAt(fast, tap * group_width + member, channel);
                total = simd.mulAdd(spread(x, group_width, member), weights, total);
            }
            return total;
        }
    };
}

fn InputGrad(comptime kind: Kind, comptime group_width: usize) type {
    return struct {
        fn run(shared: *const Work, band: Band, worker: *Worker) void {
            var turned = shared.*;
            if (group_width > 1) turned.weights = shared.turnedWeights(group_width, worker);
            const work = turned;
            const window = work.window.*;
            var walk: Walk = .from(&window, band.pixels.first);
            for (band.pixels.first..band.pixels.end()) |pixel| {
                work.overChannels(.{ .first = 0, .count = window.in_channels }, step, .{ walk.next(), pixel, band });
            }
        }

        fn step(
            work: *const Work,
            comptime vectors: usize,
            comptime fast: bool,
            channel: usize,
            count: usize,
            cells: Cells,
            pixel: usize,
            band: Band,
        ) void {
            const channels: usize = work.window.in_channels;
            var best: [vectors]F = @splat(simd.splat(-simd.infinity));
            if (kind == .max) {
                for (0..cells.rows) |row| for (0..cells.columns) |column| {
                    inline for (&best, 0..) |*value, j| {
                        value.* = simd.max(
                            value.*,
                            load(fast, work.x, cells.elementAt(row, column) + channel + j * lanes),
                        );
                    }
                    simd.keepLoop();
                };
            }
            var grads: [vectors]F = undefined;
            inline for (&grads, 0..) |*grad, j| grad.* = load(fast, work.grad, pixel * channels + channel + j * lanes);
            for (0..cells.rows) |row| for (0..cells.columns) |column| {
                const element = cells.elementAt(row, column) + channel;
                var shares = grads;
                inline for (&shares, &grads, best, 0..) |*share, *grad, largest, j| switch (kind) {
                    .sum => {},
                    .weighted => inline for (0..group_width) |member| {
                        const line = cells.tapAt(row, column) * group_width + member;
                        const weights = work.weightsAt(fast, line, channel + j * lanes);
                        const own = spread(grad.*, group_width, member);
                        share.* = if (member == 0) own * weights else simd.mulAdd(own, weights, share.*);
                    },
                    // The first cell that matches takes the gradient, and leaves none for later ones.
                    .max => {
                        const x = load(fast, work.x, element + j * lanes);
                        const chosen = (x == largest) | (x != x);
                        share.* = simd.select(chosen, grad.*, simd.zero);
                        grad.* = simd.select(chosen, simd.zero, grad.*);
                    },
                };
                const index = element -% band.elements.first;
                if (index >= band.elements.count) continue;
                inline for (shares, 0..) |share, j| {
                    simd.storeUpTo(
                        band.sums + index + j * lanes,
                        simd.load(band.sums + index + j * lanes) + share,
                        count,
                    );
                }
            };
        }
    };
}
