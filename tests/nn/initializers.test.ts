import { test } from "node:test";
import { assert } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";

function kernelOf(inputs: number, filters: number, options = {}): gb.Tensor {
  const layer = gb.layers.conv1d({ filters, kernelSize: 2, kernelInitializer: "orthogonal", ...options });
  layer.apply(gb.ones([1, 2, inputs / 2]));
  return layer.weights().kernel.reshape([inputs, filters]);
}

test("an orthogonal kernel has orthonormal columns, or rows if they are fewer, and favours no sign", () => {
  for (const matrix of [kernelOf(40, 7), kernelOf(16, 16), kernelOf(6, 30).transpose()]) {
    assertClose(matrix.transpose().matmul(matrix), flat(gb.eye(matrix.shape[1])), 1e-5);
  }
  gb.seed(1);
  const positive = Array.from({ length: 60 }, () => flat(kernelOf(2, 2))[0]).filter((value) => value > 0).length;
  assert(positive > 15 && positive < 45);
  assertFails(() => kernelOf(2, 2, { biasInitializer: "orthogonal" }), "shape_mismatch", /matrices/);
});
