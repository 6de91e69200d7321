// Quantised products whose operands lie far outside f16's range, on Vulkan. Prints each error as JSON.

import * as gb from "gabbro";

/** `count` powers of ten from `low` to `high`, as a column. */
function ramp(count: number, low: number, high: number): gb.Tensor {
  return gb.tensor(Array.from({ length: count }, (_, i) => [10 ** (low + (high - low) * i / (count - 1))]));
}

/** The worst NMSE of any row or column, once each element is divided by its own size. */
function worstError(found: gb.Tensor, exact: gb.Tensor, sizes: gb.Tensor): number {
  const [error, energy] = [found.to("cpu").sub(exact), exact].map((y) => y.div(sizes).square());
  return Math.max(...[0, 1].map((axis) => error.sum(axis).div(energy.sum(axis)).max().item()));
}

gb.seed(1);
const [rows, outputs, inputs] = [37, 52, 96], ofRows = ramp(rows, -9, 9), ofOutputs = ramp(outputs, -25, 25);
const ofInputs = gb.tile(ramp(inputs / 32, -25, 25), [1, 32]).reshape([1, inputs]);
const x = gb.randn([rows, inputs]).mul(ofRows), upstream = gb.randn([rows, outputs]).mul(ofRows);
const [byRow, byBlock] = [ofOutputs, ofInputs].map((by) => gb.quantize(gb.randn([outputs, inputs]).mul(by), "mxfp4"));
const product = gb.linear(x.to("vulkan"), byRow.to("vulkan"));
const { pullback } = gb.vjp((x: gb.Tensor) => gb.linear(x, byBlock.to("vulkan")), x.to("vulkan"));
console.log(JSON.stringify({
  product: worstError(product, gb.linear(x, byRow.dequantize()), ofRows.mul(ofOutputs.transpose())),
  gradient: worstError(pullback(upstream.to("vulkan")), upstream.matmul(byBlock.dequantize()), ofRows.mul(ofInputs)),
}));
