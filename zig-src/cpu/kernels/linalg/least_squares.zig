//! The shortest x that brings a * x nearest to b: by QR if `a` has full rank, and otherwise by the SVD.

const std = @import("std");
const householder = @import("householder.zig");
const matrices = @import("matrix.zig");
const product = @import("product.zig");
const Svd = @import("spectral.zig").Svd;
const Matrix = matrices.Matrix;
const Space = matrices.Space;
const Floats = matrices.View(f32);

/// A singular value this far below the largest could have come from rounding the elements to f32.
const rank_tolerance = 2 * std.math.floatEps(f32);

pub fn spaceFor(rows: usize, columns: usize, sides: usize) usize {
    const long, const short = .{ @max(rows, columns), @min(rows, columns) };
    return Space.sizeOf(short + sides, long) + Svd.spaceFor(long, short) + Space.sizeOf(sides, short) +
        Space.sizeOf(short, sides) + Space.sizeOf(short, 1) + householder.Reflections.spaceFor(sides);
}

/// `a` must be finite.
pub fn solve(given: Space, a: Floats, b: Floats, x: Floats) void {
    var space = given;
    const is_tall = a.rows >= a.columns;
    const lines = if (is_tall) a.transposed() else a;
    const short = lines.rows;
    // Each row holds a column of b, and later one of x.
    const sides = space.zeros(b.columns, lines.columns);
    const known, const found = .{ sides.part(0, 0, b.columns, a.rows), sides.part(0, 0, b.columns, a.columns) };
    matrices.copy(known, b.transposed());

    var first_try = space;
    const qr: householder.Qr = .of(&first_try, first_try.copyOf(lines));
    if (hasFullRank(first_try, qr.r)) {
        if (is_tall) qr.q.apply(first_try, sides, false);
        const head = sides.part(0, 0, b.columns, short).transposed();
        const solved = first_try.copyOf(head);
        const triangle = if (is_tall) qr.r else qr.r.transposed();
        product.solveTriangle(first_try, if (is_tall) .upper else .lower, triangle, solved);
        matrices.copy(head, solved);
        if (!is_tall) qr.q.apply(first_try, sides, true);
    } else {
        const svd: Svd = .of(&space, space.copyOf(lines));
        const from, const to = if (is_tall) .{ svd.left, svd.right } else .{ svd.right, svd.left };
        const along = space.zeros(b.columns, short);
        product.addProduct(space, along, 1, known, from.transposed());
        for (svd.values, 0..) |value, i| {
            matrices.scale(to.line(i, 0), if (value > rank_tolerance * svd.values[0]) 1 / value else 0);
        }
        for (0..found.rows) |row| @memset(found.line(row, 0), 0);
        product.addProduct(space, found, 1, along, to);
    }
    matrices.copy(x, found.transposed());
}

/// Estimates the least singular value by a step of inverse iteration. Columns count as if of length 1, so that their
/// units do not matter.
fn hasFullRank(given: Space, r: Matrix) bool {
    var space = given;
    const lengths, const probe = .{ space.vector(f64, r.rows), space.matrix(r.rows, 1) };
    for (lengths, 0..) |*length, i| {
        const column = r.transposed().line(i, 0);
        length.* = @sqrt(matrices.dot(column, column));
        probe.at(i, 0).* = length.* * (@as(f64, @floatFromInt(std.hash.int(@as(u32, @intCast(i + 1))))) - 0x1p31);
    }
    var before: f64, var after: f64 = .{ 0, 0 };
    product.solveTriangle(space, .lower, r.transposed(), probe);
    for (0..r.rows) |i| before += probe.at(i, 0).* * probe.at(i, 0).*;
    product.solveTriangle(space, .upper, r, probe);
    for (lengths, 0..) |length, i| after += (length * probe.at(i, 0).*) * (length * probe.at(i, 0).*);
    return @sqrt(before / after) > rank_tolerance;
}
