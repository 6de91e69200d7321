// Pooling and depthwise convolution, with their gradients. Channels do not mix, so there is nothing
// to tile: a thread takes LANES channels of one result and walks the window.
#version 460
#include "common.glsl"
#include "program.glsl"

#define KERNEL (SIDE == 0u ? kernel : uvec2(SIDE))
#define EACH_TAP(i, axis) for (uint i = 0u; i < KERNEL.axis; i++)

// The image's cell under a tap of the window at `place`. In the padding it is some other cell.
vec4 under(const uint dtype, const Address images, const uint entry, const uvec2 place, const uvec2 tap,
           const uint channel, out bool inside) {
  const uvec2 cell = place * uvec2(stride_h.x, stride_w.x) + tap * dilation - padding;
  inside = all(lessThan(cell, image));
  const uint element = ((entry * image.x + cell.x) * image.y + cell.y) * channels + channel;
  return read_lanes(dtype, images, mix(0u, element, inside));
}

vec4 under_or_zero(const uint entry, const uvec2 place, const uvec2 tap, const uint channel) {
  bool inside;
  const vec4 value = under(A_DTYPE, a, entry, place, tap, channel, inside);
  return mix(vec4(0.0), value, bvec4(inside));
}

vec4 largest(const uint dtype, const Address images, const uint entry, const uvec2 place, const uint channel,
             out uvec4 winner) {
  vec4 best = vec4(-INFINITY);
  winner = uvec4(0xffffffffu);
  // Backwards, so that the first of equals wins, or the first NaN.
  EACH_TAP(i, x) EACH_TAP(j, y) {
    const uvec2 tap = KERNEL - 1u - uvec2(i, j);
    bool inside;
    const vec4 value = under(dtype, images, entry, place, tap, channel, inside);
    [[unroll]] for (uint lane = 0u; lane < LANES; lane++) {
      const bool wins = inside && (value[lane] >= best[lane] || is_nan(value[lane]));
      best[lane] = mix(best[lane], value[lane], wins);
      winner[lane] = mix(winner[lane], tap.x * KERNEL.y + tap.y, wins);
    }
  }
  return best;
}

vec4 window_sum(const uint entry, const uvec2 place, const uint channel) {
  vec4 sum = vec4(0.0);
  EACH_TAP(i, x) EACH_TAP(j, y) {
    const vec4 value = under_or_zero(entry, place, uvec2(i, j), channel);
    if (KIND == KIND_SUM) sum += value;
    else sum = fma(value, read_lanes(B_DTYPE, b, (i * KERNEL.y + j) * channels + channel), sum);
  }
  return sum;
}

// The window that starts at a cell of the padded image, or a number past the last window.
uint window_at(uint corner, const Divisor stride) {
  if (int(corner) < 0) return 0xffffffffu;
  return peel(corner, stride) == 0u ? corner : 0xffffffffu;
}

uvec4 winners_at(const uint element) {
  if (B_DTYPE == DTYPE_I32) return LANES == 4u ? read_quad(b, element >> 2) : uvec4(read_word(b, element));
  return uvec4(read_word(b, element >> 2)) >> uvec4(0u, 8u, 16u, 24u) & 0xffu;
}

vec4 input_grad(const uint entry, const uvec2 cell, const uint channel) {
  vec4 sum = vec4(0.0);
  // Undilated, only every stride-th tap can reach the cell, each from the window before the last one's.
  const uvec2 padded = cell + padding, step = IS_DILATED ? uvec2(1u) : uvec2(stride_h.x, stride_w.x);
  uvec2 last = padded;
  const uvec2 first = IS_DILATED ? uvec2(0u) : uvec2(peel(last.x, stride_h), peel(last.y, stride_w));
  const uvec2 reach = REACH > 0u ? uvec2(REACH) : (kernel + step - 1u) / step;
  for (uint i = 0u; i < reach.x; i++) for (uint j = 0u; j < reach.y; j++) {
    const uvec2 at = first + uvec2(i, j) * step, corner = padded - at * dilation;
    uvec2 over = last - uvec2(i, j);
    if (IS_DILATED) over = uvec2(window_at(corner.x, stride_h), window_at(corner.y, stride_w));
    // Where there is no such window it reads the first, so that no load waits for a branch.
    const bool exists = all(lessThan(uvec4(at, over), uvec4(kernel, out_h.x, out_w.x)));
    const uint tap = at.x * kernel.y + at.y;
    const uint element = mix(0u, ((entry * out_h.x + over.x) * out_w.x + over.y) * channels + channel, exists);
    const vec4 grad = read_lanes(A_DTYPE, a, element);
    vec4 factor = vec4(1.0);
    bvec4 counts = bvec4(exists);
    if (KIND == KIND_DEPTHWISE) factor = read_lanes(B_DTYPE, b, mix(0u, tap * channels + channel, exists));
    if (KIND == KIND_MAX) {
      uvec4 winner;
      if (KNOWN_WINNERS) winner = winners_at(element);
      else largest(B_DTYPE, b, entry, over, channel, winner);
      counts = equal(winner, uvec4(mix(0xfffffffeu, tap, exists)));
    }
    sum = mix(sum, fma(grad, factor, sum), counts);
  }
  return sum;
}

vec4 kernel_grad(const uint part, const uvec2 tap, const uint channel) {
  vec4 sum = vec4(0.0);
  for (uint pixel = part * run; pixel < min(pixels, (part + 1u) * run); pixel++) {
    uint entry = pixel;
    const uint x = peel(entry, out_w), y = peel(entry, out_h);
    const vec4 value = under_or_zero(entry, uvec2(y, x), tap, channel);
    sum = fma(value, read_lanes(B_DTYPE, b, pixel * channels + channel), sum);
  }
  return sum;
}

void main() {
  if (global_index() >= items) return;
  uint entry = global_index();
  const uint channel = peel(entry, channel_items) * LANES, x = peel(entry, grid_w), y = peel(entry, grid_h);
  vec4 result;
  uvec4 winner;
  if (PASS == PASS_INPUT_GRAD) result = input_grad(entry, uvec2(y, x), channel);
  else if (PASS == PASS_KERNEL_GRAD) result = kernel_grad(entry, uvec2(y, x), channel);
  else if (KIND == KIND_MAX) result = largest(A_DTYPE, a, entry, uvec2(y, x), channel, winner);
  else result = window_sum(entry, uvec2(y, x), channel);
  epilogue(global_index() * LANES, PASS == PASS_WINNERS ? winner : floatBitsToUint(result));
}
