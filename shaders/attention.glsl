// What both tiers of attention share. Scores exist only a tile at a time.
//
// A workgroup owns ROWS steps of one head and streams the other side past them, COLUMNS at a time.
// It owns queries, except in the pass for the gradients of keys and values. The two gradient passes
// each work the scores out again, so that every result has one owner and no sum needs an atomic.

const bool OWNS_KEYS = PASS == PASS_KEY_GRAD;
#define OWN_STEPS (OWNS_KEYS ? keys : queries)
#define OTHER_STEPS (OWNS_KEYS ? queries : keys)

// This workgroup's share.
uint entry, head, first_row, first_column, end_column;

void find_share() {
  uint row_tile = group_index();
  entry = peel(row_tile, all_heads);
  head = peel(entry, heads);
  // Under a causal mask the longest streams start first.
  first_row = (OWNS_KEYS ? row_tile : row_tiles - 1u - row_tile) * ROWS;
  first_column = OWNS_KEYS ? uint(max(int(first_row) - lead, 0)) / COLUMNS * COLUMNS : 0u;
  // Clamped before `lead` is added, since the sum could pass 2^31.
  end_column = OWNS_KEYS ? queries : uint(max(int(min(first_row + ROWS, keys - uint(lead))) + lead, 0));
}

uint step_element(const Heads of, const uint step) {
  return of.start + entry * of.batch_stride + head * of.head_stride + step * of.step_stride;
}

uint log_sum_element(const uint query) { return (entry * heads.x + head) * queries + query; }
// Under an added mask the pivots are saved apart: see `log_sums` in plan/kernel.zig.
uint pivot_element(const uint query) { return all_heads.x * queries + log_sum_element(query); }

// The score of a row and a column from their product: -inf where the key is hidden or either is past the end.
float score(const float product, const uint row, const uint column) {
  const uint query = OWNS_KEYS ? column : row, key = OWNS_KEYS ? row : column;
  const bool seen = all(bvec3(query < queries, key < keys, int(key - uint(lead)) <= int(query)));
  if (MASK == MASK_NONE) return mix(-INFINITY, product * scale, seen);
  if (!seen) return -INFINITY;
  const uint element = step_element(mask, query) + key * mask.last_stride;
  if (MASK == MASK_KEEP) return read_byte(mask.address, element) != 0u ? product * scale : -INFINITY;
  precise const float masked = product * scale + read_float(DTYPE_F32, mask.address, element);
  if (PASS == PASS_FORWARD) return masked;
  precise const float from_pivot = masked - read_float(DTYPE_F32, log_sums, pivot_element(query));
  return from_pivot;
}

// What to subtract from a row's scores. Any finite number serves when all of them are -inf.
float finite_pivot(const float pivot) { return mix(pivot, 0.0, pivot == -INFINITY); }

void write_log_sum(const uint query, const float pivot, const float total) {
  if (MASK == MASK_ADD) write_float(DTYPE_F32, log_sums, pivot_element(query), finite_pivot(pivot));
  const float log_sum = (MASK == MASK_ADD ? 0.0 : pivot) + log(total);
  write_float(DTYPE_F32, log_sums, log_sum_element(query), total == 0.0 ? -INFINITY : log_sum);
}

// A query's (pivot, delta).
vec2 query_statistics(const uint step) {
  const uint query = min(step, queries - 1u);
  return vec2(finite_pivot(read_float(DTYPE_F32, log_sums, log_sum_element(query))),
              read_float(DTYPE_F32, deltas, (entry * queries + query) * heads.x + head));
}

void write_result(const Heads to, const uint step, const uint along, const vec4 value) {
  if (step >= OWN_STEPS || along >= width) return;
  const uint element = step_element(to, step) + along;
  if (ALIGNED) {
    write_float4(DTYPE, to.address, element, value);
  } else {
    for (uint lane = 0u; lane < min(4u, width - along); lane++) {
      write_float(DTYPE, to.address, element + lane, value[lane]);
    }
  }
}
