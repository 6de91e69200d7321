//! The gradient of attention. Each block of weights is computed again from the saved log sums.
//!
//! With enough heads to go round, one task takes a whole head and makes all three gradients in one pass.
//! Otherwise some tasks take a block of queries and others a range of keys, so that no sum is shared, at
//! the price of computing the weights twice. The choice rests on the shape alone.

const kernel = @import("../../../plan/kernel.zig");
const micro = @import("../gemm/micro.zig");
const Range = @import("../gemm/product.zig").Range;
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const heads = @import("head.zig");
const ByQuery = heads.ByQuery;
const Head = heads.Head;
const Row = heads.Row;
const block_keys = heads.block_keys;
const block_queries = heads.block_queries;

const Work = kernel.WorkOf(.attention_grad);

const enough_heads = 8;
const range_keys = 2 * block_keys;

const Buffers = extern struct {
    /// Scaled queries and the output's gradient, transposed and as rows.
    queries: ByQuery(heads.max_width),
    grads: ByQuery(heads.max_width),
    query_rows: ByQuery(heads.max_width),
    grad_rows: ByQuery(heads.max_width),
    dq: ByQuery(heads.max_width),
    weights: ByQuery(block_keys),
    score_grads: ByQuery(block_keys),
    keys: [block_keys * heads.max_width]f32,
    values: [block_keys * heads.max_width]f32,
    spare: ByQuery(2 * block_keys),
};

pub fn run(job: *const Job, work: *const Work) void {
    const forward = &work.forward;
    const tasks: Tasks = .{ .job = job, .work = work };
    const count = @as(usize, forward.batch) * forward.heads;
    const operations = @as(usize, forward.keys) * forward.queries * (forward.width + 8) * 3;
    const fits = forward.keys * simd.padded(forward.width) <= Worker.band_floats;
    if (fits and (count >= enough_heads or forward.keys <= range_keys)) return job.parallelRanges(count, operations, &tasks, Tasks.runHeads);
    const pieces = simd.divCeil(forward.queries, block_queries) + simd.divCeil(forward.keys, range_keys);
    job.parallelRanges(count * pieces, operations / pieces, &tasks, Tasks.runPieces);
}

const Tasks = struct {
    job: *const Job,
    work: *const Work,

    fn runHeads(tasks: *const Tasks, first: usize, end: usize, worker: *Worker) void {
        const forward = &tasks.work.forward;
        for (first..end) |index| tasks.overKeys(.at(tasks.job, forward, index), .{ .first = 0, .count = forward.keys }, true, worker);
    }

    fn runPieces(tasks: *const Tasks, first: usize, end: usize, worker: *Worker) void {
        const forward = &tasks.work.forward;
        const blocks = simd.divCeil(forward.queries, block_queries);
        const pieces = blocks + simd.divCeil(forward.keys, range_keys);
        for (first..end) |task| {
            const head: Head = .at(tasks.job, forward, task / pieces);
            const piece = task % pieces;
            if (piece < blocks) {
                tasks.overBlock(head, .piece(piece, block_queries, forward.queries), .{ .first = 0, .count = forward.keys }, true, false, worker);
            } else tasks.overKeys(head, .piece(piece - blocks, range_keys, forward.keys), false, worker);
        }
    }

    /// The keys' gradients add up in `band` and the values' in `panels`.
    fn overKeys(tasks: *const Tasks, head: Head, keys: Range, with_dq: bool, worker: *Worker) void {
        const forward = head.work;
        const pitch = simd.padded(forward.width);
        simd.fill(&worker.band, keys.count * pitch, 0);
        simd.fill(&worker.panels, keys.count * pitch, 0);
        for (0..simd.divCeil(forward.queries, block_queries)) |block| {
            const queries: Range = .piece(block, block_queries, forward.queries);
            if (with_dq or head.visibleKeys(queries.end()) > keys.first) tasks.overBlock(head, queries, keys, with_dq, true, worker);
        }
        for ([_]kernel.Dense{ tasks.work.dk, tasks.work.dv }, [_][*]const f32{ &worker.band, &worker.panels }) |dense, sums| {
            const rows = head.merged(dense, forward.keys, keys.first);
            for (0..keys.count) |key| {
                if (key + 16 < keys.count) rows.from(key + 16, 0).prefetchRows(1, forward.width, true);
                rows.from(key, 0).elements.write(sums + key * pitch, forward.width);
            }
        }
    }

    fn overBlock(tasks: *const Tasks, head: Head, queries: Range, all_keys: Range, with_dq: bool, with_dkv: bool, worker: *Worker) void {
        const forward = head.work;
        const width = forward.width;
        const pitch = simd.padded(width);
        const buffers: *Buffers = @ptrCast(&worker.tile);
        const grad = head.merged(tasks.work.grad, forward.queries, queries.first);
        const q = head.input(forward.q, queries.first);
        const out = head.merged(forward.out, forward.queries, queries.first);
        const dq = head.merged(tasks.work.dq, forward.queries, queries.first);
        if (with_dq and with_dkv) head.prefetchKeys(queries);
        q.transposed().copyInto(&buffers.queries, block_queries, width, queries.count);
        heads.scale(&buffers.queries, width * block_queries, forward.scale);
        grad.transposed().copyInto(&buffers.grads, block_queries, width, queries.count);
        if (with_dkv) {
            q.copyInto(&buffers.query_rows, pitch, queries.count, width);
            grad.copyInto(&buffers.grad_rows, pitch, queries.count, width);
        }

        // For each query, the sum over keys of weight times its gradient, which equals out . grad.
        var centre: Row = @splat(0);
        out.transposed().copyInto(&buffers.dq, block_queries, width, queries.count);
        for (heads.rowsOf(&buffers.dq, width), heads.rowsOf(&buffers.grads, width)) |a, b| centre = simd.mulAdd(a, b, centre);
        var shifts: [block_queries]f32 = @splat(simd.infinity);
        for (shifts[0..queries.count], head.logSums() + queries.first) |*shift, log_sum| shift.* = if (log_sum == -simd.infinity) 0 else log_sum;
        const shift: Row = shifts;
        var pivots: [block_queries]f32 = @splat(0);
        if (forward.hasPivots()) @memcpy(pivots[0..queries.count], head.pivots() + queries.first);
        for ([_]micro.Matrix{ q, grad, out }) |rows| rows.from(queries.count, 0).prefetchRows(@min(block_queries, forward.queries - queries.end()), width, false);

        const visible = @min(head.visibleKeys(queries.end()), all_keys.end()) -| all_keys.first;
        if (visible == 0) simd.fill(&buffers.dq, width * block_queries, 0);
        for (0..simd.divCeil(visible, block_keys)) |block| {
            var keys: Range = .piece(block, block_keys, visible);
            keys.first += all_keys.first;
            const key_rows = head.keyRows(forward.k, keys, &buffers.keys);
            head.score(&buffers.weights, key_rows, &buffers.queries, keys, queries, &buffers.spare);
            if (forward.hasPivots()) for (heads.rowsOf(&buffers.weights, keys.count)) |*score| {
                score.* -= @as(Row, pivots);
            };
            micro.multiply(
                .{ .rows = keys.count, .columns = queries.count, .depth = width },
                head.keyRows(forward.v, keys, &buffers.values),
                heads.asRight(&buffers.grads),
                .{ .data = &buffers.score_grads, .pitch = block_queries },
            );
            if (with_dq and block == 0) dq.prefetchRows(queries.count, width, true);
            for (heads.rowsOf(&buffers.weights, keys.count), heads.rowsOf(&buffers.score_grads, keys.count)) |*weight, *score_grad| {
                weight.* = heads.expOfNegative(weight.* - shift);
                score_grad.* = weight.* * (score_grad.* - centre) * @as(Row, @splat(forward.scale));
            }
            if (with_dq) micro.multiply(
                .{ .rows = width, .columns = queries.count, .depth = keys.count },
                heads.transposedLeft(key_rows),
                heads.asRight(&buffers.score_grads),
                .{ .data = &buffers.dq, .pitch = block_queries, .accumulate = block > 0 },
            );
            if (!with_dkv) continue;
            const size: micro.Size = .{ .rows = keys.count, .columns = width, .depth = queries.count };
            const first = block * block_keys * pitch;
            addProduct(size, &buffers.score_grads, &buffers.query_rows, worker.band[first..].ptr, pitch);
            addProduct(size, &buffers.weights, &buffers.grad_rows, worker.panels[first..].ptr, pitch);
        }
        if (with_dq) head.writeTransposed(dq, &buffers.dq, queries.count, &buffers.spare);
    }
};

fn addProduct(size: micro.Size, by_query: [*]const f32, rows: [*]const f32, sums: [*]f32, pitch: usize) void {
    const left: micro.Left = .{ .data = by_query, .row_stride = block_queries, .depth_stride = 1 };
    micro.multiply(size, left, .rowMajor(rows, simd.signed(pitch)), .{ .data = sums, .pitch = pitch, .accumulate = true });
}
