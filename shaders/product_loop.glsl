// The loop over k of both tiers, which define `place_of`, `fetch`, `stash` and `multiply` before including it.
// While one pair of tiles is multiplied from shared memory, the next is on its way to registers.

uvec4 a_chunks[A_LOADS], b_chunks[B_LOADS];
// Gathered rows are the same at every step.
uint a_lines[A_LOADS];

uint gather(const uint operand, const uint tile_k, const uint round) {
  const uint line = place_of(operand, round).x;
  return line_of(operand, OF(operand, ALONG_K) ? min(first_row + line, end_row() - 1u) : min(tile_k + line, k - 1u));
}

uvec4 fetch_round(const uint operand, const uint tile_k, const uint round) {
  uint gathered = 0u;
  if (OF(operand, GATHERED)) gathered = ROUTED == ROUTED_ROWS ? a_lines[round] : gather(operand, tile_k, round);
  return fetch(operand, tile_k, round, gathered);
}

// A software device has no latency to hide, and one copy of `fetch` compiles faster than two.
void prefetch(const uint tile_k) {
  if (SOFTWARE) return;
  [[unroll]] for (uint i = 0u; i < A_LOADS; i++) a_chunks[i] = fetch_round(A, tile_k, i);
  if (BLOCKS) [[unroll]] for (uint i = 0u; i < BLOCK_ROUNDS; i++) fetch_run(tile_k, i, i);
  else [[unroll]] for (uint i = 0u; i < B_LOADS; i++) b_chunks[i] = fetch_round(B, tile_k, i);
}

void multiply_all() {
  if (ROUTED == ROUTED_ROWS) [[unroll]] for (uint i = 0u; i < A_LOADS; i++) a_lines[i] = gather(A, 0u, i);
  prefetch(first_k);
  uint stage = 0u;
  [[dont_unroll]] for (uint tile_k = first_k; tile_k < end_k; tile_k += TILE_K) {
    UNROLLED_ON_GPU(i, A_LOADS) stash(A, stage, i, SOFTWARE ? fetch_round(A, tile_k, i) : a_chunks[i]);
    if (BLOCKS) {
      UNROLLED_ON_GPU(i, BLOCK_ROUNDS) {
        if (SOFTWARE) fetch_run(tile_k, i, 0u);
        stash_run(stage, tile_k, i, SOFTWARE ? 0u : i);
      }
    } else {
      UNROLLED_ON_GPU(i, B_LOADS) stash(B, stage, i, SOFTWARE ? fetch_round(B, tile_k, i) : b_chunks[i]);
    }
    barrier();
    prefetch(tile_k + TILE_K);
    multiply(stage);
    if (STAGES == 1u) barrier();
    else stage = STAGE - stage;
  }
  if (STAGES > 1u) barrier();
}
