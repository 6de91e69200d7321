// Exact products and convolutions of bytes that have zero points, and products of floats with such bytes.

import { isTaped } from "../autograd/tape.ts";
import { type Shape, sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { mul, sub } from "./binary.ts";
import { byteMatrices, type Bytes, byteWindows, hasByteKernels, withoutZero } from "./byte_kernels.ts";
import { checkChannels } from "./conv.ts";
import { cast } from "./convert.ts";
import { ones } from "./create.ts";
import { centered, centeredWeights, matmul, productShape, wholeNumberProduct } from "./matmul.ts";
import { reshape, transpose, unsqueeze } from "./shape.ts";
import { unfold } from "./unfold.ts";
import { pointwiseSlide, type Slide, windowOf } from "./window.ts";

/** Whether it is one number, or has one for each entry of the last axis of `x`. */
export function variesByColumn({ size, shape }: Tensor, x: { shape: Shape }): boolean {
  return size === 1 || (size === shape.at(-1) && size === x.shape.at(-1) && x.shape.length > 1);
}

const asRows = (a: Tensor) => a.shape.length === 1 ? unsqueeze(a, 0) : a;
const asColumns = (b: Tensor) => b.shape.length === 1 ? unsqueeze(b, 1) : b;

/** `matmul`, as i32. A zero point may differ from row to row of `a`, and from column to column of `b`. */
export function byteMatmul(op: string, a: Bytes, b: Bytes): Tensor {
  const shape = productShape(a.values, b.values);
  const isSummedOver = (zero: Tensor, axis: number) => (zero.shape.at(axis) ?? 1) > 1;
  const hasKernel = hasByteKernels(a.values, b.values) && !isSummedOver(a.zero, -1) &&
    !isSummedOver(b.zero, b.values.shape.length === 1 ? -1 : -2);
  if (!hasKernel) return wholeNumberProduct(centered(a), centeredWeights(op, b));
  return reshape(onKernel(op, { ...a, values: asRows(a.values) }, { ...b, values: asColumns(b.values) }), shape);
}

/** A zero point that the kernel does not take is taken off afterwards, times the sums of the other side. */
function onKernel(op: string, a: Bytes, b: Bytes): Tensor {
  const { shape, device } = a.values, k = shape[shape.length - 1];
  const summing = (shape: number[]) => withoutZero(ones(shape, { dtype: "u8", device }));
  if (a.zero.size > 1) {
    return sub(onKernel(op, withoutZero(a.values), b), mul(onKernel(op, summing([1, k]), b), a.zero));
  }
  if (variesByColumn(b.zero, b.values)) return byteMatrices(op, a, b);
  return sub(onKernel(op, a, withoutZero(b.values)), mul(onKernel(op, a, summing([k, 1])), b.zero));
}

/** The f32 `matmul` of floats and one matrix of bytes, whose zero point `variesByColumn`. It is taped. */
export function floatsByBytes(op: string, x: Tensor, weights: Bytes): Tensor {
  if (!hasByteKernels(x) || isTaped([x])) return matmul(cast(x, "f32"), centeredWeights(op, weights));
  return reshape(byteMatrices(op, asRows(x), weights), productShape(x, weights.values));
}

/**
 * The i32 convolution of `[n, ...sizes, in]` with a kernel `[...window, in / groups, out]`. Padding is the zero point.
 * The kernels for floats cannot serve, since their quicker methods round.
 */
export function byteConvolution(op: string, x: Bytes, kernel: Bytes, slides: readonly Slide[], groups: number): Tensor {
  checkChannels(op, x.values, kernel.values, groups);
  const [batch] = x.values.shape, [perGroup, filters] = kernel.values.shape.slice(-2);
  const places = [batch, ...slides.map(({ output }) => output)];
  const hasKernel = hasByteKernels(x.values) && slides.length <= 2 && x.zero.size === 1 &&
    variesByColumn(kernel.zero, kernel.values);
  if (hasKernel) {
    const along = slides.length === 1 ? [pointwiseSlide(1), ...slides] : slides;
    const window = windowOf(batch, along, groups * perGroup, filters, groups);
    return reshape(byteWindows(op, x, kernel, window), [...places, filters]);
  }
  const rows = sizeOf(places), cells = sizeOf(kernel.values.shape.slice(0, -2)), depth = cells * perGroup;
  const patches = transpose(reshape(unfold(centered(x), slides), [rows, cells, groups, perGroup]), [2, 0, 1, 3]);
  const matrices = transpose(reshape(centeredWeights(op, kernel), [depth, groups, filters / groups]), [1, 0, 2]);
  const sums = wholeNumberProduct(reshape(patches, [groups, rows, depth]), matrices);
  return reshape(transpose(sums, [1, 0, 2]), [...places, filters]);
}
