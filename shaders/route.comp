// Sorts rows by the expert that each has chosen, keeping their order, and cuts each expert's rows into tiles.
//
// A workgroup serves one expert and needs nothing from the others: it counts the rows of all earlier experts itself.
// Its tiles have the slots from `start / tile + expert` on, which is always room enough. A slot left over gets no rows.
#version 460
#include "common.glsl"
#include "team.glsl"

// Of four rows. An id out of range counts as 0, and a row past the last has no expert.
uvec4 experts_of(const uint row) {
  const uvec4 chosen = read_fixed_quad(ids, row / 4u);
  const uvec4 known = mix(uvec4(0u), chosen, lessThan(chosen, uvec4(experts)));
  return mix(uvec4(experts), known, lessThan(row + uvec4(0u, 1u, 2u, 3u), uvec4(rows)));
}

uint count(const bvec4 holds) { return uint(holds.x) + uint(holds.y) + uint(holds.z) + uint(holds.w); }

void main() {
  const uint expert = group_index(), thread = thread_index();
  const uint first_row = thread * run, end_row = min(rows, first_row + run);
  // The rows of earlier experts and of this one: at first in the thread's own run, and in the end in all.
  uvec2 counts = uvec2(0u);
  for (uint row = first_row; row < end_row; row += 4u) {
    const uvec4 chosen = experts_of(row);
    counts += uvec2(count(lessThan(chosen, uvec4(expert))), count(equal(chosen, uvec4(expert))));
  }
  uint in_earlier_runs = 0u;
  for (uint distance = 1u; distance < THREADS; distance *= 2u) {
    const uvec2 other = exchange(uvec4(counts, 0u, 0u), distance).xy;
    if ((thread & distance) != 0u) in_earlier_runs += other.y;
    counts += other;
  }

  const uint start = counts.x, end = start + counts.y;
  uint next = start + in_earlier_runs;
  for (uint row = first_row; row < end_row; row += 4u) {
    const uvec4 chosen = experts_of(row);
    [[unroll]] for (uint lane = 0u; lane < 4u; lane++) {
      if (chosen[lane] != expert) continue;
      write_word(order, next, row + lane);
      next++;
    }
  }
  for (uint nth = thread; nth <= quotient(end, tile_rows) - quotient(start, tile_rows); nth += THREADS) {
    const uint slot = quotient(start, tile_rows) + expert + nth, first = min(end, start + nth * tile_rows.x);
    write_pair(spans, slot, uvec2(first, min(end, first + tile_rows.x)));
    write_word(owners, slot, expert);
  }
}
