// What both tiers of the matrix product share: where the operands' elements are, and where results go.
//
// An operand is a set of lines, each contiguous along either k or its other axis. Convolution never
// builds its patch matrix: a line of PATCHES is a pixel, and runs along (tap row, tap column, channel).
// A line of TAPS is an input channel of the kernel, and runs along (tap row, tap column, output channel).

const uint MATRIX = 0, PATCHES = 1, TAPS = 2;

// These mirror the launch in kernels/product.zig.
layout(constant_id = 8) const uint A_FORM = MATRIX;
layout(constant_id = 9) const uint A_DTYPE = DTYPE_F32;
layout(constant_id = 10) const bool A_ALONG_K = true;
// Chunks of a line can be read with one load.
layout(constant_id = 11) const bool A_ALIGNED = false;
layout(constant_id = 12) const uint A_BATCH_RANK = 1;
layout(constant_id = 13) const uint B_FORM = MATRIX;
layout(constant_id = 14) const uint B_DTYPE = DTYPE_F32;
layout(constant_id = 15) const bool B_ALONG_K = false;
layout(constant_id = 16) const bool B_ALIGNED = false;
layout(constant_id = 17) const uint B_BATCH_RANK = 1;
layout(constant_id = 18) const uint TILE_M = 16;
layout(constant_id = 19) const uint TILE_N = 16;
layout(constant_id = 20) const uint TILE_K = 16;
// The part of the tile that one thread, or one subgroup, holds.
layout(constant_id = 21) const uint PART_M = 4;
layout(constant_id = 22) const uint PART_N = 4;
// Rows of each part that pass through shared memory together on their way to the epilogue.
layout(constant_id = 23) const uint DRAIN_ROWS = 4;
// Pairs of tiles in shared memory. With two, a step needs one barrier and not two.
layout(constant_id = 24) const uint STAGES = 1;

layout(binding = 0) uniform Parameters {
  Divisor near_tiles, far_tiles, splits;
  uint m, n, k, split_size, a_pitch, b_pitch, rows_are_near;
  uint out_start, out_pitch, out_batch_pitch, out_split_pitch;
  // Convolution only. Pairs are (vertical, horizontal).
  uint out_image_pitch;
  Divisor grid_w, grid_h, channels, taps_w;
  uvec2 image, stride, dilation, origin, tap_pitch, out_pixel_pitch;
  uvec4 table[TABLE_ROWS];
};

#include "program.glsl"

const uint A = 0, B = 1;
#define OF(operand, name) (operand == A ? A_##name : B_##name)

// This workgroup's share.
uint first_row, first_column, first_k, end_k, out_base;
uvec2 operand_start;

void find_share() {
  // Neighbouring workgroups sweep the smaller operand, so that the larger is read from memory once.
  uint entry = group_index();
  const uint near = peel(entry, near_tiles), far = peel(entry, far_tiles), split = peel(entry, splits);
  first_row = (rows_are_near != 0u ? near : far) * TILE_M;
  first_column = (rows_are_near != 0u ? far : near) * TILE_N;
  first_k = split * split_size;
  end_k = min(k, first_k + split_size);
  out_base = out_start + entry * out_batch_pitch + split * out_split_pitch;
  operand_start = uvec2(element_of(0u, A_BATCH_RANK, entry), element_of(A_BATCH_RANK, B_BATCH_RANK, entry));
}

Address operand_address(const uint operand) { return address_of(operand == A ? 0u : A_BATCH_RANK); }

// Finds (line, along) of the tile that starts at `tile_k`, counted in units of `chunk` elements, and
// returns false where it counts as 0. Past the last row or column it repeats that one, whose results
// are dropped. What does not depend on `tile_k` is kept apart, for the compiler to lift out of the loop.
bool locate(const uint operand, const uint tile_k, const uvec2 in_tile, const uint chunk, out uint found) {
  const bool along_k = OF(operand, ALONG_K);
  const uint pitch = operand == A ? a_pitch : b_pitch, start = operand_start[operand];
  const uint last_side = (operand == A ? m : n) - (along_k ? 1u : chunk), own_k = along_k ? in_tile.y : in_tile.x;
  const uint side = min((operand == A ? first_row : first_column) + (along_k ? in_tile.x : in_tile.y), last_side);
  const bool inside = int(own_k) < int(end_k - tile_k);
  if (OF(operand, FORM) == MATRIX) {
    const uint chunk_pitch = uint(int(pitch) >> findLSB(chunk));
    found = along_k ? (start / chunk + side * chunk_pitch + own_k / chunk) + tile_k / chunk
                    : (start / chunk + own_k * chunk_pitch + side / chunk) + tile_k * chunk_pitch;
    return inside;
  }
  uint line = along_k ? side : tile_k + own_k;
  uvec2 tap = uvec2(along_k ? tile_k + own_k : side);
  const uint channel = peel(tap.x, channels);
  tap.y = peel(tap.x, taps_w);
  if (OF(operand, FORM) == TAPS) {
    found = ((start + line * pitch) + (tap.x * tap_pitch.x + tap.y * tap_pitch.y + channel)) / chunk;
    return inside;
  }
  const uint x = peel(line, grid_w), y = peel(line, grid_h);
  const uvec2 corner = uvec2(y, x) * stride + origin, reach = tap * dilation;
  const uint to_corner = start + ((line * image.x + corner.x) * image.y + corner.y) * pitch;
  found = (to_corner + ((reach.x * image.y + reach.y) * pitch + channel)) / chunk;
  return inside && corner.x + reach.x < image.x && corner.y + reach.y < image.y;
}

void emit(const uint tile_row, const uint tile_column, const vec4 result) {
  uint row = first_row + tile_row;
  const uint column = first_column + tile_column;
  if (row >= m || column >= n) return;
  uint position = out_base + column;
  if (B_FORM == TAPS) {
    // The rows are one phase of a strided convolution's input.
    const uint x = peel(row, grid_w), y = peel(row, grid_h);
    position += row * out_image_pitch + y * out_pixel_pitch.x + x * out_pixel_pitch.y;
  } else {
    position += row * out_pitch;
  }
  epilogue(position, floatBitsToUint(result));
}
