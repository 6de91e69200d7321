// Multiplies a few rows of activations by a matrix of blocks or 16-bit floats whose lines run along k.
//
// Each weight is read once, so the time goes on memory and on the few operations that a weight takes. A TEAM of
// threads sums COLUMNS of the result for ROWS rows. In each step a member takes one unit of each of those columns:
// PIECES pieces, SPACING apart so that they are the ones that share bytes. While the units are on their way, the
// workgroup brings the step's activations into shared memory, where each serves all its columns.
#version 460
#include "common.glsl"
#include "team.glsl"
#include "program.glsl"

shared uint levels[16];
#define LEVEL(code) levels[code]
#include "blocks.glsl"

const bool IS_QUANTIZED = DTYPE == DTYPE_U8;
// A spare quad after each unit's activations spreads the members over the banks.
const uint UNIT_PITCH = PIECES * 4 + 1, ROW_PITCH = TEAM * UNIT_PITCH;
const uint STEP_QUADS = TEAM * PIECES * 4, STAGING_ROUNDS = (STEP_QUADS + THREADS - 1) / THREADS;
// For one row it is cheaper to apply a line to the sum of its products than to each of its values. Those values may
// be as small as 2^-24, so a gain keeps their products with tiny activations from vanishing.
const bool SUMS_VALUES = IS_QUANTIZED && ROWS == 1;
const int X_GAIN = SUMS_VALUES && !BLOCK_HAS_LEVELS ? 10 : 0;
// Neighbouring pieces of a unit that have the same line.
const bool SHIFTS_DIFFER = !BLOCK_HAS_LEVELS && !BLOCK_QUANTS_HAS_HIGH && CODE_BITS < 8 && BLOCK_QUANTS_LOW_RUN == 16;
const uint ALIKE = IS_QUANTIZED && SPACING == 1 && !SHIFTS_DIFFER ? BLOCK_GROUP / 16 : 1;

uint member, first_row, end_k;
// Where each column's weights start, and its unit: in bytes of blocks, or in floats.
uint line_starts[COLUMNS], unit_starts[COLUMNS];
Stored stored[COLUMNS * PIECES];
// A lane for each column.
vec4 sums[ROWS];

void fetch(const uint first) {
  [[unroll]] for (uint column = 0u; column < COLUMNS; column++) {
    const uint start = line_starts[column] + (IS_QUANTIZED ? first / BLOCK_WEIGHTS * BLOCK_BYTES : first);
    unit_starts[column] = start;
    [[unroll]] for (uint i = 0u; i < PIECES; i++) {
      const uint at = column * PIECES + i, more = i * SPACING * 16u;
      if (IS_QUANTIZED) {
        stored[at] = fetch_piece(weights, start, first % BLOCK_WEIGHTS, more);
      } else {
        // A piece of floats is two quads, which take the places of the two planes.
        stored[at].low.head = PAST(FixedQuads, 16u, weights, start / 8u, more / 8u);
        stored[at].high.head = PAST(FixedQuads, 16u, weights, start / 8u, more / 8u + 1u);
      }
    }
  }
}

// Past the end it repeats the last quad or row, which is then not used.
void stage(const uint step_k) {
  UNROLLED_ON_GPU(round, STAGING_ROUNDS) {
    const uint quad = thread_index() + round * THREADS, piece = quad / 4u;
    if (STEP_QUADS % THREADS != 0u && quad >= STEP_QUADS) continue;
    const uint unit = piece / (PIECES * SPACING) * SPACING + piece % SPACING;
    const uint at = unit * UNIT_PITCH + piece / SPACING % PIECES * 4u + quad % 4u;
    UNROLLED_ON_GPU(row, ROWS) {
      const uint line = quotient(min(first_row + row, m - 1u), repeats);
      const uint from = (x_start + line * x_pitch + min(step_k + quad * 4u, end_k - 4u)) / 4u;
      const uvec4 bits = X_DTYPE == DTYPE_F32 ? read_fixed_quad(xs, from) : read_fixed_pair(xs, from).xyxy;
      tile[row * ROW_PITCH + at] = floatBitsToUint(widen4(X_DTYPE, bits) * power_of_two(X_GAIN));
    }
  }
}

vec4 floats_of(const Stored piece, const uint quad) {
  const uvec4 eight = quad < 2u ? piece.low.head : piece.high.head;
  return widen4(DTYPE, quad % 2u == 0u ? eight : eight.zwzw);
}

float add_products(const float sum, const vec4 a, const vec4 b) {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

void multiply(const uint first) {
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
      x[row] = uintBitsToFloat(tile[member * UNIT_PITCH + (row * ROW_PITCH + i * 4u + quad)]);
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

void main() {
  // Neighbouring workgroups take the same weights, so that those are read from memory once.
  uint split = group_index();
  first_row = peel(split, row_tiles) * ROWS;
  const uint first_column = (peel(split, column_tiles) * (THREADS / TEAM) + thread_index() / TEAM) * COLUMNS;
  member = thread_index() % TEAM;
  end_k = min(k, (split + 1u) * split_size);

  uint matrix = start;
  if (has_ids) {
    const uint id = read_word(ids, first_row);
    if (id < experts) matrix += id * expert_pitch;
  }
  [[unroll]] for (uint i = 0u; i < COLUMNS; i++) line_starts[i] = matrix + min(first_column + i, n - 1u) * pitch;
  [[unroll]] for (uint row = 0u; row < ROWS; row++) sums[row] = vec4(0.0);
  if (IS_QUANTIZED) share_levels();

  const uint own_k = (member / SPACING * (PIECES * SPACING) + member % SPACING) * 16u;
  [[dont_unroll]] for (uint step = split * split_size / (STEP_QUADS * 4u); step * (STEP_QUADS * 4u) < end_k; step++) {
    const uint step_k = step * (STEP_QUADS * 4u), first = step_k + own_k;
    if (first < end_k) fetch(first);
    barrier();
    stage(step_k);
    barrier();
    if (first < end_k) multiply(first);
  }

  [[unroll]] for (uint row = 0u; row < ROWS; row++) sums[row] = team_sum(sums[row], TEAM);
  [[dont_unroll]] for (uint result = member; result < ROWS * COLUMNS; result += TEAM) {
    float sum = 0.0;
    [[unroll]] for (uint i = 0u; i < ROWS * COLUMNS; i++) sum = i == result ? sums[i / COLUMNS][i % COLUMNS] : sum;
    const uint row = first_row + result / COLUMNS, column = first_column + result % COLUMNS;
    const uint bits = floatBitsToUint(sum * power_of_two(-X_GAIN));
    if (row < m && column < n) epilogue((split * m + row) * n + column, uvec4(bits));
  }
}
