// The transforms around Winograd's convolution: M x M^T for each tile x, where M is TO by FROM.
//
// One side is 36 cells, stored as [cell, tile, channel] for a batched product. The other is tiles of
// images, 4 pixels apart; a 3x3 kernel counts as an image of one tile. A thread takes one row of a tile
// and four channels, and the cache serves the rows that read the same cells.
#version 460
#include "common.glsl"

layout(constant_id = 8) const uint FROM = 6;
layout(constant_id = 9) const uint TO = 6;
// The results are a convolution's, and can be worked out directly.
layout(constant_id = 10) const bool MENDS = false;

layout(binding = 0) uniform Parameters {
  Divisor channel_quads, tiles_w, tiles_h;
  Address source, images, weights;
  // Of the side that is images. Pairs are (vertical, horizontal).
  uvec2 size, padding;
  // Of the convolution's input.
  uvec2 input_size;
  uint inputs, first_tap, tap_pitch, input_pitch, output_pitch;
  uint items, tiles, first_position;
  // Two quads for each row of M.
  vec4 matrix[12];
  uvec4 table[TABLE_ROWS];
};

#include "program.glsl"

const bool TO_CELLS = TO == 6;

float entry(const uint row, const uint column) { return matrix[row * 2u + column / 4u][column % 4u]; }

// The transforms spread a NaN or an infinity over its whole tile, so results that are not finite are redone.
vec4 direct(const uint image, const uvec2 pixel, const uint channel) {
  vec4 sum = vec4(0.0);
  [[dont_unroll]] for (uint tap = 0u; tap < 9u; tap++) {
    const uvec2 cell = pixel + uvec2(tap / 3u, tap % 3u) - padding;
    if (any(greaterThanEqual(cell, input_size))) continue;
    const uint first = ((image * input_size.x + cell.x) * input_size.y + cell.y) * inputs;
    [[dont_unroll]] for (uint i = 0u; i < inputs; i++) {
      const float x = read_float(DTYPE_F32, images, first + i);
      const uint weight = first_tap + tap * tap_pitch + i * input_pitch + channel * output_pitch;
      [[unroll]] for (uint lane = 0u; lane < 4u; lane++) {
        sum[lane] += x * read_float(DTYPE_F32, weights, weight + lane * output_pitch);
      }
    }
  }
  return sum;
}

void main() {
  if (global_index() >= items) return;
  uint rest = global_index();
  const uint quads = channel_quads.x, quad = peel(rest, channel_quads), row = rest % TO, tile = rest / TO;
  uint image = tile;
  const uint x = peel(image, tiles_w), y = peel(image, tiles_h);
  const uvec2 corner = uvec2(y, x) * 4u;
  if (!TO_CELLS && corner.x + row >= size.x) return;

  vec4 partial[FROM];
  [[unroll]] for (uint j = 0u; j < FROM; j++) partial[j] = vec4(0.0);
  UNROLLED_ON_GPU(i, FROM) {
    const float factor = entry(row, i);
    [[unroll]] for (uint j = 0u; j < FROM; j++) {
      const uvec2 cell = corner + uvec2(i, j) - padding;
      const uint line = TO_CELLS ? (image * size.x + cell.x) * size.y + cell.y : (i * 6u + j) * tiles + tile;
      vec4 value = vec4(0.0);
      if (!TO_CELLS || all(lessThan(cell, size))) value = uintBitsToFloat(read_fixed_quad(source, line * quads + quad));
      partial[j] = fma(vec4(factor), value, partial[j]);
    }
  }

  [[dont_unroll]] for (uint column = 0u; column < (TO_CELLS ? TO : min(TO, size.y - corner.y)); column++) {
    vec4 result = vec4(0.0);
    [[unroll]] for (uint j = 0u; j < FROM; j++) result = fma(vec4(entry(column, j)), partial[j], result);
    const uvec2 pixel = corner + uvec2(row, column);
    if (MENDS && !is_finite(dot(abs(result), vec4(1.0)))) result = direct(image, pixel, quad * 4u);
    const uint line = TO_CELLS ? (row * 6u + column) * tiles + tile : (image * size.x + pixel.x) * size.y + pixel.y;
    epilogue(first_position + (line * quads + quad) * 4u, floatBitsToUint(result));
  }
}
