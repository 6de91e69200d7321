// Attention in f32 arithmetic, for every device.
//
// A team of threads shares up to four rows. Each member works out four columns of their scores,
// puts the weights in shared memory, and then sums its own quads of the width over all the columns.
#version 460
#include "common.glsl"
#include "team.glsl"
#include "attention.glsl"

const uint TEAM = COLUMNS / 4, TEAMS = THREADS / TEAM, OWN_ROWS = ROWS / TEAMS;
const uint QUADS = WIDTH / 4, OWN_QUADS = QUADS / TEAM;

// Shared memory, in quads. Lines have a spare quad, to spread them over the banks.
const uint PITCH = QUADS + 1, WEIGHT_PITCH = TEAM + 1;
const uint OWN = TEAM > SUBGROUP ? THREADS : 0, OTHER = OWN + ROWS * PITCH, OTHER_PAIR = OTHER + COLUMNS * PITCH;
const uint WEIGHTS = OTHER_PAIR + COLUMNS * PITCH, OWN_PAIR = WEIGHTS + ROWS * WEIGHT_PITCH;
const uint PAIR_WEIGHTS = OWN_PAIR + ROWS * PITCH;

// A thread has rows team + i * TEAMS, columns member + j * TEAM and quads member + j * TEAM.
uint team, member;
vec4 sums[OWN_ROWS * OWN_QUADS], pair_sums[OWN_ROWS * OWN_QUADS];

#define EACH_ROW(i) [[unroll]] for (uint i = 0u; i < OWN_ROWS; i++)
#define EACH_QUAD(j) [[unroll]] for (uint j = 0u; j < OWN_QUADS; j++)
#define EACH_COLUMN(j) [[unroll]] for (uint j = 0u; j < 4u; j++)

vec4 shared_quad(const uint at) { return uintBitsToFloat(tile[at]); }

vec4 fetch(const Heads from, const uint step, const uint steps, const uint along) {
  vec4 value = vec4(0.0);
  if (step >= steps || along >= width) return value;
  const uint element = step_element(from, step) + along;
  if (ALIGNED) return read_float4(DTYPE, from.address, element);
  UNROLLED_ON_GPU(lane, 4u) {
    if (along + lane < width) value[lane] = read_float(DTYPE, from.address, element + lane);
  }
  return value;
}

void stage(const Heads from, const uint first, const uint steps, const uint lines, const uint base) {
  UNROLLED_ON_GPU(round, (lines * QUADS + THREADS - 1u) / THREADS) {
    const uint at = round * THREADS + thread_index(), line = at / QUADS;
    if (lines * QUADS % THREADS != 0u && line >= lines) continue;
    tile[base + at + line] = floatBitsToUint(fetch(from, first + line, steps, at % QUADS * 4u));
  }
}

// The products of this thread's rows with its columns: one row in each column of the result.
mat4 products(const uint rows, const uint columns) {
  mat4 sum = mat4(0.0);
  [[dont_unroll]] for (uint first = 0u; first < QUADS; first += TEAM) UNROLLED_ON_GPU(next, TEAM) {
    const uint quad = first + next;
    mat4 theirs;
    EACH_COLUMN(j) theirs[j] = shared_quad(columns + (member + j * TEAM) * PITCH + quad);
    EACH_ROW(i) {
      const vec4 ours = shared_quad(rows + (team + i * TEAMS) * PITCH + quad);
      EACH_COLUMN(j) {
        const vec4 b = theirs[j];
        sum[i][j] = fma(ours.w, b.w, fma(ours.z, b.z, fma(ours.y, b.y, fma(ours.x, b.x, sum[i][j]))));
      }
    }
  }
  return sum;
}

void accumulate(const bool pair, const uint weights, const uint columns) {
  UNROLLED_ON_GPU(owner, TEAM) {
    mat4 weight;
    EACH_ROW(i) weight[i] = shared_quad(weights + (team + i * TEAMS) * WEIGHT_PITCH + owner);
    UNROLLED_ON_GPU(column, 4u) EACH_QUAD(j) {
      const vec4 value = shared_quad(columns + (owner + column * TEAM) * PITCH + member + j * TEAM);
      EACH_ROW(i) {
        const uint at = i * OWN_QUADS + j;
        if (pair) pair_sums[at] = fma(vec4(weight[i][column]), value, pair_sums[at]);
        else sums[at] = fma(vec4(weight[i][column]), value, sums[at]);
      }
    }
  }
}

void share_weights(const uint base, const uint i, const vec4 weights) {
  tile[base + (team + i * TEAMS) * WEIGHT_PITCH + member] = floatBitsToUint(weights);
}

void main() {
  find_share();
  team = thread_index() / TEAM;
  member = thread_index() % TEAM;
  stage(own, first_row, OWN_STEPS, ROWS, OWN);
  if (PASS != PASS_FORWARD) stage(own_pair, first_row, OWN_STEPS, ROWS, OWN_PAIR);
  EACH_ROW(i) EACH_QUAD(j) sums[i * OWN_QUADS + j] = pair_sums[i * OWN_QUADS + j] = vec4(0.0);

  // A lane for each row: its largest score so far, and this thread's part of its sum of weights.
  vec4 top = vec4(-INFINITY), total = vec4(0.0);
  // For each of this thread's queries, be they rows or columns.
  mat4x2 statistics;
  if (PASS == PASS_QUERY_GRAD) EACH_ROW(i) statistics[i] = query_statistics(first_row + team + i * TEAMS);

  for (uint column = first_column; column < end_column; column += COLUMNS) {
    barrier();
    stage(other, column, OTHER_STEPS, COLUMNS, OTHER);
    stage(other_pair, column, OTHER_STEPS, COLUMNS, OTHER_PAIR);
    if (PASS == PASS_KEY_GRAD) EACH_COLUMN(j) statistics[j] = query_statistics(column + member + j * TEAM);
    barrier();
    mat4 scores = products(OWN, OTHER);
    EACH_ROW(i) EACH_COLUMN(j) {
      scores[i][j] = score(scores[i][j], first_row + team + i * TEAMS, column + member + j * TEAM);
    }
    if (PASS == PASS_FORWARD) {
      vec4 new_top = top;
      EACH_ROW(i) EACH_COLUMN(j) new_top[i] = max(new_top[i], scores[i][j]);
      new_top = team_max(new_top, TEAM);
      EACH_ROW(i) {
        const float pivot = finite_pivot(new_top[i]), decay = exp(top[i] - pivot);
        const vec4 weights = exp(scores[i] - pivot);
        total[i] = total[i] * decay + (weights.x + weights.y) + (weights.z + weights.w);
        EACH_QUAD(j) sums[i * OWN_QUADS + j] *= decay;
        share_weights(WEIGHTS, i, weights);
      }
      top = new_top;
    } else {
      const mat4 weight_grads = products(OWN_PAIR, OTHER_PAIR);
      EACH_ROW(i) {
        vec4 weights, score_grads;
        EACH_COLUMN(j) {
          const vec2 query = statistics[OWNS_KEYS ? j : i];
          weights[j] = exp(scores[i][j] - query.x);
          score_grads[j] = weights[j] * (weight_grads[i][j] - query.y);
        }
        share_weights(WEIGHTS, i, score_grads);
        if (OWNS_KEYS) share_weights(PAIR_WEIGHTS, i, weights);
      }
    }
    barrier();
    accumulate(false, WEIGHTS, PASS == PASS_FORWARD ? OTHER_PAIR : OTHER);
    if (OWNS_KEYS) accumulate(true, PAIR_WEIGHTS, OTHER_PAIR);
  }

  if (PASS == PASS_FORWARD) total = team_sum(total, TEAM);
  EACH_ROW(i) {
    const uint row = first_row + team + i * TEAMS;
    const float factor = PASS != PASS_FORWARD ? scale : total[i] == 0.0 ? 0.0 : 1.0 / total[i];
    if (PASS == PASS_FORWARD && member == 0u && row < queries) write_log_sum(row, top[i], total[i]);
    EACH_QUAD(j) {
      write_result(result, row, (member + j * TEAM) * 4u, sums[i * OWN_QUADS + j] * factor);
      if (OWNS_KEYS) write_result(pair_result, row, (member + j * TEAM) * 4u, pair_sums[i * OWN_QUADS + j]);
    }
  }
}
