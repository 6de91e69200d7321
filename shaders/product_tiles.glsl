// Brings a pair of tiles to shared memory by way of registers, where it waits while the last pair is multiplied.
// The tier defines `Chunk`, `chunk_place`, `fetch` and `stash` before including it.
//
// A short tile is an expert's last, if that has no more than SHORT_ROWS. It has a loop of its own, since a choice
// within the loop would cost the sums their registers.

Chunk a_chunks[A_LOADS], b_chunks[B_LOADS];
// Gathered rows are the same at every step.
uint a_lines[A_LOADS];

// Whether a round of the first operand has any of the rows that are multiplied.
bool takes(const uint round, const bool is_short) {
  return !is_short || chunk_place(A, round * THREADS).x < SHORT_ROWS;
}

uint gather(const uint operand, const uint tile_k, const uint round) {
  const uint line = place_of(operand, round).x;
  return line_of(operand, OF(operand, ALONG_K) ? min(first_row + line, end_row() - 1u) : min(tile_k + line, k - 1u));
}

// Returns whether the tile is short.
bool find_rows() {
  if (ROUTED != ROUTED_ROWS) return false;
  [[unroll]] for (uint i = 0u; i < A_LOADS; i++) a_lines[i] = gather(A, 0u, i);
  return SHORT_ROWS < TILE_M && end_row() - first_row <= SHORT_ROWS;
}

// Past the end it is cheaper to take the last tiles again than to ask.
uint step_at(const uint tile_k) { return WHOLE_STEPS || BLOCKS ? min(tile_k, (end_k - 1u) / TILE_K * TILE_K) : tile_k; }

Chunk fetch_round(const uint operand, const uint tile_k, const uint round) {
  uint gathered = 0u;
  if (OF(operand, GATHERED)) gathered = ROUTED == ROUTED_ROWS ? a_lines[round] : gather(operand, tile_k, round);
  return fetch(operand, tile_k, round, gathered);
}

// A software device has no latency to hide, and one copy of `fetch` compiles faster than two.
void prefetch(const uint wanted_k, const bool is_short) {
  if (SOFTWARE) return;
  const uint tile_k = step_at(wanted_k);
  [[unroll]] for (uint i = 0u; i < A_LOADS; i++) if (takes(i, is_short)) a_chunks[i] = fetch_round(A, tile_k, i);
  if (BLOCKS) [[unroll]] for (uint i = 0u; i < BLOCK_ROUNDS; i++) fetch_run(tile_k, i, i);
  else [[unroll]] for (uint i = 0u; i < B_LOADS; i++) b_chunks[i] = fetch_round(B, tile_k, i);
}

void stash_all(const uint stage, const uint wanted_k, const bool is_short) {
  const uint tile_k = step_at(wanted_k);
  UNROLLED_ON_GPU(i, A_LOADS) {
    if (takes(i, is_short)) stash(A, stage, i, SOFTWARE ? fetch_round(A, tile_k, i) : a_chunks[i]);
  }
  if (BLOCKS) {
    UNROLLED_ON_GPU(i, BLOCK_ROUNDS) {
      if (SOFTWARE) fetch_run(tile_k, i, 0u);
      stash_run(stage, tile_k, i, SOFTWARE ? 0u : i);
    }
  } else {
    UNROLLED_ON_GPU(i, B_LOADS) stash(B, stage, i, SOFTWARE ? fetch_round(B, tile_k, i) : b_chunks[i]);
  }
}
