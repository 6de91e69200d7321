// The matrix product on the device's matrix units.
//
// A subgroup holds PART_M by PART_N of the tile's sums. Operands keep their orientation in shared
// memory, since a matrix can be loaded either way.
#version 460
#include "cooperative.glsl"
#include "product.glsl"

const uint ACROSS = TILE_N / PART_N, DOWN = TILE_M / PART_M, MATRICES_M = PART_M / SIDE, MATRICES_N = PART_N / SIDE;
const uint DEPTH = TILE_K / SIDE, SHORT_ROWS = DOWN * SIDE;

// A chunk is eight elements, in one quad. A row of shared memory is a line's chunks and a spare one, so that no two
// of eight neighbouring threads or lines share a bank. Rows are a power of two long and at least eight: lines of
// another length are cut into panels, and short ones that are a matrix apart lie side by side.
const uint A_LINE = (A_ALONG_K ? TILE_K : TILE_M) / 8, B_LINE = (B_ALONG_K ? TILE_K : TILE_N) / 8;
const uint A_ROW = A_LINE < 8 ? 8 : A_LINE & (0u - A_LINE), B_ROW = B_LINE < 8 ? 8 : B_LINE & (0u - B_LINE);
const uint A_CHUNKS = TILE_M * TILE_K / 8, B_CHUNKS = TILE_N * TILE_K / 8;
const uint A_BASE = 0, B_BASE = A_CHUNKS / A_ROW * (A_ROW + 1);
const uint A_LOADS = A_CHUNKS / THREADS, B_LOADS = B_CHUNKS / THREADS;

// Which part of the tile is this subgroup's. The parts take the tile's matrices in turn, both down and across.
uint down, across;
Sums sums[MATRICES_M * MATRICES_N];

// The (line, along) at which a chunk starts. Like `quad_of`, it may be taken of numbers that share no bit, and summed.
uvec2 chunk_place(const uint operand, const uint chunk) {
  const uint line = OF(operand, LINE), lines = OF(operand, CHUNKS) / line, width = OF(operand, ROW);
  const uint row = chunk / width, along = chunk % width;
  if (line == width) return uvec2(row, along * 8u);
  if (line > width) return uvec2(row % lines, (row / lines * width + along) * 8u);
  return uvec2((row / SIDE * (width / line) + along / line) * SIDE + row % SIDE, along % line * 8u);
}

// Where in an operand's tile a place stands.
uint quad_of(const uint operand, const uvec2 place) {
  const uint line = OF(operand, LINE), lines = OF(operand, CHUNKS) / line, width = OF(operand, ROW);
  const uint chunk = place.y / 8u, matrix = place.x / SIDE;
  if (line >= width) return (chunk / width * lines + place.x) * (width + 1u) + chunk % width;
  return (matrix / (width / line) * SIDE + place.x % SIDE) * (width + 1u) + matrix % (width / line) * line + chunk;
}

// The threads take a tile's chunks in rounds.
uvec2 place_of(const uint operand, const uint round) {
  return chunk_place(operand, gl_LocalInvocationID.x) + chunk_place(operand, round * THREADS);
}

#ifdef F32
Chunk fetch(const uint operand, const uint tile_k, const uint round, const uint gathered) {
  const uvec2 place = place_of(operand, round);
  const uvec4 head = fetch_four(operand, tile_k, place, gathered);
  return Chunk(head, fetch_four(operand, tile_k, place + uvec2(0u, 4u), gathered));
}
#else
Chunk fetch(const uint operand, const uint tile_k, const uint round, const uint gathered) {
  const uvec2 place = place_of(operand, round);
  uvec4 bits = uvec4(0u);
  uint found;
  if (OF(operand, UNIT) == 8u) {
    if (locate(operand, tile_k, place, gathered, 8u, found)) bits = read_fixed_quad(operand_address(operand), found);
  } else if (OF(operand, UNIT) == 4u) {
    bits.xy = fetch_four(operand, tile_k, place, gathered).xy;
    bits.zw = fetch_four(operand, tile_k, place + uvec2(0u, 4u), gathered).xy;
  } else {
    UNROLLED_ON_GPU(lane, 8u) {
      if (locate(operand, tile_k, place + uvec2(0u, lane), gathered, 1u, found)) {
        bits[lane / 2u] |= read_half(operand_address(operand), found) << lane % 2u * 16u;
      }
    }
  }
  return bits;
}
#endif

void stash(const uint operand, const uint stage, const uint round, const Chunk chunk) {
  const uint thread = gl_LocalInvocationID.x, width = OF(operand, ROW);
  const uint at = stage + (thread + thread / width) + (OF(operand, BASE) + round * (THREADS + THREADS / width));
  STASH_CHUNK(at, chunk);
}

// Weights from blocks are always f16.
void stash_piece(const uint stage, const uvec2 place, const Piece piece) {
  const vec2 line = line_to_weights(piece);
  [[unroll]] for (uint i = 0u; i < 2u; i++) {
    const vec4 a = on_line(line, values_of(piece, i * 2u)), b = on_line(line, values_of(piece, i * 2u + 1u));
    const uvec4 halves = uvec4(packHalf2x16(a.xy), packHalf2x16(a.zw), packHalf2x16(b.xy), packHalf2x16(b.zw));
    tile[stage + quad_of(B, place) + (B_BASE + i)] = halves;
  }
}

#include "product_blocks.glsl"

// Where an operand's matrix starts in its tile, in quads.
uint offset_of(const uint operand, const uint side, const uint step) {
  return quad_of(operand, OF(operand, ALONG_K) ? uvec2(side, step) : uvec2(step, side));
}

Left lefts[MATRICES_M];
Right rights[MATRICES_N];

void hold(const uint step, const bool is_short) {
  const uint a_base = offset_of(A, down * SIDE, 0u), b_base = offset_of(B, across * SIDE, 0u);
  [[unroll]] for (uint j = 0u; j < MATRICES_N; j++) {
    const uint at = b_base + (B_BASE + offset_of(B, j * ACROSS * SIDE, step));
    if (B_ALONG_K) LOAD_MATRIX(rights[j], at, B_ROW + 1u, BY_COLUMNS);
    else LOAD_MATRIX(rights[j], at, B_ROW + 1u, BY_ROWS);
  }
  [[unroll]] for (uint i = 0u; i < MATRICES_M; i++) {
    if (is_short && i > 0u) continue;
    const uint at = a_base + offset_of(A, i * DOWN * SIDE, step);
    if (A_ALONG_K) LOAD_MATRIX(lefts[i], at, A_ROW + 1u, BY_ROWS);
    else LOAD_MATRIX(lefts[i], at, A_ROW + 1u, BY_COLUMNS);
  }
}

void multiply_held(const bool is_short) {
  [[unroll]] for (uint i = 0u; i < MATRICES_M; i++) {
    if (is_short && i > 0u) continue;
    [[unroll]] for (uint j = 0u; j < MATRICES_N; j++) {
      sums[i * MATRICES_N + j] = MULTIPLY_ADD(lefts[i], rights[j], sums[i * MATRICES_N + j], false);
    }
  }
}

const uint DRAIN_PITCH = TILE_N / 4 + 2;

uint drained_row(const uint first, const uint line) { return first * DOWN + line; }
vec4 drained_sum(const uint line, const uint quad) { return uintBitsToFloat(tile[line * DRAIN_PITCH + quad]); }

#include "product_drain.glsl"

// Which thread holds which sum is the driver's secret, so they pass through shared memory.
void drain() {
  [[dont_unroll]] for (uint first = 0u; first < PART_M; first += DRAIN_ROWS) {
    if (first_row + first * DOWN >= end_row()) break;
    if (first > 0u) barrier();
    [[unroll]] for (uint i = 0u; i < MATRICES_M; i++) {
      if (i * SIDE / DRAIN_ROWS * DRAIN_ROWS != first) continue;
      const uint base = (i * SIDE % DRAIN_ROWS * DOWN + down * SIDE) * DRAIN_PITCH + across * (SIDE / 4u);
      [[unroll]] for (uint j = 0u; j < MATRICES_N; j++) {
        coopMatStore(sums[i * MATRICES_N + j], tile, base + j * ACROSS * SIDE / 4u, DRAIN_PITCH, BY_ROWS);
      }
    }
    barrier();
    emit_all(first);
  }
}

#include "product_tiles.glsl"

// Shared memory has room for only one pair of tiles, or else for fewer workgroups. So each step ends with matrices held
// in registers, whose products keep the matrix units busy while the tiles change. Of eight orders that were timed, this
// one alone kept NVIDIA's compiler from moving a fetch to where something waits for it.
void multiply_all(const bool is_short) {
  prefetch(first_k, is_short);
  stash_all(0u, first_k, is_short);
  barrier();
  prefetch(first_k + TILE_K, is_short);
  hold(0u, is_short);
  [[dont_unroll]] for (uint tile_k = first_k; tile_k < end_k; tile_k += TILE_K) {
    // A software device holds nothing over, which halves the products that it must compile.
    UNROLLED_ON_GPU(block, (SOFTWARE ? DEPTH : DEPTH - 1u)) {
      multiply_held(is_short);
      hold((block + 1u) % DEPTH * SIDE, is_short);
    }
    barrier();
    stash_all(0u, tile_k + TILE_K, is_short);
    barrier();
    prefetch(tile_k + 2u * TILE_K, is_short);
    if (!SOFTWARE) multiply_held(is_short);
    hold(0u, is_short);
  }
  barrier();
}

void sum_all() {
  [[unroll]] for (uint i = 0u; i < MATRICES_M * MATRICES_N; i++) sums[i] = Sums(0.0);
  if (find_rows()) multiply_all(true);
  else multiply_all(false);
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
