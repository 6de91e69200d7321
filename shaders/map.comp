// The epilogue alone: a thread takes LANES neighbouring positions.
#version 460
#include "common.glsl"
#include "program.glsl"

void main() {
  if (global_index() < items) epilogue(first_position + global_index() * LANES, uvec4(0u));
}
