// The epilogue alone: a thread takes LANES neighbouring positions, in each of STEPS tiles. It makes their loads first.
//
// Where an operand runs down the rows and not along them, as in a transpose, 32 neighbouring threads take a few
// positions each of several rows. They then read whole pieces of the cache's lines, as well as write them.
#version 460
#include "common.glsl"
#include "program.glsl"

// A tile is two runs wide.
const uint RUN = LANES == 4 ? 4 : 8, TILE_ROWS = THREADS / 2 / RUN;
const uint NOWHERE = 0xffffffffu;

uint position_at(const uint step) {
  const uint thread = gl_LocalInvocationID.x, own_tile = group_index() * STEPS + step;
  uint row = 0u, item = own_tile * THREADS + thread;
  if (IS_TILED) {
    row = own_tile;
    item = (peel(row, column_tiles) * 2u + thread / (THREADS / 2u)) * RUN + thread % RUN;
    row = row * TILE_ROWS + thread / RUN % TILE_ROWS;
  }
  return item < items && row < rows ? first_position + (row * items + item) * LANES : NOWHERE;
}

#define EACH_SLOT(slot) [[unroll]] for (uint slot = 0u; slot < READS_AHEAD; slot++)

void main() {
  uvec4 loaded[STEPS * READS_AHEAD];
  if (STEPS > 1u) UNROLLED_ON_GPU(step, STEPS) {
    const uint position = position_at(step);
    read_ahead(position == NOWHERE ? first_position : position);
    EACH_SLOT(slot) loaded[step * READS_AHEAD + slot] = ahead[slot];
  }
  UNROLLED_ON_GPU(step, STEPS) {
    if (STEPS > 1u) EACH_SLOT(slot) ahead[slot] = loaded[step * READS_AHEAD + slot];
    const uint position = position_at(step);
    if (position != NOWHERE) epilogue(position, uvec4(0u));
  }
}
