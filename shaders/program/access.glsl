// Strided accesses, which stand in the `table` that ends the kernel's parameters.
//
// An access is a row (address, start, outermost stride), then a row for each other axis from the
// innermost out: its size as a Divisor, with its stride in the spare word.

#ifndef ADDRESS_OF
#define ADDRESS_OF(access) table[access].xy
#endif

Address address_of(const uint access) { return ADDRESS_OF(access); }

// A cursor is (what is left of the position, the element so far).
uvec2 open_cursor(const uint access, const uint position) { return uvec2(position, table[access].z); }

uvec2 cross_axis(const uint axis, const uvec2 cursor) {
  const uint rest = quotient(cursor.x, table[axis]);
  return uvec2(rest, cursor.y + (cursor.x - rest * table[axis].x) * table[axis].w);
}

uint close_cursor(const uint access, const uvec2 cursor) { return cursor.y + cursor.x * table[access].w; }

// The element `lane` places on along the axis of a row.
uint lane_element(const uint axis, const uint element, const uint lane) { return element + lane * table[axis].w; }

uint element_of(const uint access, const uint rank, const uint position) {
  uvec2 cursor = open_cursor(access, position);
  [[unroll]] for (uint axis = 1u; axis < rank; axis++) cursor = cross_axis(access + axis, cursor);
  return close_cursor(access, cursor);
}
