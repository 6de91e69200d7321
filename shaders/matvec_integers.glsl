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

// Four quads of activations, whose integers are in their low 16 bits. The others have a lane for each quad's run.
struct Rounded {
  uvec4 quads[4];
  vec4 units, sums;
};

// The whole workgroup calls this, with a run's quads in neighbouring threads.
Rounded round_runs(const mat4 quads) {
  // As bits, so that a NaN is the largest. The least keeps a unit, over 2^7, a normal number.
  uvec4 largest, totals;
  [[unroll]] for (uint i = 0u; i < 4u; i++) {
    const uvec4 sizes = floatBitsToUint(quads[i]) & 0x7fffffffu;
    largest[i] = max(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)), 0x0c000000u);
  }
#define TAKE_LARGER(distance) largest = max(largest, exchange(largest, distance))
  EXCHANGES(1u, RUN * 4u, TAKE_LARGER)
  Rounded rounded;
  precise const vec4 units = uintBitsToFloat(largest) * (1.0 / 32760.0), inverses = 1.0 / units;
  [[unroll]] for (uint i = 0u; i < 4u; i++) {
    // The sum with 1.5 * 2^23 has the nearest integer in its low bits.
    const uvec4 bits = floatBitsToUint(fma(quads[i], vec4(inverses[i]), vec4(12582912.0)));
    rounded.quads[i] = bits;
    totals[i] = bits.x + bits.y + bits.z + bits.w;
  }
#define ADD_TOTAL(distance) totals += exchange(totals, distance)
  EXCHANGES(1u, RUN * 4u, ADD_TOTAL)
  rounded.units = units;
  rounded.sums = vec4(ivec4(totals - RUN * 16u * 0x4b400000u)) * units;
  return rounded;
}

void stage_integers(const Rounded rounded, const uint i, const uint staged, const uint piece, const uint quad) {
  tile[staged + piece * 2u][quad] = gather_bytes(rounded.quads[i], 8);
  tile[staged + piece * 2u + 1u][quad] = gather_bytes(rounded.quads[i], 0);
  const uint run = piece / RUN, bits = floatBitsToUint(mix(rounded.sums[i], rounded.units[i], quad == 0u));
  if (piece % RUN == 0u && quad < 2u) tile[staged + RUN_FLOATS + run / 2u][run % 2u * 2u + quad] = bits;
}

const bool CODES_ARE_SIGNED = BLOCK_QUANTS_SIGN != 0;

// A byte for each weight. Where a run's codes have one shift, they keep it.
const bool KEEPS_SHIFT = RUN == 1 || !SHIFTS_DIFFER;

uvec4 codes_of(const Piece piece) {
  const uint mask = ((1u << CODE_BITS) - 1u) * 0x01010101u;
  return KEEPS_SHIFT ? piece.codes & mask << piece.shift : piece.codes >> piece.shift & mask;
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
    float unshift = 1.0;
    [[unroll]] for (uint at = 0u; at < COLUMNS * RUN; at++) {
      const Piece piece = piece_of(at / RUN, run * RUN + at % RUN, first);
      codes[at] = codes_of(piece);
      if (KEEPS_SHIFT) unshift = power_of_two(-int(piece.shift));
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
      const vec2 unit_and_sum = (run % 2u == 0u ? floats.xy : floats.zw) * vec2(unshift, 1.0);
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
