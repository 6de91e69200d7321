//! The products of a tile. Where q and k are bf16 and the processor multiplies such, the operands are packed for that,
//! which rounds the weights and the scores' gradients to bf16. Otherwise all are f32, and few need a copy.

const kernel = @import("../../../plan/kernel.zig");
const amx = @import("../amx.zig");
const Engine = @import("../gemm/engine.zig").Engine;
const micro = @import("../gemm/micro.zig");
const pairs = @import("../gemm/pairs.zig");
const Job = @import("../job.zig").Job;
const simd = @import("../simd.zig");
const groups = @import("group.zig");
const block_keys = @import("tiles.zig").block_keys;
const block_rows = groups.block_rows;
const signed = simd.signed;

/// Room for a tile's keys or values, or for its scores, as either operand.
pub const Buffer = [block_keys * spreadPitch(groups.max_width)]f32;
/// Room for a block's rows as a right operand.
pub const RowBuffer = [block_rows * groups.max_width / 2]f32;

/// Rows a multiple of 1 KiB apart would share a few sets of the cache.
fn spreadPitch(width: usize) usize {
    return simd.padded(width) + @as(usize, if (simd.padded(width) % 256 == 0) 16 else 0);
}

pub const Products = struct {
    engine: Engine,
    /// The scale's two factors: for the queries, and for their products with the keys.
    early_scale: f32,
    late_scale: f32,

    pub fn of(job: *const Job, work: *const kernel.Attention) Products {
        const engine: Engine = .of(job.host.level, .of(work.q.dtype), .of(work.k.dtype));
        // Any other factor than a power of two would round the queries a second time.
        const is_early = engine.is(.floats) or @as(u32, @bitCast(work.scale)) << 9 == 0;
        return .{
            .engine = engine,
            .early_scale = if (is_early) work.scale else 1,
            .late_scale = if (is_early) 1 else work.scale,
        };
    }

    /// Before a thread's first product.
    pub inline fn begin(products: Products) void {
        if (products.engine.is(.tiles)) amx.configure();
    }

    pub inline fn end(products: Products) void {
        if (products.engine.is(.tiles)) amx.release();
    }

    /// A tile's keys or values, a row for each.
    pub fn keyRows(products: Products, matrix: micro.Matrix, keys: usize, width: usize, buffer: *Buffer) micro.Left {
        if (!products.engine.is(.floats)) return products.packedLeft(matrix, keys, width, buffer);
        if (matrix.elements.direct()) |data| if (@abs(matrix.row_stride) % 256 != 0) {
            return .{ .data = data, .row_stride = matrix.row_stride, .depth_stride = 1 };
        };
        matrix.copyInto(buffer, spreadPitch(width), keys, width);
        return .{ .data = buffer, .row_stride = signed(spreadPitch(width)), .depth_stride = 1 };
    }

    /// The same, a column for each. `rows` is what `keyRows` gave, if it is still there.
    pub fn keyColumns(
        products: Products,
        matrix: micro.Matrix,
        keys: usize,
        width: usize,
        rows: ?micro.Left,
        buffer: *Buffer,
    ) micro.Left {
        if (products.engine.is(.tiles)) return products.packedLeft(matrix.transposed(), width, keys, buffer);
        if (products.engine.is(.pairs)) {
            pairs.packRight(buffer, matrix, products.depthOf(keys), width, simd.padded(width));
            return .{ .data = buffer, .row_stride = 1, .depth_stride = signed(simd.padded(width)) };
        }
        const left = rows orelse products.keyRows(matrix, keys, width, buffer);
        return .{ .data = left.data, .row_stride = 1, .depth_stride = left.row_stride };
    }

    /// A tile's lines, as rows.
    pub fn lines(products: Products, data: [*]const f32, keys: usize, rows: usize, buffer: *Buffer) micro.Left {
        if (products.engine.is(.floats)) return .{ .data = data, .row_stride = block_rows, .depth_stride = 1 };
        const matrix: micro.Matrix = .{ .elements = .of(data), .row_stride = block_rows, .column_stride = 1 };
        return products.packedLeft(matrix, keys, rows, buffer);
    }

    fn packedLeft(products: Products, matrix: micro.Matrix, rows: usize, terms: usize, buffer: *Buffer) micro.Left {
        const depth = products.depthOf(terms);
        pairs.packLeft(.inRows(buffer, simd.padded(depth.words)), matrix, rows, depth);
        return .{ .data = buffer, .row_stride = signed(simd.padded(depth.words)), .depth_stride = 1 };
    }

    /// Of `terms` rows, `pitch` apart.
    pub fn right(
        products: Products,
        data: [*]const f32,
        pitch: usize,
        terms: usize,
        columns: usize,
        buffer: [*]f32,
    ) micro.Right {
        if (products.engine.is(.floats)) return .rowMajor(data, signed(pitch));
        const depth = products.depthOf(terms);
        const width = products.engine.panelWidth(columns);
        pairs.roundRight(buffer, data, pitch, depth, columns, width);
        return micro.panelsAt(buffer, depth.words, width);
    }

    fn depthOf(products: Products, terms: usize) pairs.Depth {
        return .{ .terms = terms, .words = products.engine.words(terms) };
    }

    /// The depth is in terms.
    pub fn multiply(products: Products, size: micro.Size, a: micro.Left, b: micro.Right, out: micro.Out) void {
        var nothing: micro.Ahead = .{ .address = @intFromPtr(b.data) };
        var in_words = size;
        in_words.depth = products.engine.words(size.depth);
        products.engine.multiply(in_words, a, b, out, &nothing);
    }
};
