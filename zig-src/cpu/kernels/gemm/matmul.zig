//! Shares a stack of products among threads, and hands their results to the epilogue.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const lefts = @import("left.zig");
const micro = @import("micro.zig");
const partials = @import("partials.zig");
const products = @import("product.zig");
const Part = products.Part;
const Product = products.Product;
const divCeil = simd.divCeil;

const Matmul = kernel.WorkOf(.matmul);

/// With more rows than this in f32, packing is too small a share of the work to be worth a second copy.
const max_rows_for_kept_packing = 1024;

pub fn scratchBytes(work: Matmul) u64 {
    return scratchBytesFor(work.batch, work.m, work.n, work.k);
}

pub fn run(job: *const Job, work: *const Matmul) void {
    const a = withUnitStride(work.a, work.m, work.k);
    const b = withUnitStride(work.b, work.k, work.n);
    const product: Product = .{
        .job = job,
        .m = work.m,
        .n = work.n,
        .k = work.k,
        .left = .{ .matrices = &a },
        .right = .{ .matrices = &b },
    };
    runStack(product, work.batch, .{ .pitch = work.n, .entry_step = @as(usize, work.m) * work.n });
}

/// The stride of an axis of size 1 is free, so it is made 1 exactly when the other one is not.
pub fn withUnitStride(matrices: kernel.Matrices, rows: usize, columns: usize) kernel.Matrices {
    var result = matrices;
    if (rows == 1) result.row_stride = if (matrices.column_stride == 1) 0 else 1;
    if (columns == 1) result.column_stride = if (result.row_stride == 1) 0 else 1;
    return result;
}

/// A dense matrix as a stack of its groups of columns.
pub fn columnGroups(dense: kernel.Dense, columns: u32, groups: u32) kernel.Matrices {
    const step = if (groups == 1) 0 else columns / groups;
    return .{
        .region = dense.region,
        .dtype = dense.dtype,
        .batches = .{ .start = 0, .rank = 1, .sizes = @splat(groups), .strides = @splat(@intCast(step)) },
        .row_stride = @intCast(columns),
        .column_stride = 1,
    };
}

pub fn transposed(matrices: kernel.Matrices) kernel.Matrices {
    var result = matrices;
    result.row_stride = matrices.column_stride;
    result.column_stride = matrices.row_stride;
    return result;
}

/// A product with a small result and a long depth, as the gradient of a weight has, is summed in parts.
/// A part is deep enough that adding up the parts costs a percent or two.
fn partsFor(entries: usize, m: usize, n: usize, k: usize) usize {
    const min_depth = 512;
    const wanted_tasks = 32;
    const tiles = entries * divCeil(m, 96) * divCeil(n, 128);
    return std.math.floorPowerOfTwo(usize, std.math.clamp(k / min_depth, 1, divCeil(wanted_tasks, tiles)));
}

pub fn scratchBytesFor(entries: usize, m: usize, n: usize, k: usize) u64 {
    const parts = partsFor(entries, m, n, k);
    return if (parts == 1) 0 else partials.bytes(parts, entries, m, n);
}

pub fn runStack(product: Product, entries: usize, placement: partials.Placement) void {
    const job = product.job;
    var streams: [Job.max_streams]micro.Stream = undefined;
    var stack: Stack = .init(product, entries, placement, partsFor(entries, product.m, product.n, product.k));
    stack.streams = job.streams(&streams);
    stack.findPackedRight();
    // A thin product packs nothing, so more tiles cost it little.
    const thread_tiles: usize = if (stack.product.isThin()) 16 else 4;
    stack.chooseTiles(@min(job.tasksFor(stack.operations()), thread_tiles * job.host.threads), job.host.threads);
    const tasks = entries * stack.parts * stack.down * stack.across;
    job.parallelRanges(tasks, stack.operations() / tasks + 1, &stack, Stack.computeTiles);
    if (stack.parts > 1) partials.merge(job, stack.parts, entries, product.m, product.n, placement);
}

pub const Share = struct { index: usize, count: usize };

/// One of a stack of products that differ in size.
pub const Entry = struct {
    index: usize,
    /// As in `Part`.
    next: ?usize = null,
    placement: partials.Placement,
    /// If set, row i of the product is row `result_rows[i]` of the results.
    result_rows: ?[*]const u32 = null,
};

/// Computes one share of it, on the calling thread.
pub fn runShare(product: Product, worker: *Worker, entry: Entry, share: Share) void {
    var streams: [Job.max_streams]micro.Stream = undefined;
    var stack: Stack = .init(product, 1, entry.placement, 1);
    stack.result_rows = entry.result_rows;
    stack.streams = product.job.streams(&streams);
    stack.chooseTiles(share.count, share.count);
    const tiles = stack.down * stack.across;
    for (tiles * share.index / share.count..tiles * (share.index + 1) / share.count) |tile| {
        stack.computeTile(worker, entry.index, entry.next, 0, tile);
    }
}

const Stack = struct {
    product: Product,
    entries: usize,
    placement: partials.Placement,
    part_depth: usize,
    parts: usize,
    result_rows: ?[*]const u32 = null,
    streams: []const micro.Stream = &.{},
    tile_rows: usize = undefined,
    tile_columns: usize = undefined,
    down: usize = undefined,
    across: usize = undefined,

    fn init(unplanned: Product, entries: usize, placement: partials.Placement, most_parts: usize) Stack {
        var product = unplanned;
        product.plan(most_parts);
        const part_depth = simd.roundUp(divCeil(product.k, most_parts), product.block);
        return .{
            .product = product,
            .entries = entries,
            .placement = placement,
            .part_depth = part_depth,
            .parts = divCeil(product.k, part_depth),
        };
    }

    /// In the units of elementwise work: a multiply-add takes half as long as a simple operation.
    fn operations(stack: *const Stack) usize {
        const product = &stack.product;
        const each = product.engine.words(product.k) / 2 + product.job.epilogue.cost;
        return stack.entries * (product.m + 4) * simd.padded(product.n) * each;
    }

    /// Starts from the largest tiles that the caches allow, and cuts until there are `wanted` that `threads` can share.
    fn chooseTiles(stack: *Stack, wanted: usize, threads: usize) void {
        const product = &stack.product;
        const panel_rows = product.engine.panelRows();
        var across = divCeil(product.n, product.maxColumns());
        var down: usize = 1;
        // Another cut across reads the left operand again; another cut down packs the right one again.
        const left_cost: usize = if (lefts.isCopied(product)) 3 else 1;
        // When that costs nothing, a thread does best with the rows that it has in other kernels.
        const prefers_down = product.packed_right != null and product.packedWords() <= product.engine.blockWords();
        while (true) {
            stack.tile_columns = simd.roundUp(divCeil(product.n, across), micro.panel_columns);
            const most_rows = product.maxRows(stack.tile_columns);
            const rows = divCeil(product.m, down);
            const is_short = rows < 8 * micro.panel_rows and !product.engine.is(.tiles);
            stack.tile_rows = simd.roundUp(rows, if (is_short) 2 else panel_rows);
            if (@min(stack.tile_rows, product.m) > most_rows) {
                stack.tile_rows = simd.evenPiece(product.m, most_rows, panel_rows);
            }
            stack.down = divCeil(product.m, stack.tile_rows);
            stack.across = divCeil(product.n, stack.tile_columns);
            const tasks = stack.entries * stack.parts * stack.down * stack.across;
            const can_cut_down = stack.tile_rows > @max(3 * micro.panel_rows, panel_rows);
            const can_cut_across = stack.tile_columns > micro.panel_columns;
            const even = tasks % threads == 0 or tasks >= 4 * threads or wanted < threads;
            if (prefers_down and !can_cut_down and tasks >= threads) break;
            if ((tasks >= wanted and even) or !(can_cut_down or can_cut_across)) break;
            const is_tall = stack.tile_rows * left_cost > stack.tile_columns * 2;
            if (!can_cut_across or (can_cut_down and (prefers_down or is_tall))) {
                down = @max(down, stack.down) + 1;
            } else across += 1;
        }
        const repeats_entries = stack.entries > 1 and stack.across == 1 and product.sharesRight();
        product.revisits_columns = stack.down > 1 or repeats_entries;
    }

    fn findPackedRight(stack: *Stack) void {
        const product = &stack.product;
        if (product.right != .matrices or product.isThin()) return;
        if (product.m > max_rows_for_kept_packing * product.engine.speed()) return;
        const right = product.right.matrices;
        const fits_l1 = product.k * product.n <= 4 << 10;
        if (fits_l1 or right.batches.rank > 1) return;
        const distinct = if (right.batches.isScalar()) 1 else stack.entries;
        const words = distinct * product.packedWords();
        // Widening a block again costs less than fetching twice the bytes from beyond the L2 cache.
        const stays_narrow = product.engine.is(.floats) and words > product.engine.blockWords();
        const dtype: storage.Float = if (stays_narrow) .of(right.dtype) else .f32;
        const copy = product.job.packedCopy(right.region, .{
            right.region.offset,
            right.batches.start,
            @as(u64, @backingInt(right.dtype)) | @as(u64, @backingInt(product.engine)) << 32,
            product.k | product.block << 32,
            product.n,
            distinct,
            @bitCast([2]i32{ right.row_stride, right.column_stride }),
            @as(u32, @bitCast(right.batches.strides[0])),
        }, words * dtype.size() / @sizeOf(f32));
        const data = copy.data orelse return;
        product.packed_right = .{ .address = @intFromPtr(data), .dtype = dtype };
        const blocks = distinct * divCeil(product.k, product.block);
        if (!copy.filled) product.job.parallelRanges(blocks, words / blocks * 4, product, packBlocks);
    }

    fn packBlocks(product: *const Product, first: usize, end: usize, worker: *Worker) void {
        const blocks = divCeil(product.k, product.block);
        for (first..end) |index| {
            product.packBlock(worker, index / blocks, .piece(index % blocks, product.block, product.k));
        }
    }

    fn computeTiles(stack: *const Stack, first: usize, end: usize, worker: *Worker) void {
        const tiles = stack.down * stack.across;
        for (first..end) |task| {
            stack.computeTile(worker, task / tiles / stack.parts, null, task / tiles % stack.parts, task % tiles);
        }
    }

    fn computeTile(stack: *const Stack, worker: *Worker, entry: usize, next: ?usize, layer: usize, tile: usize) void {
        const product = &stack.product;
        const part: Part = .{
            .entry = entry,
            .next_entry = next,
            .rows = .piece(tile % stack.down, stack.tile_rows, product.m),
            .columns = .piece(tile / stack.down, stack.tile_columns, product.n),
            .depth = .piece(layer, stack.part_depth, product.k),
        };
        product.compute(worker, part, stack.sinkFor(part, layer));
    }

    fn sinkFor(stack: *const Stack, part: Part, layer: usize) products.Sink {
        const product = &stack.product;
        if (stack.parts > 1) {
            const pitch = simd.padded(product.n);
            const row = (layer * stack.entries + part.entry) * product.m + part.rows.first;
            const corner = product.job.scratch(f32) + row * pitch + part.columns.first;
            return .{ .memory = .{ .data = corner, .pitch = pitch } };
        }
        var results: micro.Results = .{
            .streams = stack.streams,
            .corner = stack.placement.at(part.entry, 0, part.columns.first),
            .pitch = stack.placement.pitch,
            .row_picks = stack.result_rows,
        };
        results.skipRows(part.rows.first);
        const is_scattered = stack.result_rows != null;
        if (product.job.destination()) |all| if (part.columns.count % simd.lanes == 0 and !is_scattered) {
            return .{ .memory = .{ .data = all + results.corner, .pitch = results.pitch } };
        };
        const take = if (is_scattered) &emitScattered else &emit;
        return .{ .callback = .{ .context = stack, .take = take, .results = results } };
    }

    fn emit(context: *const anyopaque, worker: *Worker, part: Part, values: [*]const f32, pitch: usize) void {
        const stack: *const Stack = @ptrCast(@alignCast(context));
        stack.product.job.emit(worker, .{
            .start = stack.placement.at(part.entry, part.rows.first, part.columns.first),
            .rows = part.rows.count,
            .columns = part.columns.count,
            .pitch = stack.placement.pitch,
        }, values, pitch);
    }

    fn emitScattered(context: *const anyopaque, worker: *Worker, part: Part, values: [*]const f32, pitch: usize) void {
        const stack: *const Stack = @ptrCast(@alignCast(context));
        var one = part;
        for (stack.result_rows.?[part.rows.first..part.rows.end()], 0..) |row, index| {
            one.rows = .{ .first = row, .count = 1 };
            emit(context, worker, one, values + index * pitch, pitch);
        }
    }
};
