// Cooperative matrices of HALF, summed in f32. The build defines F16, BF16 and F32 in turn.
//
// An f32 is exactly the sum of three bf16, which hold eight of its bits each. So under F32 an operand is three planes
// of bf16, and shared memory is laid out three times over. Of the nine products of two operands' planes, the three
// smallest lie below f32's rounding and are left out.

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_spirv_intrinsics : require
#ifdef F16
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define HALF float16_t
#define HALVES f16vec2
#else
#extension GL_EXT_bfloat16 : require
#define HALF bfloat16_t
#define HALVES bf16vec2
#endif

// Matrices are SIDE by SIDE, which is among the shader's constants.
#define LeftPlane coopmat<HALF, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseA>
#define RightPlane coopmat<HALF, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

#include "common.glsl"
#include "team.glsl"

spirv_instruction(id = 124) HALVES as_halves(uint bits);
spirv_instruction(id = 124) uint as_word(HALVES halves);

// Two numbers as bf16, without rounding.
uint truncated(const vec2 x) {
  return as_word(HALVES(as_halves(floatBitsToUint(x.x)).y, as_halves(floatBitsToUint(x.y)).y));
}

#ifndef F32

#define Left LeftPlane
#define Right RightPlane
// Eight elements of a line, as they come from memory.
#define Chunk uvec4
#define READ_CHUNK(read, base, index) read(base, index)
#define NO_CHUNK uvec4(0u)
#define STASH_CHUNK(at, chunk) tile[at] = chunk
#define LOAD_MATRIX(matrix, at, pitch, order) coopMatLoad(matrix, tile, at, pitch, order)
#define MULTIPLY_ADD(left, right, sums, is_swapped) coopMatMulAdd(left, right, sums)

#else

struct Left { LeftPlane high, middle, low; };
struct Right { RightPlane high, middle, low; };
struct Chunk { uvec4 head, tail; };
#define READ_CHUNK(read, base, index) Chunk(read(base, 2u * (index)), read(base, 2u * (index) + 1u))
#define NO_CHUNK Chunk(uvec4(0u), uvec4(0u))
#define STASH_CHUNK stash_planes
#define LOAD_MATRIX(matrix, at, pitch, order) ( \
  coopMatLoad(matrix.high, tile, at, pitch, order), coopMatLoad(matrix.middle, tile, (at) + PLANE, pitch, order), \
  coopMatLoad(matrix.low, tile, (at) + 2u * PLANE, pitch, order))
#define MULTIPLY_ADD multiply_planes

const uint PLANE = SHARED_QUADS / 3;

// Two numbers' words in the three planes. An infinity or a NaN goes to the lowest, which meets only the other operand's
// highest. That is 0 only for 0, so the product is what f32's would be.
uvec3 planes_of(const vec2 x) {
  const uvec2 bits = floatBitsToUint(clamp(x, -3.40282347e38, 3.40282347e38));
  const vec2 high = uintBitsToFloat(bits & 0xffff0000u), upper = uintBitsToFloat(bits & 0xffffff00u);
  precise const vec2 middle = upper - high, low = x - upper;
  return uvec3(truncated(uintBitsToFloat(bits)), truncated(middle), truncated(low));
}

void stash_planes(const uint at, const Chunk chunk) {
  const vec4 head = uintBitsToFloat(chunk.head), tail = uintBitsToFloat(chunk.tail);
  const uvec3 a = planes_of(head.xy), b = planes_of(head.zw), c = planes_of(tail.xy), d = planes_of(tail.zw);
  tile[at] = uvec4(a.x, b.x, c.x, d.x);
  tile[at + PLANE] = uvec4(a.y, b.y, c.y, d.y);
  tile[at + 2u * PLANE] = uvec4(a.z, b.z, c.z, d.z);
}

// Matrix units truncate their sums, which over a long one would add up to a bias. So they start from 0 each time.
// With the operands and `is_swapped` both swapped, the bits are the same.
Sums multiply_planes(const Left a, const Right b, const Sums sums, const bool is_swapped) {
  Sums sum = Sums(0.0);
  if (is_swapped) sum = coopMatMulAdd(a.low, b.high, coopMatMulAdd(a.high, b.low, sum));
  else sum = coopMatMulAdd(a.high, b.low, coopMatMulAdd(a.low, b.high, sum));
  sum = coopMatMulAdd(a.middle, b.middle, sum);
  if (is_swapped) sum = coopMatMulAdd(a.middle, b.high, coopMatMulAdd(a.high, b.middle, sum));
  else sum = coopMatMulAdd(a.high, b.middle, coopMatMulAdd(a.middle, b.high, sum));
  return sums + coopMatMulAdd(a.high, b.high, sum);
}

#endif
