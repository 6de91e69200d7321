//! The left operand of a product, which is fetched a strip of rows at a time: where it lies if the microkernel can
//! read it there or it has been packed whole, and else copied into the worker's strip.

const kernel = @import("../../../plan/kernel.zig");
const Patches = @import("../conv/patches.zig").Patches;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const Float = @import("../storage.zig").Float;
const Engine = @import("engine.zig").Engine;
const micro = @import("micro.zig");
const pairs = @import("pairs.zig");
const Product = @import("product.zig").Product;
const Range = @import("product.zig").Range;
const tiles = @import("tiles.zig");
const lanes = simd.lanes;
const signed = simd.signed;

pub const Left = union(enum) {
    matrices: *const kernel.Matrices,
    /// A row for each output pixel.
    patches: Patches,
    /// A column for each output pixel.
    transposed_patches: Patches,
    /// The right operand is `bytes` too, and fetches both.
    bytes,
};

/// Rows of a transposed operand that are copied together: three cache lines of floats.
const transposed_strip_rows = 48;

/// Of a left operand that is `matrices`.
pub fn matrixOf(product: *const Product, entry: usize) micro.Matrix {
    var matrix = product.matrixOf(product.left.matrices, entry);
    matrix.row_picks = product.picks.left_rows;
    matrix.column_picks = product.picks.left_columns;
    return matrix;
}

/// Whether each of its rows lies in one run of memory.
pub fn hasStoredRows(product: *const Product) bool {
    return product.left == .matrices and matrixOf(product, 0).hasContiguousRows();
}

pub fn isCopied(product: *const Product) bool {
    if (product.left != .matrices or product.engine.is(.tiles)) return true;
    const matrix = matrixOf(product, 0);
    const wanted: Float = if (product.engine.is(.floats)) .f32 else .bf16;
    return matrix.elements.dtype != wanted or !matrix.hasContiguousRows() or matrix.row_picks != null;
}

/// Rows that are fetched, multiplied and handed on together: within the L1 cache, unless they are for AMX.
pub fn stripRows(product: *const Product, columns: usize) usize {
    const engine = product.engine;
    if (product.left != .patches and product.left != .bytes and !hasStoredRows(product) and !isPacked(product)) {
        if (engine.is(.tiles)) return 2 * tiles.panel_side;
        return transposed_strip_rows * if (product.left == .matrices) engine.termsPerWord() else 2;
    }
    // Pairs are copied too wherever they turn out not to be whole words.
    const may_copy = isCopied(product) or !engine.is(.floats);
    const copied_words = if (may_copy) simd.padded(engine.words(product.block)) + lanes else 0;
    // Bytes multiply so fast that starting an epilogue for fewer would show.
    const words: usize = if (product.left == .bytes) 8 << 10 else 4 << 10;
    return @max(1, words / (simd.padded(columns) + copied_words) / engine.panelRows()) * engine.panelRows();
}

inline fn isPacked(product: *const Product) bool {
    return product.engine.is(.tiles) and product.packed_left != null;
}

/// Of one entry of a left operand that is packed whole.
pub fn packedWords(m: usize, k: usize) usize {
    return simd.roundUp(m, tiles.panel_side) * Engine.words(.tiles, k);
}

/// The row starts a strip, and the depth is a block.
fn packedStrips(product: *const Product, entry: usize, row: usize, depth: Range) pairs.Strips {
    const words = product.engine.words(depth.count);
    const before = entry * packedWords(product.m, product.k) + packedWords(product.m, depth.first) + row * words;
    return .inTiles(product.packed_left.? + before, words);
}

/// Fills a piece of `packed_left`.
pub fn pack(product: *const Product, entry: usize, rows: Range, depth: Range) void {
    const matrix = matrixOf(product, entry).from(rows.first, depth.first);
    const paired: pairs.Depth = .{ .terms = depth.count, .words = product.engine.words(depth.count) };
    pairs.streamLeft(packedStrips(product, entry, rows.first, depth), matrix, rows.count, paired);
}

/// What to prefetch for a `fetch` that follows a product of `size`.
pub fn foresee(product: *const Product, entry: usize, rows: Range, depth: Range, size: micro.Size) micro.Ahead.Rows {
    const engine = product.engine;
    if (isPacked(product)) {
        const strips = packedStrips(product, entry, rows.first, depth);
        return engine.foresee(.line(.of(strips.data)), 1, packedWords(rows.count, depth.count), size);
    }
    return engine.foresee(matrixOf(product, entry).from(rows.first, depth.first), rows.count, depth.count, size);
}

pub fn fetch(product: *const Product, worker: *Worker, entry: usize, rows: Range, depth: Range) micro.Left {
    if (isPacked(product)) return packedStrips(product, entry, rows.first, depth).asLeft();
    if (!product.engine.is(.floats)) return fetchPairs(product, worker, entry, rows, depth);
    const strip: [*]f32 = &worker.strip;
    const row_pitch = simd.padded(depth.count) + lanes;
    const by_rows: micro.Left = .{ .data = strip, .row_stride = signed(row_pitch), .depth_stride = 1 };
    switch (product.left) {
        .patches => |*patches| {
            patches.gather(strip, row_pitch, entry, rows, depth);
            return by_rows;
        },
        .bytes => unreachable,
        .transposed_patches => |*patches| {
            const column_pitch = simd.roundUp(rows.count + lanes - 1, lanes);
            patches.gather(strip, column_pitch, entry, depth, rows);
            return .{ .data = strip, .row_stride = 1, .depth_stride = signed(column_pitch) };
        },
        .matrices => {
            const matrix = matrixOf(product, entry).from(rows.first, depth.first);
            // Walking down long columns in place would crowd a few cache sets.
            if (matrix.elements.direct()) |data| if (@abs(matrix.column_stride) <= 64 and !matrix.hasPicks()) {
                return .{ .data = data, .row_stride = matrix.row_stride, .depth_stride = matrix.column_stride };
            };
            if (!matrix.hasContiguousRows()) return micro.packRows(strip, matrix, rows.count, depth.count);
            matrix.copyInto(strip, row_pitch, rows.count, depth.count);
            return by_rows;
        },
    }
}

fn fetchPairs(product: *const Product, worker: *Worker, entry: usize, rows: Range, depth: Range) micro.Left {
    const strip: [*]f32 = &worker.strip;
    const words = product.engine.words(depth.count);
    const pitch = simd.padded(words) + lanes;
    switch (product.left) {
        .patches => |*patches| {
            const halves: [*]u16 = @ptrCast(strip);
            patches.gather(halves, 2 * pitch, entry, rows, depth);
            if (depth.count < 2 * words) for (0..rows.count) |row| {
                halves[2 * row * pitch + depth.count ..][0 .. 2 * lanes].* = @splat(0);
            };
        },
        .bytes => unreachable,
        .transposed_patches => |*patches| {
            // A few pixels at a time are gathered behind the strip, and turned from there.
            const pixels_together = 128;
            const halves: [*]u16 = @ptrCast(strip + simd.padded(rows.count) * pitch);
            const halves_pitch = simd.roundUp(rows.count + 2 * lanes - 1, 2 * lanes);
            const gathered: micro.Matrix = .{
                .elements = .{ .address = @intFromPtr(halves), .dtype = .bf16 },
                .row_stride = 1,
                .column_stride = signed(halves_pitch),
            };
            var done: usize = 0;
            while (done < depth.count) : (done += pixels_together) {
                var pixels: Range = .piece(done / pixels_together, pixels_together, depth.count);
                pixels.first += depth.first;
                patches.gather(halves, halves_pitch, entry, pixels, rows);
                const piece: pairs.Depth = .{ .terms = pixels.count, .words = product.engine.words(pixels.count) };
                pairs.packLeft(.inRows(strip + done / 2, pitch), gathered, rows.count, piece);
            }
        },
        .matrices => {
            const matrix = matrixOf(product, entry).from(rows.first, depth.first);
            const is_whole_words = (matrix.elements.address / 2 | @abs(matrix.row_stride) | depth.count) % 2 == 0;
            if (is_whole_words and !isCopied(product)) {
                const data: [*]const f32 = @ptrFromInt(matrix.elements.address);
                return .{ .data = data, .row_stride = @divExact(matrix.row_stride, 2), .depth_stride = 1 };
            }
            const to: pairs.Strips = if (product.engine.is(.tiles)) .inTiles(strip, words) else .inRows(strip, pitch);
            pairs.packLeft(to, matrix, rows.count, .{ .terms = depth.count, .words = words });
            if (product.engine.is(.tiles)) return to.asLeft();
        },
    }
    return .{ .data = strip, .row_stride = signed(pitch), .depth_stride = 1 };
}
