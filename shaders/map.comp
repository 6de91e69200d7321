// The epilogue alone: a thread takes LANES neighbouring positions.
#version 460
#include "common.glsl"

layout(binding = 0) uniform Parameters {
  uint first_position, items;
  uvec4 table[TABLE_ROWS];
};

#include "program.glsl"

void main() {
  if (global_index() < items) epilogue(first_position + global_index() * LANES, uvec4(0u));
}
