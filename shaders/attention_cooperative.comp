// Attention on the device's matrix units, for aligned 16-bit operands.
//
// A subgroup keeps SIDE rows in registers, and the workgroup stages the other side in shared memory
// while it fetches the next tile. Which thread holds which element of a matrix is the driver's secret,
// so a number for each row or column is spread into a whole matrix, and a matrix of places shows the rest.
#version 460
#extension GL_KHR_shader_subgroup_vote : require
#include "cooperative.glsl"
#include "common.glsl"
#include "team.glsl"
#include "attention.glsl"

const uint WIDTH_BLOCKS = WIDTH / SIDE, COLUMN_BLOCKS = 2;
const uint CHUNKS = WIDTH / 8, LOADS = (COLUMNS * CHUNKS + THREADS - 1) / THREADS;

// Shared memory, in quads. Lines have a spare quad, to spread them over the banks.
const uint PITCH = CHUNKS + 1, SUM_PITCH = SIDE / 4 + 1;
const uint OTHER = 0, OTHER_PAIR = COLUMNS * PITCH, PIVOTS = 2 * OTHER_PAIR, DELTAS = PIVOTS + 16;
// Each subgroup has its scratch: room for one matrix of sums, and for what is made from it.
const uint SCRATCH = DELTAS + 16, MADE = SIDE * SUM_PITCH, SCRATCH_QUADS = MADE + SIDE * SIDE / 8;

uint scratch, own_first;
Left own_rows[WIDTH_BLOCKS], pair_rows[WIDTH_BLOCKS];
Sums sums[WIDTH_BLOCKS], pair_sums[WIDTH_BLOCKS];
// Each element's row * SIDE + column.
Sums places;
// Each thread holds the same places of a Left as of a Sums.
bool places_agree;

#define EACH(i, count) [[unroll]] for (uint i = 0u; i < count; i++)
#define EACH_HELD(i) [[unroll]] for (int i = 0; i < places.length(); i++)
#define EACH_IN_TURN(i, count) for (uint i = gl_SubgroupInvocationID; i < count; i += SUBGROUP)
// A tile has two blocks. Drivers may leave a long loop rolled, and then keep the matrices it indexes in memory.
#define EACH_BLOCK(statement) { uint block = 0u; statement; } { uint block = 1u; statement; }

void put_float(const uint base, const uint index, const float value) {
  tile[base + index / 4u][index % 4u] = floatBitsToUint(value);
}

// SIDE floats as a matrix: BY_ROWS gives one to each column, BY_COLUMNS one to each row.
#define SPREAD(matrix, at, order) coopMatLoad(matrix, tile, at, 0u, order)

// The threads take the chunks of eight elements in rounds.
uvec4 fetch(const Heads from, const uint first, const uint steps, const uint round) {
  const uint thread = gl_LocalInvocationID.x, chunk = thread + round * THREADS;
  const bool whole_lines = THREADS % CHUNKS == 0u;
  const uint line = whole_lines ? thread / CHUNKS + round * (THREADS / CHUNKS) : chunk / CHUNKS;
  const uint along = (whole_lines ? thread : chunk) % CHUNKS * 8u;
  uvec4 bits = uvec4(0u);
  if (first + line < steps && along < width) {
    bits = read_fixed_quad(from.address, (step_element(from, first + line) + along) / 8u);
  }
  return bits;
}

void stash(const uint base, const uint lines, const uint round, const uvec4 bits) {
  const uint thread = gl_LocalInvocationID.x, chunk = thread + round * THREADS;
  if (lines * CHUNKS % THREADS != 0u && chunk >= lines * CHUNKS) return;
  if (THREADS % CHUNKS == 0u) tile[(thread + thread / CHUNKS) + (base + round * (THREADS / CHUNKS) * PITCH)] = bits;
  else tile[base + chunk + chunk / CHUNKS] = bits;
}

void stash_statistics(const uint index, const vec2 statistics) {
  put_float(PIVOTS, index, statistics.x);
  put_float(DELTAS, index, statistics.y);
}

void load_own(const Heads from, const bool pair) {
  barrier();
  UNROLLED_ON_GPU(i, (ROWS * CHUNKS + THREADS - 1u) / THREADS) stash(0u, ROWS, i, fetch(from, first_row, OWN_STEPS, i));
  barrier();
  EACH(block, WIDTH_BLOCKS) {
    const uint at = gl_SubgroupID * SIDE * PITCH + block * SIDE / 8u;
    if (pair) coopMatLoad(pair_rows[block], tile, at, PITCH, BY_ROWS);
    else coopMatLoad(own_rows[block], tile, at, PITCH, BY_ROWS);
  }
}

void store_scratch(const Sums matrix) {
  subgroupBarrier();
  coopMatStore(matrix, tile, scratch, SUM_PITCH, BY_ROWS);
  subgroupBarrier();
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
  subgroupBarrier();
  Sums spread;
  SPREAD(spread, results, BY_COLUMNS);
  return spread;
}

Sums products(const bool pair, const uint block) {
  Sums sum = Sums(0.0);
  EACH(step, WIDTH_BLOCKS) {
    Right theirs;
    coopMatLoad(theirs, tile, (pair ? OTHER_PAIR : OTHER) + block * SIDE * PITCH + step * SIDE / 8u, PITCH, BY_COLUMNS);
    sum = coopMatMulAdd(pair ? pair_rows[step] : own_rows[step], theirs, sum);
  }
  return sum;
}

Sums masked_scores(Sums result, const uint first) {
  EACH_HELD(i) {
    const uint place = uint(places[i]);
    result[i] = score(result[i], own_first + place / SIDE, first + place % SIDE);
  }
  return result;
}

Left narrow_in_scratch(const Sums matrix) {
  store_scratch(matrix);
  EACH_IN_TURN(chunk, SIDE * SIDE / 8u) {
    const uint at = scratch + chunk * 2u + chunk / (SIDE / 8u);
    const vec4 low = uintBitsToFloat(tile[at]), high = uintBitsToFloat(tile[at + 1u]);
    tile[scratch + MADE + chunk] = uvec4(pack_halves(DTYPE, low.xy), pack_halves(DTYPE, low.zw),
                                      pack_halves(DTYPE, high.xy), pack_halves(DTYPE, high.zw));
  }
  subgroupBarrier();
  Left narrowed;
  coopMatLoad(narrowed, tile, scratch + MADE, SIDE / 8u, BY_ROWS);
  return narrowed;
}

void compare_places() {
  const Left narrowed = narrow_in_scratch(places);
  bool same = narrowed.length() == places.length();
  EACH_HELD(i) if (i < narrowed.length()) same = same && float(narrowed[i]) == places[i];
  places_agree = subgroupAll(same);
}

void accumulate(const bool pair, const uint columns, const uint block, const Sums weights) {
  Left narrowed = Left(HALF(0.0));
  if (places_agree) {
    EACH_HELD(i) if (i < narrowed.length()) narrowed[i] = HALF(weights[i]);
  } else {
    narrowed = narrow_in_scratch(weights);
  }
  EACH(j, WIDTH_BLOCKS) {
    Right values;
    coopMatLoad(values, tile, columns + block * SIDE * PITCH + j * SIDE / 8u, PITCH, BY_ROWS);
    if (pair) pair_sums[j] = coopMatMulAdd(narrowed, values, pair_sums[j]);
    else sums[j] = coopMatMulAdd(narrowed, values, sums[j]);
  }
}

// Forward, each row's largest score so far and the parts of its sum of weights.
// Backward, the queries' pivots and deltas.
Sums pivots, totals;

void step_forward(const uint column, const bool all_seen) {
  Sums weights[COLUMN_BLOCKS], top = pivots;
  EACH(block, COLUMN_BLOCKS) weights[block] = products(false, block);
  if (all_seen) {
    EACH(block, COLUMN_BLOCKS) weights[block] = weights[block] * scale;
  } else {
    EACH_BLOCK(weights[block] = masked_scores(weights[block], column + block * SIDE))
  }
  EACH(block, COLUMN_BLOCKS) EACH_HELD(i) top[i] = max(top[i], weights[block][i]);
  top = across_rows(top, true);
  EACH_HELD(i) {
    const float pivot = finite_pivot(top[i]), decay = exp(pivots[i] - pivot);
    totals[i] *= decay;
    EACH(j, WIDTH_BLOCKS) sums[j][i] *= decay;
    EACH(block, COLUMN_BLOCKS) {
      weights[block][i] = exp(weights[block][i] - pivot);
      totals[i] += weights[block][i];
    }
  }
  pivots = top;
  EACH_BLOCK(accumulate(false, OTHER_PAIR, block, weights[block]))
}

void step_backward(const uint column, const uint block, const bool all_seen) {
  Sums weights = products(false, block), grads = products(true, block);
  if (OWNS_KEYS) {
    SPREAD(pivots, PIVOTS + block * SIDE / 4u, BY_ROWS);
    SPREAD(totals, DELTAS + block * SIDE / 4u, BY_ROWS);
  }
  if (all_seen) weights = weights * scale;
  else weights = masked_scores(weights, column + block * SIDE);
  EACH_HELD(i) {
    weights[i] = exp(weights[i] - pivots[i]);
    grads[i] = weights[i] * (grads[i] - totals[i]);
  }
  accumulate(false, OTHER, block, grads);
  if (OWNS_KEYS) accumulate(true, OTHER_PAIR, block, weights);
}

void write_block(const Heads to, const uint block, const Sums matrix) {
  store_scratch(matrix);
  EACH_IN_TURN(at, SIDE * SIDE / 4u) {
    const uint row = at / (SIDE / 4u), quad = at % (SIDE / 4u);
    const vec4 value = uintBitsToFloat(tile[scratch + row * SUM_PITCH + quad]);
    write_result(to, own_first + row, block * SIDE + quad * 4u, value);
  }
}

void write_results() {
  Sums factors = Sums(scale);
  if (PASS == PASS_FORWARD) {
    totals = across_rows(totals, false);
    EACH_HELD(i) {
      const uint place = uint(places[i]), row = own_first + place / SIDE;
      factors[i] = totals[i] == 0.0 ? 0.0 : 1.0 / totals[i];
      if (place % SIDE == 0u && row < queries) write_log_sum(row, pivots[i], totals[i]);
    }
  }
  // The matrices shift down, so that none is indexed by the loop's counter.
  [[dont_unroll]] for (uint block = 0u; block < WIDTH_BLOCKS; block++) {
    write_block(result, block, sums[0] * factors);
    if (OWNS_KEYS) write_block(pair_result, block, pair_sums[0]);
    EACH(j, WIDTH_BLOCKS - 1u) {
      sums[j] = sums[j + 1u];
      pair_sums[j] = pair_sums[j + 1u];
    }
  }
}

uvec4 chunks[LOADS], pair_chunks[LOADS];
vec2 column_statistics;

void prefetch(const uint column) {
  EACH(i, LOADS) {
    chunks[i] = fetch(other, column, end_column, i);
    pair_chunks[i] = fetch(other_pair, column, end_column, i);
  }
  if (OWNS_KEYS) column_statistics = query_statistics(column + gl_LocalInvocationID.x % COLUMNS);
}

void main() {
  find_share();
  const uint thread = gl_LocalInvocationID.x;
  scratch = SCRATCH + gl_SubgroupID * SCRATCH_QUADS;
  own_first = first_row + gl_SubgroupID * SIDE;
  EACH_IN_TURN(place, SIDE * SIDE) put_float(scratch, place, float(place));
  for (uint row = thread; PASS == PASS_QUERY_GRAD && row < ROWS; row += THREADS) {
    stash_statistics(row, query_statistics(first_row + row));
  }
  load_own(own, false);
  if (PASS != PASS_FORWARD) load_own(own_pair, true);
  coopMatLoad(places, tile, scratch, SIDE / 4u, BY_ROWS);
  compare_places();
  EACH(block, WIDTH_BLOCKS) sums[block] = pair_sums[block] = Sums(0.0);
  pivots = Sums(-INFINITY);
  totals = Sums(0.0);
  if (PASS == PASS_QUERY_GRAD) {
    SPREAD(pivots, PIVOTS + gl_SubgroupID * SIDE / 4u, BY_COLUMNS);
    SPREAD(totals, DELTAS + gl_SubgroupID * SIDE / 4u, BY_COLUMNS);
  }

  prefetch(first_column);
  [[dont_unroll]] for (uint column = first_column; column < end_column; column += COLUMNS) {
    barrier();
    EACH(i, LOADS) {
      stash(OTHER, COLUMNS, i, chunks[i]);
      stash(OTHER_PAIR, COLUMNS, i, pair_chunks[i]);
    }
    if (OWNS_KEYS && thread < COLUMNS) stash_statistics(thread, column_statistics);
    barrier();
    prefetch(column + COLUMNS);
    const uint first_query = OWNS_KEYS ? column : own_first;
    const uint last_key = (OWNS_KEYS ? own_first + SIDE : column + COLUMNS) - 1u;
    const bool all_seen = MASK == MASK_NONE && column + COLUMNS <= OTHER_STEPS &&
                          int(last_key) <= int(first_query) + lead;
    if (PASS == PASS_FORWARD) step_forward(column, all_seen);
    else for (uint block = 0u; block < COLUMN_BLOCKS; block++) step_backward(column, block, all_seen);
  }
  write_results();
}
