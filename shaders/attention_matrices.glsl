// What attention's shaders for matrix units share: how steps reach shared memory, how results leave the matrices,
// and where the pass over queries stores weights and the scores' gradients.

// A chunk is the eight elements of one quad. Staged lines have a spare quad, to spread them over the banks.
#define CHUNKS(pair) ((pair ? VALUE_WIDTH : WIDTH) / 8u)
#define PITCH(pair) (CHUNKS(pair) + 1u)
#define ROUNDS(chunks) ((chunks + THREADS - 1u) / THREADS)
#define EACH_IN_TURN(i, count) for (uint i = gl_SubgroupInvocationID; i < count; i += SUBGROUP)

// A subgroup's own SIDE lines of shared memory, which hold one matrix of sums.
const uint SUM_PITCH = SIDE / 4 + 1;
uint scratch;

// Unlike `subgroupBarrier`, it need not wait for the loads and stores of buffers that are in flight.
void scratch_barrier() {
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

// The threads take the chunks of the steps from `first` on in rounds.
uvec4 fetch(const bool is_own, const bool pair, const uint first, const uint round) {
  const Heads from = is_own ? (pair ? own_pair : own) : pair ? other_pair : other;
  const uint thread = gl_LocalInvocationID.x, chunk = thread + round * THREADS, chunks = CHUNKS(pair);
  const bool whole_lines = THREADS % chunks == 0u;
  const uint line = whole_lines ? thread / chunks + round * (THREADS / chunks) : chunk / chunks;
  const uint along = (whole_lines ? thread : chunk) % chunks * 8u;
  uvec4 bits = uvec4(0u);
  if (first + line < (is_own ? OWN_STEPS : end_column) && along < (pair ? value_width : width)) {
    bits = read_fixed_quad(from.address, (step_element(from, is_own == OWNS_KEYS, first + line) + along) / 8u);
  }
  return bits;
}

void stash(const uint base, const bool pair, const uint lines, const uint round, const uvec4 bits) {
  const uint thread = gl_LocalInvocationID.x, chunk = thread + round * THREADS, chunks = CHUNKS(pair);
  if (lines * chunks % THREADS != 0u && chunk >= lines * chunks) return;
  if (THREADS % chunks != 0u) tile[base + chunk + chunk / chunks] = bits;
  else tile[(thread + thread / chunks) + (base + round * (THREADS / chunks) * PITCH(pair))] = bits;
}

void store_scratch(const Sums matrix) {
  scratch_barrier();
  coopMatStore(matrix, tile, scratch, SUM_PITCH, BY_ROWS);
  scratch_barrier();
}

void write_block(const bool pair, const uint first_step, const uint block, const Sums matrix) {
  store_scratch(matrix);
  EACH_IN_TURN(at, SIDE * SIDE / 4u) {
    const uint row = at / (SIDE / 4u), quad = at % (SIDE / 4u);
    const vec4 value = uintBitsToFloat(tile[scratch + row * SUM_PITCH + quad]);
    write_result(pair, first_step + row, block * SIDE + quad * 4u, value);
  }
}

// What one workgroup of the pass over queries stores is a strip: STRIP rows, by the keys that it streams.
// These are the first of those keys and their end, for the strip that holds a row.
uvec2 strip_keys(const uint row) {
  const uvec2 seen = keys_seen(row / STRIP * STRIP, STRIP);
  return uvec2(seen.x / (2u * SIDE) * (2u * SIDE), seen.y);
}

// Where a row's chunk is stored, counting chunks from the strip's first. A causal mask makes the strips a triangle,
// so the first and the last share a line, from opposite ends, as do the second and the last but one, and so on.
uint stored_quad(const uint row, const uint chunk) {
  const uint strips = (QUERY_ROWS + STRIP - 1u) / STRIP, strip = row / STRIP, mirrored = strips - 1u - strip;
  const uint line = launch_head * ((strips + 1u) / 2u) + min(strip, mirrored);
  return (line * line_chunks + (strip <= mirrored ? chunk : line_chunks - 1u - chunk)) * STRIP + row % STRIP;
}
