// Fourier transforms, for `gb.fft` and ONNX. A signal is `[..., samples, parts]`, with one part if it is real and two
// if it is complex.

import { withGradient } from "../autograd/tape.ts";
import { input, mapTo, primitive } from "../graph/dispatch.ts";
import { Formula, position } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { limits } from "../native/table.generated.ts";
import { checkInteger, invalidArgument } from "../tensor/arguments.ts";
import { checkShape, sizeOf } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { padAxis, sliceAxis } from "./axes.ts";
import { div, mul } from "./binary.ts";
import { cast } from "./convert.ts";
import { tensor } from "./create.ts";
import { floatDtype } from "./elementwise.ts";
import { concat } from "./join.ts";
import { onCpu } from "./on_cpu.ts";
import { flip, squeeze, unsqueeze } from "./shape.ts";
import { slidingWindows } from "./unfold.ts";
import { slides } from "./window.ts";

export interface Transform {
  /** The op's name, for errors. */
  readonly name: string;
  /** The signal is cut, or padded with zeros, to this many samples. */
  readonly length: number;
  readonly isInverse: boolean;
  /** The spectrum is that of a real signal, without the half that mirrors the other. */
  readonly isOneSided: boolean;
}

const binsOf = (length: number): number => Math.floor(length / 2) + 1;

/** A bin of one side stands for its mirror image too. */
const shareOfBin = new Formula((length) => {
  return position.eq(0).or(position.mul(2).eq(length)).select(length.to("f32"), length.to("f32").mul(0.5));
});

/** The primitive. A real signal has no axis of parts here. Its gradient is the opposite transform, scaled. */
function transformed(op: string, x: Tensor, length: number, inverse: boolean, real: boolean): Tensor {
  const leading = input(op, x).shape.slice(0, real && !inverse ? -1 : -2);
  const shape = [...leading, ...!real ? [length, 2] : inverse ? [length] : [binsOf(length), 2]];
  const y = primitive(op, "fourier", [x], { rows: sizeOf(leading), length, inverse, real }, shape, "f32");
  modes.exporter?.saw(op, "fourier", [x, length, inverse, real], y);
  const gradient = (g: Tensor): Tensor => {
    const sizes = [new Scalar(length, "i32")];
    const scale = real ? mapTo(op, shareOfBin, sizes, [binsOf(length), 1], "f32", g.device) : length;
    if (inverse) return div(transformed(op, g, length, false, real), scale);
    return transformed(op, mul(g, scale), length, true, real);
  };
  return withGradient(op, y, { of: x, gradient });
}

/** For a length with a large prime factor, a GPU needs up to 80 bytes a sample. This many fit any GPU's allocations. */
const longestOfAnyFactors = 2 ** 23;

/** Runs `body` on the signal as f32: where it is, unless a GPU might lack room for the length. */
export function forTransform(op: string, x: Tensor, length: number, body: (x: Tensor) => Tensor): Tensor {
  let rest = length;
  for (let factor = 2; factor <= limits.gpu_fourier_factor; factor++) while (rest % factor === 0) rest /= factor;
  if (rest > 1 && length > longestOfAnyFactors) return onCpu(op, [x], (x) => [body(x)])[0];
  return tidy(() => cast(body(cast(input(op, x), "f32")), floatDtype(x.dtype)));
}

/** Cuts an axis, counted from the end, or pads it with zeros. */
function fitted(x: Tensor, fromEnd: number, size: number): Tensor {
  const axis = x.shape.length + fromEnd, given = x.shape[axis];
  return given > size ? sliceAxis(x, axis, 0, size) : padAxis(x, axis, 0, size - given);
}

/** From real `[..., samples]` to `[..., bins, 2]`, or back. */
export function realTransform(op: string, x: Tensor, length: number, isInverse: boolean): Tensor {
  checkShape(op, [checkInteger(op, "the length", length, 1), 2]);
  return forTransform(op, x, length, (x) => {
    return transformed(op, isInverse ? fitted(x, -2, binsOf(length)) : fitted(x, -1, length), length, isInverse, true);
  });
}

/** Complex, but for the inverse of a one-sided spectrum, which has one part. */
export function fourierTransform(signal: Tensor, { name, length, isInverse, isOneSided }: Transform): Tensor {
  checkShape(name, [checkInteger(name, "the length", length, 1), 2]);
  const axis = signal.shape.length - 2;
  if (isInverse && isOneSided) return unsqueeze(realTransform(name, fitted(signal, -1, 2), length, true), -1);
  if (!isInverse && signal.shape.at(-1) === 1) {
    const half = realTransform(name, squeeze(signal, -1), length, false);
    if (isOneSided) return half;
    const conjugate = tensor([1, -1], { dtype: half.dtype, device: half.device });
    return concat([half, mul(flip(sliceAxis(half, axis, 1, Math.ceil(length / 2)), axis), conjugate)], axis);
  }
  return forTransform(name, signal, length, (x) => {
    const y = transformed(name, fitted(fitted(x, -2, length), -1, 2), length, isInverse, false);
    return isOneSided ? fitted(y, -2, binsOf(length)) : y;
  });
}

/** From signals `[n, samples, parts]` to the spectra `[n, frames, bins, 2]` of their frames, `hop` samples apart. */
export function frameSpectra(
  signals: Tensor,
  hop: number,
  window: Tensor | undefined,
  transform: Omit<Transform, "isInverse">,
): Tensor {
  const { name, length } = transform, [, samples] = input(name, signals).shape;
  const frames = slidingWindows(name, signals, slides(name, [samples], [length], { stride: hop })[0]);
  modes.exporter?.saw(name, "im2col1d", [signals, { kernelSize: length, stride: hop }], frames);
  return fourierTransform(window ? mul(frames, unsqueeze(window, 1)) : frames, { ...transform, isInverse: false });
}

/** The window whose sample `i` is the sum of `terms[k] * cos(2πki / period)`, as Hann's and Hamming's are. */
export function cosineWindow(size: number, period: number, terms: readonly number[], device: string): Tensor {
  const at = (i: number) => terms.reduce((sum, term, k) => sum + term * Math.cos(2 * Math.PI * k * i / period), 0);
  return tensor(new Float32Array(checkShape("a window", [size])[0]).map((_, i) => at(i)), { device });
}

/** `[bins, bands]`: triangles of height 1 at equal steps of the mel scale, with their corners on whole bins. */
export function melFilters(bands: number, length: number, rate: number, hertz: number[], device: string): Tensor {
  const op = "a mel filter bank", shape = checkShape(op, [binsOf(checkInteger(op, "the length", length, 1)), bands]);
  const binAt = (frequency: number) => Math.floor((length + 1) * frequency / rate);
  if (!(hertz[0] <= hertz[1] && binAt(hertz[0]) >= 0 && binAt(hertz[1]) < shape[0])) {
    throw invalidArgument(op, `${hertz.join(" to ")} Hz is no range within a spectrum sampled at ${rate} Hz`);
  }
  const [low, high] = hertz.map((frequency) => Math.log1p(frequency / 700));
  const corner = (i: number) => binAt(700 * Math.expm1(low + i * (high - low) / (bands + 2)));
  const weights = new Float32Array(sizeOf(shape));
  for (let band = 0; band < bands; band++) {
    const [left, peak, right] = [band, band + 1, band + 2].map(corner);
    for (let bin = left; bin < peak; bin++) weights[bin * bands + band] = (bin - left) / (peak - left);
    for (let bin = peak + 1; bin < right; bin++) weights[bin * bands + band] = (right - bin) / (right - peak);
    weights[peak * bands + band] = 1;
  }
  return tensor(weights, { shape, device });
}
