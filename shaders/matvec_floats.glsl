// The products of matvec.comp, in f32. A unit's activations are its pieces, four quads each.

// For one row it is cheaper to apply a line to the sum of its products than to each of its values. Those values may
// be as small as 2^-24, so a gain keeps their products with tiny activations from vanishing.
const bool SUMS_VALUES = IS_QUANTIZED && ROWS == 1;
const int X_GAIN = SUMS_VALUES && !BLOCK_HAS_LEVELS && !BY_INTEGERS ? 10 : 0;
// Neighbouring pieces of a unit that have the same line.
const bool SHIFTS_DIFFER = !BLOCK_HAS_LEVELS && !BLOCK_QUANTS_HAS_HIGH && CODE_BITS < 8 && BLOCK_QUANTS_LOW_RUN == 16;
const uint ALIKE = IS_QUANTIZED && SPACING == 1 && !SHIFTS_DIFFER ? BLOCK_GROUP / 16 : 1;

void stage_floats(const vec4 x, const uint staged, const uint piece, const uint quad) {
  tile[staged + piece * 4u + quad] = floatBitsToUint(x * power_of_two(X_GAIN));
}

vec4 floats_of(const Stored piece, const uint quad) {
  const uvec4 eight = quad < 2u ? piece.low.head : piece.high.head;
  return widen4(DTYPE, quad % 2u == 0u ? eight : eight.zwzw);
}

float add_products(const float sum, const vec4 a, const vec4 b) {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

// `staged` is where the activations of the unit lie in shared memory.
void multiply_floats(const uint first, const uint staged) {
  Piece pieces[COLUMNS * PIECES];
  float products[COLUMNS * PIECES], activations[PIECES];
  [[unroll]] for (uint at = 0u; at < COLUMNS * PIECES; at++) {
    if (IS_QUANTIZED) pieces[at] = piece_of(at / PIECES, at % PIECES, first);
    products[at] = activations[at % PIECES] = 0.0;
  }
  UNROLLED_ON_GPU(quad, 4u) [[unroll]] for (uint i = 0u; i < PIECES; i++) {
    vec4 x[ROWS];
    [[unroll]] for (uint row = 0u; row < ROWS; row++) {
      x[row] = uintBitsToFloat(tile[staged + (row * ROW_PITCH + i * 4u + quad)]);
    }
    activations[i / ALIKE] += (x[0].x + x[0].y) + (x[0].z + x[0].w);
    [[unroll]] for (uint column = 0u; column < COLUMNS; column++) {
      const uint at = column * PIECES + i;
      vec4 values = IS_QUANTIZED ? values_of(pieces[at], quad) : floats_of(stored[at], quad);
      if (SUMS_VALUES) {
        products[at / ALIKE] = add_products(products[at / ALIKE], values, x[0]);
        continue;
      }
      if (IS_QUANTIZED) values = on_line(line_to_weights(pieces[at]), values);
      [[unroll]] for (uint row = 0u; row < ROWS; row++) {
        sums[row][column] = add_products(sums[row][column], values, x[row]);
      }
    }
  }
  if (SUMS_VALUES) [[unroll]] for (uint at = 0u; at < COLUMNS * PIECES; at += ALIKE) {
    const vec2 line = line_to_weights(pieces[at]);
    float sum = sums[0][at / PIECES];
    const bool has_intercept = BLOCK_QUANTS_BIAS != 0u || BLOCK_MINIMUM_KIND != FACTOR_NONE;
    if (has_intercept) sum = fma(line.y, activations[at % PIECES / ALIKE], sum);
    sums[0][at / PIECES] = fma(line.x, products[at / ALIKE], sum);
  }
}
