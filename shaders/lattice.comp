// One step of the sums over the paths through a lattice [sequences, steps, states]. A thread takes one state.
#version 460
#include "common.glsl"
#include "program/float.glsl"

void main() {
  if (global_index() >= items) return;
  uint sequence = global_index();
  const uint state = peel(sequence, states), element = (sequence * steps + step_number) * states.x + state;
  float arrived = 0.0;
  if (!is_first) {
    const uint before = backward ? element + states.x : element - states.x;
    vec3 ways = vec3(-INFINITY);
    for (uint distance = 0u; distance <= min(2u, backward ? states.x - 1u - state : state); distance++) {
      ways[distance] = read_float(DTYPE_F32, target, backward ? before + distance : before - distance);
    }
    ways.z += read_float(DTYPE_F32, skips, global_index());
    const float largest = max_f32(ways.x, max_f32(ways.y, ways.z)), peak = largest == -INFINITY ? 0.0 : largest;
    arrived = peak + log_f32(exp_f32(ways.x - peak) + exp_f32(ways.y - peak) + exp_f32(ways.z - peak));
  }
  write_float(DTYPE_F32, target, element, read_float(DTYPE_F32, xs, element) + arrived);
}
