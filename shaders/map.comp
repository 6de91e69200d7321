// The epilogue alone: a thread takes LANES neighbouring positions.
//
// Where an operand runs down the rows and not along them, as in a transpose, 32 neighbouring threads take a few
// positions each of several rows. They then read whole pieces of the cache's lines, as well as write them.
#version 460
#include "common.glsl"
#include "program.glsl"

// A tile is two runs wide.
const uint RUN = LANES == 4 ? 4 : 8, TILE_ROWS = THREADS / 2 / RUN;

void main() {
  const uint thread = gl_LocalInvocationID.x;
  uint row = 0u, item = global_index();
  if (IS_TILED) {
    row = group_index();
    item = (peel(row, column_tiles) * 2u + thread / (THREADS / 2u)) * RUN + thread % RUN;
    row = row * TILE_ROWS + thread / RUN % TILE_ROWS;
    if (row >= rows) return;
  }
  if (item < items) epilogue(first_position + (row * items + item) * LANES, uvec4(0u));
}
