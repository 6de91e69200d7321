// A product so small that its time is latency. Each thread asks for all that it needs at once, straight from memory.
//
// A workgroup takes ROWS rows and GROUPS times four columns, and a TEAM of threads shares out k for each four. The
// epilogue's positions are `items` of a row, and each is given the sums of TAPS columns that lie `items` apart.
//
// If it REPEATS, it is the whole of a loop's step, and a workgroup has all the columns of its row. It then goes through
// the steps by itself, and keeps the weights of its first HELD rounds in registers.
#version 460
#include "common.glsl"
#include "team.glsl"

// The address in each row of the table, for this step and the next.
shared Address step_addresses[REPEATS ? 2 * MOST_STEP_ROWS : 1];
uint first_address = 0u;
#define ADDRESS_OF(access) (REPEATS ? step_addresses[first_address + access] : table[access].xy)
#include "program.glsl"

#define EACH(i, count) [[unroll]] for (uint i = 0u; i < (count); i++)

// The lanes of a thread's sums that belong to one item, and the items of a workgroup.
const uint SPAN = TAPS == 3 ? 4 : TAPS, GROUPS = THREADS / TEAM, ITEMS = GROUPS * 4 / SPAN;
// A spare quad spreads a team's sums over the banks.
const uint PITCH = GROUPS * ROWS + 1;
const uint ROUND_TERMS = TEAM * 4, ADDED_TOGETHER = TEAM < 8 ? TEAM : 8;

uint first_row, first_item, member, group;
// A lane for each of the thread's four columns.
vec4 sums[ROWS];
mat4 held[HELD + 1];

// Elements `first` to `first + 3` of a line, and 0 past k.
vec4 read_terms(const uint dtype, const Address base, const uint line, const uint step, const bool in_quads,
                const uint first) {
  vec4 terms;
  if (in_quads) terms = read_float4(dtype, base, line + (FILLS_STEPS ? first : min(first, k - 4u)));
  else EACH(i, 4u) terms[i] = read_float(dtype, base, line + (FILLS_STEPS ? first + i : min(first + i, k - 1u)) * step);
  return FILLS_STEPS ? terms : mix(vec4(0.0), terms, lessThan(first + uvec4(0u, 1u, 2u, 3u), uvec4(k)));
}

// The weights of the thread's four terms in the round that starts at `first_k`: a vector for each term.
mat4 read_weights(const uint first_k) {
  mat4 columns;
  EACH(lane, 4u) {
    const uint item = min(first_item + lane / SPAN * GROUPS + group, items - 1u);
    const uint line = start + (min(lane % SPAN, TAPS - 1u) * items + item) * column_pitch;
    columns[lane] = read_terms(DTYPE, weights, line, term_pitch, IN_QUADS, first_k + member * 4u);
  }
  return transpose(columns);
}

void add_round(const uint first_k, const mat4 terms) {
  EACH(row, ROWS) {
    const uint line = x_start + min(first_row + row, m - 1u) * x_pitch;
    const vec4 x = read_terms(X_DTYPE, address_of(0u), line, 1u, X_IN_QUADS, first_k + member * 4u);
    EACH(i, 4u) sums[row] = fma(vec4(x[i]), terms[i], sums[row]);
  }
}

void multiply() {
  const uint own_row = gl_LocalInvocationID.x / ITEMS, own_item = gl_LocalInvocationID.x % ITEMS;
  const uint position = min(first_row + own_row, m - 1u) * items + min(first_item + own_item, items - 1u);
  if (own_row < ROWS) read_ahead(position);
  EACH(row, ROWS) sums[row] = vec4(0.0);
  EACH(round, HELD) add_round(round * ROUND_TERMS, held[round]);
  [[dont_unroll]] for (uint first_k = HELD * ROUND_TERMS; first_k < k; first_k += ROUNDS * ROUND_TERMS) {
    EACH(round, ROUNDS) add_round(first_k + round * ROUND_TERMS, read_weights(first_k + round * ROUND_TERMS));
  }
  EACH(row, ROWS) tile[member * PITCH + row * GROUPS + group] = floatBitsToUint(sums[row]);
  barrier();
  if (own_row >= ROWS || first_row + own_row >= m || first_item + own_item >= items) return;

  precise vec4 total = vec4(0.0);
  [[dont_unroll]] for (uint first = 0u; first < TEAM; first += ADDED_TOGETHER) UNROLLED_ON_GPU(next, ADDED_TOGETHER) {
    total += uintBitsToFloat(tile[(first + next) * PITCH + own_row * GROUPS + own_item % GROUPS]);
  }
  const uint lane = own_item / GROUPS * SPAN;
  epilogue(position, floatBitsToUint(SPAN == 4u ? total : vec4(total[lane], total[lane + SPAN - 1u], 0.0, 0.0)));
}

Address read_address(const uint step) {
  return read_fixed_pair(addresses, min(step, steps - 1u) * step_rows + min(gl_LocalInvocationID.x, step_rows - 1u));
}

void main() {
  const uint thread = gl_LocalInvocationID.x;
  first_item = group_index();
  first_row = peel(first_item, row_tiles) * ROWS;
  first_item *= ITEMS;
  // Neighbouring threads read neighbouring weights.
  member = ALONG_K ? thread % TEAM : thread / GROUPS;
  group = ALONG_K ? thread / TEAM : thread % GROUPS;
  Address coming = REPEATS ? read_address(0u) : Address(0u);
  EACH(round, HELD) held[round] = read_weights(round * ROUND_TERMS);
  [[dont_unroll]] for (uint step = 0u; step < (REPEATS ? steps : 1u); step++) {
    if (REPEATS) {
      first_address = step % 2u * MOST_STEP_ROWS;
      if (thread < step_rows) step_addresses[first_address + thread] = coming;
      groupMemoryBarrier();
      barrier();
      coming = read_address(step + 1u);
    }
    multiply();
  }
}
