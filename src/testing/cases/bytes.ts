import { byteConvolution, byteMatmul, floatsByBytes } from "../../ops/byte_products.ts";
import * as gb from "../../ops/mod.ts";
import { slides } from "../../ops/window.ts";
import type { Shape } from "../../tensor/layout.ts";
import { type Case, forward, type Input, integers, normal } from "../case.ts";

const signed = (shape: Shape): Input => integers(shape, -128, 128, "i8");
const unsigned = (shape: Shape): Input => integers(shape, 0, 256, "u8");

function conv(name: string, images: Shape, kernel: Shape, groups: number): Case {
  const inputs = [unsigned(images), unsigned([]), signed(kernel), signed([kernel[3]])];
  const along = slides(name, images.slice(1, 3), kernel.slice(0, 2), { stride: [2, 1], padding: 1 });
  return forward(name, inputs, (x, xZero, w, wZero) => {
    return byteConvolution(name, { values: x, zero: xZero }, { values: w, zero: wZero }, along, groups);
  });
}

export const byteCases: readonly Case[] = [
  forward(
    "mul_mat_bytes",
    [signed([2, 7, 301]), signed([7, 1]), unsigned([301, 19]), unsigned([19])],
    (a, aZero, b, bZero) => byteMatmul("matmul", { values: a, zero: aZero }, { values: b, zero: bZero }),
  ),
  forward("mul_mat_floats_by_bytes", [normal([5, 67]), signed([21, 67]), signed([21])], (x, w, zero) => {
    return floatsByBytes("matmul", x, { values: w.transpose(), zero });
  }),
  conv("conv_2d_bytes_groups", [2, 7, 6, 12], [3, 3, 3, 8], 4),
  conv("conv_2d_bytes_depthwise", [1, 7, 6, 19], [3, 3, 1, 19], 19),
  forward("pool_2d_bytes", [signed([2, 7, 6, 19])], (x) => gb.maxPool2d(x, { poolSize: 3, stride: 2, padding: 1 })),
];
