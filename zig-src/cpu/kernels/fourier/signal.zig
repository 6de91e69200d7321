//! A row of a transform's operand or result, read and written as vectors of complex numbers.

const std = @import("std");
const simd = @import("../simd.zig");
const Complex = @import("butterflies.zig").Complex;
const lanes = simd.lanes;

pub const Signal = struct {
    data: [*]f32,
    /// Beyond it, zeros are read and nothing is written.
    count: usize,
    is_real: bool = false,
    /// Of the real and the imaginary parts. An inverse is a forward transform between two conjugations.
    factors: [2]f32 = .{ 1, 1 },
    /// Multiplies each element as it is read or written.
    weights: ?[*]f32 = null,
    /// It is half of the spectrum of a real signal of this length, and stands for the other half too.
    mirrored: ?usize = null,

    pub fn floats(signal: Signal) usize {
        return if (signal.is_real) signal.count else 2 * signal.count;
    }

    pub inline fn row(signal: Signal, index: usize) Signal {
        var moved = signal;
        moved.data += index * signal.floats();
        return moved;
    }

    pub inline fn read(signal: Signal, at: usize) Complex {
        if (at >= signal.count) return .zero;
        const left = signal.count - at;
        var x: Complex = .zero;
        if (signal.is_real) x.re = simd.load(signal.data + at) else x = pairs(signal.data + 2 * at, left);
        x = .{ .re = x.re * simd.splat(signal.factors[0]), .im = x.im * simd.splat(signal.factors[1]) };
        if (signal.mirrored) |length| {
            const places = simd.iota + simd.ints(@intCast(at));
            const is_own_mirror = (places == simd.ints(0)) | (places == simd.ints(@intCast(length)) - places);
            x.re = simd.select(is_own_mirror, x.re, x.re + x.re);
            x.im = simd.select(is_own_mirror, simd.zero, x.im + x.im);
        }
        if (signal.weights) |weights| x = x.mul(pairs(weights + 2 * at, left));
        return .{ .re = simd.keepFirst(x.re, left, simd.zero), .im = simd.keepFirst(x.im, left, simd.zero) };
    }

    /// Writes at most `most` lanes.
    pub inline fn write(signal: Signal, at: usize, value: Complex, most: usize) void {
        if (at >= signal.count) return;
        const count: usize = @min(most, signal.count - at);
        const x = if (signal.weights) |weights| value.mul(pairs(weights + 2 * at, count)) else value;
        // Adding 0 clears the sign of a zero, which would turn an angle from pi to -pi.
        const re = simd.mulAdd(x.re, simd.splat(signal.factors[0]), simd.zero);
        if (signal.is_real) return simd.storeUpTo(signal.data + at, re, count);
        const im = simd.mulAdd(x.im, simd.splat(signal.factors[1]), simd.zero);
        const both: [2 * lanes]f32 = std.simd.interlace(.{ re, im });
        simd.storeUpTo(signal.data + 2 * at, both[0..lanes].*, 2 * count);
        if (2 * count > lanes) simd.storeUpTo(signal.data + 2 * at + lanes, both[lanes..].*, 2 * count - lanes);
    }
};

inline fn pairs(from: [*]const f32, count: usize) Complex {
    const both = std.simd.join(simd.load(from), if (2 * count > lanes) simd.load(from + lanes) else simd.zero);
    const parts = std.simd.deinterlace(2, both);
    return .{ .re = parts[0], .im = parts[1] };
}

/// Transposes a square of complex numbers.
pub noinline fn transpose(from: *const [lanes]Complex, to: *[lanes]Complex) void {
    inline for (.{ "re", "im" }) |name| {
        var square: [lanes]simd.F = undefined;
        inline for (&square, from) |*line, *x| line.* = @field(x, name);
        simd.transpose(&square);
        inline for (square, to) |line, *x| @field(x, name) = line;
    }
}
