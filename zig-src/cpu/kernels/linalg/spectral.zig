//! Eigenvalues of symmetric matrices, by reduction to a tridiagonal one and implicit QL steps, and the SVD from them.

const std = @import("std");
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const householder = @import("householder.zig");
const matrices = @import("matrix.zig");
const product = @import("product.zig");
const D = matrices.D;
const Matrix = matrices.Matrix;
const Space = matrices.Space;
const lanes = matrices.lanes;
const load = matrices.load;
const splat = matrices.splat;
const store = matrices.store;

/// Values in no order, each with a row of `vectors` whose largest element is positive.
pub const Eigen = struct {
    values: []f64,
    vectors: Matrix,

    pub fn spaceFor(n: usize) usize {
        return Space.sizeOf(n + 8 + 2 * Rotations.most_sweeps, n) + householder.Reflections.spaceFor(n);
    }

    /// Reads the upper triangle of `a`, which must be finite, and overwrites it all.
    pub fn of(space: *Space, a: Matrix) Eigen {
        const n = a.rows;
        const values, const vectors = .{ space.vector(f64, n), space.identity(n, n) };
        var rest = space.*;
        const beside = rest.vector(f64, n);
        tridiagonalize(&rest, a, values, beside).expand(rest, vectors.corner(1, 1));
        var rotations: Rotations = .{ .vectors = vectors, .sines = rest.matrix(2 * Rotations.most_sweeps, n) };
        diagonalize(rest, values, beside, &rotations);
        for (0..n) |i| {
            const vector = vectors.line(i, 0);
            if (vector[matrices.largest(vector)] < 0) matrices.scale(vector, -1);
        }
        return .{ .values = values, .vectors = vectors };
    }
};

/// The places of the values, from the least to the greatest.
pub fn ascending(space: *Space, values: []const f64) []u64 {
    const order = space.vector(u64, values.len);
    for (order, 0..) |*place, i| place.* = i;
    std.sort.heap(u64, order, values, struct {
        fn isBefore(keys: []const f64, a: u64, b: u64) bool {
            return keys[a] < keys[b] or (keys[a] == keys[b] and a < b);
        }
    }.isBefore);
    return order;
}

/// Each step subtracts v * w' + w * v' from what is left. That is put off until the next step multiplies the matrix by
/// its own v, so that a step passes over the triangle once.
fn tridiagonalize(space: *Space, a: Matrix, diagonal: []f64, beside: []f64) householder.Reflections {
    const n = a.rows;
    const weights, const work = .{ space.vector(f64, n - 1), space.zeros(4, n) };
    var v, var w, var next_v, var next_w = .{ work.line(0, 0), work.line(1, 0), work.line(2, 0), work.line(3, 0) };
    for (0..n) |row| @memset(a.data[row * a.down ..][n..a.down], 0);
    for (0..n) |k| {
        matrices.addScaled(a.line(k, k), -v[k], w[k..]);
        matrices.addScaled(a.line(k, k), -w[k], v[k..]);
        diagonal[k] = a.at(k, k).*;
        if (k + 1 == n) break;
        const made = householder.makeReflection(a.line(k, k + 1));
        beside[k], weights[k] = .{ made.head, made.weight };
        @memset(a.line(k, 0)[0 .. k + 1], 0);
        @memcpy(next_v, a.line(k, 0));
        @memset(next_w, 0);
        for (k + 1..n) |row| updateAndMultiply(a.line(row, 0), row, v, w, next_v, next_w);
        matrices.scale(next_w, made.weight);
        matrices.addScaled(next_w, -0.5 * made.weight * matrices.dot(next_w, next_v), next_v);
        std.mem.swap([]f64, &v, &next_v);
        std.mem.swap([]f64, &w, &next_w);
    }
    beside[n - 1] = 0;
    return .{ .vectors = a.part(0, 1, n - 1, n - 1), .weights = weights };
}

/// Updates a row from its diagonal on, and adds to `y` what it and its mirror image give times `x`. All end in zeros.
inline fn updateAndMultiply(line: []f64, row: usize, v: []f64, w: []f64, x: []f64, y: []f64) void {
    const own_v, const own_w, const own_x = .{ splat(-v[row]), splat(-w[row]), splat(x[row]) };
    var sum = splat(0);
    var i = row / lanes * lanes;
    inline for (.{ true, false }) |has_diagonal| {
        const end = if (has_diagonal) i + lanes else line.len;
        while (i < end) : (i += lanes) {
            var new = simd.mulAdd(own_v, load(w.ptr + i), simd.mulAdd(own_w, load(v.ptr + i), load(line.ptr + i)));
            if (has_diagonal) new = matrices.keepFirst(splat(0), row - i, new);
            store(line.ptr + i, new);
            store(y.ptr + i, simd.mulAdd(new, own_x, load(y.ptr + i)));
            if (has_diagonal) new = matrices.keepFirst(splat(0), row + 1 - i, new);
            sum = simd.mulAdd(new, load(x.ptr + i), sum);
        }
    }
    y[row] += matrices.total(sum);
}

/// Chases the elements beside the diagonal to nothing, with Wilkinson's shifts, which always converge.
fn diagonalize(space: Space, d: []f64, e: []f64, rotations: *Rotations) void {
    var norm: f64 = 0;
    for (d, e) |on, off| norm = @max(norm, @abs(on) + @abs(off));
    const negligible = norm * std.math.floatEps(f64);
    var first: usize = 0;
    while (first < d.len) {
        var last = first;
        while (@abs(e[last]) > negligible) last += 1;
        if (last == first) {
            first += 1;
            continue;
        }
        const cosines, const sines = rotations.add(space, first, last);
        const gap = (d[first + 1] - d[first]) / (2 * e[first]);
        var g = d[last] - d[first] + e[first] / (gap + std.math.copysign(@sqrt(gap * gap + 1), gap));
        var s: f64, var c: f64, var moved: f64 = .{ 1, 1, 0 };
        var i = last;
        while (i > first) {
            i -= 1;
            const bulge, const b = .{ s * e[i], c * e[i] };
            const length = @sqrt(bulge * bulge + g * g);
            e[i + 1] = length;
            s, c = if (length == 0) .{ 0, 1 } else .{ bulge / length, g / length };
            g = d[i + 1] - moved;
            const r = (d[i] - g) * s + 2 * c * b;
            moved = s * r;
            d[i + 1] = g + moved;
            g = c * r - b;
            cosines[i], sines[i] = .{ c, s };
        }
        d[first] -= moved;
        e[first], e[last] = .{ g, 0 };
    }
    rotations.flush(space);
}

/// Sweeps of rotations of neighbouring rows. They are saved up, and applied to one strip of columns at a time, which
/// stays in the cache through all of them.
const Rotations = struct {
    vectors: Matrix,
    /// A row of cosines and a row of sines for each sweep.
    sines: Matrix,
    ranges: [most_sweeps][2]usize = undefined,
    count: usize = 0,

    const most_sweeps = 48;
    const strip_vectors = 4;

    fn add(rotations: *Rotations, space: Space, first: usize, last: usize) [2][]f64 {
        if (rotations.count == most_sweeps) rotations.flush(space);
        const sweep = rotations.count;
        rotations.ranges[sweep] = .{ first, last };
        rotations.count += 1;
        return .{ rotations.sines.line(2 * sweep, 0), rotations.sines.line(2 * sweep + 1, 0) };
    }

    fn flush(rotations: *Rotations, space: Space) void {
        const n = rotations.vectors.rows;
        space.share(simd.divCeil(n, strip_vectors * lanes), rotations.count * n * n, rotations, strip);
        rotations.count = 0;
    }

    fn strip(rotations: *Rotations, index: usize, _: *Worker) void {
        const columns = rotations.vectors.corner(0, index * strip_vectors * lanes);
        switch (@as(usize, @min(strip_vectors, simd.divCeil(columns.columns, lanes)))) {
            inline 1...strip_vectors => |vectors| for (rotations.ranges[0..rotations.count], 0..) |range, sweep| {
                rotate(vectors, columns, range, rotations.sines.band(2 * sweep, 2));
            },
            else => unreachable,
        }
    }

    inline fn rotate(comptime vectors: usize, z: Matrix, range: [2]usize, sines: Matrix) void {
        var i = range[1];
        var carried: [vectors]D = undefined;
        inline for (&carried, 0..) |*lower, j| lower.* = load(z.data + i * z.down + j * lanes);
        while (i > range[0]) {
            i -= 1;
            const c, const s = .{ splat(sines.line(0, 0)[i]), splat(sines.line(1, 0)[i]) };
            inline for (&carried, 0..) |*lower, j| {
                const at = z.data + i * z.down + j * lanes;
                const upper = load(at);
                store(at + z.down, simd.mulAdd(c, lower.*, s * upper));
                lower.* = simd.mulAdd(-s, lower.*, c * upper);
            }
        }
        inline for (carried, 0..) |lower, j| store(z.data + i * z.down + j * lanes, lower);
    }
};

/// The SVD of a matrix A with at least as many rows as columns. Rows of `left` and `right` are the singular vectors,
/// and the values fall but for rounding.
///
/// V is the eigenvectors of A' * A. Squaring costs half of f64's digits, which leaves more than f32 has. A * V then has
/// orthogonal columns, and its QR gives a U that is orthogonal whatever the rank, with the values on R's diagonal.
pub const Svd = struct {
    left: Matrix,
    values: []f64,
    right: Matrix,

    pub fn spaceFor(rows: usize, columns: usize) usize {
        return Space.sizeOf(columns + 2, columns) + Eigen.spaceFor(columns) + Space.sizeOf(columns, rows) +
            householder.Qr.spaceFor(rows, columns);
    }

    /// Of the matrix that has these columns, which must be finite, and are overwritten.
    pub fn of(space: *Space, columns: Matrix) Svd {
        const n = columns.rows;
        const right = space.zeros(n, n);
        product.addGram(space.*, right, 1, columns);
        const eigen: Eigen = .of(space, right);
        matrices.scale(eigen.values, -1);
        for (ascending(space, eigen.values), 0..) |place, i| @memcpy(right.line(i, 0), eigen.vectors.line(place, 0));
        const scaled = space.zeros(n, columns.columns);
        product.addProduct(space.*, scaled, 1, right, columns);
        const qr: householder.Qr = .of(space, scaled);
        const left = columns;
        for (0..n) |i| {
            @memset(left.line(i, 0), 0);
            left.at(i, i).* = if (qr.r.at(i, i).* < 0) -1 else 1;
            eigen.values[i] = @abs(qr.r.at(i, i).*);
        }
        qr.q.expand(space.*, left);
        return .{ .left = left, .values = eigen.values, .right = right };
    }
};
