//! LU with partial pivoting, and Cholesky. Both halve the matrix again and again, so nearly all the work is products.

const std = @import("std");
const matrices = @import("matrix.zig");
const product = @import("product.zig");
const Matrix = matrices.Matrix;
const Space = matrices.Space;

const leaf = 16;

/// A pivot this small beside the terms that cancelled to make it is rounding noise. Rounding a matrix to f32 leaves
/// pivots thousands of times larger, however ill-conditioned it was.
pub const noise = 0x1p-41;

pub const Lu = struct {
    /// L below the diagonal, and U on and above it.
    factors: Matrix,
    /// Step i exchanged row i with this one.
    swaps: []u64,

    pub fn spaceFor(n: usize) usize {
        return Space.sizeOf(n, n) + Space.sizeOf(leaf + 1, n);
    }

    pub fn of(space: *Space, a: matrices.View(f32)) Lu {
        const lu: Lu = .{ .factors = space.copyOf(a), .swaps = space.vector(u64, a.rows) };
        for (lu.swaps, 0..) |*swap, i| swap.* = i;
        // Exchanging the rows of a triangular matrix would lose its exact pivots, and could make it look singular.
        const is_upper = for (0..a.rows) |row| {
            if (!std.mem.allEqual(f32, a.line(row, 0)[0..row], 0)) break false;
        } else true;
        if (is_upper) return lu;
        const is_lower = for (0..a.rows) |row| {
            if (a.at(row, row).* == 0 or !std.mem.allEqual(f32, a.line(row, 0)[row + 1 ..], 0)) break false;
        } else true;
        if (is_lower) lu.divideByDiagonal() else lu.eliminate(space.*, 0, a.rows);
        return lu;
    }

    fn divideByDiagonal(lu: Lu) void {
        const a = lu.factors;
        for (0..a.rows) |row| for (0..row) |column| {
            a.at(row, column).* /= a.at(column, column).*;
        };
    }

    fn eliminate(lu: Lu, space: Space, first: usize, count: usize) void {
        if (count <= leaf) return lu.eliminatePanel(space, first, count);
        const a, const half = .{ lu.factors, matrices.halfOf(count, leaf) };
        const middle = first + half;
        lu.eliminate(space, first, half);
        const right = a.part(first, middle, half, count - half);
        product.solveTriangle(space, .unit_lower, a.part(first, first, half, half), right);
        const below = a.part(middle, first, a.rows - middle, half);
        product.addProduct(space, a.part(middle, middle, below.rows, right.columns), -1, below, right);
        lu.eliminate(space, middle, count - half);
    }

    /// Works on a copy in which the columns are contiguous.
    fn eliminatePanel(lu: Lu, given: Space, first: usize, count: usize) void {
        var space = given;
        const panel = lu.factors.part(first, first, lu.factors.rows - first, count);
        const columns = space.copyOf(panel.transposed());
        for (0..count) |j| {
            const best = j + matrices.largest(columns.line(j, j));
            lu.swaps[first + j] = first + best;
            for (0..count) |column| std.mem.swap(f64, columns.at(column, j), columns.at(column, best));
            if (count < lu.factors.rows) swapRows(lu.factors, first + j, first + best);
            const pivot, const multipliers = .{ columns.at(j, j).*, columns.line(j, j + 1) };
            if (pivot != 0) matrices.scale(multipliers, 1 / pivot);
            for (j + 1..count) |k| matrices.addScaled(columns.line(k, j + 1), -columns.at(k, j).*, multipliers);
        }
        matrices.copy(panel, columns.transposed());
    }

    pub fn isSingular(lu: Lu) bool {
        const a = lu.factors;
        for (0..a.rows) |k| {
            var cancelled: f64 = 0;
            for (0..k) |j| cancelled += @abs(a.at(k, j).* * a.at(j, k).*);
            if (@abs(a.at(k, k).*) <= noise * cancelled and std.math.isFinite(cancelled)) return true;
        }
        return false;
    }

    /// Moves a singular matrix by a rounding error, to one whose determinant times its inverse is the same adjugate.
    pub fn avoidZeroPivots(lu: Lu) void {
        const a = lu.factors;
        var most: f64 = std.math.floatTrueMin(f32);
        for (0..a.rows) |k| most = @max(most, @abs(a.at(k, k + matrices.largest(a.line(k, k))).*));
        for (0..a.rows) |k| {
            if (a.at(k, k).* == 0) a.at(k, k).* = most * std.math.floatEps(f64);
        }
    }

    /// The exponent is kept apart, since a partial product may overflow where the whole does not.
    pub fn determinant(lu: Lu) f64 {
        var value: f64 = 1;
        var exponent: i32 = 0;
        for (lu.swaps, 0..) |swap, k| {
            value *= if (swap == k) lu.factors.at(k, k).* else -lu.factors.at(k, k).*;
            if (!std.math.isNormal(value) or (@abs(value) > 1e-100 and @abs(value) < 1e100)) continue;
            const parts = std.math.frexp(value);
            value, exponent = .{ parts.significand, exponent + parts.exponent };
        }
        return std.math.ldexp(value, exponent);
    }

    /// Replaces `b` by the solution.
    pub fn solve(lu: Lu, space: Space, b: Matrix) void {
        for (lu.swaps, 0..) |swap, row| swapRows(b, row, @intCast(swap));
        product.solveTriangle(space, .unit_lower, lu.factors, b);
        product.solveTriangle(space, .upper, lu.factors, b);
    }
};

fn swapRows(a: Matrix, one: usize, other: usize) void {
    if (one == other) return;
    for (a.line(one, 0), a.line(other, 0)) |*x, *y| {
        const held = x.*;
        x.* = y.*;
        y.* = held;
    }
}

/// Replaces the upper triangle of `a` by the U for which a = U' * U. A pivot that is not positive leaves 0 or NaN.
pub fn cholesky(space: Space, a: Matrix) void {
    const n = a.rows;
    if (n <= leaf) {
        for (0..n) |k| {
            matrices.scale(a.line(k, k), 1 / @sqrt(a.at(k, k).*));
            for (k + 1..n) |row| matrices.addScaled(a.line(row, row), -a.at(k, row).*, a.line(k, row));
        }
        return;
    }
    const half = matrices.halfOf(n, leaf);
    const first, const right = .{ a.part(0, 0, half, half), a.part(0, half, half, n - half) };
    cholesky(space, first);
    product.solveTriangle(space, .lower, first.transposed(), right);
    product.addGram(space, a.corner(half, half), -1, right.transposed());
    cholesky(space, a.corner(half, half));
}
