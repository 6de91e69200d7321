//! Attention, a block of rows at a time. With few queries there are too few blocks for the threads, so their keys are
//! cut into pieces, whose sums are merged in order. The cuts rest on the keys that a block sees and nothing else, so a
//! result depends neither on the rest of the batch nor on the capacity of a cache.

const kernel = @import("../../../plan/kernel.zig");
const Range = @import("../gemm/product.zig").Range;
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const math = @import("../math.zig");
const simd = @import("../simd.zig");
const few_rows = @import("few_rows.zig");
const groups = @import("group.zig");
const many_rows = @import("many_rows.zig");
const by_vector = @import("weights.zig").Of(simd.F);
const Block = groups.Block;
const Group = groups.Group;
const block_rows = groups.block_rows;
const lanes = simd.lanes;

const few_queries = 8;
const least_piece_keys = 512;
const most_pieces = 16;

/// What the rows of a block have gathered from some keys: the largest score, and with that taken off the scores, the
/// total of the weights and the weighted values, in rows of whole vectors.
pub const Sums = extern struct {
    largest: [block_rows]f32,
    totals: [block_rows]f32,
    rows: [block_rows * groups.max_width]f32,

    /// How many floats are in use, in whole cache lines.
    fn size(work: *const kernel.Attention) usize {
        const rows = @min(block_rows, Group.rowCount(work));
        return 2 * block_rows + simd.roundUp(rows * simd.padded(work.value_width), 16);
    }
};

fn pieceCount(work: *const kernel.Attention, keys: usize) usize {
    return if (work.queries > few_queries) 1 else @max(1, @min(most_pieces, keys / least_piece_keys));
}

pub fn scratchBytes(work: *const kernel.Attention) u64 {
    const pieces = pieceCount(work, Group.reach(work, work.keys));
    return if (pieces == 1) 0 else Group.count(work) * Group.blockCount(work) * pieces * Sums.size(work) * @sizeOf(f32);
}

pub fn run(job: *const Job, work: *const kernel.Attention) void {
    const reach = Group.longestReach(job, work);
    const tasks: Tasks = .{
        .job = job,
        .work = work,
        .blocks = Group.blockCount(work),
        .pieces = pieceCount(work, reach),
    };
    const count = Group.count(work) * tasks.blocks;
    const rows = @min(block_rows, Group.rowCount(work));
    const operations = (reach / tasks.pieces + 4) * (work.width + work.value_width + 32) * @max(rows, 4) / 2;
    job.parallelRanges(count * tasks.pieces, operations, &tasks, Tasks.attend);
    if (tasks.pieces > 1) job.parallelRanges(count, tasks.pieces * Sums.size(work) / 4, &tasks, Tasks.merge);
}

const Tasks = struct {
    job: *const Job,
    work: *const kernel.Attention,
    /// Of each group.
    blocks: usize,
    /// The most that any block has.
    pieces: usize,

    fn findBlock(tasks: *const Tasks, block: *Block, flat: usize) void {
        block.init(.at(tasks.job, tasks.work, flat / tasks.blocks), flat % tasks.blocks);
    }

    fn saved(tasks: *const Tasks, task: usize) [*]f32 {
        return tasks.job.scratch(f32) + task * Sums.size(tasks.work);
    }

    fn attend(tasks: *const Tasks, first: usize, end: usize, worker: *Worker) void {
        const work = tasks.work;
        const sums: *Sums = @ptrCast(&worker.strip);
        for (first..end) |task| {
            var block: Block = undefined;
            tasks.findBlock(&block, task / tasks.pieces);
            const seen = block.seen();
            const pieces = pieceCount(work, seen.count);
            const piece = task % tasks.pieces;
            if (piece >= pieces) continue;
            const from = seen.count * piece / pieces;
            const keys: Range = .{ .first = seen.first + from, .count = seen.count * (piece + 1) / pieces - from };

            sums.largest = @splat(-simd.infinity);
            sums.totals = @splat(0);
            if (keys.count == 0) {
                simd.fill(&sums.rows, block.count * simd.padded(work.value_width), 0);
            } else if (few_rows.suits(block.count, work.width)) {
                few_rows.attend(&block, keys, sums, worker);
            } else many_rows.attend(&block, keys, sums, worker);
            if (pieces == 1) finish(&block, sums) else @memcpy(tasks.saved(task), worker.strip[0..Sums.size(work)]);
        }
    }

    fn merge(tasks: *const Tasks, first: usize, end: usize, worker: *Worker) void {
        const sums: *Sums = @ptrCast(&worker.strip);
        const pitch = simd.padded(tasks.work.value_width);
        for (first..end) |flat| {
            var block: Block = undefined;
            tasks.findBlock(&block, flat);
            const pieces = pieceCount(tasks.work, block.seen().count);
            if (pieces == 1) continue;
            simd.fill(&sums.rows, block.count * pitch, 0);
            var row: usize = 0;
            while (row < block.count) : (row += lanes) {
                var parts: [most_pieces]*const Sums = undefined;
                var largest = by_vector.hidden;
                for (parts[0..pieces], flat * tasks.pieces..) |*part, task| {
                    part.* = @ptrCast(tasks.saved(task));
                    largest = simd.larger(simd.load(part.*.largest[row..].ptr), largest);
                }
                const shift = by_vector.shiftFor(largest);
                var total = simd.zero;
                for (parts[0..pieces]) |part| {
                    const shrink = by_vector.expOfNegative(simd.load(part.largest[row..].ptr) - shift);
                    total = simd.mulAdd(simd.load(part.totals[row..].ptr), shrink, total);
                    for (@as([lanes]f32, shrink)[0..@min(lanes, block.count - row)], row..) |factor, own| {
                        addScaled(sums.rows[own * pitch ..].ptr, part.rows[own * pitch ..].ptr, pitch, factor);
                    }
                }
                simd.store(sums.largest[row..].ptr, largest);
                simd.store(sums.totals[row..].ptr, total);
            }
            finish(&block, sums);
        }
    }
};

fn addScaled(to: [*]f32, from: [*]const f32, count: usize, factor: f32) void {
    var i: usize = 0;
    while (i < count) : (i += lanes) {
        simd.store(to + i, simd.mulAdd(simd.load(from + i), simd.splat(factor), simd.load(to + i)));
    }
}

fn finish(block: *const Block, sums: *const Sums) void {
    const group = block.group;
    const pivots = group.pivots();
    var factors: [block_rows]f32 = undefined;
    var logs: [block_rows]f32 = undefined;
    var first: usize = 0;
    while (first < block.count) : (first += lanes) {
        const total = simd.load(sums.totals[first..].ptr);
        const factor = simd.splat(group.work.keptScale()) / total;
        const shift = if (pivots == null) simd.load(sums.largest[first..].ptr) else simd.zero;
        simd.store(factors[first..].ptr, simd.select(total == simd.zero, simd.zero, factor));
        simd.store(logs[first..].ptr, math.log(total) + shift);
    }
    block.write(group.likeOut(group.work.out), &sums.rows, &factors);
    const log_sums = group.logSums();
    for (0..block.count) |row| log_sums[block.flatRow(row)] = logs[row];
    if (pivots) |kept| for (sums.largest[0..block.count], 0..) |largest, row| {
        kept[block.flatRow(row)] = if (largest == -simd.infinity) 0 else largest;
    };
}
