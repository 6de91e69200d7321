// Attention in f32 arithmetic, for every device.
//
// A team of threads shares up to four rows. Each member works out four columns of their scores,
// puts the weights in shared memory, and then sums its own quads of the width over all the columns.
// Where whole steps would leave room for only a small tile, each product stages them a SLICE at a time.
#version 460
#include "common.glsl"
#include "team.glsl"
#include "attention.glsl"

const bool SLICED = SLICE != 0;
const uint TEAM = COLUMNS / 4, TEAMS = THREADS / TEAM, OWN_ROWS = ROWS / TEAMS;
// A thread's quads of each row of the two results.
const uint OWN_QUADS = (PASS == PASS_FORWARD ? VALUE_WIDTH : WIDTH) / 4 / TEAM, PAIR_QUADS = VALUE_WIDTH / 4 / TEAM;

// Quads of a step, and those of them that are staged together.
#define QUADS(pair) ((pair ? VALUE_WIDTH : WIDTH) / 4u)
#define STAGED(pair) (SLICED ? SLICE / 4u : QUADS(pair))

// Shared memory, in quads. Lines have a spare quad, to spread them over the banks.
#define PITCH(pair) (STAGED(pair) + 1u)
const uint WEIGHT_PITCH = TEAM + 1;
const uint OWN = TEAM > SUBGROUP ? THREADS : 0, OTHER = OWN + ROWS * PITCH(false);
const uint OTHER_PAIR = SLICED ? OTHER : OTHER + COLUMNS * PITCH(false), WEIGHTS = OTHER_PAIR + COLUMNS * PITCH(true);
const uint PAIR_WEIGHTS = WEIGHTS + ROWS * WEIGHT_PITCH;
const uint OWN_PAIR = SLICED ? OWN : PAIR_WEIGHTS + (OWNS_KEYS ? ROWS * WEIGHT_PITCH : 0);

// A thread has rows team + i * TEAMS, columns member + j * TEAM and quads member + j * TEAM.
uint team, member;
vec4 sums[OWN_ROWS * OWN_QUADS], pair_sums[OWN_ROWS * PAIR_QUADS];

#define EACH_ROW(i) EACH(i, OWN_ROWS)
#define EACH_COLUMN(j) EACH(j, 4u)

vec4 shared_quad(const uint at) { return uintBitsToFloat(tile[at]); }

// Stages the workgroup's own steps, or else those of the other side from `first` on.
void stage(const bool is_own, const bool pair, const uint first, const uint first_quad) {
  const Heads from = is_own ? (pair ? own_pair : own) : pair ? other_pair : other;
  const uint base = is_own ? (pair ? OWN_PAIR : OWN) : pair ? OTHER_PAIR : OTHER;
  const uint lines = is_own ? ROWS : COLUMNS, end = is_own ? OWN_STEPS : end_column;
  const uint quads = STAGED(pair), count = pair ? value_width : width;
  UNROLLED_ON_GPU(round, (lines * quads + THREADS - 1u) / THREADS) {
    const uint at = round * THREADS + thread_index(), line = at / quads, along = (first_quad + at % quads) * 4u;
    if (lines * quads % THREADS != 0u && line >= lines) continue;
    vec4 value = vec4(0.0);
    if (first + line < end && along < count) {
      const uint element = step_element(from, is_own == OWNS_KEYS, first + line) + along;
      value = read_up_to_4(is_own ? OWN_DTYPE : OTHER_DTYPE, from.address, element, count - along);
    }
    tile[base + at + line] = floatBitsToUint(value);
  }
}

// The products of this thread's rows with its columns: one row in each column of the result.
mat4 products(const bool pair, const uint column) {
  const uint rows = pair ? OWN_PAIR : OWN, columns = pair ? OTHER_PAIR : OTHER;
  mat4 sum = mat4(0.0);
  [[dont_unroll]] for (uint first = 0u; first < QUADS(pair); first += TEAM) {
    const uint staged = SLICED ? first % STAGED(pair) : first;
    if (SLICED && staged == 0u) {
      barrier();
      stage(true, pair, first_row, first);
      stage(false, pair, column, first);
      barrier();
    }
    UNROLLED_ON_GPU(next, TEAM) {
      const uint quad = staged + next;
      mat4 theirs;
      EACH_COLUMN(j) theirs[j] = shared_quad(columns + (member + j * TEAM) * PITCH(pair) + quad);
      EACH_ROW(i) {
        const vec4 ours = shared_quad(rows + (team + i * TEAMS) * PITCH(pair) + quad);
        EACH_COLUMN(j) {
          const vec4 b = theirs[j];
          sum[i][j] = fma(ours.w, b.w, fma(ours.z, b.z, fma(ours.y, b.y, fma(ours.x, b.x, sum[i][j]))));
        }
      }
    }
  }
  return sum;
}

// Adds to one of the results a slice of the weighted steps of the other side or, `of_pair`, of its pair.
void accumulate_slice(const bool pair, const bool of_pair, const uint first, const uint slice) {
  const uint weights = pair ? PAIR_WEIGHTS : WEIGHTS, columns = of_pair ? OTHER_PAIR : OTHER;
  const uint quads = STAGED(of_pair) / TEAM;
  if (SLICED) {
    barrier();
    stage(false, of_pair, first, slice * STAGED(of_pair));
    barrier();
  }
  UNROLLED_ON_GPU(owner, TEAM) {
    mat4 weight;
    EACH_ROW(i) weight[i] = shared_quad(weights + (team + i * TEAMS) * WEIGHT_PITCH + owner);
    UNROLLED_ON_GPU(column, 4u) EACH(j, quads) {
      const vec4 value = shared_quad(columns + (owner + column * TEAM) * PITCH(of_pair) + member + j * TEAM);
      EACH_ROW(i) {
        const uint at = i * (pair ? PAIR_QUADS : OWN_QUADS) + slice * quads + j;
        if (pair) pair_sums[at] = fma(vec4(weight[i][column]), value, pair_sums[at]);
        else sums[at] = fma(vec4(weight[i][column]), value, sums[at]);
      }
    }
  }
}

// Written out, since NVIDIA's compiler unrolls no loop that holds a barrier, and would keep the sums in memory.
#define ADD_SLICE(i) if (i * STAGED(of_pair) < QUADS(of_pair)) accumulate_slice(pair, of_pair, first, i);
void accumulate(const bool pair, const bool of_pair, const uint first) {
  accumulate_slice(pair, of_pair, first, 0u);
  if (SLICED) { ADD_SLICE(1u) ADD_SLICE(2u) ADD_SLICE(3u) ADD_SLICE(4u) ADD_SLICE(5u) ADD_SLICE(6u) ADD_SLICE(7u) }
}

void share_weights(const uint base, const uint i, const vec4 weights) {
  tile[base + (team + i * TEAMS) * WEIGHT_PITCH + member] = floatBitsToUint(weights);
}

// Forward, a lane for each row: its largest score so far, and this thread's part of its sum of weights.
vec4 top, total;
// For each of this thread's queries, be they rows or columns.
mat4x2 statistics;
uvec4 row_seeds;

void load_statistics(const uint index, const uint row) {
  if (PASS != PASS_FORWARD) statistics[index] = read_statistics(row);
  statistics[index].x = finite_pivot(statistics[index].x);
  row_seeds[index] = seed_of(row);
}

void weigh_forward(const uint column) {
  mat4 scores = products(false, column);
  vec4 new_top = top;
  EACH_ROW(i) EACH_COLUMN(j) {
    scores[i][j] = masked(score_of(scores[i][j]), first_row + team + i * TEAMS, column + member + j * TEAM);
    new_top[i] = max(new_top[i], scores[i][j]);
  }
  new_top = team_max(new_top, TEAM);
  EACH_ROW(i) {
    const float pivot = finite_pivot(new_top[i]), decay = exp(top[i] - pivot);
    vec4 weights = exp(scores[i] - pivot);
    total[i] = total[i] * decay + (weights.x + weights.y) + (weights.z + weights.w);
    EACH(j, OWN_QUADS) sums[i * OWN_QUADS + j] *= decay;
    EACH_COLUMN(j) weights[j] = mix(0.0, weights[j], is_kept(row_seeds[i], column + member + j * TEAM));
    share_weights(WEIGHTS, i, weights);
  }
  top = new_top;
}

void weigh_backward(const uint column) {
  const mat4 raw = products(false, column), weight_grads = products(true, column);
  EACH_ROW(i) {
    vec4 weights, score_grads;
    EACH_COLUMN(j) {
      const uint ours = first_row + team + i * TEAMS, theirs = column + member + j * TEAM, query = OWNS_KEYS ? j : i;
      const float score = score_of(raw[i][j]), masked_score = masked(score, ours, theirs);
      const bool kept = is_kept(row_seeds[query], OWNS_KEYS ? ours : theirs);
      const float weight = exp(masked_score - statistics[query].x);
      const vec2 both = weight_and_grad(score, weight, weight_grads[i][j], statistics[query].y, kept);
      weights[j] = both.x;
      score_grads[j] = both.y;
    }
    share_weights(WEIGHTS, i, score_grads);
    if (OWNS_KEYS) share_weights(PAIR_WEIGHTS, i, weights);
  }
}

void main() {
  find_share(false);
  team = thread_index() / TEAM;
  member = thread_index() % TEAM;
  if (!SLICED) stage(true, false, first_row, 0u);
  if (!SLICED && PASS != PASS_FORWARD) stage(true, true, first_row, 0u);
  EACH(i, OWN_ROWS * OWN_QUADS) sums[i] = vec4(0.0);
  if (OWNS_KEYS) EACH(i, OWN_ROWS * PAIR_QUADS) pair_sums[i] = vec4(0.0);
  top = vec4(-INFINITY);
  total = vec4(0.0);
  if (!OWNS_KEYS) EACH_ROW(i) load_statistics(i, first_row + team + i * TEAMS);

  for (uint column = first_column; column < end_column; column += COLUMNS) {
    if (!SLICED) {
      barrier();
      stage(false, false, column, 0u);
      stage(false, true, column, 0u);
    }
    if (OWNS_KEYS) EACH_COLUMN(j) load_statistics(j, column + member + j * TEAM);
    if (!SLICED) barrier();
    if (PASS == PASS_FORWARD) weigh_forward(column);
    else weigh_backward(column);
    if (!SLICED) barrier();
    accumulate(false, PASS == PASS_FORWARD, column);
    if (OWNS_KEYS) accumulate(true, true, column);
  }

  if (PASS == PASS_FORWARD) total = team_sum(total, TEAM);
  EACH_ROW(i) {
    const uint row = first_row + team + i * TEAMS;
    const float factor = PASS == PASS_FORWARD ? normaliser(total[i]) : scale;
    if (PASS == PASS_FORWARD && member == 0u && row < QUERY_ROWS) write_log_sum(row, top[i], total[i]);
    EACH(j, OWN_QUADS) write_result(false, row, (member + j * TEAM) * 4u, sums[i * OWN_QUADS + j] * factor);
    if (!OWNS_KEYS) continue;
    EACH(j, PAIR_QUADS) write_result(true, row, (member + j * TEAM) * 4u, pair_sums[i * PAIR_QUADS + j] * KEPT_SCALE);
  }
}
