// Pooling over any number of axes, channels last. A pool is separable, so the kernel for images takes two at a time.

import { composite } from "../graph/composite.ts";
import { checkBoolean, checkOptions } from "../tensor/arguments.ts";
import { isFloat } from "../tensor/dtype.ts";
import { sizeOf } from "../tensor/layout.ts";
import { checkUnmasked } from "../tensor/mask.ts";
import { checkFloatTensor, type Tensor } from "../tensor/tensor.ts";
import { along, placesAlong } from "./axes.ts";
import { add, mul } from "./binary.ts";
import { runOp } from "./call.ts";
import { overSlices, volumeAxes } from "./conv_nd.ts";
import { cast } from "./convert.ts";
import { arange, tensor } from "./create.ts";
import { floatDtype } from "./elementwise.ts";
import { gather } from "./indexing.ts";
import { argMax } from "./order.ts";
import { padOrCrop } from "./pad.ts";
import { type AveragePoolOptions, avgPool2d, maxPool2d, type PoolOptions, poolOptions, poolSlides } from "./pool.ts";
import { reshape, squeeze, transpose, unsqueeze } from "./shape.ts";
import { cellsOf, reachOf, spanOf, unfold } from "./unfold.ts";
import { pointwiseSlide, type Slide, slidesText } from "./window.ts";

/** The kernel refuses a window that holds nothing but padding. */
const isMostlyPadding = (slide: Slide) => Math.max(slide.before, slide.after, ...reachOf(slide)) >= spanOf(slide);
const overhangs = (slide: Slide) => reachOf(slide)[1] > slide.after;

function pool(kind: "max" | "mean", x: Tensor, slides: readonly Slide[], countPadding = true): Tensor {
  if (slides.some(isMostlyPadding)) {
    checkUnmasked("pooling", x);
    const value = kind === "max" ? -Infinity : 0;
    const padded = padOrCrop(isFloat(x.dtype) ? x : cast(x, "f32"), [[0, 0], ...slides.map(reachOf), [0, 0]], {
      value,
    });
    const inside = slides.map((slide, axis) => ({ ...slide, input: padded.shape[axis + 1], before: 0, after: 0 }));
    return cast(pool(kind, padded, inside), x.dtype);
  }
  if (slides.length === 2) {
    const options = {
      poolSize: slides.map(({ kernel }) => kernel),
      stride: slides.map(({ stride }) => stride),
      dilation: slides.map(({ dilation }) => dilation),
      padding: slides.map((slide) => [slide.before, Math.max(slide.after, reachOf(slide)[1])]),
    };
    return kind === "max" ? maxPool2d(x, options) : avgPool2d(x, { ...options, countPadding });
  }
  const [outer, ...inner] = slides;
  const y = inner.length > 0 ? overSlices(x, (each) => pool(kind, each, inner, countPadding)) : x;
  const row = pointwiseSlide(1);
  const pooled = pool(kind, reshape(y, [y.shape[0], 1, outer.input, sizeOf(y.shape, 2)]), [row, outer], countPadding);
  return reshape(pooled, y.shape.with(1, outer.output));
}

export function maxPoolAxes(x: Tensor, slides: readonly Slide[]): Tensor {
  return pool("max", x, slides);
}

/** Where each window's first maximum is, if `x` were flattened channels first. `isColumnMajor` reverses its space. */
export function placesOfMaxima(x: Tensor, slides: readonly Slide[], isColumnMajor: boolean): Tensor {
  const last = x.shape.length - 1, sizes = x.shape.slice(1, last), cells = arange(sizeOf(sizes), { device: x.device });
  const numbered = isColumnMajor ? transpose(reshape(cells, sizes.toReversed())) : reshape(cells, sizes);
  const planes = add(mul(placesAlong(x, 0), x.shape[last]), placesAlong(x, last));
  const places = add(mul(planes, cells.size), unsqueeze(numbered, -1));
  const best = argMax(unfold(cast(x, "f32"), slides, -Infinity), -2, { keepDims: true });
  return squeeze(gather(unfold(places, slides), best, -2), -2);
}

/** For each window along an axis, all its cells over those that count. */
function corrections(slide: Slide, countsPadding: boolean): Float32Array {
  const { input, kernel, before, after } = slide, cells = cellsOf(slide);
  const [first, end] = countsPadding ? [0, before + input + after] : [before, before + input];
  return new Float32Array(slide.output).map((_, i) =>
    kernel / cells.subarray(i * kernel, (i + 1) * kernel).filter((cell) => cell >= first && cell < end).length
  );
}

/** The last window may run past the padding, and those cells never count. */
export function avgPoolAxes(x: Tensor, slides: readonly Slide[], countsPadding: boolean): Tensor {
  const wide = slides.length > 2 ? cast(x, "f32") : x, dtype = floatDtype(x.dtype);
  if (!slides.some(isMostlyPadding) && !(countsPadding && slides.some(overhangs))) {
    return cast(pool("mean", wide, slides, countsPadding), dtype);
  }
  const factors = slides.map((slide, axis) =>
    along(tensor(corrections(slide, countsPadding), { device: x.device }), axis + 1, x.shape.length)
  );
  return cast(factors.reduce((y, factor) => mul(y, factor), pool("mean", wide, slides)), dtype);
}

/** The sum of each window. */
export function sumPoolAxes(x: Tensor, slides: readonly Slide[]): Tensor {
  return mul(pool("mean", x, slides), sizeOf(slides.map(({ kernel }) => kernel)));
}

/** The largest of each window of volumes `[n, depth, height, width, channels]`. Its gradient goes to the first. */
export function maxPool3d(x: Tensor, options: PoolOptions = {}): Tensor {
  return runOp("maxPool3d", arguments, [x, options], (op) => {
    const slides = poolSlides(op, x, volumeAxes, checkOptions(op, options, poolOptions));
    return composite(op, slidesText(slides), [checkFloatTensor(op, x, "the input")], (x) => maxPoolAxes(x, slides));
  });
}

/** The mean of each window of volumes `[n, depth, height, width, channels]`. */
export function avgPool3d(x: Tensor, options: AveragePoolOptions = {}): Tensor {
  return runOp("avgPool3d", arguments, [x, options], (op) => {
    const slides = poolSlides(op, x, volumeAxes, checkOptions(op, options, [...poolOptions, "countPadding"]));
    const countsPadding = checkBoolean(op, "countPadding", options.countPadding ?? options.padding !== "same");
    return composite(op, `${slidesText(slides)} ${countsPadding}`, [x], (x) => avgPoolAxes(x, slides, countsPadding));
  });
}
