//! Attention for a block of queries at a time, with a running maximum and sum over blocks of keys.

const kernel = @import("../../../plan/kernel.zig");
const micro = @import("../gemm/micro.zig");
const Range = @import("../gemm/product.zig").Range;
const thin = @import("../gemm/thin.zig");
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const math = @import("../math.zig");
const simd = @import("../simd.zig");
const heads = @import("head.zig");
const ByQuery = heads.ByQuery;
const F = simd.F;
const Head = heads.Head;
const block_keys = heads.block_keys;
const block_queries = heads.block_queries;
const lanes = simd.lanes;
const minus_infinity = simd.splat(-simd.infinity);

/// Keys to a block when queries go one at a time.
const single_keys = 1024;

const Buffers = extern struct {
    queries: ByQuery(heads.max_width),
    out: ByQuery(heads.max_width),
    scores: ByQuery(block_keys),
    keys: [block_keys * heads.max_width]f32,
    values: [block_keys * heads.max_width]f32,
    spare: ByQuery(2 * block_keys),
};

pub fn run(job: *const Job, work: *const kernel.Attention) void {
    const tasks: Tasks = .{ .job = job, .work = work };
    const count = @as(usize, work.batch) * work.heads;
    const operations = @as(usize, work.keys) * (work.width + 16);
    // Too few queries to fill the lanes, as when decoding with a cache.
    if (work.queries <= lanes / 4) return job.parallelRanges(count * work.queries, 4 * operations, &tasks, Tasks.runSingles);
    job.parallelRanges(count * simd.divCeil(work.queries, block_queries), operations * block_queries, &tasks, Tasks.runBlocks);
}

const Tasks = struct {
    job: *const Job,
    work: *const kernel.Attention,

    fn runBlocks(tasks: *const Tasks, first: usize, end: usize, worker: *Worker) void {
        const blocks = simd.divCeil(tasks.work.queries, block_queries);
        for (first..end) |task| {
            attendBlock(.at(tasks.job, tasks.work, task / blocks), .piece(task % blocks, block_queries, tasks.work.queries), @ptrCast(&worker.tile));
        }
    }

    fn runSingles(tasks: *const Tasks, first: usize, end: usize, worker: *Worker) void {
        const queries = tasks.work.queries;
        for (first..end) |task| attendSingle(.at(tasks.job, tasks.work, task / queries), task % queries, @ptrCast(&worker.tile));
    }
};

/// The running softmax of the queries in one vector.
const Running = struct {
    largest: F = minus_infinity,
    sum: F = simd.zero,

    /// Returns what to take off new scores, and the factor by which earlier sums shrink.
    inline fn advance(running: *Running, largest: F) struct { F, F } {
        const shift = simd.select(largest == minus_infinity, simd.zero, largest);
        const shrink = math.expOfNegative(running.largest - shift);
        running.* = .{ .largest = largest, .sum = running.sum * shrink };
        return .{ shift, shrink };
    }

    inline fn normaliser(running: Running) F {
        return simd.select(running.sum == simd.zero, simd.zero, simd.splat(1) / running.sum);
    }

    inline fn logSum(running: Running) F {
        return running.largest + math.log(running.sum);
    }
};

fn attendBlock(head: Head, queries: Range, buffers: *Buffers) void {
    const work = head.work;
    const out: [*]f32 = &buffers.out;
    head.input(work.q, queries.first).transposed().copyInto(&buffers.queries, block_queries, work.width, queries.count);
    heads.scale(&buffers.queries, work.width * block_queries, work.scale);
    var states: [block_queries / lanes]Running = @splat(.{});
    const running = states[0..simd.divCeil(queries.count, lanes)];

    const visible = head.visibleKeys(queries.end());
    if (visible == 0) simd.fill(out, work.width * block_queries, 0);
    for (0..simd.divCeil(visible, block_keys)) |block| {
        const keys: Range = .piece(block, block_keys, visible);
        head.score(&buffers.scores, head.keyRows(work.k, keys, &buffers.keys), &buffers.queries, keys, queries, &buffers.spare);
        for (running, 0..) |*state, vector| {
            const scores = buffers.scores[vector * lanes ..].ptr;
            var largest = state.largest;
            for (0..keys.count) |key| largest = simd.larger(simd.load(scores + key * block_queries), largest);
            const shift, const shrink = state.advance(largest);
            var sum = simd.zero;
            for (0..keys.count) |key| {
                const weight = math.expOfNegative(simd.load(scores + key * block_queries) - shift);
                simd.store(scores + key * block_queries, weight);
                sum += weight;
            }
            state.sum += sum;
            if (block > 0) scaleColumn(out + vector * lanes, work.width, shrink);
        }
        micro.multiply(
            .{ .rows = work.width, .columns = queries.count, .depth = keys.count },
            heads.transposedLeft(head.keyRows(work.v, keys, &buffers.values)),
            heads.asRight(&buffers.scores),
            .{ .data = out, .pitch = block_queries, .accumulate = block > 0 },
        );
    }
    for (running, 0..) |state, vector| {
        scaleColumn(out + vector * lanes, work.width, state.normaliser());
        simd.storeUpTo(head.logSums() + queries.first + vector * lanes, state.logSum(), queries.count - vector * lanes);
    }
    head.writeTransposed(head.merged(work.out, work.queries, queries.first), out, queries.count, &buffers.spare);
}

inline fn scaleColumn(column: [*]f32, rows: usize, factor: F) void {
    for (0..rows) |row| simd.store(column + row * block_queries, simd.load(column + row * block_queries) * factor);
}

/// Here the lanes run along the keys, and all lanes of the running state are alike.
fn attendSingle(head: Head, query: usize, buffers: *Buffers) void {
    const work = head.work;
    const scores: [*]f32 = &buffers.scores;
    const out: [*]f32 = &buffers.out;
    head.input(work.q, query).elements.widenInto(&buffers.queries, work.width);
    heads.scale(&buffers.queries, work.width, work.scale);
    simd.fill(out, simd.padded(work.width), 0);
    var running: Running = .{};

    const visible = head.visibleKeys(query + 1);
    for (0..simd.divCeil(visible, single_keys)) |block| {
        const keys: Range = .piece(block, single_keys, visible);
        thin.multiply(.{ .rows = 1, .columns = keys.count, .depth = work.width }, &buffers.queries, 0, head.input(work.k, keys.first).transposed(), .{ .data = scores, .pitch = 0 });
        if (work.mask != null) head.loadMask(&buffers.spare, query, keys);
        var largest = running.largest;
        var key: usize = 0;
        while (key < keys.count) : (key += lanes) {
            const plain = simd.load(scores + key);
            const score = simd.keepFirst(if (work.mask != null) head.masked(plain, simd.load(buffers.spare[key..].ptr)) else plain, keys.count - key, minus_infinity);
            simd.store(scores + key, score);
            largest = simd.larger(score, largest);
        }
        const shift, const shrink = running.advance(simd.splat(simd.fold(largest, simd.larger)));
        var sum = simd.zero;
        key = 0;
        while (key < keys.count) : (key += lanes) {
            const weight = math.expOfNegative(simd.load(scores + key) - shift);
            simd.store(scores + key, weight);
            sum += weight;
        }
        running.sum += simd.splat(simd.sum(sum));
        heads.scale(out, work.width, shrink[0]);
        thin.multiply(.{ .rows = 1, .columns = work.width, .depth = keys.count }, scores, 0, head.input(work.v, keys.first), .{ .data = out, .pitch = 0, .accumulate = true });
    }
    heads.scale(out, work.width, running.normaliser()[0]);
    head.merged(work.out, work.queries, query).elements.write(out, work.width);
    head.logSums()[query] = running.logSum()[0];
}
