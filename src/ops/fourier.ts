// Fourier transforms as matrix products. A signal is `[..., samples, parts]`, with one part if it is real and two if
// it is complex. A short transform is one product with a table, and a long one is split by a factor of its length.

import { checkInteger } from "../tensor/arguments.ts";
import { checkShape, sizeOf } from "../tensor/layout.ts";
import { checkUnmasked } from "../tensor/mask.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { padAxis, sliceAxis } from "./axes.ts";
import { add, div, mul, sub, where } from "./binary.ts";
import { cast } from "./convert.ts";
import { tensor } from "./create.ts";
import { floatDtype } from "./elementwise.ts";
import { concat, split } from "./join.ts";
import { matmul } from "./matmul.ts";
import { reshape, swapAxes, unsqueeze } from "./shape.ts";
import { unfold } from "./unfold.ts";
import { slides } from "./window.ts";

const longestUnsplit = 1024;

export interface Transform {
  /** The op's name, for errors. */
  readonly name: string;
  /** The signal is cut, or padded with zeros, to this many samples. */
  readonly length: number;
  readonly isInverse: boolean;
  /** The spectrum is that of a real signal, without the half that mirrors the other. */
  readonly isOneSided: boolean;
}

/** The cosine and sine of each `length`-th of a turn, in the direction of `sign`. */
function rootsOfUnity(length: number, sign: number): Float64Array[] {
  const turns = new Float64Array(length).map((_, i) => 2 * Math.PI * i / length);
  const exact = (value: number) => Math.abs(value) < 1e-15 ? 0 : value;
  return [turns.map((angle) => exact(Math.cos(angle))), turns.map((angle) => exact(sign * Math.sin(angle)))];
}

/** The product of a signal and a complex one that broadcasts against it. */
function complexProduct(x: Tensor, factors: Tensor): Tensor {
  if (x.shape.at(-1) === 1) return mul(x, factors);
  const [real, imaginary] = split(x, [1, 1], -1), [cos, sin] = split(factors, [1, 1], -1);
  return concat([sub(mul(real, cos), mul(imaginary, sin)), add(mul(real, sin), mul(imaginary, cos))], -1);
}

/** `[count, 2]`: the root that `turnAt` picks for each place. */
function pickRoots(roots: Float64Array[], count: number, turnAt: (place: number) => number, device: string): Tensor {
  const parts = new Float32Array(2 * count).map((_, i) => roots[i % 2][turnAt(i >> 1)]);
  return tensor(parts, { shape: [count, 2], device });
}

/** Bluestein's method for a length with no factors: a convolution with a chirp, by transforms of a power of two. */
function transformByChirp(x: Tensor, length: number, sign: number, bins: number): Tensor {
  const size = 2 ** Math.ceil(Math.log2(2 * length - 1)), { device } = x;
  const squareAt = (place: number) => Number(BigInt(place) ** 2n % BigInt(2 * length));
  const chirp = pickRoots(rootsOfUnity(2 * length, sign), length, squareAt, device);
  const kernel = pickRoots(rootsOfUnity(2 * length, -sign), size, (i) => squareAt(Math.min(i, size - i)), device);
  const spectra = transformRows(complexProduct(x, sliceAxis(chirp, 0, 0, x.shape[1])), size, -1);
  const filtered = complexProduct(spectra, div(transformRows(unsqueeze(kernel, 0), size, -1), size));
  return complexProduct(transformRows(filtered, size, 1, bins), sliceAxis(chirp, 0, 0, bins));
}

/** From `[rows, samples, parts]` to the first `bins` of `[rows, length, 2]`, without scaling. */
function transformRows(x: Tensor, length: number, sign: number, bins = length): Tensor {
  const [rows, samples, parts] = x.shape, { device } = x, [cos, sin] = rootsOfUnity(length, sign);
  let first = Math.floor(Math.sqrt(length));
  while (length % first !== 0) first--;
  if (length <= longestUnsplit) {
    const table = new Float32Array(samples * parts * bins * 2);
    for (let row = 0, at = 0; row < samples * parts; row++) {
      for (let bin = 0; bin < bins; bin++, at += 2) {
        const turn = Math.floor(row / parts) * bin % length, isImaginary = row % parts === 1;
        table[at] = isImaginary ? -sin[turn] : cos[turn];
        table[at + 1] = isImaginary ? cos[turn] : sin[turn];
      }
    }
    const matrix = tensor(table, { shape: [samples * parts, bins * 2], device });
    return reshape(matmul(reshape(x, [rows, samples * parts]), matrix), [rows, bins, 2]);
  }

  if (first === 1) return transformByChirp(x, length, sign, bins);

  // Cooley and Tukey: transform the columns of a matrix of the samples, turn each result, and transform the rows.
  const second = length / first;
  const transformSecondAxis = (matrices: Tensor) => {
    const [, size, others, width] = matrices.shape;
    const lines = reshape(swapAxes(matrices, 1, 2), [rows * others, size, width]);
    return reshape(transformRows(lines, size, sign), [rows, others, size, 2]);
  };
  const columns = transformSecondAxis(reshape(padAxis(x, 1, 0, length - samples), [rows, first, second, parts]));
  const turns = pickRoots([cos, sin], length, (i) => Math.floor(i / first) * (i % first), device);
  const turned = complexProduct(columns, reshape(turns, [second, first, 2]));
  return sliceAxis(reshape(swapAxes(transformSecondAxis(turned), 1, 2), [rows, length, 2]), 1, 0, bins);
}

/** Complex, but for the inverse of a one-sided spectrum, which has one part. */
export function fourierTransform(signal: Tensor, { name, length, isInverse, isOneSided }: Transform): Tensor {
  checkShape(name, [checkInteger(name, "the length", length, 1), 2]);
  checkUnmasked(name, signal);
  const half = Math.floor(length / 2) + 1, leading = signal.shape.slice(0, -2), { device } = signal;
  const rows = reshape(cast(signal, "f32"), [sizeOf(leading), ...signal.shape.slice(-2)]);
  const x = sliceAxis(rows, 1, 0, isInverse && isOneSided ? half : length);
  const hasMirror = (bin: number) => bin > 0 && 2 * bin !== length;
  let y: Tensor;
  if (isInverse) {
    // One side stands for its mirror image too.
    const weights = new Float32Array(x.shape[1]).map((_, bin) => (isOneSided && hasMirror(bin) ? 2 : 1) / length);
    y = transformRows(mul(x, unsqueeze(tensor(weights, { device }), 1)), length, 1);
    if (isOneSided) y = sliceAxis(y, 2, 0, 1);
  } else {
    y = transformRows(x, length, -1, isOneSided ? half : length);
    // Such a bin of a real signal is real. Noise there, or even -0, would turn its angle from π to -π.
    const keeps = new Uint8Array(2 * y.shape[1]).map((_, i) => Number(i % 2 === 0 || hasMirror(i >> 1)));
    if (x.shape[2] === 1) y = where(tensor(keeps, { shape: y.shape.slice(1), device }), y, 0);
  }
  return reshape(cast(y, floatDtype(signal.dtype)), [...leading, ...y.shape.slice(1)]);
}

/** From signals `[n, samples, parts]` to the spectra `[n, frames, bins, 2]` of their frames, `hop` samples apart. */
export function frameSpectra(
  signals: Tensor,
  hop: number,
  window: Tensor | undefined,
  transform: Omit<Transform, "isInverse">,
): Tensor {
  const frames = unfold(signals, slides(transform.name, [signals.shape[1]], [transform.length], { stride: hop }));
  return fourierTransform(window ? mul(frames, unsqueeze(window, 1)) : frames, { ...transform, isInverse: false });
}

/** The window whose sample `i` is the sum of `terms[k] * cos(2πki / period)`, as Hann's and Hamming's are. */
export function cosineWindow(size: number, period: number, terms: readonly number[], device: string): Tensor {
  const at = (i: number) => terms.reduce((sum, term, k) => sum + term * Math.cos(2 * Math.PI * k * i / period), 0);
  return tensor(new Float32Array(checkShape("a window", [size])[0]).map((_, i) => at(i)), { device });
}
