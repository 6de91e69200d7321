//! A product of two matrices, one tile at a time: what matmul and convolution have in common.
//!
//! The depth is cut into blocks by shape alone, and each block's sum is added to the total in order.
//! So how the result is cut into tiles, which follows the thread count, cannot change a bit of it.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const amx = @import("../amx.zig");
const ByteOperands = @import("../bytes/operands.zig").Operands;
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const Engine = @import("engine.zig").Engine;
const lefts = @import("left.zig");
const micro = @import("micro.zig");
const pairs = @import("pairs.zig");
const thin = @import("thin.zig");
const tiles = @import("tiles.zig");
const lanes = simd.lanes;

// Depths and blocks are in words: see `engine.zig`.
/// Six rows this deep take 12 KiB of the L1 cache.
const max_depth = 512;
/// A left operand that must be copied calls for wide blocks instead, which use each copy more often.
const max_copied_depth = 256;
/// With few rows, the time goes in reading the right operand, which is quickest in long runs.
const max_streamed_depth = 64;
/// With fewer, rounding a decoded block to bf16 costs more than the faster arithmetic saves.
const min_rounded_rows = 16;
/// With fewer terms in a sum, or multiply-adds in all, tiles cost more to fill and empty than they save.
const min_tile_depth = 8;
const min_tile_volume = 16 << 10;

pub const Right = union(enum) {
    matrices: *const kernel.Matrices,
    decoded: *const Decoder,
    /// The depth then counts words, and the results are i32.
    bytes: *const ByteOperands,
};

/// A right operand that something else unpacks into f32, a block at a time. Where bf16 arithmetic is faster, both
/// operands are rounded to bf16. The left one has contiguous rows.
pub const Decoder = struct {
    context: *const anyopaque,
    /// Writes panels of `width` columns, as `micro.pack` does. The columns start on a panel.
    pack: *const fn (
        context: *const anyopaque,
        entry: usize,
        columns: Range,
        depth: Range,
        width: usize,
        to: [*]f32,
    ) void,
    /// Each block's depth starts on a multiple of this, which is 32, 64, 128 or 256.
    depth_unit: usize,
    /// Whether `pack` writes pairs of bf16 for `Engine.tiles` instead, as `pairs.packRight` does.
    writes_tiles: bool = false,
    /// Whether nothing may be rounded to bf16.
    is_exact: bool = false,
};

/// Lists that stand between the product and its matrices: see `micro.Matrix`.
pub const Picks = struct {
    left_rows: ?[*]const u32 = null,
    left_columns: ?[*]const u32 = null,
    right_rows: ?[*]const u32 = null,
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

pub const Part = struct {
    entry: usize,
    rows: Range,
    columns: Range,
    depth: Range,
    /// The entry whose right operand the thread will want after this one's, if that is worth prefetching.
    next_entry: ?usize = null,
};

/// Where the finished rows of a part go.
pub const Sink = union(enum) {
    /// The part's corner. Sums build up in place, as whole vectors.
    memory: micro.Out,
    callback: struct {
        context: *const anyopaque,
        /// For the part's corner.
        results: micro.Results = .{},
        take: *const fn (
            context: *const anyopaque,
            worker: *Worker,
            part: Part,
            values: [*]const f32,
            pitch: usize,
        ) void,
    },
};

pub const Product = struct {
    job: *const Job,
    m: usize,
    n: usize,
    k: usize,
    left: lefts.Left,
    right: Right,
    picks: Picks = .{},
    /// From `plan`.
    engine: Engine = undefined,
    /// The depth of a block, from `plan`.
    block: usize = undefined,
    /// The depth of a block of `packed_right`, from `plan`. It holds whole blocks.
    kept_block: usize = undefined,
    /// The whole right operand of every entry, if it is constant and has been packed. Its elements are words, or
    /// else 16-bit floats that `compute` widens into words.
    packed_right: ?storage.Floats = null,
    /// The whole left operand of every entry, if it has been packed for `Engine.tiles`.
    packed_left: ?[*]f32 = null,
    /// Whether a thread is likely to need the same columns again for its next part.
    revisits_columns: bool = false,

    /// Chooses the engine, and blocks such that each of `parts` of the depth has about the same number of them.
    pub fn plan(product: *Product, parts: usize) void {
        const engine = product.chooseEngine();
        product.engine = engine;
        if (product.right == .bytes) {
            product.block = product.right.bytes.blockWords();
            product.kept_block = product.block;
            return;
        }
        const streams_right = product.m <= 4 * micro.panel_rows and product.n > 256 and
            product.right == .matrices and product.right.matrices.column_stride == 1;
        var limit: usize = if (lefts.isCopied(product) or product.right == .decoded) max_copied_depth else max_depth;
        if (engine.is(.tiles)) {
            // The worker's strip must hold what is gathered, transposed or decoded on the way.
            limit = if (lefts.hasStoredRows(product)) tiles.max_depth_words else max_depth;
            if (product.right == .decoded and !product.right.decoded.writes_tiles) limit = max_copied_depth;
        }
        const usual = product.blockWithin(limit, parts);
        const is_shallow = streams_right and !engine.is(.tiles);
        product.block = if (is_shallow) product.blockWithin(max_streamed_depth, parts) else usual;
        // So that calls with few rows and with many share one copy of the weights.
        product.kept_block = if (usual % product.block == 0 or usual >= product.k) usual else product.block;
    }

    fn blockWithin(product: *const Product, words: usize, parts: usize) usize {
        const blocks = simd.roundUp(simd.divCeil(product.k, words * product.engine.termsPerWord()), parts);
        const unit = if (product.right == .decoded) product.right.decoded.depth_unit else product.engine.depthUnit();
        return simd.roundUp(simd.divCeil(product.k, blocks), unit);
    }

    pub fn chooseEngine(product: *const Product) Engine {
        const level = product.job.host.level;
        if (product.right == .bytes) return .floats;
        if (product.right == .decoded) {
            if (product.right.decoded.is_exact) return .floats;
            const is_rounded = product.right.decoded.writes_tiles or product.m >= min_rounded_rows;
            return if (is_rounded) .of(level, .bf16, .bf16) else .floats;
        }
        const right = product.right.matrices;
        const engine: Engine = .of(level, switch (product.left) {
            .matrices => |matrices| .of(matrices.dtype),
            .patches, .transposed_patches => |patches| patches.images.dtype,
            .bytes => unreachable,
        }, .of(right.dtype));
        if (engine.is(.floats)) return engine;
        if (!product.isThin()) {
            const is_tiny = product.k < min_tile_depth or product.m * product.n *| product.k <= min_tile_volume;
            return if (engine.is(.tiles) and is_tiny) .floats else engine;
        }
        // A thin product packs nothing, so its terms must lie in pairs already.
        const is_paired = product.left.matrices.column_stride == 1 and right.row_stride == 1 and product.k % 2 == 0;
        return if (is_paired) .pairs else .floats;
    }

    pub fn isThin(product: *const Product) bool {
        if (product.left != .matrices or product.right != .matrices or product.picks.right_rows != null) return false;
        if (product.hasFewRows()) return true;
        // Few columns fill vectors badly, unless the matrix can be read along its depth or its rows.
        const long_enough = if (product.left.matrices.row_stride == 1) product.m >= lanes else product.k >= 4 * lanes;
        return product.n <= @min(thin.max_rows, lanes / 4) and long_enough and product.picks.left_rows == null;
    }

    pub fn hasFewRows(product: *const Product) bool {
        const right = product.right.matrices;
        if (product.m <= thin.max_rows) return true;
        const is_large = right.row_stride == 1 and product.k >= 256 and product.n >= 256;
        if (!is_large or product.left.matrices.dtype == .bf16) return false;
        if (right.dtype != .f32) return product.m <= thin.max_dotted_rows;
        return !product.job.host.may_copy and product.m <= thin.max_dotted_f32_rows;
    }

    /// Whether it is a few rows' dot products with many contiguous columns, as a language model's token is. Threads
    /// then share the columns finely, and leave the depth whole.
    pub fn isDotted(product: *const Product) bool {
        if (!product.isThin() or !product.hasFewRows()) return false;
        return product.right.matrices.row_stride == 1 and product.n >= 256;
    }

    /// The most columns that a part may have.
    pub fn maxColumns(product: *const Product) usize {
        if (product.isThin()) return 2048;
        // Only within a panel does one block then follow another in memory.
        if (product.packed_right != null and product.block < product.kept_block) return product.engine.panelColumns();
        const fitting = product.engine.blockWords() / product.engine.words(product.block);
        return @min(2048, fitting / product.engine.panelColumns() * product.engine.panelColumns());
    }

    /// The most rows that a part with a callback may have.
    pub fn maxRows(product: *const Product, columns: usize) usize {
        if (product.isThin()) return if (product.hasFewRows()) product.m else 2048;
        return if (product.k <= product.block) product.m else Worker.tile_floats / (simd.padded(columns) + lanes);
    }

    fn panelWidth(product: *const Product) usize {
        return product.engine.panelWidth(product.n);
    }

    /// Of one entry's right operand.
    pub fn packedWords(product: *const Product) usize {
        return product.engine.words(product.k) * simd.roundUp(product.n, product.panelWidth());
    }

    /// Fills a piece of `packed_right`, of at most `maxColumns`.
    pub fn packBlock(product: *const Product, worker: *Worker, entry: usize, columns: Range, depth: Range) void {
        const kept = product.packedBlock(entry, columns, depth);
        if (kept.direct()) |room| return product.pack(worker, room, entry, columns, depth);
        product.pack(worker, &worker.panels, entry, columns, depth);
        kept.write(&worker.panels, simd.roundUp(columns.count, product.panelWidth()) * depth.count);
    }

    fn pack(product: *const Product, worker: *Worker, to: [*]f32, entry: usize, columns: Range, depth: Range) void {
        const width = product.panelWidth();
        if (product.right == .bytes) return product.right.bytes.pack(to, entry, columns, depth, width);
        const paired: pairs.Depth = .{ .terms = depth.count, .words = product.engine.words(depth.count) };
        if (product.right == .decoded) {
            const decoder = product.right.decoded;
            const is_direct = product.engine.is(.floats) or decoder.writes_tiles;
            if (is_direct) return decoder.pack(decoder.context, entry, columns, depth, width, to);
            for (0..simd.divCeil(columns.count, micro.panel_columns)) |index| {
                const panel: Range = .piece(index, micro.panel_columns, columns.count);
                const source: Range = .{ .first = columns.first + panel.first, .count = panel.count };
                decoder.pack(decoder.context, entry, source, depth, micro.panel_columns, &worker.strip);
                const words = to + panel.first * paired.words;
                pairs.roundRight(words, &worker.strip, micro.panel_columns, paired, panel.count, width);
            }
            return;
        }
        const matrix = product.rightMatrix(entry).from(depth.first, columns.first);
        if (product.engine.is(.floats)) return micro.pack(to, matrix, depth.count, columns.count, width);
        pairs.packRight(to, matrix, paired, columns.count, width);
    }

    fn packedBlock(product: *const Product, entry: usize, columns: Range, depth: Range) storage.Floats {
        const engine, const width = .{ product.engine, product.panelWidth() };
        const kept: Range = .piece(depth.first / product.kept_block, product.kept_block, product.k);
        const above = engine.words(kept.first) * simd.roundUp(product.n, width);
        const before = columns.first * engine.words(kept.count) + engine.words(depth.first - kept.first) * width;
        return product.packed_right.?.from(product.distinctEntry(entry) * product.packedWords() + above + before);
    }

    /// Whether all entries have the same right operand.
    pub fn sharesRight(product: *const Product) bool {
        return product.right == .matrices and product.right.matrices.batches.isScalar() and
            product.picks.right_rows == null;
    }

    fn distinctEntry(product: *const Product, entry: usize) usize {
        return if (product.sharesRight()) 0 else entry;
    }

    pub fn matrixOf(product: *const Product, matrices: *const kernel.Matrices, entry: usize) micro.Matrix {
        const batches = &matrices.batches;
        const first = if (entry == 0 or batches.isScalar()) batches.start else batches.at(@intCast(entry));
        return .{
            .elements = product.job.floats(matrices).from(first),
            .row_stride = matrices.row_stride,
            .column_stride = matrices.column_stride,
        };
    }

    fn rightMatrix(product: *const Product, entry: usize) micro.Matrix {
        var matrix = product.matrixOf(product.right.matrices, entry);
        matrix.row_picks = product.picks.right_rows;
        return matrix;
    }

    /// The part's depth starts on a block, and unless the product is thin its columns start on a panel.
    pub fn compute(product: *const Product, worker: *Worker, part: Part, sink: Sink) void {
        if (product.isThin()) return product.computeThin(worker, part, sink);
        const engine = product.engine;
        if (engine.is(.tiles)) amx.configure();
        defer if (engine.is(.tiles)) amx.release();
        const block = product.block;
        const holding = product.hold(worker, part);
        const pitch = simd.padded(part.columns.count) + (if (part.columns.count % 256 == 0) @as(usize, lanes) else 0);
        // One or two rows that would be left over join the last strip, whose results must still fit the worker's tile.
        const joining: usize = if (engine.is(.tiles)) 0 else 2;
        const fitting_rows = (Worker.tile_floats / pitch - joining) / engine.panelRows() * engine.panelRows();
        const strip_rows = @min(lefts.stripRows(product, part.columns.count), fitting_rows);
        const copies_left = lefts.isCopied(product);
        var done: usize = 0;
        while (done < part.depth.count) : (done += block) {
            const depth: Range = .{ .first = part.depth.first + done, .count = @min(block, part.depth.count - done) };
            const is_last = depth.end() == part.depth.end();
            const panels = product.fetchRight(worker, part, depth, holding);
            var ahead: micro.Ahead = .{ .address = @intFromPtr(panels.data), .follows_left = !copies_left };
            if (holding != .held) product.foreseeRight(&ahead, part, depth);
            ahead.upcoming = product.job.host.upcoming;
            if (sink == .callback and is_last) ahead.results = sink.callback.results;
            var row: usize = 0;
            while (row < part.rows.count) {
                const remaining = part.rows.count - row;
                const rows = if (remaining <= strip_rows + joining) remaining else strip_rows;
                var strip = part;
                strip.rows = .{ .first = part.rows.first + row, .count = rows };
                var out: micro.Out = .{ .data = &worker.tile, .pitch = pitch };
                if (sink == .memory) out = sink.memory;
                if (sink == .memory or part.depth.count > block) out.data += row * out.pitch;
                out.accumulate = done > 0;
                const size = product.sizeOf(strip, depth);
                if (copies_left and product.left == .matrices and (rows < remaining or !is_last)) {
                    const skipped = (row + rows) % part.rows.count;
                    const count = @min(strip_rows, part.rows.count - skipped);
                    const next: Range = .{ .first = part.rows.first + skipped, .count = count };
                    const next_depth: Range = if (skipped > 0) depth else .piece(depth.end() / block, block, product.k);
                    ahead.rows[0] = lefts.foresee(product, part.entry, next, next_depth, size);
                }
                if (product.right == .bytes) {
                    product.right.bytes.multiply(worker, strip, depth, panels, out, &ahead);
                } else {
                    const left = lefts.fetch(product, worker, part.entry, strip.rows, depth);
                    engine.multiply(size, left, panels, out, &ahead);
                }
                if (sink == .callback and is_last) {
                    sink.callback.take(sink.callback.context, worker, strip, out.data, pitch);
                }
                row += rows;
            }
        }
    }

    fn sizeOf(product: *const Product, part: Part, depth: Range) micro.Size {
        return .{ .rows = part.rows.count, .columns = part.columns.count, .depth = product.engine.words(depth.count) };
    }

    /// Whether the worker's panels take one block at a time, or are to hold all of a part's, or do so already.
    const Holding = enum { none, filling, held };

    fn hold(product: *const Product, worker: *Worker, part: Part) Holding {
        const words = simd.roundUp(part.columns.count, product.panelWidth()) * product.engine.words(part.depth.count);
        const holds = product.revisits_columns and words <= Worker.panel_floats;
        const identity = [4]u64{
            product.job.host.serial,
            product.distinctEntry(part.entry) | product.block << 32,
            part.columns.first | part.columns.count << 32,
            part.depth.first | part.depth.count << 32,
        };
        const held = holds and std.mem.eql(u64, &worker.held, &identity);
        worker.held = if (holds) identity else @splat(0);
        return if (held) .held else if (holds) .filling else .none;
    }

    fn fetchRight(product: *const Product, worker: *Worker, part: Part, depth: Range, holding: Holding) micro.Right {
        const words = product.engine.words(depth.count);
        const width = simd.roundUp(part.columns.count, product.panelWidth());
        const above = if (holding == .none) 0 else product.engine.words(depth.first - part.depth.first) * width;
        const room = worker.panels[above..].ptr;
        if (product.packed_right != null) {
            const kept = product.packedBlock(part.entry, part.columns, depth);
            if (kept.direct()) |data| return micro.panelsAt(data, words, product.panelWidth());
            if (holding != .held) kept.widenInto(room, width * words);
        } else if (product.usesRightInPlace() or product.readsDeepRightInPlace()) {
            const corner = product.rightMatrix(part.entry).from(depth.first, part.columns.first);
            return .rowMajor(corner.elements.direct().?, corner.row_stride);
        } else if (holding != .held) product.pack(worker, room, part.entry, part.columns, depth);
        return micro.panelsAt(room, words, product.panelWidth());
    }

    /// From one row of the right operand to the next, if the microkernel can read them where they lie.
    fn plainPitch(product: *const Product) ?usize {
        if (product.right != .matrices or product.picks.right_rows != null) return null;
        const right = product.right.matrices;
        return if (right.dtype == .f32 and right.column_stride == 1) @abs(right.row_stride) else null;
    }

    /// Packing gains nothing for a matrix that is one panel wide already, or that fits L1 as it is.
    fn usesRightInPlace(product: *const Product) bool {
        const pitch = product.plainPitch() orelse return false;
        return pitch * product.k <= 4 << 10 or (pitch <= micro.panel_columns and product.n % lanes == 0);
    }

    /// Nor does it pay for a deep matrix of a few wide panels that meets few rows, as in a small weight's gradient.
    /// That one is prefetched and read in place.
    pub fn readsDeepRightInPlace(product: *const Product) bool {
        if (simd.isa != .avx512 or product.m > 128 or product.k < 2048) return false;
        if (product.packed_right != null or product.isThin()) return false;
        const pitch = product.plainPitch() orelse return false;
        return pitch > micro.panel_columns and pitch <= 8 * micro.panel_columns and pitch % lanes == 0;
    }

    /// Has the block after this one prefetched: further down, or else at the top of the part that the same thread is
    /// likely to take next.
    fn foreseeRight(product: *const Product, ahead: *micro.Ahead, part: Part, depth: Range) void {
        var next = part;
        next.depth.first = depth.end();
        if (depth.end() == part.depth.end()) {
            next.depth.first = part.depth.first;
            if (part.rows.end() == product.m) {
                next.columns.first = part.columns.end() % product.n;
                if (next.columns.first == 0) next.entry = part.next_entry orelse return;
            } else if (!product.engine.is(.tiles) or part.depth.count == depth.count) return;
        }
        next.depth.count = @min(product.block, product.k - next.depth.first);
        next.columns.count = @min(part.columns.count, product.n - next.columns.first);

        const engine = product.engine;
        const size = product.sizeOf(part, depth);
        if (product.packed_right != null) {
            const kept = product.packedBlock(next.entry, next.columns, next.depth);
            const words = engine.words(next.depth.count);
            if (!engine.is(.tiles)) return ahead.spread(kept, next.columns.count * words, size);
            ahead.rows[1] = engine.foresee(.line(kept), 1, next.columns.count * words, size);
        } else if (product.right == .matrices and !product.usesRightInPlace()) {
            const corner = product.rightMatrix(next.entry).from(next.depth.first, next.columns.first);
            const rows = engine.foresee(corner, next.depth.count, next.columns.count, size);
            if (rows.isGapless() and !engine.is(.tiles)) {
                ahead.spread(corner.elements, next.depth.count * next.columns.count, size);
            } else if (corner.hasContiguousRows() or engine.is(.tiles)) ahead.rows[1] = rows;
        }
    }

    /// With few columns it works on the transposed product.
    fn computeThin(product: *const Product, worker: *Worker, part: Part, sink: Sink) void {
        const a = lefts.matrixOf(product, part.entry).from(part.rows.first, part.depth.first);
        const b = product.rightMatrix(part.entry).from(part.depth.first, part.columns.first);
        const swapped = !product.hasFewRows();
        const vectors, const matrix = if (swapped) .{ b.transposed(), a.transposed() } else .{ a, b };
        const count, const length = if (swapped)
            .{ part.columns.count, part.rows.count }
        else
            .{ part.rows.count, part.columns.count };

        const is_plain = vectors.column_stride == 1 and vectors.elements.dtype == .f32 and !vectors.hasPicks();
        const is_in_place = is_plain and count == 1;
        const pitch = simd.padded(length);
        const block_sums: [*]f32 = worker.tile[thin.max_dotted_rows * pitch ..].ptr;
        var totals: [*]f32 = &worker.tile;
        const thin_depth = thin.maxDepth(if (swapped) count else product.m, matrix);
        var done: usize = 0;
        while (done < part.depth.count) : (done += thin_depth) {
            const depth = @min(thin_depth, part.depth.count - done);
            var size: micro.Size = .{ .rows = count, .columns = length, .depth = depth };
            const out: micro.Out = .{ .data = if (done == 0) totals else block_sums, .pitch = pitch };
            if (product.engine.is(.pairs)) {
                size.depth = depth / 2;
                const paired: pairs.Depth = .{ .terms = depth, .words = size.depth };
                pairs.packLeft(.inRows(&worker.strip, thin_depth), vectors.from(0, done), count, paired);
                thin.multiplyPairs(size, &worker.strip, thin_depth, matrix.from(done, 0), out);
            } else if (is_in_place) {
                thin.multiply(size, vectors.from(0, done).elements.direct().?, 0, matrix.from(done, 0), out);
            } else {
                vectors.from(0, done).copyInto(&worker.strip, thin_depth, count, depth);
                thin.multiply(size, &worker.strip, thin_depth, matrix.from(done, 0), out);
            }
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
