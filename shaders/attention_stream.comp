// Attention's forward pass for a few queries, where the time goes to reading keys and values once.
//
// They go straight from memory to registers, in 16-byte loads that are all in flight together. A team of threads
// takes a key, each member with eight of its elements, and meets it with up to four rows. Every team keeps a softmax
// of its own, so the loop has no barrier where a subgroup can hold a team. The teams join at the end: by
// exchanges within a segment, and then through shared memory. With JOINS_PARTS, so do the parts, by way of scratch in
// the workgroup that finishes last.
#version 460
#include "common.glsl"
#include "team.glsl"
#include "attention.glsl"

const uint TEAM = WIDTH / 8, TEAMS = THREADS / TEAM, TEAM_KEYS = COLUMNS / TEAMS;
const bool HALVES = KEY_DTYPE != DTYPE_F32;
// For a member's share of one step.
const uint LOADS = HALVES ? 1 : 2;

const uint SEGMENT = 32, SEGMENTS = THREADS / SEGMENT;

// What a segment or a part leaves, in quads: a line of sums, and then the rows' tops and their totals.
const uint LINE = ROWS * 2 * TEAM, RECORD = LINE + 2, RECORDS = SHARED_QUADS - SEGMENTS * RECORD;
// Parts whose loads are in flight together.
const uint PARTS_AT_ONCE = 8;

// For what other workgroups of the launch write.
layout(buffer_reference, buffer_reference_align = 16) coherent buffer CoherentQuads { uvec4 at[]; };
layout(buffer_reference, buffer_reference_align = 4) coherent buffer CoherentWords { uint at[]; };

uint team, member;
vec4 query_quads[ROWS * 2], sums[ROWS * 2];
uvec4 key_bits[TEAM_KEYS * LOADS], value_bits[TEAM_KEYS * LOADS];
// A lane for each row: its largest score so far, its sum of weights and its seed.
vec4 top, total;
uvec4 row_seeds;

// Where each of a member's two quads starts, so that a team's loads are side by side.
uint along_of(const uint owner, const uint quad) { return (HALVES ? owner * 2u + quad : owner + quad * TEAM) * 4u; }

// Zeros past the end. The steps of a team's keys lie a constant number apart, so they share most of their arithmetic.
uvec4 fetch(const Heads from, const uint count, const uint first_key, const uint i, const uint load) {
  const uint along = along_of(member, load), size = HALVES ? 8u : 4u;
  const uint quad = (step_element(from, true, first_key) + along) / size + i * TEAMS * (from.step_stride / size);
  uvec4 bits = uvec4(0u);
  if (first_key + i * TEAMS < end_column && along < count) bits = read_fixed_quad(from.address, quad);
  return bits;
}

#define WIDENED(bits, i, quad) \
  widen4(KEY_DTYPE, !HALVES ? bits[i * LOADS + quad % LOADS] : quad == 0u ? bits[i * LOADS] : bits[i * LOADS].zwzw)

// The member's share of those of the team's key `i` with each row.
vec4 products(const uint i) {
  vec4 sum = vec4(0.0);
  EACH(quad, 2u) {
    const vec4 b = WIDENED(key_bits, i, quad);
    EACH(row, ROWS) {
      const vec4 a = query_quads[row * 2u + quad];
      sum[row] = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum[row]))));
    }
  }
  return sum;
}

void step_forward(const uint first_key) {
  EACH(i, TEAM_KEYS) EACH(load, LOADS) key_bits[i * LOADS + load] = fetch(other, width, first_key, i, load);
  EACH(i, TEAM_KEYS) EACH(load, LOADS) {
    value_bits[i * LOADS + load] = fetch(other_pair, value_width, first_key, i, load);
  }
  vec4 weights[TEAM_KEYS];
  EACH(i, TEAM_KEYS) weights[i] = segment_sum(products(i), 1u, TEAM);
  EACH(row, ROWS) {
    float new_top = top[row];
    EACH(i, TEAM_KEYS) {
      weights[i][row] = masked(score_of(weights[i][row]), first_row + row, first_key + i * TEAMS);
      new_top = max(new_top, weights[i][row]);
    }
    const float pivot = finite_pivot(new_top), decay = exp(top[row] - pivot);
    top[row] = new_top;
    total[row] *= decay;
    EACH(quad, 2u) sums[row * 2u + quad] *= decay;
    EACH(i, TEAM_KEYS) {
      const float weight = exp(weights[i][row] - pivot);
      total[row] += weight;
      weights[i][row] = mix(0.0, weight, is_kept(row_seeds[row], first_key + i * TEAMS));
    }
  }
  EACH(i, TEAM_KEYS) EACH(quad, 2u) {
    const vec4 value = WIDENED(value_bits, i, quad);
    EACH(row, ROWS) sums[row * 2u + quad] = fma(vec4(weights[i][row]), value, sums[row * 2u + quad]);
  }
}

void join_segment() {
  vec4 highest = top, decays = vec4(0.0);
#define TAKE_HIGHER(distance) highest = max(highest, uintBitsToFloat(exchange(floatBitsToUint(highest), distance)))
  EXCHANGES(TEAM, SEGMENT, TAKE_HIGHER)
  EACH(row, ROWS) decays[row] = exp(top[row] - finite_pivot(highest[row]));
  top = highest;
  total = segment_sum(total * decays, TEAM, SEGMENT);
  UNROLLED_ON_GPU(i, ROWS * 2u) sums[i] = segment_sum(sums[i] * decays[i / 2u], TEAM, SEGMENT);
}

// One quad of a row's sums, over some of its keys.
struct Partial {
  vec4 sum;
  float top, total;
};

void add_partial(inout Partial whole, const Partial more) {
  const float decay = exp(more.top - finite_pivot(whole.top));
  whole.total = fma(decay, more.total, whole.total);
  whole.sum = fma(vec4(decay), more.sum, whole.sum);
}

// Thread `at` has that quad of a line.
Partial join_segments(const uint at) {
  const uint row = at / (2u * TEAM);
  Partial whole = Partial(vec4(0.0), -INFINITY, 0.0);
  UNROLLED_ON_GPU(each, SEGMENTS) {
    whole.top = max(whole.top, uintBitsToFloat(tile[RECORDS + each * RECORD + LINE][row]));
  }
  UNROLLED_ON_GPU(each, SEGMENTS) {
    const uint record = RECORDS + each * RECORD;
    const vec2 top_and_total = uintBitsToFloat(uvec2(tile[record + LINE][row], tile[record + LINE + 1u][row]));
    add_partial(whole, Partial(uintBitsToFloat(tile[record + at]), top_and_total.x, top_and_total.y));
  }
  return whole;
}

// In `part_totals`, in quads.
uint record_of(const uint each) { return ((launch_head * row_tiles.x + first_row / ROWS) * parts.x + each) * RECORD; }

// Returns whether this is the last part to be left. The count goes back to 0 for the next run.
bool leave_part(const uint at, const Partial own) {
  const uint record = record_of(part), word = (record + LINE) * 4u + at / (2u * TEAM);
  if (at < LINE) CoherentQuads(part_totals).at[record + at] = floatBitsToUint(own.sum);
  if (at < LINE && at % (2u * TEAM) == 0u) {
    CoherentWords(part_totals).at[word] = floatBitsToUint(own.top);
    CoherentWords(part_totals).at[word + 4u] = floatBitsToUint(own.total);
  }
  if (at < LINE) memoryBarrierBuffer();
  barrier();
  if (at == 0u) {
    const uint counter = launch_head * row_tiles.x + first_row / ROWS;
    const bool is_last = atomicAdd(CoherentWords(counters).at[counter], 1u) == used_parts - 1u;
    if (is_last) atomicExchange(CoherentWords(counters).at[counter], 0u);
    tile[RECORDS].x = uint(is_last);
  }
  barrier();
  return tile[RECORDS].x != 0u;
}

// In the order of the parts, whichever came last.
Partial join_parts(const uint at) {
  memoryBarrierBuffer();
  Partial whole = Partial(vec4(0.0), -INFINITY, 0.0);
  [[dont_unroll]] for (uint first = 0u; first < used_parts; first += PARTS_AT_ONCE) {
    Partial some[PARTS_AT_ONCE];
    const Partial earlier = whole;
    UNROLLED_ON_GPU(i, PARTS_AT_ONCE) {
      const uint record = record_of(min(first + i, used_parts - 1u)), word = (record + LINE) * 4u + at / (2u * TEAM);
      some[i].sum = uintBitsToFloat(CoherentQuads(part_totals).at[record + at]);
      some[i].top = uintBitsToFloat(CoherentWords(part_totals).at[word]);
      some[i].total = uintBitsToFloat(CoherentWords(part_totals).at[word + 4u]);
    }
    whole = Partial(vec4(0.0), earlier.top, 0.0);
    UNROLLED_ON_GPU(i, PARTS_AT_ONCE) whole.top = max(whole.top, some[i].top);
    add_partial(whole, earlier);
    UNROLLED_ON_GPU(i, PARTS_AT_ONCE) {
      some[i].top = mix(-INFINITY, some[i].top, first + i < used_parts);
      some[i].sum = mix(vec4(0.0), some[i].sum, bvec4(first + i < used_parts));
      add_partial(whole, some[i]);
    }
  }
  return whole;
}

void finish() {
  const uint at = thread_index(), record = RECORDS + at / SEGMENT * RECORD;
  if (at % SEGMENT < TEAM) EACH(i, ROWS * 2u) tile[record + i * TEAM + member] = floatBitsToUint(sums[i]);
  if (at % SEGMENT < 2u) tile[record + LINE + at % SEGMENT] = floatBitsToUint(at % SEGMENT == 0u ? top : total);
  barrier();
  Partial whole = Partial(vec4(0.0), 0.0, 0.0);
  if (at < LINE) whole = join_segments(at);
  if (JOINS_PARTS && used_parts > 1u) {
    if (!leave_part(at, whole)) return;
    if (at < LINE) whole = join_parts(at);
  }
  if (at >= LINE) return;
  const uint row = first_row + at / (2u * TEAM), along = along_of(at % TEAM, at / TEAM % 2u);
  write_result(false, row, along, whole.sum * normaliser(whole.total));
  if (along == 0u && row < QUERY_ROWS) write_log_sum(row, whole.top, whole.total);
}

void main() {
  find_share(true);
  team = thread_index() / TEAM;
  member = thread_index() % TEAM;
  EACH(i, ROWS * 2u) {
    const uint row = first_row + i / 2u, along = along_of(member, i % 2u);
    sums[i] = query_quads[i] = vec4(0.0);
    if (row < QUERY_ROWS && along < width) {
      query_quads[i] = read_float4(DTYPE, own.address, step_element(own, false, row) + along);
    }
  }
  EACH(row, ROWS) row_seeds[row] = seed_of(first_row + row);
  top = vec4(-INFINITY);
  total = vec4(0.0);
  if (JOINS_PARTS && part >= used_parts) return;
  [[dont_unroll]] for (uint column = first_column; column < end_column; column += COLUMNS) step_forward(column + team);
  join_segment();
  finish();
}
