// The transforms around Winograd's convolution: M x M^T for each tile x, where M is TO by FROM.
//
// One side is 36 cells, stored as [cell, tile, channel] for a batched product. The other is tiles of
// images, 4 pixels apart; a 3x3 kernel counts as an image of one tile. A thread takes one row of a tile
// and four channels, and the cache serves the rows that read the same cells.
#version 460
#include "common.glsl"
#include "program.glsl"

const bool TO_CELLS = TO == 6;

float entry(const uint row, const uint column) { return matrix[row * 2u + column / 4u][column % 4u]; }

// No row of a matrix gains more than 2^5. So if the half-transformed tiles are below 2^35, products of cells are below
// 2^80, and no sum of those can overflow. Nor can the last transform, from below 2^120.
const float SAFE_FOR_CELLS = 34359738368.0, SAFE_FOR_RESULTS = 1.3e36;

// Not finite if any lane is not.
float magnitude(const vec4 lanes) { return dot(abs(lanes), vec4(1.0)); }

bool is_below(const float size, const float limit) { return floatBitsToUint(size) < floatBitsToUint(limit); }

vec4 direct_sum(const uint quad, const uint quads) {
  vec4 sum = vec4(0.0);
  [[dont_unroll]] for (uint part = 0u; part < direct_parts; part++) {
    sum += uintBitsToFloat(read_quad(direct_sums, part * quads + quad));
  }
  return sum;
}

vec4 convolve(const uint image, const uvec2 pixel, const uint channel) {
  vec4 sum = vec4(0.0);
  [[dont_unroll]] for (uint tap = 0u; tap < 9u; tap++) {
    const uvec2 cell = pixel + uvec2(tap / 3u, tap % 3u) - direct.padding;
    if (any(greaterThanEqual(cell, direct.size))) continue;
    const uint first = ((image * direct.size.x + cell.x) * direct.size.y + cell.y) * direct.inputs;
    const uint first_weight = direct.first_tap + tap * direct.tap_pitch + channel * direct.output_pitch;
    [[dont_unroll]] for (uint i = 0u; i < direct.inputs; i++) {
      const float x = read_float(DTYPE_F32, direct.images, first + i);
      const uint weight = first_weight + i * direct.input_pitch;
      [[unroll]] for (uint lane = 0u; lane < 4u; lane++) {
        sum[lane] += x * read_float(DTYPE_F32, direct.weights, weight + lane * direct.output_pitch);
      }
    }
  }
  return sum;
}

// This thread's share: a row of a tile, and that row of M x.
uint quad, row, tile, image;
uvec2 corner;
vec4 partial[FROM];

void multiply_rows() {
  [[unroll]] for (uint j = 0u; j < FROM; j++) partial[j] = vec4(0.0);
  UNROLLED_ON_GPU(i, FROM) {
    const float factor = entry(row, i);
    [[unroll]] for (uint j = 0u; j < FROM; j++) {
      const uvec2 cell = corner + uvec2(i, j) - padding;
      const uint line = TO_CELLS ? (image * size.x + cell.x) * size.y + cell.y : (i * 6u + j) * tiles + tile;
      vec4 value = vec4(0.0);
      if (!TO_CELLS || all(lessThan(cell, size))) {
        value = uintBitsToFloat(read_fixed_quad(source, line * channel_quads.x + quad));
      }
      partial[j] = fma(vec4(factor), value, partial[j]);
    }
  }
}

void multiply_columns(const bool checks) {
  const uint quads = channel_quads.x;
  [[dont_unroll]] for (uint column = 0u; column < (TO_CELLS ? TO : min(TO, size.y - corner.y)); column++) {
    vec4 result = vec4(0.0);
    [[unroll]] for (uint j = 0u; j < FROM; j++) result = fma(vec4(entry(column, j)), partial[j], result);
    const uvec2 pixel = corner + uvec2(row, column);
    const uint line = TO_CELLS ? (row * 6u + column) * tiles + tile : (image * size.x + pixel.x) * size.y + pixel.y;
    if (checks && !is_finite(magnitude(result))) {
      if (GUARD == GUARD_CONVOLVE) result = convolve(image, pixel, quad * 4u);
      else result = direct_sum(line * quads + quad, 9u * quads);
    }
    epilogue(first_position + (line * quads + quad) * 4u, floatBitsToUint(result));
  }
}

void main() {
  if (global_index() >= items) return;
  uint rest = global_index();
  quad = peel(rest, channel_quads);
  row = rest % TO;
  tile = rest / TO;
  image = tile;
  const uint x = peel(image, tiles_w), y = peel(image, tiles_h);
  corner = uvec2(y, x) * 4u;
  if (!TO_CELLS && corner.x + row >= size.x) return;

  multiply_rows();
  vec4 sizes = vec4(0.0);
  [[unroll]] for (uint j = 0u; j < FROM; j++) sizes += abs(partial[j]);
  // A kernel's transform is bound by latency, to which a check of each result would add.
  if (GUARD == GUARD_TAKE_DIRECT_SUMS && !is_below(magnitude(sizes), SAFE_FOR_RESULTS)) multiply_columns(true);
  else multiply_columns(GUARD == GUARD_CONVOLVE);
  if (GUARD == GUARD_WATCH && !is_below(magnitude(sizes), SAFE_FOR_CELLS)) write_word(alarm, 0u, ALARM_RAISED);
  if (GUARD == GUARD_TAKE_DIRECT_SUMS && global_index() == 0u) write_word(alarm, 0u, 0u);
}
