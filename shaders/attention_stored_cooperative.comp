// The gradient of attention's queries from the scores' gradients that the pass over keys stored: scale * stored * k.
//
// They were stored with a row for each key, so they pass through shared memory to be transposed.
#version 460
#include "cooperative.glsl"
#include "attention.glsl"
#include "attention_matrices.glsl"

const uint KEY_BLOCKS = COLUMNS / SIDE, LOADS = ROUNDS(false);

// Shared memory, in quads. The keys come first. Both tiles have a line for each key.
const uint STORED = COLUMNS * PITCH(false), STORED_PITCH = ROWS / 8 + 1;

Sums sums[ROW_BLOCKS * BLOCKS(false)];
uvec4 chunks[LOADS], stored_bits[KEY_BLOCKS * ROW_BLOCKS];

uint staged_at(const uint block, const uint row) {
  return STORED + gl_SubgroupID * (ROW_BLOCKS * SIDE / 8u) + (block * SIDE * STORED_PITCH + row * SIDE / 8u);
}

bool has_block(const uint column, const uint block, const uint row) {
  const uint key = column + block * SIDE;
  return all(bvec2(key < end_column, is_stored(own_first + row * SIDE, key)));
}

void fetch_tile(const uint column) {
  EACH(block, KEY_BLOCKS) EACH(row, ROW_BLOCKS) {
    const uint quad = stored_quad(own_first, column + block * SIDE) + row * SUBGROUP;
    const uint at = block * ROW_BLOCKS + row;
    stored_bits[at] = read_quad(stored, mix(0u, quad, has_block(column, block, row)));
  }
  EACH(i, LOADS) chunks[i] = fetch(false, column, i);
}

void stash_tile(const uint column) {
  EACH(block, KEY_BLOCKS) EACH(row, ROW_BLOCKS) {
    const uint at = block * ROW_BLOCKS + row;
    const uvec4 bits = mix(uvec4(0u), stored_bits[at], bvec4(has_block(column, block, row)));
    Left grads = Left(HALF(0.0));
    EACH(i, 4u) set_word(grads, i, bits[i]);
    coopMatStore(grads, tile, staged_at(block, row), STORED_PITCH, BY_ROWS);
  }
  EACH(i, LOADS) stash(false, 0u, i, chunks[i]);
}

void take_tile(const uint column) {
  stash_tile(column);
  barrier();
  fetch_tile(column + COLUMNS);
  UNROLLED_ON_GPU(block, KEY_BLOCKS) {
    Left grads[ROW_BLOCKS];
    EACH(row, ROW_BLOCKS) coopMatLoad(grads[row], tile, staged_at(block, row), STORED_PITCH, BY_COLUMNS);
    EACH(j, BLOCKS(false)) {
      Right theirs;
      coopMatLoad(theirs, tile, block * SIDE * PITCH(false) + j * SIDE / 8u, PITCH(false), BY_ROWS);
      EACH(row, ROW_BLOCKS) sums[j * ROW_BLOCKS + row] = coopMatMulAdd(grads[row], theirs, sums[j * ROW_BLOCKS + row]);
    }
  }
  barrier();
}

void write_results(const uint row) {
  EACH(j, BLOCKS(false)) finished[j] = sums[j * ROW_BLOCKS + row] * scale;
  write_finished(false, own_first + row * SIDE);
}

void main() {
  find_own_share();
  EACH(at, ROW_BLOCKS * BLOCKS(false)) sums[at] = Sums(0.0);
  if (first_column < end_column) fetch_tile(first_column);
  [[dont_unroll]] for (uint column = first_column; column < end_column; column += COLUMNS) take_tile(column);
  FOR_ROW_BLOCKS(write_results)
}
