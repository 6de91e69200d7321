// The opcodes on integers, and conversions. An i64 is a uvec2 of its low and high words.

// Unsigned, because MoltenVK compiles to C++, where a signed overflow need not wrap.
int add_i32(const int a, const int b) { return int(uint(a) + uint(b)); }
int sub_i32(const int a, const int b) { return int(uint(a) - uint(b)); }
int mul_i32(const int a, const int b) { return int(uint(a) * uint(b)); }
int neg_i32(const int a) { return sub_i32(0, a); }

int max_i32(const int a, const int b) { return max(a, b); }
int min_i32(const int a, const int b) { return min(a, b); }
int abs_i32(const int a) { return mix(a, neg_i32(a), a < 0); }
int eq_i32(const int a, const int b) { return int(a == b); }
int ne_i32(const int a, const int b) { return int(a != b); }
int lt_i32(const int a, const int b) { return int(a < b); }
int le_i32(const int a, const int b) { return int(a <= b); }
int bit_and_i32(const int a, const int b) { return a & b; }
int bit_or_i32(const int a, const int b) { return a | b; }
int bit_xor_i32(const int a, const int b) { return a ^ b; }
int select_i32(const int a, const int b, const int c) { return mix(c, b, a != 0); }

int div_i32(const int a, const int b) {
  const int size = int(uint(abs_i32(a)) / max(uint(abs_i32(b)), 1u));
  return mix(mix(size, neg_i32(size), (a ^ b) < 0), 0, b == 0);
}

int narrow_i32(const int a, const uint dtype) {
  return dtype == DTYPE_I8 ? (a << 24) >> 24 : dtype == DTYPE_U8 ? a & 0xff : dtype == DTYPE_BOOL ? int(a != 0) : a;
}

uvec2 add_i64(const uvec2 a, const uvec2 b) { return a + b + uvec2(0u, a.x + b.x < a.x); }
uvec2 sub_i64(const uvec2 a, const uvec2 b) { return a - b - uvec2(0u, a.x < b.x); }
uvec2 neg_i64(const uvec2 a) { return sub_i64(uvec2(0u), a); }
uvec2 select_i64(const int a, const uvec2 b, const uvec2 c) { return mix(c, b, bvec2(a != 0)); }
uvec2 abs_i64(const uvec2 a) { return select_i64(int(a.y >> 31), neg_i64(a), a); }
int eq_i64(const uvec2 a, const uvec2 b) { return int(a == b); }
int ne_i64(const uvec2 a, const uvec2 b) { return int(a != b); }
int lt_i64(const uvec2 a, const uvec2 b) { return int(mix(int(a.y) < int(b.y), a.x < b.x, a.y == b.y)); }
int le_i64(const uvec2 a, const uvec2 b) { return 1 - lt_i64(b, a); }
uvec2 max_i64(const uvec2 a, const uvec2 b) { return select_i64(lt_i64(a, b), b, a); }
uvec2 min_i64(const uvec2 a, const uvec2 b) { return select_i64(lt_i64(a, b), a, b); }
uvec2 bit_and_i64(const uvec2 a, const uvec2 b) { return a & b; }
uvec2 bit_or_i64(const uvec2 a, const uvec2 b) { return a | b; }
uvec2 bit_xor_i64(const uvec2 a, const uvec2 b) { return a ^ b; }
uvec2 narrow_i64(const uvec2 a, const uint dtype) { return a; }

uvec2 mul_i64(const uvec2 a, const uvec2 b) {
  uint high, low;
  umulExtended(a.x, b.x, high, low);
  return uvec2(low, high + a.x * b.y + a.y * b.x);
}

uvec2 div_i64(const uvec2 a, const uvec2 b) {
  if (b == uvec2(0u)) return b;
  const uvec2 divisor = abs_i64(b);
  // Long division: the dividend's bits shift out of `size` as the quotient's shift in.
  uvec2 size = abs_i64(a), remainder = uvec2(0u);
  if ((size.y | divisor.y) == 0u) {
    size.x /= divisor.x;
  } else if (divisor.y == 0u && divisor.x < 1u << 24) {
    // A short divisor leaves room for a byte at a time.
    uint rest = size.y % divisor.x;
    size.y /= divisor.x;
    UNROLLED_ON_GPU(digit, 4u) {
      rest = rest << 8 | size.x >> 24;
      size.x = size.x << 8 | rest / divisor.x;
      rest %= divisor.x;
    }
  } else {
    [[dont_unroll]] for (uint bit = 0u; bit < 64u; bit++) {
      remainder = remainder << 1 | uvec2(size.y, remainder.x) >> 31;
      const bool fits = mix(remainder.y > divisor.y, remainder.x >= divisor.x, remainder.y == divisor.y);
      size = size << 1 | uvec2(fits, size.x >> 31);
      if (fits) remainder = sub_i64(remainder, divisor);
    }
  }
  return select_i64(int((a.y ^ b.y) >> 31), neg_i64(size), size);
}

float convert_i32_f32(const int a) { return float(a); }
uvec2 convert_i32_i64(const int a) { return uvec2(a, a >> 31); }
int convert_i64_i32(const uvec2 a) { return int(a.x); }

int convert_f32_i32(const float a) {
  const int inside = int(clamp(mix(a, 0.0, is_nan(a)), -2147483648.0, 2147483520.0));
  return mix(inside, 0x7fffffff, a >= 2147483648.0);
}

uvec2 convert_f32_i64(const float a) {
  if (is_nan(a)) return uvec2(0u);
  if (abs(a) >= 9223372036854775808.0) return a < 0.0 ? uvec2(0u, 0x80000000u) : uvec2(0xffffffffu, 0x7fffffffu);
  precise const float high = floor(abs(a) * (1.0 / 4294967296.0)), low = abs(a) - high * 4294967296.0;
  return select_i64(int(a < 0.0), neg_i64(uvec2(low, high)), uvec2(low, high));
}

float convert_i64_f32(const uvec2 a) {
  const uvec2 size = abs_i64(a);
  float result = float(size.x);
  if (size.y != 0u) {
    // The top 32 bits, with a sticky bit for the rest, round as the whole number does.
    const uint zeros = uint(31 - findMSB(size.y));
    const uint top = size.y << zeros | (size.x >> 1) >> (31u - zeros) | uint(size.x << zeros != 0u);
    result = float(top) * power_of_two(32 - int(zeros));
  }
  return int(a.y) < 0 ? -result : result;
}

float random_i32(const int a, const int b, const int c) {
  const uint rotations[8] = uint[](13u, 15u, 26u, 6u, 17u, 29u, 16u, 24u);
  const uvec3 keys = uvec3(c, 0u, 0x1bd11bdau ^ uint(c));
  uvec2 x = uvec2(a, b) + keys.xy;
  [[unroll]] for (uint block = 0u; block < 5u; block++) {
    [[unroll]] for (uint step = 0u; step < 4u; step++) {
      const uint rotation = rotations[block % 2u * 4u + step];
      x.x += x.y;
      x.y = (x.y << rotation | x.y >> (32u - rotation)) ^ x.x;
    }
    x += uvec2(keys[(block + 1u) % 3u], keys[(block + 2u) % 3u] + block + 1u);
  }
  return float(x.x >> 8) * (1.0 / 16777216.0);
}
