// The matrix product in f32 arithmetic, for every device.
//
// A workgroup holds a TILE_M by TILE_N tile of sums, PART_M by PART_N in each thread's registers.
// While it multiplies one TILE_K-deep pair of tiles from shared memory, the next pair is on its way
// from device memory. A small tile has more threads than parts: they form SLICES that share out k.
#version 460
#include "common.glsl"
#include "team.glsl"
#include "product.glsl"

const uint ACROSS = TILE_N / PART_N, DOWN = TILE_M / PART_M;
const uint SLICES = THREADS / (ACROSS * DOWN), SLICE_K = TILE_K / SLICES;
const uint QUADS_M = PART_M / 4, QUADS_N = PART_N / 4;

// Both tiles lie in shared memory as [k][m or n]. A spare quad in each row spreads the transposing
// stores over the banks.
const uint A_ROW = TILE_M / 4 + 1, B_ROW = TILE_N / 4 + 1, STAGE = TILE_K * (A_ROW + B_ROW);
const uint A_CHUNKS = TILE_M * TILE_K / 4, B_CHUNKS = TILE_N * TILE_K / 4;
const uint A_LOADS = (A_CHUNKS + THREADS - 1) / THREADS, B_LOADS = (B_CHUNKS + THREADS - 1) / THREADS;

vec4 sums[PART_M * QUADS_N];

bool has_chunk(const uint operand, const uint chunk) {
  return OF(operand, CHUNKS) % THREADS == 0u || chunk < OF(operand, CHUNKS);
}

// The (line, along) at which a chunk of four elements starts.
uvec2 chunk_place(const uint operand, const uint chunk) {
  const uint side = operand == A ? TILE_M : TILE_N;
  if (!OF(operand, ALONG_K)) return uvec2(chunk / (side / 4u), chunk % (side / 4u) * 4u);
  const uint run = min(TILE_K / 4u, 4u);
  return uvec2(chunk / run % side, (chunk / (run * side) * run + chunk % run) * 4u);
}

// Aligned chunks stay as they are stored, so that nothing waits for them before `stash`.
uvec4 fetch(const uint operand, const uint tile_k, const uint chunk) {
  uvec4 bits = uvec4(0u);
  if (!has_chunk(operand, chunk)) return bits;
  const uvec2 place = chunk_place(operand, chunk);
  uint element;
  if (OF(operand, ALIGNED)) {
    if (locate(operand, tile_k, place, element)) {
      bits = read_stored4(OF(operand, DTYPE), operand_address(operand), element);
    }
  } else {
    UNROLLED_ON_GPU(lane, 4u) {
      if (locate(operand, tile_k, place + uvec2(0u, lane), element)) {
        bits[lane] = floatBitsToUint(read_float(OF(operand, DTYPE), operand_address(operand), element));
      }
    }
  }
  return bits;
}

void stash(const uint operand, const uint stage, const uint chunk, const uvec4 fetched) {
  if (!has_chunk(operand, chunk)) return;
  const uvec4 bits = OF(operand, ALIGNED) ? floatBitsToUint(widen4(OF(operand, DTYPE), fetched)) : fetched;
  const uvec2 place = chunk_place(operand, chunk);
  const uint base = stage + (operand == A ? 0u : TILE_K * A_ROW), row = OF(operand, ROW);
  if (OF(operand, ALONG_K)) {
    UNROLLED_ON_GPU(lane, 4u) tile[base + (place.y + lane) * row + place.x / 4u][place.x % 4u] = bits[lane];
  } else {
    tile[base + place.x * row + place.y / 4u] = bits;
  }
}

// A thread's quads are spread over the tile, so that neighbouring threads read neighbouring quads.
void multiply(const uint stage, const uint slice, const uint down, const uint across) {
  const uint a_base = stage + slice * SLICE_K * A_ROW + down;
  const uint b_base = stage + TILE_K * A_ROW + slice * SLICE_K * B_ROW + across;
  UNROLLED_ON_GPU(step, SLICE_K) {
    vec4 b[QUADS_N];
    [[unroll]] for (uint j = 0u; j < QUADS_N; j++) b[j] = uintBitsToFloat(tile[b_base + step * B_ROW + j * ACROSS]);
    [[unroll]] for (uint i = 0u; i < QUADS_M; i++) {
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

// Going through shared memory adds up the slices, and leaves one copy of the epilogue to compile.
void drain(const uint slice, const uint down, const uint across) {
  const uint row_quads = TILE_N / 4u, slice_quads = DOWN * DRAIN_ROWS * row_quads;
  [[dont_unroll]] for (uint first = 0u; first < PART_M; first += DRAIN_ROWS) {
    if (first > 0u) barrier();
    [[unroll]] for (uint i = 0u; i < PART_M; i++) {
      if (i / DRAIN_ROWS * DRAIN_ROWS != first) continue;
      const uint base = slice * slice_quads + (down * DRAIN_ROWS + i % DRAIN_ROWS) * row_quads + across;
      [[unroll]] for (uint j = 0u; j < QUADS_N; j++) tile[base + j * ACROSS] = floatBitsToUint(sums[i * QUADS_N + j]);
    }
    barrier();
    [[dont_unroll]] for (uint at = gl_LocalInvocationID.x * LANES; at < slice_quads * 4u; at += THREADS * LANES) {
      precise vec4 sum = uintBitsToFloat(tile[at / 4u]);
      if (SLICES > 1u) UNROLLED_ON_GPU(other, SLICES - 1u) sum += uintBitsToFloat(tile[(other + 1u) * slice_quads + at / 4u]);
      const uint line = at / TILE_N, i = first + line % DRAIN_ROWS;
      emit((i / 4u * DOWN + line / DRAIN_ROWS) * 4u + i % 4u, at % TILE_N, LANES == 4u ? sum : vec4(sum[at % 4u]));
    }
  }
}

void main() {
  find_share();
  // Runs of 32 threads form blocks 8 wide, which read the fewest distinct quads.
  const uint thread = gl_LocalInvocationID.x, part = thread % (ACROSS * DOWN), slice = thread / (ACROSS * DOWN);
  const uint wide = min(ACROSS, 8u), down = part / wide % DOWN, across = part / (wide * DOWN) * wide + part % wide;
  [[unroll]] for (uint i = 0u; i < PART_M * QUADS_N; i++) sums[i] = vec4(0.0);

  uint stage = 0u;
  [[dont_unroll]] for (uint tile_k = first_k; tile_k < end_k + TILE_K; tile_k += TILE_K) {
    uvec4 a[A_LOADS], b[B_LOADS];
    UNROLLED_ON_GPU(i, A_LOADS) a[i] = fetch(A, tile_k, thread + i * THREADS);
    UNROLLED_ON_GPU(i, B_LOADS) b[i] = fetch(B, tile_k, thread + i * THREADS);
    if (tile_k > first_k) multiply(STAGE - stage, slice, down, across);
    UNROLLED_ON_GPU(i, A_LOADS) stash(A, stage, thread + i * THREADS, a[i]);
    UNROLLED_ON_GPU(i, B_LOADS) stash(B, stage, thread + i * THREADS, b[i]);
    barrier();
    stage = STAGE - stage;
  }
  drain(slice, down, across);
}
