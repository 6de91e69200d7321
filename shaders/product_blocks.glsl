// The second operand of a product, where it is blocks. The tier defines `stash_piece` before including this.
//
// The threads take a tile's pieces in rounds, a run of one or two neighbours each. Nothing is decoded until it goes to
// shared memory.

const uint TILE_PIECES = BLOCKS ? TILE_N * TILE_K / 16 : 1;
const uint LINE_PIECES = BLOCKS ? (B_ALONG_K ? TILE_K : TILE_N) / 16 : 1;
const uint RUN = TILE_PIECES > THREADS && LINE_PIECES > 1 ? 2 : 1, RUNS = TILE_PIECES / RUN;
const uint BLOCK_ROUNDS = (RUNS + THREADS - 1) / THREADS;

bool has_run(const uint round) { return RUNS % THREADS == 0u || round * THREADS + gl_LocalInvocationID.x < RUNS; }

// The (line, along) in the tile at which a run starts.
uvec2 run_place(const uint round) {
  const uint thread = gl_LocalInvocationID.x, line = LINE_PIECES / RUN;
  return uvec2(thread / line + round * (THREADS / line), thread % line * (RUN * 16u));
}

// Finds a run's block and its first weight in that. Past an edge it repeats the last, whose weights meet zeros of the
// first operand or give results that are dropped. They are real weights of the column, so no NaN is made up.
void locate_run(const uint tile_k, const uint round, out uint block, out uint first) {
  const uvec2 place = run_place(round);
  const uint line = B_ALONG_K ? min(first_column + place.x, n - 1u) : min(tile_k + place.x, k - 1u);
  uint along = B_ALONG_K ? tile_k + place.y : first_column + place.y;
  if (!B_ALONG_K || !WHOLE_STEPS) along = min(along, (B_ALONG_K ? k : n) - RUN * 16u);
  block = operand_start[B] + line * b_pitch + along / BLOCK_WEIGHTS * BLOCK_BYTES;
  first = along % BLOCK_WEIGHTS / (RUN * 16u) * (RUN * 16u);
}

Stored b_pieces[BLOCK_ROUNDS * RUN];

void fetch_run(const uint tile_k, const uint round, const uint slot) {
  uint block, first;
  locate_run(tile_k, round, block, first);
  [[unroll]] for (uint i = 0u; i < RUN; i++) {
    b_pieces[slot * RUN + i] = fetch_piece(operand_address(B), block, first, i * 16u);
  }
}

// f16 has a narrow range, so on the matrix units each of the result's columns has a gain for its weights: a power of
// two. The usual one suits any trained model. Meanwhile the workgroup finds how far each column's weights reach, and if
// that gain was wrong for one, it multiplies again with gains that fit.
const int USUAL_GAIN = 6;
float gains[BLOCK_ROUNDS];
uint reaches[BLOCK_ROUNDS];

// The reach of each column and a flag follow the tiles in shared memory. Along n, a run's columns share the first's.
const uint REACH_BASE = SHARED_QUADS - 5 - TILE_N / 4;
#define REACH(column) tile[REACH_BASE + (column) / 4u][(column) % 4u]
#define NEEDS_OTHER_GAINS tile[SHARED_QUADS - 5].x

// `reach` is the bits of a bound on the sizes of the weights.
int gain_for(const uint reach) {
  const uint least = (127 - USUAL_GAIN - (KEEPS_F16_SUBNORMALS ? 14 : 5)) << 23, most = (127 - USUAL_GAIN + 15) << 23;
  return reach == 0u || (reach >= least && reach < most) ? USUAL_GAIN : gain_to(12, reach);
}

void stash_run(const uint stage, const uint tile_k, const uint round, const uint slot) {
  if (!has_run(round)) return;
  uint block, first;
  locate_run(tile_k, round, block, first);
  [[unroll]] for (uint i = 0u; i < RUN; i++) {
    Piece piece = decode_piece(b_pieces[slot * RUN + i], block, first, i * 16u);
    if (HAS_GAINS) {
      const float reach = fma(abs(piece.scale), float(BLOCK_LARGEST_QUANT), abs(piece.minimum));
      reaches[round] = max(reaches[round], floatBitsToUint(reach));
      piece.scale *= gains[round];
      if (BLOCK_MINIMUM_KIND != FACTOR_NONE) piece.minimum *= gains[round];
    }
    stash_piece(stage, run_place(round) + uvec2(0u, i * 16u), piece);
  }
}

// The whole workgroup calls it.
void start_blocks() {
  share_levels();
  if (HAS_GAINS) {
    for (uint quad = gl_LocalInvocationID.x; quad <= TILE_N / 4u; quad += THREADS) tile[REACH_BASE + quad] = uvec4(0u);
    [[unroll]] for (uint i = 0u; i < BLOCK_ROUNDS; i++) {
      gains[i] = power_of_two(USUAL_GAIN);
      reaches[i] = 0u;
    }
  }
  if (HAS_GAINS || BLOCK_HAS_LEVELS) barrier();
}

// Whether any gain has changed. The whole workgroup calls it, once, and all get the same answer.
bool fit_gains() {
  UNROLLED_ON_GPU(i, BLOCK_ROUNDS) if (has_run(i)) atomicMax(REACH(run_place(i)[B_ALONG_K ? 0 : 1]), reaches[i]);
  barrier();
  UNROLLED_ON_GPU(i, BLOCK_ROUNDS) if (has_run(i)) {
    const int gain = gain_for(REACH(run_place(i)[B_ALONG_K ? 0 : 1]));
    gains[i] = power_of_two(gain);
    if (gain != USUAL_GAIN) atomicOr(NEEDS_OTHER_GAINS, 1u);
  }
  barrier();
  return NEEDS_OTHER_GAINS != 0u;
}

// Takes both operands' gains out of LANES sums.
vec4 without_gains(const uint tile_row, const uint tile_column, const vec4 sums) {
  ivec4 gain = ivec4(0);
  if (A_HAS_GAINS) gain += int(read_word(a_gains, line_of(A, min(first_row + tile_row, end_row() - 1u))));
  if (B_ALONG_K && LANES == 4u) {
    const uvec4 reach = tile[REACH_BASE + tile_column / 4u];
    gain += ivec4(gain_for(reach.x), gain_for(reach.y), gain_for(reach.z), gain_for(reach.w));
  } else {
    gain += gain_for(REACH(B_ALONG_K ? tile_column : tile_column / (RUN * 16u) * (RUN * 16u)));
  }
  vec4 result;
  [[unroll]] for (uint lane = 0u; lane < 4u; lane++) result[lane] = times_power_of_two(sums[lane], -gain[lane]);
  return result;
}
