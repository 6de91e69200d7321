// Shared memory, and exchanges between the threads of a workgroup.

// An exchange that reaches past the subgroup uses the first THREADS quads.
shared uvec4 tile[SHARED_QUADS];

// Numbers the threads so that each subgroup holds a run of them.
uint thread_index() {
  return SUBGROUP > 1u ? gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID : gl_LocalInvocationID.x;
}

// The value held by thread `thread_index() ^ distance`. The whole workgroup must call it.
// Both routes pair the same threads, so a sum has the same bits at every subgroup size.
uvec4 exchange(const uvec4 value, const uint distance) {
  if (SUBGROUP > 1u && distance < SUBGROUP) return subgroupShuffleXor(value, distance);
  barrier();
  tile[thread_index()] = value;
  barrier();
  return tile[thread_index() ^ distance];
}

// A team is a run of threads, a power of two long. Every member gets the result.
vec4 team_sum(vec4 value, const uint team) {
  for (uint distance = 1u; distance < team; distance *= 2u) {
    value += uintBitsToFloat(exchange(floatBitsToUint(value), distance));
  }
  return value;
}

vec4 team_max(vec4 value, const uint team) {
  for (uint distance = 1u; distance < team; distance *= 2u) {
    value = max(value, uintBitsToFloat(exchange(floatBitsToUint(value), distance)));
  }
  return value;
}

// Steps of a constant team of up to 32 threads, `first` apart, written out because drivers keep such loops rolled.
#define EXCHANGES(first, team, step) \
  if ((first) <= 1u && (team) > 1u) { step(1u); } \
  if ((first) <= 2u && (team) > 2u) { step(2u); } \
  if ((first) <= 4u && (team) > 4u) { step(4u); } \
  if ((first) <= 8u && (team) > 8u) { step(8u); } \
  if ((first) <= 16u && (team) > 16u) { step(16u); }

// As `team_sum`, for such a team. With a `first` above 1, of every `first`-th member.
vec4 segment_sum(vec4 value, const uint first, const uint team) {
#define ADD_OTHER(distance) value += uintBitsToFloat(exchange(floatBitsToUint(value), distance))
  EXCHANGES(first, team, ADD_OTHER)
  return value;
}
