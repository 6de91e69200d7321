// A stage of fourier.comp, which joins FACTOR transforms of REACH numbers each. It is included once for each STAGE, so
// that its loops have constant bounds from the start. As a function in a loop it took three times as long on an H200.

if (STAGE < STAGES) {
  const uint FACTOR = STAGE == 0u ? FACTORS_X : STAGE == 1u ? FACTORS_Y : STAGE == 2u ? FACTORS_Z : FACTORS_W;
  const uint REACH = (STAGE > 0u ? FACTORS_X : 1u) * (STAGE > 1u ? FACTORS_Y : 1u) * (STAGE > 2u ? FACTORS_Z : 1u);
  const uint COUNT = RADIX / FACTOR, PAIRS = (FACTOR - 1u) / 2u;
  const bool WRITES = STAGE == STAGES - 1u && TO != FORM_FOLDED;
  // Neighbouring threads take what lies together in memory.
  const bool IS_ACROSS = !IS_WHOLE && !(WRITES && IS_FIRST);

  [[dont_unroll]] for (uint each = gl_LocalInvocationID.x; each < LINES * COUNT; each += THREADS) {
    const uint line = IS_ACROSS ? each % LINES : each / COUNT, butterfly = IS_ACROSS ? each / LINES : each % COUNT;
    uint row = group_index() * LINES + line, slot = butterfly / REACH * REACH * FACTOR + butterfly % REACH;
    if (row >= items) continue;
    const uint first = IS_WHOLE ? 0u : peel(row, row_items);
    uint block = first;
    const uint bin = IS_FIRST ? 0u : peel(block, span);

    vec2 terms[FACTOR];
    if (STAGE == 0u) {
      const uint pitch = IS_WHOLE ? 1u : row_items.x;
      UNROLLED_ON_GPU(i, FACTOR) terms[i] = read_sample(row, first + (butterfly + i * COUNT) * pitch);
      const uint upper = butterfly % FACTORS_W * FACTORS_Z + butterfly / FACTORS_W % FACTORS_Z;
      slot = (upper * FACTORS_Y + butterfly / (FACTORS_W * FACTORS_Z)) * FACTORS_X;
    } else {
      UNROLLED_ON_GPU(i, FACTOR) terms[i] = held[place_of(line, slot + i * REACH)];
    }

    // Each term turns by its power of a root, and a product of two roots costs less than a root.
    if (STAGE > 0u || !IS_FIRST) {
      const uint earlier = IS_FIRST ? 1u : span.x, k = butterfly % REACH * earlier + bin;
      vec2 powers[FACTOR];
      UNROLLED_ON_GPU(i, FACTOR) if (i > 0u) {
        const uint high = i >= 8u ? 8u : i >= 4u ? 4u : i >= 2u ? 2u : 1u;
        if (i == high) powers[i] = root(i * k, earlier * REACH * FACTOR);
        else powers[i] = times(powers[high], powers[i - high]);
        terms[i] = times(terms[i], powers[i]);
      }
    }

    // Terms at opposite places share their products, and so do such results.
    vec2 results[FACTOR];
    UNROLLED_ON_GPU(i, FACTOR / 2u + 1u) {
      const vec2 middle = i % 2u == 0u ? terms[FACTOR / 2u] : -terms[FACTOR / 2u];
      vec2 even = FACTOR % 2u == 0u ? terms[0] + middle : terms[0], odd = vec2(0.0);
      UNROLLED_ON_GPU(j, PAIRS) {
        const vec2 turn = roots[STAGE * LARGEST_FACTOR + i * (j + 1u) % FACTOR].xy;
        even += (terms[j + 1u] + terms[FACTOR - 1u - j]) * turn.x;
        odd += (terms[j + 1u] - terms[FACTOR - 1u - j]) * turn.y;
      }
      const bool has_opposite = i > 0u && i <= PAIRS;
      results[i] = has_opposite ? even + vec2(-odd.y, odd.x) : even;
      if (has_opposite) results[FACTOR - i] = even - vec2(-odd.y, odd.x);
    }

    UNROLLED_ON_GPU(i, FACTOR) {
      const uint at = slot + i * REACH;
      if (WRITES) write_sample(row, (block * RADIX + at) * (IS_FIRST ? 1u : span.x) + bin, results[i]);
      else held[place_of(line, at)] = results[i];
    }
  }
  if (!WRITES) barrier();
}
#undef STAGE
