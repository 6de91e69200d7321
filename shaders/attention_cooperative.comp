// Attention on the device's matrix units, for aligned 16-bit operands.
//
// A subgroup keeps SIDE rows in registers, and the workgroup stages the other side in shared memory
// while it fetches the next tile. Which thread holds which element of a matrix is the driver's secret,
// so a number for each row or column is spread into a whole matrix, and a matrix of places shows the rest.
//
// Given a STRIP, the pass over queries stores its weights and the scores' gradients for
// attention_stored_cooperative.comp, and there is no pass over keys here to work them out again.
#version 460
#extension GL_KHR_shader_subgroup_vote : require
#include "cooperative.glsl"
#include "common.glsl"
#include "team.glsl"
#include "attention.glsl"
#include "attention_matrices.glsl"

#define BLOCKS(pair) ((pair ? VALUE_WIDTH : WIDTH) / SIDE)
const uint RESULT_BLOCKS = BLOCKS(PASS == PASS_FORWARD), COLUMN_BLOCKS = 2;
const uint LOADS = ROUNDS(COLUMNS * CHUNKS(false)), PAIR_LOADS = ROUNDS(COLUMNS * CHUNKS(true));

// Shared memory, in quads. The workgroup's own steps pass through all that lies from OTHER on, before it is used.
const uint PIVOTS = 0, DELTAS = ROWS / 4, SEEDS = 2 * DELTAS;
const uint OTHER = 3 * DELTAS, OTHER_PAIR = OTHER + COLUMNS * PITCH(false);
// Each subgroup's scratch has room for one matrix of sums, and for what is made from it.
const uint SCRATCH = OTHER_PAIR + COLUMNS * PITCH(true), MADE = SIDE * SUM_PITCH;
const uint SCRATCH_QUADS = MADE + SIDE * SIDE / 8;

uint own_first;
Left own_rows[BLOCKS(false)], pair_rows[BLOCKS(true)];
Sums sums[RESULT_BLOCKS], pair_sums[BLOCKS(true)];
// Each element's row * SIDE + column.
Sums places;
// Each thread holds the same places of a Left as of a Sums.
bool places_agree;

#define EACH_HELD(i) [[unroll]] for (int i = 0; i < places.length(); i++)
// A tile has two blocks. Drivers may leave a long loop rolled, and then keep the matrices it indexes in memory.
#define EACH_BLOCK(statement) { uint block = 0u; statement; } { uint block = 1u; statement; }

void put_word(const uint base, const uint index, const uint bits) { tile[base + index / 4u][index % 4u] = bits; }
void put_float(const uint base, const uint index, const float value) { put_word(base, index, floatBitsToUint(value)); }

// SIDE floats as a matrix: BY_ROWS gives one to each column, BY_COLUMNS one to each row.
#define SPREAD(matrix, at, order) coopMatLoad(matrix, tile, at, 0u, order)

void stash_statistics(const uint index, const vec2 statistics) {
  put_float(PIVOTS, index, statistics.x);
  put_float(DELTAS, index, statistics.y);
}

void load_own(const bool pair) {
  UNROLLED_ON_GPU(i, ROUNDS(ROWS * CHUNKS(pair))) stash(OTHER, pair, ROWS, i, fetch(true, pair, first_row, i));
  barrier();
  EACH(block, BLOCKS(pair)) {
    const uint at = OTHER + gl_SubgroupID * SIDE * PITCH(pair) + block * SIDE / 8u;
    if (pair) coopMatLoad(pair_rows[block], tile, at, PITCH(true), BY_ROWS);
    else coopMatLoad(own_rows[block], tile, at, PITCH(false), BY_ROWS);
  }
  barrier();
}

// Each row's largest element or its sum, spread over the row.
Sums across_rows(const Sums matrix, const bool largest) {
  const uint results = scratch + MADE;
  store_scratch(matrix);
  EACH_IN_TURN(row, SIDE) {
    vec4 all = vec4(largest ? -INFINITY : 0.0);
    EACH(quad, SIDE / 4u) {
      const vec4 more = uintBitsToFloat(tile[scratch + row * SUM_PITCH + quad]);
      all = largest ? max(all, more) : all + more;
    }
    put_float(results, row, largest ? max(max(all.x, all.y), max(all.z, all.w)) : (all.x + all.y) + (all.z + all.w));
  }
  scratch_barrier();
  Sums spread;
  SPREAD(spread, results, BY_COLUMNS);
  return spread;
}

// The staged matrix of a block of columns and a block of the width.
uint staged_at(const bool pair, const uint block, const uint step) {
  return (pair ? OTHER_PAIR : OTHER) + block * SIDE * PITCH(pair) + step * SIDE / 8u;
}

Sums products(const bool pair, const uint block) {
  Sums sum = Sums(0.0);
  EACH(step, BLOCKS(pair)) {
    Right theirs;
    coopMatLoad(theirs, tile, staged_at(pair, block, step), PITCH(pair), BY_COLUMNS);
    if (pair) sum = coopMatMulAdd(pair_rows[step], theirs, sum);
    else sum = coopMatMulAdd(own_rows[step], theirs, sum);
  }
  return sum;
}

Sums scores_of(const uint block) {
  Sums scores = products(false, block) * scale;
  if (HAS_SOFTCAP) EACH_HELD(i) scores[i] = capped(scores[i]);
  return scores;
}

Sums masked_scores(Sums scores, const uint first) {
  EACH_HELD(i) {
    const uint place = uint(places[i]);
    scores[i] = masked(scores[i], own_first + place / SIDE, first + place % SIDE);
  }
  return scores;
}

bool is_kept_at(const uint column, const uint block, const uint place) {
  if (!HAS_DROPOUT) return true;
  const uint ours = gl_SubgroupID * SIDE + place / SIDE, theirs = block * SIDE + place % SIDE;
  const uint row = OWNS_KEYS ? theirs : ours;
  return is_kept(tile[SEEDS + row / 4u][row % 4u], OWNS_KEYS ? first_row + ours : column + theirs);
}

Left narrow_in_scratch(const Sums matrix) {
  store_scratch(matrix);
  EACH_IN_TURN(chunk, SIDE * SIDE / 8u) {
    const uint at = scratch + chunk * 2u + chunk / (SIDE / 8u);
    const vec4 low = uintBitsToFloat(tile[at]), high = uintBitsToFloat(tile[at + 1u]);
    tile[scratch + MADE + chunk] = uvec4(pack_halves(DTYPE, low.xy), pack_halves(DTYPE, low.zw),
                                      pack_halves(DTYPE, high.xy), pack_halves(DTYPE, high.zw));
  }
  scratch_barrier();
  Left narrowed;
  coopMatLoad(narrowed, tile, scratch + MADE, SIDE / 8u, BY_ROWS);
  return narrowed;
}

void find_places() {
  EACH_IN_TURN(place, SIDE * SIDE) put_float(scratch, place, float(place));
  scratch_barrier();
  coopMatLoad(places, tile, scratch, SIDE / 4u, BY_ROWS);
  const Left narrowed = narrow_in_scratch(places);
  bool same = narrowed.length() == places.length();
  EACH_HELD(i) if (i < narrowed.length()) same = same && float(narrowed[i]) == places[i];
  places_agree = subgroupAll(same);
}

Left narrow(const Sums matrix) {
  Left narrowed = Left(HALF(0.0));
  if (places_agree) {
    EACH_HELD(i) if (i < narrowed.length()) narrowed[i] = HALF(matrix[i]);
  } else {
    narrowed = narrow_in_scratch(matrix);
  }
  return narrowed;
}

// Adds to one of the results the weighted steps of the other side or, `of_pair`, of its pair.
void accumulate(const bool pair, const bool of_pair, const uint block, const Left weights) {
  EACH(j, BLOCKS(of_pair)) {
    Right values;
    coopMatLoad(values, tile, staged_at(of_pair, block, j), PITCH(of_pair), BY_ROWS);
    if (pair) pair_sums[j] = coopMatMulAdd(weights, values, pair_sums[j]);
    else sums[j] = coopMatMulAdd(weights, values, sums[j]);
  }
}

// Forward, each row's largest score so far and the parts of its sum of weights.
// Backward, the queries' pivots and deltas.
Sums pivots, totals;

void step_forward(const uint column, const bool all_seen) {
  Sums weights[COLUMN_BLOCKS], top = pivots;
  EACH_BLOCK(weights[block] = scores_of(block))
  if (!all_seen) {
    EACH_BLOCK(weights[block] = masked_scores(weights[block], column + block * SIDE))
  }
  EACH(block, COLUMN_BLOCKS) EACH_HELD(i) top[i] = max(top[i], weights[block][i]);
  top = across_rows(top, true);
  EACH_HELD(i) {
    const float pivot = finite_pivot(top[i]), decay = exp(pivots[i] - pivot);
    totals[i] *= decay;
    EACH(j, RESULT_BLOCKS) sums[j][i] *= decay;
    EACH(block, COLUMN_BLOCKS) {
      weights[block][i] = exp(weights[block][i] - pivot);
      totals[i] += weights[block][i];
    }
  }
  pivots = top;
  if (HAS_DROPOUT) {
    EACH_BLOCK(EACH_HELD(i) weights[block][i] = mix(0.0, weights[block][i], is_kept_at(column, block, uint(places[i]))))
  }
  EACH_BLOCK(accumulate(false, true, block, narrow(weights[block])))
}

// The two matrices lie side by side in the scratch, so that each thread stores whole quads next to its neighbours'.
void store_for_keys(const uint first_key, const Left weights, const Left grads) {
  scratch_barrier();
  coopMatStore(weights, tile, scratch, SUM_PITCH, BY_ROWS);
  coopMatStore(grads, tile, scratch + SIDE / 8u, SUM_PITCH, BY_ROWS);
  scratch_barrier();
  const uint first_chunk = (first_key - strip_keys(first_row).x) / 8u;
  EACH(round, (SIDE * SIDE / 8u + SUBGROUP - 1u) / SUBGROUP) {
    const uint at = round * SUBGROUP + gl_SubgroupInvocationID, row = at % SIDE, chunk = at / SIDE;
    if (SIDE * SIDE / 8u % SUBGROUP != 0u && chunk >= SIDE / 8u) continue;
    const uint from = scratch + row * SUM_PITCH + chunk, to = stored_quad(own_first + row, first_chunk + chunk);
    write_quad(stored_pair, to, tile[from]);
    write_quad(stored, to, tile[from + SIDE / 8u]);
  }
}

void step_backward(const uint column, const uint block, const bool all_seen) {
  const Sums scores = scores_of(block);
  Sums weights = scores, grads = products(true, block);
  if (OWNS_KEYS) {
    SPREAD(pivots, PIVOTS + block * SIDE / 4u, BY_ROWS);
    SPREAD(totals, DELTAS + block * SIDE / 4u, BY_ROWS);
  }
  if (!all_seen) weights = masked_scores(weights, column + block * SIDE);
  EACH_HELD(i) {
    const bool kept = is_kept_at(column, block, uint(places[i]));
    const vec2 both = weight_and_grad(scores[i], weights[i], grads[i], vec2(pivots[i], totals[i]), kept);
    weights[i] = both.x;
    grads[i] = both.y;
  }
  const Left score_grads = narrow(grads);
  if (STRIP != 0u) store_for_keys(column + block * SIDE, narrow(weights), score_grads);
  accumulate(false, false, block, score_grads);
  if (OWNS_KEYS) accumulate(true, true, block, narrow(weights));
}

// Whether no score of this subgroup with a tile needs masking. Its own steps past the end reach no result.
bool sees_all(const uint column) {
  const uvec2 ours = uvec2(own_first, own_first + SIDE - 1u), theirs = uvec2(column, column + COLUMNS - 1u);
  const uvec2 tile_rows = OWNS_KEYS ? theirs : ours, tile_keys = OWNS_KEYS ? ours : theirs;
  return MASK == MASK_NONE && theirs.y < OTHER_STEPS && distance_of(tile_rows.x, tile_keys.y) <= ahead &&
         (!HAS_WINDOW || distance_of(tile_rows.y, tile_keys.x) >= -behind);
}

void write_results() {
  Sums factors = Sums(scale);
  if (PASS == PASS_FORWARD) {
    totals = across_rows(totals, false);
    EACH_HELD(i) {
      const uint place = uint(places[i]), row = own_first + place / SIDE;
      factors[i] = normaliser(totals[i]);
      if (place % SIDE == 0u && row < QUERY_ROWS) write_log_sum(row, pivots[i], totals[i]);
    }
  }
  // The matrices shift down, so that none is indexed by the loop's counter.
  [[dont_unroll]] for (uint block = 0u; block < RESULT_BLOCKS; block++) {
    write_block(false, own_first, block, sums[0] * factors);
    EACH(j, RESULT_BLOCKS - 1u) sums[j] = sums[j + 1u];
  }
  [[dont_unroll]] for (uint block = 0u; OWNS_KEYS && block < BLOCKS(true); block++) {
    write_block(true, own_first, block, pair_sums[0] * KEPT_SCALE);
    EACH(j, BLOCKS(true) - 1u) pair_sums[j] = pair_sums[j + 1u];
  }
}

uvec4 chunks[LOADS], pair_chunks[PAIR_LOADS];
vec2 column_statistics;
uint column_seed;

void prefetch(const uint column) {
  if (PREFETCHES) {
    EACH(i, LOADS) chunks[i] = fetch(false, false, column, i);
    EACH(i, PAIR_LOADS) pair_chunks[i] = fetch(false, true, column, i);
  }
  if (!OWNS_KEYS) return;
  column_statistics = row_statistics(column + gl_LocalInvocationID.x % COLUMNS);
  column_seed = seed_of(column + gl_LocalInvocationID.x % COLUMNS);
}

void stash_tile(const uint column) {
  EACH(i, LOADS) stash(OTHER, false, COLUMNS, i, PREFETCHES ? chunks[i] : fetch(false, false, column, i));
  EACH(i, PAIR_LOADS) stash(OTHER_PAIR, true, COLUMNS, i, PREFETCHES ? pair_chunks[i] : fetch(false, true, column, i));
  if (!OWNS_KEYS || gl_LocalInvocationID.x >= COLUMNS) return;
  stash_statistics(gl_LocalInvocationID.x, column_statistics);
  if (HAS_DROPOUT) put_word(SEEDS, gl_LocalInvocationID.x, column_seed);
}

void main() {
  find_share(false);
  scratch = SCRATCH + gl_SubgroupID * SCRATCH_QUADS;
  own_first = first_row + gl_SubgroupID * SIDE;
  for (uint row = gl_LocalInvocationID.x; !OWNS_KEYS && row < ROWS; row += THREADS) {
    if (PASS == PASS_QUERY_GRAD) stash_statistics(row, row_statistics(first_row + row));
    if (HAS_DROPOUT) put_word(SEEDS, row, seed_of(first_row + row));
  }
  load_own(false);
  if (PASS != PASS_FORWARD) load_own(true);
  find_places();
  EACH(block, RESULT_BLOCKS) sums[block] = Sums(0.0);
  if (OWNS_KEYS) EACH(block, BLOCKS(true)) pair_sums[block] = Sums(0.0);
  pivots = Sums(-INFINITY);
  totals = Sums(0.0);
  if (PASS == PASS_QUERY_GRAD) {
    SPREAD(pivots, PIVOTS + gl_SubgroupID * SIDE / 4u, BY_COLUMNS);
    SPREAD(totals, DELTAS + gl_SubgroupID * SIDE / 4u, BY_COLUMNS);
  }

  prefetch(first_column);
  [[dont_unroll]] for (uint column = first_column; column < end_column; column += COLUMNS) {
    barrier();
    stash_tile(column);
    barrier();
    prefetch(column + COLUMNS);
    const bool all_seen = sees_all(column);
    if (PASS == PASS_FORWARD) step_forward(column, all_seen);
    else for (uint block = 0u; block < COLUMN_BLOCKS; block++) step_backward(column, block, all_seen);
  }
  write_results();
}
