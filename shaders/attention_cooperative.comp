// Attention on the device's matrix units, for aligned operands.
//
// A subgroup keeps its own steps and their sums in registers. The workgroup stages COLUMNS of the other side in shared
// memory, and each subgroup takes them STEP_BLOCKS matrices at a time. Scores become weights where they lie, since the
// layout of the matrices is known.
//
// Given a STRIP, the pass over keys stores the scores' gradients for attention_stored_cooperative.comp,
// and there is no pass over queries here to work them out again.
#version 460
#extension GL_KHR_shader_subgroup_vote : require
#include "cooperative.glsl"
#include "attention.glsl"
#include "attention_matrices.glsl"

const uint STEP = STEP_BLOCKS * SIDE, LOADS = ROUNDS(false), PAIR_LOADS = ROUNDS(true);
// Wide heads leave no registers for both gradients of a key, so each has launches of its own.
const bool SUMS_GRADS = PASS != PASS_FORWARD ? RESULTS != RESULTS_PAIR : false;
const bool SUMS_PAIR = OWNS_KEYS ? RESULTS != RESULTS_FIRST : false;

// Each of the STAGES in shared memory, in quads. The pass over keys has three numbers for each column too.
const uint OTHER_PAIR = COLUMNS * PITCH(false), PIVOTS = OTHER_PAIR + COLUMNS * PITCH(true);
const uint DELTAS = PIVOTS + COLUMNS / 4, SEEDS = DELTAS + COLUMNS / 4;
const uint STAGE_QUADS = OWNS_KEYS ? SEEDS + COLUMNS / 4 : PIVOTS;
// Where a Left has another layout, each subgroup has room after them for a Sums and for the Left made from it.
const uint NARROWED = SIDE * SUM_PITCH, SCRATCH_QUADS = NARROWED + SIDE * SIDE / 8;
// The stage in use, and the line in it at which this step starts.
uint stage, first_line;

// Matrix number `at` of each of these belongs to the subgroup's block at % ROW_BLOCKS.
Left own_rows[ROW_BLOCKS * BLOCKS(false)], pair_rows[ROW_BLOCKS * BLOCKS(true)];
Sums sums[ROW_BLOCKS * SUM_BLOCKS(false)], pair_sums[ROW_BLOCKS * SUM_BLOCKS(true)];
const uint SCORE_BLOCKS = ROW_BLOCKS * STEP_BLOCKS;
Sums scores[SCORE_BLOCKS], weights[SCORE_BLOCKS], grads[SCORE_BLOCKS];
Left narrow_weights[SCORE_BLOCKS], narrow_grads[SCORE_BLOCKS];
#define EACH_SCORE(at, i) EACH(at, SCORE_BLOCKS) EACH(i, HELD)

// For each row of queries that a thread holds. Forward, `totals` are its parts of the sums of weights.
float pivots[ROW_BLOCKS * HELD], totals[ROW_BLOCKS * HELD], row_deltas[ROW_BLOCKS * HELD];
uint row_seeds[ROW_BLOCKS * HELD];
#define HELD_ROW(at, i) ((at) % ROW_BLOCKS * HELD + ROW_LEADER(i))

// The own step of an element, and how far into the step its column is from the thread's first.
uint own_step_of(const uint at, const uint i) {
  return own_first + first_place.x + (at % ROW_BLOCKS * SIDE + offsets[i].x);
}
uint column_of(const uint at, const uint i) { return at / ROW_BLOCKS * SIDE + offsets[i].y; }

// The subgroup's own steps on their way to the matrices, or 0 past their end.
const uint OWN_LOADS = ((WIDTH > VALUE_WIDTH ? WIDTH : VALUE_WIDTH) + PIECE - 1) / PIECE * PIECE_ROUNDS;
Chunk own_chunks[2 * ROW_BLOCKS * OWN_LOADS];
#define OWN_CHUNK(pair, row, piece, i) own_chunks[(2u * row + uint(pair)) * OWN_LOADS + piece * PIECE_ROUNDS + i]

void fetch_piece(const bool pair, const uint row, const uint piece) {
  const Heads from = pair ? own_pair : own;
  EACH(round, PIECE_ROUNDS) {
    const uvec2 moved = moved_of_piece(round);
    const uint step = own_first + row * SIDE + moved.x, chunk = piece * PIECE / 8u + moved.y;
    const uint quad = step_quad(from, OWNS_KEYS, step) + chunk, count = pair ? value_width : width;
    Chunk bits = NO_CHUNK;
    if (all(bvec2(step < OWN_STEPS, chunk * 8u < count))) bits = READ_CHUNK(read_fixed_quad, from.address, quad);
    OWN_CHUNK(pair, row, piece, round) = bits;
  }
}

void load_piece(const bool pair, const uint row, const uint piece) {
  own_barrier();
  EACH(round, PIECE_ROUNDS) {
    const uvec2 moved = moved_of_piece(round);
    STASH_CHUNK(own_lines + moved.x * PIECE_PITCH + moved.y, OWN_CHUNK(pair, row, piece, round));
  }
  own_barrier();
  EACH(j, BLOCKS(pair)) if (j / PIECE_BLOCKS == piece) {
    const uint at = own_lines + j % PIECE_BLOCKS * SIDE / 8u;
    if (pair) LOAD_MATRIX(pair_rows[j * ROW_BLOCKS + row], at, PIECE_PITCH, BY_ROWS);
    else LOAD_MATRIX(own_rows[j * ROW_BLOCKS + row], at, PIECE_PITCH, BY_ROWS);
  }
}

void fetch_own(const uint row) {
  FOR_PIECES(fetch_piece, false, row, WIDTH)
  if (SUMS_GRADS) FOR_PIECES(fetch_piece, true, row, VALUE_WIDTH)
}

void load_own(const uint row) {
  FOR_PIECES(load_piece, false, row, WIDTH)
  if (SUMS_GRADS) FOR_PIECES(load_piece, true, row, VALUE_WIDTH)
}

// The staged matrix of one of the step's blocks and a block of the width.
uint staged_at(const bool pair, const uint block, const uint along) {
  const uint in_step = (pair ? OTHER_PAIR : 0u) + block * SIDE * PITCH(pair) + along * SIDE / 8u;
  return stage + first_line * PITCH(pair) + in_step;
}

// The products of the step with the own rows, in `scores`, or those of the pairs, in `grads`.
void multiply(const bool pair) {
  Sums sum[SCORE_BLOCKS];
  EACH(at, SCORE_BLOCKS) sum[at] = Sums(0.0);
  EACH(j, BLOCKS(pair)) EACH(block, STEP_BLOCKS) {
    Right theirs;
    LOAD_MATRIX(theirs, staged_at(pair, block, j), PITCH(pair), BY_COLUMNS);
    EACH(row, ROW_BLOCKS) {
      const uint at = block * ROW_BLOCKS + row, ours = j * ROW_BLOCKS + row;
      if (pair) sum[at] = MULTIPLY_ADD(pair_rows[ours], theirs, sum[at], OWNS_KEYS);
      else sum[at] = MULTIPLY_ADD(own_rows[ours], theirs, sum[at], OWNS_KEYS);
    }
  }
  if (pair) EACH(at, SCORE_BLOCKS) grads[at] = sum[at];
  else EACH(at, SCORE_BLOCKS) scores[at] = sum[at];
}

// Adds to a result the other side times the scores' gradients or, `of_pair`, its pair times the weights.
void accumulate(const bool of_pair) {
  EACH(block, STEP_BLOCKS) EACH(j, SUM_BLOCKS(of_pair)) {
    Right theirs;
    LOAD_MATRIX(theirs, staged_at(of_pair, block, j) + FIRST_SUMMED(of_pair) / 8u, PITCH(of_pair), BY_ROWS);
    EACH(row, ROW_BLOCKS) {
      const uint at = block * ROW_BLOCKS + row, sum = j * ROW_BLOCKS + row;
      if (!of_pair) sums[sum] = MULTIPLY_ADD(narrow_grads[at], theirs, sums[sum], false);
      else if (OWNS_KEYS) pair_sums[sum] = MULTIPLY_ADD(narrow_weights[at], theirs, pair_sums[sum], false);
      else sums[sum] = MULTIPLY_ADD(narrow_weights[at], theirs, sums[sum], false);
    }
  }
}

// The first and the last of the rows, and of the keys, whose scores this subgroup has in a step.
uvec4 step_bounds(const uint column) {
  const uvec2 ours = uvec2(own_first, own_first + ROW_BLOCKS * SIDE - 1u), theirs = uvec2(column, column + STEP - 1u);
  return OWNS_KEYS ? uvec4(theirs, ours) : uvec4(ours, theirs);
}

// Whether none of them needs masking. Own queries past the end reach no result.
bool sees_all(const uint column) {
  const uvec4 bounds = step_bounds(column);
  return MASK == MASK_NONE && all(bvec4(bounds.w < key_count, !OWNS_KEYS || bounds.y < QUERY_ROWS,
                                        distance_of(bounds.x, bounds.w) <= ahead,
                                        !HAS_WINDOW || distance_of(bounds.y, bounds.z) >= -behind));
}

bool sees_none(const uint column) {
  const uvec4 bounds = step_bounds(column);
  return any(bvec4(own_first >= OWN_STEPS, column >= end_column, distance_of(bounds.y, bounds.z) > ahead,
                   HAS_WINDOW && distance_of(bounds.x, bounds.w) < -behind));
}

// The forward pass scales the products only as it weighs them, unless a cap or a float mask has to come between.
const bool SCALES_LATE = PASS != PASS_FORWARD ? false : HAS_SOFTCAP ? false : MASK != MASK_ADD;
#define LATE_SCALE (SCALES_LATE ? scale : 1.0)
const float LOG2_E = 1.44269504;

// Leaves the step's scores in `scores`, and in `weights` under the mask.
void find_scores(const uint column, const bool all_seen) {
  multiply(false);
  if (!SCALES_LATE) EACH_SCORE(at, i) {
    precise const float score = score_of(scores[at][i]);
    scores[at][i] = score;
  }
  EACH(at, SCORE_BLOCKS) weights[at] = scores[at];
  if (all_seen) return;
  const uint first = column + first_place.y;
  if (MASK != MASK_NONE) {
    EACH_SCORE(at, i) weights[at][i] = masked(weights[at][i], own_step_of(at, i), first + column_of(at, i));
    return;
  }
  ivec2 seen[ROW_BLOCKS * HELD];
  EACH(row, ROW_BLOCKS) EACH_HELD_ROW(i) {
    const uint step = own_step_of(row, i);
    seen[HELD_ROW(row, i)] = ivec2(OWNS_KEYS ? rows_seeing(step, 1u) : keys_seen(step, 1u)) - int(first);
  }
  EACH_SCORE(at, i) {
    const int along = int(column_of(at, i));
    const ivec2 range = seen[HELD_ROW(at, i)];
    const bool has_begun = OWNS_KEYS || HAS_WINDOW ? along >= range.x : true;
    weights[at][i] = mix(-INFINITY, weights[at][i], all(bvec2(has_begun, along < range.y)));
  }
}

bool is_kept_at(const uint column, const uint at, const uint i) {
  if (!HAS_DROPOUT) return true;
  const uint along = first_place.y + column_of(at, i), line = first_line + along;
  if (OWNS_KEYS) return is_kept(tile[stage + SEEDS + line / 4u][line % 4u], own_step_of(at, i));
  return is_kept(row_seeds[HELD_ROW(at, i)], column + along);
}

// A conversion to bf16 may truncate, as NVIDIA's does, and rounding by hand costs as much as a weight does. So weights
// are truncated, after growing by the share that this takes on average: 2^-8 / (2 ln 2), or a factor of 2^EXCESS.
const bool TRUNCATES = DTYPE == DTYPE_BF16 ? LAYOUT_LEFT_AGREES : false;
#define EXCESS (TRUNCATES ? 0.00405935 : 0.0)

#ifdef F32
Left narrow(const Sums matrix) {
  Left planes = Left(LeftPlane(HALF(0.0)), LeftPlane(HALF(0.0)), LeftPlane(HALF(0.0)));
  EACH(i, HELD / 2u) {
    const uvec3 words = planes_of(vec2(matrix[2u * i], matrix[2u * i + 1u]));
    set_word(planes.high, i, words.x);
    set_word(planes.middle, i, words.y);
    set_word(planes.low, i, words.z);
  }
  return planes;
}
#else
Left narrow_in_scratch(const Sums matrix) {
  const uint scratch = STAGES * STAGE_QUADS + gl_SubgroupID * SCRATCH_QUADS;
  store_sums(matrix, scratch);
  EACH_IN_TURN(chunk, SIDE * SIDE / 8u) {
    const uint at = scratch + chunk * 2u + chunk / (SIDE / 8u);
    const vec4 low = uintBitsToFloat(tile[at]), high = uintBitsToFloat(tile[at + 1u]);
    tile[scratch + NARROWED + chunk] = uvec4(rounded(low.xy), rounded(low.zw), rounded(high.xy), rounded(high.zw));
  }
  own_barrier();
  Left narrowed;
  coopMatLoad(narrowed, tile, scratch + NARROWED, SIDE / 8u, BY_ROWS);
  return narrowed;
}

Left narrow(const Sums matrix) {
  if (!LAYOUT_LEFT_AGREES) return narrow_in_scratch(matrix);
  Left narrowed = Left(HALF(0.0));
  if (TRUNCATES) EACH(i, HELD / 2u) set_word(narrowed, i, truncated(vec2(matrix[2u * i], matrix[2u * i + 1u])));
  else EACH(i, HELD) narrowed[i] = HALF(matrix[i]);
  return narrowed;
}
#endif

// Exact at the pivot, however large that is.
float log2_weight(const float score, const float pivot) {
  precise const float difference = score - pivot;
  return difference * (LATE_SCALE * LOG2_E);
}

// A row's pivot rises only when a weight would pass 2^HEADROOM, so most steps need no exchange between threads.
// It starts finite, so that a hidden key weighs 0.
const float HEADROOM = 6.0, LEAST_PIVOT = -3.40282347e38;

// For each row that a thread holds: its largest score in this step, and what multiplies its sums.
float tops[ROW_BLOCKS * HELD], factors[ROW_BLOCKS * HELD];

// The largest or the sum of what the threads that share a row hold.
float across_row(float value, const bool largest) {
  for (uint bits = ~LAYOUT_ROW_BITS / HELD % SUBGROUP; bits != 0u; bits &= bits - 1u) {
    const float theirs = subgroupShuffleXor(value, bits & -bits);
    value = largest ? max(value, theirs) : value + theirs;
  }
  return value;
}

Sums spread_factors(const uint row) {
  Sums spread = Sums(0.0);
  EACH(i, HELD) spread[i] = factors[HELD_ROW(row, i)];
  return spread;
}

// Each row decides for itself, so that its bits do not depend on the others.
void raise_pivot(const uint row, const uint i) {
  const uint held = HELD_ROW(row, i);
  const float old = pivots[held], top = across_row(tops[held], true);
  pivots[held] = mix(old, top, log2_weight(top, old) > HEADROOM);
  factors[held] = exp2(log2_weight(old, pivots[held]));
  totals[held] *= factors[held];
}

void raise_pivots(const uint row) { FOR_HELD_ROWS(raise_pivot, row) }

void step_forward(const uint column) {
  find_scores(column, sees_all(column));
  EACH_SCORE(at, i) {
    const bool is_first = at < ROW_BLOCKS && ROW_LEADER(i) == i;
    tops[HELD_ROW(at, i)] = is_first ? weights[at][i] : max(tops[HELD_ROW(at, i)], weights[at][i]);
  }
  float most = 0.0;
  EACH(row, ROW_BLOCKS) EACH_HELD_ROW(i) {
    most = max(most, log2_weight(tops[HELD_ROW(row, i)], pivots[HELD_ROW(row, i)]));
    factors[HELD_ROW(row, i)] = 1.0;
  }
  if (subgroupAny(most > HEADROOM)) FOR_ROW_BLOCKS(raise_pivots)
  // Even by 1: under a condition, NVIDIA's compiler would keep a second copy of the sums.
  EACH(row, ROW_BLOCKS) {
    const Sums spread = spread_factors(row);
    EACH(j, SUM_BLOCKS(false)) sums[j * ROW_BLOCKS + row] = sums[j * ROW_BLOCKS + row] * spread;
  }
  EACH_SCORE(at, i) {
    const float weight = exp2(log2_weight(weights[at][i], pivots[HELD_ROW(at, i)]) + EXCESS);
    totals[HELD_ROW(at, i)] += weight;
    weights[at][i] = mix(0.0, weight, is_kept_at(column, at, i));
  }
  EACH(at, SCORE_BLOCKS) narrow_weights[at] = narrow(weights[at]);
  accumulate(true);
}

void finish_row(const uint row, const uint i) {
  const uint held = HELD_ROW(row, i), step = own_step_of(row, i);
  const float total = across_row(totals[held], false) * exp2(-EXCESS);
  precise const float pivot = total == 0.0 ? -INFINITY : pivots[held] * LATE_SCALE;
  factors[held] = normaliser(total);
  if (first_place.y == 0u && step < QUERY_ROWS) write_log_sum(step, pivot, total);
}

void store_grads(const uint column, const bool all_seen) {
#ifndef F32
  EACH(at, SCORE_BLOCKS) {
    const uint block = at / ROW_BLOCKS, key = own_first + at % ROW_BLOCKS * SIDE;
    uvec4 bits;
    EACH(i, 4u) bits[i] = as_word(HALVES(narrow_grads[at][2u * i % HELD], narrow_grads[at][(2u * i + 1u) % HELD]));
    // A step lies within one strip.
    const uint quad = stored_quad(column, key) + block * SUBGROUP;
    if (all_seen || is_stored(column + block * SIDE, key)) write_quad(stored, quad, bits);
  }
#endif
}

// A number for each of the columns of one of the step's matrices, spread over its rows.
Sums of_columns(const uint base, const uint at) {
  Sums spread;
  coopMatLoad(spread, tile, stage + first_line / 4u + (base + at / ROW_BLOCKS * SIDE / 4u), 0u, BY_ROWS);
  return spread;
}

// The pivot that gives a row's weights, from the logarithm of their sum.
float pivot_of(const float log_sum) { return finite_pivot(log_sum) - EXCESS / LOG2_E; }

void step_backward(const uint column) {
  // In a tile of one step, the choice would cost more in registers than it saves.
  if (STEP < COLUMNS && sees_none(column)) return;
  const bool all_seen = sees_all(column);
  find_scores(column, all_seen);
  if (SUMS_GRADS) multiply(true);
  EACH(at, SCORE_BLOCKS) {
    const Sums column_pivots = OWNS_KEYS ? of_columns(PIVOTS, at) : Sums(0.0);
    const Sums column_deltas = OWNS_KEYS ? of_columns(DELTAS, at) : Sums(0.0);
    EACH(i, HELD) {
      const float weight = exp2(log2_weight(weights[at][i], OWNS_KEYS ? column_pivots[i] : pivots[HELD_ROW(at, i)]));
      const float delta = OWNS_KEYS ? column_deltas[i] : row_deltas[HELD_ROW(at, i)];
      const vec2 both = weight_and_grad(scores[at][i], weight, grads[at][i], delta, is_kept_at(column, at, i));
      weights[at][i] = both.x;
      grads[at][i] = both.y;
    }
    if (SUMS_PAIR) narrow_weights[at] = narrow(weights[at]);
    if (SUMS_GRADS) narrow_grads[at] = narrow(grads[at]);
  }
  if (SUMS_PAIR) accumulate(true);
  if (SUMS_GRADS) accumulate(false);
  if (STRIP != 0u) store_grads(column, all_seen);
}

void write_results(const uint row) {
  if (PASS == PASS_FORWARD) FOR_HELD_ROWS(finish_row, row)
  if (PASS == PASS_FORWARD || SUMS_GRADS) {
    const Sums spread = PASS == PASS_FORWARD ? spread_factors(row) : Sums(scale);
    EACH(j, SUM_BLOCKS(false)) finished[j] = sums[j * ROW_BLOCKS + row] * spread;
    write_finished(false, own_first + row * SIDE);
  }
  if (!SUMS_PAIR) return;
  EACH(j, SUM_BLOCKS(true)) finished[j] = pair_sums[j * ROW_BLOCKS + row] * KEPT_SCALE;
  write_finished(true, own_first + row * SIDE);
}

Chunk chunks[LOADS], pair_chunks[PAIR_LOADS];
vec2 column_statistics;
uint column_seed;

void fetch_tile(const uint column) {
  EACH(i, LOADS) chunks[i] = fetch(false, column, i);
  EACH(i, PAIR_LOADS) pair_chunks[i] = fetch(true, column, i);
  if (!OWNS_KEYS) return;
  column_statistics = read_statistics(column + gl_LocalInvocationID.x % COLUMNS);
  column_seed = seed_of(column + gl_LocalInvocationID.x % COLUMNS);
}

void put_word(const uint base, const uint bits) {
  tile[stage + base + gl_LocalInvocationID.x / 4u][gl_LocalInvocationID.x % 4u] = bits;
}

void stash_tile() {
  EACH(i, LOADS) stash(false, stage, i, chunks[i]);
  EACH(i, PAIR_LOADS) stash(true, stage + OTHER_PAIR, i, pair_chunks[i]);
  if (!OWNS_KEYS || gl_LocalInvocationID.x >= COLUMNS) return;
  put_word(PIVOTS, floatBitsToUint(pivot_of(column_statistics.x)));
  put_word(DELTAS, floatBitsToUint(column_statistics.y));
  if (HAS_DROPOUT) put_word(SEEDS, column_seed);
}

void main() {
  find_own_share();
  if (PREFETCHES && first_column < end_column) fetch_tile(first_column);
  if (!OWNS_KEYS) EACH(row, ROW_BLOCKS) EACH_HELD_ROW(i) {
    const vec2 statistics = PASS == PASS_FORWARD ? vec2(0.0) : read_statistics(own_step_of(row, i));
    pivots[HELD_ROW(row, i)] = PASS == PASS_FORWARD ? LEAST_PIVOT : pivot_of(statistics.x);
    totals[HELD_ROW(row, i)] = 0.0;
    row_deltas[HELD_ROW(row, i)] = statistics.y;
    row_seeds[HELD_ROW(row, i)] = seed_of(own_step_of(row, i));
  }
  // All the loads start before the first is waited for.
  FOR_ROW_BLOCKS(fetch_own)
  FOR_ROW_BLOCKS(load_own)
  EACH(at, ROW_BLOCKS * SUM_BLOCKS(false)) sums[at] = Sums(0.0);
  if (OWNS_KEYS) EACH(at, ROW_BLOCKS * SUM_BLOCKS(true)) pair_sums[at] = Sums(0.0);
  stage = 0u;
  if (STAGES > 1u) barrier();

  [[dont_unroll]] for (uint column = first_column; column < end_column; column += COLUMNS) {
    if (!PREFETCHES) fetch_tile(column);
    if (STAGES == 1u) barrier();
    stash_tile();
    barrier();
    if (PREFETCHES) fetch_tile(column + COLUMNS);
    [[dont_unroll]] for (first_line = 0u; first_line < COLUMNS; first_line += STEP) {
      if (PASS == PASS_FORWARD) step_forward(column + first_line);
      else step_backward(column + first_line);
      if (STEP == COLUMNS) break;
    }
    if (STAGES > 1u) stage = STAGE_QUADS - stage;
  }
  barrier();
  FOR_ROW_BLOCKS(write_results)
}
