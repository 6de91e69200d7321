//! Operands that are packed whole before a product starts: constant weights, whose copy is kept, and for AMX a left
//! operand that many tasks read. Tiles multiply so fast that they would wait for each task's own packing.

const Packed = @import("../../interface.zig").Packed;
const keyOf = @import("../bytes/weights.zig").keyOf;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const Engine = @import("engine.zig").Engine;
const lefts = @import("left.zig");
const Product = @import("product.zig").Product;
const Range = @import("product.zig").Range;
const tiles = @import("tiles.zig");
const divCeil = simd.divCeil;

/// With more rows than this in f32, packing is too small a share of the work to be worth a second copy.
const max_rows_for_kept_packing = 1024;
/// Packing into memory that all threads share takes as long as packing this many times into a thread's own.
const min_copying_uses: usize = 14;
/// The same, for an operand that is also rounded or transposed.
const min_converting_uses: usize = 6;
const max_shared_words = 32 << 20;
/// Of a transposed left operand, so that its columns are read in runs of several cache lines.
const transposed_piece_rows = 256;

pub const Shape = struct {
    entries: usize = 1,
    m: usize,
    n: usize,
    k: usize,
    /// Patches are never held whole.
    is_left_stored: bool = true,

    pub fn of(product: *const Product, entries: usize) Shape {
        const is_stored = product.left == .matrices;
        return .{ .entries = entries, .m = product.m, .n = product.n, .k = product.k, .is_left_stored = is_stored };
    }
};

pub fn scratchBytes(engine: Engine, shape: Shape) u64 {
    if (!engine.is(.tiles) or !shape.is_left_stored or shape.n < min_converting_uses * tiles.panel_side) return 0;
    const words = shape.entries *| lefts.packedWords(shape.m, shape.k);
    return if (words <= max_shared_words) words * @sizeOf(f32) else 0;
}

/// Packs the left operand into scratch memory, from byte `offset` on, if its `uses` by tasks are enough.
pub fn shareLeft(product: *Product, entries: usize, uses: usize, offset: usize) void {
    if (!product.engine.is(.tiles) or scratchBytes(.tiles, .of(product, entries)) == 0) return;
    const matrix = lefts.matrixOf(product, 0);
    const is_copy = matrix.hasContiguousRows() and matrix.elements.dtype == .bf16;
    if (uses < if (is_copy) min_copying_uses else min_converting_uses) return;
    product.packed_left = product.job.scratch(f32) + offset / @sizeOf(f32);
    const band: usize = if (matrix.hasContiguousRows()) tiles.panel_side else transposed_piece_rows;
    Pieces.fill(&.{ .product = product, .lines = product.m, .band = band, .pack = packLeft }, entries);
}

fn packLeft(product: *const Product, _: *Worker, entry: usize, rows: Range, depth: Range) void {
    lefts.pack(product, entry, rows, depth);
}

/// Finds or makes the kept copy of constant weights.
pub fn findKept(product: *Product, entries: usize) void {
    if (product.right == .bytes) return findKeptBytes(product, entries);
    if (product.right != .matrices or product.isThin()) return;
    if (product.m > max_rows_for_kept_packing * product.engine.speed()) return;
    const right = product.right.matrices;
    const fits_l1 = product.k * product.n <= 4 << 10;
    if (fits_l1 or right.batches.rank > 1) return;
    const distinct = if (right.batches.isScalar()) 1 else entries;
    const words = distinct * product.packedWords();
    // Widening a block again costs less than fetching twice the bytes from beyond the L2 cache.
    const stays_narrow = product.engine.is(.floats) and words > product.engine.blockWords();
    const dtype: storage.Float = if (stays_narrow) .of(right.dtype) else .f32;
    // Where packing only moves floats, a copy saves a small part of what its fresh memory costs, so it waits longer.
    const is_plain = right.dtype == .f32 and right.column_stride == 1;
    const copy = product.job.packedCopyAfter(if (is_plain) 2 else 1, right.region, .{
        right.region.offset,
        right.batches.start,
        @as(u64, @backingInt(right.dtype)) | @as(u64, @backingInt(product.engine)) << 32,
        product.k | product.kept_block << 32,
        product.n,
        distinct,
        @bitCast([2]i32{ right.row_stride, right.column_stride }),
        @as(u32, @bitCast(right.batches.strides[0])),
    }, words * dtype.size() / @sizeOf(f32));
    useKept(product, copy, dtype, distinct);
}

fn findKeptBytes(product: *Product, entries: usize) void {
    const operands = product.right.bytes;
    // Joined groups are filled out with zero points, which may change while the weights do not.
    const holds_zeros = operands.weights.joined > 1;
    if (holds_zeros and !operands.is_symmetric) return;
    const words = entries * product.packedWords();
    useKept(product, product.job.packedCopy(operands.work.weights.region, keyOf(operands.work), words), .f32, entries);
}

fn useKept(product: *Product, copy: Packed, dtype: storage.Float, distinct: usize) void {
    const data = copy.data orelse return;
    product.packed_right = .{ .address = @intFromPtr(data), .dtype = dtype };
    if (copy.filled) return;
    var whole = product.*;
    whole.block = product.kept_block;
    const band = whole.maxColumns();
    Pieces.fill(&.{ .product = &whole, .lines = product.n, .band = band, .pack = Product.packBlock }, distinct);
}

/// A piece of an operand is one block of the depth, of a band of its rows or columns.
const Pieces = struct {
    product: *const Product,
    lines: usize,
    band: usize,
    pack: *const fn (product: *const Product, worker: *Worker, entry: usize, band: Range, depth: Range) void,

    fn fill(pieces: *const Pieces, entries: usize) void {
        const product = pieces.product;
        const count = entries * divCeil(pieces.lines, pieces.band) * divCeil(product.k, product.block);
        const words = @min(pieces.lines, pieces.band) * product.engine.words(product.block);
        product.job.parallelRanges(count, 4 * words, pieces, fillRange);
    }

    fn fillRange(pieces: *const Pieces, first: usize, end: usize, worker: *Worker) void {
        const product = pieces.product;
        const blocks = divCeil(product.k, product.block);
        const bands = divCeil(pieces.lines, pieces.band);
        for (first..end) |index| {
            const band: Range = .piece(index / blocks % bands, pieces.band, pieces.lines);
            const depth: Range = .piece(index % blocks, product.block, product.k);
            pieces.pack(product, worker, index / blocks / bands, band, depth);
        }
    }
};
