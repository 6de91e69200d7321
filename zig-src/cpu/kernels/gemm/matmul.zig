//! Shares a stack of products among threads, and hands their results to the epilogue.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const micro = @import("micro.zig");
const partials = @import("partials.zig");
const products = @import("product.zig");
const Part = products.Part;
const Product = products.Product;
const divCeil = simd.divCeil;

const Matmul = kernel.WorkOf(.matmul);

/// With more rows than this, packing is too small a share of the work to be worth a second copy.
const max_rows_for_kept_packing = 1024;

pub fn scratchBytes(work: Matmul) u64 {
    return scratchBytesFor(work.batch, work.m, work.n, work.k);
}

pub fn run(job: *const Job, work: *const Matmul) void {
    const a = withUnitStride(work.a, work.m, work.k);
    const b = withUnitStride(work.b, work.k, work.n);
    const product: Product = .{ .job = job, .m = work.m, .n = work.n, .k = work.k, .left = .{ .matrices = &a }, .right = &b };
    runStack(product, work.batch, .{ .pitch = work.n, .entry_step = @as(usize, work.m) * work.n });
}

/// The stride of an axis of size 1 is free, so it is made 1 exactly when the other one is not.
fn withUnitStride(matrices: kernel.Matrices, rows: usize, columns: usize) kernel.Matrices {
    var result = matrices;
    if (rows == 1) result.row_stride = if (matrices.column_stride == 1) 0 else 1;
    if (columns == 1) result.column_stride = if (result.row_stride == 1) 0 else 1;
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
    const parts = partsFor(entries, product.m, product.n, product.k);
    const block = product.depthBlock(parts);
    const part_depth = simd.roundUp(divCeil(product.k, parts), block);
    var stack: Stack = .{ .product = product, .entries = entries, .placement = placement, .part_depth = part_depth, .parts = divCeil(product.k, part_depth) };
    stack.product.block = block;
    var streams: [Job.max_streams]micro.Stream = undefined;
    stack.streams = product.job.streams(&streams);
    stack.findPackedRight();
    stack.chooseTiles();
    const job = product.job;
    const tasks = entries * stack.parts * stack.down * stack.across;
    job.parallelRanges(tasks, stack.operations() / tasks + 1, &stack, Stack.computeTiles);
    if (stack.parts > 1) partials.merge(job, stack.parts, entries, product.m, product.n, placement);
}

const Stack = struct {
    product: Product,
    entries: usize,
    placement: partials.Placement,
    part_depth: usize,
    parts: usize,
    streams: []const micro.Stream = &.{},
    tile_rows: usize = undefined,
    tile_columns: usize = undefined,
    down: usize = undefined,
    across: usize = undefined,

    /// In the units of elementwise work: a multiply-add takes half as long as a simple operation.
    fn operations(stack: *const Stack) usize {
        const product = &stack.product;
        return stack.entries * (product.m + 4) * simd.padded(product.n) * (product.k / 2 + product.job.epilogue.cost);
    }

    /// Starts from the largest tiles that the caches allow, and cuts until every thread has a few.
    fn chooseTiles(stack: *Stack) void {
        const product = &stack.product;
        const threads = product.job.host.threads;
        const wanted = @min(product.job.tasksFor(stack.operations()), 4 * threads);
        var across = divCeil(product.n, product.maxColumns());
        var down: usize = 1;
        // Another cut across reads the left operand again; another cut down packs the right one again.
        const left_cost: usize = if (product.copiesLeft()) 3 else 1;
        // When that costs nothing, a thread does best with the rows that it has in other kernels.
        const prefers_down = product.packed_right != null and product.k * product.n <= products.block_floats;
        while (true) {
            stack.tile_columns = simd.roundUp(divCeil(product.n, across), micro.panel_columns);
            const most_rows = product.maxRows(stack.tile_columns);
            const rows = divCeil(product.m, down);
            stack.tile_rows = simd.roundUp(rows, if (rows < 8 * micro.panel_rows) 2 else micro.panel_rows);
            if (@min(stack.tile_rows, product.m) > most_rows) stack.tile_rows = simd.evenPiece(product.m, most_rows, micro.panel_rows);
            stack.down = divCeil(product.m, stack.tile_rows);
            stack.across = divCeil(product.n, stack.tile_columns);
            const tasks = stack.entries * stack.parts * stack.down * stack.across;
            const can_cut_down = stack.tile_rows > 3 * micro.panel_rows;
            const can_cut_across = stack.tile_columns > micro.panel_columns;
            const even = tasks % threads == 0 or tasks >= 4 * threads or wanted < threads;
            if (prefers_down and !can_cut_down and tasks >= threads) break;
            if ((tasks >= wanted and even) or !(can_cut_down or can_cut_across)) break;
            if (!can_cut_across or (can_cut_down and (prefers_down or stack.tile_rows * left_cost > stack.tile_columns * 2))) {
                down = @max(down, stack.down) + 1;
            } else across += 1;
        }
        product.revisits_columns = stack.down > 1 or (stack.entries > 1 and stack.across == 1 and product.right.batches.isScalar());
    }

    fn findPackedRight(stack: *Stack) void {
        const product = &stack.product;
        const right = product.right;
        const fits_l1 = product.k * product.n <= 4 << 10;
        if (fits_l1 or product.isThin() or product.m > max_rows_for_kept_packing or right.batches.rank > 1) return;
        const distinct = if (right.batches.isScalar()) 1 else stack.entries;
        const copy = product.job.packedCopy(right.region, .{
            right.region.offset,
            right.batches.start,
            @backingInt(right.dtype),
            product.k | product.block << 32,
            product.n,
            distinct,
            @bitCast([2]i32{ right.row_stride, right.column_stride }),
            @as(u32, @bitCast(right.batches.strides[0])),
        }, distinct * product.packedFloats());
        product.packed_right = copy.data orelse return;
        const blocks = divCeil(product.k, product.block);
        if (!copy.filled) product.job.parallelRanges(distinct * blocks, product.packedFloats() / blocks * 4, product, packBlocks);
    }

    fn packBlocks(product: *const Product, first: usize, end: usize, _: *Worker) void {
        const block = product.block;
        const blocks = divCeil(product.k, block);
        for (first..end) |index| product.packBlock(index / blocks, .{ .first = 0, .count = product.n }, .piece(index % blocks, block, product.k));
    }

    fn computeTiles(stack: *const Stack, first: usize, end: usize, worker: *Worker) void {
        const product = &stack.product;
        for (first..end) |task| {
            const tiles = stack.down * stack.across;
            const layer = task / tiles % stack.parts;
            const part: Part = .{
                .entry = task / tiles / stack.parts,
                .rows = .piece(task % stack.down, stack.tile_rows, product.m),
                .columns = .piece(task % tiles / stack.down, stack.tile_columns, product.n),
                .depth = .piece(layer, stack.part_depth, product.k),
            };
            product.compute(worker, part, stack.sinkFor(part, layer));
        }
    }

    fn sinkFor(stack: *const Stack, part: Part, layer: usize) products.Sink {
        const product = &stack.product;
        if (stack.parts > 1) {
            const pitch = simd.padded(product.n);
            const row = (layer * stack.entries + part.entry) * product.m + part.rows.first;
            return .{ .memory = .{ .data = product.job.scratch(f32) + row * pitch + part.columns.first, .pitch = pitch } };
        }
        if (product.job.destination()) |results| if (part.columns.count % simd.lanes == 0) {
            return .{ .memory = .{ .data = results + stack.placement.at(part.entry, part.rows.first, part.columns.first), .pitch = stack.placement.pitch } };
        };
        const corner = stack.placement.at(part.entry, part.rows.first, part.columns.first);
        return .{ .callback = .{ .context = stack, .take = emit, .streams = stack.streams, .corner = corner, .pitch = stack.placement.pitch } };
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
};
