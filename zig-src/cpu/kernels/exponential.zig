//! The functions built on e^x, for vectors of any length. Each is one long chain of dependent
//! operations, so it runs about twice as fast on several hardware vectors at once.
//! The polynomials are minimax fits for the relative error of the final result.

const std = @import("std");
const simd = @import("simd.zig");
const mulAdd = simd.mulAdd;
const select = simd.select;

/// ln 2 in two parts, the first so short that its multiples are exact.
pub const ln2_high = 0x1.62ep-1;
pub const ln2_low = std.math.ln2 - ln2_high;

/// Coefficients start with the constant term.
pub inline fn polynomial(x: anytype, comptime coefficients: []const f64) @TypeOf(x) {
    var sum: @TypeOf(x) = @splat(@floatCast(coefficients[coefficients.len - 1]));
    inline for (1..coefficients.len) |i| {
        sum = mulAdd(sum, x, @splat(@floatCast(coefficients[coefficients.len - 1 - i])));
    }
    return sum;
}

pub fn Of(comptime F: type) type {
    return struct {
        const I = @Vector(@typeInfo(F).vector.len, i32);
        const zero = splat(0);
        const one = splat(1);

        inline fn splat(value: f32) F {
            return @splat(value);
        }

        pub inline fn copySign(magnitude: F, sign: F) F {
            return @bitCast(@as(I, @bitCast(@abs(magnitude))) |
                (@as(I, @bitCast(sign)) & @as(I, @splat(std.math.minInt(i32)))));
        }

        /// Only the low nine bits of `biased` count.
        inline fn powerOfTwo(biased: I) F {
            return @bitCast(biased << @splat(23));
        }

        /// Adding this leaves the nearest integer, plus the bias of an f32's exponent, in the low bits.
        const shifter = splat(0x1.8p23 + 127.0);

        /// e^x is 2^n * (1 + excess), where `shifted` is n + `shifter`.
        inline fn split(x: F) struct { shifted: I, excess: F } {
            const shifted = mulAdd(x, splat(std.math.log2e), shifter);
            const n = shifted - shifter;
            const r = mulAdd(n, splat(-ln2_low), mulAdd(n, splat(-ln2_high), x));
            const tail = polynomial(
                r,
                &.{ 4.999999815e-01, 1.666654349e-01, 4.166720043e-02, 8.366538161e-03, 1.388251796e-03 },
            );
            return .{ .shifted = @bitCast(shifted), .excess = mulAdd(r * r, tail, r) };
        }

        pub inline fn exp(x: F) F {
            // Lanes that give 0 are set aside, since a product that underflows is very slow on some processors.
            const vanishes = x < splat(-104);
            const e = split(select(vanishes, zero, simd.smaller(splat(89), x)));
            // Two factors reach both the subnormals and infinity.
            const half = (e.shifted -% @as(I, @bitCast(shifter))) >> @splat(1);
            const first = powerOfTwo(e.shifted -% half);
            return select(vanishes, zero, mulAdd(e.excess, first, first) * powerOfTwo(half +% @as(I, @splat(127))));
        }

        /// For x <= 0, as in softmax. Results below about 2^-125 are 0.
        pub inline fn expOfNegative(x: F) F {
            const e = split(x);
            const scale = powerOfTwo(e.shifted);
            return select(x < splat(-86.6), zero, mulAdd(e.excess, scale, scale));
        }

        /// For |x| <= 87.
        inline fn expm1Bounded(x: F) F {
            const e = split(x);
            const scale = powerOfTwo(e.shifted);
            return mulAdd(e.excess, scale, scale - one);
        }

        pub inline fn expm1(x: F) F {
            // Past 64 the 1 is lost anyway, so the rest of the range is a plain factor.
            const large = x > splat(64);
            const reduced = simd.larger(splat(-32), simd.smaller(splat(64), select(large, x - splat(32), x)));
            return copySign(expm1Bounded(reduced) * select(large, splat(@exp(32.0)), one), x);
        }

        pub inline fn tanh(x: F) F {
            const t = expm1Bounded(simd.smaller(splat(20), @abs(x + x)));
            return copySign(t / (t + splat(2)), x);
        }

        /// 1 - e^(x p(x)), where x p(x) fits log(erfc(x)).
        pub inline fn erf(x: F) F {
            const a = simd.smaller(splat(4), @abs(x));
            const p = polynomial(a, &.{
                -1.128379177e+00, -6.366189068e-01, -1.027840003e-01, 1.918224282e-02, 9.538652500e-05,
                -1.591332703e-03, 5.857168768e-04,  -1.028663214e-04, 7.431922439e-06,
            });
            return copySign(expm1Bounded(a * p), x);
        }
    };
}
