// Complex numbers, and roots of unity.

#include "program/float.glsl"

vec2 times(const vec2 a, const vec2 b) { return vec2(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
vec2 conjugate(const vec2 a) { return vec2(a.x, -a.y); }

// e^(direction * 2 pi i * k / n), for k up to n, where `direction` is a parameter of the shader. Whole quarter turns
// come off in integers, and so are exact.
vec2 root(const uint k, const uint n) {
  const float step = div_f32(1.57079637, float(n));
  int quarters;
  // The factor is 8 / pi.
  split_whole(float(k) * (step * 2.54647909), quarters);
  const float angle = float(int(4u * k - uint(quarters) * n)) * step;
  return vec2(small_sine(angle, uint(quarters) + 1u), direction * small_sine(angle, uint(quarters)));
}
