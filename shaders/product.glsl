// What both tiers of the matrix product share: where the operands' elements are, and where results go.
//
// An operand is a set of lines, each contiguous along either k or its other axis. Convolution never
// builds its patch matrix: a line of patches is a pixel, and runs along (tap row, tap column, channel).
// A line of taps is an input channel of the kernel, and runs along (tap row, tap column, output channel).
//
// With experts, route.comp has sorted the rows of `x`. Either a tile's rows are some of one expert's, or each batch
// entry is an expert and sums over its own. A gathered operand takes its lines in that order.

#include "program.glsl"

// They end the shared memory.
#define LEVEL(code) tile[SHARED_QUADS - 4u + ((code) >> 2)][(code) & 3u]
#include "blocks.glsl"

const bool BLOCKS = B_FORM == FORM_BLOCKS, HAS_GAINS = BLOCKS && SIDE > 0;

const uint A = 0, B = 1;
#define OF(operand, name) (operand == A ? A_##name : B_##name)

// This workgroup's share.
uint first_row, first_column, first_k, end_k, out_base;
uvec2 operand_start, span;

uint end_row() { return ROUTED == ROUTED_ROWS ? span.y : m; }

bool is_needed() { return !STANDS_BY || read_word(alarm, 0u) == ALARM_RAISED; }

// Returns false if there is none.
bool find_share() {
  // Neighbouring workgroups sweep the smaller operand, so that the larger is read from memory once.
  uint entry = group_index();
  const uint near = peel(entry, near_tiles), far = peel(entry, far_tiles), split = peel(entry, splits);
  first_row = (rows_are_near ? near : far) * TILE_M;
  first_column = (rows_are_near ? far : near) * TILE_N;
  first_k = split * split_size;
  end_k = min(k, first_k + split_size);
  out_base = out_start + entry * out_batch_pitch + split * out_split_pitch;
  if (ROUTED == ROUTED_ROWS) {
    const uint slot = rows_are_near ? near : far;
    span = read_fixed_pair(spans, slot);
    entry = read_word(owners, slot);
    first_row = span.x;
  } else if (ROUTED == ROUTED_SUMS) {
    span = read_fixed_pair(spans, entry);
    const uint size = quotient((span.y - span.x + TILE_K - 1u) / TILE_K + splits.x - 1u, splits) * TILE_K;
    first_k = min(span.y, span.x + split * size);
    end_k = min(span.y, first_k + size);
  }
  operand_start = uvec2(element_of(0u, A_BATCH_RANK, entry), element_of(A_BATCH_RANK, B_BATCH_RANK, entry));
  return ROUTED != ROUTED_ROWS || span.x < span.y;
}

Address operand_address(const uint operand) { return address_of(operand == A ? 0u : A_BATCH_RANK); }

// The line of an operand that stands at some place in the sorted order.
uint line_of(const uint operand, const uint sorted) {
  if (!OF(operand, GATHERED)) return sorted;
  const uint row = AT(FixedWords, 4u, order, sorted);
  return operand == A ? quotient(row, repeats) : row;
}

// Finds (line, along) of the tile that starts at `tile_k`, counted in units of `chunk` elements, and
// returns false where it counts as 0. Past the last row or column it repeats that one, whose results
// are dropped. What does not depend on `tile_k` is kept apart, for the compiler to lift out of the loop.
// The caller has already found the line of a gathered operand.
bool locate(
  const uint operand, const uint tile_k, const uvec2 in_tile, const uint gathered, const uint chunk, out uint found
) {
  const bool along_k = OF(operand, ALONG_K);
  const uint pitch = operand == A ? a_pitch : b_pitch, start = operand_start[operand];
  const uint last_side = ((operand == A ? m : n) - 1u) & (along_k ? ~0u : 0u - chunk);
  const uint own_k = along_k ? in_tile.y : in_tile.x;
  const uint side = min((operand == A ? first_row : first_column) + (along_k ? in_tile.x : in_tile.y), last_side);
  const bool inside = WHOLE_STEPS || int(own_k) < int(end_k - tile_k);
  if (OF(operand, FORM) == FORM_MATRIX) {
    const uint chunk_pitch = uint(int(pitch) >> findLSB(chunk));
    if (OF(operand, GATHERED)) {
      const uint line_start = start / chunk + gathered * chunk_pitch;
      found = along_k ? (line_start + own_k / chunk) + tile_k / chunk : line_start + side / chunk;
      return inside && (!along_k || in_tile.x < end_row() - first_row);
    }
    found = along_k ? (start / chunk + side * chunk_pitch + own_k / chunk) + tile_k / chunk
                    : (start / chunk + own_k * chunk_pitch + side / chunk) + tile_k * chunk_pitch;
    return inside;
  }
  uint line = along_k ? side : tile_k + own_k;
  uvec2 tap = uvec2(along_k ? tile_k + own_k : side);
  const uint channel = peel(tap.x, geometry.channels);
  tap.y = peel(tap.x, geometry.taps_w);
  if (OF(operand, FORM) == FORM_TAPS) {
    found = ((start + line * pitch) + (tap.x * geometry.tap_pitch.x + tap.y * geometry.tap_pitch.y + channel)) / chunk;
    return inside;
  }
  const uvec2 image = geometry.image;
  const uint x = peel(line, geometry.grid_w), y = peel(line, geometry.grid_h);
  const uvec2 corner = uvec2(y, x) * geometry.stride + geometry.origin, reach = tap * geometry.dilation;
  const uint to_corner = start + ((line * image.x + corner.x) * image.y + corner.y) * pitch;
  found = (to_corner + ((reach.x * image.y + reach.y) * pitch + channel)) / chunk;
  return inside && corner.x + reach.x < image.x && corner.y + reach.y < image.y;
}

// Four elements of a line. Aligned ones stay as they are stored, so that nothing waits for them yet; others are f32.
uvec4 fetch_four(const uint operand, const uint tile_k, const uvec2 place, const uint gathered) {
  const Address address = operand_address(operand);
  uvec4 bits = uvec4(0u);
  uint found;
  if (OF(operand, UNIT) > 1u) {
    if (locate(operand, tile_k, place, gathered, 4u, found)) {
      bits = OF(operand, DTYPE) == DTYPE_F32 ? read_fixed_quad(address, found) : read_fixed_pair(address, found).xyxy;
    }
  } else {
    UNROLLED_ON_GPU(lane, 4u) {
      if (locate(operand, tile_k, place + uvec2(0u, lane), gathered, 1u, found)) {
        bits[lane] = floatBitsToUint(read_float(OF(operand, DTYPE), address, found));
      }
    }
  }
  return bits;
}

// Finds the position of a result. If there is none it returns false, with one from the last row or column.
bool place_result(const uvec2 in_tile, out uint position) {
  uint row = min(first_row + in_tile.x, end_row() - 1u);
  if (ROUTED == ROUTED_ROWS) row = AT(FixedWords, 4u, order, row);
  position = out_base + min(first_column + in_tile.y, n - LANES);
  if (B_FORM == FORM_TAPS) {
    // The rows are one phase of a strided convolution's input.
    const uint x = peel(row, geometry.grid_w), y = peel(row, geometry.grid_h);
    position += row * out_image_pitch + y * geometry.out_pixel_pitch.x + x * geometry.out_pixel_pitch.y;
  } else {
    position += row * out_pitch;
  }
  return first_row + in_tile.x < end_row() && first_column + in_tile.y < n;
}
