// The gradient of attention's keys, or of its values, from what the pass over queries stored: scale * stored^T * other.
//
// No scores are worked out, so all the registers go to sums. A subgroup holds those of several blocks of keys,
// and each matrix of `other` that it loads serves them all.
#version 460
#include "cooperative.glsl"
#include "common.glsl"
#include "team.glsl"
#include "attention.glsl"
#include "attention_matrices.glsl"

const uint WIDTH_BLOCKS = WIDTH / SIDE, KEY_BLOCKS = ROWS / SIDE / (THREADS / SUBGROUP);
const uint STORED_CHUNKS = COLUMNS * ROWS / 8, LOADS = ROUNDS(COLUMNS * CHUNKS(false));
const uint STORED_LOADS = ROUNDS(STORED_CHUNKS);

// Shared memory, in quads. Both tiles have a line for each row of queries. The scratch takes their place at the end.
const uint OTHER = 0, STORED = COLUMNS * PITCH(false), STORED_PITCH = ROWS / 8 + 1;

Sums sums[WIDTH_BLOCKS * KEY_BLOCKS];
uvec4 chunks[LOADS], stored_chunks[STORED_LOADS];

// The line and the chunk of the stored tile that this thread moves in a round.
uvec2 stored_place(const uint round) {
  const uint thread = gl_LocalInvocationID.x, at = thread + round * THREADS;
  if (THREADS % COLUMNS != 0u) return uvec2(at % COLUMNS, at / COLUMNS);
  return uvec2(thread % COLUMNS, thread / COLUMNS + round * (THREADS / COLUMNS));
}

void prefetch(const uint column) {
  EACH(i, LOADS) chunks[i] = fetch(false, false, column, i);
  const uvec2 held = strip_keys(column);
  EACH(i, STORED_LOADS) {
    const uvec2 place = stored_place(i);
    const uint row = column + place.x, key = first_row + place.y * 8u;
    uvec4 bits = uvec4(0u);
    if (all(bvec3(row < end_column, key >= held.x, key < held.y))) {
      bits = read_fixed_quad(stored, stored_quad(row, (key - held.x) / 8u));
    }
    stored_chunks[i] = bits;
  }
}

void stash_tile() {
  EACH(i, LOADS) stash(OTHER, false, COLUMNS, i, chunks[i]);
  EACH(i, STORED_LOADS) {
    const uvec2 place = stored_place(i);
    if (STORED_CHUNKS % THREADS != 0u && place.y >= ROWS / 8u) continue;
    tile[STORED + place.x * STORED_PITCH + place.y] = stored_chunks[i];
  }
}

void multiply() {
  const uint own_chunk = STORED + gl_SubgroupID * (KEY_BLOCKS * SIDE / 8u);
  UNROLLED_ON_GPU(block, COLUMNS / SIDE) {
    Left weights[KEY_BLOCKS];
    EACH(i, KEY_BLOCKS) {
      const uint at = own_chunk + (block * SIDE * STORED_PITCH + i * SIDE / 8u);
      coopMatLoad(weights[i], tile, at, STORED_PITCH, BY_COLUMNS);
    }
    EACH(j, WIDTH_BLOCKS) {
      Right values;
      coopMatLoad(values, tile, OTHER + block * SIDE * PITCH(false) + j * SIDE / 8u, PITCH(false), BY_ROWS);
      EACH(i, KEY_BLOCKS) sums[j * KEY_BLOCKS + i] = coopMatMulAdd(weights[i], values, sums[j * KEY_BLOCKS + i]);
    }
  }
}

void main() {
  find_share(false);
  EACH(i, WIDTH_BLOCKS * KEY_BLOCKS) sums[i] = Sums(0.0);
  prefetch(first_column);
  [[dont_unroll]] for (uint column = first_column; column < end_column; column += COLUMNS) {
    stash_tile();
    barrier();
    prefetch(column + COLUMNS);
    multiply();
    barrier();
  }

  scratch = gl_SubgroupID * SIDE * SUM_PITCH;
  const uint own_first = first_row + gl_SubgroupID * KEY_BLOCKS * SIDE;
  // The matrices shift down, so that none is indexed by the loop's counter.
  [[dont_unroll]] for (uint at = 0u; at < WIDTH_BLOCKS * KEY_BLOCKS; at++) {
    write_block(false, own_first + at % KEY_BLOCKS * SIDE, at / KEY_BLOCKS, sums[0] * scale);
    EACH(i, WIDTH_BLOCKS * KEY_BLOCKS - 1u) sums[i] = sums[i + 1u];
  }
}
