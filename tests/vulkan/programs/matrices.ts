// Small f16 work with its gradients, on the CPU and on Vulkan. Prints each error as JSON.

import * as gb from "gabbro";

function worstError(run: (...xs: gb.Tensor[]) => gb.Tensor, ...shapes: number[][]): number {
  const inputs = shapes.map((shape) => gb.randn(shape, { dtype: "f16" }));
  const [expected, actual] = ["cpu", "vulkan"].map((device) => {
    const parameters = inputs.map((x) => gb.param(x, { device }));
    gb.seed(2);
    const loss = gb.withGradTape(() => run(...parameters).cast("f32").square().sum());
    return [...gb.backward(loss).values()].map((gradient) => gradient.cast("f32").to("cpu"));
  });
  return Math.max(...expected.map((x, i) => x.sub(actual[i]).square().sum().div(x.square().sum()).item()));
}

gb.seed(1);
const [queries, keys] = [[1, 2, 37, 8], [1, 2, 45, 8]];
console.log(JSON.stringify({
  matmul: worstError(gb.matmul, [40, 72], [72, 21]),
  experts: worstError(
    (x, experts) => gb.expertMatmul(x, experts, Array.from({ length: 41 }, (_, i) => [i % 7 ? 2 : 0, 3])),
    [41, 24],
    [4, 24, 21],
  ),
  attention: worstError((q, k, v) => gb.attention(q, k, v, { causal: true }), queries, keys, keys),
  // Long enough that the scores' gradients are stored, in two rounds, and that the streams are split.
  stored: worstError(
    (q, k, v) => gb.attention(q, k, v, { causal: true, lengths: [250, 141], softcap: 3, dropout: 0.25 }),
    [2, 2, 245, 16],
    [2, 1, 250, 16],
    [2, 1, 250, 8],
  ),
}));
