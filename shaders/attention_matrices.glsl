// What attention's shaders for matrix units share: which thread holds which element of a matrix, how steps reach
// shared memory, how results leave the matrices, and where the pass over keys stores the scores' gradients.

// A subgroup owns ROW_BLOCKS matrices' worth of steps, from `own_first` on.
const uint SUBGROUPS = THREADS / SUBGROUP, ROW_BLOCKS = ROWS / SIDE / SUBGROUPS;
uint own_first;

// A thread holds HELD elements of each Sums. See `Layout` in zig-src/vulkan/matrix_layout.zig.
const uint HELD = SIDE * SIDE / SUBGROUP;
// The (row, column) of a thread's first element, and how far each of the others lies from it.
uvec2 first_place, offsets[HELD];
// The first of a thread's elements that shares a row with element i.
#define ROW_LEADER(i) ((i) & LAYOUT_ROW_BITS)
#define EACH_HELD_ROW(i) EACH(i, HELD) if (ROW_LEADER(i) == i)

// NVIDIA's compiler unrolls no loop that holds a barrier or a shuffle, and keeps what such a loop indexes in memory.
// So these are written out, for the most blocks and elements that a tile may have.
#define FOR_ROW_BLOCKS(call) { call(0u); if (ROW_BLOCKS > 1u) call(1u % ROW_BLOCKS); }
#define FOR_PIECE(call, pair, block, i, count) if (i * PIECE < count) call(pair, block, i);
#define FOR_PIECES(call, pair, block, count) { \
  FOR_PIECE(call, pair, block, 0u, count) FOR_PIECE(call, pair, block, 1u, count) \
  FOR_PIECE(call, pair, block, 2u, count) FOR_PIECE(call, pair, block, 3u, count) }
#define FOR_HELD_ROW(call, block, i) if (i < HELD && ROW_LEADER(i) == i) call(block, i % HELD);
#define FOR_HELD_ROWS(call, block) { \
  FOR_HELD_ROW(call, block, 0u) FOR_HELD_ROW(call, block, 1u) FOR_HELD_ROW(call, block, 2u) \
  FOR_HELD_ROW(call, block, 3u) FOR_HELD_ROW(call, block, 4u) FOR_HELD_ROW(call, block, 5u) \
  FOR_HELD_ROW(call, block, 6u) FOR_HELD_ROW(call, block, 7u) }

uvec2 place_of(const uint holder) {
  uint place = 0u;
  EACH(bit, 8u) place |= (holder >> bit & 1u) << (LAYOUT_PLACE_BITS >> 4u * bit & 15u);
  return uvec2(place / SIDE, place % SIDE);
}

// A chunk is eight elements, in one quad. Staged lines have a spare quad, to spread them over the banks.
#define CHUNKS(pair) ((pair ? VALUE_WIDTH : WIDTH) / 8u)
#define PITCH(pair) (CHUNKS(pair) + 1u)
#define BLOCKS(pair) ((pair ? VALUE_WIDTH : WIDTH) / SIDE)
#define ROUNDS(pair) ((COLUMNS * CHUNKS(pair) + THREADS - 1u) / THREADS)
#define EACH_IN_TURN(i, count) for (uint i = gl_SubgroupInvocationID; i < count; i += SUBGROUP)

// Before and after the stream, each subgroup has SIDE lines of shared memory to itself, from `own_lines` on. Its own
// steps and its results pass through them, a PIECE of the width at a time.
const uint PIECE = 64, PIECE_BLOCKS = PIECE / SIDE, PIECE_PITCH = PIECE / 8 + 1, SUM_PITCH = SIDE / 4 + 1;
const uint PIECE_ROUNDS = SIDE * PIECE / 8 / SUBGROUP;
uint own_lines;

void find_own_share() {
  find_share(false);
  own_first = first_row + gl_SubgroupID * (ROW_BLOCKS * SIDE);
  own_lines = gl_SubgroupID * (SIDE * PIECE_PITCH);
  first_place = place_of(gl_SubgroupInvocationID * HELD);
  EACH(i, HELD) offsets[i] = place_of(i);
}

// Unlike `subgroupBarrier`, it need not wait for the loads and stores of buffers that are in flight.
void own_barrier() {
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

// The line and the chunk that a thread moves in a round, where `threads` share lines of `chunks`.
uvec2 moved_in(const uint round, const uint thread, const uint threads, const uint chunks) {
  const uint at = thread + round * threads;
  if (threads % chunks != 0u) return uvec2(at / chunks, at % chunks);
  return uvec2(thread / chunks + round * (threads / chunks), thread % chunks);
}

uvec2 moved_of_piece(const uint round) { return moved_in(round, gl_SubgroupInvocationID, SUBGROUP, PIECE / 8u); }
uvec2 moved_of_tile(const bool pair, const uint round) {
  return moved_in(round, gl_LocalInvocationID.x, THREADS, CHUNKS(pair));
}

// `step_element` in chunks, in a form that leaves little to work out inside a loop.
uint step_quad(const Heads of, const bool of_keys, const uint step) {
  const uint group = of_keys ? 1u : GROUP;
  return step_element(of, of_keys, 0u) / 8u + step % group * uint(int(of.head_stride) >> 3) +
         step / group * uint(int(of.step_stride) >> 3);
}

// Past the end it repeats the last step or chunk, which a mask or a 0 cancels: a load under a condition would be waited
// for at once. The stream must not be empty.
Chunk fetch(const bool pair, const uint first, const uint round) {
  const Heads from = pair ? other_pair : other;
  const uvec2 moved = moved_of_tile(pair, round);
  const uint step = min(first + moved.x, end_column - 1u), chunk = min(moved.y, (pair ? value_width : width) / 8u - 1u);
  // Not as fixed memory, or the load would move above the stash of the last, and need registers of its own.
  return READ_CHUNK(read_quad, from.address, step_quad(from, !OWNS_KEYS, step) + chunk);
}

void stash(const bool pair, const uint base, const uint round, const Chunk chunk) {
  const uvec2 moved = moved_of_tile(pair, round);
  const uint at = base + moved.x * PITCH(pair) + moved.y;
  if (COLUMNS * CHUNKS(pair) % THREADS == 0u || moved.x < COLUMNS) STASH_CHUNK(at, chunk);
}

// Elements 2 * i and the next of a thread's part of a Left.
void set_word(inout LeftPlane matrix, const uint i, const uint bits) {
  const HALVES halves = as_halves(bits);
  matrix[2u * i] = halves.x;
  matrix[2u * i + 1u] = halves.y;
}

// Adding half of bf16's last place takes a third of the operations of `pack_halves`, and differs only in ties.
uint rounded(const vec2 x) {
  if (DTYPE == DTYPE_F16) return pack_halves(DTYPE, x);
  return truncated(fma(uintBitsToFloat(floatBitsToUint(x) & 0xff800000u), vec2(1.0 / 256.0), x));
}

void store_sums(const Sums matrix, const uint at) {
  own_barrier();
  coopMatStore(matrix, tile, at, SUM_PITCH, BY_ROWS);
  own_barrier();
}

// A launch sums the whole width of its result, or a SLICE of it from `first_summed` on.
const uint SUMMED = SLICE != 0 ? SLICE : PASS == PASS_FORWARD ? VALUE_WIDTH : WIDTH;
#define FIRST_SUMMED(pair) (SLICE != 0u && !(pair) ? first_summed : 0u)
#define SUM_BLOCKS(pair) ((pair ? VALUE_WIDTH : SUMMED) / SIDE)

// One block of rows of a result.
Sums finished[SUM_BLOCKS(SUMMED < VALUE_WIDTH)];

// Whole 16-bit results gather in the subgroup's lines, and leave as quads.
void write_piece(const bool pair, const uint first_step, const uint piece) {
  const Heads to = pair ? pair_result : result;
  const uint whole = pair || PASS == PASS_FORWARD ? value_width : width;
  const uint count = min(whole, FIRST_SUMMED(pair) + SUM_BLOCKS(pair) * SIDE);
  own_barrier();
  EACH(j, SUM_BLOCKS(pair)) if (j / PIECE_BLOCKS == piece) {
    LeftPlane narrowed = LeftPlane(HALF(0.0));
    EACH(i, HELD / 2u) set_word(narrowed, i, rounded(vec2(finished[j][2u * i], finished[j][2u * i + 1u])));
    coopMatStore(narrowed, tile, own_lines + j % PIECE_BLOCKS * SIDE / 8u, PIECE_PITCH, BY_ROWS);
  }
  own_barrier();
  UNROLLED_ON_GPU(round, PIECE_ROUNDS) {
    const uvec2 moved = moved_of_piece(round);
    const uint step = first_step + moved.x, chunk = (FIRST_SUMMED(pair) + piece * PIECE) / 8u + moved.y;
    const bool is_past = OWNS_KEYS && HAS_LENGTHS && step >= key_count;
    const uvec4 bits = is_past ? uvec4(0u) : tile[own_lines + moved.x * PIECE_PITCH + moved.y];
    const uint quad = step_quad(to, OWNS_KEYS, step) + chunk;
    if (all(bvec2(step < (OWNS_KEYS ? keys : QUERY_ROWS), chunk * 8u < count))) write_quad(to.address, quad, bits);
  }
}

void write_finished(const bool pair, const uint first_step) {
  if (LAYOUT_LEFT_AGREES && !SPLIT && DTYPE != DTYPE_F32) {
    FOR_PIECES(write_piece, pair, first_step, SUM_BLOCKS(pair) * SIDE)
    return;
  }
  // The matrices shift down, so that none is indexed by the loop's counter.
  [[dont_unroll]] for (uint block = 0u; block < SUM_BLOCKS(pair); block++) {
    store_sums(finished[0], own_lines);
    EACH_IN_TURN(at, SIDE * SIDE / 4u) {
      const uint row = at / (SIDE / 4u), quad = at % (SIDE / 4u);
      const vec4 value = uintBitsToFloat(tile[own_lines + row * SUM_PITCH + quad]);
      write_result(pair, first_step + row, FIRST_SUMMED(pair) + block * SIDE + quad * 4u, value);
    }
    EACH(j, SUM_BLOCKS(pair) - 1u) finished[j] = finished[j + 1u];
  }
}

// The scores' gradients are stored by blocks of SIDE keys and SIDE rows, a quad from each thread as it holds them.
// Blocks in which no row sees a key are left out.
bool is_stored(const uint row, const uint key) {
  const uvec2 seen = keys_seen(row, SIDE);
  return all(bvec3(row < QUERY_ROWS, key + SIDE > seen.x, key < seen.y));
}

// STRIP rows lie together, from the first key that they see. A causal mask makes the strips a triangle, so the first
// and the last share a line, from opposite ends, as do the second and the last but one, and so on.
uint stored_quad(const uint row, const uint key) {
  const uint strips = (QUERY_ROWS + STRIP - 1u) / STRIP, strip = row / STRIP, mirrored = strips - 1u - strip;
  const uint line = launch_head * ((strips + 1u) / 2u) + min(strip, mirrored);
  const uint block = key / SIDE - keys_seen(strip * STRIP, STRIP).x / SIDE;
  const uint along = line * line_blocks + (strip <= mirrored ? block : line_blocks - 1u - block);
  return (along * (STRIP / SIDE) + row % STRIP / SIDE) * SUBGROUP + gl_SubgroupInvocationID;
}
