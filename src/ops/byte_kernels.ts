// The CPU's kernels for products of bytes. Other devices compose the same results from products of floats.

import { input, primitive } from "../graph/dispatch.ts";
import { operand } from "../graph/node.ts";
import { broadcastShapes, sizeOf } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { cast } from "./convert.ts";
import { zeros } from "./create.ts";
import { broadcastTo, withShape } from "./shape.ts";
import { pointwiseSlide, type Window, windowOf } from "./window.ts";

/** An i8 or u8 tensor whose elements stand for their differences from a zero point, which broadcasts against it. */
export interface Bytes {
  readonly values: Tensor;
  readonly zero: Tensor;
}

export function withoutZero(values: Tensor): Bytes {
  return { values, zero: zeros([], { dtype: values.dtype, device: values.device }) };
}

/** Masks are followed, and graphs exported, only through public ops. */
export function hasByteKernels(...tensors: readonly Tensor[]): boolean {
  return !modes.exporter && tensors.every((x) => x.device === "cpu" && !x.masks);
}

/**
 * Images, with one zero point, by weights that reshape to `[entries, ...kernel]`, with one or one for each filter.
 * The weights are read where they lie, so a transposed view costs no copy.
 */
export function byteWindows(op: string, x: Bytes | Tensor, weights: Bytes, window: Window, entries = 1): Tensor {
  const { batch, outH, outW, outChannels, kernelH, kernelW, inChannels, groups } = window;
  const kernel = withShape(op, weights.values, [entries, kernelH, kernelW, inChannels / groups, outChannels]);
  const zeroOf = ({ values, zero }: Bytes) => cast(zero, values.dtype);
  const operands = "values" in x ? [x.values, kernel, zeroOf(weights), zeroOf(x)] : [x, kernel, zeroOf(weights)];
  const views = operands.map((each) => operand(input(op, each)));
  return primitive(op, "byte_product", views, window, [batch, outH, outW, outChannels], "values" in x ? "i32" : "f32");
}

/** Stacks of matrices, with zero points as for `byteWindows`. Floats on the left need one matrix on the right. */
export function byteMatrices(op: string, a: Bytes | Tensor, b: Bytes): Tensor {
  const left = "values" in a ? a.values : a, [m, k] = left.shape.slice(-2), n = b.values.shape.at(-1) as number;
  const batch = broadcastShapes(op, left.shape.slice(0, -2), b.values.shape.slice(0, -2));
  const isShared = sizeOf(b.values.shape.slice(0, -2)) === 1, entries = isShared ? 1 : sizeOf(batch);
  const rows = isShared ? sizeOf(batch) * m : m;
  const window = windowOf(entries, [pointwiseSlide(1), pointwiseSlide(rows)], k, n, 1);
  const x = "values" in a ? { ...a, values: broadcastTo(left, [...batch, m, k]) } : a;
  const weights = isShared ? b : { ...b, values: broadcastTo(b.values, [...batch, k, n]) };
  return withShape(op, byteWindows(op, x, weights, window, entries), [...batch, m, n]);
}
