// The matrix product of 16-bit operands on the device's matrix units.
//
// A subgroup holds PART_M by PART_N of the tile's sums. Operands keep their orientation in shared
// memory, since a matrix can be loaded either way.
#version 460
#include "cooperative.glsl"
#include "common.glsl"
#include "team.glsl"
#include "product.glsl"

const uint ACROSS = TILE_N / PART_N, MATRICES_M = PART_M / SIDE, MATRICES_N = PART_N / SIDE;

// A chunk is the eight elements of one quad. A spare one ends each line, to spread lines over the banks.
const uint A_LINE = (A_ALONG_K ? TILE_K : TILE_M) / 8, B_LINE = (B_ALONG_K ? TILE_K : TILE_N) / 8;
const uint A_CHUNKS = TILE_M * TILE_K / 8, B_CHUNKS = TILE_N * TILE_K / 8;
const uint B_BASE = A_CHUNKS / A_LINE * (A_LINE + 1), STAGE = B_BASE + B_CHUNKS / B_LINE * (B_LINE + 1);
const uint A_LOADS = A_CHUNKS / THREADS, B_LOADS = B_CHUNKS / THREADS;

// Which part of the tile is this subgroup's.
uint down, across;
Sums sums[MATRICES_M * MATRICES_N];

// The threads take a tile's chunks in rounds, each of whole lines.
uvec2 place_of(const uint operand, const uint round) {
  const uint thread = gl_LocalInvocationID.x, line = OF(operand, LINE);
  return uvec2(thread / line + round * (THREADS / line), thread % line * 8u);
}

uvec4 fetch(const uint operand, const uint tile_k, const uint round, const uint gathered) {
  const uvec2 place = place_of(operand, round);
  uvec4 bits = uvec4(0u);
  uint found;
  if (OF(operand, ALIGNED)) {
    if (locate(operand, tile_k, place, gathered, 8u, found)) bits = read_fixed_quad(operand_address(operand), found);
  } else {
    UNROLLED_ON_GPU(lane, 8u) {
      if (locate(operand, tile_k, place + uvec2(0u, lane), gathered, 1u, found)) {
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

// Weights from blocks are always f16.
void stash_piece(const uint stage, const uvec2 place, const Piece piece) {
  const vec2 line = line_to_weights(piece);
  [[unroll]] for (uint i = 0u; i < 2u; i++) {
    const vec4 a = on_line(line, values_of(piece, i * 2u)), b = on_line(line, values_of(piece, i * 2u + 1u));
    const uvec4 halves = uvec4(packHalf2x16(a.xy), packHalf2x16(a.zw), packHalf2x16(b.xy), packHalf2x16(b.zw));
    tile[stage + (place.x * (B_LINE + 1u) + place.y / 8u) + (B_BASE + i)] = halves;
  }
}

#include "product_blocks.glsl"

// Where an operand's matrix starts in its tile, in quads.
uint offset_of(const uint operand, const uint side, const uint step) {
  const uint pitch = OF(operand, LINE) + 1u;
  return OF(operand, ALONG_K) ? side * pitch + step / 8u : step * pitch + side / 8u;
}

// For the first `count` of the part's rows of matrices.
void multiply_rows(const uint stage, const uint count) {
  const uint a_base = stage + down * offset_of(A, PART_M, 0u), b_base = stage + across * offset_of(B, PART_N, 0u);
  UNROLLED_ON_GPU(block, TILE_K / SIDE) {
    Right b[MATRICES_N];
    [[unroll]] for (uint j = 0u; j < MATRICES_N; j++) {
      const uint at = b_base + (B_BASE + offset_of(B, j * SIDE, block * SIDE));
      if (B_ALONG_K) coopMatLoad(b[j], tile, at, B_LINE + 1u, BY_COLUMNS);
      else coopMatLoad(b[j], tile, at, B_LINE + 1u, BY_ROWS);
    }
    [[unroll]] for (uint i = 0u; i < MATRICES_M; i++) {
      if (ROUTED == ROUTED_ROWS && i >= count) continue;
      const uint at = a_base + offset_of(A, i * SIDE, block * SIDE);
      Left a;
      if (A_ALONG_K) coopMatLoad(a, tile, at, A_LINE + 1u, BY_ROWS);
      else coopMatLoad(a, tile, at, A_LINE + 1u, BY_COLUMNS);
      [[unroll]] for (uint j = 0u; j < MATRICES_N; j++) {
        sums[i * MATRICES_N + j] = coopMatMulAdd(a, b[j], sums[i * MATRICES_N + j]);
      }
    }
  }
}

// An expert's last tile may have few rows.
void multiply(const uint stage) {
  const int rows = int(end_row() - first_row - down * PART_M);
  if (ROUTED != ROUTED_ROWS || rows > int(SIDE)) multiply_rows(stage, MATRICES_M);
  else if (rows > 0) multiply_rows(stage, 1u);
}

// Which thread holds which sum is the driver's secret, so they pass through shared memory.
void drain() {
  const uint pitch = TILE_N / 4u + 2u, lines = TILE_M / PART_M * DRAIN_ROWS;
  [[dont_unroll]] for (uint first = 0u; first < PART_M; first += DRAIN_ROWS) {
    if (ROUTED == ROUTED_ROWS && first_row + first >= end_row()) break;
    if (first > 0u) barrier();
    [[unroll]] for (uint i = 0u; i < MATRICES_M; i++) {
      if (i * SIDE / DRAIN_ROWS * DRAIN_ROWS != first) continue;
      const uint base = (down * DRAIN_ROWS + i * SIDE % DRAIN_ROWS) * pitch + across * (PART_N / 4u);
      [[unroll]] for (uint j = 0u; j < MATRICES_N; j++) {
        coopMatStore(sums[i * MATRICES_N + j], tile, base + j * SIDE / 4u, pitch, BY_ROWS);
      }
    }
    barrier();
    [[dont_unroll]] for (uint at = gl_LocalInvocationID.x * LANES; at < lines * TILE_N; at += THREADS * LANES) {
      const uint line = at / TILE_N;
      const vec4 sum = uintBitsToFloat(tile[line * pitch + at % TILE_N / 4u]);
      const uint row = line / DRAIN_ROWS * PART_M + first + line % DRAIN_ROWS;
      const vec4 result = LANES == 4u ? sum : vec4(sum[at % 4u]);
      emit(row, at % TILE_N, HAS_GAINS ? without_gains(row, at % TILE_N, result) : result);
    }
  }
}

#include "product_loop.glsl"

void sum_all() {
  [[unroll]] for (uint i = 0u; i < MATRICES_M * MATRICES_N; i++) sums[i] = Sums(0.0);
  multiply_all();
}

void main() {
  if (!is_needed() || !find_share()) return;
  down = gl_SubgroupID / ACROSS;
  across = gl_SubgroupID % ACROSS;
  if (BLOCKS) {
    start_blocks();
    uint attempts = 0u;
    do sum_all();
    while (++attempts == 1u && fit_gains());
  } else {
    sum_all();
  }
  drain();
}
