// What every kernel starts with: its constants and parameters, and memory access by device address.
//
// Memory is only ever touched as 32-bit words, so no kernel needs 8-, 16- or 64-bit types.
// Parameters are `const` because glslang then passes them by value, which spliced calls rely on.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_shuffle : require

#include "table.generated.glsl"

// A divisor is (value, multiplier, shift, spare), and divides any number below 2^31.
#define Divisor uvec4
#define Address uvec2

// This shader's constants and parameters, which zig-src/vulkan/shaders.zig declares and explains.
#include "interface.generated.glsl"

// A long launch is cut into several dispatches.
layout(push_constant) uniform Slice { uint first_group; };

uint group_index() { return first_group + gl_WorkGroupID.x; }
uint global_index() { return group_index() * THREADS + gl_LocalInvocationID.x; }

// Loops whose body a GPU should see `count` times over, and a software device once.
#define UNROLLED_ON_GPU(i, count) \
  [[dont_unroll]] for (uint i##_first = 0u; i##_first < (SOFTWARE ? count : 1u); i##_first++) \
    [[unroll]] for (uint i##_next = 0u, i = i##_first; i##_next < (SOFTWARE ? 1u : count); i##_next++, i++)

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)

bool is_nan(const float x) { return COMPARES_NAN ? isnan(x) : (floatBitsToUint(x) & 0x7fffffffu) > 0x7f800000u; }

bool is_finite(const float x) {
  return COMPARES_NAN ? abs(x) < INFINITY : (floatBitsToUint(x) & 0x7fffffffu) < 0x7f800000u;
}

// For n from -126 to 127.
float power_of_two(const int n) { return intBitsToFloat((n + 127) << 23); }

// The exponent of a factor that gives a float, whose bits are `size`, the exponent `wanted` or as near as it can.
int gain_to(const int wanted, const uint size) { return min(wanted + 127 - int(size >> 23 & 0xffu), 126); }

uint quotient(const uint n, const Divisor by) {
  uint high, low;
  umulExtended(n, by.y, high, low);
  return (high + n) >> by.z;
}

// Returns n % by, and leaves n / by in n.
uint peel(inout uint n, const Divisor by) {
  const uint rest = quotient(n, by), remainder = n - rest * by.x;
  n = rest;
  return remainder;
}

layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(buffer_reference, buffer_reference_align = 8) buffer Pairs { uvec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer Quads { uvec4 at[]; };

// For what nothing writes while the kernel runs, which a GPU can cache harder and load earlier.
layout(buffer_reference, buffer_reference_align = 4) restrict readonly buffer FixedWords { uint at[]; };
layout(buffer_reference, buffer_reference_align = 8) restrict readonly buffer FixedPairs { uvec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16) restrict readonly buffer FixedQuads { uvec4 at[]; };

Address advance(const Address base, const uint index, const uint bytes) {
  uint high, low, carry;
  umulExtended(index, bytes, high, low);
  low = uaddCarry(base.x, low, carry);
  return Address(low, base.y + high + carry);
}

// Drivers may scale an array index in 32 bits.
#define AT(Type, bytes, base, index) Type(HUGE ? advance(base, index, bytes) : base).at[HUGE ? 0u : index]

uint read_word(const Address base, const uint index) { return AT(Words, 4u, base, index); }
uvec2 read_pair(const Address base, const uint index) { return AT(Pairs, 8u, base, index); }
uvec4 read_quad(const Address base, const uint index) { return AT(Quads, 16u, base, index); }
uvec2 read_fixed_pair(const Address base, const uint index) { return AT(FixedPairs, 8u, base, index); }
uvec4 read_fixed_quad(const Address base, const uint index) { return AT(FixedQuads, 16u, base, index); }
void write_word(const Address base, const uint index, const uint bits) { AT(Words, 4u, base, index) = bits; }
void write_pair(const Address base, const uint index, const uvec2 bits) { AT(Pairs, 8u, base, index) = bits; }
void write_quad(const Address base, const uint index, const uvec4 bits) { AT(Quads, 16u, base, index) = bits; }

uint read_half(const Address base, const uint index) {
  return (read_word(base, index >> 1) >> ((index & 1u) * 16u)) & 0xffffu;
}

uint read_byte(const Address base, const uint index) {
  return (read_word(base, index >> 2) >> ((index & 3u) * 8u)) & 0xffu;
}

// The rest of the word belongs to other invocations. Atomics on disjoint bits commute.
void write_bits(const Address base, const uint word, const uint shift, const uint mask, const uint bits) {
  atomicAnd(AT(Words, 4u, base, word), ~(mask << shift));
  atomicOr(AT(Words, 4u, base, word), (bits & mask) << shift);
}

void write_half(const Address base, const uint index, const uint bits) {
  write_bits(base, index >> 1, (index & 1u) * 16u, 0xffffu, bits);
}

void write_byte(const Address base, const uint index, const uint bits) {
  write_bits(base, index >> 2, (index & 3u) * 8u, 0xffu, bits);
}

// For 0 up to 2^23, where the sum has no bits left for a fraction.
precise float nearest_even(const float x) { return (x + 8388608.0) - 8388608.0; }

// NVIDIA's compiler takes unpacking a packed pair for doing nothing, unless it cannot tell that the 0 here is 0.
uint packed_by_device(const vec2 x) { return packHalf2x16(x) ^ first_group >> 31; }

// Rounds to nearest even, which packHalf2x16 does not promise.
uint f16_bits(const float x) {
  if (ROUNDS_TO_F16) return packed_by_device(vec2(x, 0.0)) & 0xffffu;
  const uint bits = floatBitsToUint(x), size = bits & 0x7fffffffu;
  const uint normal = min((size - 0x38000000u + 0xfffu + ((size >> 13) & 1u)) >> 13, 0x7c00u);
  const uint subnormal = uint(nearest_even(min(uintBitsToFloat(size), 1.0) * 16777216.0));
  return ((bits >> 16) & 0x8000u) | mix(mix(normal, subnormal, size < 0x38800000u), 0x7e00u, size > 0x7f800000u);
}

// Its upper half is the nearest bf16.
uint toward_bf16(const float x) {
  const uint bits = floatBitsToUint(x);
  return mix(bits + 0x7fffu + ((bits >> 16) & 1u), 0x7fc00000u, is_nan(x));
}

uint half_bits(const uint dtype, const float x) { return dtype == DTYPE_F16 ? f16_bits(x) : toward_bf16(x) >> 16; }

uint pack_halves(const uint dtype, const vec2 x) {
  if (dtype == DTYPE_F16) return ROUNDS_TO_F16 ? packed_by_device(x) : f16_bits(x.x) | f16_bits(x.y) << 16;
  return toward_bf16(x.x) >> 16 | toward_bf16(x.y) & 0xffff0000u;
}

// unpackHalf2x16 may give 0 for a subnormal, which in f16 is anything below 6e-5.
vec2 unpack_f16(const uint bits) {
  const vec2 unpacked = unpackHalf2x16(bits);
  if (KEEPS_F16_SUBNORMALS) return unpacked;
  const uvec2 halves = uvec2(bits, bits >> 16);
  const uvec2 small = floatBitsToUint(vec2(halves & 0x3ffu) * (1.0 / 16777216.0)) | (halves & 0x8000u) << 16;
  return mix(unpacked, uintBitsToFloat(small), equal(halves & 0x7c00u, uvec2(0u)));
}

vec2 unpack_halves(const uint dtype, const uint bits) {
  return dtype == DTYPE_F16 ? unpack_f16(bits) : uintBitsToFloat(uvec2(bits << 16, bits & 0xffff0000u));
}

float read_float(const uint dtype, const Address base, const uint element) {
  if (dtype == DTYPE_F32) return uintBitsToFloat(read_word(base, element));
  return unpack_halves(dtype, read_half(base, element)).x;
}

vec4 widen4(const uint dtype, const uvec4 bits) {
  return dtype == DTYPE_F32 ? uintBitsToFloat(bits) : vec4(unpack_halves(dtype, bits.x), unpack_halves(dtype, bits.y));
}

// The element is a multiple of 4.
vec4 read_float4(const uint dtype, const Address base, const uint element) {
  return widen4(dtype, dtype == DTYPE_F32 ? read_quad(base, element >> 2) : read_pair(base, element >> 2).xyxy);
}

// LANES floats. A single one fills all four lanes.
vec4 read_lanes(const uint dtype, const Address base, const uint element) {
  return LANES == 4u ? read_float4(dtype, base, element) : vec4(read_float(dtype, base, element));
}

void write_float(const uint dtype, const Address base, const uint element, const float x) {
  if (dtype == DTYPE_F32) write_word(base, element, floatBitsToUint(x));
  else write_half(base, element, half_bits(dtype, x));
}

void write_float4(const uint dtype, const Address base, const uint element, const vec4 x) {
  if (dtype == DTYPE_F32) write_quad(base, element >> 2, floatBitsToUint(x));
  else write_pair(base, element >> 2, uvec2(pack_halves(dtype, x.xy), pack_halves(dtype, x.zw)));
}
