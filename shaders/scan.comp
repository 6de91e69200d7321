// Running sums along [outer, size, inner]. A thread walks one run of the axis. A long axis takes
// three steps: the total of each run, a scan of the totals, and the runs again from those.
#version 460
#include "common.glsl"
#include "element.glsl"

void main() {
  const uint item = global_index();
  if (item >= items) return;
  uint outer = item;
  const uint column = peel(outer, inner), run = peel(outer, runs);
  uvec2 sum = !totals_only && run > 0u ? read_element(scanned_totals, item - inner.x) : uvec2(0u);
  for (uint step = run * run_size; step < min(size, (run + 1u) * run_size); step++) {
    const uint element = (outer * size + step) * inner.x + column;
    sum = add_elements(sum, read_element(source, element));
    if (!totals_only) write_element(target, element, sum);
  }
  if (totals_only) write_element(target, item, sum);
}
