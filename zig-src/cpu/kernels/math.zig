//! Vector forms of the float opcodes, each within a few units in the last place over the whole range.
//! The polynomials are minimax fits for the relative error of the final result.

const std = @import("std");
const exponential = @import("exponential.zig");
const simd = @import("simd.zig");
const F = simd.F;
const I = simd.I;
const U = simd.U;
const D = simd.Vector(f64);
const infinity = splat(simd.infinity);
const mulAdd = simd.mulAdd;
const polynomial = exponential.polynomial;
const select = simd.select;
const splat = simd.splat;
const zero = simd.zero;

const one = splat(1);
const nan = splat(std.math.nan(f32));
const narrow = exponential.Of(F);
const copySign = narrow.copySign;

pub const erf = narrow.erf;
pub const exp = narrow.exp;
pub const expOfNegative = narrow.expOfNegative;
pub const expm1 = narrow.expm1;
pub const tanh = narrow.tanh;

/// A positive finite x as 2^exponent * (1 + excess), where the second factor is within sqrt 2 of 1.
inline fn decompose(x: F) struct { exponent: F, excess: F } {
    const tiny = x < splat(std.math.floatMin(f32));
    const bits: I = @bitCast(select(tiny, x * splat(0x1p24), x));
    const exponent = (bits -% @as(I, @bitCast(splat(std.math.sqrt1_2)))) >> @splat(23);
    return .{
        .exponent = @as(F, @floatFromInt(exponent)) - select(tiny, splat(24), zero),
        .excess = @as(F, @bitCast(bits -% (exponent << @splat(23)))) - one,
    };
}

/// log(x) + correction, which is far smaller.
inline fn logPlus(x: F, correction: F) F {
    const parts = decompose(x);
    const m = parts.excess;
    const tail = polynomial(m, &.{
        -4.999998830e-01, 3.333332551e-01,  -2.500158692e-01, 2.000198874e-01,  -1.660899520e-01,
        1.418147214e-01,  -1.324338456e-01, 1.290696730e-01,  -7.623956475e-02,
    });
    const small = mulAdd(m * m, tail, mulAdd(parts.exponent, splat(exponential.ln2_low), correction));
    const finite = mulAdd(parts.exponent, splat(exponential.ln2_high), m + small);
    return select(x > zero, select(x == infinity, x, finite), select(x == zero, -infinity, nan));
}

pub inline fn log(x: F) F {
    return logPlus(x, zero);
}

pub inline fn log1p(x: F) F {
    const rounded = one + x;
    return select(rounded == one, x, logPlus(rounded, (x - (rounded - one)) / rounded));
}

pub inline fn sin(x: F) F {
    return select(x == zero, x, sine(x, 0));
}

pub inline fn cos(x: F) F {
    return sine(x, 1);
}

/// sin(x + quarter_turns * pi / 2).
inline fn sine(x: F, comptime quarter_turns: u32) F {
    const half_pi_high = 0x1.921fb544p0;
    const shifter: D = @splat(0x1.8p52);
    const wide: D = @floatCast(x);
    const shifted = mulAdd(wide, @splat(2.0 / std.math.pi), shifter);
    const n = shifted - shifter;
    const r: F = @floatCast(mulAdd(
        n,
        @splat(half_pi_high - std.math.pi / 2.0),
        mulAdd(n, @splat(-half_pi_high), wide),
    ));
    const quadrant = @as(U, @truncate(@as(simd.Vector(u64), @bitCast(shifted)))) +% simd.words(quarter_turns);

    const square = r * r;
    const odd = mulAdd(r * square, polynomial(square, &.{ -1.666665460e-01, 8.332160153e-03, -1.951519884e-04 }), r);
    const even = polynomial(square, &.{ 1, -4.999999969e-01, 4.166662032e-02, -1.388668049e-03, 2.438345780e-05 });
    const unsigned: U = @bitCast(select(quadrant & simd.words(1) == simd.words(0), odd, even));
    var result: [simd.lanes]f32 = @as(F, @bitCast(unsigned ^ (quadrant & simd.words(2)) << @splat(30)));

    const exact_limit = 0x1p20;
    if (@reduce(.Or, @abs(x) > splat(exact_limit))) {
        @branchHint(.cold);
        for (&result, @as([simd.lanes]f32, x)) |*lane, angle| {
            if (@abs(angle) > exact_limit) {
                lane.* = @floatCast(if (quarter_turns == 0) @sin(@as(f64, angle)) else @cos(@as(f64, angle)));
            }
        }
    }
    return result;
}

/// 2^(y log2 |x|) in f64, where the product loses nothing that an f32 could show.
pub inline fn pow(x: F, y: F) F {
    const magnitude = @abs(x);
    const parts = decompose(magnitude);
    const excess: D = @floatCast(parts.excess);
    const s = excess / (excess + @as(D, @splat(2)));
    const atanh = s * polynomial(s * s, &.{ 1, 1.0 / 3.0, 1.0 / 5.0, 1.0 / 7.0, 1.0 / 9.0, 1.0 / 11.0, 1.0 / 13.0 });
    const exponent = select(magnitude == zero, -infinity, select(magnitude < infinity, parts.exponent, magnitude));
    const power = mulAdd(atanh, @splat(2 * std.math.log2e), @floatCast(exponent)) * @as(D, @floatCast(y));

    const t = simd.larger(@as(D, @splat(-200)), simd.smaller(@as(D, @splat(200)), power));
    const shifter: D = @splat(0x1.8p52 + 1023.0);
    const shifted = t + shifter;
    const r = (t - (shifted - shifter)) * @as(D, @splat(std.math.ln2));
    const series = polynomial(
        r,
        &.{ 1, 1, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0, 1.0 / 40320.0, 1.0 / 362880.0 },
    );
    const scale: D = @bitCast(@as(simd.Vector(u64), @bitCast(shifted)) << @splat(52));
    const unsigned: F = @floatCast(series * scale);

    const whole = round(y) == y;
    const odd = whole & (round(y * splat(0.5)) != y * splat(0.5));
    const result = select(odd, copySign(unsigned, x), unsigned);
    const undefined_root = (x < zero) & (x != -infinity) & ~whole;
    const unity = (y == zero) | (x == one) | ((x == -one) & (@abs(y) == infinity));
    return select(unity, one, select(undefined_root, nan, result));
}

/// In f64, where a whole quotient of up to 29 bits times y is exact. A larger one is divided out 28 bits at a time.
pub inline fn rem(x: F, y: F) F {
    const divisor: D = @floatCast(@abs(y));
    const is_defined = (@abs(x) < infinity) & (@abs(y) > zero);
    const divides = is_defined & (@abs(x) >= @abs(y));
    var rest: D = @floatCast(select(divides, @abs(x), zero));
    var scaled = select(divides, divisor, @as(D, @splat(1)));
    const radix: D = @splat(0x1p28);
    while (@reduce(.Or, rest > scaled * radix)) scaled = select(rest > scaled * radix, scaled * radix, scaled);
    while (true) {
        const shifter: D = @splat(0x1p52);
        rest -= (rest / scaled + shifter - shifter) * scaled;
        rest = select(rest < @as(D, @splat(0)), rest + scaled, rest);
        const is_scaled = divides & (scaled > divisor);
        if (!@reduce(.Or, is_scaled)) break;
        scaled = select(is_scaled, scaled / radix, scaled);
    }
    return select(divides, copySign(@floatCast(rest), x), select(is_defined, x, nan));
}

/// Halves go to the even neighbour.
pub inline fn round(x: F) F {
    if (simd.isa == .avx2 or simd.isa == .avx512) {
        // 8 is to the nearest, whatever the thread's mode, and with no exception.
        return asm ((if (simd.isa == .avx2) "vroundps" else "vrndscaleps") ++ " $8, %[x], %[result]"
            : [result] "=v" (-> F),
            : [x] "v" (x),
        );
    }
    const shifter = splat(0x1p23);
    return select(@abs(x) < shifter, copySign(@abs(x) + shifter - shifter, x), x);
}

pub inline fn floor(x: F) F {
    if (simd.isa != .baseline) return @floor(x);
    const nearest = round(x);
    return select(nearest > x, nearest - one, nearest);
}

pub inline fn ceil(x: F) F {
    return -floor(-x);
}

/// Threefry-2x32-20 under the key (key, 0), as an f32 in [0, 1).
pub inline fn random(counter_low: U, counter_high: U, key: U) F {
    const keys = [3]U{ key, simd.words(0), key ^ simd.words(0x1bd1_1bda) };
    const rotations = [8]u5{ 13, 15, 26, 6, 17, 29, 16, 24 };
    var x = counter_low +% key;
    var y = counter_high;
    inline for (0..20) |turn| {
        const left = rotations[turn % 8];
        x +%= y;
        y = (y << @splat(left) | y >> @splat(0 -% left)) ^ x;
        if (turn % 4 == 3) {
            const injection = turn / 4 + 1;
            x +%= keys[injection % 3];
            y +%= keys[(injection + 1) % 3] +% simd.words(injection);
        }
    }
    return @as(F, @floatFromInt(@as(I, @bitCast(x >> @splat(8))))) * splat(0x1p-24);
}
