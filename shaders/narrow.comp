// Rounds rows of activations to f16 for the matrix units. A team of threads takes a row, and first multiplies it by
// the power of two that brings its largest finite element to the top of f16's range.
#version 460
#include "common.glsl"
#include "team.glsl"

// Zeros past the row's end.
vec4 four_of(const uint row, const uint column) {
  vec4 four = vec4(0.0);
  if (LANES == 4u) {
    if (column < columns) four = read_float4(DTYPE, xs, row * columns + column);
  } else {
    UNROLLED_ON_GPU(lane, 4u) {
      if (column + lane < columns) four[lane] = read_float(DTYPE, xs, row * columns + column + lane);
    }
  }
  return four;
}

void main() {
  const uint team = 1u << team_shift, member = thread_index() & (team - 1u);
  const uint row = group_index() * (THREADS >> team_shift) + (thread_index() >> team_shift);
  const uint end = row < rows ? pitch : 0u;
  uint largest = 0u;
  for (uint column = member * 4u; column < end; column += team * 4u) {
    uvec4 sizes = floatBitsToUint(four_of(row, column)) & 0x7fffffffu;
    sizes = mix(uvec4(0u), sizes, lessThan(sizes, uvec4(0x7f800000u)));
    largest = max(max(largest, sizes.x), max(max(sizes.y, sizes.z), sizes.w));
  }
  const int gain = gain_to(14, floatBitsToUint(team_max(vec4(uintBitsToFloat(largest)), team).x));
  if (member == 0u && row < rows) write_word(gains, row, uint(gain));
  for (uint column = member * 4u; column < end; column += team * 4u) {
    const vec4 scaled = four_of(row, column) * power_of_two(gain);
    write_pair(halves, row * (pitch / 4u) + column / 4u, uvec2(packHalf2x16(scaled.xy), packHalf2x16(scaled.zw)));
  }
}
