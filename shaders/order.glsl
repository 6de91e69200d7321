// The order in which top_k gives the elements of `xs`: largest first, and ties by their columns.

#include "element.glsl"

// (low, high) words that order as unsigned numbers the way the elements do.
uvec2 key(const uint element) {
  const uvec2 bits = read_element(xs, element);
  if (DTYPE == DTYPE_I64) return uvec2(bits.x, bits.y ^ 0x80000000u);
  if (DTYPE == DTYPE_I32) return uvec2(0u, bits.x ^ 0x80000000u);
  const uint size = bits.x & 0x7fffffffu;
  return uvec2(0u, size > 0x7f800000u ? 0xffffffffu : bits.x == size ? 0x80000000u + size : 0x80000000u - size);
}

bool precedes(const uvec2 a, const uint a_column, const uvec2 b, const uint b_column) {
  const bool by_low = mix(a_column < b_column, a.x > b.x, DTYPE == DTYPE_I64 && a.x != b.x);
  return mix(by_low, a.y > b.y, a.y != b.y);
}
