import * as gb from "../../ops/mod.ts";
import type { QuantizedFormat } from "../../tensor/quantized.ts";
import { type Case, forward, integers, normal, withBackward } from "../case.ts";

/** `rows` times weights `[outputs, inputs]`, with an epilogue, and the gradient of the rows. */
export function linearCase(name: string, rows: number, outputs: number, inputs: number, format: QuantizedFormat): Case {
  return withBackward(
    `mul_mat_${name}_${format}_quantized`,
    [normal([rows, inputs]), normal([outputs, inputs]), normal([outputs])],
    (x, w, bias) => gb.linear(x, gb.quantize(w, format), bias).mul(0.5),
  );
}

export const quantizedCases: readonly Case[] = [
  forward("dequantize", [normal([5, 256])], (w) => gb.quantize(w, "q5_k").dequantize({ dtype: "f32" })),
  forward("get_rows_of_blocks", [normal([9, 96]), integers([2, 7], -9, 9)], (w, ids) => {
    return gb.take(gb.quantize(w, "mxfp4"), ids).cast("f32").add(1);
  }),
  linearCase("vec", 1, 67, 768, "q4_k"),
  linearCase("few", 3, 45, 160, "q8_0"),
  linearCase("batch", 19, 131, 288, "q5_0"),
  linearCase("many", 70, 83, 512, "q6_k"),
  forward("mul_mat_heavy_tails_quantized", [normal([70, 512]), normal([83, 512])], (x, w) => {
    return gb.linear(x.square().mul(x), gb.quantize(w, "q6_k"));
  }),
  withBackward(
    "mul_mat_id_quantized",
    [normal([41, 64]), normal([5, 19, 64]), integers([41, 2], 0, 5)],
    (x, experts, ids) => gb.expertMatmul(x, gb.quantize(experts, "q4_0"), ids),
  ),
  forward(
    "mul_mat_id_vec_quantized",
    [normal([1, 2, 96]), normal([5, 19, 96]), integers([1, 2], 0, 5)],
    (x, experts, ids) => gb.expertMatmul(x, gb.quantize(experts, "iq4_nl"), ids),
  ),
];
