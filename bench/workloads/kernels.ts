// Single kernels.

import * as gb from "gabbro";
import type { Workload } from "./workload.ts";

export function matmul(m: number, k = m, n = m, dtype: gb.FloatDtype = "f32"): Workload {
  return {
    name: `matmul ${m === k && k === n ? m : `${m}x${k}x${n}`}${dtype === "f32" ? "" : ` ${dtype}`}`,
    kind: "matmul",
    settings: { dtype },
    gpuOnly: dtype !== "f32",
    flops: 2 * m * k * n,
    tensors: () => ({ a: gb.randn([m, k], { dtype }), b: gb.randn([k, n], { dtype }) }),
    build: ({ a, b }) => () => gb.matmul(a, b),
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
