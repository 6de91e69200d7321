//! The `factor` primitive. Threads share a batch of small matrices, each in its worker's own memory. Large ones are
//! taken one after another, and threads share the products within. Either way the bits are the same.

const std = @import("std");
const table = @import("../../../graph/table.zig");
const kernel = @import("../../../plan/kernel.zig");
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const elimination = @import("elimination.zig");
const Qr = @import("householder.zig").Qr;
const least_squares = @import("least_squares.zig");
const matrices = @import("matrix.zig");
const spectral = @import("spectral.zig");
const Floats = matrices.View(f32);
const Space = matrices.Space;
const copy = matrices.copy;

const Work = kernel.WorkOf(.factor);

fn spaceFor(work: Work) usize {
    const m: usize, const n: usize, const sides: usize = .{ work.shape.rows, work.shape.columns, work.sides };
    const long, const short = .{ @max(m, n), @min(m, n) };
    return switch (work.kind) {
        .solve => elimination.Lu.spaceFor(n) + Space.sizeOf(n, sides),
        .inverse, .adjugate => elimination.Lu.spaceFor(n) + Space.sizeOf(n, n),
        .determinant => elimination.Lu.spaceFor(n),
        .cholesky => Space.sizeOf(n, n),
        .qr => Space.sizeOf(n + short, m) + Qr.spaceFor(m, n),
        .least_squares => least_squares.spaceFor(m, n, sides),
        .eigh => Space.sizeOf(n + 1, n) + spectral.Eigen.spaceFor(n),
        .svd => Space.sizeOf(short, long) + spectral.Svd.spaceFor(long, short),
    };
}

fn fitsWorker(work: Work) bool {
    return spaceFor(work) <= Worker.band_floats / 2;
}

pub fn scratchBytes(work: Work) u64 {
    return if (fitsWorker(work)) 0 else spaceFor(work) * @sizeOf(f64);
}

pub fn run(job: *const Job, work: Work) void {
    const batch: Batch = .{ .job = job, .work = work };
    const m: usize, const n: usize = .{ work.shape.rows, work.shape.columns };
    if (fitsWorker(work)) return job.parallelRanges(work.batch, m * n * (@min(m, n) + 16), &batch, Batch.range);
    const space: Space = .{ .job = job, .worker = null, .free = job.scratch(f64)[0..spaceFor(work)] };
    for (0..work.batch) |index| batch.one(space, index);
}

const Batch = struct {
    job: *const Job,
    work: Work,

    fn range(batch: *const Batch, first: usize, end: usize, worker: *Worker) void {
        const free = @as([*]f64, @ptrCast(&worker.band))[0..spaceFor(batch.work)];
        for (first..end) |index| batch.one(.{ .job = batch.job, .worker = worker, .free = free }, index);
    }

    fn matrixAt(first: [*]f32, index: usize, rows: usize, columns: usize) Floats {
        return .{ .data = first + index * rows * columns, .rows = rows, .columns = columns, .down = columns };
    }

    fn sidesOf(batch: *const Batch, index: usize) Floats {
        return matrixAt(batch.job.pointer(f32, batch.work.b.?.region), index, batch.work.shape.rows, batch.work.sides);
    }

    fn one(batch: *const Batch, given: Space, index: usize) void {
        var space = given;
        const work = batch.work;
        const a = matrixAt(batch.job.pointer(f32, work.a.region), index, work.shape.rows, work.shape.columns);
        var results: [3]Floats = undefined;
        var next = batch.job.pointer(f32, work.out.region);
        for (&results, work.kind.parts(work.shape, work.sides)) |*result, part| {
            result.* = matrixAt(next, index, part.rows, part.columns);
            next += @as(usize, work.batch) * part.rows * part.columns;
        }
        const out, const n = .{ results[0], a.columns };
        switch (work.kind) {
            .solve, .inverse => {
                const lu: elimination.Lu = .of(&space, a);
                if (lu.isSingular()) return batch.refuse(.singular, index, out);
                const x = if (work.kind == .solve) space.copyOf(batch.sidesOf(index)) else space.identity(n, n);
                lu.solve(space, x);
                copy(out, x);
            },
            .determinant => {
                const lu: elimination.Lu = .of(&space, a);
                const value = lu.determinant();
                out.data[0] = if (!std.math.isNan(value) and lu.isSingular()) 0 else @floatCast(value);
            },
            .adjugate => {
                const lu: elimination.Lu = .of(&space, a);
                lu.avoidZeroPivots();
                const x, const determinant = .{ space.identity(n, n), lu.determinant() };
                lu.solve(space, x);
                for (0..x.rows) |row| matrices.scale(x.line(row, 0), determinant);
                copy(out, x);
            },
            .cholesky => {
                const u = space.copyOf(a.transposed());
                elimination.cholesky(space, u);
                for (0..u.rows) |k| {
                    const pivot = u.at(k, k).* * u.at(k, k).*;
                    if (!(pivot > elimination.noise * a.at(k, k).*)) return batch.refuse(.indefinite, index, out);
                    @memset(u.line(k, 0)[0..k], 0);
                }
                copy(out, u.transposed());
            },
            .qr => {
                const qr: Qr = .of(&space, space.copyOf(a.transposed()));
                copy(out, qr.basis(&space).transposed());
                copy(results[1], qr.r);
            },
            .least_squares => {
                if (isFinite(a, .whole)) least_squares.solve(space, a, batch.sidesOf(index), out) else spoil(out);
            },
            .eigh => if (isFinite(a, .lower)) eigh(space, a, results) else for (results) |result| spoil(result),
            .svd => if (isFinite(a, .whole)) svd(space, a, results) else for (results) |result| spoil(result),
        }
    }

    fn refuse(batch: *const Batch, cause: table.Fault.Cause, index: usize, out: Floats) void {
        spoil(out);
        const fault = batch.job.fault();
        if (@cmpxchgStrong(u32, &fault.raised, 0, 1, .monotonic, .monotonic) != null) return;
        fault.index, fault.extent, fault.cause = .{ @intCast(index), batch.work.batch, cause };
    }
};

fn isFinite(a: Floats, read: enum { whole, lower }) bool {
    var is_finite = true;
    for (0..a.rows) |row| for (a.line(row, 0)[0..if (read == .lower) row + 1 else a.columns]) |x| {
        is_finite = is_finite & (@abs(x) < std.math.inf(f32));
    };
    return is_finite;
}

fn spoil(out: Floats) void {
    @memset(out.data[0 .. out.rows * out.columns], std.math.nan(f32));
}

fn eigh(given: Space, a: Floats, results: [3]Floats) void {
    var space = given;
    const eigen: spectral.Eigen = .of(&space, space.copyOf(a.transposed()));
    for (spectral.ascending(&space, eigen.values), 0..) |place, i| {
        results[0].data[i] = @floatCast(eigen.values[place]);
        copy(results[1].band(i, 1), eigen.vectors.band(place, 1));
    }
}

fn svd(given: Space, a: Floats, results: [3]Floats) void {
    var space = given;
    const is_tall = a.rows >= a.columns;
    const found: spectral.Svd = .of(&space, space.copyOf(if (is_tall) a.transposed() else a));
    const left, const right = if (is_tall) .{ found.left, found.right } else .{ found.right, found.left };
    matrices.scale(found.values, -1);
    for (spectral.ascending(&space, found.values), 0..) |place, i| {
        const vector = right.line(place, 0);
        if (vector[matrices.largest(vector)] < 0) {
            matrices.scale(vector, -1);
            matrices.scale(left.line(place, 0), -1);
        }
        copy(results[0].band(i, 1), left.band(place, 1));
        results[1].data[i] = @floatCast(-found.values[place]);
        copy(results[2].band(i, 1), right.band(place, 1));
    }
}
