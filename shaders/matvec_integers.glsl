// The products of matvec.comp, by dot products of four bytes.
//
// The pieces of a unit that share a scale make a run, whose activations are rounded to 16-bit multiples of one float.
// Eight bits would lose all that lies beside an outlier. A unit holds each piece's high bytes and then its low ones,
// and after those each run's float and the sum of its activations.

const uint RUN = SPACING == 1 ? BLOCK_GROUP / 16 : 1, RUN_FLOATS = 2 * PIECES;

// The bytes at `shift` of four words.
uint gather_bytes(const uvec4 words, const int shift) {
  const uvec4 bytes = words >> shift;
  return bitfieldInsert(bitfieldInsert(bitfieldInsert(bytes.x, bytes.y, 8, 8), bytes.z, 16, 8), bytes.w, 24, 8);
}

// The whole workgroup calls this, with a run's quads in neighbouring threads.
void stage_integers(const vec4 x, const uint staged, const uint piece, const uint quad, const bool is_kept) {
  // As bits, so that a NaN is the largest. The least keeps the reciprocal finite.
  const uvec4 sizes = floatBitsToUint(x) & 0x7fffffffu;
  uint largest = max(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)), 0x08000000u);
  [[unroll]] for (uint distance = 1u; distance < RUN * 4u; distance *= 2u) {
    largest = max(largest, exchange(uvec4(largest), distance).x);
  }
  precise const float unit = uintBitsToFloat(largest) * (1.0 / 32760.0), inverse = 1.0 / unit;
  // The sum with 1.5 * 2^23 has the nearest integer in its low bits.
  const uvec4 rounded = floatBitsToUint(fma(x, vec4(inverse), vec4(12582912.0)));
  uint total = rounded.x + rounded.y + rounded.z + rounded.w;
  [[unroll]] for (uint distance = 1u; distance < RUN * 4u; distance *= 2u) total += exchange(uvec4(total), distance).x;
  if (!is_kept) return;
  tile[staged + piece * 2u][quad] = gather_bytes(rounded, 8);
  tile[staged + piece * 2u + 1u][quad] = gather_bytes(rounded, 0);
  const float sum = float(int(total - RUN * 16u * 0x4b400000u)) * unit;
  const uint run = piece / RUN;
  if (piece % RUN != 0u || quad >= 2u) return;
  tile[staged + RUN_FLOATS + run / 2u][run % 2u * 2u + quad] = floatBitsToUint(quad == 0u ? unit : sum);
}

const bool CODES_ARE_SIGNED = BLOCK_QUANTS_SIGN != 0;

// A byte for each weight.
uvec4 codes_of(const Piece piece) {
  return CODE_BITS == 8u ? piece.codes : piece.codes >> piece.shift & ((1u << CODE_BITS) - 1u) * 0x01010101u;
}

// Adds the products of four codes with the high and the low bytes of their activations.
ivec2 add_dots(const ivec2 sum, const uint codes, const uint high, const uint low) {
  if (CODES_ARE_SIGNED) return sum + ivec2(dotPacked4x8EXT(int(codes), int(high)), dotPacked4x8EXT(int(codes), low));
  return sum + ivec2(dotPacked4x8EXT(int(high), codes), dotPacked4x8EXT(low, codes));
}

void multiply_integers(const uint first, const uint staged) {
  [[unroll]] for (uint run = 0u; run < PIECES / RUN; run++) {
    uvec4 codes[COLUMNS * RUN];
    vec2 lines[COLUMNS];
    [[unroll]] for (uint at = 0u; at < COLUMNS * RUN; at++) {
      const Piece piece = piece_of(at / RUN, run * RUN + at % RUN, first);
      codes[at] = codes_of(piece);
      const float bias = CODES_ARE_SIGNED ? 0.0 : float(BLOCK_QUANTS_BIAS);
      lines[at / RUN] = vec2(piece.scale, bias == 0.0 ? -piece.minimum : -fma(piece.scale, bias, piece.minimum));
    }
    UNROLLED_ON_GPU(row, ROWS) {
      const uint unit = staged + row * ROW_PITCH;
      ivec2 dots[COLUMNS];
      [[unroll]] for (uint column = 0u; column < COLUMNS; column++) dots[column] = ivec2(0);
      [[unroll]] for (uint i = 0u; i < RUN; i++) {
        const uvec4 high = tile[unit + (run * RUN + i) * 2u], low = tile[unit + (run * RUN + i) * 2u + 1u];
        UNROLLED_ON_GPU(quad, 4u) [[unroll]] for (uint column = 0u; column < COLUMNS; column++) {
          dots[column] = add_dots(dots[column], codes[column * RUN + i][quad], high[quad], low[quad]);
        }
      }
      const vec4 floats = uintBitsToFloat(tile[unit + RUN_FLOATS + run / 2u]);
      const vec2 unit_and_sum = run % 2u == 0u ? floats.xy : floats.zw;
      [[unroll]] for (uint column = 0u; column < COLUMNS; column++) {
        precise const float product = float(dots[column].x * 256 + dots[column].y) * unit_and_sum.x;
        precise float sum = fma(lines[column].x, product, sums[row][column]);
        const bool has_intercept = (BLOCK_QUANTS_BIAS != 0u && !CODES_ARE_SIGNED) || BLOCK_MINIMUM_KIND != FACTOR_NONE;
        if (has_intercept) sum = fma(lines[column].y, unit_and_sum.y, sum);
        sums[row][column] = sum;
      }
    }
  }
}
