// Decodes quantised weights, in the format that the BLOCK constants describe: see zig-src/graph/formats.zig.
//
// The unit is a piece: 16 neighbouring weights, which share a scale. `fetch_piece` only loads, so that other work can
// go on before `decode_piece` waits for it. A piece starts at weight `first + more` of its block, where the two have no
// bit in common and `more` is a constant. Pieces with one `first` then differ by constants, and the compiler merges
// the loads and the arithmetic that they share.
//
// The includer defines LEVEL(code), a float's bits in shared memory for each of 16 codes.

// Each is (at, width, run), as a `Plane` is.
#define PLANE(name) uvec3(BLOCK_##name##_AT, BLOCK_##name##_WIDTH, BLOCK_##name##_RUN)

// Element `own + more` of an array. With `own` in the address, a constant `more` costs a GPU nothing. Lavapipe cannot
// compile addresses that differ among 16 lanes.
#define PAST(Type, bytes, base, own, more) \
  Type(HUGE ? advance(base, own, bytes) : SOFTWARE ? base : offset_by(base, (own) * bytes)) \
    .at[SOFTWARE && !HUGE ? (own) + (more) : more]

Address offset_by(const Address base, const uint bytes) {
  const uint low = base.x + bytes;
  return Address(low, base.y + uint(low < bytes));
}

const uint CODE_BITS = BLOCK_QUANTS_LOW_WIDTH + (BLOCK_QUANTS_HAS_HIGH ? BLOCK_QUANTS_HIGH_WIDTH : 0u);
const uint BLOCK_GROUPS = BLOCK_WEIGHTS / BLOCK_GROUP;

// Sixteen bytes, with as many around them as it takes to load them aligned.
struct Window {
  uvec4 head;
  uvec2 tail;
};

// The words that hold a piece. Of `factors` and `multipliers`, the scale's come before the minimum's.
struct Stored {
  Window low, high;
  uvec2 factors;
  uvec4 multipliers;
};

const Window NO_WINDOW = Window(uvec4(0u), uvec2(0u));
const Stored NOTHING_STORED = Stored(NO_WINDOW, NO_WINDOW, uvec2(0u), uvec4(0u));

// Each byte of `codes` has a weight's code from bit `shift` on, and anything in its other bits.
struct Piece {
  uvec4 codes;
  uint shift;
  float scale, minimum;
};

// The byte and bit of a number, from the plane's start. It is a sum over the bits of `index`.
uvec2 place_in(const uvec3 plane, const uint index) {
  const uint run = plane.z, layers = 8u / plane.y;
  return uvec2(index / (run * layers) * run + index % run, index / run % layers * plane.y);
}

// From here on, `block` is the offset in bytes at which a block starts.
Window fetch_window(const Address base, const uint block, const uvec3 plane, const uint first, const uint more) {
  const uint start = block + place_in(plane, first).x + plane.x, further = place_in(plane, more).x;
  const uint alignment = BLOCK_BYTES | plane.x;
  if (alignment % 16u == 0u) return Window(PAST(FixedQuads, 16u, base, start / 16u, further / 16u), uvec2(0u));
  uvec4 head;
  head.xy = PAST(FixedPairs, 8u, base, start / 8u, further / 8u);
  head.zw = PAST(FixedPairs, 8u, base, start / 8u, further / 8u + 1u);
  if (alignment % 8u == 0u) return Window(head, uvec2(0u));
  // The pair with the last byte, since the one after `head` may lie past the buffer.
  return Window(head, PAST(FixedPairs, 8u, base, (start + 15u) / 8u, further / 8u));
}

uvec4 bytes_of(const Window window, const uint block, const uvec3 plane) {
  const uint alignment = BLOCK_BYTES | plane.x, start = block + plane.x;
  if (alignment % 8u == 0u) return window.head;
  const bool skips_word = (start & 4u) != 0u;
  const uvec4 words = mix(window.head, uvec4(window.head.yzw, window.tail.x), bvec4(skips_word));
  if (alignment % 4u == 0u) return words;
  const uvec4 next = uvec4(words.yzw, skips_word ? window.tail.y : window.tail.x);
  if (alignment % 2u == 0u) return (words >> (start & 2u) * 8u) + next * ((start & 2u) << 15);
  return words >> (start % 4u * 8u) | (next << 1) << (31u - start % 4u * 8u);
}

// The word that holds byte `own + at` of the block, for a constant `at`.
uint fetch_word(const Address base, const uint block, const uint own, const uint at) {
  return PAST(FixedWords, 4u, base, (block + own + at % 4u) / 4u, at / 4u);
}

// That word, moved down to start with the byte.
uint from_byte(const uint word, const uint block, const uint own, const uint at) {
  return word >> (((BLOCK_BYTES % 4u == 0u ? own : block + own) + at % 4u) % 4u * 8u);
}

// Where blocks are aligned, neighbouring fields come in one load.
uint fetch_field(const Address base, const uint block, const uint at) {
  if (BLOCK_BYTES % 16u != 0u) return fetch_word(base, block, 0u, at);
  const uvec4 fields = PAST(FixedQuads, 16u, base, block / 16u, at / 16u);
  return fields[at / 4u % 4u];
}

uint fetch_number(const Address base, const uint block, const uvec3 plane, const uint first, const uint more) {
  return fetch_word(base, block, place_in(plane, first).x, plane.x + place_in(plane, more).x);
}

// The number is in the low bits, and those after it in the plane follow.
uint number_in(const uint word, const uint block, const uvec3 plane, const uint first, const uint more) {
  const uvec2 own = place_in(plane, first), further = place_in(plane, more);
  return from_byte(word, block, own.x, plane.x + further.x) >> (own.y + further.y);
}

uvec2 fetch_multiplier(const Address base, const uint block, const uint first, const uint more) {
  const uint low = fetch_number(base, block, PLANE(MULTIPLIERS_LOW), first, more);
  if (!BLOCK_MULTIPLIERS_HAS_HIGH) return uvec2(low, 0u);
  return uvec2(low, fetch_number(base, block, PLANE(MULTIPLIERS_HIGH), first, more));
}

float multiplier_of(const uvec2 words, const uint block, const uint first, const uint more) {
  const uint width = BLOCK_MULTIPLIERS_LOW_WIDTH;
  uint stored = number_in(words.x, block, PLANE(MULTIPLIERS_LOW), first, more) & ((1u << width) - 1u);
  if (BLOCK_MULTIPLIERS_HAS_HIGH) {
    const uint high = number_in(words.y, block, PLANE(MULTIPLIERS_HIGH), first, more);
    stored |= (high & ((1u << BLOCK_MULTIPLIERS_HIGH_WIDTH) - 1u)) << width;
  }
  return float(int(stored ^ BLOCK_MULTIPLIERS_SIGN) - int(BLOCK_MULTIPLIERS_BIAS));
}

// What multiplies the scale of a group, and its minimum.
vec2 multipliers_of(const uvec4 words, const uint block, const uint first, const uint more) {
  if (BLOCK_PACKING == PACKING_NONE) return vec2(1.0);
  if (BLOCK_PACKING == PACKING_PLANES) {
    const float of_minimum = multiplier_of(words.zw, block, first, more + BLOCK_GROUPS);
    return vec2(multiplier_of(words.xy, block, first, more), of_minimum);
  }
  // The six-bit numbers of four groups at once, as `Numbers.six_bits` lays them out.
  const uvec2 later = (uvec2(words.z, words.z >> 4) & 0x0f0f0f0fu) | ((words.xy >> 2) & 0x30303030u);
  const uvec2 four = mix(words.xy, later, bvec2(((first & 4u) | (more & 4u)) != 0u));
  return vec2((four >> (first % 4u * 8u) >> (more % 4u * 8u)) & 63u);
}

float factor_of(const uint kind, const uint word, const uint block, const uint at) {
  const uint bits = from_byte(word, block, 0u, at), exponent = bits & 0xffu;
  if (kind == FACTOR_EXPONENT) return uintBitsToFloat(exponent < 2u ? 0x200000u << exponent : (exponent - 1u) << 23);
  return kind == FACTOR_NEGATED_HALF ? -unpack_f16(bits).x : unpack_f16(bits).x;
}

Stored fetch_piece(const Address base, const uint block, const uint first, const uint more) {
  Stored stored = NOTHING_STORED;
  stored.low = fetch_window(base, block, PLANE(QUANTS_LOW), first, more);
  if (BLOCK_QUANTS_HAS_HIGH && BLOCK_QUANTS_HIGH_RUN > 1u) {
    stored.high = fetch_window(base, block, PLANE(QUANTS_HIGH), first, more);
  } else if (BLOCK_QUANTS_HAS_HIGH) {
    stored.high.head.x = fetch_number(base, block, PLANE(QUANTS_HIGH), first, more);
  }
  stored.factors.x = fetch_field(base, block, BLOCK_SCALE_AT);
  if (BLOCK_MINIMUM_KIND != FACTOR_NONE) stored.factors.y = fetch_field(base, block, BLOCK_MINIMUM_AT);
  const uint group = first / BLOCK_GROUP, further = more / BLOCK_GROUP;
  if (BLOCK_PACKING == PACKING_SIX_BITS) {
    [[unroll]] for (uint i = 0u; i < 3u; i++) {
      stored.multipliers[i] = fetch_field(base, block, BLOCK_MULTIPLIERS_LOW_AT + i * 4u);
    }
  } else if (BLOCK_PACKING == PACKING_PLANES) {
    stored.multipliers.xy = fetch_multiplier(base, block, group, further);
    if (BLOCK_MINIMUM_KIND != FACTOR_NONE) {
      stored.multipliers.zw = fetch_multiplier(base, block, group, further + BLOCK_GROUPS);
    }
  }
  return stored;
}

// The bits above those of the low plane, in their place in each weight's byte.
uvec4 high_bits(const Window window, const uint block, const uint first, const uint more) {
  const uvec3 plane = PLANE(QUANTS_HIGH);
  const uint place = BLOCK_QUANTS_LOW_WIDTH, further = place_in(plane, more).y;
  if (plane.z > 1u) {
    const uvec4 bytes = bytes_of(window, block, plane) >> place_in(plane, first).y;
    return further > place ? bytes >> (further - place) : bytes << (place - further);
  }
  // The product puts a copy of the four bits every seven places.
  const uint sixteen = number_in(window.head.x, block, plane, first, more);
  return (uvec4(sixteen) >> uvec4(0u, 4u, 8u, 12u) & 15u) * (0x00204081u << place);
}

Piece decode_piece(const Stored stored, const uint block, const uint first, const uint more) {
  const uvec3 low = PLANE(QUANTS_LOW);
  Piece piece = Piece(bytes_of(stored.low, block, low), place_in(low, first).y + place_in(low, more).y, 0.0, 0.0);
  if (BLOCK_QUANTS_HAS_HIGH) {
    // What spills from one byte into the next lands in bits that are not taken.
    const uint from_low = ((1u << low.y) - 1u) * 0x01010101u;
    const uvec4 high = high_bits(stored.high, block, first, more);
    piece.codes = high ^ ((piece.codes >> piece.shift ^ high) & from_low);
    piece.shift = 0u;
  }
  const vec2 multipliers = multipliers_of(stored.multipliers, block, first / BLOCK_GROUP, more / BLOCK_GROUP);
  piece.scale = factor_of(BLOCK_SCALE_KIND, stored.factors.x, block, BLOCK_SCALE_AT);
  if (BLOCK_PACKING != PACKING_NONE) piece.scale *= multipliers.x;
  if (BLOCK_MINIMUM_KIND != FACTOR_NONE) {
    piece.minimum = factor_of(BLOCK_MINIMUM_KIND, stored.factors.y, block, BLOCK_MINIMUM_AT) * multipliers.y;
  }
  return piece;
}

// The whole workgroup calls this, and then passes a barrier before it decodes anything.
void share_levels() {
  const uint code = gl_LocalInvocationID.x;
  if (!BLOCK_HAS_LEVELS || code >= 16u) return;
  const uint four = uvec4(BLOCK_LEVELS_X, BLOCK_LEVELS_Y, BLOCK_LEVELS_Z, BLOCK_LEVELS_W)[code / 4u];
  LEVEL(code) = floatBitsToUint(float(bitfieldExtract(int(four), int(code % 4u * 8u), 8)));
}

// Floats that stand for four of a piece's quants. Converting integers is slow, so without levels a code's byte becomes
// the fraction of an f16: a subnormal one if that is safe, and else one from 1 to 2. One mask serves two codes, which
// stay where they are in their bytes.
vec4 values_of(const Piece piece, const uint quad) {
  const uint word = piece.codes[quad] ^ (BLOCK_QUANTS_SIGN * 0x01010101u), mask = (1u << CODE_BITS) - 1u;
  if (BLOCK_HAS_LEVELS) {
    const uvec4 codes = uvec4(word >> piece.shift) >> uvec4(0u, 8u, 16u, 24u) & 15u;
    return uintBitsToFloat(uvec4(LEVEL(codes.x), LEVEL(codes.y), LEVEL(codes.z), LEVEL(codes.w)));
  }
  const uvec2 codes = uvec2(word, word >> 8) & ((mask * 0x10001u) << piece.shift);
  const uvec2 halves = BLOCK_BY_SUBNORMALS ? codes : codes | 0x3c003c00u;
  const vec4 values = vec4(unpackHalf2x16(halves.x), unpackHalf2x16(halves.y)).xzyw;
  return BLOCK_BY_SUBNORMALS ? values : values - 1.0;
}

// A line is (slope, intercept). This one takes a piece's values to its quants, exactly.
vec2 line_to_quants(const Piece piece) {
  if (BLOCK_HAS_LEVELS) return vec2(1.0, 0.0);
  return vec2(power_of_two((BLOCK_BY_SUBNORMALS ? 24 : 10) - int(piece.shift)), -float(BLOCK_QUANTS_BIAS));
}

// This one takes them to its weights.
vec2 line_to_weights(const Piece piece) {
  const vec2 line = line_to_quants(piece);
  if (BLOCK_QUANTS_BIAS == 0u) return vec2(piece.scale * line.x, -piece.minimum);
  return vec2(piece.scale * line.x, piece.scale * line.y - piece.minimum);
}

vec4 on_line(const vec2 line, const vec4 values) { return fma(values, line.xxxx, line.yyyy); }
