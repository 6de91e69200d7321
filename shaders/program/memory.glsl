// Routines that bring values into a program and take them out. `access` and `row` index the table.

uint table_word(const uint row, const uint word) { return table[row][word]; }
uint lane_position(const uint position, const uint lane) { return position + lane; }
uint lane_bits(const uvec4 bits, const uint lane) { return bits[lane]; }
uvec2 wide_bits(const uvec4 bits) { return bits.xy; }
uvec4 join_lanes(const uint a, const uint b, const uint c, const uint d) { return uvec4(a, b, c, d); }
uvec4 join_wide(const uvec2 a) { return uvec4(a, 0u, 0u); }

float from_bits_f32(const uint bits) { return uintBitsToFloat(bits); }
int from_bits_i32(const uint bits) { return int(bits); }
uvec2 from_bits_i64(const uint low, const uint high) { return uvec2(low, high); }
uint to_bits_f32(const float a) { return floatBitsToUint(a); }
uint to_bits_i32(const int a) { return uint(a); }

uint gather_element(const uint element, const int index, const uint step) { return element + uint(index) * step; }

float load_f32(const uint dtype, const uint access, const uint element) {
  return read_float(dtype, address_of(access), element);
}

int load_i32(const uint dtype, const uint access, const uint element) {
  if (dtype == DTYPE_I32) return int(read_word(address_of(access), element));
  const int bits = int(read_byte(address_of(access), element));
  return dtype == DTYPE_I8 ? (bits << 24) >> 24 : bits;
}

uvec2 load_i64(const uint dtype, const uint access, const uint element) {
  return read_pair(address_of(access), element);
}

uvec4 load4_f32(const uint dtype, const uint access, const uint element) {
  return floatBitsToUint(read_float4(dtype, address_of(access), element));
}

uvec4 widen_bytes(const uint dtype, const uint bytes) {
  const uvec4 high = uvec4(bytes) << uvec4(24u, 16u, 8u, 0u);
  return dtype == DTYPE_I8 ? uvec4(ivec4(high) >> 24) : high >> 24;
}

uvec4 load4_i32(const uint dtype, const uint access, const uint element) {
  if (dtype == DTYPE_I32) return read_quad(address_of(access), element >> 2);
  return widen_bytes(dtype, read_word(address_of(access), element >> 2));
}

// A run is four neighbours of less than a word each, which may start anywhere.
uvec4 load_run_f32(const uint dtype, const uint access, const uint element) {
  const Address base = address_of(access);
  const uvec3 at = element + uvec3(0u, 2u, 3u) >> 1;
  const uvec3 words = uvec3(read_word(base, at.x), read_word(base, at.y), read_word(base, at.z));
  const bool is_odd = (element & 1u) != 0u;
  return floatBitsToUint(widen4(dtype, mix(words.xy, words.xy >> 16 | words.yz << 16, bvec2(is_odd)).xyxy));
}

uvec4 load_run_i32(const uint dtype, const uint access, const uint element) {
  const uint low = read_word(address_of(access), element >> 2), shift = (element & 3u) * 8u;
  return widen_bytes(dtype, low >> shift | read_word(address_of(access), element + 3u >> 2) << 1 << 31u - shift);
}

// What `read_ahead` has loaded for the epilogue.
uvec4 ahead[MOST_LOADS];
void keep_ahead(const uint slot, const uvec4 bits) { ahead[slot] = bits; }
uvec4 kept_ahead(const uint slot) { return ahead[slot]; }

// A store does nothing unless `held` is 0.
uint held_outside(const uint held, const int index, const uint extent) { return held | uint(uint(index) >= extent); }

void store_f32(const uint dtype, const uint access, const uint element, const uint held, const float a) {
  if (held == 0u) write_float(dtype, address_of(access), element, a);
}

void store_i32(const uint dtype, const uint access, const uint element, const uint held, const int a) {
  if (held != 0u) return;
  if (dtype == DTYPE_I32) write_word(address_of(access), element, uint(a));
  else write_byte(address_of(access), element, uint(narrow_i32(a, dtype)));
}

void store_i64(const uint dtype, const uint access, const uint element, const uint held, const uvec2 a) {
  if (held == 0u) write_pair(address_of(access), element, a);
}

void store4_f32(const uint dtype, const uint access, const uint element, const uint held, const uvec4 bits) {
  if (held == 0u) write_float4(dtype, address_of(access), element, uintBitsToFloat(bits));
}

// Only the halves at its ends may share their words, and need atomics.
void store_run_f32(const uint dtype, const uint access, const uint element, const uint held, const uvec4 bits) {
  if (held != 0u) return;
  const Address base = address_of(access);
  const uint low = pack_halves(dtype, uintBitsToFloat(bits.xy)), high = pack_halves(dtype, uintBitsToFloat(bits.zw));
  if ((element & 1u) == 0u) {
    write_word(base, element >> 1, low);
    write_word(base, (element >> 1) + 1u, high);
  } else {
    write_half(base, element, low);
    write_word(base, (element >> 1) + 1u, low >> 16 | high << 16);
    write_half(base, element + 3u, high >> 16);
  }
}

void store4_i32(const uint dtype, const uint access, const uint element, const uint held, const uvec4 bits) {
  if (held != 0u) return;
  const uvec4 bytes = dtype == DTYPE_BOOL ? min(bits, 1u) : bits & 0xffu;
  if (dtype == DTYPE_I32) write_quad(address_of(access), element >> 2, bits);
  else write_word(address_of(access), element >> 2, bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24);
}

uint fault_raised(const uint fault) { return Words(address_of(fault)).at[0]; }

void raise_fault(const uint fault, const int index, const uint extent) {
  if (atomicExchange(Words(address_of(fault)).at[0], 1u) != 0u) return;
  Words(address_of(fault)).at[1] = uint(index);
  Words(address_of(fault)).at[2] = extent;
}

int bound_i32(const int a, const uint extent, const uint fault) {
  if (uint(a) < extent) return a;
  raise_fault(fault, a, extent);
  return 0;
}

int bound_i64(const uvec2 a, const uint extent, const uint fault) {
  const bool fits = int(a.y) == int(a.x) >> 31;
  return bound_i32(fits ? int(a.x) : (int(a.y) >> 31) ^ 0x7fffffff, extent, fault);
}
