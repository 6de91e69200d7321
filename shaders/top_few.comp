// Finds the first k of each part of a row, in order, for a k well below THREADS. A workgroup takes a part.
//
// A thread holds ROUNDS columns. At least k columns come no later than the k-th of the threads' own first ones, so
// only those are ranked. There are seldom many more than k of them, and never more than k * ROUNDS.
#version 460
#include "common.glsl"
#include "order.glsl"

// An entry is a key and its column. The threads' first ones come before those that are ranked.
shared uvec4 entries[SHARED_QUADS];
shared uvec4 least;
shared uint ranked;

bool comes_before(const uvec4 a, const uvec4 b) { return precedes(a.xy, a.z, b.xy, b.z); }

uint rank_of(const uvec4 entry, const uint first, const uint count) {
  uint rank = 0u;
  // Eight loads are in flight together. Shared memory has room for a whole last turn.
  [[dont_unroll]] for (uint turn = 0u; turn < count; turn += 8u) UNROLLED_ON_GPU(i, 8u) {
    rank += uint(comes_before(entries[first + turn + i], entry)) & uint(turn + i < count);
  }
  return rank;
}

void main() {
  const uint thread = gl_LocalInvocationID.x;
  uint row = group_index();
  const uint part = peel(row, parts);

  uvec4 own[ROUNDS];
  UNROLLED_ON_GPU(round, ROUNDS) {
    // The turn keeps the leaders of an earlier launch's parts from meeting in a few threads.
    const uint slot = round * THREADS + (thread + round * 23u) % THREADS, at = part * (ROUNDS * THREADS) + slot;
    uint column = HAS_FINALISTS ? read_word(finalists, row * candidates + min(at, candidates - 1u)) : at;
    // A place with no column comes after all that have one.
    if (at >= candidates || column >= columns) column = 0x80000000u + slot;
    own[round].z = column;
  }
  UNROLLED_ON_GPU(round, ROUNDS) {
    const uint column = own[round].z;
    own[round].xy = mix(uvec2(0u), key(row * columns + min(column, columns - 1u)), bvec2(column < columns));
  }
  uvec4 best = own[0];
  UNROLLED_ON_GPU(round, ROUNDS) best = mix(best, own[round], bvec4(comes_before(own[round], best)));
  entries[thread] = best;
  if (thread == 0u) ranked = 0u;
  barrier();
  if (rank_of(best, 0u, THREADS) == k - 1u) least = best;
  barrier();
  const uvec4 bound = least;
  UNROLLED_ON_GPU(round, ROUNDS) {
    if (!comes_before(bound, own[round])) entries[THREADS + atomicAdd(ranked, 1u)] = own[round];
  }
  barrier();
  for (uint at = thread; at < ranked; at += THREADS) {
    const uvec4 entry = entries[THREADS + at];
    const uint rank = rank_of(entry, THREADS, ranked);
    if (rank < k) write_word(target, group_index() * k + rank, entry.z);
  }
}
