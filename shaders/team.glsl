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
