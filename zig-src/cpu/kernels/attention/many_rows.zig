//! Attention for a block with rows enough to fill the lanes, with a running softmax over tiles of keys.

const Range = @import("../gemm/product.zig").Range;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const Sums = @import("forward.zig").Sums;
const groups = @import("group.zig");
const operands = @import("products.zig");
const tiles = @import("tiles.zig");
const Lines = tiles.Lines;
const block_keys = tiles.block_keys;
const block_rows = groups.block_rows;
const by_row = tiles.by_row;

const Buffers = extern struct {
    queries: Lines(groups.max_width),
    out: Lines(groups.max_width),
    scores: Lines(block_keys),
    keys: operands.Buffer,
    values: operands.Buffer,
    packed_queries: operands.RowBuffer,
    spare: Lines(2 * block_keys),
};

pub fn attend(block: *const groups.Block, all_keys: Range, sums: *Sums, worker: *Worker) void {
    const buffers: *Buffers = @ptrCast(&worker.tile);
    const group = block.group;
    const work = group.work;
    const out = tiles.linesOf(&buffers.out, work.value_width);
    const products: operands.Products = .of(group.job, work);
    products.begin();
    defer products.end();
    const q = group.input(work.q, work.width);
    group.prefetchKeys(block.index, 2 * block_keys);
    block.read(&sums.rows, q, products.early_scale);
    group.prefetch(q, block.index + 1, false);
    tiles.toLines(&buffers.queries, &sums.rows, block.count, work.width);
    const queries = products.right(&buffers.queries, block_rows, work.width, block.count, &buffers.packed_queries);

    var running: by_row.Running = .{};
    for (0..simd.divCeil(all_keys.count, block_keys)) |tile| {
        var keys: Range = .piece(tile, block_keys, all_keys.count);
        keys.first += all_keys.first;
        products.multiply(
            .{ .rows = keys.count, .columns = block.count, .depth = work.width },
            products.keyRows(group.keys(keys.first), keys.count, work.width, &buffers.keys),
            queries,
            .{ .data = &buffers.scores, .pitch = block_rows },
        );
        tiles.finishScores(block, &buffers.scores, products.late_scale, keys, null, &buffers.spare);
        if (keys.end() == all_keys.end()) group.prefetch(group.likeOut(work.out), block.index, true);

        const scores = tiles.linesOf(&buffers.scores, keys.count);
        var largest = running.largest;
        for (scores) |line| largest = simd.larger(line, largest);
        const shift, const shrink = running.advance(largest);
        var sum = by_row.zero;
        for (scores) |*line| {
            line.* = by_row.expOfNegative(line.* - shift);
            sum += line.*;
        }
        running.sum += sum;
        if (work.seeds != null) {
            const kept_from = work.keptFrom();
            for (scores, keys.first..) |*line, key| {
                line.* = simd.select(tiles.isKept(block, key, kept_from), line.*, by_row.zero);
            }
        }
        if (tile > 0) for (out) |*line| {
            line.* *= shrink;
        };
        products.multiply(
            .{ .rows = work.value_width, .columns = block.count, .depth = keys.count },
            products.keyColumns(group.values(keys.first), keys.count, work.value_width, null, &buffers.values),
            products.right(&buffers.scores, block_rows, keys.count, block.count, &buffers.keys),
            .{ .data = &buffers.out, .pitch = block_rows, .accumulate = tile > 0 },
        );
    }
    tiles.toRows(&sums.rows, &buffers.out, block.count, work.value_width);
    sums.largest = running.largest;
    sums.totals = running.sum;
}
