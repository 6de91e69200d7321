// The CPU runs some sequences of fused instructions as one. Each must still be the arithmetic that was written.

import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { flat } from "../support/close.ts";

const edges = [NaN, Infinity, -Infinity, 2 ** 31, -(2 ** 31), 3e9, -3e9, 0.5, 1.5, 2.5, -0.5, 250.5, 255, 256, -129];
const numbers = [...edges, ...Array.from({ length: 21 * 50 - edges.length }, (_, i) => (i * 37 % 1201) / 2 - 300)];

const halfToEven = (x: number) => Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x);
const saturated = (x: number) => Number.isNaN(x) ? 0 : Math.min(Math.max(x, -(2 ** 31)), 2 ** 31 - 1);

test("rounding, saturating, narrowing and scaling are exact, whichever of their steps are also results", () => {
  const x = gb.tensor(numbers, { device: "cpu" }).reshape([21, 50]);
  for (const dtype of ["u8", "i8"] as const) {
    const steps: [(x: gb.Tensor) => gb.Tensor, (x: number) => number][] = [
      [(x) => x.round(), halfToEven],
      [(x) => x.add(3), (x) => Math.fround(x + 3)],
      [(x) => x.cast("i32"), saturated],
      [(x) => x.clamp(-7, 300), (x) => Math.min(Math.max(x, -7), 300)],
      [(x) => x.cast(dtype), (x) => dtype === "u8" ? x & 255 : x << 24 >> 24],
      [(x) => x.cast("i32").sub(5), (x) => x - 5],
      [(x) => x.cast("f32"), (x) => x],
      [(x) => x.mul(0.25), (x) => x / 4],
    ];
    const between = (start: number, end: number, x: gb.Tensor) => steps.slice(start, end).reduce((y, [op]) => op(y), x);
    const expected = (end: number) => numbers.map((x) => steps.slice(0, end).reduce((y, [, op]) => op(y), x) + 0);
    using fused = gb.jit((x: gb.Tensor, kept: number) => {
      const middle = between(0, kept, x);
      return [middle, between(kept, steps.length, middle)];
    });
    for (let kept = 1; kept <= steps.length; kept++) {
      const results = fused(x, kept).map((y) => flat(y).map((each) => each + 0));
      assertEquals(results, [expected(kept), expected(steps.length)], `${dtype}, with step ${kept}`);
    }
  }
});
