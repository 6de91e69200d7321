// Elements of any DTYPE as raw bits, for kernels that move or add them without a program.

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

// For f32, i32 and i64.
uvec2 add_elements(const uvec2 a, const uvec2 b) {
  if (DTYPE != DTYPE_F32) return a + b + uvec2(0u, a.x + b.x < a.x);
  precise const float sum = uintBitsToFloat(a.x) + uintBitsToFloat(b.x);
  return uvec2(floatBitsToUint(sum), 0u);
}
