//! What rounding the activations must know of the weights, from a sample of their rows: how much each column counts,
//! and whether the rows are varied enough for a row's errors to average out over its results.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const Range = @import("../gemm/product.zig").Range;
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const expand = @import("expand.zig");
const rounding = @import("rounding.zig");
const unpack = @import("unpack.zig");
const lanes = simd.lanes;

const sample_rows = 16;
/// Columns that are expanded together: whole batches of any instruction set.
const piece_columns = rounding.span_runs * unpack.run_weights;
/// With fewer independent directions than about this, a row's error scatters too widely.
const min_rank = 32;

pub const Survey = extern struct {
    is_varied: bool align(64),
    /// The energy of the rows' means, over that of the rest.
    offset_ratio: f32,

    /// Each column's energy in the sample. They follow it in memory.
    pub fn energies(survey: *Survey) [*]rounding.Batch {
        return @ptrCast(@as([*]Survey, @ptrCast(survey)) + 1);
    }

    pub fn bytes(k: usize) usize {
        return @sizeOf(Survey) + simd.roundUp(k, piece_columns) * @sizeOf(f32);
    }

    /// It is kept with constant weights, and otherwise made again in `scratch`.
    pub fn of(job: *const Job, work: *const kernel.Linear, scratch: [*]u8) *Survey {
        const stored = work.weights.blocks;
        const key = [_]u64{ stored.region.offset, @backingInt(stored.format), work.k, work.n, work.experts, 0, 0, 0 };
        const kept = job.packedCopy(stored.region, key, bytes(work.k) / @sizeOf(f32));
        const survey: *Survey = if (kept.data) |data| @ptrCast(@alignCast(data)) else @ptrCast(@alignCast(scratch));
        if (!kept.filled) survey.fill(job, work, @ptrCast(@alignCast(job.host.workspace)));
        return survey;
    }

    fn fill(survey: *Survey, job: *const Job, work: *const kernel.Linear, worker: *Worker) void {
        const stored = work.weights.blocks;
        const all_rows = @as(usize, work.experts) * work.n;
        const rows = @min(sample_rows, all_rows);
        var sample: expand.Blocks = .of(job.address(stored.region), stored.format, work.k);
        // An odd step meets every place in a head of attention.
        sample.row_bytes *= (all_rows / rows - 1) | 1;

        var norms: [sample_rows]f64 = @splat(0);
        var overlaps: [sample_rows]f64 = @splat(0);
        var offsets: f64 = 0;
        const values: [*]f32 = &worker.strip;
        const squares = values + sample_rows * piece_columns;
        for (0..simd.divCeil(work.k, piece_columns)) |index| {
            const columns: Range = .piece(index, piece_columns, work.k);
            sample.expand(.of(values, piece_columns, rows), rows, columns);
            simd.fill(squares, piece_columns, 0);
            for (0..rows) |row| {
                const own = values + row * piece_columns;
                offsets += center(own, columns.count);
                norms[row] += dot(own, own, columns.count);
                if (row > 0) overlaps[row] += dot(own, own - piece_columns, columns.count);
                var i: usize = 0;
                while (i < columns.count) : (i += lanes) {
                    const value = simd.load(own + i);
                    simd.store(squares + i, simd.mulAdd(value, value, simd.load(squares + i)));
                }
            }
            const batches = rounding.span_runs / lanes;
            for (survey.energies()[index * batches ..][0..batches], 0..) |*batch, part| {
                rounding.load(batch, .of(squares + part * lanes * unpack.run_weights), lanes, 1);
            }
        }

        // Rows that span r directions have a mean squared cosine of 1 / r. It is NaN if a weight is not finite.
        var shared: f64 = 0;
        var possible: f64 = 0;
        for (1..rows) |row| {
            shared += overlaps[row] * overlaps[row];
            possible += norms[row] * norms[row - 1];
        }
        var total: f64 = 0;
        for (norms) |norm| total += norm;
        const is_lopsided = 2 * std.mem.max(f64, &norms) > total;
        survey.is_varied = shared * min_rank < possible and possible < simd.infinity and !is_lopsided;
        survey.offset_ratio = @floatCast(offsets / total);
    }
};

/// A mean that the weights share is met by rounding's own care for the sum of its errors. Returns its energy.
fn center(values: [*]f32, count: usize) f32 {
    var total = simd.zero;
    var i: usize = 0;
    while (i < count) : (i += lanes) total += simd.load(values + i);
    const mean = simd.splat(simd.sum(total) / @as(f32, @floatFromInt(count)));
    i = 0;
    while (i < count) : (i += lanes) simd.store(values + i, simd.load(values + i) - mean);
    return mean[0] * simd.sum(total);
}

fn dot(a: [*]const f32, b: [*]const f32, count: usize) f32 {
    var total = simd.zero;
    var i: usize = 0;
    while (i < count) : (i += lanes) total = simd.mulAdd(simd.load(a + i), simd.load(b + i), total);
    return simd.sum(total);
}
