//! Instructions that add a short dot product to each lane. Each needs the level that it names: see `Job.has`.
//! They are volatile, so that the compiler cannot move one ahead of that check.

const simd = @import("simd.zig");
const F = simd.F;
const I = simd.I;
const U = simd.U;

/// `avx512_vnni`: four unsigned bytes by four signed ones.
pub inline fn unsignedBytes(sum: I, unsigned: U, signed: U) I {
    return asm volatile ("vpdpbusd %[signed], %[unsigned], %[result]"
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
