//! Chooses the scale and the minimum that give a group of weights the least squared error. Each lane has a group of
//! its own, and nothing is fused or summed across lanes, so every instruction set chooses the same.

const std = @import("std");
const Block = @import("../../../graph/formats.zig").Block;
const simd = @import("../simd.zig");
const F = simd.F;
const select = simd.select;
const splat = simd.splat;
const zero = simd.zero;

/// The values that a format's quants stand for.
pub const Grid = struct {
    least: f32,
    most: f32,
    /// In rising order, unless they are all the integers.
    levels: ?[16]f32 = null,

    pub fn of(block: Block) Grid {
        const least, const most = block.quants.range();
        const listed = block.levels orelse return .{ .least = @floatFromInt(least), .most = @floatFromInt(most) };
        var levels: [16]f32 = undefined;
        for (&levels, listed) |*level, value| level.* = value;
        std.sort.insertion(f32, &levels, {}, std.sort.asc(f32));
        return .{ .least = levels[0], .most = levels[15], .levels = levels };
    }

    pub inline fn nearest(grid: *const Grid, value: F) F {
        const levels = if (grid.levels) |*listed| listed else return rounded(value, grid.least, grid.most);
        var found = splat(levels[0]);
        inline for (1..16) |i| {
            found = select(value + value > splat(levels[i - 1] + levels[i]), splat(levels[i]), found);
        }
        return found;
    }
};

/// The nearest integer within the bounds, and `least` for NaN.
pub inline fn rounded(value: F, least: f32, most: f32) F {
    const no_fraction = splat(0x1.8p23);
    return simd.smaller(simd.larger(value, splat(least)), splat(most)) + no_fraction - no_fraction;
}

pub inline fn quotientOrZero(a: F, b: F) F {
    return select(b == zero, zero, a / b);
}

/// A weight is `scale * quant - minimum`.
pub const Line = struct {
    scale: F,
    minimum: F = zero,

    fn times(line: Line, factor: F) Line {
        return .{ .scale = line.scale * factor, .minimum = line.minimum * factor };
    }

    pub fn where(line: Line, mask: anytype, other: Line) Line {
        return .{
            .scale = select(mask, line.scale, other.scale),
            .minimum = select(mask, line.minimum, other.minimum),
        };
    }
};

pub const Minimum = enum { none, any, not_negative };

pub const Groups = struct {
    /// In units of a power of two near each group's largest, so that no square overflows or vanishes.
    weights: [32]F,
    count: usize,
    unit: F,
    grid: *const Grid,

    /// The groups lie one after another, and the first `present` are read.
    pub fn load(groups: *Groups, grid: *const Grid, from: [*]const f32, count: usize, present: usize) void {
        groups.grid = grid;
        groups.count = count;
        var first: usize = 0;
        while (first < count) : (first += simd.lanes) {
            const square = groups.weights[first..][0..simd.lanes];
            for (square, 0..) |*row, lane| row.* = if (lane < present) simd.load(from + lane * count + first) else zero;
            simd.transpose(square);
        }
        var largest = splat(0x1p-126);
        for (groups.weights[0..count]) |weight| largest = simd.max(@abs(weight), largest);
        groups.unit = @bitCast(@as(simd.U, @bitCast(largest)) & simd.words(0x7f80_0000));
        for (groups.weights[0..count]) |*weight| weight.* /= groups.unit;
    }

    pub fn areFinite(groups: *const Groups) @Vector(simd.lanes, bool) {
        return groups.unit < splat(simd.infinity);
    }

    pub fn quants(groups: *const Groups, line: Line, into: []F) void {
        const own = line.times(splat(1) / groups.unit);
        const inverse = quotientOrZero(splat(1), own.scale);
        for (into, groups.weights[0..groups.count]) |*quant, x| {
            quant.* = groups.grid.nearest((x + own.minimum) * inverse);
        }
    }

    /// In the square of each group's unit.
    pub fn squaredError(groups: *const Groups, line: Line) F {
        const own = line.times(splat(1) / groups.unit);
        const inverse = quotientOrZero(splat(1), own.scale);
        var total = zero;
        for (groups.weights[0..groups.count]) |x| {
            const miss = x + own.minimum - own.scale * groups.grid.nearest((x + own.minimum) * inverse);
            total += miss * miss;
        }
        return total;
    }

    /// Tries lines that put the extreme weights at, a little within and a little beyond the ends of the grid, each
    /// refitted by least squares to the quants that it gives. Returns the best, and the plainest.
    pub fn lines(groups: *const Groups, minimum: Minimum) [2]Line {
        var low = groups.weights[0];
        var high = low;
        for (groups.weights[1..groups.count]) |x| {
            low = simd.smaller(x, low);
            high = simd.larger(x, high);
        }
        if (minimum == .not_negative) low = simd.smaller(low, zero);
        const grid = groups.grid;
        // A step of the grid, but near its ends a grid of levels is coarser.
        const step = if (grid.levels != null) (grid.most - grid.least) / 16 else 1;
        var search: Search = .{ .groups = groups, .minimum = minimum };
        var plain: Line = .{ .scale = (high - low) / splat(grid.most), .minimum = -low };
        if (minimum == .none) {
            const extreme = select(high > -low, high, low);
            search.attempt(.{ .scale = extreme / splat(grid.least) });
            plain = search.best;
            for (stretches[1..]) |stretch| search.attempt(.{ .scale = extreme / splat(grid.least - stretch * step) });
            for (stretches[0..5]) |stretch| search.attempt(.{ .scale = extreme / splat(grid.most + stretch * step) });
        } else for (stretches) |stretch| {
            const scale = (high - low) / splat(grid.most + stretch);
            search.attempt(.{ .scale = scale, .minimum = -low });
            if (stretch != 0) search.attempt(.{ .scale = scale, .minimum = scale * splat(grid.most) - high });
        }
        search.attempt(search.best);
        return .{ search.best.times(groups.unit), plain.times(groups.unit) };
    }
};

/// In steps of the grid. The first wins a tie, so weights that lie on a grid keep it.
const stretches = [_]f32{ 0, 0.3, -0.3, 0.6, -0.6, 0.15, -0.15, 0.45, -0.45, 0.75, -0.75, 0.9, -0.9, 1.2, -1.2 };

const Search = struct {
    groups: *const Groups,
    minimum: Minimum,
    best: Line = .{ .scale = zero },
    least_error: F = splat(simd.infinity),

    fn attempt(search: *Search, line: Line) void {
        const groups = search.groups;
        const inverse = quotientOrZero(splat(1), line.scale);
        // The sums are of the misses, which are small, so that little cancels.
        var sum_q, var sum_qq, var sum_r, var sum_rq, var sum_rr = [_]F{ zero, zero, zero, zero, zero };
        for (groups.weights[0..groups.count]) |x| {
            const quant = groups.grid.nearest((x + line.minimum) * inverse);
            const miss = x + line.minimum - line.scale * quant;
            sum_q += quant;
            sum_qq += quant * quant;
            sum_r += miss;
            sum_rq += miss * quant;
            sum_rr += miss * miss;
        }
        var shift = zero;
        if (search.minimum != .none) {
            const count = splat(@floatFromInt(groups.count));
            shift = quotientOrZero(sum_qq * sum_r - sum_q * sum_rq, count * sum_qq - sum_q * sum_q);
            if (search.minimum == .not_negative) shift = simd.smaller(shift, line.minimum);
            sum_rr += shift * (shift * count - sum_r - sum_r);
            sum_rq -= shift * sum_q;
        }
        const growth = quotientOrZero(sum_rq, sum_qq);
        const remaining = simd.larger(sum_rr - growth * sum_rq, zero);
        const is_better = remaining < search.least_error;
        const refitted: Line = .{ .scale = line.scale + growth, .minimum = line.minimum - shift };
        search.best = refitted.where(is_better, search.best);
        search.least_error = select(is_better, remaining, search.least_error);
    }
};
