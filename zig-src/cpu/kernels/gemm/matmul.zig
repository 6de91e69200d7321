//! Shares a stack of products among threads, and hands their results to the epilogue.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const Level = @import("../../isa.zig").Level;
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const Tile = @import("../program/access.zig").Tile;
const simd = @import("../simd.zig");
const Engine = @import("engine.zig").Engine;
const lefts = @import("left.zig");
const micro = @import("micro.zig");
const packing = @import("packing.zig");
const partials = @import("partials.zig");
const products = @import("product.zig");
const tiny = @import("tiny.zig");
const Part = products.Part;
const Product = products.Product;
const divCeil = simd.divCeil;

const Matmul = kernel.WorkOf(.matmul);

const max_parts = 32;

pub fn scratchBytes(work: Matmul, level: Level) u64 {
    const engine: Engine = .of(level, .of(work.a.dtype), .of(work.b.dtype));
    return scratchBytesFor(engine, .{ .entries = work.batch, .m = work.m, .n = work.n, .k = work.k });
}

pub fn run(job: *const Job, work: *const Matmul) void {
    const a = withUnitStride(work.a, work.m, work.k);
    const b = withUnitStride(work.b, work.k, work.n);
    if (tiny.serves(work)) return tiny.run(job, work);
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
fn partsFor(engine: Engine, shape: packing.Shape) usize {
    // AMX multiplies so much faster than memory takes the parts that only small results have shallow ones.
    const min_depth = if (engine.is(.tiles)) std.math.clamp(shape.m * shape.n / 16, 512, 6144) else 512;
    const wanted_tasks: usize = if (engine.is(.tiles)) 128 else 32;
    const tiles = shape.entries * divCeil(shape.m, 96) * divCeil(shape.n, 128);
    const most = if (engine.is(.tiles) and tiles >= max_parts) 1 else @min(max_parts, divCeil(wanted_tasks, tiles));
    return std.math.floorPowerOfTwo(usize, std.math.clamp(shape.k / min_depth, 1, most));
}

/// `engine` is that of the operands' dtypes, though some shapes take `floats` all the same.
pub fn scratchBytesFor(engine: Engine, shape: packing.Shape) u64 {
    const parts = @max(partsFor(engine, shape), partsFor(.floats, shape));
    return partialBytes(parts, shape) + packing.scratchBytes(engine, shape);
}

fn partialBytes(parts: usize, shape: packing.Shape) u64 {
    return if (parts == 1) 0 else partials.bytes(parts, shape.entries, shape.m, shape.n);
}

pub fn runStack(product: Product, entries: usize, placement: partials.Placement) void {
    const job = product.job;
    var streams: [Job.max_streams]micro.Stream = undefined;
    const shape: packing.Shape = .of(&product, entries);
    const parts = if (product.isDotted() or product.right == .bytes) 1 else partsFor(product.chooseEngine(), shape);
    var stack: Stack = .init(product, entries, placement, parts);
    stack.streams = job.streams(job.epilogue, &streams);
    packing.findKept(&stack.product, entries);
    const thread_tiles = stack.tilesPerThread();
    stack.chooseTiles(@min(job.tasksFor(stack.operations()), thread_tiles * job.host.threads), job.host.threads);
    if (stack.rows.count == product.m) {
        packing.shareLeft(&stack.product, entries, stack.across, partialBytes(stack.parts, shape));
    }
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
    stack.streams = product.job.streams(product.job.epilogue, &streams);
    stack.chooseTiles(share.count, share.count);
    const tiles = stack.down * stack.across;
    for (tiles * share.index / share.count..tiles * (share.index + 1) / share.count) |tile| {
        stack.computeTile(worker, entry.index, entry.next, 0, tile);
    }
}

const Stack = struct {
    product: Product,
    entries: usize,
    rows: products.Range,
    placement: partials.Placement,
    part_depth: usize,
    parts: usize,
    result_rows: ?[*]const u32 = null,
    streams: []const micro.Stream = &.{},
    /// The most rows of a tile. They are shared out evenly, in multiples of `rowUnit`.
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
            .rows = product.job.ownOf(product.m),
            .placement = placement,
            .part_depth = part_depth,
            .parts = divCeil(product.k, part_depth),
        };
    }

    /// Several even out the threads, but a right operand that is read where it lies comes quickest in long runs.
    fn tilesPerThread(stack: *const Stack) usize {
        const product = &stack.product;
        if (product.isDotted()) return 16;
        if (product.isThin() and product.hasFewRows() and product.right.matrices.column_stride == 1) return 1;
        return if (product.readsDeepRightInPlace()) 2 else 4;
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
        const panel_columns = if (product.isDotted()) 32 else product.engine.panelColumns();
        // Decoding a block again takes as long as AMX takes for dozens of rows.
        const decodes_for_tiles = product.engine.is(.tiles) and product.right == .decoded and product.n >= 512;
        const least_rows = if (decodes_for_tiles) 3 * panel_rows else @max(3 * micro.panel_rows, panel_rows);
        const strips = stack.columnStrips(threads);
        var across = strips orelse divCeil(product.n, product.maxColumns());
        const height = stack.rows.count;
        var down: usize = 1;
        // Another cut across reads the left operand again; another cut down packs the right one again.
        const left_cost: usize = if (product.engine.is(.tiles)) 2 else if (lefts.isCopied(product)) 3 else 1;
        // When that costs nothing, a thread does best with the rows that it has in other kernels.
        const prefers_down = product.packed_right != null and product.packedWords() <= product.engine.blockWords();
        while (true) {
            stack.tile_columns = simd.roundUp(divCeil(product.n, across), panel_columns);
            const most_rows = product.maxRows(stack.tile_columns);
            stack.tile_rows = stack.rowsFor(down);
            if (@min(stack.tile_rows, height) > most_rows) {
                stack.tile_rows = simd.evenPiece(height, most_rows, panel_rows);
            }
            stack.down = divCeil(height, stack.tile_rows);
            stack.across = divCeil(product.n, stack.tile_columns);
            const tasks = stack.entries * stack.parts * stack.down * stack.across;
            const can_cut_down = stack.tile_rows > least_rows;
            const can_cut_across = stack.tile_columns > panel_columns;
            const most_idle = if (product.engine.is(.tiles)) tasks / 8 else 0;
            const even = simd.roundUp(tasks, threads) - tasks <= most_idle or tasks >= 4 * threads or wanted < threads;
            if (prefers_down and !can_cut_down and tasks >= threads) break;
            if ((tasks >= wanted and even) or !(can_cut_down or can_cut_across)) break;
            const is_tall = stack.tile_rows * left_cost > stack.tile_columns * 2;
            if (!can_cut_across or (can_cut_down and (prefers_down or is_tall or strips != null))) {
                down = @max(down, stack.down) + 1;
            } else across += 1;
        }
        if (threads > 1 and !product.engine.is(.tiles) and !product.isThin()) stack.evenOut(threads, least_rows);
        const repeats_entries = stack.entries > 1 and stack.across == 1 and product.sharesRight();
        product.revisits_columns = stack.down > 1 or repeats_entries;
    }

    fn rowUnit(stack: *const Stack, rows: usize) usize {
        const engine = stack.product.engine;
        return if (rows < 8 * micro.panel_rows and !engine.is(.tiles)) 2 else engine.panelRows();
    }

    /// Of the tallest of so many tiles.
    fn rowsFor(stack: *const Stack, down: usize) usize {
        const rows = divCeil(stack.rows.count, down);
        return simd.roundUp(rows, stack.rowUnit(rows));
    }

    /// A tall product, as a layer's is, needs few cuts across: a thread takes several tiles of one strip of columns,
    /// and packs that once. This gives the equal strips that leave a thread least to fetch from the others. With one,
    /// it has the rows that it has in other kernels, which are likely to be in its cache.
    fn columnStrips(stack: *const Stack, threads: usize) ?usize {
        const product = &stack.product;
        const is_tall = product.m >= @max(product.n, 8 * micro.panel_rows * threads);
        if (!is_tall or !product.engine.is(.floats) or product.isThin() or lefts.isCopied(product)) return null;
        if (stack.entries * stack.parts > 1 or product.packed_right != null or product.right != .matrices) return null;
        const panels = divCeil(product.n, micro.panel_columns);
        var best: ?usize = null;
        var least: usize = std.math.maxInt(usize);
        for (1..@min(panels, threads) + 1) |strips| {
            if (panels % strips != 0) continue;
            const columns = panels / strips * micro.panel_columns;
            if (columns * product.k > product.engine.blockWords() or columns > product.maxColumns()) continue;
            // Packing reads an element and writes it.
            const cost = product.m * strips / threads / @as(usize, if (strips == 1) 2 else 1) + 2 * columns;
            if (cost < least) best, least = .{ strips, cost };
        }
        return best;
    }

    /// With a few tiles to a thread, a last round that most threads sit out costs much. So this takes a few more cuts
    /// down, or fewer, if the busiest thread then has clearly fewer rows.
    fn evenOut(stack: *Stack, threads: usize, least_rows: usize) void {
        const others = stack.entries * stack.parts * stack.across;
        const given = stack.down;
        if (others * given > 8 * threads or others * given <= threads) return;
        const most_rows = stack.product.maxRows(stack.tile_columns);
        var least = divCeil(others * given, threads) * stack.tile_rows;
        for (divCeil(2 * given, 3)..given * 3 / 2 + 1) |down| {
            const rows = stack.rowsFor(down);
            const busiest = divCeil(others * down, threads) * rows;
            if (rows > most_rows or rows < least_rows or busiest + busiest / 32 >= least) continue;
            least, stack.down, stack.tile_rows = .{ busiest, down, rows };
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
        const unit = stack.rowUnit(stack.tile_rows);
        var part: Part = .{
            .entry = entry,
            .next_entry = next,
            .rows = .share(tile % stack.down, stack.down, stack.rows.count, unit, stack.tile_rows),
            .columns = .piece(tile / stack.down, stack.tile_columns, product.n),
            .depth = .piece(layer, stack.part_depth, product.k),
        };
        part.rows.first += stack.rows.first;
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
        // Tiles stall when they are stored beyond the near caches.
        const is_in_place = part.columns.count % simd.lanes == 0 and !is_scattered and !product.engine.is(.tiles);
        if (product.job.destination()) |all| if (is_in_place) {
            return .{ .memory = .{ .data = all + results.corner, .pitch = results.pitch } };
        };
        const take = if (is_scattered) &emitScattered else &emit;
        return .{ .callback = .{ .context = stack, .take = take, .results = results } };
    }

    fn emit(context: *const anyopaque, worker: *Worker, part: Part, values: [*]const f32, pitch: usize) void {
        const stack: *const Stack = @ptrCast(@alignCast(context));
        const tile: Tile = .{
            .start = stack.placement.at(part.entry, part.rows.first, part.columns.first),
            .rows = part.rows.count,
            .columns = part.columns.count,
            .pitch = stack.placement.pitch,
        };
        const job = stack.product.job;
        if (stack.product.right == .bytes) return job.emit(worker, tile, @as([*]const i32, @ptrCast(values)), pitch);
        job.emit(worker, tile, values, pitch);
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
