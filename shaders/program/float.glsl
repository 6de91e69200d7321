// The opcodes on floats.
//
// GLSL's own functions are loose near 0 and 1, and undefined for large or special arguments, so these
// are built from adds and multiplies. `precise` keeps the driver from fusing or reordering those,
// which is also what gives a fused program the bits of its separate steps.

precise float add_f32(const float a, const float b) { return a + b; }
precise float sub_f32(const float a, const float b) { return a - b; }
precise float mul_f32(const float a, const float b) { return a * b; }
float max_f32(const float a, const float b) { return mix(b, a, any(bvec2(a > b, is_nan(a)))); }
float min_f32(const float a, const float b) { return mix(b, a, any(bvec2(a < b, is_nan(a)))); }
float neg_f32(const float a) { return uintBitsToFloat(floatBitsToUint(a) ^ 0x80000000u); }
float abs_f32(const float a) { return uintBitsToFloat(floatBitsToUint(a) & 0x7fffffffu); }
int eq_f32(const float a, const float b) { return int(a == b); }
int ne_f32(const float a, const float b) { return int(a != b); }
int lt_f32(const float a, const float b) { return int(a < b); }
int le_f32(const float a, const float b) { return int(a <= b); }
float select_f32(const int a, const float b, const float c) { return mix(c, b, a != 0); }

// Some drivers lose the sign of a zero here, and send halves away from zero.
float with_sign_of(const float a, const float whole) {
  return uintBitsToFloat(floatBitsToUint(whole) | (floatBitsToUint(a) & 0x80000000u));
}

float floor_f32(const float a) { return with_sign_of(a, floor(a)); }
float ceil_f32(const float a) { return with_sign_of(a, ceil(a)); }
float round_f32(const float a) { return mix(a, with_sign_of(a, nearest_even(abs(a))), abs(a) < 8388608.0); }

float narrow_f32(const float a, const uint dtype) {
  return dtype == DTYPE_F32 ? a : unpack_halves(dtype, half_bits(dtype, a)).x;
}

// `size`, negated if the sign bit of `of` is set.
float signed_like(const float size, const float of) {
  return uintBitsToFloat(floatBitsToUint(size) ^ (floatBitsToUint(of) & 0x80000000u));
}

// The whole number nearest to `a`, which is below 2^22 in size, as a float and as `n`. A sum rounds it and leaves it in
// its low bits, several times as fast as a GPU rounds or converts.
float split_whole(const float a, out int n) {
  precise const float shifted = a + 12582912.0, whole = shifted - 12582912.0;
  n = floatBitsToInt(shifted) - 0x4b400000;
  return whole;
}

// a * b as a rounded product and what the rounding lost. Halves of 12 bits multiply exactly.
vec2 exact_product(const float a, const float b) {
  precise const vec2 high = uintBitsToFloat(floatBitsToUint(vec2(a, b)) & 0xfffff000u), low = vec2(a, b) - high;
  precise const float product = a * b;
  precise const float lost = high.x * high.y - product + high.x * low.y + low.x * high.y + low.x * low.y;
  precise const float fused = fma(a, b, -product);
  return vec2(product, DIVISION == DIVISION_FUSED ? fused : lost);
}

// c - a * b, for a product close to c. Vulkan lets `fma` round the product, which would lose the whole answer.
float shortfall(const float a, const float b, const float c) {
  precise const float fused = fma(-a, b, c);
  if (DIVISION == DIVISION_FUSED) return fused;
  const vec2 product = exact_product(a, b);
  precise const float difference = c - product.x - product.y;
  // The low halves of tiny numbers may have been flushed to 0.
  return mix(0.0, difference, min(min(abs(a), abs(b)), abs(c)) > 1e-30);
}

// GPUs approximate these two. One Newton step makes exact quotients and roots come out exact.
float div_f32(const float a, const float b) {
  precise const float rough = a / b;
  if (DIVISION == DIVISION_EXACT) return rough;
  // A reciprocal above 2^126 would be subnormal.
  const float scale = mix(1.0, 0.25, abs(b) > 8.0e37);
  precise const float top = a * scale, bottom = b * scale, inverse = 1.0 / bottom, first = top * inverse;
  precise const float refined = fma(shortfall(first, bottom, top), inverse, first);
  if (DIVISION == DIVISION_FUSED) return mix(first, refined, abs(refined) > 0.0);
  return mix(rough, refined, abs(refined) > 0.0 && is_finite(refined));
}

// A long division of the 24-bit digits, eight bits at a time.
float rem_f32(const float a, const float b) {
  if (DIVISION == DIVISION_FUSED) {
    // Where the quotient is short, what its nearest whole number leaves over is exact.
    precise const float ratio = abs(a) * (1.0 / abs(b)), over = fma(-nearest_even(ratio), abs(b), abs(a));
    precise const float rest = mix(over, over + abs(b), over < 0.0);
    const bool is_short = all(bvec3(ratio < 1e6, abs(b) > 1e-30, abs(b) < 1e30));
    if (is_short) return mix(signed_like(rest, a), a, abs(a) < abs(b));
  }
  const uvec2 size = floatBitsToUint(vec2(a, b)) & 0x7fffffffu, exponent = max(size >> 23, 1u);
  if (!is_finite(a) || is_nan(b) || size.y == 0u) return NAN;
  if (size.x < size.y) return a;
  const uvec2 digits = size - (exponent - 1u << 23);
  uint rest = digits.x % digits.y;
  for (int gap = int(exponent.x - exponent.y); gap > 0; gap -= 8) rest = (rest << min(gap, 8)) % digits.y;
  precise const float whole = float(rest) * power_of_two(-23) * uintBitsToFloat(exponent.y << 23);
  return signed_like(whole, a);
}

float sqrt_f32(const float a) {
  if (DIVISION == DIVISION_FUSED) {
    precise const float inverse = inversesqrt(a), first = a * inverse;
    precise const float refined = fma(shortfall(first, first, a), 0.5 * inverse, first);
    return mix(refined, a + a, any(equal(vec2(a), vec2(0.0, INFINITY))));
  }
  precise float root = sqrt(a);
  if (DIVISION != DIVISION_EXACT) {
    root = mix(root, fma(shortfall(root, root, a), 0.5 / root, root), a > 1e-30 && a < 1e38);
  }
  return mix(root, NAN, a < 0.0);
}

const float LN2_HIGH = 0.693359375, LN2_LOW = -2.12194440e-4, LOG2_E = 1.44269502;

// e^r - 1 for |r| up to ln(2) / 2, by its Taylor series.
precise float small_expm1(const float r) {
  const float tail = fma(fma(fma(1.0 / 5040.0, r, 1.0 / 720.0), r, 1.0 / 120.0), r, 1.0 / 24.0);
  return fma(fma(fma(tail, r, 1.0 / 6.0), r, 0.5), r * r, r);
}

// Splits e^a into 2^n * (1 + result). LN2_HIGH is short enough for its product with n to be exact.
precise float split_exp(const float a, out int n) {
  precise const float binary = a * LOG2_E, twos = split_whole(binary, n);
  return small_expm1(fma(twos, -LN2_LOW, fma(twos, -LN2_HIGH, a)));
}

// Two steps, since 2^n alone may not be a float.
precise float times_power_of_two(const float a, const int n) {
  return a * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
}

float exp_f32(const float a) {
  int n;
  precise const float fraction = 1.0 + split_exp(clamp(a, -105.0, 89.0), n);
  return mix(times_power_of_two(fraction, n), a, is_nan(a));
}

float expm1_f32(const float a) {
  int n;
  const float fraction = split_exp(clamp(a, -20.0, 89.0), n), halved = power_of_two(n - 1);
  precise const float result = 2.0 * fma(halved, fraction, halved - 0.5);
  return mix(result, a, n == 0 && abs(a) < 1e-9 || is_nan(a));
}

// Within a few units in the last place, for a divisor of moderate size. It spares the scaling that `/` may come with.
precise float rough_quotient(const float a, const float b) {
  return DIVISION == DIVISION_FUSED ? a * (1.0 / b) : a / b;
}

// Splits a positive normal number into 2^n * (1 + result), with 1 + result between sqrt(1/2) and sqrt(2).
precise float split_normal(const float a, out int n) {
  n = (floatBitsToInt(a) - 0x3f3504f3) >> 23;
  return intBitsToFloat(floatBitsToInt(a) - (n << 23)) - 1.0;
}

// The same for a subnormal one too.
float split_log(const float a, out int n) {
  const bool subnormal = floatBitsToInt(a) < 0x00800000;
  const float fraction = split_normal(mix(a, float(floatBitsToInt(a)), subnormal), n);
  n -= mix(0, 149, subnormal);
  return fraction;
}

// With s = f / (2 + f), log(1 + f) is s * (2 + log_series(s * s)).
precise float log_series(const float z) {
  return z * fma(fma(fma(fma(2.0 / 11.0, z, 2.0 / 9.0), z, 2.0 / 7.0), z, 2.0 / 5.0), z, 2.0 / 3.0);
}

// log(2^n * (1 + f)).
float joined_log(const float f, const int n) {
  precise const float s = rough_quotient(f, 2.0 + f);
  precise const float result = fma(float(n), LN2_HIGH, f + fma(float(n), LN2_LOW, s * (log_series(s * s) - f)));
  return result;
}

float log_f32(const float a) {
  int n;
  const float f = split_log(a, n), result = joined_log(f, n);
  const uint bits = floatBitsToUint(a);
  return mix(mix(mix(result, a, bits == 0x7f800000u), NAN, bits > 0x7f800000u), -INFINITY, bits << 1 == 0u);
}

float log1p_f32(const float a) {
  int n;
  precise const float sum = 1.0 + a, f = split_normal(sum, n);
  precise const float result = joined_log(f, n) + rough_quotient(a - (sum - 1.0), sum);
  const float positive = mix(a, result, all(bvec2(sum != 1.0, is_finite(sum))));
  return mix(mix(positive, NAN, sum < 0.0), -INFINITY, sum == 0.0);
}

float tanh_f32(const float a) {
  precise const float grown = expm1_f32(2.0 * min(abs(a), 10.0));
  precise const float result = mix(div_f32(grown, grown + 2.0), 1.0 - rough_quotient(2.0, grown + 2.0), grown > 2.0);
  return mix(signed_like(result, a), a, is_nan(a));
}

// Least-squares fits: erf(x) / x - 1 in x^2 below 1, and log(erfc(x)) in x - 1 from there to 4.
float erf_f32(const float a) {
  precise const float size = min(abs(a), 4.0), z = size * size, t = size - 1.0;
  precise float near = fma(fma(fma(7.88249711e-5, z, -8.01885499e-4), z, 5.18931194e-3), z, -2.68543288e-2);
  near = fma(fma(fma(fma(near, z, 0.112835975), z, -0.376126269), z, 0.128379166), size, size);
  // Unfused, that last product may be flushed to 0.
  if (DIVISION != DIVISION_FUSED) near = mix(near, size * 1.12837917, size < 1e-30);
  precise float far = fma(fma(fma(1.47872583e-4, t, -1.68084647e-3), t, 9.69686491e-3), t, -4.13908257e-2);
  far = 1.0 - exp2(fma(fma(fma(far, t, -0.843144031), t, -2.63896483), t, -1.84960554) * LOG2_E);
  return mix(signed_like(mix(far, near, size < 1.0), a), a, is_nan(a));
}

// a + b as a rounded sum and what the rounding lost, where a is 0 or the larger.
precise vec2 exact_sum(const float a, const float b) { return vec2(a + b, b - ((a + b) - a)); }

// a^b for positive finite a. The exponent magnifies the logarithm's error, so that is kept in two floats.
float positive_pow(const float a, const float b) {
  int n;
  precise const float f = split_log(a, n);
  precise const vec2 bottom = exact_sum(2.0, f);
  precise const float s = rough_quotient(f, bottom.x);
  const vec2 back = exact_product(s, bottom.x);
  precise const float s_lost = rough_quotient(f - back.x - back.y - s * bottom.y, bottom.x);
  precise const vec2 natural = exact_sum(2.0 * s, fma(s, log_series(s * s), 2.0 * s_lost * fma(s, s, 1.0)));
  const vec2 binary = exact_product(natural.x, LOG2_E), whole = exact_sum(float(n), binary.x);
  precise const float whole_lost = whole.y + (binary.y + fma(natural.y, LOG2_E, natural.x * 1.92596299e-8));
  const vec2 power = exact_product(whole.x, b);
  int exponent;
  const float twos = split_whole(clamp(power.x, -152.0, 129.0), exponent);
  precise const float rest = (power.x - twos) + fma(whole_lost, b, power.y);
  precise const float result = times_power_of_two(1.0 + small_expm1(rest * 0.693147182), exponent);
  return mix(mix(result, INFINITY, power.x > 129.0), 0.0, power.x < -152.0);
}

float pow_f32(const float a, const float b) {
  const float size = abs_f32(a);
  const bool whole = floor(b) == b;
  if (all(bvec3(whole, b >= 0.0, b < 8.0))) {
    precise const float square = a * a;
    precise const vec3 factors = mix(vec3(1.0), vec3(a, square, square * square), bvec3(int(b) & ivec3(1, 2, 4)));
    precise const float product = factors.x * factors.y * factors.z;
    return product;
  }
  float result = positive_pow(size, b);
  if (all(bvec3(a > 0.0, is_finite(a), abs(b) < 1e30)) && COMPARES_NAN) return result;
  const bool odd = whole && floor(b * 0.5) * 2.0 != b;
  const bool extreme = floatBitsToUint(size) == 0u || !is_finite(a) || !is_finite(b);
  result = mix(mix(result, mix(0.0, INFINITY, size > 1.0 == b > 0.0), extreme), 1.0, size == 1.0);
  result = mix(result, signed_like(result, a), odd);
  return mix(result, NAN, is_nan(a) || (is_nan(b) && a != 1.0) || (a < 0.0 && is_finite(a) && !whole));
}

// sin(r + quarters * pi / 2) for |r| up to pi / 4.
float small_sine(const float r, const uint quarters) {
  precise const float z = r * r;
  precise const float sine =
    fma(fma(fma(fma(1.0 / 362880.0, z, -1.0 / 5040.0), z, 1.0 / 120.0), z, -1.0 / 6.0), z * r, r);
  precise const float tail = fma(fma(fma(-1.0 / 3628800.0, z, 1.0 / 40320.0), z, -1.0 / 720.0), z, 1.0 / 24.0);
  precise const float cosine = fma(fma(tail, z, -0.5), z, 1.0);
  return signed_like(mix(sine, cosine, (quarters & 1u) != 0u), uintBitsToFloat(quarters << 30));
}

// sin(size + quarters * pi / 2) for size >= 0. The angle is reduced in integers, against the 96 bits
// of 2 / pi that matter at its exponent, so the largest floats are as accurate as the smallest.
float turned_sine(const float size, uint quarters) {
  if (DIVISION == DIVISION_FUSED) {
    // Where `fma` rounds once, three floats hold enough of pi / 2 for most angles. With no branch before it, a sine and
    // a cosine of one angle share this work.
    int whole;
    precise const float scaled = size * 0.636619747, turns = split_whole(scaled, whole);
    precise const float rest = fma(turns, 1.71512451e-15, fma(turns, 4.37113883e-8, fma(turns, -1.57079637, size)));
    const float result = small_sine(rest, quarters + uint(whole));
    if (size < 100000.0) return result;
  }
  precise float r = size;
  if (size > 0.785398163) {
    const uint first = (floatBitsToUint(size) >> 23) - 120u, shift = first % 32u;
    const uint mantissa = floatBitsToUint(size) & 0x7fffffu | 0x800000u;
    uvec4 words = uvec4(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u);
    if (first >= 32u) words = uvec4(words.yzw, 0xf534ddc0u);
    if (first >= 64u) words = uvec4(words.yzw, 0xdb629599u);
    if (first >= 96u) words = uvec4(words.yzw, 0x3c439041u);
    if (first >= 128u) words = uvec4(words.yzw, 0xfe5163abu);
    uvec3 high, low;
    umulExtended(words.xyz << shift | (words.yzw >> 1) >> (31u - shift), uvec3(mantissa), high, low);
    // Quarter turns modulo 4, with the point after the top two bits.
    uint carry;
    const uint bottom = uaddCarry(low.y, high.z, carry), top = low.x + high.y + carry;
    quarters += (top + 0x20000000u) >> 30;
    const int fraction = int(top << 2 | bottom >> 30);
    const vec2 turns = exact_sum(float(fraction & ~0xff), float(fraction & 0xff));
    const vec2 angle = exact_product(turns.x, 1.57079637);
    precise const float lost = fma(float(bottom << 2), 1.0 / 4294967296.0, turns.y);
    r = (angle.x + fma(lost, 1.57079637, fma(turns.x, -4.371139e-8, angle.y))) * (1.0 / 4294967296.0);
  }
  return mix(NAN, small_sine(r, quarters), is_finite(size));
}

float sin_f32(const float a) { return signed_like(turned_sine(abs_f32(a), 0u), a); }
float cos_f32(const float a) { return turned_sine(abs_f32(a), 1u); }
