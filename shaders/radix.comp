// One pass of a stable sort of each row's (key, column) pairs, by eight bits of the key. A workgroup takes a tile of a
// row. A first launch counts each digit of each tile, a scan sums those, and a second launch places the pairs.
#version 460
#include "common.glsl"
#include "program/access.glsl"
#include "order.glsl"

// For each digit, where its next pair goes. And a bit for each thread that now holds one.
const uint WORDS = PLACES ? THREADS / 32 : 1;
shared uint next_places[DIGITS], holders[WORDS * DIGITS];

#define EACH_OWN_DIGIT(digit) for (uint digit = gl_LocalInvocationID.x; digit < DIGITS; digit += THREADS)

uint row;

// Past the end it repeats the last.
uvec2 pair_at(const uint wanted) {
  const uint column = min(wanted, columns - 1u);
  if (KEYS == KEYS_SORTED) return read_pair(xs, row * columns + column);
  if (KEYS == KEYS_VALUES) return uvec2(~key(row * columns + column).y, column);
  uint outer = row;
  const uint line = peel(outer, lines), position = (outer * columns + column) * inner + line;
  return uvec2(min(read_word(address_of(0u), element_of(0u, INDEX_RANK, position)), extent), column);
}

uint digit_of(const uvec2 pair) { return pair.x >> shift & (DIGITS - 1u); }

void place(const uint first, const uint end) {
  const uint thread = gl_LocalInvocationID.x, word = thread / 32u, bit = 1u << thread % 32u;
  uvec2 next = pair_at(first + thread);
  [[dont_unroll]] for (uint start = first; start < end; start += THREADS) {
    const uvec2 pair = next;
    const uint digit = digit_of(pair);
    const bool exists = start + thread < end;
    next = pair_at(start + THREADS + thread);
    if (exists) atomicOr(holders[word * DIGITS + digit], bit);
    barrier();
    uint rank = next_places[digit] + bitCount(holders[word * DIGITS + digit] & (bit - 1u));
    for (uint earlier = 0u; earlier < word; earlier++) rank += bitCount(holders[earlier * DIGITS + digit]);
    barrier();
    EACH_OWN_DIGIT(own) {
      uint count = 0u;
      [[unroll]] for (uint each = 0u; each < WORDS; each++) {
        count += bitCount(holders[each * DIGITS + own]);
        holders[each * DIGITS + own] = 0u;
      }
      next_places[own] += count;
    }
    barrier();
    if (exists && kept == 0u) write_pair(target, row * columns + rank, pair);
    else if (exists && rank < kept) write_word(target, row * kept + rank, pair.y);
  }
}

void main() {
  row = group_index();
  const uint own_tile = peel(row, tiles), first = own_tile * tile_size, end = min(columns, first + tile_size);
  // They are `[rows, DIGITS, tiles]`.
  const uint first_count = row * DIGITS * tiles.x + own_tile;
  EACH_OWN_DIGIT(digit) {
    const bool has_earlier = PLACES && digit + own_tile > 0u;
    next_places[digit] = has_earlier ? read_word(counts, first_count + digit * tiles.x - 1u) : 0u;
    for (uint word = 0u; word < WORDS; word++) holders[word * DIGITS + digit] = 0u;
  }
  barrier();
  if (PLACES) {
    place(first, end);
    return;
  }
  [[dont_unroll]] for (uint start = first + gl_LocalInvocationID.x; start < end; start += 4u * THREADS) {
    uvec4 digits;
    UNROLLED_ON_GPU(i, 4u) digits[i] = digit_of(pair_at(start + i * THREADS));
    UNROLLED_ON_GPU(i, 4u) if (start + i * THREADS < end) atomicAdd(next_places[digits[i]], 1u);
  }
  barrier();
  EACH_OWN_DIGIT(digit) write_word(counts, first_count + digit * tiles.x, next_places[digit]);
}
