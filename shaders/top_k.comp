// A merge sort of each row's columns that keeps only the first k of every run.
//
// In the first launch, a workgroup sorts SLOTS columns in shared memory, as bitonic runs. In each later one, a thread
// finds where one column belongs, by a search of the sibling run.
#version 460
#include "common.glsl"
#include "order.glsl"

// A key's high word with its column, and for i64 its low word.
shared uvec2 entries[SLOTS + uint(SLOTS == 0)];
shared uint low_words[DTYPE == DTYPE_I64 && SLOTS > 0 ? SLOTS : 1];

#define EACH_OWN(slot, count) for (uint slot = gl_LocalInvocationID.x; slot < count; slot += THREADS)

// The row of a slot, and its place there.
uvec2 place_of(const uint slot) {
  uint row = group_index() * (SLOTS >> run_shift) + (slot >> run_shift);
  const uint run = peel(row, runs);
  return uvec2(row, run << run_shift | slot & (1u << run_shift) - 1u);
}

void put(const uint slot, const uvec3 entry) {
  entries[slot] = entry.yz;
  if (WIDE) low_words[slot] = entry.x;
}

uvec3 entry_at(const uint slot) { return uvec3(WIDE ? low_words[slot] : 0u, entries[slot]); }

void sort_runs() {
  // A place past the end has the last key, and a column after all the real ones.
  EACH_OWN(slot, SLOTS) {
    const uvec2 place = place_of(slot);
    put(slot, uvec3(place.x < rows && place.y < columns.x ? key(place.x * columns.x + place.y) : uvec2(0u), place.y));
  }
  for (uint size = 1u; size < 1u << run_shift; size *= 2u) for (uint distance = size; distance > 0u; distance /= 2u) {
    barrier();
    EACH_OWN(pair, SLOTS / 2u) {
      // The first round of a merge reads its second half backwards.
      const uint first = pair + (pair & 0u - distance), second = first ^ (distance == size ? 2u * size - 1u : distance);
      const uvec3 a = entry_at(first), b = entry_at(second);
      if (precedes(a.xy, a.z, b.xy, b.z)) continue;
      put(first, b);
      put(second, a);
    }
  }
  barrier();
  EACH_OWN(slot, SLOTS) {
    const uvec2 place = place_of(slot);
    const bool is_kept = place.x < rows && place.y < columns.x && (slot & (1u << run_shift) - 1u) < k;
    if (is_kept) write_word(target, place.x * target_pitch + place.y, entries[slot].y);
  }
}

void merge() {
  uint row = global_index();
  const uint place = peel(row, columns), start = row * columns.x, run = place >> run_shift << run_shift;
  const uint half_run = 1u << (run_shift - 1u), sibling = (place & ~(half_run - 1u)) ^ half_run;
  uint rank = place & (half_run - 1u);
  if (row >= rows || rank >= k) return;
  const uint column = read_word(sorted, start + place);
  const uvec2 own = key(start + column);
  uint low = 0u, high = sibling < columns.x ? min(min(half_run, k), columns.x - sibling) : 0u;
  while (low < high) {
    const uint middle = (low + high) / 2u, other = read_word(sorted, start + sibling + middle);
    if (precedes(key(start + other), other, own, column)) low = middle + 1u;
    else high = middle;
  }
  rank += low;
  if (rank < k) write_word(target, row * target_pitch + run + rank, column);
}

void main() {
  if (SLOTS > 0u) sort_runs();
  else merge();
}
