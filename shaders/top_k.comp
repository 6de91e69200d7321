// A merge sort of each row's columns that keeps only the first k of every run. A thread finds where
// one column belongs: by counting within a short run at first, then by a search of the sibling run.
#version 460
#include "common.glsl"
#include "order.glsl"

void main() {
  if (global_index() >= items) return;
  uint row = global_index();
  const uint place = peel(row, columns), start = row * columns.x, run = place >> run_shift << run_shift;
  uint column = place, rank = 0u;
  if (first_pass) {
    const uvec2 own = key(start + column);
    for (uint other = run; other < min(columns.x, run + (1u << run_shift)); other++) {
      rank += uint(precedes(key(start + other), other, own, column));
    }
  } else {
    const uint half_run = 1u << (run_shift - 1u), sibling = (place & ~(half_run - 1u)) ^ half_run;
    rank = place & (half_run - 1u);
    if (rank >= k) return;
    column = read_word(sorted, start + place);
    const uvec2 own = key(start + column);
    uint low = 0u, high = sibling < columns.x ? min(min(half_run, k), columns.x - sibling) : 0u;
    while (low < high) {
      const uint middle = (low + high) / 2u, other = read_word(sorted, start + sibling + middle);
      if (precedes(key(start + other), other, own, column)) low = middle + 1u;
      else high = middle;
    }
    rank += low;
  }
  if (rank < k) write_word(target, row * target_pitch + run + rank, column);
}
