// Multiplies a few rows of activations by a matrix of blocks or 16-bit floats whose lines run along k.
//
// Each weight is read once, so the time goes on memory and on the few operations that a weight takes. A TEAM of
// threads sums COLUMNS of the result for ROWS rows. In each step a member takes one unit of each of those columns:
// PIECES pieces, SPACING apart so that they are the ones that share bytes. The activations of STAGED_STEPS lie in
// shared memory. Where that is all of them, the teams go on to further columns with no barrier.
//
// The epilogue runs last, for each of the workgroup's items. An item is the sums of TAPS columns.
#version 460
#include "common.glsl"
#include "team.glsl"
#include "program.glsl"
#include "norm.glsl"

shared uint levels[16];
shared uint levels2[32]; // TUNE
#define LEVEL(code) levels[code]
#include "blocks.glsl"

const bool IS_QUANTIZED = DTYPE == DTYPE_U8;
const uint TEAMS = THREADS / TEAM, TEAM_ITEMS = COLUMNS / TAPS;
// A segment of a team adds up its sums by exchanges, and leaves them in shared memory.
const uint SEGMENT = TEAM < 32 ? TEAM : 32, SEGMENTS = TEAM / SEGMENT;
const uint STEP_QUADS = TEAM * PIECES * 4, STAGED_QUADS = STAGED_STEPS * STEP_QUADS;
const uint STAGING_ROUNDS = (STAGED_QUADS + THREADS - 1) / THREADS;
// Shared memory, in quads. A spare one after each unit's activations spreads the members over the banks.
const uint UNIT_PITCH = PIECES * 4 + 1, ROW_PITCH = STAGED_STEPS * TEAM * UNIT_PITCH;
const uint ACTIVATIONS = THREADS, SEGMENT_SUMS = ACTIVATIONS + ROWS * ROW_PITCH;
// For one row it is cheaper to apply a line to the sum of its products than to each of its values. Those values may
// be as small as 2^-24, so a gain keeps their products with tiny activations from vanishing.
const bool SUMS_VALUES = IS_QUANTIZED && ROWS == 1;
const int X_GAIN = SUMS_VALUES && !BLOCK_HAS_LEVELS ? 10 : 0;
// Neighbouring pieces of a unit that have the same line.
const bool SHIFTS_DIFFER = !BLOCK_HAS_LEVELS && !BLOCK_QUANTS_HAS_HIGH && CODE_BITS < 8 && BLOCK_QUANTS_LOW_RUN == 16;
const uint ALIKE = IS_QUANTIZED && SPACING == 1 && !SHIFTS_DIFFER ? BLOCK_GROUP / 16 : 1;

uint first_row, end_k;
// Where each column's weights start, and its unit: in bytes of blocks, or in floats.
uint line_starts[COLUMNS], unit_starts[COLUMNS];
Stored stored[COLUMNS * PIECES];
// A lane for each column.
vec4 sums[ROWS];

void find_lines(const uint first_item, const uint matrix) {
  [[unroll]] for (uint column = 0u; column < COLUMNS; column++) {
    uint outer = min(first_item + column / TAPS, items - 1u);
    const uint inner = peel(outer, item_run);
    line_starts[column] = matrix + (column % TAPS == 0u ? start : second_start) + outer * run_pitch + inner * pitch;
  }
}

void fetch(const uint first) {
  [[unroll]] for (uint column = 0u; column < COLUMNS; column++) {
    const Address base = column % TAPS == 0u ? weights : second_weights;
    const uint unit = line_starts[column] + (IS_QUANTIZED ? first / BLOCK_WEIGHTS * BLOCK_BYTES : first);
    unit_starts[column] = unit;
    [[unroll]] for (uint i = 0u; i < PIECES; i++) {
      const uint at = column * PIECES + i, more = i * SPACING * 16u;
      if (IS_QUANTIZED) {
        stored[at] = fetch_piece(base, unit, first % BLOCK_WEIGHTS, more);
      } else {
        // A piece of floats is two quads, which take the places of the two planes.
        stored[at].low.head = PAST(FixedQuads, 16u, base, unit / 8u, more / 8u);
        stored[at].high.head = PAST(FixedQuads, 16u, base, unit / 8u, more / 8u + 1u);
      }
    }
  }
}

uvec4 fetch_four(const uint dtype, const Address base, const uint element) {
  return dtype == DTYPE_F32 ? read_fixed_quad(base, element / 4u) : read_fixed_pair(base, element / 4u).xyxy;
}

// The activations on their way to shared memory, and the weights of their norm.
uvec4 x_bits[ROWS * STAGING_ROUNDS], gain_bits[STAGING_ROUNDS];

// Past the end it repeats the last quad or row, which is then not used.
void fetch_activations(const uint step_k) {
  UNROLLED_ON_GPU(round, STAGING_ROUNDS) {
    const uint along = min(step_k + (thread_index() + round * THREADS) * 4u, end_k - 4u);
    UNROLLED_ON_GPU(row, ROWS) {
      const uint line = quotient(min(first_row + row, m - 1u), repeats);
      x_bits[row * STAGING_ROUNDS + round] = fetch_four(X_DTYPE, xs, x_start + line * x_pitch + along);
    }
    if (NORM_HAS_GAINS) gain_bits[round] = fetch_four(NORM_GAIN_DTYPE, gains, along);
  }
}

// A lane for each row, which is staged whole.
vec4 norm_factors() {
  vec4 totals = vec4(0.0);
  UNROLLED_ON_GPU(row, ROWS) {
    vec4 squares = vec4(0.0);
    UNROLLED_ON_GPU(round, STAGING_ROUNDS) {
      const vec4 x = widen4(X_DTYPE, x_bits[row * STAGING_ROUNDS + round]);
      if ((thread_index() + round * THREADS) * 4u < k) squares = add_squares(squares, x);
    }
    totals[row] = sum_of_lanes(squares);
  }
  totals = team_sum(totals, THREADS);
  UNROLLED_ON_GPU(row, ROWS) totals[row] = norm_factor(totals[row], k, eps);
  return totals;
}

vec4 normalised(const vec4 x, const float factor, const uint round) {
  precise vec4 y = x * factor;
  if (NORM_HAS_GAINS) y *= widen4(NORM_GAIN_DTYPE, gain_bits[round]);
  if (NORM_DTYPE == DTYPE_F32) return y;
  return widen4(NORM_DTYPE, uvec2(pack_halves(NORM_DTYPE, y.xy), pack_halves(NORM_DTYPE, y.zw)).xyxy);
}

void stage() {
  vec4 factors = vec4(1.0);
  if (NORM_IS_ON) factors = norm_factors();
  barrier();
  UNROLLED_ON_GPU(round, STAGING_ROUNDS) {
    const uint quad = thread_index() + round * THREADS, piece = quad / 4u;
    if (STAGED_QUADS % THREADS != 0u && quad >= STAGED_QUADS) continue;
    const uint unit = piece / (PIECES * SPACING) * SPACING + piece % SPACING;
    const uint at = ACTIVATIONS + unit * UNIT_PITCH + piece / SPACING % PIECES * 4u + quad % 4u;
    UNROLLED_ON_GPU(row, ROWS) {
      vec4 x = widen4(X_DTYPE, x_bits[row * STAGING_ROUNDS + round]);
      if (NORM_IS_ON) x = normalised(x, factors[row], round);
      tile[row * ROW_PITCH + at] = floatBitsToUint(x * power_of_two(X_GAIN));
    }
  }
  barrier();
}

vec4 floats_of(const Stored piece, const uint quad) {
  const uvec4 eight = quad < 2u ? piece.low.head : piece.high.head;
  return widen4(DTYPE, quad % 2u == 0u ? eight : eight.zwzw);
}

float add_products(const float sum, const vec4 a, const vec4 b) {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

// `staged` is where the activations of the unit lie in shared memory.
void multiply(const uint first, const uint staged) {
  Piece pieces[COLUMNS * PIECES];
  float products[COLUMNS * PIECES], activations[PIECES];
  [[unroll]] for (uint at = 0u; at < COLUMNS * PIECES; at++) {
    const uint more = at % PIECES * SPACING * 16u;
    if (IS_QUANTIZED) pieces[at] = decode_piece(stored[at], unit_starts[at / PIECES], first % BLOCK_WEIGHTS, more);
    products[at] = activations[at % PIECES] = 0.0;
  }
  UNROLLED_ON_GPU(quad, 4u) [[unroll]] for (uint i = 0u; i < PIECES; i++) {
    vec4 x[ROWS];
    [[unroll]] for (uint row = 0u; row < ROWS; row++) {
      x[row] = uintBitsToFloat(tile[staged + (row * ROW_PITCH + i * 4u + quad)]);
    }
    activations[i / ALIKE] += (x[0].x + x[0].y) + (x[0].z + x[0].w);
    [[unroll]] for (uint column = 0u; column < COLUMNS; column++) {
      const uint at = column * PIECES + i;
      vec4 values = IS_QUANTIZED ? values_of(pieces[at], quad) : floats_of(stored[at], quad);
      if (SUMS_VALUES) {
        products[at / ALIKE] = add_products(products[at / ALIKE], values, x[0]);
        continue;
      }
      if (IS_QUANTIZED) values = on_line(line_to_weights(pieces[at]), values);
      [[unroll]] for (uint row = 0u; row < ROWS; row++) {
        sums[row][column] = add_products(sums[row][column], values, x[row]);
      }
    }
  }
  if (SUMS_VALUES) [[unroll]] for (uint at = 0u; at < COLUMNS * PIECES; at += ALIKE) {
    const vec2 line = line_to_weights(pieces[at]);
    float sum = sums[0][at / PIECES];
    const bool has_intercept = BLOCK_QUANTS_BIAS != 0u || BLOCK_MINIMUM_KIND != FACTOR_NONE;
    if (has_intercept) sum = fma(line.y, activations[at % PIECES / ALIKE], sum);
    sums[0][at / PIECES] = fma(line.x, products[at / ALIKE], sum);
  }
}

// Runs the epilogue on what the segments left.
void finish(const uint first_item, const uint count, const uint split) {
  [[dont_unroll]] for (uint result = thread_index(); result < count * ROWS; result += THREADS) {
    const uint row = result % ROWS, item = result / ROWS, lane = item % TEAM_ITEMS * TAPS;
    vec2 sum = vec2(0.0);
    UNROLLED_ON_GPU(segment, SEGMENTS) {
      const uint at = SEGMENT_SUMS + (item / TEAM_ITEMS * SEGMENTS + segment) * ROWS + row;
      sum += uintBitsToFloat(uvec2(tile[at][lane], tile[at][lane + TAPS - 1u]));
    }
    const uvec2 bits = floatBitsToUint(sum * power_of_two(-X_GAIN));
    if (first_row + row < m) epilogue((split * m + first_row + row) * items + first_item + item, bits.xyxy);
  }
}

void main() {
  // Neighbouring workgroups take the same weights, so that those are read from memory once.
  uint split = group_index();
  first_row = peel(split, row_tiles) * ROWS;
  const uint first_item = peel(split, item_tiles) * group_items, count = min(group_items, items - first_item);
  const uint member = thread_index() % TEAM, first_k = split * split_size;
  const uint own_k = (member / SPACING * (PIECES * SPACING) + member % SPACING) * 16u;
  end_k = min(k, first_k + split_size);

  uint matrix = 0u;
  if (has_ids) {
    const uint id = read_word(ids, first_row);
    if (id < experts) matrix = id * expert_pitch;
  }
  if (IS_QUANTIZED) share_levels();

  [[dont_unroll]] for (uint first_team = 0u; first_team * TEAM_ITEMS < count; first_team += TEAMS) {
    const uint team = first_team + thread_index() / TEAM;
    const bool has_items = team * TEAM_ITEMS < count;
    find_lines(first_item + team * TEAM_ITEMS, matrix);
    [[unroll]] for (uint row = 0u; row < ROWS; row++) sums[row] = vec4(0.0);
    [[dont_unroll]] for (uint step = 0u; first_k + step * (STEP_QUADS * 4u) < end_k; step++) {
      const uint step_k = first_k + step * (STEP_QUADS * 4u), first = step_k + own_k;
      const bool stages = step % STAGED_STEPS == 0u && (first_team == 0u || split_size > STAGED_QUADS * 4u);
      const bool has_unit = has_items && first < end_k;
      // The activations are asked for first, so that they are staged while the weights are on their way.
      if (stages) {
        fetch_activations(step_k);
        if (!SOFTWARE) fetch(first < end_k ? first : 0u);
        if (WARM != 0u && first_team + step == 0u) levels2[thread_index() / 32u] = table[thread_index() / 32u * WARM].x; // TUNE
        stage();
      }
      if (!stages && !has_unit) continue;
      if (SOFTWARE || !stages) fetch(first < end_k ? first : 0u);
      if (has_unit) multiply(first, ACTIVATIONS + (step % STAGED_STEPS * TEAM + member) * UNIT_PITCH);
    }
    [[unroll]] for (uint row = 0u; row < ROWS; row++) {
      const uvec4 bits = floatBitsToUint(team_sum(sums[row], SEGMENT));
      const uint segment = team * SEGMENTS + member / SEGMENT;
      if (has_items && member % SEGMENT == 0u) tile[SEGMENT_SUMS + segment * ROWS + row] = bits;
    }
  }
  barrier();
  if (WARM != 0u && k == 1u) write_word(xs, 0u, levels2[m]); // TUNE
  finish(first_item, count, split);
}
