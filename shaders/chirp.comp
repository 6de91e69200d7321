// What Bluestein's method convolves with: root(d * d, 2 * samples), at each distance d from a sample to a bin.
// Negative distances stand at the end.
#version 460
#include "common.glsl"
#include "roots.glsl"

void main() {
  const uint at = global_index(), distance = at < bins ? at : size - at, period = 2u * samples;
  if (at >= size) return;
  // The square may not fit a word, so it is reduced as it grows.
  uint square = 0u;
  for (int bit = findMSB(distance); bit >= 0; bit--) {
    square = 2u * square + (distance >> bit & 1u) * distance;
    square = min(square, square - period);
    square = min(square, square - period);
  }
  write_pair(target, at, floatBitsToUint(distance < samples ? root(square, period) : vec2(0.0)));
}
