// The matrix product in f32 arithmetic, for every device.
//
// A workgroup holds a TILE_M by TILE_N tile of sums, PART_M by PART_N in each thread's registers.
// A small tile has more threads than parts: they form SLICES that share out k.
#version 460
#include "common.glsl"
#include "team.glsl"
#include "product.glsl"

const uint ACROSS = TILE_N / PART_N, DOWN = TILE_M / PART_M;
const uint SLICES = THREADS / (ACROSS * DOWN), SLICE_K = TILE_K / SLICES;
const uint QUADS_M = PART_M / 4, QUADS_N = PART_N / 4, SHORT_ROWS = DOWN * 4;

// Both tiles lie in shared memory as [k][m or n]. A spare quad in each row spreads the transposing
// stores over the banks.
const uint A_ROW = TILE_M / 4 + 1, B_ROW = TILE_N / 4 + 1, STAGE = TILE_K * (A_ROW + B_ROW);
const uint A_CHUNKS = TILE_M * TILE_K / 4, B_CHUNKS = TILE_N * TILE_K / 4;
const uint A_LOADS = (A_CHUNKS + THREADS - 1) / THREADS, B_LOADS = (B_CHUNKS + THREADS - 1) / THREADS;

#define Chunk uvec4
uint slice, down, across;
vec4 sums[PART_M * QUADS_N];

// The threads take a tile's chunks of four elements in rounds.
bool has_chunk(const uint operand, const uint round) {
  return OF(operand, CHUNKS) % THREADS == 0u || round * THREADS + gl_LocalInvocationID.x < OF(operand, CHUNKS);
}

// The (line, along) at which a chunk starts. Along k, runs of 64 bytes suit both kinds of memory.
uvec2 chunk_place(const uint operand, const uint chunk) {
  const uint side = operand == A ? TILE_M : TILE_N;
  if (!OF(operand, ALONG_K)) return uvec2(chunk / (side / 4u), chunk % (side / 4u) * 4u);
  const uint run = min(TILE_K / 4u, 4u);
  return uvec2(chunk / run % side, (chunk / (run * side) * run + chunk % run) * 4u);
}

// All sizes are powers of two, so a round adds a constant to the thread's own place.
uvec2 place_of(const uint operand, const uint round) {
  return chunk_place(operand, gl_LocalInvocationID.x) + chunk_place(operand, round * THREADS);
}

Chunk fetch(const uint operand, const uint tile_k, const uint round, const uint gathered) {
  return has_chunk(operand, round) ? fetch_four(operand, tile_k, place_of(operand, round), gathered) : uvec4(0u);
}

void stash(const uint operand, const uint stage, const uint round, const uvec4 fetched) {
  if (!has_chunk(operand, round)) return;
  const uvec4 bits = OF(operand, UNIT) > 1u ? floatBitsToUint(widen4(OF(operand, DTYPE), fetched)) : fetched;
  const uvec2 own = chunk_place(operand, gl_LocalInvocationID.x), more = chunk_place(operand, round * THREADS);
  const uint base = stage + (operand == A ? 0u : TILE_K * A_ROW), row = OF(operand, ROW);
  if (OF(operand, ALONG_K)) {
    const uint at = base + (own.y * row + own.x / 4u);
    UNROLLED_ON_GPU(lane, 4u) tile[at + ((more.y + lane) * row + more.x / 4u)][own.x % 4u] = bits[lane];
  } else {
    tile[base + (own.x * row + own.y / 4u) + more.x * row] = bits;
  }
}

void stash_piece(const uint stage, const uvec2 place, const Piece piece) {
  const uint base = stage + TILE_K * A_ROW;
  const vec2 line = line_to_weights(piece);
  UNROLLED_ON_GPU(quad, 4u) {
    const uvec4 bits = floatBitsToUint(on_line(line, values_of(piece, quad)));
    if (B_ALONG_K) {
      const uint at = base + (place.y * B_ROW + place.x / 4u);
      UNROLLED_ON_GPU(lane, 4u) tile[at + (quad * 4u + lane) * B_ROW][place.x % 4u] = bits[lane];
    } else {
      tile[base + (place.x * B_ROW + place.y / 4u) + quad] = bits;
    }
  }
}

#include "product_blocks.glsl"

// A thread's quads are spread over the tile, so that neighbouring threads read neighbouring quads.
void multiply(const uint stage, const bool is_short) {
  const uint a_base = stage + slice * SLICE_K * A_ROW + down;
  const uint b_base = stage + TILE_K * A_ROW + slice * SLICE_K * B_ROW + across;
  UNROLLED_ON_GPU(step, SLICE_K) {
    vec4 b[QUADS_N];
    [[unroll]] for (uint j = 0u; j < QUADS_N; j++) b[j] = uintBitsToFloat(tile[b_base + step * B_ROW + j * ACROSS]);
    [[unroll]] for (uint i = 0u; i < QUADS_M; i++) {
      if (is_short && i > 0u) continue;
      const vec4 a = uintBitsToFloat(tile[a_base + step * A_ROW + i * DOWN]);
      [[unroll]] for (uint lane = 0u; lane < 4u; lane++) {
        [[unroll]] for (uint j = 0u; j < QUADS_N; j++) {
          const uint at = (i * 4u + lane) * QUADS_N + j;
          sums[at] = fma(vec4(a[lane]), b[j], sums[at]);
        }
      }
    }
  }
}

const uint SLICE_QUADS = DOWN * DRAIN_ROWS * TILE_N / 4;

uint drained_row(const uint first, const uint line) {
  const uint i = first + line % DRAIN_ROWS;
  return (i / 4u * DOWN + line / DRAIN_ROWS) * 4u + i % 4u;
}

vec4 drained_sum(const uint line, const uint quad) {
  const uint at = line * (TILE_N / 4u) + quad;
  precise vec4 sum = uintBitsToFloat(tile[at]);
  if (SLICES > 1u) UNROLLED_ON_GPU(other, SLICES - 1u) sum += uintBitsToFloat(tile[(other + 1u) * SLICE_QUADS + at]);
  return sum;
}

#include "product_drain.glsl"

// Going through shared memory adds up the slices, and leaves few copies of the epilogue to compile.
void drain() {
  [[dont_unroll]] for (uint first = 0u; first < PART_M; first += DRAIN_ROWS) {
    if (ROUTED == ROUTED_ROWS && first_row + drained_row(first, 0u) >= end_row()) break;
    if (first > 0u) barrier();
    [[unroll]] for (uint i = 0u; i < PART_M; i++) {
      if (i / DRAIN_ROWS * DRAIN_ROWS != first) continue;
      const uint base = slice * SLICE_QUADS + (down * DRAIN_ROWS + i % DRAIN_ROWS) * (TILE_N / 4u) + across;
      [[unroll]] for (uint j = 0u; j < QUADS_N; j++) tile[base + j * ACROSS] = floatBitsToUint(sums[i * QUADS_N + j]);
    }
    barrier();
    emit_all(first);
  }
}

#include "product_tiles.glsl"

void multiply_all(const bool is_short) {
  prefetch(first_k, is_short);
  uint stage = 0u;
  [[dont_unroll]] for (uint tile_k = first_k; tile_k < end_k; tile_k += TILE_K) {
    stash_all(stage, tile_k, is_short);
    barrier();
    prefetch(tile_k + TILE_K, is_short);
    multiply(stage, is_short);
    if (STAGES == 1u) barrier();
    else stage = STAGE - stage;
  }
  if (STAGES > 1u) barrier();
}

void main() {
  if (!is_needed() || !find_share()) return;
  if (BLOCKS) start_blocks();
  // Runs of 32 threads form blocks 8 wide, which read the fewest distinct quads.
  const uint part = gl_LocalInvocationID.x % (ACROSS * DOWN), wide = min(ACROSS, 8u);
  slice = SLICES == 1u ? 0u : gl_LocalInvocationID.x / (ACROSS * DOWN);
  down = part / wide % DOWN;
  across = part / (wide * DOWN) * wide + part % wide;
  [[unroll]] for (uint i = 0u; i < PART_M * QUADS_N; i++) sums[i] = vec4(0.0);
  if (find_rows()) multiply_all(true);
  else multiply_all(false);
  drain();
}
