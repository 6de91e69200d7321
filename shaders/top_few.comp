// Finds the first k of each part of a row, in order, for a small k. A workgroup takes a part.
//
// There are at least twice k teams, and a thread holds ROUNDS columns. At least k columns come no later than the k-th
// of the teams' own first ones, so only those are ranked. There are seldom many more than k of them, and never more
// than k teams hold. The code is kept short, since a sampler finds none of it in a cache.
#version 460
#include "common.glsl"
#include "team.glsl"
#include "order.glsl"

// An entry is a key and its column. Shared memory has the teams' first ones, and then those that are ranked.
const uint TEAMS = THREADS / TEAM, RANKED = FIRSTS + TEAMS;
shared uvec4 least;
shared uint ranked;

bool comes_before(const uvec4 a, const uvec4 b) { return precedes(a.xy, a.z, b.xy, b.z); }
uvec4 first_of(const uvec4 a, const uvec4 b) { return mix(a, b, bvec4(comes_before(b, a))); }

// Every member of the team gets it.
uint rank_of(const uvec4 entry, const uint first, const uint count) {
  uint rank = 0u;
  [[dont_unroll]] for (uint other = thread_index() % TEAM; other < count; other += TEAM) {
    rank += uint(comes_before(tile[first + other], entry));
  }
#define ADD_RANK(distance) rank += exchange(uvec4(rank), distance).x
  EXCHANGES(1u, TEAM, ADD_RANK)
  return rank;
}

void main() {
  const uint team = thread_index() / TEAM, member = thread_index() % TEAM;
  uint row = group_index();
  const uint part = peel(row, parts);

  uvec4 own[ROUNDS];
  UNROLLED_ON_GPU(round, ROUNDS) {
    // The turn keeps the leaders of an earlier launch's parts from meeting in a few teams.
    const uint line = round * TEAM + member, slot = line * TEAMS + (team + line * 23u) % TEAMS;
    const uint at = part * (ROUNDS * THREADS) + slot;
    const uint column = has_finalists ? read_word(finalists, row * candidates + min(at, candidates - 1u)) : at;
    // A place with no column comes after all that have one.
    own[round] = uvec4(0u, 0u, at < candidates && column < columns ? column : 0x80000000u + slot, 0u);
  }
  UNROLLED_ON_GPU(round, ROUNDS) {
    const uint column = own[round].z;
    own[round].xy = mix(uvec2(0u), key(row * columns + min(column, columns - 1u)), bvec2(column < columns));
  }
  uvec4 best = own[0];
  UNROLLED_ON_GPU(round, ROUNDS) best = first_of(best, own[round]);
#define TAKE_FIRST(distance) best = first_of(best, exchange(best, distance))
  EXCHANGES(1u, TEAM, TAKE_FIRST)
  if (member == 0u) tile[FIRSTS + team] = best;
  if (thread_index() == 0u) ranked = 0u;
  barrier();
  if (rank_of(best, FIRSTS, TEAMS) == k - 1u && member == 0u) least = best;
  barrier();
  const uvec4 bound = least;
  UNROLLED_ON_GPU(round, ROUNDS) {
    if (!comes_before(bound, own[round])) tile[RANKED + atomicAdd(ranked, 1u)] = own[round];
  }
  barrier();
  const uint count = ranked;
  [[dont_unroll]] for (uint first = 0u; first < count; first += TEAMS) {
    const uvec4 entry = tile[RANKED + min(first + team, count - 1u)];
    const uint rank = rank_of(entry, RANKED, count);
    if (rank < k && member == 0u && first + team < count) write_word(target, group_index() * k + rank, entry.z);
  }
}
