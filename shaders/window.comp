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

// The window that has `cell` under `tap` along one axis, or a number past the last window.
uint window_over(const uint cell, const uint tap, const uint axis, const Divisor stride) {
  uint place = cell + padding[axis] - tap * dilation[axis];
  if (int(place) < 0) return 0xffffffffu;
  return peel(place, stride) == 0u ? place : 0xffffffffu;
}

uvec4 winners_at(const uint element) {
  if (B_DTYPE == DTYPE_I32) return LANES == 4u ? read_quad(b, element >> 2) : uvec4(read_word(b, element));
  return uvec4(read_word(b, element >> 2)) >> uvec4(0u, 8u, 16u, 24u) & 0xffu;
}

vec4 input_grad(const uint entry, const uvec2 cell, const uint channel) {
  vec4 sum = vec4(0.0);
  // Undilated, only every stride-th tap can reach the cell. Skipping the rest keeps neighbours in step.
  uvec2 padded = cell + padding;
  const bvec2 dense = equal(dilation, uvec2(1u));
  const uvec2 first = mix(uvec2(0u), uvec2(peel(padded.x, stride_h), peel(padded.y, stride_w)), dense);
  const uvec2 step = mix(uvec2(1u), uvec2(stride_h.x, stride_w.x), dense);
  [[dont_unroll]] for (uint i = first.x; i < kernel.x; i += step.x) {
    const uint y = window_over(cell.x, i, 0u, stride_h);
    if (y >= out_h.x) continue;
    [[dont_unroll]] for (uint j = first.y; j < kernel.y; j += step.y) {
      const uint x = window_over(cell.y, j, 1u, stride_w), tap = i * kernel.y + j;
      if (x >= out_w.x) continue;
      const uint element = ((entry * out_h.x + y) * out_w.x + x) * channels + channel;
      const vec4 grad = read_lanes(A_DTYPE, a, element);
      if (KIND == KIND_DEPTHWISE) {
        sum = fma(grad, read_lanes(B_DTYPE, b, tap * channels + channel), sum);
      } else if (KIND == KIND_SUM) {
        sum += grad;
      } else {
        uvec4 winner;
        if (KNOWN_WINNERS) winner = winners_at(element);
        else largest(B_DTYPE, b, entry, uvec2(y, x), channel, winner);
        sum += mix(vec4(0.0), grad, equal(winner, uvec4(tap)));
      }
    }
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
