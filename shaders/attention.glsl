// What all of attention's shaders share. `Attention` in plan/kernel.zig is the contract.
//
// The query heads that share a head of keys are folded together: row r is query r / GROUP of the group's head
// r % GROUP. A workgroup owns ROWS steps of one side and streams the other side past them, COLUMNS at a time, leaving
// out the steps that none of its own can meet. It owns rows of queries, except in the pass for the gradients of keys
// and values. So every result has one owner, and no sum needs an atomic.
//
// A launch that is SPLIT cuts each stream into parts. Its results are f32 partial sums, which another launch adds
// unless this one JOINS_PARTS itself.

const bool OWNS_KEYS = PASS == PASS_KEY_GRAD, LEAVES_PARTS = SPLIT && !JOINS_PARTS;
const uint OWN_DTYPE = OWNS_KEYS ? KEY_DTYPE : DTYPE, OTHER_DTYPE = OWNS_KEYS ? DTYPE : KEY_DTYPE;
#define QUERY_ROWS (queries * GROUP)
#define OWN_STEPS (OWNS_KEYS ? key_count : QUERY_ROWS)
#define OTHER_STEPS (OWNS_KEYS ? QUERY_ROWS : key_count)
// The position among the keys at which query 0 stands.
#define LEAD int(key_count - queries)

#define EACH(i, count) [[unroll]] for (uint i = 0u; i < (count); i++)

// This workgroup's share. `head` is one of keys, and `launch_head` numbers it among those of this launch.
uint entry, head, launch_head, part, key_count, key_start, first_row, first_column, end_column;
// The parts that have any steps, and at least the first.
uint used_parts = 1u;

// Widens a range of steps, within 0 to `limit`. Each end is clamped before it moves, since a sum could pass 2^31.
uvec2 widened(const int first, const int end, const int before, const int after, const uint limit) {
  return uvec2(max(first, before) - before, max(min(end, int(limit) - after) + after, 0));
}

// The first and the end of the keys that some rows see.
uvec2 keys_seen(const uint first, const uint count) {
  const uint last = min(first + count, QUERY_ROWS) - 1u;
  const uvec2 seen = widened(int(first / GROUP) + LEAD, int(last / GROUP) + LEAD + 1, behind, ahead, key_count);
  return uvec2(HAS_WINDOW ? seen.x : 0u, seen.y);
}

// The first and the end of the rows that see some keys.
uvec2 rows_seeing(const uint first, const uint count) {
  if (first >= key_count) return uvec2(0u);
  return widened(int(first) - LEAD, int(min(first + count, key_count)) - LEAD, ahead, behind, queries) * GROUP;
}

// Workgroups start in order. Either a head's tiles start together, and share what they stream in the cache,
// or the tiles that have the longest streams under a causal mask start first.
void find_share(const bool tiles_together) {
  uint index = group_index(), row_tile;
  if (tiles_together) row_tile = peel(index, row_tiles);
  launch_head = peel(index, launch_heads);
  part = SPLIT ? peel(index, parts) : 0u;
  if (!tiles_together) row_tile = OWNS_KEYS ? index : row_tiles.x - 1u - index;
  entry = first_head + launch_head;
  head = peel(entry, heads);
  key_count = HAS_LENGTHS ? uint(clamp(int(read_word(lengths, entry)), 0, int(keys))) : keys;
  key_start = HAS_STARTS ? uint(clamp(int(read_word(starts, entry)), 0, int(keys - key_count))) : 0u;
  first_row = row_tile * ROWS;
  const uvec2 stream = OWNS_KEYS ? rows_seeing(first_row, ROWS) : keys_seen(first_row, ROWS);
  first_column = stream.x / COLUMNS * COLUMNS;
  end_column = stream.y;
  if (!SPLIT) return;
  // The parts follow from the length, so a larger cache changes neither the cost nor the bits.
  const uint tiles = (end_column - first_column + COLUMNS - 1u) / COLUMNS;
  const uint size = max(quotient(tiles + parts.x - 1u, parts), least_part / COLUMNS) * COLUMNS;
  if (JOINS_PARTS) used_parts = max(1u, (tiles * COLUMNS + size - 1u) / size);
  first_column += part * size;
  end_column = min(end_column, first_column + size);
}

uint step_element(const Heads of, const bool of_keys, const uint step) {
  const uint group = of_keys ? 1u : GROUP;
  return of.start + entry * of.batch_stride + head * group * of.head_stride +
         step % group * of.head_stride + (step / group + (HAS_STARTS && of_keys ? key_start : 0u)) * of.step_stride;
}

// Four elements from `element` on, of which only the first `count` exist.
vec4 read_up_to_4(const uint dtype, const Address base, const uint element, const uint count) {
  if (ALIGNED) return read_float4(dtype, base, element);
  vec4 value = vec4(0.0);
  UNROLLED_ON_GPU(lane, 4u) if (lane < count) value[lane] = read_float(dtype, base, element + lane);
  return value;
}

// In `[batch, heads, queries]`.
uint row_element(const uint row) { return ((entry * heads.x + head) * GROUP + row % GROUP) * queries + row / GROUP; }

// How far a key lies after the position of a row's query.
int distance_of(const uint row, const uint key) { return int(key - row / GROUP) - LEAD; }

// The built-in tanh may keep only 11 bits. Near 0, where its formula would cancel, this takes its series.
float capped(const float score) {
  const float x = score / softcap, z = x * x;
  const float near = score * fma(fma(fma(fma(62.0 / 2835.0, z, -17.0 / 315.0), z, 2.0 / 15.0), z, -1.0 / 3.0), z, 1.0);
  const float far = sign(x) * softcap * (1.0 - 2.0 / (exp(2.0 * min(abs(x), 10.0)) + 1.0));
  return mix(near, far, abs(x) >= 0.3);
}

float score_of(const float product) { return HAS_SOFTCAP ? capped(product * scale) : product * scale; }

// The score of an own step and a column, or -inf where the key is hidden or either is past the end.
float masked(const float score, const uint own_step, const uint column) {
  const uint row = OWNS_KEYS ? column : own_step, key = OWNS_KEYS ? own_step : column;
  const int after = distance_of(row, key);
  const bool seen = all(bvec4(row < QUERY_ROWS, key < key_count, after <= ahead, !HAS_WINDOW || after >= -behind));
  if (MASK == MASK_NONE) return mix(-INFINITY, score, seen);
  if (!seen) return -INFINITY;
  const uint element = step_element(mask, false, row) + key * mask.last_stride;
  if (MASK == MASK_KEEP) return read_byte(mask.address, element) != 0u ? score : -INFINITY;
  precise const float sum = score + read_float(DTYPE_F32, mask.address, element);
  if (PASS == PASS_FORWARD) return sum;
  precise const float from_pivot = sum - read_float(DTYPE_F32, log_sums, pivots_at + row_element(row));
  return from_pivot;
}

uint seed_of(const uint row) { return HAS_DROPOUT ? read_word(seeds, row_element(min(row, QUERY_ROWS - 1u))) : 0u; }

// Whether dropout keeps a weight. The scale of those that it keeps is applied to their sums.
bool is_kept(const uint seed, const uint key) {
  if (!HAS_DROPOUT) return true;
  uint x = seed + key * 0x9e3779b9u;
  x = (x ^ x >> 16) * 0x7feb352du;
  x = (x ^ x >> 15) * 0x846ca68bu;
  return x >> 8 >= kept_from;
}

#define KEPT_SCALE (HAS_DROPOUT ? kept_scale : 1.0)

// What to subtract from a row's scores. Any finite number serves when all of them are -inf.
float finite_pivot(const float pivot) { return mix(pivot, 0.0, pivot == -INFINITY); }

// What multiplies a row's weighted sum of values, given its sum of weights.
float normaliser(const float total) { return LEAVES_PARTS ? 1.0 : total == 0.0 ? 0.0 : KEPT_SCALE / total; }

void write_log_sum(const uint row, const float pivot, const float total) {
  const uint element = row_element(row);
  if (LEAVES_PARTS) {
    write_pair(part_totals, element * parts.x + part, floatBitsToUint(vec2(pivot, total)));
    return;
  }
  if (MASK == MASK_ADD) write_float(DTYPE_F32, log_sums, pivots_at + element, finite_pivot(pivot));
  const float log_sum = (MASK == MASK_ADD ? 0.0 : pivot) + log(total);
  write_float(DTYPE_F32, log_sums, element, total == 0.0 ? -INFINITY : log_sum);
}

// A row's (log sum, delta).
vec2 read_statistics(const uint step) {
  const uint row = min(step, QUERY_ROWS - 1u);
  const uint delta = ((entry * queries + row / GROUP) * heads.x + head) * GROUP + row % GROUP;
  return vec2(read_float(DTYPE_F32, log_sums, row_element(row)), read_float(DTYPE_F32, deltas, delta));
}

// What one score adds to the gradients: (its weight after dropout, its own gradient).
vec2 weight_and_grad(const float score, const float weight, const float weight_grad, const float delta,
                     const bool kept) {
  const float slope = HAS_SOFTCAP ? 1.0 - (score / softcap) * (score / softcap) : 1.0;
  return vec2(mix(0.0, weight, kept), weight * (mix(0.0, weight_grad * KEPT_SCALE, kept) - delta) * slope);
}

void write_result(const bool pair, const uint step, const uint along, const vec4 sum) {
  const Heads to = pair ? pair_result : result;
  const uint count = pair || PASS == PASS_FORWARD ? value_width : width, dtype = LEAVES_PARTS ? DTYPE_F32 : OWN_DTYPE;
  if (step >= (OWNS_KEYS ? keys : QUERY_ROWS) || along >= count) return;
  const uint element = step_element(to, OWNS_KEYS, step) + part * to.part_stride + along;
  const vec4 value = OWNS_KEYS && HAS_LENGTHS && step >= key_count ? vec4(0.0) : sum;
  if (ALIGNED) {
    write_float4(dtype, to.address, element, value);
  } else {
    for (uint lane = 0u; lane < min(4u, count - along); lane++) {
      write_float(dtype, to.address, element + lane, value[lane]);
    }
  }
}
