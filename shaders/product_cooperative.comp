// The matrix product of 16-bit operands on the device's matrix units.
//
// A subgroup holds PART_M by PART_N of the tile's sums. Operands keep their orientation in shared
// memory, since a matrix can be loaded either way; two stages overlap fetching with multiplying.
#version 460
#include "cooperative.glsl"
#include "common.glsl"
#include "team.glsl"
#include "product.glsl"

layout(constant_id = 22) const uint SIDE = 16;

const uint ACROSS = TILE_N / PART_N, BLOCKS_M = PART_M / SIDE, BLOCKS_N = PART_N / SIDE;

// A chunk is the eight elements of one quad. A spare one ends each line, to spread lines over the banks.
const uint A_LINE = (A_ALONG_K ? TILE_K : TILE_M) / 8, B_LINE = (B_ALONG_K ? TILE_K : TILE_N) / 8;
const uint A_CHUNKS = TILE_M * TILE_K / 8, B_CHUNKS = TILE_N * TILE_K / 8;
const uint B_BASE = A_CHUNKS / A_LINE * (A_LINE + 1), STAGE = B_BASE + B_CHUNKS / B_LINE * (B_LINE + 1);
const uint A_LOADS = A_CHUNKS / THREADS, B_LOADS = B_CHUNKS / THREADS;

Sums sums[BLOCKS_M * BLOCKS_N];

uvec4 fetch(const uint operand, const uint tile_k, const uint chunk) {
  const uvec2 place = uvec2(chunk / OF(operand, LINE), chunk % OF(operand, LINE) * 8u);
  uvec4 bits = uvec4(0u);
  uint element;
  if (OF(operand, ALIGNED)) {
    if (locate(operand, tile_k, place, element)) bits = read_quad(operand_address(operand), element >> 3);
  } else {
    UNROLLED_ON_GPU(lane, 8u) {
      if (locate(operand, tile_k, place + uvec2(0u, lane), element)) {
        bits[lane / 2u] |= read_half(operand_address(operand), element) << lane % 2u * 16u;
      }
    }
  }
  return bits;
}

void stash(const uint operand, const uint stage, const uint chunk, const uvec4 bits) {
  tile[stage + (operand == A ? 0u : B_BASE) + chunk + chunk / OF(operand, LINE)] = bits;
}

void multiply(const uint stage, const uint row, const uint column) {
  UNROLLED_ON_GPU(block, TILE_K / SIDE) {
    const uint step = block * SIDE;
    Right b[BLOCKS_N];
    [[unroll]] for (uint j = 0u; j < BLOCKS_N; j++) {
      const uint at = column + j * SIDE, pitch = B_LINE + 1u;
      if (B_ALONG_K) coopMatLoad(b[j], tile, stage + B_BASE + at * pitch + step / 8u, pitch, BY_COLUMNS);
      else coopMatLoad(b[j], tile, stage + B_BASE + step * pitch + at / 8u, pitch, BY_ROWS);
    }
    [[unroll]] for (uint i = 0u; i < BLOCKS_M; i++) {
      const uint at = row + i * SIDE, pitch = A_LINE + 1u;
      Left a;
      if (A_ALONG_K) coopMatLoad(a, tile, stage + at * pitch + step / 8u, pitch, BY_ROWS);
      else coopMatLoad(a, tile, stage + step * pitch + at / 8u, pitch, BY_COLUMNS);
      [[unroll]] for (uint j = 0u; j < BLOCKS_N; j++) {
        sums[i * BLOCKS_N + j] = coopMatMulAdd(a, b[j], sums[i * BLOCKS_N + j]);
      }
    }
  }
}

// Which thread holds which sum is the driver's secret, so they pass through shared memory.
void drain(const uint down, const uint column) {
  const uint pitch = TILE_N / 4u + 2u, lines = TILE_M / PART_M * DRAIN_ROWS;
  [[dont_unroll]] for (uint first = 0u; first < PART_M; first += DRAIN_ROWS) {
    if (first > 0u) barrier();
    [[unroll]] for (uint i = 0u; i < BLOCKS_M; i++) {
      if (i * SIDE / DRAIN_ROWS * DRAIN_ROWS != first) continue;
      const uint base = (down * DRAIN_ROWS + i * SIDE % DRAIN_ROWS) * pitch + column / 4u;
      [[unroll]] for (uint j = 0u; j < BLOCKS_N; j++) {
        coopMatStore(sums[i * BLOCKS_N + j], tile, base + j * SIDE / 4u, pitch, BY_ROWS);
      }
    }
    barrier();
    [[dont_unroll]] for (uint at = gl_LocalInvocationID.x * LANES; at < lines * TILE_N; at += THREADS * LANES) {
      const uint line = at / TILE_N;
      const vec4 sum = uintBitsToFloat(tile[line * pitch + at % TILE_N / 4u]);
      emit(line / DRAIN_ROWS * PART_M + first + line % DRAIN_ROWS, at % TILE_N, LANES == 4u ? sum : vec4(sum[at % 4u]));
    }
  }
}

void main() {
  find_share();
  const uint thread = gl_LocalInvocationID.x, down = gl_SubgroupID / ACROSS, column = gl_SubgroupID % ACROSS * PART_N;
  [[unroll]] for (uint i = 0u; i < BLOCKS_M * BLOCKS_N; i++) sums[i] = Sums(0.0);

  uint stage = 0u;
  [[dont_unroll]] for (uint tile_k = first_k; tile_k < end_k + TILE_K; tile_k += TILE_K) {
    uvec4 a[A_LOADS], b[B_LOADS];
    [[unroll]] for (uint i = 0u; i < A_LOADS; i++) a[i] = fetch(A, tile_k, thread + i * THREADS);
    [[unroll]] for (uint i = 0u; i < B_LOADS; i++) b[i] = fetch(B, tile_k, thread + i * THREADS);
    if (tile_k > first_k) multiply(STAGE - stage, down * PART_M, column);
    [[unroll]] for (uint i = 0u; i < A_LOADS; i++) stash(A, stage, thread + i * THREADS, a[i]);
    [[unroll]] for (uint i = 0u; i < B_LOADS; i++) stash(B, stage, thread + i * THREADS, b[i]);
    barrier();
    stage = STAGE - stage;
  }
  drain(down, column);
}
