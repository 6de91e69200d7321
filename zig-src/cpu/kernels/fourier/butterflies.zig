//! Forward transforms of one sequence in each lane, by Stockham's passes between two buffers. Every lane takes the same
//! twiddle, so nothing is shuffled, and the results come out in order.

const std = @import("std");
const simd = @import("../simd.zig");
const F = simd.F;

/// A butterfly of p points takes p * p steps. Beyond this, a convolution is quicker.
pub const largest_radix = 61;

pub const Complex = struct {
    re: F,
    im: F,

    pub const zero: Complex = .{ .re = simd.zero, .im = simd.zero };

    pub inline fn of(root: Root) Complex {
        return .{ .re = simd.splat(root[0]), .im = simd.splat(root[1]) };
    }

    pub inline fn add(a: Complex, b: Complex) Complex {
        return .{ .re = a.re + b.re, .im = a.im + b.im };
    }

    pub inline fn sub(a: Complex, b: Complex) Complex {
        return .{ .re = a.re - b.re, .im = a.im - b.im };
    }

    pub inline fn mul(a: Complex, b: Complex) Complex {
        return .{ .re = simd.mulAdd(a.re, b.re, -(a.im * b.im)), .im = simd.mulAdd(a.re, b.im, a.im * b.re) };
    }

    inline fn addScaled(a: Complex, factor: f32, b: Complex) Complex {
        const all = simd.splat(factor);
        return .{ .re = simd.mulAdd(all, b.re, a.re), .im = simd.mulAdd(all, b.im, a.im) };
    }

    pub inline fn conjugate(a: Complex) Complex {
        return .{ .re = a.re, .im = -a.im };
    }

    /// Times -i.
    pub inline fn turned(a: Complex) Complex {
        return .{ .re = a.im, .im = -a.re };
    }
};

pub const Root = [2]f32;

/// Roots of unity are stepped through in f64, where the drift stays far below f32's precision.
pub fn rootAt(numerator: u64, denominator: u64) [2]f64 {
    const turns = @as(f64, @floatFromInt(numerator % denominator)) / @as(f64, @floatFromInt(denominator));
    return .{ @cos(std.math.tau * turns), -@sin(std.math.tau * turns) };
}

pub inline fn times(a: anytype, b: @TypeOf(a)) @TypeOf(a) {
    return .{ a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0] };
}

/// Element k becomes exp(-2 pi i k / len).
pub fn fillRoots(roots: []Root) void {
    const step = rootAt(1, roots.len);
    var root: [2]f64 = .{ 1, 0 };
    for (0..roots.len / 2 + 1) |k| {
        inline for (&roots[k], root) |*part, exact| part.* = if (@abs(exact) < 1e-11) 0 else @floatCast(exact);
        if (k > 0) roots[roots.len - k] = .{ roots[k][0], -roots[k][1] };
        root = times(root, step);
    }
}

/// That of the first pass, or null if the length has no small factor.
fn radixOf(length: usize) ?usize {
    if (length % 8 == 0 and length % 32 != 16) return 8;
    if (length % 4 == 0) return 4;
    for (2..largest_radix + 1) |radix| if (length % radix == 0) return radix;
    return null;
}

pub fn hasSmallFactors(length: usize) bool {
    var rest = length;
    while (rest > 1) rest /= radixOf(rest) orelse return false;
    return true;
}

/// Returns whichever buffer holds the result. The count of `roots` is a multiple of the length.
pub fn transform(length: usize, roots: []const Root, values: [*]Complex, spare: [*]Complex) [*]Complex {
    var pass: Pass = .{ .from = values, .to = spare, .roots = roots, .length = length, .run = 1 };
    while (pass.length > 1) {
        const radix = radixOf(pass.length).?;
        switch (radix) {
            inline 2, 3, 4, 5, 8 => |known| pass.ofRadix(known),
            else => pass.ofPrime(radix),
        }
        std.mem.swap([*]Complex, &pass.from, &pass.to);
        pass.length /= radix;
        pass.run *= radix;
    }
    return pass.from;
}

/// Splits `run` interleaved transforms of this length into shorter ones.
const Pass = struct {
    from: [*]Complex,
    to: [*]Complex,
    roots: []const Root,
    length: usize,
    run: usize,

    noinline fn ofRadix(pass: Pass, comptime radix: usize) void {
        const groups, const step = .{ pass.length / radix, pass.roots.len / pass.length };
        for (0..groups) |group| for (0..pass.run) |i| {
            var points: [radix]Complex = undefined;
            inline for (&points, 0..) |*point, j| point.* = pass.from[i + pass.run * (group + j * groups)];
            inline for (butterfly(radix, points), 0..) |point, j| {
                const result = if (j == 0 or group == 0) point else point.mul(.of(pass.roots[j * group * step]));
                pass.to[i + pass.run * (radix * group + j)] = result;
            }
        };
    }

    /// Folds mirrored points into sums and differences where they lie, which halves the products.
    noinline fn ofPrime(pass: Pass, radix: usize) void {
        const groups, const step = .{ pass.length / radix, pass.roots.len / pass.length };
        const apart = pass.run * groups;
        for (0..groups) |group| for (0..pass.run) |i| {
            const from, const to = .{ pass.from + i + pass.run * group, pass.to + i + pass.run * radix * group };
            var sum = from[0];
            for (1..radix / 2 + 1) |j| {
                const a, const b = .{ from[j * apart], from[(radix - j) * apart] };
                from[j * apart], from[(radix - j) * apart] = .{ a.add(b), b.sub(a).turned() };
                sum = sum.add(a.add(b));
            }
            to[0] = sum;
            for (1..radix / 2 + 1) |k| {
                var even: Complex, var odd: Complex, var turn: usize = .{ from[0], .zero, 0 };
                for (1..radix / 2 + 1) |j| {
                    turn = if (turn + k >= radix) turn + k - radix else turn + k;
                    const root = pass.roots[turn * groups * step];
                    even = even.addScaled(root[0], from[j * apart]);
                    odd = odd.addScaled(root[1], from[(radix - j) * apart]);
                }
                to[k * pass.run] = even.add(odd).mul(.of(pass.roots[k * group * step]));
                to[(radix - k) * pass.run] = even.sub(odd).mul(.of(pass.roots[(radix - k) * group * step]));
            }
        };
    }
};

inline fn butterfly(comptime radix: usize, x: [radix]Complex) [radix]Complex {
    @setEvalBranchQuota(20_000);
    if (radix == 1) return x;
    var y: [radix]Complex = undefined;
    const half = radix / 2;
    if (radix % 2 == 0) {
        var evens: [half]Complex = undefined;
        var odds: [half]Complex = undefined;
        inline for (0..half) |j| evens[j], odds[j] = .{ x[2 * j], x[2 * j + 1] };
        inline for (butterfly(half, evens), butterfly(half, odds), 0..) |even, odd, k| {
            const root = comptime rootAt(k, radix);
            const twiddle: Complex = .of(.{ @floatCast(root[0]), @floatCast(root[1]) });
            const twiddled = if (k == 0) odd else if (4 * k == radix) odd.turned() else odd.mul(twiddle);
            y[k], y[k + half] = .{ even.add(twiddled), even.sub(twiddled) };
        }
        return y;
    }
    y[0] = x[0];
    inline for (1..half + 1) |k| {
        y[0] = y[0].add(x[k].add(x[radix - k]));
        var even: Complex, var odd: Complex = .{ x[0], .zero };
        inline for (1..half + 1) |j| {
            const root = comptime rootAt(j * k, radix);
            even = even.addScaled(@floatCast(root[0]), x[j].add(x[radix - j]));
            odd = odd.addScaled(@floatCast(root[1]), x[radix - j].sub(x[j]).turned());
        }
        y[k], y[radix - k] = .{ even.add(odd), even.sub(odd) };
    }
    return y;
}
