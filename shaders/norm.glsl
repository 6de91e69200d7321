// The arithmetic of a norm, which has the same bits in rows.comp and at the start of matvec.comp.

precise vec4 add_squares(const vec4 sum, const vec4 x) { return fma(x, x, sum); }

precise float sum_of_lanes(const vec4 lanes) { return (lanes.x + lanes.y) + (lanes.z + lanes.w); }

// What multiplies a row, given the sum of its squares and 1 over their count.
float norm_factor(const float squares, const float share, const float epsilon) {
  return div_f32(1.0, sqrt_f32(add_f32(mul_f32(squares, share), epsilon)));
}
