// Single kernels.

import * as gb from "gabbro";
import type { Workload } from "./workload.ts";

/** `transposed` names the operand that is stored as its transpose, as one is in each gradient of a product. */
export function matmul(m: number, k = m, n = m, dtype: gb.FloatDtype = "f32", transposed?: "a" | "b"): Workload {
  const sizes = m === k && k === n ? m : `${m}x${k}x${n}`;
  return {
    name: `matmul ${sizes}${dtype === "f32" ? "" : ` ${dtype}`}${transposed ? `, ${transposed} transposed` : ""}`,
    kind: "matmul",
    settings: { dtype, transposed: transposed ?? "" },
    gpuOnly: dtype === "f16" || m * k * n > 4096 ** 3,
    flops: 2 * m * k * n,
    tensors: () => ({
      a: gb.randn(transposed === "a" ? [k, m] : [m, k], { dtype }),
      b: gb.randn(transposed === "b" ? [n, k] : [k, n], { dtype }),
    }),
    build(t) {
      const a = transposed === "a" ? t.a.transpose() : t.a, b = transposed === "b" ? t.b.transpose() : t.b;
      return () => gb.matmul(a, b);
    },
  };
}

export function multiply(millions: number): Workload {
  const size = millions * 2 ** 20;
  return {
    name: `multiply ${millions}M`,
    kind: "multiply",
    settings: {},
    bytes: 3 * 4 * size,
    tensors: () => ({ a: gb.randn([size]), b: gb.randn([size]) }),
    build: ({ a, b }) => () => gb.mul(a, b),
  };
}

export function conv(batch: number, side: number, inputs: number, outputs: number): Workload {
  return {
    name: `conv 3x3 ${batch}x${side}x${side} ${inputs}-${outputs}`,
    kind: "conv",
    settings: {},
    flops: 2 * batch * side * side * 9 * inputs * outputs,
    tensors: () => ({ x: gb.randn([batch, side, side, inputs]), kernel: gb.randn([3, 3, inputs, outputs]) }),
    build: ({ x, kernel }) => () => gb.conv2d(x, kernel, { padding: 1 }),
  };
}
