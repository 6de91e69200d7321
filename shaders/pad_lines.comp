// Copies matrices of 16-bit elements so that each line starts on a multiple of UNIT, which is 4 or 8, and is filled out
// with zeros. A thread makes one unit.
#version 460
#include "common.glsl"
#include "program/access.glsl"

void main() {
  if (global_index() >= items) return;
  uint entry = global_index();
  const uint along = peel(entry, line_units) * UNIT, line = peel(entry, lines);
  const uint first = element_of(0u, BATCH_RANK, entry) + line * pitch + along;
  uvec4 bits = uvec4(0u);
  [[unroll]] for (uint lane = 0u; lane < UNIT; lane++) {
    if (along + lane < run) bits[lane / 2u] |= read_half(address_of(0u), first + lane) << lane % 2u * 16u;
  }
  if (UNIT == 8u) write_quad(padded, global_index(), bits);
  else write_pair(padded, global_index(), bits.xy);
}
