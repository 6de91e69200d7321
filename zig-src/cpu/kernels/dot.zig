//! Instructions that add a short dot product to each lane. Each needs the level that it names: see `Job.has`.
//! They are volatile, so that the compiler cannot move one ahead of that check.

const std = @import("std");
const simd = @import("simd.zig");
const F = simd.F;
const I = simd.I;
const U = simd.U;

/// `avx2_vnni` or `avx512_vnni`: four unsigned bytes by four signed ones.
pub inline fn unsignedBytes(sum: I, unsigned: U, signed: U) I {
    const encoding = if (simd.isa == .avx2) "{vex} " else "";
    return asm volatile (encoding ++ "vpdpbusd %[signed], %[unsigned], %[result]"
        : [result] "=v" (-> I),
        : [sum] "0" (sum),
          [unsigned] "v" (unsigned),
          [signed] "v" (signed),
    );
}

/// `neon_dotprod`: four signed bytes by four signed ones.
pub inline fn signedBytes(sum: I, a: U, b: U) I {
    return asm volatile (
        \\.arch_extension dotprod
        \\sdot %[result].4s, %[a].16b, %[b].16b
        : [result] "=w" (-> I),
        : [sum] "0" (sum),
          [a] "w" (a),
          [b] "w" (b),
    );
}

/// `avx512_bf16`: two bf16 by two. Subnormal operands and sums count as zero.
pub inline fn pairs(sum: F, a: U, b: U) F {
    return asm volatile ("vdpbf16ps %[b], %[a], %[result]"
        : [result] "=v" (-> F),
        : [sum] "0" (sum),
          [a] "v" (a),
          [b] "v" (b),
    );
}

/// `avx512_bf16`: the nearest bf16 to each lane of `first`, and then of `second`. Subnormals give zero.
pub inline fn roundToBf16(first: F, second: F) U {
    return asm volatile ("vcvtne2ps2bf16 %[first], %[second], %[result]"
        : [result] "=v" (-> U),
        : [first] "v" (first),
          [second] "v" (second),
    );
}

/// Any Arm: the same as `signedBytes`, unless both have -128.
pub inline fn signedBytesByWidening(sum: I, a: U, b: U) I {
    const Products = @Vector(16, i16);
    const Bytes = @Vector(16, i8);
    const products = @as(Products, @as(Bytes, @bitCast(a))) * @as(Products, @as(Bytes, @bitCast(b)));
    const twos = std.simd.deinterlace(2, products);
    const fours = std.simd.deinterlace(2, twos[0] +% twos[1]);
    return sum +% (@as(I, fours[0]) + @as(I, fours[1]));
}

/// Any Arm: the same as `signedBytes`, for all bytes.
pub inline fn anySignedBytes(sum: I, a: U, b: U) I {
    const Products = @Vector(16, i16);
    const Bytes = @Vector(16, i8);
    const products = @as(Products, @as(Bytes, @bitCast(a))) * @as(Products, @as(Bytes, @bitCast(b)));
    const twos = std.simd.deinterlace(2, products);
    const fours = std.simd.deinterlace(2, @as(@Vector(8, i32), twos[0]) + @as(@Vector(8, i32), twos[1]));
    return sum +% (fours[0] + fours[1]);
}

/// AVX2 and later: two unsigned bytes by two signed ones, in each half of a lane. That saturates at 16 bits, and the
/// sum with `sum` wraps around.
pub inline fn bytePairs(sum: I, unsigned: U, signed: U) I {
    return added("vpaddw", sum, firstBytePairs(unsigned, signed));
}

pub inline fn firstBytePairs(unsigned: U, signed: U) I {
    return x86("vpmaddubsw", unsigned, signed);
}

/// Any x86: two i16 by two.
pub inline fn shorts(a: U, b: U) I {
    if (simd.isa != .baseline) return x86("vpmaddwd", a, b);
    return asm ("pmaddwd %[b], %[result]"
        : [result] "=x" (-> I),
        : [a] "0" (a),
          [b] "x" (b),
    );
}

pub inline fn addShorts(sum: I, a: U, b: U) I {
    return added(if (simd.isa == .baseline) "paddd" else "vpaddd", sum, shorts(a, b));
}

inline fn x86(comptime instruction: []const u8, a: U, b: U) I {
    return asm (instruction ++ " %[b], %[a], %[result]"
        : [result] "=v" (-> I),
        : [a] "v" (a),
          [b] "v" (b),
    );
}

/// The compiler would regroup a chain of its own additions, and run out of registers for the products.
inline fn added(comptime instruction: []const u8, sum: I, term: I) I {
    return asm volatile (instruction ++ " %[term], %[result]" ++ if (simd.isa == .baseline) "" else ", %[result]"
        : [result] "=v" (-> I),
        : [sum] "0" (sum),
          [term] "v" (term),
    );
}
