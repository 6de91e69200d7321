// Reduces [outer, size, inner] to [outer, parts, inner]: a team of threads takes one part of the axis.
//
// Neighbouring threads are a team's members or take neighbouring results, whichever makes their
// reads contiguous. That changes no bit. With several parts, a second launch finishes.
// If it spreads, the whole team then runs the epilogue along a row.
#version 460
#include "common.glsl"
#include "team.glsl"
#include "program.glsl"

// A state holds four 32-bit lanes, or one value in x and y with its position in z.
const uint RESULTS = SPREADS ? 1u : LANES;
const bool ARG = KIND == REDUCTION_ARG_MAX || KIND == REDUCTION_ARG_MIN;
const bool LARGEST = KIND == REDUCTION_MAX || KIND == REDUCTION_ARG_MAX;

uvec4 identity() {
  const uint one = CLASS == CLASS_F32 ? floatBitsToUint(1.0) : 1u;
  const uint worst = CLASS == CLASS_F32 ? (LARGEST ? 0xff800000u : 0x7f800000u) : (LARGEST ? 0x80000000u : 0x7fffffffu);
  uvec4 state = uvec4(KIND == REDUCTION_SUM ? 0u : KIND == REDUCTION_PRODUCT ? one : worst);
  if (CLASS == CLASS_I64 && KIND == REDUCTION_PRODUCT) state.y = 0u;
  else if (CLASS == CLASS_I64 && KIND != REDUCTION_SUM) state.x = LARGEST ? 0u : 0xffffffffu;
  if (ARG) state.z = 0xffffffffu;
  return state;
}

#define COMBINE(class, a, b) \
  (KIND == REDUCTION_SUM ? add_##class(a, b) : KIND == REDUCTION_PRODUCT ? mul_##class(a, b) : \
   LARGEST ? max_##class(a, b) : min_##class(a, b))

uint combine_lane(const uint a, const uint b) {
  if (CLASS == CLASS_I32) return uint(COMBINE(i32, int(a), int(b)));
  return floatBitsToUint(COMBINE(f32, uintBitsToFloat(a), uintBitsToFloat(b)));
}

bool beats(const uvec2 a, const uvec2 b) {
  const uvec2 low = LARGEST ? b : a, high = LARGEST ? a : b;
  if (CLASS == CLASS_I64) return lt_i64(low, high) != 0;
  if (CLASS == CLASS_I32) return int(low.x) < int(high.x);
  return uintBitsToFloat(low.x) < uintBitsToFloat(high.x) ||
         (is_nan(uintBitsToFloat(a.x)) && !is_nan(uintBitsToFloat(b.x)));
}

uvec4 combine(const uvec4 a, const uvec4 b) {
  if (ARG) return beats(b.xy, a.xy) || (!beats(a.xy, b.xy) && b.z < a.z) ? b : a;
  if (CLASS == CLASS_I64) return uvec4(COMBINE(i64, a.xy, b.xy), 0u, 0u);
  if (RESULTS * AXIS_LANES == 1u) return uvec4(combine_lane(a.x, b.x), 0u, 0u, 0u);
  return uvec4(combine_lane(a.x, b.x), combine_lane(a.y, b.y), combine_lane(a.z, b.z), combine_lane(a.w, b.w));
}

uvec4 value_at(const uint outer, const uint step, const uint column) {
  const uint along = HAS_FINALISTS ? read_word(finalists, (outer * candidates + step) * inner + column) : step;
  uvec4 value = prologue((outer * size + along) * inner + column);
  if (ARG) value.z = along;
  return value;
}

void main() {
  const uint thread = thread_index(), team = 1u << team_shift, spacing = 1u << spacing_shift;
  const uint member = (thread >> spacing_shift) & (team - 1u), stride = team * AXIS_LANES;
  uint item = group_index() * (THREADS >> team_shift) +
              (thread >> (spacing_shift + team_shift) << spacing_shift) + (thread & (spacing - 1u));
  const bool exists = item < items;
  const uint row = peel(item, rows);
  item += row * parts.x;
  uint outer = item;
  const uint column = peel(outer, inner_items) * RESULTS, part = peel(outer, parts);
  const uint end = exists ? min(candidates, (part + 1u) * part_size) : 0u;

  uvec4 state = identity();
  uint step = part * part_size + member * AXIS_LANES;
  if (READS > 1u) [[dont_unroll]] for (; step + (READS - 1u) * stride < end; step += READS * stride) {
    UNROLLED_ON_GPU(i, READS) state = combine(state, value_at(outer, step + i * stride, column));
  }
  for (; step < end; step += stride) state = combine(state, value_at(outer, step, column));
  if (AXIS_LANES == 4u) state = uvec4(combine_lane(combine_lane(state.x, state.y), combine_lane(state.z, state.w)));
  for (uint distance = spacing; distance < spacing * team; distance *= 2u) {
    const uvec4 other = exchange(state, distance);
    // In one order, so that every member ends with the first one's bits.
    const bool is_later = SPREADS && (thread & distance) != 0u;
    state = combine(is_later ? other : state, is_later ? state : other);
  }
  const uint width = SPREADS ? spread : LANES;
  for (uint at = member * LANES; at < width && exists; at += team * LANES) {
    epilogue(item * width + at, ARG ? state.zzzz : SPREADS ? state.xxxx : state);
    if (!SPREADS) break;
  }
}
