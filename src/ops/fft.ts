// The public Fourier transforms, `gb.fft`. A complex tensor has a last axis of 2: the real part, then the imaginary.

import { composite } from "../graph/composite.ts";
import { input } from "../graph/dispatch.ts";
import { checkBoolean, checkInteger, checkOptions, shapeMismatch, shown } from "../tensor/arguments.ts";
import { checkAxis, sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { padAxis } from "./axes.ts";
import { runOp } from "./call.ts";
import { to } from "./convert.ts";
import { tensorLike } from "./create.ts";
import { forTransform, frameSpectra, realTransform } from "./fourier.ts";
import { pad } from "./pad.ts";
import { reshape, swapAxes } from "./shape.ts";
import type { Values } from "./values.ts";

/**
 * The spectrum of real signals along the last axis: from `[..., n]` to `[..., floor(n / 2) + 1, 2]`.
 *
 * @example
 * ```ts
 * gb.fft.rfft(gb.tensor([1, 0, -1, 0])); // [[0, 0], [2, 0], [0, 0]]
 * ```
 */
export function rfft(x: Tensor): Tensor {
  return runOp("fft.rfft", arguments, [x], (op) => {
    const { shape } = input(op, x);
    return realTransform(op, x, shape[checkAxis(op, -1, shape)], false);
  });
}

/** The inverse of {@linkcode rfft}: from `[..., bins, 2]` to `[..., n]`. `n` is `2 * (bins - 1)` unless given. */
export function irfft(x: Tensor, n?: number): Tensor {
  return runOp("fft.irfft", arguments, [x, n], (op) => {
    const { shape } = input(op, x), [bins, parts] = shape.slice(-2);
    if (parts !== 2) throw shapeMismatch(op, `a spectrum has shape [..., bins, 2], not ${shown(shape)}`);
    return realTransform(op, x, n ?? 2 * (bins - 1), true);
  });
}

/** Options of {@linkcode stft}. */
export interface StftOptions {
  /** The samples in each frame. */
  size: number;
  /** The samples from one frame to the next; a quarter of the size unless given. */
  hop?: number;
  /** Multiplies each frame. One shorter than the size is padded with zeros on both sides. */
  window?: Tensor | Values;
  /** Pads the signal with its mirror image, so that frame `t` is centred on sample `t * hop`. True unless given. */
  center?: boolean;
}

/**
 * The spectra of overlapping frames, as PyTorch's `stft`: from `[..., samples]` to `[..., bins, frames, 2]`.
 *
 * @example
 * ```ts
 * gb.fft.stft(gb.randn([1600]), { size: 400, hop: 160 }); // shape [201, 11, 2]
 * ```
 */
export function stft(x: Tensor, options: StftOptions): Tensor {
  return runOp("fft.stft", arguments, [x, options], (name) => {
    const last = checkAxis(name, -1, input(name, x).shape), leading = x.shape.slice(0, last);
    const size = checkInteger(name, "size", checkOptions(name, options, ["size", "hop", "window", "center"]).size, 1);
    const hop = checkInteger(name, "hop", options.hop ?? Math.max(1, Math.floor(size / 4)), 1);
    const margin = checkBoolean(name, "center", options.center ?? true) ? Math.floor(size / 2) : 0;
    return forTransform(name, x, size, (samples) => {
      const { window } = options;
      const given = window === undefined ? undefined : to(tensorLike(name, window, samples), samples.device);
      if (given && (given.shape.length !== 1 || given.size > size)) {
        throw shapeMismatch(name, `the window must be a vector of at most ${size} samples, not ${shown(given.shape)}`);
      }
      const inputs = given ? [samples, input(name, given)] : [samples];
      const frames = composite(name, `${size} ${hop} ${margin}`, inputs, (samples, given) => {
        const spare = size - (given?.size ?? 0), window = given && padAxis(given, 0, spare >> 1, spare - (spare >> 1));
        const signals = reshape(samples, [sizeOf(leading), samples.shape[last], 1]);
        const padded = pad(signals, [[0, 0], [margin, margin], [0, 0]], { mode: "reflect" });
        return frameSpectra(padded, hop, window, { name, length: size, isOneSided: true });
      });
      const spectra = swapAxes(frames, 1, 2);
      return reshape(spectra, [...leading, ...spectra.shape.slice(1)]);
    });
  });
}
