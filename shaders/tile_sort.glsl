// A stable sort of the keys that a workgroup holds, ROUNDS to a thread, by one digit at a time.
//
// Each team of 16 threads counts its own digits. One word holds a count and, below it, a bit for each member that has
// that digit in this round. Keys and their payloads then pass in turn through the words that did the counting.

#include "team.glsl"

const uint TEAM = 16, TEAMS = THREADS / TEAM, SLOTS = THREADS * ROUNDS, DIGITS = 1 << DIGIT_BITS;
const uint DIGIT_GROUP = 16;

shared uint slots[SORTS_TILES ? TEAMS * DIGITS : 1];
// For each digit, how many keys have it, and the slot of the first.
shared uint digit_counts[SORTS_TILES ? DIGITS : 1], digit_starts[SORTS_TILES ? DIGITS : 1];
shared uint group_counts[DIGITS / DIGIT_GROUP];

uint keys[ROUNDS], payloads[ROUNDS];

#define EACH_ROUND(i) UNROLLED_ON_GPU(i, ROUNDS)
#define EACH_OWN_DIGIT(digit) for (uint digit = thread_index(); digit < DIGITS; digit += THREADS)

uint slot_of(const uint round) { return (thread_index() / TEAM * ROUNDS + round) * TEAM + thread_index() % TEAM; }
uint digit_of(const uint key, const uint shift) { return key >> shift & (DIGITS - 1u); }

void wait_for_team() {
  if (SUBGROUP >= TEAM) {
    subgroupMemoryBarrierShared();
    subgroupBarrier();
  } else {
    barrier();
  }
}

// Turns each team's count of a digit into the slot of its first key that has it.
void sum_counts() {
  EACH_OWN_DIGIT(digit) {
    uint count = 0u;
    UNROLLED_ON_GPU(team, TEAMS) count += slots[team * DIGITS + digit];
    digit_counts[digit] = count >> TEAM;
    atomicAdd(group_counts[digit / DIGIT_GROUP], count >> TEAM);
  }
  barrier();
  EACH_OWN_DIGIT(digit) {
    const uint group = digit / DIGIT_GROUP;
    uint start = 0u;
    UNROLLED_ON_GPU(i, DIGITS / DIGIT_GROUP) if (i < group) start += group_counts[i];
    UNROLLED_ON_GPU(i, DIGIT_GROUP) if (i < digit % DIGIT_GROUP) start += digit_counts[group * DIGIT_GROUP + i];
    digit_starts[digit] = start;
    UNROLLED_ON_GPU(team, TEAMS) {
      const uint count = slots[team * DIGITS + digit] >> TEAM;
      slots[team * DIGITS + digit] = start;
      start += count;
    }
  }
}

// The whole workgroup must call it.
void sort_by_digit(const uint shift) {
  const uint thread = thread_index(), member = thread % TEAM, first_count = thread / TEAM * DIGITS;
  barrier();
  UNROLLED_ON_GPU(i, DIGITS / TEAM) slots[i * THREADS + thread] = 0u;
  if (thread < DIGITS / DIGIT_GROUP) group_counts[thread] = 0u;
  barrier();
  uint places[ROUNDS];
  EACH_ROUND(i) {
    const uint at = first_count + digit_of(keys[i], shift);
    atomicAdd(slots[at], 1u << TEAM | 1u << member);
    wait_for_team();
    const uint word = slots[at], from_here = bitCount(word % (1u << TEAM) >> member);
    places[i] = (word >> TEAM) - from_here;
    wait_for_team();
    if (from_here == 1u) slots[at] = word >> TEAM << TEAM;
    wait_for_team();
  }
  barrier();
  sum_counts();
  barrier();
  EACH_ROUND(i) places[i] += slots[first_count + digit_of(keys[i], shift)];
  barrier();
  EACH_ROUND(i) slots[places[i]] = keys[i];
  barrier();
  EACH_ROUND(i) keys[i] = slots[slot_of(i)];
  barrier();
  EACH_ROUND(i) slots[places[i]] = payloads[i];
  barrier();
  EACH_ROUND(i) payloads[i] = slots[slot_of(i)];
}
