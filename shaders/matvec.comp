// Multiplies a few rows of activations by a matrix of blocks or 16-bit floats whose lines run along k.
//
// Each weight is read once, so the time goes on memory and on the few operations that a weight takes. A TEAM of
// threads sums COLUMNS of the result for ROWS rows. In each step a member takes one unit of each of those columns:
// PIECES pieces, SPACING apart so that they are the ones that share bytes. The activations of STAGED_STEPS lie in
// shared memory. Where that is all of them, the teams go on to further columns with no barrier.
//
// The epilogue runs last, for each of the workgroup's items. An item is the sums of TAPS columns.
#version 460
#extension GL_EXT_integer_dot_product : require
#include "common.glsl"
#include "team.glsl"
#include "program.glsl"
#include "norm.glsl"

shared uint levels[16];
#define LEVEL(code) levels[code]
#include "blocks.glsl"

const bool IS_QUANTIZED = DTYPE == DTYPE_U8;
const uint TEAMS = THREADS / TEAM, TEAM_ITEMS = COLUMNS / TAPS;
// A segment of a team adds up its sums by exchanges, and leaves them in shared memory.
const uint SEGMENT = TEAM < 32 ? TEAM : 32, SEGMENTS = TEAM / SEGMENT;
const uint STEP_K = TEAM * PIECES * 16;
// Shared memory, in quads. The activations come after the room for exchanges.
const uint ROW_PITCH = STAGED_STEPS * TEAM * UNIT_PITCH, SEGMENT_SUMS = ACTIVATIONS + ROWS * ROW_PITCH;

uint first_row, end_k;
// Where each column's weights start, and its unit: in bytes of blocks, or in floats.
uint line_starts[COLUMNS], unit_starts[COLUMNS];
Stored stored[COLUMNS * PIECES];
// A lane for each column.
vec4 sums[ROWS];

// The first weight of a unit within its block. The mask tells the compiler which bits are clear.
uint within_block(const uint first) { return first & (BLOCK_WEIGHTS - 16u) & ~((PIECES - 1u) * SPACING * 16u); }

Piece piece_of(const uint column, const uint i, const uint first) {
  return decode_piece(stored[column * PIECES + i], unit_starts[column], within_block(first), i * SPACING * 16u);
}

#include "matvec_floats.glsl"
#include "matvec_integers.glsl"
#include "matvec_staging.glsl"

void begin_sums(const uint first_item, const uint matrix) {
  [[unroll]] for (uint column = 0u; column < COLUMNS; column++) {
    uint outer = min(first_item + column / TAPS, items - 1u);
    const uint inner = HAS_RUNS ? peel(outer, item_run) : outer;
    line_starts[column] = matrix + (column % TAPS == 0u ? start : second_start) + inner * pitch;
    if (HAS_RUNS) line_starts[column] += outer * run_pitch;
  }
  [[unroll]] for (uint row = 0u; row < ROWS; row++) sums[row] = vec4(0.0);
}

void fetch(const uint first) {
  [[unroll]] for (uint column = 0u; column < COLUMNS; column++) {
    const Address base = column % TAPS == 0u ? weights : second_weights;
    const uint unit = line_starts[column] + (IS_QUANTIZED ? first / BLOCK_WEIGHTS * BLOCK_BYTES : first);
    unit_starts[column] = unit;
    [[unroll]] for (uint i = 0u; i < PIECES; i++) {
      const uint at = column * PIECES + i, more = i * SPACING * 16u;
      if (IS_QUANTIZED) {
        stored[at] = fetch_piece(base, unit, within_block(first), more);
      } else {
        // A piece of floats is two quads, which take the places of the two planes.
        stored[at].low.head = PAST(FixedQuads, 16u, base, unit / 8u, more / 8u);
        stored[at].high.head = PAST(FixedQuads, 16u, base, unit / 8u, more / 8u + 1u);
      }
    }
  }
}

void multiply(const uint first, const uint step) {
  const uint staged = ACTIVATIONS + (step % STAGED_STEPS * TEAM + thread_index() % TEAM) * UNIT_PITCH;
  if (BY_INTEGERS) multiply_integers(first, staged);
  else multiply_floats(first, staged);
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

void leave_sums(const uint row, const uint team, const bool has_items) {
  const uvec4 bits = floatBitsToUint(segment_sum(sums[row], 1u, SEGMENT));
  const uint member = thread_index() % TEAM, segment = team * SEGMENTS + member / SEGMENT;
  if (has_items && member % SEGMENT == 0u) tile[SEGMENT_SUMS + segment * ROWS + row] = bits;
}

void main() {
  // Neighbouring workgroups take the same weights, so that those are read from memory once.
  uint item_tile = group_index(), split = 0u;
  first_row = IS_CUT ? peel(item_tile, row_tiles) * ROWS : 0u;
  if (IS_CUT) {
    split = item_tile;
    item_tile = peel(split, item_tiles);
  }
  const uint first_item = item_tile * group_items, count = min(group_items, items - first_item);
  const uint member = thread_index() % TEAM, first_k = split * split_size;
  const uint own_k = first_k + (member / SPACING * (PIECES * SPACING) + member % SPACING) * 16u;
  const bool has_first_unit = FILLS_STEPS || own_k < k;
  end_k = IS_CUT ? min(k, first_k + split_size) : k;

  uint matrix = 0u;
  if (IS_CUT && has_ids) {
    const uint id = read_word(ids, first_row);
    if (id < experts) matrix = id * expert_pitch;
  }
  if (IS_QUANTIZED) share_levels();

  uint team = thread_index() / TEAM, step = PEELS ? 1u : 0u;
  if (NORM_TEAM > 0u) fetch_rows();
  if (PEELS) fetch_activations(first_k, 0u);
  begin_sums(first_item + team * TEAM_ITEMS, matrix);
  if (PEELS) fetch(has_first_unit ? own_k : 0u);
  if (NORM_TEAM > 0u) find_norm_factors();
  if (PEELS) {
    stage(first_k);
    barrier();
    if (has_first_unit) multiply(own_k, 0u);
  }

  [[dont_unroll]] for (uint first_team = 0u;; step = 0u) {
    const bool has_items = team * TEAM_ITEMS < count;
    [[dont_unroll]] for (; (!PEELS || LOOPS) && first_k + step * STEP_K < end_k; step++) {
      if (step % STAGED_STEPS == 0u && (RESTAGES || (!PEELS && first_team == 0u))) {
        fetch_activations(first_k + step * STEP_K, 0u);
        barrier();
        stage(first_k + step * STEP_K);
        barrier();
      }
      const uint first = own_k + step * STEP_K;
      if (!has_items || (!FILLS_STEPS && first >= end_k)) continue;
      fetch(first);
      multiply(first, step);
    }
    UNROLLED_ON_GPU(row, ROWS) leave_sums(row, team, has_items);
    first_team += TEAMS;
    if (!LOOPS || first_team * TEAM_ITEMS >= count) break;
    team += TEAMS;
    begin_sums(first_item + team * TEAM_ITEMS, matrix);
  }
  barrier();
  finish(first_item, count, split);
}
