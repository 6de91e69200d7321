// One pass of Stockham's Fourier transform. An item is RADIX numbers of a row, each from a transform of `span` samples,
// and gives their part of one that is RADIX times as long. For a row that fits shared memory, that is the whole of it.
//
// A workgroup takes LINES items through a stage for each factor of RADIX. The first stage leaves them in shared memory
// with the digits of their places reversed, so that each later butterfly writes where it has read.
#version 460
#include "common.glsl"
#include "roots.glsl"

const uint RADIX = FACTORS_X * FACTORS_Y * FACTORS_Z * FACTORS_W;
const uint STAGES = FACTORS_W > 1u ? 4u : FACTORS_Z > 1u ? 3u : FACTORS_Y > 1u ? 2u : 1u;

shared vec2 held[(LINES * RADIX + 15u) / 16u * 16u];

// Places that lie a power of two apart fall in different banks.
uint place_of(const uint line, const uint slot) {
  const uint at = line * RADIX + slot;
  return at ^ (at >> 4 ^ at >> 8) & 15u;
}

vec2 read_complex(const Address base, const uint at) { return uintBitsToFloat(read_fixed_pair(base, at)); }

// A real signal's first and middle bins are real.
vec2 as_bin(const vec2 value, const uint bin, const uint samples) {
  return vec2(value.x, bin == 0u || 2u * bin == samples ? 0.0 : value.y);
}

// Between a bin of a real signal and that of its pairs of samples, taken for complex numbers. It works either way.
vec2 refolded(const vec2 own, const vec2 mirrored, const uint bin) {
  const vec2 odd = times(own - conjugate(mirrored), root(bin, 2u * size));
  return own + conjugate(mirrored) + direction * vec2(-odd.y, odd.x);
}

vec2 chirp_at(const Address chirps, const uint at) { return conjugate(read_complex(chirps, at > 0u ? size - at : 0u)); }

vec2 read_bin(const uint row, const uint bin, const uint samples) {
  return as_bin(read_complex(source, row * (samples / 2u + 1u) + bin), bin, samples);
}

vec2 read_stored(const uint row, const uint at) {
  if (FROM == FORM_REAL) return vec2(read_float(DTYPE_F32, source, row * source_size + at), 0.0);
  if (FROM == FORM_COMPLEX) return read_complex(source, row * source_size + at);
  if (FROM == FORM_FOLDED) return refolded(read_bin(row, at, 2u * size), read_bin(row, size - at, 2u * size), at);
  if (FROM == FORM_PAIRED) {
    const uint own = at < size ? at : 0u, mirrored = own > 0u ? size - own : 0u;
    return refolded(read_complex(source, row * size + own), read_complex(source, row * size + mirrored), at);
  }
  const uint bin = min(at, source_size - at);
  const vec2 value = read_bin(row, bin, source_size);
  return bin == at ? value : conjugate(value);
}

vec2 read_sample(const uint row, const uint at) {
  if (SOURCE_WEIGHTS == WEIGHTS_NONE) return read_stored(row, at);
  if (SOURCE_WEIGHTS == WEIGHTS_FILTER) return times(read_stored(row, at), read_complex(source_weights, at));
  const uint within = min(at, source_size - 1u);
  return mix(vec2(0.0), times(read_stored(row, within), chirp_at(source_weights, within)), bvec2(at == within));
}

void write_bin(const uint row, const uint bin, const uint samples, const vec2 value) {
  write_pair(target, row * (samples / 2u + 1u) + bin, floatBitsToUint(as_bin(value, bin, samples)));
}

void write_sample(const uint row, const uint at, vec2 value) {
  if (TO == FORM_HALF ? at > target_size / 2u : CHIRPS_TARGET && at >= target_size) return;
  value *= scale;
  if (CHIRPS_TARGET) value = times(value, chirp_at(target_weights, at));
  if (TO == FORM_REAL) write_float(DTYPE_F32, target, row * target_size + at, value.x);
  else if (TO == FORM_COMPLEX) write_pair(target, row * target_size + at, floatBitsToUint(value));
  else write_bin(row, at, target_size, value);
}

void main() {
#define STAGE 0u
#include "fourier_stage.glsl"
#define STAGE 1u
#include "fourier_stage.glsl"
#define STAGE 2u
#include "fourier_stage.glsl"
#define STAGE 3u
#include "fourier_stage.glsl"
  if (TO != FORM_FOLDED) return;
  for (uint each = gl_LocalInvocationID.x; each < LINES * (RADIX + 1u); each += THREADS) {
    const uint line = each / (RADIX + 1u), bin = each % (RADIX + 1u), row = group_index() * LINES + line;
    const vec2 value = refolded(held[place_of(line, bin % RADIX)], held[place_of(line, (RADIX - bin) % RADIX)], bin);
    if (row < items) write_bin(row, bin, 2u * size, value * scale);
  }
}
