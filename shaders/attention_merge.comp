// Joins the parts of a split forward pass of attention. Their sums are `other`, and no heads are folded.
//
// A team of threads makes one quad of the result. Each member takes COLUMNS neighbouring parts, with all its loads in
// flight together, and the members add in a fixed tree. Empty parts at the end add zeros, and so change no bit.
#version 460
#include "common.glsl"
#include "team.glsl"
#include "attention.glsl"

void main() {
  const uint team_shift = findMSB((parts.x + COLUMNS - 1u) / COLUMNS * 2u - 1u), team = 1u << team_shift;
  const uint index = group_index() * THREADS + thread_index(), member = index & (team - 1u);
  const uint quads = (value_width + 3u) / 4u, along = (index >> team_shift) % quads * 4u;
  const uint rows = launch_heads.x * queries, wanted = (index >> team_shift) / quads;
  // Threads past the end still take part in the exchanges.
  const uint element = min(wanted, rows - 1u), row = element % queries;
  entry = element / queries;
  head = peel(entry, heads);
  part = 0u;

  vec2 tops_and_totals[COLUMNS];
  vec4 part_sums[COLUMNS];
  EACH(i, COLUMNS) {
    const uint each = member * COLUMNS + i, read = min(each, parts.x - 1u);
    const uint at = step_element(other, false, row) + read * other.part_stride + along;
    tops_and_totals[i] = uintBitsToFloat(read_fixed_pair(part_totals, element * parts.x + read));
    part_sums[i] = read_up_to_4(DTYPE_F32, other.address, at, value_width - along);
    if (each != read) {
      tops_and_totals[i] = vec2(-INFINITY, 0.0);
      part_sums[i] = vec4(0.0);
    }
  }
  float top = -INFINITY, total = 0.0;
  EACH(i, COLUMNS) top = max(top, tops_and_totals[i].x);
  top = team_max(vec4(top), team).x;
  vec4 sum = vec4(0.0);
  EACH(i, COLUMNS) {
    const float decay = exp(tops_and_totals[i].x - finite_pivot(top));
    total = fma(decay, tops_and_totals[i].y, total);
    sum = fma(vec4(decay), part_sums[i], sum);
  }
  total = team_sum(vec4(total), team).x;
  sum = team_sum(sum, team);
  if (member != 0u || wanted >= rows) return;
  write_result(false, row, along, sum * normaliser(total));
  if (along == 0u) write_log_sum(row, top, total);
}
