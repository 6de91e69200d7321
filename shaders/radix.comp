// A stable sort of each row's (key, column) pairs, by eight bits of the key at a time. A workgroup takes a tile.
//
// A row of one tile is sorted whole. For each digit of a longer one, a launch counts each tile's keys, a scan sums the
// counts, and a launch places the pairs. That sorts its tile first, so that neighbouring threads write together.
#version 460
#include "common.glsl"
#include "program/access.glsl"
#include "order.glsl"

const bool SORTS_TILES = STEP != STEP_COUNT;
#include "tile_sort.glsl"

// For each digit: its count, or where the tile's first pair with it goes.
shared uint tallies[STEP == STEP_WHOLE ? 1 : DIGITS];
// The bits in which some keys differ.
shared uint varying_bits;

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

// Digits that all keys share are passed over, as most are for small integers and 16-bit floats.
void sort_whole(const uint differences) {
  if (differences != 0u) atomicOr(varying_bits, differences);
  barrier();
  const uint bits = varying_bits;
  [[dont_unroll]] for (uint each = 0u; each < 32u; each += DIGIT_BITS) if (digit_of(bits, each) != 0u) {
    sort_by_digit(each);
  }
}

void main() {
  row = group_index();
  const uint own_tile = peel(row, tiles), first = own_tile * SLOTS, count = columns - first;
  const uint some_key = STEP == STEP_WHOLE ? pair_at(0u).x : 0u;
  uint differences = 0u;
  EACH_ROUND(i) {
    const uvec2 pair = pair_at(first + slot_of(i));
    differences |= pair.x ^ some_key;
    // What lies past the end stays there.
    keys[i] = slot_of(i) < count ? pair.x : 0xffffffffu;
    payloads[i] = pair.y;
  }
  // They are `[rows, DIGITS, tiles]`.
  const uint first_count = row * DIGITS * tiles.x + own_tile;
  if (thread_index() == 0u) varying_bits = 0u;
  if (STEP != STEP_WHOLE) EACH_OWN_DIGIT(digit) {
    const bool has_earlier = STEP == STEP_PLACE && digit + own_tile > 0u;
    tallies[digit] = has_earlier ? read_word(counts, first_count + digit * tiles.x - 1u) : 0u;
  }
  barrier();
  if (STEP == STEP_COUNT) {
    EACH_ROUND(i) if (slot_of(i) < count) atomicAdd(tallies[digit_of(keys[i], shift)], 1u);
    barrier();
    EACH_OWN_DIGIT(digit) write_word(counts, first_count + digit * tiles.x, tallies[digit]);
    return;
  }

  if (STEP == STEP_WHOLE) sort_whole(differences);
  else sort_by_digit(shift);
  EACH_ROUND(i) if (slot_of(i) < count) {
    const uint digit = digit_of(keys[i], shift);
    const uint rank = slot_of(i) + (STEP == STEP_WHOLE ? 0u : tallies[digit] - digit_starts[digit]);
    if (kept == 0u) write_pair(target, row * columns + rank, uvec2(keys[i], payloads[i]));
    else if (rank < kept) write_word(target, row * kept + rank, payloads[i]);
  }
}
