//! QR by Householder's reflections, with LAPACK's signs. Matrices are held transposed, so that a column is contiguous.
//! Reflections are applied a block at a time, as I - V' * T * V, which takes three products.

const std = @import("std");
const simd = @import("../simd.zig");
const matrices = @import("matrix.zig");
const product = @import("product.zig");
const Matrix = matrices.Matrix;
const Space = matrices.Space;

const block = 32;

/// Replaces `x` by the v, starting with 1, for which I - weight * v * v' takes it to `head` times the first axis.
pub fn makeReflection(x: []f64) struct { head: f64, weight: f64 } {
    const first, const rest = .{ x[0], matrices.dot(x[1..], x[1..]) };
    x[0] = 1;
    // What is left of a matrix of low rank shrinks at each step, until its squares would lose their digits.
    if (rest < 1e-280) return .{ .head = first, .weight = 0 };
    const head = -std.math.copysign(@sqrt(first * first + rest), first);
    matrices.scale(x[1..], 1 / (first - head));
    return .{ .head = head, .weight = (head - first) / head };
}

/// Q, as a product of reflections.
pub const Reflections = struct {
    /// Row i has zeros before column i.
    vectors: Matrix,
    weights: []f64,

    /// For applying them to this many rows.
    pub fn spaceFor(rows: usize) usize {
        return Space.sizeOf(2 * (rows + block), block);
    }

    /// Multiplies `c` on the right by Q, or by Q'.
    pub fn apply(q: Reflections, space: Space, c: Matrix, is_transposed: bool) void {
        const blocks = simd.divCeil(q.weights.len, block);
        for (0..blocks) |turn| {
            const first = block * if (is_transposed) blocks - 1 - turn else turn;
            q.blockAt(first).applyBlock(space, c.corner(0, first), is_transposed);
        }
    }

    /// Replaces the first rows of an identity by those of Q'. It passes over what is still zero.
    pub fn expand(q: Reflections, space: Space, identity: Matrix) void {
        var first = simd.roundUp(q.weights.len, block);
        while (first > 0) {
            first -= block;
            q.blockAt(first).applyBlock(space, identity.corner(first, first), true);
        }
    }

    fn blockAt(q: Reflections, first: usize) Reflections {
        const count: usize = @min(block, q.weights.len - first);
        return .{ .vectors = q.vectors.corner(first, first).band(0, count), .weights = q.weights[first..][0..count] };
    }

    fn applyOne(q: Reflections, index: usize, c: Matrix) void {
        const v = q.vectors.line(index, index);
        // Whole vectors from the start of the row are quicker than fewer that straddle cache lines.
        const from = index / matrices.lanes * matrices.lanes;
        const padded = (v.ptr - (index - from))[0 .. v.len + index - from];
        for (0..c.rows) |row| {
            const x = c.line(row, from);
            matrices.addScaled(x, -q.weights[index] * matrices.dot(x, padded), padded);
        }
    }

    fn applyBlock(q: Reflections, given: Space, c: Matrix, is_transposed: bool) void {
        const count, const v = .{ q.weights.len, q.vectors };
        if (c.rows < 8 or c.rows * c.columns <= block * block) {
            for (0..count) |turn| q.applyOne(if (is_transposed) count - 1 - turn else turn, c);
            return;
        }
        var space = given;
        const overlaps, const t = .{ space.zeros(count, count), space.zeros(count, count) };
        product.addProduct(space, overlaps, 1, v, v.transposed());
        for (q.weights, 0..) |weight, j| {
            for (0..j) |i| t.at(i, j).* = -weight * matrices.dot(t.line(i, 0)[0..j], overlaps.line(j, 0)[0..j]);
            t.at(j, j).* = weight;
        }
        const along, const weighted = .{ space.zeros(c.rows, count), space.zeros(c.rows, count) };
        product.addProduct(space, along, 1, c, v.transposed());
        product.addProduct(space, weighted, 1, along, if (is_transposed) t.transposed() else t);
        product.addProduct(space, c, -1, weighted, v);
    }
};

pub const Qr = struct {
    q: Reflections,
    r: Matrix,

    pub fn spaceFor(rows: usize, columns: usize) usize {
        const steps = @min(rows, columns);
        return Space.sizeOf(columns + 1, steps) + Reflections.spaceFor(columns);
    }

    /// Of the matrix that has these columns, which it overwrites.
    pub fn of(space: *Space, columns: Matrix) Qr {
        const steps = @min(columns.rows, columns.columns);
        const q: Reflections = .{ .vectors = columns.band(0, steps), .weights = space.vector(f64, steps) };
        const r = space.zeros(columns.rows, steps);
        var first: usize = 0;
        while (first < steps) : (first += block) {
            const end = @min(steps, first + block);
            for (first..end) |j| {
                const above = columns.line(j, 0)[0..j];
                @memcpy(r.line(j, 0)[0..j], above);
                @memset(above, 0);
                const made = makeReflection(columns.line(j, j));
                r.at(j, j).*, q.weights[j] = .{ made.head, made.weight };
                q.applyOne(j, columns.band(j + 1, end - j - 1));
            }
            if (end < columns.rows) q.blockAt(first).applyBlock(space.*, columns.corner(end, first), false);
        }
        matrices.copy(r.corner(steps, 0), columns.part(steps, 0, columns.rows - steps, steps));
        return .{ .q = q, .r = r.transposed() };
    }

    /// The columns of Q, as rows.
    pub fn basis(qr: Qr, space: *Space) Matrix {
        const rows = space.identity(qr.q.vectors.rows, qr.q.vectors.columns);
        qr.q.expand(space.*, rows);
        return rows;
    }
};
