// Scatter without float atomics: every destination has one owner, which applies its updates in order.
//
// - LINES: with a short axis, a thread owns a whole line [outer, :, inner] and walks it.
// - ELEMENTS: where a few steps are set, a thread takes one of them, and writes unless a later one has the same index.
// - SEARCH: a workgroup owns the destinations of one residue class. Its threads search the indices together, mark the
//   matches in a bit set, and each applies them to its own column.
// - TILES: a workgroup owns a line, and sorts one tile of its steps by index. The first of each run applies it.
// - SORTED: radix.comp has sorted the steps by index, and the thread at the start of each run of one index applies it.
#version 460
#include "common.glsl"
#include "program/access.glsl"
#include "element.glsl"

const bool SORTS_TILES = METHOD == METHOD_TILES;
#include "tile_sort.glsl"

const uint INDICES = 0, SOURCE = INDEX_RANK;
const uint KIND = MODE == SCATTERMODE_MAX ? REDUCTION_MAX : MODE == SCATTERMODE_MIN ? REDUCTION_MIN : REDUCTION_SUM;
const uint MARK_WORDS = 64;
// Updates of a run whose loads are in flight together.
const uint RUN_STEPS = 8;

shared uint marks[MARK_WORDS];
// Which words of `marks` are not 0.
shared uint marked_words[MARK_WORDS / 32];

uint index_at(const uint position) {
  return read_word(address_of(INDICES), element_of(INDICES, INDEX_RANK, position));
}

uvec2 source_at(const uint position) {
  return read_element(address_of(SOURCE), element_of(SOURCE, SOURCE_RANK, position));
}

// The latest destination stays in a register, so that a frequent index costs no round trips.
const uint NOWHERE = 0xffffffffu;
uint held_element = NOWHERE;
uvec2 held;

void write_held() {
  if (held_element != NOWHERE) write_element(target, held_element, held);
}

void update(const uint outer, const uint step, const uint column) {
  const uint position = (outer * size + step) * inner + column, index = index_at(position);
  const uvec2 value = source_at(position);
  if (index >= extent) return;
  const uint element = (outer * extent + index) * inner + column;
  if (element != held_element) {
    write_held();
    held_element = element;
    if (MODE != SCATTERMODE_SET) held = read_element(target, element);
  }
  held = MODE == SCATTERMODE_SET ? value : combine_elements(KIND, held, value);
}

void search() {
  const uint thread = gl_LocalInvocationID.x;
  uint outer = group_index();
  const uint residue = peel(outer, classes), first_column = peel(outer, blocks) * block_size.x;
  const bool has_column = thread < block_size.x && first_column + thread < inner;
  for (uint first = first_step; first < end_step; first += MARK_WORDS * 32u) {
    barrier();
    for (uint word = thread; word < MARK_WORDS; word += THREADS) marks[word] = 0u;
    if (thread < MARK_WORDS / 32u) marked_words[thread] = 0u;
    barrier();
    for (uint offset = thread; offset < min(MARK_WORDS * 32u, end_step - first); offset += THREADS) {
      uint index = index_at((outer * size + first + offset) * inner + first_column);
      if (index >= extent || peel(index, classes) != residue) continue;
      atomicOr(marks[offset / 32u], 1u << offset % 32u);
      atomicOr(marked_words[offset / 1024u], 1u << offset / 32u % 32u);
    }
    barrier();
    for (uint block = 0u; has_column && block < MARK_WORDS / 32u; block++) {
      for (uint words = marked_words[block]; words != 0u; words &= words - 1u) {
        const uint word = block * 32u + findLSB(words);
        for (uint bits = marks[word]; bits != 0u; bits &= bits - 1u) {
          update(outer, first + word * 32u + findLSB(bits), first_column + thread);
        }
      }
    }
  }
}

bool is_overwritten(const uint position, const uint step) {
  const uint index = index_at(position);
  bool is_found = false;
  // Four loads are in flight together.
  [[dont_unroll]] for (uint ahead = 1u; step + ahead < size; ahead += 4u) UNROLLED_ON_GPU(i, 4u) {
    const bool is_same = index_at(position + min(ahead + i, size - 1u - step) * inner) == index;
    is_found = is_found || is_same;
  }
  return is_found;
}

void apply_run() {
  uint outer = global_index();
  const uint in_block = peel(outer, block_size), slot = first_step + peel(outer, steps), line = outer * size;
  const uint column = peel(outer, blocks) * block_size.x + in_block, start = outer * size * inner + column;
  const uvec2 own = read_pair(sorted, line + slot);
  const bool starts = slot == first_step || read_pair(sorted, line + max(slot, 1u) - 1u).x != own.x;
  bool goes_on = slot + 1u < end_step && read_pair(sorted, line + min(slot + 1u, size - 1u)).x == own.x;
  if (own.x >= extent || (MODE == SCATTERMODE_SET ? goes_on : !starts)) return;
  held_element = (outer * extent + own.x) * inner + column;
  held = source_at(start + own.y * inner);
  if (MODE == SCATTERMODE_SET) return;
  held = combine_elements(KIND, read_element(target, held_element), held);
  [[dont_unroll]] for (uint first = slot + 1u; goes_on; first += RUN_STEPS) {
    uvec2 pairs[RUN_STEPS], values[RUN_STEPS];
    UNROLLED_ON_GPU(i, RUN_STEPS) pairs[i] = read_pair(sorted, line + min(first + i, size - 1u));
    UNROLLED_ON_GPU(i, RUN_STEPS) if (pairs[i].x == own.x) values[i] = source_at(start + pairs[i].y * inner);
    UNROLLED_ON_GPU(i, RUN_STEPS) {
      goes_on = first + i < end_step && pairs[i].x == own.x;
      if (goes_on) held = combine_elements(KIND, held, values[i]);
    }
  }
}

// Where the run of a key ends, which starts at this slot.
uint end_of_run(const uint slot, const uint key) {
  uint end = slot + 1u;
  [[dont_unroll]] while (end + 16u < SLOTS && slots[end + 16u] == key) end += 16u;
  [[dont_unroll]] while (end < SLOTS && slots[end] == key) end++;
  return end;
}

void apply_tile() {
  uint outer = group_index();
  const uint column = peel(outer, blocks), start = outer * extent * inner + column;
  EACH_ROUND(i) {
    const uint step = first_step + slot_of(i), position = (outer * size + min(step, end_step - 1u)) * inner + column;
    const uint index = min(index_at(position), extent);
    keys[i] = step < end_step ? index : extent;
    payloads[i] = source_at(position).x;
  }
  [[dont_unroll]] for (int shift = 0; shift <= findMSB(extent); shift += int(DIGIT_BITS)) sort_by_digit(shift);
  barrier();
  EACH_ROUND(i) slots[slot_of(i)] = keys[i];
  barrier();
  if (MODE == SCATTERMODE_SET) {
    EACH_ROUND(i) {
      const bool is_last = slot_of(i) == SLOTS - 1u || slots[slot_of(i) + 1u] != keys[i];
      if (is_last && keys[i] < extent) write_element(target, start + keys[i] * inner, uvec2(payloads[i], 0u));
    }
    return;
  }
  uint totals[ROUNDS], ends[ROUNDS];
  EACH_ROUND(i) totals[i] = read_element(target, start + min(keys[i], extent - 1u) * inner).x;
  EACH_ROUND(i) {
    const bool starts = keys[i] < extent && (slot_of(i) == 0u || slots[slot_of(i) - 1u] != keys[i]);
    ends[i] = starts ? end_of_run(slot_of(i), keys[i]) : 0u;
  }
  barrier();
  EACH_ROUND(i) slots[slot_of(i)] = payloads[i];
  barrier();
  EACH_ROUND(i) if (ends[i] > 0u) {
    uvec2 total = uvec2(totals[i], 0u);
    for (uint slot = slot_of(i); slot < ends[i]; slot++) total = combine_elements(KIND, total, uvec2(slots[slot], 0u));
    write_element(target, start + keys[i] * inner, total);
  }
}

void main() {
  if (guarded && Words(fault).at[0] != 0u) return;
  if (METHOD == METHOD_SEARCH) {
    search();
  } else if (METHOD == METHOD_TILES) {
    apply_tile();
  } else if (METHOD == METHOD_SORTED) {
    if (global_index() < items) apply_run();
  } else if (global_index() < items) {
    uint outer = global_index();
    const uint column = peel(outer, blocks);
    if (METHOD == METHOD_ELEMENTS) {
      const uint step = outer % size;
      update(outer / size, step, column);
      if (is_overwritten(global_index(), step)) return;
    } else {
      for (uint step = first_step; step < end_step; step++) update(outer, step, column);
    }
  }
  write_held();
}
