//! Products and triangular solves in f64, where the factorisations spend their time.
//!
//! As in gemm/micro.zig, 6 rows by a panel of columns are held in registers, the left operand is read where it lies,
//! and the right one is packed. A task is a block of the result whose packed operand stays in the L2 cache.

const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const matrices = @import("matrix.zig");
const D = matrices.D;
const Matrix = matrices.Matrix;
const Space = matrices.Space;
const lanes = matrices.lanes;
const load = matrices.load;
const splat = matrices.splat;
const store = matrices.store;

const tile_rows = 6;
const panel_vectors = if (simd.isa == .avx512 or simd.isa == .neon) 4 else 2;
const panel_columns = panel_vectors * lanes;
const block_rows = 192;
const block_columns = 128;
const block_depth = 256;

/// c += factor * a * b. The rows of `c` are contiguous.
pub fn addProduct(space: Space, c: Matrix, factor: f64, a: Matrix, b: Matrix) void {
    (Product{ .c = c, .factor = factor, .a = a, .b = b }).run(space);
}

/// c += factor * a * a', on and above the diagonal. What lies below it is left meaningless.
pub fn addGram(space: Space, c: Matrix, factor: f64, a: Matrix) void {
    (Product{ .c = c, .factor = factor, .a = a, .b = a.transposed(), .is_upper = true }).run(space);
}

const Product = struct {
    c: Matrix,
    factor: f64,
    a: Matrix,
    b: Matrix,
    is_upper: bool = false,

    fn run(product: *const Product, space: Space) void {
        const c = product.c;
        const blocks = simd.divCeil(c.rows, block_rows) * simd.divCeil(c.columns, block_columns);
        space.share(blocks, c.rows * c.columns * product.a.columns, product, block);
    }

    fn block(product: *const Product, index: usize, worker: *Worker) void {
        const across = simd.divCeil(product.c.columns, block_columns);
        const top, const left = .{ index / across * block_rows, index % across * block_columns };
        const columns: usize = @min(block_columns, product.c.columns - left);
        const bottom = @min(top + block_rows, if (product.is_upper) left + columns else product.c.rows);
        if (top >= bottom) return;
        const panels: [*]f64 = @ptrCast(&worker.panels);
        var done: usize = 0;
        while (done < product.a.columns) : (done += block_depth) {
            const depth: usize = @min(block_depth, product.a.columns - done);
            pack(panels, product.b.part(done, left, depth, columns));
            var row = top;
            while (row < bottom) : (row += tile_rows) {
                const a = product.a.part(row, done, @min(tile_rows, bottom - row), depth);
                var column: usize = 0;
                while (column < columns) : (column += panel_columns) {
                    const c = product.c.part(row, left + column, a.rows, @min(panel_columns, columns - column));
                    const panel = panels + column * depth;
                    switch (simd.divCeil(c.columns, lanes)) {
                        inline 1...panel_vectors => |vectors| tile(vectors, &c, product.factor, &a, panel),
                        else => unreachable,
                    }
                }
            }
        }
    }
};

fn pack(panels: [*]f64, b: Matrix) void {
    var column: usize = 0;
    while (column < b.columns) : (column += lanes) {
        const to = panels + column / panel_columns * panel_columns * b.rows + column % panel_columns;
        const count = b.columns - column;
        if (b.across == 1) {
            for (0..b.rows) |k| {
                store(to + k * panel_columns, matrices.keepFirst(load(b.line(k, column).ptr), count, splat(0)));
            }
            continue;
        }
        var sources: [lanes][*]const f64 = undefined;
        for (&sources, 0..) |*source, lane| source.* = b.corner(0, column + @min(lane, count - 1)).data;
        for (0..b.rows) |k| {
            inline for (sources, 0..) |source, lane| to[k * panel_columns + lane] = source[k * b.down];
        }
    }
}

/// Rows past the last repeat it, and are not stored.
noinline fn tile(comptime vectors: usize, c: *const Matrix, factor: f64, a: *const Matrix, panel: [*]const f64) void {
    var rows: [tile_rows][*]const f64 = undefined;
    inline for (&rows, 0..) |*row, i| row.* = a.data + @min(i, a.rows - 1) * a.down;
    var sums: [tile_rows][vectors]D = @splat(@splat(splat(0)));
    const step = a.across;
    for (0..a.columns) |k| {
        var right: [vectors]D = undefined;
        inline for (&right, 0..) |*vector, j| vector.* = load(panel + k * panel_columns + j * lanes);
        inline for (&sums, rows) |*row_sums, row| {
            const element = splat(row[k * step]);
            inline for (row_sums, right) |*sum, vector| sum.* = simd.mulAdd(element, vector, sum.*);
        }
    }
    const out = c.*;
    inline for (sums, 0..) |row_sums, i| if (i < out.rows) {
        inline for (row_sums, 0..) |sum, j| {
            const to = out.data + i * out.down + j * lanes;
            const new = simd.mulAdd(splat(factor), sum, load(to));
            store(to, if (j + 1 < vectors) new else matrices.keepFirst(new, out.columns - j * lanes, load(to)));
        }
    };
}

pub const Triangle = enum { lower, unit_lower, upper };

const leaf_rows = 16;

/// Replaces `b` by the x for which t * x = b. Only that triangle of `t` is read.
pub fn solveTriangle(space: Space, triangle: Triangle, t: Matrix, b: Matrix) void {
    const n = t.rows;
    if (n <= leaf_rows) {
        const leaf: Leaf = .{ .triangle = triangle, .t = t, .b = b };
        return space.share(simd.divCeil(b.columns, block_columns), 4 * n * n * b.columns, &leaf, Leaf.substitute);
    }
    const half = matrices.halfOf(n, leaf_rows);
    const starts: [2]usize, const counts: [2]usize =
        if (triangle == .upper) .{ .{ half, 0 }, .{ n - half, half } } else .{ .{ 0, half }, .{ half, n - half } };
    const first, const second = .{ b.band(starts[0], counts[0]), b.band(starts[1], counts[1]) };
    solveTriangle(space, triangle, t.part(starts[0], starts[0], counts[0], counts[0]), first);
    addProduct(space, second, -1, t.part(starts[1], starts[0], counts[1], counts[0]), first);
    solveTriangle(space, triangle, t.part(starts[1], starts[1], counts[1], counts[1]), second);
}

const Leaf = struct {
    triangle: Triangle,
    t: Matrix,
    b: Matrix,

    fn substitute(leaf: *const Leaf, index: usize, _: *Worker) void {
        const t, const left = .{ leaf.t, index * block_columns };
        const b = leaf.b.part(0, left, t.rows, @min(block_columns, leaf.b.columns - left));
        for (0..t.rows) |turn| {
            const row = if (leaf.triangle == .upper) t.rows - 1 - turn else turn;
            if (leaf.triangle != .unit_lower) matrices.scale(b.line(row, 0), 1 / t.at(row, row).*);
            const first, const end = if (leaf.triangle == .upper) .{ 0, row } else .{ row + 1, t.rows };
            for (first..end) |other| matrices.addScaled(b.line(other, 0), -t.at(other, row).*, b.line(row, 0));
        }
    }
};
