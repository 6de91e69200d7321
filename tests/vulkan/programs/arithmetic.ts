// Arithmetic that has one right answer. Prints as JSON how many results of each kind are wrong.

import * as gb from "gabbro";

gb.setDefaultDevice("vulkan");

function wrong(actual: gb.Tensor, expected: Float32Array): number {
  return actual.data("f32").filter((value, i) => !Object.is(value, expected[i])).length;
}

const whole = Float32Array.from({ length: 4096 }, (_, i) => i + 1);
const x = gb.tensor(whole), y = gb.flip(x, 0);
const halves = Float32Array.from(new Float16Array(Uint16Array.from({ length: 2 ** 16 }, (_, bits) => bits).buffer));
console.log(JSON.stringify({
  quotients: [2 ** -80, 1, 2 ** 100].map((scale) => wrong(x.mul(y).mul(scale).div(y.mul(scale)), whole)),
  roots: wrong(gb.sqrt(x.mul(x)), whole),
  halves: wrong(gb.tensor(halves).cast("f16").cast("f32"), halves),
}));
