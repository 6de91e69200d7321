// Takes sums from shared memory to the epilogue. The tier defines `drained_row` and `drained_sum` before including it.
//
// So few threads run here that none can wait for memory alone, so each takes a batch of results at a time.

// The (line, column) of a sum. Panels whose width is a power of two let the compiler see what a batch shares.
uvec2 drained_place(const uint at) {
  const uint width = TILE_N & (0u - TILE_N), lines = DOWN * DRAIN_ROWS;
  if (width == TILE_N) return uvec2(at / width, at % width);
  return uvec2(at / width % lines, at / width / lines * width + at % width);
}

// `first` is the first of each part's rows among the sums.
void emit_all(const uint first) {
  const uint count = DOWN * DRAIN_ROWS * TILE_N;
  const uint stride = THREADS * LANES, own = gl_LocalInvocationID.x * LANES;
  [[dont_unroll]] for (uint start = 0u; start + own < count; start += stride * DRAIN_BATCH) {
    uint positions[DRAIN_BATCH];
    bool exists[DRAIN_BATCH];
    vec4 results[DRAIN_BATCH];
    uvec4 loaded[DRAIN_BATCH * READS_AHEAD];
    [[unroll]] for (uint i = 0u; i < DRAIN_BATCH; i++) {
      const uvec2 drained = drained_place(own) + drained_place(start) + drained_place(i * stride);
      const uvec2 place = uvec2(drained_row(first, drained.x), drained.y);
      exists[i] = place_result(place, positions[i]);
      read_ahead(positions[i]);
      [[unroll]] for (uint slot = 0u; slot < READS_AHEAD; slot++) loaded[i * READS_AHEAD + slot] = ahead[slot];
      const vec4 sum = drained_sum(drained.x, place.y / 4u);
      results[i] = LANES == 4u ? sum : vec4(sum[place.y % 4u]);
      if (HAS_GAINS) results[i] = without_gains(place.x, place.y, results[i]);
    }
    [[unroll]] for (uint i = 0u; i < DRAIN_BATCH; i++) {
      [[unroll]] for (uint slot = 0u; slot < READS_AHEAD; slot++) ahead[slot] = loaded[i * READS_AHEAD + slot];
      if (exists[i]) epilogue(positions[i], floatBitsToUint(results[i]));
    }
  }
}
