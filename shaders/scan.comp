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
  for (uint step = run * run_size; step < min(size, (run + 1u) * run_size); step++) {
    const uint element = (outer * size + step) * inner.x + column;
    total = combine_elements(KIND, total, read_element(source, element));
    if (!totals_only) write_element(target, element, total);
  }
  if (totals_only) write_element(target, item, total);
}
