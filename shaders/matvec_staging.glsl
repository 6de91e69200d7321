// Brings the activations of matvec.comp into shared memory, by way of their RMS norm if there is a NORM_TEAM.
//
// The functions that fetch only load, so that the weights can be asked for before anything waits.

const uint NORM_SEGMENT = NORM_TEAM < 32 ? NORM_TEAM : 32;

// The rows as the norm's team reads them, the activations on their way, and the norm's weights for those.
uvec4 row_bits[ROWS * NORM_ROUNDS], x_bits[ROWS * STAGING_ROUNDS], gain_bits[STAGING_ROUNDS];
// A lane for each row.
vec4 norm_factors;

uvec4 fetch_four(const uint dtype, const Address base, const uint element) {
  return dtype == DTYPE_F32 ? read_fixed_quad(base, element / 4u) : read_fixed_pair(base, element / 4u).xyxy;
}

// Past the end it repeats the last quad or row, which is then not used.
uvec4 fetch_x(const uint row, const uint along) {
  const uint line = quotient(min(first_row + row, m - 1u), repeats);
  return fetch_four(X_DTYPE, xs, x_start + line * x_pitch + min(along, end_k - 4u));
}

void fetch_activations(const uint first_k) {
  UNROLLED_ON_GPU(round, STAGING_ROUNDS) {
    const uint along = first_k + (thread_index() + round * THREADS) * 4u;
    UNROLLED_ON_GPU(row, ROWS) x_bits[row * STAGING_ROUNDS + round] = fetch_x(row, along);
    if (NORM_HAS_GAINS) gain_bits[round] = fetch_four(NORM_GAIN_DTYPE, gains, min(along, end_k - 4u));
  }
}

// The squares are summed by the same team, in the same order, as in rows.comp. Several teams share the rows.
const uint NORM_TEAMS = NORM_TEAM == 0 ? 1 : THREADS / NORM_TEAM, TEAM_ROWS = (ROWS + NORM_TEAMS - 1) / NORM_TEAMS;

void fetch_rows() {
  UNROLLED_ON_GPU(i, TEAM_ROWS) UNROLLED_ON_GPU(round, NORM_ROUNDS) {
    const uint row = thread_index() / NORM_TEAM + i * NORM_TEAMS, quad = thread_index() % NORM_TEAM + round * NORM_TEAM;
    row_bits[i * NORM_ROUNDS + round] = fetch_x(min(row, ROWS - 1u), row < ROWS ? quad * 4u : 0u);
  }
}

void find_norm_factors() {
  const uint segments = NORM_TEAM / NORM_SEGMENT, member = thread_index() % NORM_TEAM;
  UNROLLED_ON_GPU(i, TEAM_ROWS) {
    vec4 squares = vec4(0.0);
    UNROLLED_ON_GPU(round, NORM_ROUNDS) {
      const vec4 x = widen4(X_DTYPE, row_bits[i * NORM_ROUNDS + round]);
      squares = add_squares(squares, mix(vec4(0.0), x, bvec4((member + round * NORM_TEAM) * 4u < k)));
    }
    const uint row = thread_index() / NORM_TEAM + i * NORM_TEAMS;
    const uint total = floatBitsToUint(team_sum(vec4(sum_of_lanes(squares)), NORM_SEGMENT).x);
    if (row < ROWS && member % NORM_SEGMENT == 0u) tile[SEGMENT_SUMS + member / NORM_SEGMENT][row] = total;
  }
  barrier();
  const vec4 totals = team_sum(uintBitsToFloat(tile[SEGMENT_SUMS + thread_index() % segments]), segments);
  UNROLLED_ON_GPU(row, ROWS) norm_factors[row] = norm_factor(totals[row], k, eps);
}

vec4 normalised(const vec4 x, const uint row, const uint round) {
  precise vec4 y = x * norm_factors[row];
  if (NORM_HAS_GAINS) y *= widen4(NORM_GAIN_DTYPE, gain_bits[round]);
  if (NORM_DTYPE == DTYPE_F32) return y;
  return widen4(NORM_DTYPE, uvec2(pack_halves(NORM_DTYPE, y.xy), pack_halves(NORM_DTYPE, y.zw)).xyxy);
}

void stage() {
  UNROLLED_ON_GPU(round, STAGING_ROUNDS) {
    const uint quad = thread_index() + round * THREADS, piece = quad / 4u;
    const bool is_kept = STAGED_QUADS % THREADS == 0u || quad < STAGED_QUADS;
    const uint unit = piece / (PIECES * SPACING) * SPACING + piece % SPACING;
    UNROLLED_ON_GPU(row, ROWS) {
      vec4 x = widen4(X_DTYPE, x_bits[row * STAGING_ROUNDS + round]);
      if (NORM_TEAM > 0u) x = normalised(x, row, round);
      const uint staged = ACTIVATIONS + row * ROW_PITCH + unit * UNIT_PITCH;
      if (BY_INTEGERS) stage_integers(x, staged, piece / SPACING % PIECES, quad % 4u, is_kept);
      else if (is_kept) stage_floats(x, staged, piece / SPACING % PIECES, quad % 4u);
    }
  }
  barrier();
}
