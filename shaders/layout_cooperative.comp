// Shows which thread holds which element of a cooperative matrix, for zig-src/vulkan/matrix_layout.zig. One subgroup
// loads a Sums and a Left whose elements are row * SIDE + column, and writes what each of its threads got.
#version 460
#extension GL_KHR_shader_subgroup_basic : require
#include "cooperative.glsl"

const uint PLACES = SIDE * SIDE, HELD = PLACES / SUBGROUP, HALVES_AT = PLACES / 4;

void main() {
  for (uint quad = gl_SubgroupInvocationID; quad < PLACES / 4u; quad += SUBGROUP) {
    tile[quad] = floatBitsToUint(vec4(0.0, 1.0, 2.0, 3.0) + float(quad * 4u));
  }
  for (uint word = gl_SubgroupInvocationID; word < PLACES / 2u; word += SUBGROUP) {
    tile[HALVES_AT + word / 4u][word % 4u] = pack_halves(DTYPE, vec2(0.0, 1.0) + float(word * 2u));
  }
  barrier();
  Sums sums;
  Left left;
  coopMatLoad(sums, tile, 0u, SIDE / 4u, BY_ROWS);
  coopMatLoad(left, tile, HALVES_AT, SIDE / 8u, BY_ROWS);
  // There is one workgroup, but zig-src/vulkan/metal.zig needs every shader to use the push constant.
  const uint thread = group_index() * SUBGROUP + gl_SubgroupInvocationID;
  [[unroll]] for (uint i = 0u; i < HELD; i++) {
    const uint holder = thread * HELD + i;
    write_word(places, holder, uint(sums.length()) == HELD ? uint(sums[i]) : PLACES);
    write_word(places, PLACES + holder, uint(left.length()) == HELD ? uint(float(left[i])) : PLACES);
  }
}
