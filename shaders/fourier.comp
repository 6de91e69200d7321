// One pass of Stockham's Fourier transform. A thread takes RADIX numbers of a row, each from a transform of `span`
// samples, and gives their part of one that is RADIX times as long.
#version 460
#include "common.glsl"
#include "program/float.glsl"

vec2 times(const vec2 a, const vec2 b) { return vec2(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }

// A real signal's first and middle bins are real.
vec2 as_bin(const vec2 value, const uint bin) { return vec2(value.x, bin == 0u || 2u * bin == size ? 0.0 : value.y); }

vec2 read_sample(const uint row, const uint at) {
  if (FROM == FORM_REAL) return vec2(read_float(DTYPE_F32, source, row * size + at), 0.0);
  if (FROM == FORM_COMPLEX) return uintBitsToFloat(read_pair(source, row * size + at));
  const uint bin = min(at, size - at);
  const vec2 value = as_bin(uintBitsToFloat(read_pair(source, row * (size / 2u + 1u) + bin)), bin);
  return vec2(value.x, bin == at ? value.y : -value.y);
}

void write_sample(const uint row, const uint at, const vec2 value) {
  if (TO == FORM_REAL) write_float(DTYPE_F32, target, row * size + at, value.x);
  else if (TO == FORM_COMPLEX) write_pair(target, row * size + at, floatBitsToUint(value));
  else if (at <= size / 2u) write_pair(target, row * (size / 2u + 1u) + at, floatBitsToUint(as_bin(value, at)));
}

void main() {
  if (global_index() >= items) return;
  uint row = global_index();
  const uint first = peel(row, row_items);
  uint block = first;
  const uint bin = peel(block, span);
  vec2 terms[RADIX];
  UNROLLED_ON_GPU(i, RADIX) terms[i] = read_sample(row, first + i * row_items.x);
  if (span.x > 1u) UNROLLED_ON_GPU(i, RADIX) if (i > 0u) {
    const float angle = float(i * bin) * turn;
    terms[i] = times(terms[i], vec2(cos_f32(angle), sin_f32(angle)));
  }
  UNROLLED_ON_GPU(i, RADIX) {
    vec2 sum = terms[0];
    UNROLLED_ON_GPU(j, RADIX) if (j > 0u) sum += times(terms[j], roots[i * j % RADIX].xy);
    write_sample(row, (block * RADIX + i) * span.x + bin, sum * scale);
  }
}
