// Fused programs. program.zig turns each into a straight line of calls to the routines in program/,
// and spirv.zig puts those calls in place of the bodies below and drops every function not reached.

#include "program/access.glsl"
#include "program/float.glsl"
#include "program/integer.glsl"
#include "program/memory.glsl"

// Runs the program for LANES positions, given the bits of their results. An i64 takes x and y.
void epilogue(const uint position, const uvec4 result) {
  // The build defines this, so that the compiler keeps the routines.
  CALL_EVERY_ROUTINE
}

// For a kernel that asks for it: makes some of the epilogue's loads, and leaves them in `ahead`.
void read_ahead(const uint position) {}

// The bits of the program's last register, packed in the same way.
uvec4 prologue(const uint position) { return uvec4(0u); }
