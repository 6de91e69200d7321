//! A product of two matrices, one tile at a time: what matmul and convolution have in common.
//!
//! The depth is cut into blocks by shape alone, and each block's sum is added to the total in order.
//! So how the result is cut into tiles, which follows the thread count, cannot change a bit of it.

const kernel = @import("../../../plan/kernel.zig");
const Patches = @import("../conv/patches.zig").Patches;
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const micro = @import("micro.zig");
const thin = @import("thin.zig");
const lanes = simd.lanes;
const signed = simd.signed;

/// Six rows this deep take 12 KiB of the L1 cache.
const max_depth = 512;
/// A left operand that must be copied calls for wide blocks instead, which use each copy more often.
const max_copied_depth = 256;
/// With few rows, the time goes in reading the right operand, which is quickest in long runs.
const max_streamed_depth = 64;
/// A packed block takes about half of the L2 cache: 512 KiB or more, and 1 MiB or more with AVX-512.
pub const block_floats = if (simd.isa == .avx512) 144 << 10 else 64 << 10;
/// Rows of a transposed left operand that are copied together: three cache lines.
const transposed_strip_rows = 48;
const thin_depth = 1024;

pub const Left = union(enum) {
    matrices: *const kernel.Matrices,
    /// A row for each output pixel.
    patches: Patches,
    /// A column for each output pixel.
    transposed_patches: Patches,
};

pub const Range = struct {
    first: usize,
    count: usize,

    /// The piece of `total` at `index`, among pieces of `size`.
    pub fn piece(index: usize, size: usize, total: usize) Range {
        return .{ .first = index * size, .count = @min(size, total - index * size) };
    }

    /// One of `shares` nearly equal pieces of `total`, cut at multiples of `unit` unless that would
    /// make one empty or larger than `limit`.
    pub fn share(index: usize, shares: usize, total: usize, unit: usize, limit: usize) Range {
        const units = simd.divCeil(total, unit);
        const step = if (units >= shares and simd.divCeil(units, shares) * unit <= limit) unit else 1;
        const steps = simd.divCeil(total, step);
        const first = steps * index / shares * step;
        return .{ .first = first, .count = @min(total, steps * (index + 1) / shares * step) - first };
    }

    pub fn end(range: Range) usize {
        return range.first + range.count;
    }
};

pub const Part = struct { entry: usize, rows: Range, columns: Range, depth: Range };

/// Where the finished rows of a part go.
pub const Sink = union(enum) {
    /// The part's corner. Sums build up in place, as whole vectors.
    memory: micro.Out,
    callback: struct {
        context: *const anyopaque,
        /// As in `micro.Ahead`, but in elements and for the part's corner.
        streams: []const micro.Stream = &.{},
        corner: usize = 0,
        pitch: usize = 0,
        take: *const fn (context: *const anyopaque, worker: *Worker, part: Part, values: [*]const f32, pitch: usize) void,
    },
};

pub const Product = struct {
    job: *const Job,
    m: usize,
    n: usize,
    k: usize,
    /// From `depthBlock`.
    block: usize = undefined,
    left: Left,
    right: *const kernel.Matrices,
    /// The whole right operand of every entry, if it is constant and has been packed.
    packed_right: ?[*]f32 = null,
    /// Whether a thread is likely to need the same columns again for its next part.
    revisits_columns: bool = false,

    /// The depth of a block, such that each of `parts` has the same number of them.
    pub fn depthBlock(product: *const Product, parts: usize) usize {
        const streams_right = product.m <= 4 * micro.panel_rows and product.n > 256 and product.right.column_stride == 1;
        const limit: usize = if (streams_right) max_streamed_depth else if (product.copiesLeft()) max_copied_depth else max_depth;
        return simd.divCeil(product.k, simd.roundUp(simd.divCeil(product.k, limit), parts));
    }

    pub fn copiesLeft(product: *const Product) bool {
        return product.left != .matrices or product.left.matrices.column_stride != 1 or product.left.matrices.dtype != .f32;
    }

    pub fn isThin(product: *const Product) bool {
        if (product.left != .matrices) return false;
        // Few columns fill vectors badly, unless the matrix can be read along its depth or its rows.
        const long_enough = if (product.left.matrices.row_stride == 1) product.m >= lanes else product.k >= 4 * lanes;
        return product.m <= thin.max_rows or (product.n <= @min(thin.max_rows, lanes / 4) and long_enough);
    }

    /// The most columns that a part may have.
    pub fn maxColumns(product: *const Product) usize {
        if (product.isThin()) return 2048;
        return @min(2048, block_floats / product.block / micro.panel_columns * micro.panel_columns);
    }

    /// The most rows that a part with a callback may have.
    pub fn maxRows(product: *const Product, columns: usize) usize {
        if (product.isThin()) return if (product.m <= thin.max_rows) product.m else 2048;
        return if (product.k <= product.block) product.m else Worker.tile_floats / (simd.padded(columns) + lanes);
    }

    /// Floats of one entry's right operand when packed.
    pub fn packedFloats(product: *const Product) usize {
        return product.k * simd.roundUp(product.n, micro.panelWidth(product.n));
    }

    /// Fills one block of `packed_right`.
    pub fn packBlock(product: *const Product, entry: usize, columns: Range, depth: Range) void {
        const matrix = product.matrixOf(product.right, entry).from(depth.first, columns.first);
        micro.pack(product.packedBlock(entry, columns, depth), matrix, depth.count, columns.count, micro.panelWidth(product.n));
    }

    fn packedBlock(product: *const Product, entry: usize, columns: Range, depth: Range) [*]f32 {
        const floats = product.packedFloats();
        const distinct_entry = if (product.right.batches.isScalar()) 0 else entry;
        return product.packed_right.? + distinct_entry * floats + depth.first * (floats / product.k) + columns.first * depth.count;
    }

    /// The packed block after this one: further down, or else at the top of the next columns, which
    /// the same thread is likely to take.
    fn nextPackedBlock(product: *const Product, part: Part, depth: Range) ?micro.Ahead {
        if (product.packed_right == null) return null;
        var columns = part.columns;
        var first = depth.end();
        if (first == part.depth.end()) {
            if (columns.end() == product.n or part.rows.end() < product.m) return null;
            columns = .{ .first = part.columns.end(), .count = @min(part.columns.count, product.n - part.columns.end()) };
            first = part.depth.first;
        }
        const next: Range = .{ .first = first, .count = @min(product.block, product.k - first) };
        const size: micro.Size = .{ .rows = part.rows.count, .columns = part.columns.count, .depth = depth.count };
        return .over(@intFromPtr(product.packedBlock(part.entry, columns, next)), columns.count * next.count * @sizeOf(f32), size);
    }

    fn matrixOf(product: *const Product, matrices: *const kernel.Matrices, entry: usize) micro.Matrix {
        const first = if (entry == 0) matrices.batches.start else matrices.batches.at(@intCast(entry));
        return .{ .elements = product.job.floats(matrices).from(first), .row_stride = matrices.row_stride, .column_stride = matrices.column_stride };
    }

    /// The part's depth starts on a block, and its columns on a panel.
    pub fn compute(product: *const Product, worker: *Worker, part: Part, sink: Sink) void {
        if (product.isThin()) return product.computeThin(worker, part, sink);
        const block = product.block;
        const width = simd.roundUp(part.columns.count, micro.panelWidth(product.n));
        const right = product.matrixOf(product.right, part.entry).from(part.depth.first, part.columns.first);
        const holds = product.revisits_columns and width * part.depth.count <= Worker.panel_floats;
        const identity = [3]u64{ product.job.host.serial, right.elements.address, part.columns.count | part.depth.count << 32 };
        const held = holds and worker.held[0] == identity[0] and worker.held[1] == identity[1] and worker.held[2] == identity[2];
        worker.held = if (holds) identity else @splat(0);

        const pitch = simd.padded(part.columns.count) + (if (part.columns.count % 256 == 0) @as(usize, lanes) else 0);
        // A strip's results must fit the worker's tile, with the two rows that may join the last one.
        const fitting_rows = (Worker.tile_floats / pitch - 2) / micro.panel_rows * micro.panel_rows;
        const strip_rows = @min(product.stripRows(part.columns.count, block), fitting_rows);
        var done: usize = 0;
        while (done < part.depth.count) : (done += block) {
            const depth: Range = .{ .first = part.depth.first + done, .count = @min(block, part.depth.count - done) };
            var panels = micro.panelsAt(&worker.panels, depth.count, micro.panelWidth(product.n));
            if (product.packed_right != null) {
                panels.data = product.packedBlock(part.entry, part.columns, depth);
            } else if (product.usesRightInPlace(right)) {
                panels = .rowMajor(right.from(done, 0).elements.direct().?, right.row_stride);
            } else {
                const room = worker.panels[if (holds) done * width else 0..].ptr;
                if (!held) micro.pack(room, right.from(done, 0), depth.count, part.columns.count, micro.panelWidth(product.n));
                panels.data = room;
            }

            var ahead = product.nextPackedBlock(part, depth) orelse micro.Ahead{ .address = @intFromPtr(panels.data), .follows_left = !product.copiesLeft() };
            if (sink == .callback and depth.end() == part.depth.end()) {
                ahead.streams = sink.callback.streams;
                ahead.corner = sink.callback.corner * @sizeOf(f32);
                ahead.pitch = sink.callback.pitch * @sizeOf(f32);
            }
            var row: usize = 0;
            while (row < part.rows.count) {
                const remaining = part.rows.count - row;
                var strip = part;
                strip.rows = .{ .first = part.rows.first + row, .count = if (remaining <= strip_rows + 2) remaining else strip_rows };
                const out: micro.Out = switch (sink) {
                    .memory => |corner| .{ .data = corner.data + row * corner.pitch, .pitch = corner.pitch, .accumulate = done > 0 },
                    .callback => .{ .data = worker.tile[if (part.depth.count > block) row * pitch else 0..].ptr, .pitch = pitch, .accumulate = done > 0 },
                };
                const size: micro.Size = .{ .rows = strip.rows.count, .columns = part.columns.count, .depth = depth.count };
                micro.multiplyFetching(size, product.fetchLeft(worker, part.entry, strip.rows, depth), panels, out, &ahead);
                if (sink == .callback and depth.end() == part.depth.end()) sink.callback.take(sink.callback.context, worker, strip, out.data, pitch);
                row += strip.rows.count;
            }
        }
    }

    /// Packing gains nothing for a matrix that is one panel wide already, or that fits L1 as it is.
    fn usesRightInPlace(product: *const Product, right: micro.Matrix) bool {
        if (right.elements.dtype != .f32 or right.column_stride != 1) return false;
        return @abs(right.row_stride) * product.k <= 4 << 10 or (@abs(right.row_stride) <= micro.panel_columns and product.n % lanes == 0);
    }

    /// Rows that are fetched, multiplied and handed on together, all within the L1 cache.
    fn stripRows(product: *const Product, columns: usize, depth: usize) usize {
        const gathered = switch (product.left) {
            .matrices => |matrices| if (matrices.column_stride != 1) return transposed_strip_rows else matrices.dtype != .f32,
            .patches => true,
            .transposed_patches => return 2 * transposed_strip_rows,
        };
        const row_floats = simd.padded(columns) + if (gathered) simd.padded(depth) + lanes else 0;
        return @max(1, (4 << 10) / row_floats / micro.panel_rows) * micro.panel_rows;
    }

    fn fetchLeft(product: *const Product, worker: *Worker, entry: usize, rows: Range, depth: Range) micro.Left {
        const strip: [*]f32 = &worker.strip;
        const row_pitch = simd.padded(depth.count) + lanes;
        const column_pitch = simd.roundUp(rows.count + lanes - 1, lanes);
        const by_rows: micro.Left = .{ .data = strip, .row_stride = signed(row_pitch), .depth_stride = 1 };
        const by_columns: micro.Left = .{ .data = strip, .row_stride = 1, .depth_stride = signed(column_pitch) };
        switch (product.left) {
            .patches => |*patches| {
                patches.gather(strip, row_pitch, entry, rows, depth);
                return by_rows;
            },
            .transposed_patches => |*patches| {
                patches.gather(strip, column_pitch, entry, depth, rows);
                return by_columns;
            },
            .matrices => |matrices| {
                const matrix = product.matrixOf(matrices, entry).from(rows.first, depth.first);
                // Walking down long columns in place would crowd a few cache sets.
                if (matrix.elements.direct()) |data| if (@abs(matrix.column_stride) <= 64) {
                    return .{ .data = data, .row_stride = matrix.row_stride, .depth_stride = matrix.column_stride };
                };
                if (matrix.column_stride == 1) {
                    matrix.copyInto(strip, row_pitch, rows.count, depth.count);
                    return by_rows;
                }
                return micro.packRows(strip, matrix, rows.count, depth.count);
            },
        }
    }

    /// With few columns it works on the transposed product.
    fn computeThin(product: *const Product, worker: *Worker, part: Part, sink: Sink) void {
        const a = product.matrixOf(product.left.matrices, part.entry).from(part.rows.first, part.depth.first);
        const b = product.matrixOf(product.right, part.entry).from(part.depth.first, part.columns.first);
        const swapped = product.m > thin.max_rows;
        const vectors, const matrix = if (swapped) .{ b.transposed(), a.transposed() } else .{ a, b };
        const count, const length = if (swapped) .{ part.columns.count, part.rows.count } else .{ part.rows.count, part.columns.count };

        const pitch = simd.padded(length);
        const block_sums: [*]f32 = worker.tile[thin.max_rows * pitch ..].ptr;
        var totals: [*]f32 = &worker.tile;
        var done: usize = 0;
        while (done < part.depth.count) : (done += thin_depth) {
            const depth = @min(thin_depth, part.depth.count - done);
            vectors.from(0, done).copyInto(&worker.strip, thin_depth, count, depth);
            const size: micro.Size = .{ .rows = count, .columns = length, .depth = depth };
            thin.multiply(size, &worker.strip, thin_depth, matrix.from(done, 0), .{ .data = if (done == 0) totals else block_sums, .pitch = pitch });
            if (done > 0) simd.addInto(totals, block_sums, count * pitch);
        }
        if (swapped and count > 1) {
            for (0..length) |i| for (0..count) |j| {
                block_sums[i * count + j] = totals[j * pitch + i];
            };
            totals = block_sums;
        }
        const row_pitch = if (swapped) count else pitch;
        switch (sink) {
            .callback => |callback| callback.take(callback.context, worker, part, totals, row_pitch),
            .memory => |corner| for (0..part.rows.count) |row| {
                var column: usize = 0;
                while (column < part.columns.count) : (column += lanes) {
                    simd.store(corner.data + row * corner.pitch + column, simd.load(totals + row * row_pitch + column));
                }
            },
        }
    }
};
