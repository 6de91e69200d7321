// The matrix product of 16-bit operands on the device's matrix units.
//
// A subgroup holds PART_M by PART_N of the tile's sums. Operands keep their orientation in shared
// memory, since a matrix can be loaded either way.
#version 460
#include "cooperative.glsl"
#include "common.glsl"
#include "team.glsl"
#include "product.glsl"

const uint ACROSS = TILE_N / PART_N, BLOCKS_M = PART_M / SIDE, BLOCKS_N = PART_N / SIDE;

// A chunk is the eight elements of one quad. A spare one ends each line, to spread lines over the banks.
const uint A_LINE = (A_ALONG_K ? TILE_K : TILE_M) / 8, B_LINE = (B_ALONG_K ? TILE_K : TILE_N) / 8;
const uint A_CHUNKS = TILE_M * TILE_K / 8, B_CHUNKS = TILE_N * TILE_K / 8;
const uint B_BASE = A_CHUNKS / A_LINE * (A_LINE + 1), STAGE = B_BASE + B_CHUNKS / B_LINE * (B_LINE + 1);
const uint A_LOADS = A_CHUNKS / THREADS, B_LOADS = B_CHUNKS / THREADS;

// Which part of the tile is this subgroup's.
uint down, across;
Sums sums[BLOCKS_M * BLOCKS_N];

// The threads take a tile's chunks in rounds, each of whole lines.
uvec4 fetch(const uint operand, const uint tile_k, const uint round) {
  const uint thread = gl_LocalInvocationID.x, line = OF(operand, LINE);
  const uvec2 place = uvec2(thread / line + round * (THREADS / line), thread % line * 8u);
  uvec4 bits = uvec4(0u);
  uint found;
  if (OF(operand, ALIGNED)) {
    if (locate(operand, tile_k, place, 8u, found)) bits = read_fixed_quad(operand_address(operand), found);
  } else {
    UNROLLED_ON_GPU(lane, 8u) {
      if (locate(operand, tile_k, place + uvec2(0u, lane), 1u, found)) {
        bits[lane / 2u] |= read_half(operand_address(operand), found) << lane % 2u * 16u;
      }
    }
  }
  return bits;
}

void stash(const uint operand, const uint stage, const uint round, const uvec4 bits) {
  const uint thread = gl_LocalInvocationID.x, line = OF(operand, LINE);
  tile[stage + (thread + thread / line) + ((operand == A ? 0u : B_BASE) + round * (THREADS + THREADS / line))] = bits;
}

// Where an operand's matrix starts in its tile, in quads.
uint offset_of(const uint operand, const uint side, const uint step) {
  const uint pitch = OF(operand, LINE) + 1u;
  return OF(operand, ALONG_K) ? side * pitch + step / 8u : step * pitch + side / 8u;
}

void multiply(const uint stage) {
  const uint a_base = stage + down * offset_of(A, PART_M, 0u), b_base = stage + across * offset_of(B, PART_N, 0u);
  UNROLLED_ON_GPU(block, TILE_K / SIDE) {
    Right b[BLOCKS_N];
    [[unroll]] for (uint j = 0u; j < BLOCKS_N; j++) {
      const uint at = b_base + (B_BASE + offset_of(B, j * SIDE, block * SIDE));
      if (B_ALONG_K) coopMatLoad(b[j], tile, at, B_LINE + 1u, BY_COLUMNS);
      else coopMatLoad(b[j], tile, at, B_LINE + 1u, BY_ROWS);
    }
    [[unroll]] for (uint i = 0u; i < BLOCKS_M; i++) {
      const uint at = a_base + offset_of(A, i * SIDE, block * SIDE);
      Left a;
      if (A_ALONG_K) coopMatLoad(a, tile, at, A_LINE + 1u, BY_ROWS);
      else coopMatLoad(a, tile, at, A_LINE + 1u, BY_COLUMNS);
      [[unroll]] for (uint j = 0u; j < BLOCKS_N; j++) {
        sums[i * BLOCKS_N + j] = coopMatMulAdd(a, b[j], sums[i * BLOCKS_N + j]);
      }
    }
  }
}

// Which thread holds which sum is the driver's secret, so they pass through shared memory.
void drain() {
  const uint pitch = TILE_N / 4u + 2u, lines = TILE_M / PART_M * DRAIN_ROWS;
  [[dont_unroll]] for (uint first = 0u; first < PART_M; first += DRAIN_ROWS) {
    if (first > 0u) barrier();
    [[unroll]] for (uint i = 0u; i < BLOCKS_M; i++) {
      if (i * SIDE / DRAIN_ROWS * DRAIN_ROWS != first) continue;
      const uint base = (down * DRAIN_ROWS + i * SIDE % DRAIN_ROWS) * pitch + across * (PART_N / 4u);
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

#include "product_loop.glsl"

void main() {
  if (!is_needed()) return;
  find_share();
  down = gl_SubgroupID / ACROSS;
  across = gl_SubgroupID % ACROSS;
  [[unroll]] for (uint i = 0u; i < BLOCKS_M * BLOCKS_N; i++) sums[i] = Sums(0.0);
  multiply_all();
  drain();
}
