// Some steps of the sums over the paths through a lattice [sequences, steps, states]. A workgroup takes a sequence.
#version 460
#include "common.glsl"
#include "program/float.glsl"

void arrive(const uint turn, const uint state) {
  const uint element = (group_index() * steps + (backward ? steps - 1u - turn : turn)) * states + state;
  const float own = read_float(DTYPE_F32, xs, element);
  float arrived = 0.0;
  if (turn > 0u) {
    const uint before = backward ? element + states : element - states;
    vec3 ways;
    [[unroll]] for (uint distance = 0u; distance < 3u; distance++) {
      const bool exists = distance <= (backward ? states - 1u - state : state);
      const uint from = before + mix(0u, backward ? distance : 0u - distance, exists);
      ways[distance] = mix(-INFINITY, read_float(DTYPE_F32, target, from), exists);
    }
    ways.z += read_float(DTYPE_F32, skips, group_index() * states + state);
    const float largest = max_f32(ways.x, max_f32(ways.y, ways.z)), peak = largest == -INFINITY ? 0.0 : largest;
    arrived = peak + log_f32(exp_f32(ways.x - peak) + exp_f32(ways.y - peak) + exp_f32(ways.z - peak));
  }
  write_float(DTYPE_F32, target, element, own + arrived);
}

void main() {
  for (uint turn = first_turn; turn < end_turn; turn++) {
    for (uint state = gl_LocalInvocationID.x; state < states; state += THREADS) arrive(turn, state);
    groupMemoryBarrier();
    barrier();
  }
}
