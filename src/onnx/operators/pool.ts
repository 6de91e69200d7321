import * as ops from "../../ops/mod.ts";
import type { Slide } from "../../ops/window.ts";
import { sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, int, ints } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";
import { along, axesOf, channelsFirst, channelsLast } from "./layout.ts";
import { reduceOver } from "./reduce.ts";
import { asImages, cellsOf, reachOf, slidesOf, spanOf, windowAttributes, windowOptions, windowsOf } from "./window.ts";

const poolAttributes = { ...windowAttributes, kernel_shape: ints(), ceil_mode: flag(false) };

function poolSlides(call: Call, given: AttributesOf<typeof poolAttributes>): Slide[] {
  return slidesOf(call, given.kernel_shape, given, given.ceil_mode && given.auto_pad !== "VALID");
}

/** By the kernel where there is one, and else by reducing the windows. */
function pool(x: Tensor, slides: readonly Slide[], kind: "max" | "mean"): Tensor {
  if (slides.length > 2 || slides.some((slide) => Math.max(...reachOf(slide)) >= spanOf(slide))) {
    const windows = windowsOf(ops.cast(x, "f32"), slides, kind === "max" ? -Infinity : 0);
    return ops.cast(ops[kind](windows, -2), x.dtype);
  }
  return asImages(x, slides, (images, along) => {
    const options = { ...windowOptions(along), poolSize: along.map(({ kernel }) => kernel) };
    return kind === "max" ? ops.maxPool2d(images, options) : ops.avgPool2d(images, options);
  });
}

/** Each maximum's place in the flattened input. `isColumnMajor` reverses the spatial axes. */
function maxIndices(x: Tensor, slides: readonly Slide[], isColumnMajor: boolean): Tensor {
  const { shape, device } = x, sizes = shape.slice(2), area = sizeOf(sizes);
  const cells = ops.arange(area, { device });
  const numbered = isColumnMajor ? cells.reshape(sizes.toReversed()).transpose() : cells.reshape(sizes);
  const planes = ops.arange(shape[0] * shape[1], { device }).mul(area).reshape([
    ...shape.slice(0, 2),
    ...sizes.map(() => 1),
  ]);
  const best = ops.argMax(windowsOf(channelsLast(ops.cast(x, "f32")), slides, -Infinity), -2, { keepDims: true });
  const places = ops.gather(windowsOf(channelsLast(planes.add(numbered)), slides), best, -2);
  return channelsFirst(ops.cast(ops.squeeze(places, -2), "i64"));
}

/** For each window along an axis, all its cells over those that count. */
function corrections(slide: Slide, countsPadding: boolean): Float32Array<ArrayBuffer> {
  const { input, kernel, before, after } = slide, cells = cellsOf(slide);
  const [first, end] = countsPadding ? [0, before + input + after] : [before, before + input];
  return new Float32Array(slide.output).map((_, i) => {
    return kernel / cells.subarray(i * kernel, (i + 1) * kernel).filter((cell) => cell >= first && cell < end).length;
  });
}

function globally(call: Call, reduce: (x: Tensor, axes: number[]) => Tensor): Tensor {
  return reduceOver(call.input(0), axesOf(call.value(0)).slice(2), reduce);
}

const powers = (x: Tensor, p: number) => ops.pow(ops.abs(ops.cast(x, "f32")), p);

export const pools: Operators = {
  MaxPool: operator({ ...poolAttributes, storage_order: flag(false) }, (call, given) => {
    const x = call.input(0), slides = poolSlides(call, given);
    const indices = call.wants(1) ? maxIndices(x, slides, given.storage_order) : undefined;
    return [channelsFirst(pool(channelsLast(x), slides, "max")), indices];
  }),
  AveragePool: operator({ ...poolAttributes, count_include_pad: flag(false) }, (call, given) => {
    const x = channelsLast(call.input(0)), slides = poolSlides(call, given);
    const means = slides.reduce((y, slide, axis) => {
      const factors = corrections(slide, given.count_include_pad);
      if (factors.every((factor) => factor === 1)) return y;
      return y.mul(along(call.constant([slide.output], "f32", factors), axis + 1, x.shape.length));
    }, pool(x, slides, "mean"));
    return channelsFirst(ops.cast(means, x.dtype));
  }),
  LpPool: operator({ ...poolAttributes, p: int(2) }, (call, given) => {
    const x = channelsLast(call.input(0));
    const sums = pool(powers(x, given.p), poolSlides(call, given), "mean").mul(sizeOf(given.kernel_shape));
    return channelsFirst(ops.cast(ops.pow(sums, 1 / given.p), x.dtype));
  }),
  GlobalAveragePool: operator({}, (call) => globally(call, (x, axes) => ops.mean(x, axes, { keepDims: true }))),
  GlobalMaxPool: operator({}, (call) => globally(call, (x, axes) => ops.max(x, axes, { keepDims: true }))),
  GlobalLpPool: operator({ p: int(2) }, (call, { p }) => {
    return globally(call, (x, axes) => ops.pow(ops.sum(powers(x, p), axes, { keepDims: true }), 1 / p));
  }),
};
