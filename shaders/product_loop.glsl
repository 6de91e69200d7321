// The loop over k of both tiers, which define `fetch`, `stash` and `multiply` before including it.
// While one pair of tiles is multiplied from shared memory, the next is on its way to registers.

uvec4 a_chunks[A_LOADS], b_chunks[B_LOADS];

// A software device has no latency to hide, and one copy of `fetch` compiles faster than two.
void prefetch(const uint tile_k) {
  if (SOFTWARE) return;
  [[unroll]] for (uint i = 0u; i < A_LOADS; i++) a_chunks[i] = fetch(A, tile_k, i);
  [[unroll]] for (uint i = 0u; i < B_LOADS; i++) b_chunks[i] = fetch(B, tile_k, i);
}

void multiply_all() {
  prefetch(first_k);
  uint stage = 0u;
  [[dont_unroll]] for (uint tile_k = first_k; tile_k < end_k; tile_k += TILE_K) {
    UNROLLED_ON_GPU(i, A_LOADS) stash(A, stage, i, SOFTWARE ? fetch(A, tile_k, i) : a_chunks[i]);
    UNROLLED_ON_GPU(i, B_LOADS) stash(B, stage, i, SOFTWARE ? fetch(B, tile_k, i) : b_chunks[i]);
    barrier();
    prefetch(tile_k + TILE_K);
    multiply(stage);
    if (STAGES == 1u) barrier();
    else stage = STAGE - stage;
  }
  if (STAGES > 1u) barrier();
}
