//! Rows times blocks on AMX. Its tiles of bytes would have to stop for a scale after every 32 terms, so both operands
//! are rounded to bf16 instead. That leaves a squared error of about 6e-6 of the terms' energy. This file decides where
//! that is good enough, and multiplies up to 32 rows. More make a matmul that decodes the blocks as it packs them.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const amx = @import("../amx.zig");
const micro = @import("../gemm/micro.zig");
const pairs = @import("../gemm/pairs.zig");
const Range = @import("../gemm/product.zig").Range;
const tiles = @import("../gemm/tiles.zig");
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const Floats = @import("../storage.zig").Floats;
const Blocks = @import("expand.zig").Blocks;
const halves = @import("halves.zig");
const Survey = @import("survey.zig").Survey;
const unpack = @import("unpack.zig");
const F = simd.F;
const U = simd.U;
const lanes = simd.lanes;
const panel_side = tiles.panel_side;
const run_weights = unpack.run_weights;

/// With fewer rows to a matrix, integers are faster.
const min_rows: usize = 12;
const min_expert_rows: usize = 24;
/// With fewer results in a row, their error scatters too widely.
const min_columns = 64;
/// An offset in one operand may cancel against the other, while its rounding errors stay. So it may have at most this
/// many times the energy of the rest.
const max_offset_ratio = 6;
/// Tiles take subnormal terms for zero.
const min_energy = 0x1p-60;

/// Panels whose results go to the epilogue together.
const joined_panels = 4;
/// Runs from decoding to multiplying. A tile cannot be loaded until the stores to it have reached the cache.
const lag = 3;

/// Whether the rows are few enough for `stream`.
pub fn areFew(work: *const kernel.Linear) bool {
    return work.ids == null and work.m <= panel_side;
}

pub fn scratchBytes(work: *const kernel.Linear) u64 {
    return Survey.bytes(work.k) + if (areFew(work)) @as(u64, panel_side) * work.k * @sizeOf(u16) else 0;
}

fn roundedRows(job: *const Job, work: *const kernel.Linear) [*]f32 {
    return job.scratch(f32) + Survey.bytes(work.k) / @sizeOf(f32);
}

/// Whether tiles are faster than integers, and accurate enough. Few rows are rounded on the way, for `stream`.
pub fn admit(job: *const Job, work: *const kernel.Linear) bool {
    const rows_each = work.m / work.experts;
    if (rows_each < (if (work.ids == null) min_rows else min_expert_rows) or work.n < min_columns) return false;
    if (!(Survey.of(job, work, job.scratch(u8)).offset_ratio <= max_offset_ratio)) return false;
    var rows: Rows = .{ .x = job.floats(work.x), .k = work.k };
    if (areFew(work)) rows.rounded = roundedRows(job, work);
    job.parallelRanges(work.m / work.repeats, 4 * @as(usize, work.k), &rows, Rows.check);
    return rows.are_ordinary.load(.monotonic);
}

const Rows = struct {
    x: Floats,
    k: usize,
    rounded: ?[*]f32 = null,
    are_ordinary: std.atomic.Value(bool) = .init(true),

    fn check(rows: *Rows, first: usize, end: usize, _: *Worker) void {
        const depth: pairs.Depth = .{ .terms = rows.k, .words = rows.k / 2 };
        for (first..end) |index| {
            const row = rows.x.from(index * rows.k);
            if (!isOrdinary(row, rows.k)) return rows.are_ordinary.store(false, .monotonic);
            if (rows.rounded) |to| pairs.packLeft(.inTiles(to + index * lanes, depth.words), .line(row), 1, depth);
        }
    }
};

/// The differences of neighbours leave out any offset, even one that changes along the row.
fn isOrdinary(row: Floats, k: usize) bool {
    var squares: [2]F = @splat(simd.zero);
    var differences: [2]F = @splat(simd.zero);
    var any_bits: U = @splat(0);
    var i: usize = 0;
    while (i < k) : (i += run_weights) {
        inline for (&squares, &differences, 0..) |*square, *difference, half| {
            const values = row.load(i + half * lanes);
            const step = values - @shuffle(f32, values, undefined, simd.iota ^ simd.ints(1));
            square.* = simd.mulAdd(values, values, square.*);
            difference.* = simd.mulAdd(step, step, difference.*);
            any_bits |= @bitCast(values);
        }
    }
    if (@reduce(.Or, any_bits) << 1 == 0) return true;
    const energy = simd.sum(squares[0] + squares[1]);
    const spread = simd.sum(differences[0] + differences[1]) / 2;
    return energy >= min_energy and energy < simd.infinity and energy <= (1 + max_offset_ratio) * spread;
}

/// With few rows, decoding takes longer than multiplying. So the two take turns run by run, which lets them overlap
/// and keeps the decoded weights in the L1 cache.
pub fn stream(job: *const Job, work: *const kernel.Linear, blocks: Blocks) void {
    const panels: Panels = .{ .job = job, .work = work, .blocks = blocks };
    const operations = panel_side * (@as(usize, work.k) + work.m * job.epilogue.cost);
    job.parallelRanges(simd.divCeil(work.n, panel_side), operations, &panels, Panels.run);
}

const Panels = struct {
    job: *const Job,
    work: *const kernel.Linear,
    blocks: Blocks,

    fn run(panels: *const Panels, first: usize, end: usize, worker: *Worker) void {
        const m, const n = .{ panels.work.m, panels.work.n };
        const pitch = joined_panels * panel_side + lanes;
        const sums: [*]f32 = &worker.tile;
        var streams: [Job.max_streams]micro.Stream = undefined;
        const results: micro.Results = .{ .streams = panels.job.streams(panels.job.epilogue, &streams), .pitch = n };
        amx.configure();
        defer amx.release();
        var start = first * panel_side;
        for (first..end) |panel| {
            const columns: Range = .piece(panel, panel_side, n);
            results.fetch(m, columns.first, panel_side);
            panels.multiply(columns, .{ .data = sums + (columns.first - start), .pitch = pitch });
            const count = columns.end() - start;
            if (count < joined_panels * panel_side and panel + 1 < end) continue;
            panels.job.emit(worker, .{ .start = start, .rows = m, .columns = count, .pitch = n }, sums, pitch);
            start = columns.end();
        }
    }

    fn multiply(panels: *const Panels, columns: Range, out: micro.Out) void {
        @setEvalBranchQuota(20_000);
        const blocks = panels.blocks.from(columns.first);
        const runs = panels.work.k / run_weights;
        const rows = roundedRows(panels.job, panels.work);
        const is_tall = panels.work.m > tiles.side;
        var starts: [2]unpack.Rows = undefined;
        for (&starts, 0..) |*half, index| {
            const first = @min(index * lanes, columns.count - 1);
            half.* = unpack.evenRows(blocks.from(first).address, blocks.row_bytes, columns.count - first);
        }
        // The next panel's bytes are prefetched in the order of their addresses, half of them by the unpacker.
        var ahead = blocks.from(panel_side).address;
        const pace = blocks.coding.bytes(unpack.chunk_runs) * lanes / 2 / unpack.chunk_runs;
        var unpacked: [2][unpack.chunk_runs]unpack.Run = undefined;
        var decoded: [lag + 1][halves.run_words]f32 align(64) = undefined;
        tiles.begin(2, 2, out);
        for (0..runs + lag) |index| {
            const within = index % unpack.chunk_runs;
            if (within == 0 and index < runs) for (&unpacked, &starts) |*to, *half| {
                const count: usize = @min(unpack.chunk_runs, runs - index);
                blocks.unpacker(to, half, index, count, ahead);
                ahead += count * pace;
            };
            inline for (0..2) |half| {
                if (index < runs) {
                    halves.prefetch(ahead, pace);
                    ahead += pace;
                    const to = decoded[index % decoded.len][half * lanes ..];
                    halves.decodeRun(to, &unpacked[half][within], blocks.coding);
                    const coming = rows + index * halves.run_words + half * tiles.side * lanes;
                    if (half == 0 or is_tall) tiles.fetchLines(coming, lanes, tiles.side);
                }
                if (index >= lag) {
                    const left = rows + (index - lag) * halves.run_words;
                    const right = &decoded[(index - lag) % decoded.len];
                    tiles.step(0, half, left, lanes, right);
                    if (is_tall) tiles.step(1, half, left, lanes, right);
                }
            }
        }
        if (is_tall) tiles.end(2, 2, out) else tiles.end(1, 2, out);
    }
};
