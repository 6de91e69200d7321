// Elements of any DTYPE as raw bits, for kernels that move or combine them without a program.

#include "program/float.glsl"
#include "program/integer.glsl"

const bool WIDE = DTYPE == DTYPE_I64;
const bool WORD = DTYPE == DTYPE_F32 || DTYPE == DTYPE_I32;
const bool HALF = DTYPE == DTYPE_F16 || DTYPE == DTYPE_BF16;

uvec2 read_element(const Address base, const uint element) {
  if (WIDE) return read_pair(base, element);
  return uvec2(WORD ? read_word(base, element) : HALF ? read_half(base, element) : read_byte(base, element), 0u);
}

void write_element(const Address base, const uint element, const uvec2 bits) {
  if (WIDE) write_pair(base, element, bits);
  else if (WORD) write_word(base, element, bits.x);
  else if (HALF) write_half(base, element, bits.x);
  else write_byte(base, element, bits.x);
}

#define COMBINE(class, a, b) \
  (kind == REDUCTION_SUM ? add_##class(a, b) : kind == REDUCTION_PRODUCT ? mul_##class(a, b) : \
   kind == REDUCTION_MAX ? max_##class(a, b) : min_##class(a, b))

// For f32, i32 and i64.
uvec2 combine_elements(const uint kind, const uvec2 a, const uvec2 b) {
  if (WIDE) return COMBINE(i64, a, b);
  if (DTYPE == DTYPE_I32) return uvec2(COMBINE(i32, int(a.x), int(b.x)), 0u);
  return uvec2(floatBitsToUint(COMBINE(f32, uintBitsToFloat(a.x), uintBitsToFloat(b.x))), 0u);
}
