// Running sums or products along [outer, size, inner]. A thread walks one run of the axis. A long axis
// takes three steps: the total of each run, a scan of the totals, and the runs again from those.
#version 460
#include "common.glsl"
#include "element.glsl"

void main() {
  const uint item = global_index();
  if (item >= items) return;
  uint outer = item;
  const uint column = peel(outer, inner), run = peel(outer, runs);
  const uint identity = KIND == REDUCTION_SUM ? 0u : DTYPE == DTYPE_F32 ? floatBitsToUint(1.0) : 1u;
  uvec2 total = !totals_only && run > 0u ? read_element(scanned_totals, item - inner.x) : uvec2(identity, 0u);
  const uint start = outer * size * inner.x + column, end = min(size, (run + 1u) * run_size);
  // A load cannot pass a store, so eight are made at a time.
  [[dont_unroll]] for (uint first = run * run_size; first < end; first += 8u) {
    uvec2 terms[8];
    if (IN_QUADS) UNROLLED_ON_GPU(i, 2u) {
      const uvec4 quad = read_quad(source, (start + min(first + 4u * i, end - 4u)) / 4u);
      UNROLLED_ON_GPU(lane, 4u) terms[4u * i + lane] = uvec2(quad[lane], 0u);
    }
    else UNROLLED_ON_GPU(i, 8u) terms[i] = read_element(source, start + min(first + i, end - 1u) * inner.x);
    uvec4 totals;
    UNROLLED_ON_GPU(i, 8u) if (first + i < end) {
      total = combine_elements(KIND, total, terms[i]);
      totals[i % 4u] = total.x;
      if (!totals_only && !IN_QUADS) write_element(target, start + (first + i) * inner.x, total);
      if (!totals_only && IN_QUADS && i % 4u == 3u) write_quad(target, (start + first + i) / 4u, totals);
    }
  }
  if (totals_only) write_element(target, item, total);
}
