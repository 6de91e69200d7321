// Gives the weights that blocks hold, bit for bit as zig-src/graph/formats.zig defines them. A thread takes four.
#version 460
#include "common.glsl"
#include "program.glsl"

shared uint levels[16];
#define LEVEL(code) levels[code]
#include "blocks.glsl"

// The two least scales of an exponent byte are subnormal, which a device may take for 0.
vec4 times_subnormal(const vec4 quants, const uint scale) {
  const uvec4 bits = floatBitsToUint(quants), multiples = uvec4(abs(quants)) * scale;
  const uvec4 normal = bits - ((149u - findLSB(scale)) << 23);
  return uintBitsToFloat(mix(normal, (bits & 0x80000000u) | multiples, lessThan(multiples, uvec4(0x800000u))));
}

void main() {
  share_levels();
  if (BLOCK_HAS_LEVELS) barrier();
  if (global_index() >= items) return;
  uint row = global_index();
  const uint column = peel(row, row_quads) * 4u;
  if (has_ids) {
    const uint id = read_word(ids, row);
    row = id < rows ? id : 0u;
  }
  const uint block = row * row_bytes + column / BLOCK_WEIGHTS * BLOCK_BYTES, first = (column % BLOCK_WEIGHTS) & ~15u;
  const Piece piece = decode_piece(fetch_piece(blocks, block, first, 0u), block, first, 0u);
  const vec4 quants = on_line(line_to_quants(piece), values_of(piece, column / 4u % 4u));
  precise vec4 weights = piece.scale * quants;
  const uint scale = floatBitsToUint(piece.scale);
  if (BLOCK_SCALE_KIND == FACTOR_EXPONENT && scale < 0x800000u) weights = times_subnormal(quants, scale);
  if (BLOCK_MINIMUM_KIND != FACTOR_NONE) weights -= piece.minimum;
  epilogue(global_index() * 4u, floatBitsToUint(weights));
}
