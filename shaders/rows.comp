// Softmax, norm, their gradients and their statistics. A team takes a row and passes over it up to three times;
// all but the first pass hit the cache.
#version 460
#include "common.glsl"
#include "team.glsl"
#include "program.glsl"
#include "norm.glsl"

#define EACH(at) for (uint at = first; at < end; at += team * LANES)

const bool HAS_GRAD = PRIMITIVE == PRIMITIVE_SOFTMAX_GRAD || PRIMITIVE == PRIMITIVE_NORM_GRAD;

vec4 computed(const uint at) {
  const uvec4 bits = prologue(at);
  return uintBitsToFloat(LANES == 4u ? bits : bits.xxxx);
}

vec4 x(const uint at) {
  if (HAS_PROLOGUE && !HAS_GRAD) return computed(at);
  return read_lanes(X_DTYPE, xs, at);
}

vec4 grad(const uint at) {
  if (HAS_PROLOGUE) return computed(at);
  return read_lanes(GRAD_DTYPE, grads, at);
}

float total(const vec4 lanes) { return LANES == 4u ? sum_of_lanes(lanes) : lanes.x; }
vec4 exp_lanes(const vec4 a) { return vec4(exp_f32(a.x), exp_f32(a.y), exp_f32(a.z), exp_f32(a.w)); }

void main() {
  const uint team = 1u << team_shift;
  const uint row = group_index() * (THREADS >> team_shift) + (thread_index() >> team_shift);
  const uint start = min(row, rows - 1u) * columns;
  const uint first = start + (thread_index() & (team - 1u)) * LANES, end = row < rows ? start + columns : 0u;

  // What the last pass needs to know of the row.
  float pivot = 0.0, mean = 0.0, factor = 0.0, grad_mean = 0.0, slope = 0.0;
  vec4 sum = vec4(0.0), grad_sum = vec4(0.0);
  if (PRIMITIVE == PRIMITIVE_SOFTMAX || PRIMITIVE == PRIMITIVE_SOFTMAX_STATISTICS) {
    vec4 top = vec4(-INFINITY);
    EACH(at) top = max(top, x(at));
    pivot = team_max(vec4(max(max(top.x, top.y), max(top.z, top.w))), team).x;
    EACH(at) sum += exp_lanes(x(at) - pivot);
    const float denominator = team_sum(vec4(total(sum)), team).x;
    factor = LOG || PRIMITIVE == PRIMITIVE_SOFTMAX_STATISTICS ? log_f32(denominator) : div_f32(1.0, denominator);
  } else if (PRIMITIVE == PRIMITIVE_SOFTMAX_GRAD) {
    EACH(at) sum += LOG ? grad(at) : grad(at) * x(at);
    factor = team_sum(vec4(total(sum)), team).x;
  } else {
    if (CENTER) {
      // Differences from one of the row's own elements are exact when the mean is large.
      pivot = x(start).x;
      EACH(at) {
        precise const vec4 shifted = x(at) - pivot;
        sum += shifted;
        if (PRIMITIVE == PRIMITIVE_NORM_GRAD) grad_sum += grad(at);
      }
      const vec2 means = team_sum(vec4(total(sum), total(grad_sum), 0.0, 0.0), team).xy * share;
      mean = means.x;
      grad_mean = means.y;
      sum = grad_sum = vec4(0.0);
    }
    EACH(at) {
      precise const vec4 deviation = (x(at) - pivot) - mean;
      sum = add_squares(sum, deviation);
      if (PRIMITIVE == PRIMITIVE_NORM_GRAD) grad_sum += grad(at) * deviation;
    }
    const vec2 sums = team_sum(vec4(total(sum), total(grad_sum), 0.0, 0.0), team).xy;
    factor = norm_factor(sums.x, share, eps);
    slope = sums.y * share * factor * factor;
  }

  if (PRIMITIVE == PRIMITIVE_SOFTMAX_STATISTICS || PRIMITIVE == PRIMITIVE_NORM_STATISTICS) {
    if (first != start || row >= rows) return;
    const bool is_norm = PRIMITIVE == PRIMITIVE_NORM_STATISTICS;
    write_float(DTYPE_F32, statistics, row, pivot);
    write_float(DTYPE_F32, statistics, rows + row, is_norm ? mean : factor);
    if (is_norm) write_float(DTYPE_F32, statistics, 2u * rows + row, factor);
    return;
  }

  EACH(at) {
    precise vec4 result;
    if (PRIMITIVE == PRIMITIVE_SOFTMAX) {
      result = LOG ? (x(at) - pivot) - factor : exp_lanes(x(at) - pivot) * factor;
    } else if (PRIMITIVE == PRIMITIVE_SOFTMAX_GRAD) {
      result = LOG ? grad(at) - exp_lanes(x(at)) * factor : x(at) * (grad(at) - factor);
    } else if (PRIMITIVE == PRIMITIVE_NORM) {
      result = ((x(at) - pivot) - mean) * factor;
    } else {
      result = ((grad(at) - grad_mean) - ((x(at) - pivot) - mean) * slope) * factor;
    }
    epilogue(at, floatBitsToUint(result));
  }
}
