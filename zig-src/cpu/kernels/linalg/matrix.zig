//! Views of matrices, and the arithmetic on them from which every factorisation is built.
//!
//! All of it is in f64. No square of an f32 overflows or vanishes there, so nothing needs scaling, and a matrix that is
//! singular can be told from one that is only ill-conditioned. Each element is summed in an order that depends on the
//! shapes alone.

const std = @import("std");
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");

pub const lanes = simd.lanes / 2;
pub const D = @Vector(lanes, f64);

pub fn View(comptime T: type) type {
    return struct {
        data: [*]T,
        rows: usize,
        columns: usize,
        down: usize,
        across: usize = 1,

        pub inline fn at(view: @This(), row: usize, column: usize) *T {
            return &view.data[row * view.down + column * view.across];
        }

        /// A row from a column on, where `across` is 1.
        pub inline fn line(view: @This(), row: usize, from: usize) []T {
            return view.data[row * view.down ..][from..view.columns];
        }

        pub inline fn part(view: @This(), row: usize, column: usize, rows: usize, columns: usize) @This() {
            const data = view.data + row * view.down + column * view.across;
            return .{ .data = data, .rows = rows, .columns = columns, .down = view.down, .across = view.across };
        }

        /// All that lies below and to the right of an element, with it.
        pub inline fn corner(view: @This(), row: usize, column: usize) @This() {
            return view.part(row, column, view.rows - row, view.columns - column);
        }

        pub inline fn band(view: @This(), row: usize, rows: usize) @This() {
            return view.part(row, 0, rows, view.columns);
        }

        pub inline fn transposed(view: @This()) @This() {
            return .{
                .data = view.data,
                .rows = view.columns,
                .columns = view.rows,
                .down = view.across,
                .across = view.down,
            };
        }
    };
}

pub const Matrix = View(f64);

/// The memory and the threads for one matrix of a batch. It is passed by value, so a callee's memory is free again
/// when it returns.
pub const Space = struct {
    job: *const Job,
    /// Set where threads share the batch instead.
    worker: ?*Worker,
    free: []f64,

    /// A row has a spare vector, which lets its tail be rewritten whole. An odd count of cache lines spreads a column
    /// over the cache's sets.
    fn pitch(columns: usize) usize {
        return (simd.divCeil(columns + 7, 8) | 1) * 8;
    }

    pub fn sizeOf(rows: usize, columns: usize) usize {
        return rows * pitch(columns);
    }

    pub fn matrix(space: *Space, rows: usize, columns: usize) Matrix {
        const data = space.free[0..sizeOf(rows, columns)];
        space.free = space.free[data.len..];
        return .{ .data = data.ptr, .rows = rows, .columns = columns, .down = pitch(columns) };
    }

    pub fn zeros(space: *Space, rows: usize, columns: usize) Matrix {
        const made = space.matrix(rows, columns);
        @memset(made.data[0 .. rows * made.down], 0);
        return made;
    }

    pub fn identity(space: *Space, rows: usize, columns: usize) Matrix {
        const made = space.zeros(rows, columns);
        for (0..@min(rows, columns)) |i| made.at(i, i).* = 1;
        return made;
    }

    pub fn copyOf(space: *Space, source: anytype) Matrix {
        const made = space.matrix(source.rows, source.columns);
        copy(made, source);
        return made;
    }

    /// `T` is 8 bytes wide.
    pub fn vector(space: *Space, comptime T: type, count: usize) []T {
        return @ptrCast(space.matrix(1, count).line(0, 0));
    }

    /// Calls `task(context, index, worker)` for every index below `count`.
    pub fn share(space: Space, count: usize, multiplications: usize, context: anytype, comptime task: anytype) void {
        if (space.worker == null and multiplications >= 1 << 18) return space.job.parallel(count, context, task);
        const worker: *Worker = space.worker orelse @ptrCast(@alignCast(space.job.host.workspace));
        for (0..count) |index| task(context, index, worker);
    }
};

pub fn copy(to: anytype, from: anytype) void {
    if (to.across == 1 and from.across == 1) {
        for (0..to.rows) |row| for (to.line(row, 0), from.line(row, 0)) |*x, y| {
            x.* = @floatCast(y);
        };
        return;
    }
    // Few enough lines at a time that they stay in the cache, even if all fall in one set.
    const side = 8;
    for (0..simd.divCeil(to.rows, 8 * side)) |down| for (0..simd.divCeil(to.columns, side)) |across| {
        for (down * 8 * side..@min(to.rows, (down + 1) * 8 * side)) |row| {
            for (across * side..@min(to.columns, (across + 1) * side)) |column| {
                to.at(row, column).* = @floatCast(from.at(row, column).*);
            }
        }
    };
}

pub inline fn splat(value: f64) D {
    return @splat(value);
}

pub inline fn load(from: [*]const f64) D {
    return @as(*align(1) const D, @ptrCast(from)).*;
}

pub inline fn store(to: [*]f64, value: D) void {
    @as(*align(1) D, @ptrCast(to)).* = value;
}

/// The first `count` lanes of `value`, and `rest` in the others.
pub inline fn keepFirst(value: D, count: usize, rest: D) D {
    const is_kept = std.simd.iota(i64, lanes) < @as(@Vector(lanes, i64), @splat(@intCast(count)));
    return @select(f64, is_kept, value, rest);
}

pub inline fn total(value: D) f64 {
    var parts: [lanes]f64 = value;
    comptime var half = lanes / 2;
    inline while (half > 0) : (half /= 2) {
        inline for (0..half) |i| parts[i] += parts[i + half];
    }
    return parts[0];
}

pub fn dot(x: []const f64, y: []const f64) f64 {
    var sums: [4]D = @splat(splat(0));
    var i: usize = 0;
    while (i + 4 * lanes <= x.len) : (i += 4 * lanes) {
        inline for (&sums, 0..) |*sum, j| {
            sum.* = simd.mulAdd(load(x.ptr + i + j * lanes), load(y.ptr + i + j * lanes), sum.*);
        }
    }
    while (i < x.len) : (i += lanes) sums[0] += keepFirst(load(x.ptr + i) * load(y.ptr + i), x.len - i, splat(0));
    return total((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

/// y += factor * x.
pub inline fn addScaled(y: []f64, factor: f64, x: []const f64) void {
    var i: usize = 0;
    while (i + lanes <= y.len) : (i += lanes) {
        store(y.ptr + i, simd.mulAdd(splat(factor), load(x.ptr + i), load(y.ptr + i)));
    }
    if (i == y.len) return;
    const old = load(y.ptr + i);
    store(y.ptr + i, keepFirst(simd.mulAdd(splat(factor), load(x.ptr + i), old), y.len - i, old));
}

pub fn scale(x: []f64, factor: f64) void {
    var i: usize = 0;
    while (i < x.len) : (i += lanes) {
        const old = load(x.ptr + i);
        store(x.ptr + i, keepFirst(old * splat(factor), x.len - i, old));
    }
}

/// The place of the first of the largest magnitudes.
pub fn largest(x: []const f64) usize {
    var found: usize = 0;
    var most = @abs(x[0]);
    for (x, 0..) |value, i| if (@abs(value) > most) {
        @branchHint(.unlikely);
        found, most = .{ i, @abs(value) };
    };
    return found;
}

/// Where a recursive algorithm cuts `count` rows or columns, so that its leaves are whole.
pub fn halfOf(count: usize, leaf: usize) usize {
    return simd.roundUp(count / 2, leaf);
}
