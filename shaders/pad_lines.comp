// Copies matrices of 16-bit elements so that each line starts on a quad and is filled out with zeros. A thread makes
// one quad.
#version 460
#include "common.glsl"
#include "program/access.glsl"

void main() {
  if (global_index() >= items) return;
  uint entry = global_index();
  const uint along = peel(entry, line_quads) * 8u, line = peel(entry, lines);
  const uint first = element_of(0u, BATCH_RANK, entry) + line * pitch + along;
  uvec4 bits = uvec4(0u);
  [[unroll]] for (uint lane = 0u; lane < 8u; lane++) {
    if (along + lane < run) bits[lane / 2u] |= read_half(address_of(0u), first + lane) << lane % 2u * 16u;
  }
  write_quad(padded, global_index(), bits);
}
