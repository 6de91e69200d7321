//! The gradient of attention. Each tile of weights is computed again from the saved log sums.
//!
//! With enough groups to go round, one task takes a whole group and makes all three gradients in one pass.
//! Otherwise some tasks take a block of rows and others a range of keys, so that no sum is shared, at the price of
//! computing the weights twice. Both ways add the same tiles in the same order, and so give the same bits.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const micro = @import("../gemm/micro.zig");
const Range = @import("../gemm/product.zig").Range;
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const few_rows = @import("few_rows.zig");
const groups = @import("group.zig");
const operands = @import("products.zig");
const tiles = @import("tiles.zig");
const Products = operands.Products;
const Block = groups.Block;
const Group = groups.Group;
const Line = tiles.Line;
const Lines = tiles.Lines;
const block_keys = tiles.block_keys;
const block_rows = groups.block_rows;
const by_row = tiles.by_row;

const Work = kernel.WorkOf(.attention_grad);

/// The keys of a task that makes only their gradients.
const range_keys = 2 * block_keys;

const Buffers = extern struct {
    /// Scaled queries and the output's gradient, as lines and as rows.
    queries: Lines(groups.max_width),
    grads: Lines(groups.max_width),
    query_rows: Lines(groups.max_width),
    grad_rows: Lines(groups.max_width),
    dq: Lines(groups.max_width),
    weights: Lines(block_keys),
    score_grads: Lines(block_keys),
    slopes: Lines(block_keys),
    keys: operands.Buffer,
    values: operands.Buffer,
};

/// The rest, for which `tile` has no room.
const Spare = extern struct {
    rows: Lines(groups.max_width),
    queries: [2]operands.RowBuffer,
    grads: [2]operands.RowBuffer,
};

comptime {
    std.debug.assert(@sizeOf(Buffers) <= 4 * Worker.tile_floats and @sizeOf(Spare) <= 4 * Worker.strip_floats);
    std.debug.assert(@sizeOf(few_rows.Buffers) <= @sizeOf(@FieldType(Spare, "rows")));
}

/// How many keys' gradients a worker has room for, in whole tiles.
fn heldKeys(forward: *const kernel.Attention) usize {
    return Worker.band_floats / simd.padded(@max(forward.width, forward.value_width)) / block_keys * block_keys;
}

/// One pass over more keys than that keeps the gradients of the queries here meanwhile.
pub fn scratchBytes(work: *const Work) u64 {
    const forward = &work.forward;
    if (forward.keys <= heldKeys(forward)) return 0;
    return Group.count(forward) * Group.blockCount(forward) * block_rows * forward.width * @sizeOf(f32);
}

pub fn run(job: *const Job, work: *const Work) void {
    const forward = &work.forward;
    const tasks: Tasks = .{ .job = job, .work = work, .products = .of(job, forward) };
    const count = Group.count(forward);
    const scores = Group.longestReach(job, forward) * Group.rowCount(forward) + forward.keys;
    const operations = scores *| (forward.width + forward.value_width + 16);
    const pieces = Group.blockCount(forward) + simd.divCeil(forward.keys, range_keys);
    // One pass takes five products, and two take seven.
    const threads = @min(job.host.threads, job.tasksFor(count *| operations), count * (pieces - 1));
    const takes_one_pass = 5 * simd.roundUp(count, threads) <= 7 * count;
    if (takes_one_pass) return job.parallelRanges(count, operations, &tasks, Tasks.runGroups);
    job.parallelRanges(count * pieces, operations / pieces, &tasks, Tasks.runPieces);
}

const Tasks = struct {
    job: *const Job,
    work: *const Work,
    products: Products,

    fn runGroups(tasks: *const Tasks, first: usize, end: usize, worker: *Worker) void {
        const forward = &tasks.work.forward;
        const held = heldKeys(forward);
        tasks.products.begin();
        defer tasks.products.end();
        const buffers: *Buffers = @ptrCast(&worker.tile);
        const size = block_rows * forward.width;
        for (first..end) |flat| {
            const dq: Gathered = if (forward.keys <= held)
                .{ .lines = &buffers.dq, .block_stride = 0 }
            else
                .{ .lines = tasks.job.scratch(f32) + flat * Group.blockCount(forward) * size, .block_stride = size };
            for (0..simd.divCeil(forward.keys, held)) |piece| {
                tasks.overKeys(.at(tasks.job, forward, flat), .piece(piece, held, forward.keys), dq, worker);
            }
        }
    }

    /// Where the gradients of a group's queries add up.
    const Gathered = struct { lines: [*]f32, block_stride: usize };

    fn runPieces(tasks: *const Tasks, first: usize, end: usize, worker: *Worker) void {
        const forward = &tasks.work.forward;
        const buffers: *Buffers = @ptrCast(&worker.tile);
        const blocks = Group.blockCount(forward);
        const pieces = blocks + simd.divCeil(forward.keys, range_keys);
        tasks.products.begin();
        defer tasks.products.end();
        for (first..end) |task| {
            const group: Group = .at(tasks.job, forward, task / pieces);
            const piece = task % pieces;
            if (piece < blocks) {
                tasks.overBlock(group, piece, .{ .first = 0, .count = forward.keys }, &buffers.dq, false, worker);
            } else tasks.overKeys(group, .piece(piece - blocks, range_keys, forward.keys), null, worker);
        }
    }

    /// The keys' gradients add up in `band` and the values' in `panels`.
    fn overKeys(tasks: *const Tasks, group: Group, keys: Range, dq: ?Gathered, worker: *Worker) void {
        const forward = group.work;
        const parts = [_]struct { kernel.Dense, usize, [*]f32 }{
            .{ tasks.work.dk, forward.width, &worker.band },
            .{ tasks.work.dv, forward.value_width, &worker.panels },
        };
        // Keys past the length share one row of zeros.
        const real = @min(keys.count, group.length -| keys.first);
        for (parts) |part| simd.fill(part[2], @min(keys.count, real + 1) * simd.padded(part[1]), 0);
        for (0..Group.blockCount(forward)) |block| {
            const lines = if (dq) |gathered| gathered.lines + block * gathered.block_stride else null;
            tasks.overBlock(group, block, keys, lines, true, worker);
        }
        if (tasks.products.late_scale != 1) for (worker.band[0 .. real * simd.padded(forward.width)]) |*sum| {
            sum.* *= tasks.products.late_scale;
        };
        for (parts) |part| {
            const dense, const width, const sums = part;
            const rows = group.merged(dense, forward.keys, forward.kv_heads, width).rowsFrom(group.index, keys.first);
            for (0..keys.count) |key| {
                if (key + 16 < keys.count) rows.from(key + 16, 0).prefetchRows(1, width, true);
                rows.from(key, 0).elements.write(sums + @min(key, real) * simd.padded(width), width);
            }
        }
    }

    /// Adds what a block's rows and `all_keys` give each other. With `dq`, it writes that gradient after its last key.
    fn overBlock(
        tasks: *const Tasks,
        group: Group,
        index: usize,
        all_keys: Range,
        dq: ?[*]f32,
        with_dkv: bool,
        worker: *Worker,
    ) void {
        const forward = group.work;
        const width = forward.width;
        const products = tasks.products;
        const buffers: *Buffers = @ptrCast(&worker.tile);
        const dq_view = group.merged(tasks.work.dq, forward.queries, forward.heads, width);
        const seen = group.seenByRows(group.rowsOfBlock(index));
        const first = @max(seen.first, all_keys.first);
        const end = @min(seen.end(), all_keys.end());
        const owes_zeros = dq != null and seen.count == 0 and all_keys.first == 0;
        if (first >= end and !owes_zeros) return;
        var block: Block = undefined;
        block.init(group, index);
        if (owes_zeros) {
            simd.fill(&worker.strip, block_rows * simd.padded(width), 0);
            return block.write(dq_view, &worker.strip, &@splat(0));
        }
        if (dq != null and with_dkv) group.prefetchKeys(index, 2 * block_keys);
        const rows = tasks.readRows(&block, worker);
        // A large score that was rounded otherwise than in the forward pass would not fit its row's log sum.
        const is_few = few_rows.suits(block.count, width);

        for (first / block_keys..simd.divCeil(end, block_keys)) |tile| {
            const from = @max(first, tile * block_keys);
            const keys: Range = .{ .first = from, .count = @min(end, (tile + 1) * block_keys) - from };
            const key_rows = products.keyRows(group.keys(from), keys.count, width, &buffers.keys);
            if (is_few) {
                few_rows.productLines(&block, keys, &buffers.weights, @ptrCast(&worker.strip));
            } else products.multiply(
                .{ .rows = keys.count, .columns = block.count, .depth = width },
                key_rows,
                rows.queries.lines,
                .{ .data = &buffers.weights, .pitch = block_rows },
            );
            const factor = if (is_few) 1 else products.late_scale;
            tiles.finishScores(&block, &buffers.weights, factor, keys, &buffers.slopes, &worker.strip);
            products.multiply(
                .{ .rows = keys.count, .columns = block.count, .depth = forward.value_width },
                products.keyRows(group.values(from), keys.count, forward.value_width, &buffers.values),
                rows.grads.lines,
                .{ .data = &buffers.score_grads, .pitch = block_rows },
            );
            if (dq != null and keys.end() == seen.end()) group.prefetch(dq_view, index, true);
            weigh(&block, keys, &rows, buffers);
            if (dq) |lines| products.multiply(
                .{ .rows = width, .columns = block.count, .depth = keys.count },
                products.keyColumns(group.keys(from), keys.count, width, key_rows, &buffers.keys),
                products.right(&buffers.score_grads, block_rows, keys.count, block.count, &buffers.values),
                .{ .data = lines, .pitch = block_rows, .accumulate = from > seen.first },
            );
            if (with_dkv) for ([_]struct { [*]f32, [*]const f32, micro.Right, usize }{
                .{ &worker.band, &buffers.score_grads, rows.queries.rows, width },
                .{ &worker.panels, &buffers.weights, rows.grads.rows, forward.value_width },
            }) |part| {
                const sums, const lines, const right, const columns = part;
                const pitch = simd.padded(columns);
                products.multiply(
                    .{ .rows = keys.count, .columns = columns, .depth = block.count },
                    products.lines(lines, keys.count, block.count, &buffers.values),
                    right,
                    .{ .data = sums + (from - all_keys.first) * pitch, .pitch = pitch, .accumulate = true },
                );
            };
        }
        if (dq) |lines| if (end == seen.end()) {
            tiles.toRows(&worker.strip, lines, block.count, width);
            block.write(dq_view, &worker.strip, &@splat(forward.scale));
        };
    }

    fn readRows(tasks: *const Tasks, block: *const Block, worker: *Worker) Rows {
        const group = block.group;
        const forward = group.work;
        const buffers: *Buffers = @ptrCast(&worker.tile);
        const views = [_]groups.View{
            group.input(forward.q, forward.width),
            group.likeOut(tasks.work.grad),
            group.likeOut(forward.out),
        };
        block.read(&buffers.query_rows, views[0], tasks.products.early_scale);
        block.read(&buffers.grad_rows, views[1], 1);
        block.read(&worker.strip, views[2], 1);
        for (views) |view| group.prefetch(view, block.index + 1, false);

        const spare: *Spare = @ptrCast(&worker.strip);
        var rows: Rows = .{
            .queries = tasks.bothWays(block, &buffers.query_rows, &buffers.queries, forward.width, &spare.queries),
            .grads = tasks.bothWays(block, &buffers.grad_rows, &buffers.grads, forward.value_width, &spare.grads),
        };
        const pitch = simd.padded(forward.value_width);
        for (0..block.count) |row| {
            var sum = simd.zero;
            var i = row * pitch;
            while (i < (row + 1) * pitch) : (i += simd.lanes) {
                sum = simd.mulAdd(simd.load(worker.strip[i..].ptr), simd.load(buffers.grad_rows[i..].ptr), sum);
            }
            rows.centres[row] = simd.sum(sum);
            const log_sum = group.logSums()[block.flatRow(row)];
            rows.shifts[row] = if (log_sum == -simd.infinity) 0 else log_sum;
            if (group.pivots()) |pivots| rows.pivots[row] = pivots[block.flatRow(row)];
        }
        return rows;
    }

    fn bothWays(
        tasks: *const Tasks,
        block: *const Block,
        rows: [*]const f32,
        lines: [*]f32,
        width: usize,
        buffers: *[2]operands.RowBuffer,
    ) Factor {
        tiles.toLines(lines, rows, block.count, width);
        return .{
            .lines = tasks.products.right(lines, block_rows, width, block.count, &buffers[0]),
            .rows = tasks.products.right(rows, simd.padded(width), block.count, width, &buffers[1]),
        };
    }
};

/// A block's rows of a tensor as a right operand, for sums along the width and over the rows.
const Factor = struct { lines: micro.Right, rows: micro.Right };

/// What the tiles need of a block's rows.
const Rows = struct {
    queries: Factor,
    grads: Factor,
    /// The sum over keys of weight times its gradient, which equals out . grad.
    centres: [block_rows]f32 = @splat(0),
    shifts: [block_rows]f32 = @splat(simd.infinity),
    pivots: [block_rows]f32 = @splat(0),
};

/// From scores and the gradients of the weights, to weights and the gradients of the scores.
fn weigh(block: *const Block, keys: Range, rows: *const Rows, buffers: *Buffers) void {
    const forward = block.group.work;
    const weights = tiles.linesOf(&buffers.weights, keys.count);
    const grads = tiles.linesOf(&buffers.score_grads, keys.count);
    const shift: Line = rows.shifts;
    const centre: Line = rows.centres;
    if (forward.hasPivots()) for (weights) |*score| {
        score.* -= @as(Line, rows.pivots);
    };
    if (forward.seeds == null) {
        for (weights, grads) |*weight, *grad| {
            weight.* = by_row.expOfNegative(weight.* - shift);
            grad.* = weight.* * (grad.* - centre);
        }
    } else {
        const kept_from = forward.keptFrom();
        const kept_scale = by_row.splat(forward.keptScale());
        for (weights, grads, keys.first..) |*weight, *grad, key| {
            const factor = simd.select(tiles.isKept(block, key, kept_from), kept_scale, by_row.zero);
            const share = by_row.expOfNegative(weight.* - shift);
            grad.* = share * (grad.* * factor - centre);
            weight.* = share * factor;
        }
    }
    if (forward.softcap > 0) for (grads, tiles.linesOf(&buffers.slopes, keys.count)) |*grad, slope| {
        grad.* *= slope;
    };
}
