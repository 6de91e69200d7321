// Attention's forward pass for a few queries, where the time goes to reading keys and values once.
//
// They go straight from memory to registers, in 16-byte loads that are all in flight together. A team of threads
// takes a key, each member with eight of its elements, and meets it with up to four rows. Every team keeps a softmax
// of its own, so the loop has no barrier where a subgroup can hold a team. The teams join at the end.
#version 460
#include "common.glsl"
#include "team.glsl"
#include "attention.glsl"

const uint TEAM = WIDTH / 8, TEAMS = THREADS / TEAM, TEAM_KEYS = COLUMNS / TEAMS;
const bool HALVES = KEY_DTYPE != DTYPE_F32;
// For a member's share of one step.
const uint LOADS = HALVES ? 1 : 2;

// Shared memory, in quads. Each team has a line of sums.
const uint LINE = ROWS * 2 * TEAM, TOPS = 0, TOTALS = TEAMS, SUMS = 2 * TEAMS;

uint team, member;
vec4 query_quads[ROWS * 2], sums[ROWS * 2];
uvec4 key_bits[TEAM_KEYS * LOADS], value_bits[TEAM_KEYS * LOADS];
// A lane for each row: its largest score so far, its sum of weights and its seed.
vec4 top, total;
uvec4 row_seeds;

// Where each of a member's two quads starts, so that a team's loads are side by side.
uint along_of(const uint owner, const uint quad) { return (HALVES ? owner * 2u + quad : owner + quad * TEAM) * 4u; }

uvec4 fetch(const Heads from, const uint count, const uint key, const uint load) {
  const uint along = along_of(member, load);
  uvec4 bits = uvec4(0u);
  if (key < end_column && along < count) {
    bits = read_fixed_quad(from.address, (step_element(from, true, key) + along) / (HALVES ? 8u : 4u));
  }
  return bits;
}

#define WIDENED(bits, i, quad) \
  widen4(KEY_DTYPE, !HALVES ? bits[i * LOADS + quad % LOADS] : quad == 0u ? bits[i * LOADS] : bits[i * LOADS].zwzw)

// Of the team's key `i` with each row.
vec4 products(const uint i) {
  vec4 sum = vec4(0.0);
  EACH(quad, 2u) {
    const vec4 b = WIDENED(key_bits, i, quad);
    EACH(row, ROWS) {
      const vec4 a = query_quads[row * 2u + quad];
      sum[row] = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum[row]))));
    }
  }
  return team_sum(sum, TEAM);
}

void step_forward(const uint first_key) {
  EACH(i, TEAM_KEYS) EACH(load, LOADS) key_bits[i * LOADS + load] = fetch(other, width, first_key + i * TEAMS, load);
  EACH(i, TEAM_KEYS) EACH(load, LOADS) {
    value_bits[i * LOADS + load] = fetch(other_pair, value_width, first_key + i * TEAMS, load);
  }
  vec4 weights[TEAM_KEYS];
  EACH(i, TEAM_KEYS) weights[i] = products(i);
  EACH(row, ROWS) {
    float new_top = top[row];
    EACH(i, TEAM_KEYS) {
      weights[i][row] = masked(score_of(weights[i][row]), first_row + row, first_key + i * TEAMS);
      new_top = max(new_top, weights[i][row]);
    }
    const float pivot = finite_pivot(new_top), decay = exp(top[row] - pivot);
    top[row] = new_top;
    total[row] *= decay;
    EACH(quad, 2u) sums[row * 2u + quad] *= decay;
    EACH(i, TEAM_KEYS) {
      const float weight = exp(weights[i][row] - pivot);
      total[row] += weight;
      weights[i][row] = mix(0.0, weight, is_kept(row_seeds[row], first_key + i * TEAMS));
    }
  }
  EACH(i, TEAM_KEYS) EACH(quad, 2u) {
    const vec4 value = WIDENED(value_bits, i, quad);
    EACH(row, ROWS) sums[row * 2u + quad] = fma(vec4(weights[i][row]), value, sums[row * 2u + quad]);
  }
}

void join_teams() {
  barrier();
  if (member == 0u) tile[TOPS + team] = floatBitsToUint(top);
  barrier();
  vec4 highest = top;
  UNROLLED_ON_GPU(each, TEAMS) highest = max(highest, uintBitsToFloat(tile[TOPS + each]));
  vec4 decays = vec4(0.0);
  EACH(row, ROWS) decays[row] = exp(top[row] - finite_pivot(highest[row]));
  if (member == 0u) tile[TOTALS + team] = floatBitsToUint(total * decays);
  EACH(i, ROWS * 2u) tile[SUMS + team * LINE + i * TEAM + member] = floatBitsToUint(sums[i] * decays[i / 2u]);
  barrier();
  for (uint at = thread_index(); at < LINE; at += THREADS) {
    const uint row = at / (2u * TEAM), along = along_of(at % TEAM, at / TEAM % 2u);
    vec4 sum = vec4(0.0);
    float row_total = 0.0;
    UNROLLED_ON_GPU(each, TEAMS) {
      sum += uintBitsToFloat(tile[SUMS + each * LINE + at]);
      row_total += uintBitsToFloat(tile[TOTALS + each][row]);
    }
    write_result(false, first_row + row, along, sum * normaliser(row_total));
    if (along == 0u && first_row + row < QUERY_ROWS) write_log_sum(first_row + row, highest[row], row_total);
  }
}

void main() {
  find_share(true);
  team = thread_index() / TEAM;
  member = thread_index() % TEAM;
  EACH(i, ROWS * 2u) {
    const uint row = first_row + i / 2u, along = along_of(member, i % 2u);
    sums[i] = query_quads[i] = vec4(0.0);
    if (row < QUERY_ROWS && along < width) {
      query_quads[i] = read_float4(DTYPE, own.address, step_element(own, false, row) + along);
    }
  }
  EACH(row, ROWS) row_seeds[row] = seed_of(first_row + row);
  top = vec4(-INFINITY);
  total = vec4(0.0);
  [[dont_unroll]] for (uint column = first_column; column < end_column; column += COLUMNS) step_forward(column + team);
  join_teams();
}
