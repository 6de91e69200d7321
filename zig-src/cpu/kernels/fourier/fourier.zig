//! The `fourier` primitive. Short rows are transformed one to a lane. A long row is folded into a matrix, whose columns
//! and then rows fill the lanes. A length with a large prime factor becomes a convolution, by Bluestein's method.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const butterflies = @import("butterflies.zig");
const signals = @import("signal.zig");
const Complex = butterflies.Complex;
const Root = butterflies.Root;
const Signal = signals.Signal;
const lanes = simd.lanes;

const Work = kernel.WorkOf(.fourier);

/// Two buffers of this many vectors fit a worker's panels at any width.
const longest_in_lanes = 4096;
/// Rows this short go one to a lane however few they are.
const shortest_folded = 256;

pub fn scratchBytes(work: Work) u64 {
    return @sizeOf(f32) * if (fitsLanes(work)) 2 * @as(u64, work.length) else Folded.of(work).scratchFloats();
}

fn fitsLanes(work: Work) bool {
    const limit: usize = if (4 * @as(usize, work.rows) >= lanes) longest_in_lanes else shortest_folded;
    return Short.pointsOf(work) <= limit and butterflies.hasSmallFactors(work.length);
}

pub fn run(job: *const Job, work: Work) void {
    const n: usize = work.length;
    const half = if (work.real) n / 2 + 1 else n;
    var from: Signal = .{ .data = job.pointer(f32, work.x.region), .count = n, .is_real = work.real };
    var to: Signal = .{ .data = job.pointer(f32, work.out.region), .count = half };
    if (work.inverse) {
        const share = 1 / @as(f32, @floatFromInt(n));
        from = .{ .data = from.data, .count = half, .factors = .{ 1, -1 }, .mirrored = if (work.real) n else null };
        to = .{ .data = to.data, .count = n, .is_real = work.real, .factors = .{ share, -share } };
    }
    if (fitsLanes(work)) Short.run(job, work, from, to) else Folded.run(job, work, from, to);
    // These bins of a real signal are real, whatever the rounding.
    if (work.real and !work.inverse and !fitsLanes(work)) for (0..work.rows) |row| {
        to.row(row).data[1] = 0;
        if (n % 2 == 0) to.row(row).data[n + 1] = 0;
    };
}

const Short = struct {
    work: Work,
    from: Signal,
    to: Signal,
    roots: []Root,

    /// A real signal of even length is transformed as a complex one of half that.
    fn pointsOf(work: Work) usize {
        return if (work.real and work.length % 2 == 0) work.length / 2 else work.length;
    }

    fn run(job: *const Job, work: Work, from: Signal, to: Signal) void {
        var short: Short = .{ .work = work, .from = from, .to = to, .roots = job.scratch(Root)[0..work.length] };
        butterflies.fillRoots(short.roots);
        if (pointsOf(work) < work.length) {
            const samples = if (work.inverse) &short.to else &short.from;
            samples.count, samples.is_real, short.from.mirrored = .{ pointsOf(work), false, null };
            if (!work.inverse) short.to.factors = .{ 0.5, 0.5 };
        }
        job.parallelRanges(simd.divCeil(work.rows, lanes), 4 * lanes * @as(usize, work.length), &short, range);
    }

    fn range(short: *const Short, first: usize, end: usize, worker: *Worker) void {
        const points, const from, const to = .{ pointsOf(short.work), short.from, short.to };
        const is_halved = points < short.work.length;
        const values: [*]Complex = @ptrCast(&worker.panels);
        var square: [lanes]Complex = @splat(.zero);
        for (first..end) |group| {
            const rows: usize = @min(lanes, short.work.rows - group * lanes);
            for (0..simd.divCeil(from.count, lanes)) |block| {
                for (square[0..rows], group * lanes..) |*x, row| x.* = from.row(row).read(block * lanes);
                signals.transpose(&square, values[block * lanes ..][0..lanes]);
            }
            if (from.count < points) @memset(values[from.count..points], .zero);
            if (is_halved and short.work.inverse) {
                values[0].im, values[points].im = .{ simd.zero, simd.zero };
                short.untangle(values[0 .. points + 1]);
            }
            const result = butterflies.transform(points, short.roots, values, values + simd.padded(points + 1));
            if (is_halved and !short.work.inverse) {
                result[points] = result[0];
                short.untangle(result[0 .. points + 1]);
            }
            for (0..simd.divCeil(to.count, lanes)) |block| {
                signals.transpose(result[block * lanes ..][0..lanes], &square);
                for (square[0..rows], group * lanes..) |x, row| to.row(row).write(block * lanes, x, lanes);
            }
        }
    }

    /// From the spectrum of pairs of samples to twice that of the samples. Between conjugations, it also goes back.
    fn untangle(short: *const Short, bins: []Complex) void {
        for (0..(bins.len + 1) / 2) |k| {
            const own, const mirror = .{ bins[k], bins[bins.len - 1 - k].conjugate() };
            const even, const odd = .{ own.add(mirror), own.sub(mirror).turned().mul(.of(short.roots[k])) };
            bins[k], bins[bins.len - 1 - k] = .{ even.add(odd), even.sub(odd).conjugate() };
        }
    }
};

/// Transforms of `height * width` points: down the columns, a twiddle, and along the rows.
const Folded = struct {
    height: usize,
    width: usize,
    /// The rows' own length, if that takes a convolution, and otherwise 0.
    chirp_length: usize,
    job: *const Job = undefined,
    from: Signal = undefined,
    to: Signal = undefined,

    fn of(work: Work) Folded {
        var size: usize = work.length;
        const is_direct = butterflies.hasSmallFactors(size);
        if (!is_direct) {
            const eighth = std.math.ceilPowerOfTwoAssert(usize, 2 * size) / 8;
            size = eighth * @as(usize, if (5 * eighth >= 2 * size) 5 else if (6 * eighth >= 2 * size) 6 else 8);
        }
        var height: usize = std.math.sqrt(size);
        while (size % height != 0) height -= 1;
        return .{ .height = height, .width = size / height, .chirp_length = if (is_direct) 0 else work.length };
    }

    /// Of the half-transformed matrix, and of the spectrum between a convolution's two transforms.
    fn rowFloats(folded: Folded) [2]usize {
        const matrix = 2 * simd.padded(folded.height) * simd.padded(folded.width);
        return .{ matrix, if (folded.chirp_length > 0) matrix else 0 };
    }

    /// Scratch memory holds these in turn.
    const Part = enum { down, along, chirp, filter, row, lines };

    fn floatsOf(folded: Folded, part: Part) usize {
        const matrix, const spectrum = folded.rowFloats();
        return simd.padded(switch (part) {
            .down => 2 * folded.height,
            .along => 2 * folded.width,
            .chirp => 2 * folded.chirp_length,
            .filter => spectrum,
            .row => matrix + spectrum + lanes,
            .lines => if (folded.width > longest_in_lanes) 4 * lanes * simd.padded(folded.width) else 0,
        });
    }

    fn scratchFloats(folded: Folded) usize {
        var total: usize = 0;
        for (std.enums.values(Part)) |part| total += folded.floatsOf(part);
        return total;
    }

    fn memory(folded: *const Folded, comptime T: type, wanted: Part) [*]T {
        var start = folded.job.scratch(f32);
        for (std.enums.values(Part)[0..@backingInt(wanted)]) |part| start += folded.floatsOf(part);
        return @ptrCast(@alignCast(start));
    }

    fn run(job: *const Job, work: Work, from: Signal, to: Signal) void {
        var folded: Folded = .of(work);
        folded.job, folded.from, folded.to = .{ job, from, to };
        butterflies.fillRoots(folded.memory(Root, .down)[0..folded.height]);
        butterflies.fillRoots(folded.memory(Root, .along)[0..folded.width]);
        if (folded.chirp_length > 0) folded.prepareChirp();
        if (work.rows > 1 and folded.floatsOf(.row) <= Worker.band_floats) {
            return job.parallelRanges(work.rows, 8 * folded.height * folded.width, &folded, range);
        }
        for (0..work.rows) |row| folded.one(row, folded.memory(f32, .row), null);
    }

    fn range(folded: *const Folded, first: usize, end: usize, worker: *Worker) void {
        for (first..end) |row| folded.one(row, &worker.band, worker);
    }

    /// Since 2jk = j^2 + k^2 - (k - j)^2, a transform is a product with exp(-pi i j^2 / n), a convolution with its
    /// conjugate, and the same product again.
    fn prepareChirp(folded: *const Folded) void {
        const n, const size = .{ folded.chirp_length, folded.height * folded.width };
        const chirp, const filter = .{ folded.memory(Root, .chirp), folded.memory(Root, .filter) };
        @memset(filter[n .. size - n + 1], .{ 0, 0 });
        const growth = butterflies.rootAt(1, n);
        var root: [2]f64, var step: [2]f64 = .{ undefined, undefined };
        for (0..n) |j| {
            if (j % 1024 == 0) root, step = .{ butterflies.rootAt(j * j, 2 * n), butterflies.rootAt(2 * j + 1, 2 * n) };
            chirp[j] = .{ @floatCast(root[0]), @floatCast(root[1]) };
            filter[j] = .{ chirp[j][0], -chirp[j][1] };
            if (j > 0) filter[size - j] = filter[j];
            root = butterflies.times(root, step);
            step = butterflies.times(step, growth);
        }
        const share = 1 / @as(f32, @floatFromInt(size));
        const spectrum: Signal = .{ .data = @ptrCast(filter), .count = size, .factors = .{ share, share } };
        folded.transform(.{ .data = spectrum.data, .count = size }, spectrum, folded.memory(f32, .row), null);
    }

    fn one(folded: *const Folded, row: usize, own: [*]f32, worker: ?*Worker) void {
        var from, var to = .{ folded.from.row(row), folded.to.row(row) };
        if (folded.chirp_length == 0) return folded.transform(from, to, own, worker);
        from.weights, to.weights = .{ folded.memory(f32, .chirp), folded.memory(f32, .chirp) };
        const spectrum: Signal = .{ .data = own + folded.rowFloats()[0], .count = folded.height * folded.width };
        folded.transform(from, spectrum, own, worker);
        var filtered = spectrum;
        filtered.weights = folded.memory(f32, .filter);
        const matrix: [*]Complex = @ptrCast(@alignCast(own));
        (Transform{ .folded = folded, .from = filtered, .to = to, .matrix = matrix, .sign = -1 }).run(worker);
    }

    fn transform(folded: *const Folded, from: Signal, to: Signal, own: [*]f32, worker: ?*Worker) void {
        (Transform{ .folded = folded, .from = from, .to = to, .matrix = @ptrCast(@alignCast(own)) }).run(worker);
    }
};

const Transform = struct {
    folded: *const Folded,
    from: Signal,
    to: Signal,
    /// Each strip of rows in turn, with a row to a lane.
    matrix: [*]Complex,
    /// -1 for an inverse.
    sign: f32 = 1,

    /// Without a worker, threads share the strips.
    fn run(transform: *const Transform, worker: ?*Worker) void {
        const folded = transform.folded;
        const is_shared = worker == null and folded.floatsOf(.lines) == 0 and folded.height >= 128;
        inline for (.{ down, along }, .{ folded.width, folded.height }) |task, lines| {
            const strips = simd.divCeil(lines, lanes);
            if (is_shared) folded.job.parallel(strips, transform, task) else for (0..strips) |strip| {
                task(transform, strip, worker orelse @ptrCast(@alignCast(folded.job.host.workspace)));
            }
        }
    }

    fn buffer(transform: *const Transform, worker: *Worker) [*]Complex {
        const folded = transform.folded;
        return if (folded.floatsOf(.lines) > 0) folded.memory(Complex, .lines) else @ptrCast(&worker.panels);
    }

    fn down(transform: *const Transform, strip: usize, worker: *Worker) void {
        const folded, const from, const values = .{ transform.folded, transform.from, transform.buffer(worker) };
        const height, const width, const left = .{ folded.height, folded.width, strip * lanes };
        for (values[0..height], 0..) |*x, row| {
            x.* = from.read(row * width + left);
            x.im *= simd.splat(transform.sign);
        }
        const roots = folded.memory(Root, .down)[0..height];
        const result = butterflies.transform(height, roots, values, values + simd.padded(height));

        var steps: [2][lanes]f64 = undefined;
        var root, const next = .{ butterflies.rootAt(left, height * width), butterflies.rootAt(1, height * width) };
        for (0..lanes) |lane| {
            steps[0][lane], steps[1][lane] = root;
            root = butterflies.times(root, next);
        }
        const step: [2]simd.Vector(f64) = .{ steps[0], steps[1] };
        var twiddle = step;
        for (result[1..height]) |*x| {
            x.* = x.mul(.{ .re = @floatCast(twiddle[0]), .im = @floatCast(twiddle[1]) });
            twiddle = butterflies.times(twiddle, step);
        }
        for (0..simd.divCeil(height, lanes)) |block| {
            const to = transform.matrix + block * simd.padded(width) + left;
            signals.transpose(result[block * lanes ..][0..lanes], to[0..lanes]);
        }
    }

    fn along(transform: *const Transform, strip: usize, worker: *Worker) void {
        const folded, const to, const top = .{ transform.folded, transform.to, strip * lanes };
        const values = transform.matrix + strip * simd.padded(folded.width);
        const roots = folded.memory(Root, .along);
        const result = butterflies.transform(folded.width, roots[0..folded.width], values, transform.buffer(worker));
        for (result[0..folded.width], 0..) |x, column| {
            const signed: Complex = .{ .re = x.re, .im = x.im * simd.splat(transform.sign) };
            to.write(column * folded.height + top, signed, @min(lanes, folded.height - top));
        }
    }
};
