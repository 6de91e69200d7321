// Brings the activations of matvec.comp into shared memory, by way of their RMS norm if there is a NORM_TEAM.
//
// The functions that fetch only load, so that the weights can be asked for before anything waits.

// A thread stages a quad of one row in each slot, and takes up to four slots together as a batch.
const uint STAGED_QUADS = STAGED_STEPS * STEP_K / 4, SLOTS = (STAGED_QUADS + THREADS - 1) / THREADS * ROWS;
const uint BATCHES = (SLOTS + 3) / 4, BATCH = (SLOTS + BATCHES - 1) / BATCHES;
// The squares are summed by the same team, in the same order, as in rows.comp. Several teams share the rows.
const uint NORM_TEAMS = THREADS / (NORM_TEAM == 0 ? 1 : NORM_TEAM), TEAM_ROWS = (ROWS + NORM_TEAMS - 1) / NORM_TEAMS;
const uint NORM_SEGMENT = NORM_TEAM < 32 ? NORM_TEAM : 32;

// The rows as the norm's team reads them, a batch of activations, and the norm's weights for those.
uvec4 row_bits[TEAM_ROWS * NORM_ROUNDS], x_bits[BATCH], gain_bits[BATCH];
// A lane for each row.
vec4 norm_factors;

// Past the end of the row it repeats the last quad, which is then not used.
uvec4 fetch_four(const uint dtype, const Address base, const uint start, const uint quad) {
  const uint at = start / 4u + min(quad, end_k / 4u - 1u);
  return dtype == DTYPE_F32 ? read_fixed_quad(base, at) : read_fixed_pair(base, at).xyxy;
}

uvec4 fetch_x(const uint row, const uint quad) {
  const uint line = IS_CUT ? quotient(min(first_row + row, m - 1u), repeats) : row;
  return fetch_four(X_DTYPE, xs, x_start + line * x_pitch, quad);
}

uint quad_of(const uint slot) { return thread_index() + slot / ROWS * THREADS; }

void fetch_activations(const uint first_k, const uint batch) {
  [[unroll]] for (uint i = 0u; i < BATCH; i++) {
    const uint slot = batch * BATCH + i, quad = first_k / 4u + quad_of(slot);
    x_bits[i] = fetch_x(slot % ROWS, quad);
    if (NORM_HAS_GAINS) gain_bits[i] = fetch_four(NORM_GAIN_DTYPE, gains, 0u, quad);
  }
}

void fetch_rows() {
  UNROLLED_ON_GPU(i, TEAM_ROWS) UNROLLED_ON_GPU(round, NORM_ROUNDS) {
    const uint row = thread_index() / NORM_TEAM + i * NORM_TEAMS, quad = thread_index() % NORM_TEAM + round * NORM_TEAM;
    row_bits[i * NORM_ROUNDS + round] = fetch_x(min(row, ROWS - 1u), row < ROWS ? quad : 0u);
  }
}

void find_norm_factors() {
  const uint segments = NORM_TEAM / NORM_SEGMENT, member = thread_index() % NORM_TEAM;
  vec4 totals = vec4(0.0);
  UNROLLED_ON_GPU(i, TEAM_ROWS) {
    vec4 squares = vec4(0.0);
    UNROLLED_ON_GPU(round, NORM_ROUNDS) {
      const vec4 more = add_squares(squares, widen4(X_DTYPE, row_bits[i * NORM_ROUNDS + round]));
      squares = mix(squares, more, bvec4(round + 1u < NORM_ROUNDS || (member + round * NORM_TEAM) * 4u < k));
    }
    totals[i] = sum_of_lanes(squares);
  }
  totals = segment_sum(totals, 1u, NORM_SEGMENT);
  UNROLLED_ON_GPU(i, TEAM_ROWS) {
    const uint row = thread_index() / NORM_TEAM + i * NORM_TEAMS, at = SEGMENT_SUMS + member / NORM_SEGMENT;
    if (row < ROWS && member % NORM_SEGMENT == 0u) tile[at][row] = floatBitsToUint(totals[i]);
  }
  barrier();
  totals = segment_sum(uintBitsToFloat(tile[SEGMENT_SUMS + thread_index() % segments]), 1u, segments);
  UNROLLED_ON_GPU(row, ROWS) norm_factors[row] = norm_factor(totals[row], norm_share, eps);
}

vec4 activations_of(const uint batch, const uint i) {
  precise vec4 x = widen4(X_DTYPE, x_bits[i]);
  if (NORM_TEAM == 0u) return x;
  x *= norm_factors[(batch * BATCH + i) % ROWS];
  if (NORM_HAS_GAINS) x *= widen4(NORM_GAIN_DTYPE, gain_bits[i]);
  if (NORM_DTYPE == DTYPE_F32) return x;
  return widen4(NORM_DTYPE, uvec2(pack_halves(NORM_DTYPE, x.xy), pack_halves(NORM_DTYPE, x.zw)).xyxy);
}

void stage_batch(const uint batch) {
  mat4 quads = mat4(0.0);
  [[unroll]] for (uint i = 0u; i < BATCH; i++) quads[i] = activations_of(batch, i);
  Rounded rounded;
  if (BY_INTEGERS) rounded = round_runs(quads);
  [[unroll]] for (uint i = 0u; i < BATCH; i++) {
    const uint slot = batch * BATCH + i, quad = quad_of(slot), piece = quad / 4u;
    if (BATCHES * BATCH * THREADS != STAGED_QUADS * ROWS && quad >= STAGED_QUADS) continue;
    const uint unit = piece / (PIECES * SPACING) * SPACING + piece % SPACING;
    const uint staged = ACTIVATIONS + slot % ROWS * ROW_PITCH + unit * UNIT_PITCH;
    if (BY_INTEGERS) stage_integers(rounded, i, staged, piece / SPACING % PIECES, quad % 4u);
    else stage_floats(quads[i], staged, piece / SPACING % PIECES, quad % 4u);
  }
}

// The first batch has been fetched.
void stage(const uint first_k) {
  if (PEELS) stage_batch(0u);
  [[dont_unroll]] for (uint batch = PEELS ? 1u : 0u; batch < BATCHES; batch++) {
    if (batch > 0u) fetch_activations(first_k, batch);
    stage_batch(batch);
  }
}
