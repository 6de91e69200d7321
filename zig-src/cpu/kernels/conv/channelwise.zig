//! Pooling, depthwise convolution and narrow groups: windows that keep channels apart. Lanes run along
//! the channels, up to four vectors at a time, and a window is clipped to the image once for all of them.
//! The gradient of a sum, weighted or not, is the same sum over a walk in reverse.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const table = @import("../../../graph/table.zig");
const partials = @import("../gemm/partials.zig");
const Range = @import("../gemm/product.zig").Range;
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const Floats = @import("../storage.zig").Floats;
const trails = @import("../trail.zig");
const Band = @import("bands.zig").Band;
const Bands = @import("bands.zig").Bands;
const bundling = @import("bundles.zig");
const Pass = @import("conv.zig").Pass;
const walks = @import("walk.zig");
const Bundles = bundling.Bundles;
const Cells = walks.Cells;
const F = simd.F;
const Form = bundling.Form;
const Trail = trails.Trail;
const Walk = walks.Walk;
const Window = table.Window;
const lanes = simd.lanes;
const pixelsOf = walks.pixelsOf;
const tapsOf = walks.tapsOf;

const Kind = enum { max, sum, weighted };

/// Vectors that take a window together.
const max_vectors = 4;
/// Floats that reach the epilogue together.
const group_floats = 4 << 10;
/// How far prefetching runs ahead of the windows.
const lead_floats = 2 << 10;

pub fn pool(job: *const Job, kind: table.Pooling, window: Window, x: kernel.Dense) void {
    const work: Work = .of(job, &window, window.in_channels, x, false);
    if (kind == .max) work.combine(.max, .plain) else work.combine(.sum, .plain);
}

pub fn sumPoolGrad(job: *const Job, window: Window, grad: kernel.Dense) void {
    Work.of(job, &window, window.in_channels, grad, true).combine(.sum, .plain);
}

pub fn maxPoolGradScratchBytes(window: Window) u64 {
    return bandsOf(window).scratchBytes();
}

pub fn maxPoolGrad(job: *const Job, window: Window, x: kernel.Dense, grad: kernel.Dense) void {
    const bands = bandsOf(window);
    var work: Work = .of(job, &bands.window, window.in_channels, x, false);
    work.grad = job.floats(grad);
    bands.run(job, work.operations(), &work, MaxGrad.run);
}

/// Whether its groups would leave most lanes of a product empty, or spend their time in gathering.
pub fn hasNarrowGroups(window: Window) bool {
    const channels, const filters = .{ window.in_channels / window.groups, window.out_channels / window.groups };
    const widest: usize = if (channels == 1) lanes else @max(4, lanes / 2);
    if (window.groups == 1 or @max(channels, filters) > widest) return false;
    // The worker's panels hold the sums of a kernel's gradient, or the weights of groups once they are turned.
    const is_plain = channels == 1 and filters == 1;
    const held = @max(max_vectors * lanes, if (is_plain) 0 else window.out_channels);
    return tapsOf(&window) *| channels *| held <= Worker.panel_floats and held <= Worker.strip_floats;
}

pub fn narrowScratchBytes(pass: Pass, window: Window) u64 {
    const rows = tapsOf(&window) * (window.in_channels / window.groups);
    return if (pass == .kernel_grad) partials.bytes(kernelGradParts(&window), 1, rows, window.out_channels) else 0;
}

pub fn narrowGroups(job: *const Job, pass: Pass, conv: kernel.Conv) void {
    const window = &conv.window;
    var work: Work = .of(job, window, window.groups, conv.a, pass == .input_grad);
    if (pass == .kernel_grad) work.grad = job.floats(conv.b) else work.weights = job.floats(conv.b);
    if (pass != .kernel_grad) switch (work.bundles.form) {
        inline else => |form| return work.combine(.weighted, form),
    };
    const tasks = kernelGradParts(window) * simd.divCeil(work.bundles.count, work.blockBundles());
    const operations = pixelsOf(window) *| work.operations() / tasks;
    switch (work.bundles.form) {
        inline .plain, .spread => |form| job.parallelRanges(tasks, operations, &work, KernelGrad(form).run),
        .folded => unreachable,
    }
    const placement: partials.Placement = .{ .pitch = window.out_channels, .entry_step = 0 };
    partials.merge(job, kernelGradParts(window), 1, work.kernelRows(), window.out_channels, placement);
}

fn bandsOf(window: Window) Bands {
    return .of(window, @max(1, group_floats / window.in_channels / window.stride_h / window.stride_w));
}

fn kernelGradParts(window: *const Window) usize {
    return std.math.clamp(pixelsOf(window) / 128, 1, 256 / (window.in_channels / window.groups));
}

const none: Floats = .{ .address = 0, .dtype = .f32 };

/// Neighbouring bundles that are worked on together. Only f32 operands get several: `fast` says that all of them are.
fn Batch(comptime vectors: usize, comptime fast: bool) type {
    return struct {
        const count = vectors;

        bundles: *const Bundles,
        first: usize,
        /// The lanes of each vector that may be stored. Later bundles replace those that are not its own.
        room: usize,

        /// Of the pixel at `element` of a tensor that has the sources' channels.
        inline fn sources(batch: @This(), tensor: Floats, element: usize) [vectors]F {
            return batch.load(tensor, element, batch.bundles.sources);
        }

        /// Of a row of a tensor that has the results' channels.
        inline fn results(batch: @This(), tensor: Floats, row: usize) [vectors]F {
            return batch.load(tensor, row * batch.bundles.all_results, batch.bundles.results);
        }

        inline fn load(batch: @This(), tensor: Floats, start: usize, each: usize) [vectors]F {
            var values: [vectors]F = undefined;
            inline for (&values, 0..) |*value, j| {
                const element = start + (batch.first + j) * each;
                value.* = if (fast) tensor.loadAs(.f32, element) else tensor.load(element);
            }
            return values;
        }
    };
}

const Work = struct {
    job: *const Job,
    window: *const Window,
    /// What the cells lie in: the images, or in reverse the output's gradient.
    x: Floats,
    weights: Floats = none,
    grad: Floats = none,
    bundles: Bundles,
    is_reversed: bool,

    fn of(job: *const Job, window: *const Window, groups: usize, x: kernel.Dense, is_reversed: bool) Work {
        const bundles: Bundles = .of(window, groups, is_reversed);
        return .{ .job = job, .window = window, .x = job.floats(x), .bundles = bundles, .is_reversed = is_reversed };
    }

    /// Those that are walked through, and those of `x`.
    fn pixelCounts(work: *const Work) [2]usize {
        const in, const out = .{ walks.imagePixelsOf(work.window), pixelsOf(work.window) };
        return if (work.is_reversed) .{ in, out } else .{ out, in };
    }

    /// For each pixel.
    fn operations(work: *const Work) usize {
        const cells = tapsOf(work.window) * pixelsOf(work.window) / work.pixelCounts()[0];
        return (work.bundles.count + 1) * lanes * (cells * work.bundles.members + work.job.epilogue.cost) * 2;
    }

    /// Keeps ahead of the last cells of a walk from `pixel`, unless windows leave pixels out or have too many.
    fn trailOfCells(work: *const Work, pixel: usize) Trail {
        const window = work.window;
        const channels = work.bundles.all_sources;
        const walked, const read = work.pixelCounts();
        const pace = read * channels / walked;
        if (read * channels < trails.min_elements or pace > @min(lead_floats, tapsOf(window) * channels)) return .{};
        const rows = (@as(usize, window.kernel_h - 1) * window.dilation_h + 1) -| window.pad_top;
        const below = if (work.is_reversed) window.pad_top / window.stride_h + 1 else rows;
        const width = if (work.is_reversed) window.out_w else window.in_w;
        const reach = if (window.in_h == 1) window.kernel_w else below * width;
        const start = work.x.from((pixel * read / walked + reach) * channels + lead_floats);
        return .from(start.address, pace * work.x.dtype.size(), false);
    }

    /// The same for a tensor that has the pixels of the walk.
    fn trailOfPixels(work: *const Work, tensor: Floats, pixel: usize, is_written: bool) Trail {
        const channels = work.bundles.all_results;
        if (work.pixelCounts()[0] * channels < trails.min_elements or channels > lead_floats) return .{};
        return .from(tensor.from(pixel * channels + lead_floats).address, channels * tensor.dtype.size(), is_written);
    }

    /// Calls `step(work, batch, arguments...)` on batches that cover the `range` of bundles.
    inline fn overBundles(work: *const Work, range: Range, comptime step: anytype, arguments: anytype) void {
        @setEvalBranchQuota(50_000);
        const bundles = &work.bundles;
        var first = range.first;
        if (work.x.dtype == .f32 and work.weights.dtype == .f32 and work.grad.dtype == .f32) {
            inline for (.{ max_vectors, 2 }) |vectors| while (first + vectors <= range.end()) : (first += vectors) {
                if ((first + vectors - 1) * bundles.results + lanes > bundles.all_results) break;
                const batch: Batch(vectors, true) = .{ .bundles = bundles, .first = first, .room = lanes };
                @call(.always_inline, step, .{ work, batch } ++ arguments);
            };
        }
        while (first < range.end()) : (first += 1) {
            const room = bundles.all_results - first * bundles.results;
            const batch: Batch(1, false) = .{ .bundles = bundles, .first = first, .room = room };
            @call(.always_inline, step, .{ work, batch } ++ arguments);
        }
    }

    inline fn known(work: *const Work, comptime form: Form) Work {
        var same = work.*;
        same.bundles = work.bundles.known(form);
        return same;
    }

    fn combine(work: *const Work, comptime kind: Kind, comptime form: Form) void {
        work.job.parallelRanges(work.pixelCounts()[0], work.operations(), work, Combination(kind, form).run);
    }

    /// The worker holds them while this kernel runs.
    fn turnedWeights(work: *const Work, worker: *Worker) Floats {
        const identity = [4]u64{ work.job.host.serial, 0, 0, 0 };
        if (!std.mem.eql(u64, &worker.held, &identity)) {
            bundling.turnWeights(&worker.panels, work.weights, work.window, &worker.strip);
        }
        worker.held = identity;
        return .of(&worker.panels);
    }

    fn kernelRows(work: *const Work) usize {
        return tapsOf(work.window) * work.bundles.members;
    }

    /// A task of a kernel's gradient has this many bundles of one part. Each pixel adds to all the rows of their sums,
    /// which build up in the worker's panels and should stay in the L1 cache.
    fn blockBundles(work: *const Work) usize {
        const fitting = (8 << 10) / lanes / work.kernelRows();
        return simd.evenPiece(work.bundles.count, if (kernelGradParts(work.window) >= 32) fitting else 0, max_vectors);
    }
};

fn KernelGrad(comptime form: Form) type {
    return struct {
        fn run(shared: *const Work, first: usize, end: usize, worker: *Worker) void {
            const work = shared.known(form);
            const window, const bundles = .{ work.window, &work.bundles };
            const rows, const pitch = .{ work.kernelRows(), simd.padded(window.out_channels) };
            const size = shared.blockBundles();
            const blocks = simd.divCeil(bundles.count, size);
            const sums: [*]F = @ptrCast(&worker.panels);
            worker.held = @splat(0);
            for (first..end) |task| {
                const pixels: Range = .share(task / blocks, kernelGradParts(window), pixelsOf(window), 1, 0);
                const block: Range = .piece(task % blocks, size, bundles.count);
                simd.fill(&worker.panels, rows * block.count * lanes, 0);
                var walk: Walk = .from(window, pixels.first, false);
                var ahead: [2]Trail = @splat(.{});
                if (blocks == 1) {
                    ahead[0] = shared.trailOfCells(pixels.first);
                    ahead[1] = shared.trailOfPixels(work.grad, pixels.first, false);
                }
                for (pixels.first..pixels.end()) |pixel| {
                    inline for (&ahead) |*trail| trail.advance();
                    work.overBundles(block, step, .{ walk.next(), pixel, sums - block.first, block.count });
                }
                const kept = work.job.scratch(f32) + task / blocks * rows * pitch;
                for (0..rows) |row| for (block.first..block.end(), sums + row * block.count) |bundle, sum| {
                    const channels = bundles.channelsOf(.{ .first = bundle, .count = 1 });
                    simd.storeUpTo(kept + row * pitch + channels.first, sum, channels.count);
                };
            }
        }

        fn step(work: *const Work, batch: anytype, cells: Cells, pixel: usize, sums: [*]F, pitch: usize) void {
            const vectors = @TypeOf(batch).count;
            const members = work.bundles.members;
            const grads = batch.results(work.grad, pixel);
            for (0..cells.rows) |row| for (0..cells.columns) |column| {
                const cell = batch.sources(work.x, cells.elementAt(row, column));
                for (0..members) |member| {
                    const own = sums + (cells.tapAt(row, column) * members + member) * pitch + batch.first;
                    inline for (own[0..vectors], cell, grads) |*sum, x, grad| {
                        sum.* = simd.mulAdd(work.bundles.spread(x, member), grad, sum.*);
                    }
                    simd.keepLoop();
                }
            };
        }
    };
}

fn Combination(comptime kind: Kind, comptime form: Form) type {
    return struct {
        fn run(shared: *const Work, first: usize, end: usize, worker: *Worker) void {
            var work = shared.known(form);
            if (form == .spread and work.is_reversed) work.weights = shared.turnedWeights(worker);
            const total = work.bundles.all_results;
            const destination = work.job.destination();
            for (0..simd.divCeil(work.bundles.count, group_floats / lanes)) |index| {
                const piece: Range = .piece(index, group_floats / lanes, work.bundles.count);
                const channels = work.bundles.channelsOf(piece);
                const group = group_floats / channels.count;
                const pitch = if (destination != null) total else channels.count;
                var walk: Walk = .from(work.window, first, work.is_reversed);
                var ahead = [2]Trail{ shared.trailOfCells(first), .{} };
                if (destination) |all| ahead[1] = shared.trailOfPixels(.of(all), first, true);
                var pixel = first;
                while (pixel < end) : (pixel += group) {
                    const start = pixel * total + channels.first;
                    const out: [*]f32 = if (destination) |all| all + start else &worker.tile;
                    const count = @min(group, end - pixel);
                    for (0..count) |row| {
                        inline for (&ahead) |*trail| trail.advance();
                        work.overBundles(piece, step, .{ walk.next(), out + row * pitch - channels.first });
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

        fn step(work: *const Work, batch: anytype, cells: Cells, out: [*]f32) void {
            const vectors = @TypeOf(batch).count;
            const members = work.bundles.members;
            var results: [vectors]F = @splat(simd.splat(if (kind == .max) -simd.infinity else 0));
            for (0..cells.rows) |row| {
                // Summing each row apart keeps a window the size of an image accurate.
                var line: [vectors]F = if (kind == .sum) @splat(simd.zero) else results;
                for (0..cells.columns) |column| {
                    const cell = batch.sources(work.x, cells.elementAt(row, column));
                    if (kind != .weighted) {
                        inline for (&line, cell) |*sum, x| sum.* = if (kind == .max) simd.max(sum.*, x) else sum.* + x;
                        simd.keepLoop();
                    } else if (form == .folded) {
                        const start = cells.tapAt(row, column) * work.bundles.all_sources;
                        const weights = batch.sources(work.weights, start);
                        inline for (&line, cell, weights) |*sum, x, weight| sum.* = simd.mulAdd(x, weight, sum.*);
                        simd.keepLoop();
                    } else for (0..members) |member| {
                        const weights = batch.results(work.weights, cells.tapAt(row, column) * members + member);
                        inline for (&line, cell, weights) |*sum, x, weight| {
                            sum.* = simd.mulAdd(work.bundles.spread(x, member), weight, sum.*);
                        }
                        simd.keepLoop();
                    }
                }
                inline for (&results, line) |*result, part| result.* = if (kind == .sum) result.* + part else part;
            }
            inline for (results, 0..) |result, j| {
                const to = out + (batch.first + j) * work.bundles.results;
                simd.storeUpTo(to, if (form == .folded) work.bundles.fold(result) else result, batch.room);
            }
        }
    };
}

/// Where windows overlap, several may choose one pixel, so this adds to bands.
const MaxGrad = struct {
    fn run(shared: *const Work, band: Band, _: *Worker) void {
        const work = shared.known(.plain);
        const first = band.pixels.first;
        var walk: Walk = .from(work.window, first, false);
        var ahead = [2]Trail{ shared.trailOfCells(first), shared.trailOfPixels(work.grad, first, false) };
        for (first..band.pixels.end()) |pixel| {
            inline for (&ahead) |*trail| trail.advance();
            work.overBundles(.{ .first = 0, .count = work.bundles.count }, step, .{ walk.next(), pixel, band });
        }
    }

    fn step(work: *const Work, batch: anytype, cells: Cells, pixel: usize, band: Band) void {
        const vectors = @TypeOf(batch).count;
        var best: [vectors]F = @splat(simd.splat(-simd.infinity));
        for (0..cells.rows) |row| for (0..cells.columns) |column| {
            const cell = batch.sources(work.x, cells.elementAt(row, column));
            inline for (&best, cell) |*value, x| value.* = simd.max(value.*, x);
            simd.keepLoop();
        };
        var grads = batch.results(work.grad, pixel);
        for (0..cells.rows) |row| for (0..cells.columns) |column| {
            const element = cells.elementAt(row, column);
            var shares: [vectors]F = undefined;
            // The first cell that matches takes the gradient, and leaves none for later ones.
            inline for (&shares, &grads, best, batch.sources(work.x, element)) |*share, *grad, largest, x| {
                const chosen = (x == largest) | (x != x);
                share.* = simd.select(chosen, grad.*, simd.zero);
                grad.* = simd.select(chosen, simd.zero, grad.*);
            }
            const index = element -% band.elements.first;
            if (index >= band.elements.count) continue;
            inline for (shares, 0..) |share, j| {
                const sums = band.sums + index + (batch.first + j) * lanes;
                simd.storeUpTo(sums, simd.load(sums) + share, batch.room);
            }
        };
    }
};
