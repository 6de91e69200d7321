// Running sums or products along [outer, size, inner]. A team walks one run of the axis, and each member takes TERMS
// neighbours at a turn. A long axis takes three steps: the total of each run, a scan of the totals, and the runs again
// from those.
#version 460
#include "common.glsl"
#include "team.glsl"
#include "element.glsl"

const uint IDENTITY = KIND == REDUCTION_SUM ? 0u : DTYPE == DTYPE_F32 ? 0x3f800000u : 1u;

// The total of the earlier members' values. It leaves that of the whole team in `value`.
uvec2 total_before(inout uvec2 value) {
  uvec2 before = uvec2(IDENTITY, 0u);
  for (uint distance = 1u; distance < TEAM; distance *= 2u) {
    const uvec2 other = exchange(value.xyxy, distance).xy;
    if ((thread_index() & distance) != 0u) before = combine_elements(KIND, other, before);
    value = combine_elements(KIND, other, value);
  }
  return before;
}

void main() {
  const uint member = thread_index() % TEAM, wanted = group_index() * (THREADS / TEAM) + thread_index() / TEAM;
  const uint item = min(wanted, items - 1u);
  uint outer = item;
  const uint column = peel(outer, inner), run = peel(outer, runs);
  uvec2 total = !totals_only && run > 0u ? read_element(scanned_totals, item - inner.x) : uvec2(IDENTITY, 0u);
  const uint start = outer * size * inner.x + column, end = wanted < items ? size : 0u;
  // For a total alone, the members need meet only at the end.
  const bool shares_turns = TEAM > 1u && !totals_only;
  // A load cannot pass a store, so a turn's are made together.
  [[dont_unroll]] for (uint done = 0u; done < run_size; done += TEAM * TERMS) {
    const uint first = run * run_size + done + member * TERMS;
    uvec2 terms[TERMS];
    if (IN_QUADS) UNROLLED_ON_GPU(i, TERMS / 4u) {
      const uvec4 quad = read_quad(source, (start + min(first + 4u * i, size - 4u)) / 4u);
      UNROLLED_ON_GPU(lane, 4u) terms[4u * i + lane] = uvec2(quad[lane], 0u);
    }
    else UNROLLED_ON_GPU(i, TERMS) terms[i] = read_element(source, start + min(first + i, size - 1u) * inner.x);
    uvec2 running = total, own = uvec2(IDENTITY, 0u);
    if (shares_turns) {
      UNROLLED_ON_GPU(i, TERMS) if (first + i < end) own = combine_elements(KIND, own, terms[i]);
      running = combine_elements(KIND, total, total_before(own));
    }
    uvec4 totals;
    UNROLLED_ON_GPU(i, TERMS) if (first + i < end) {
      running = combine_elements(KIND, running, terms[i]);
      totals[i % 4u] = running.x;
      if (!totals_only && !IN_QUADS) write_element(target, start + (first + i) * inner.x, running);
      if (!totals_only && IN_QUADS && i % 4u == 3u) write_quad(target, (start + first + i) / 4u, totals);
    }
    total = shares_turns ? combine_elements(KIND, total, own) : running;
  }
  if (totals_only) total_before(total);
  if (totals_only && member == 0u && wanted < items) write_element(target, item, total);
}
