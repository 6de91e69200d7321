//! Attention for a block of queries at a time, with a running maximum and sum over blocks of keys.

const kernel = @import("../../../plan/kernel.zig");
const exponential = @import("../exponential.zig");
const micro = @import("../gemm/micro.zig");
const Range = @import("../gemm/product.zig").Range;
const thin = @import("../gemm/thin.zig");
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const math = @import("../math.zig");
const simd = @import("../simd.zig");
const heads = @import("head.zig");
const ByQuery = heads.ByQuery;
const Head = heads.Head;
const Row = heads.Row;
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

/// A running softmax in each lane.
fn Running(comptime V: type) type {
    return struct {
        largest: V = @splat(-simd.infinity),
        sum: V = zero,

        const zero: V = @splat(0);

        /// Returns what to take off new scores, and the factor by which earlier sums shrink.
        inline fn advance(running: *@This(), largest: V) struct { V, V } {
            const shift = simd.select(largest == @as(V, @splat(-simd.infinity)), zero, largest);
            const shrink = exponential.Of(V).expOfNegative(running.largest - shift);
            running.largest = largest;
            running.sum *= shrink;
            return .{ shift, shrink };
        }

        inline fn normaliser(running: @This()) V {
            return simd.select(running.sum == zero, zero, @as(V, @splat(1)) / running.sum);
        }
    };
}

fn attendBlock(head: Head, queries: Range, buffers: *Buffers) void {
    const work = head.work;
    const out = heads.rowsOf(&buffers.out, work.width);
    const results = head.merged(work.out, work.queries, queries.first);
    const visible = head.visibleKeys(queries.end());
    head.prefetchKeys(queries);
    head.input(work.q, queries.first).transposed().copyInto(&buffers.queries, block_queries, work.width, queries.count);
    heads.scale(&buffers.queries, work.width * block_queries, work.scale);
    head.input(work.q, queries.end()).prefetchRows(@min(block_queries, work.queries - queries.end()), work.width, false);

    var running: Running(Row) = .{};
    if (visible == 0) simd.fill(&buffers.out, work.width * block_queries, 0);
    for (0..simd.divCeil(visible, block_keys)) |block| {
        const keys: Range = .piece(block, block_keys, visible);
        head.score(&buffers.scores, head.keyRows(work.k, keys, &buffers.keys), &buffers.queries, keys, queries, &buffers.spare);
        if (keys.end() == visible) results.prefetchRows(queries.count, work.width, true);
        const scores = heads.rowsOf(&buffers.scores, keys.count);
        var largest = running.largest;
        for (scores) |row| largest = simd.larger(row, largest);
        const shift, const shrink = running.advance(largest);
        var sum: Row = @splat(0);
        for (scores) |*row| {
            row.* = heads.expOfNegative(row.* - shift);
            sum += row.*;
        }
        running.sum += sum;
        if (block > 0) for (out) |*row| {
            row.* *= shrink;
        };
        micro.multiply(
            .{ .rows = work.width, .columns = queries.count, .depth = keys.count },
            heads.transposedLeft(head.keyRows(work.v, keys, &buffers.values)),
            heads.asRight(&buffers.scores),
            .{ .data = &buffers.out, .pitch = block_queries, .accumulate = block > 0 },
        );
    }
    const normaliser = running.normaliser();
    for (out) |*row| row.* *= normaliser;
    head.writeTransposed(results, &buffers.out, queries.count, &buffers.spare);

    const largest: [block_queries]f32 = running.largest;
    const sums: [block_queries]f32 = running.sum;
    var query: usize = 0;
    while (query < queries.count) : (query += lanes) {
        const part: Running(simd.F) = .{ .largest = simd.load(largest[query..].ptr), .sum = simd.load(sums[query..].ptr) };
        saveLogSums(head, part, queries.first + query, queries.count - query);
    }
}

fn saveLogSums(head: Head, running: Running(simd.F), query: usize, count: usize) void {
    const log_sum = math.log(running.sum);
    if (!head.work.hasPivots()) return simd.storeUpTo(head.logSums() + query, running.largest + log_sum, count);
    simd.storeUpTo(head.logSums() + query, log_sum, count);
    simd.storeUpTo(head.pivots() + query, simd.select(running.largest == minus_infinity, simd.zero, running.largest), count);
}

/// Here the lanes run along the keys, and all lanes of the running state are alike.
fn attendSingle(head: Head, query: usize, buffers: *Buffers) void {
    const work = head.work;
    const scores: [*]f32 = &buffers.scores;
    const out: [*]f32 = &buffers.out;
    head.input(work.q, query).elements.widenInto(&buffers.queries, work.width);
    heads.scale(&buffers.queries, work.width, work.scale);
    simd.fill(out, simd.padded(work.width), 0);
    var running: Running(simd.F) = .{};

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
    saveLogSums(head, running, query, 1);
}
