// Ops that slide a window over images, or sample them. ONNX has the channels first.

import type * as ops from "../../../ops/mod.ts";
import { spanOf } from "../../../ops/unfold.ts";
import { perAxis, type Slide, slides, transposedSlides } from "../../../ops/window.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { list, scalar } from "../builder.ts";
import type { Attributes, Value } from "../graph.ts";
import type { Emitter, Rules } from "./rule.ts";

const spaceOf = ({ shape }: Tensor) => shape.slice(1, -1);
const planesOf = (g: Emitter, x: Tensor): Value => g.channelsFirst(g.value(x, "f32"), x.shape.length);

/** From `[...window, a, b]` to `[b, a, ...window]`. */
function kernelFirst(g: Emitter, kernel: Tensor): Value {
  const rank = kernel.shape.length, window = Array.from({ length: rank - 2 }, (_, axis) => axis);
  return g.cast(g.transpose(g.value(kernel), [rank - 1, rank - 2, ...window]), "f32");
}

function geometry(along: readonly Slide[]): Attributes {
  const [kernel_shape, strides, dilations] = (["kernel", "stride", "dilation"] as const)
    .map((field) => along.map((slide) => slide[field]));
  return { kernel_shape, strides, ...dilations.some((each) => each > 1) && { dilations } };
}

const padsOf = (
  along: readonly Slide[],
): number[] => [...along.map(({ before }) => before), ...along.map(({ after }) => after)];

/** The padding of `"same"` depends on the size of the input wherever a window that spans cells takes strides. */
function followsSize(along: readonly Slide[], padding: ops.Padding | undefined): boolean {
  return padding === "same" && along.some((slide) => slide.stride > 1 && spanOf(slide) > 1);
}

/** The attribute that says the padding at every size, if there is one that runtimes take. */
function paddingAttribute(along: readonly Slide[], padding: ops.Padding | undefined, isPool: boolean) {
  if (followsSize(along, padding)) {
    const isUsual = along.every(({ kernel, stride, dilation }) => dilation === 1 && kernel >= stride);
    return isUsual ? { auto_pad: "SAME_UPPER" } as Attributes : undefined;
  }
  const isTooWide = isPool && along.some(({ kernel, before, after }) => Math.max(before, after) >= kernel);
  return isTooWide ? undefined : { pads: padsOf(along) };
}

/**
 * The input with its padding written out. `channels` is the axis that holds them. The amounts are given for every axis,
 * since onnxruntime overlooks a Pad's list of axes when it moves a transpose.
 */
function padded(
  g: Emitter,
  x: Value,
  channels: 1 | -1,
  along: readonly Slide[],
  padding?: ops.Padding,
  fill = 0,
): Value {
  const each = (amount: (slide: Slide) => number, otherwise = 0): number[] =>
    channels === 1 ? [otherwise, otherwise, ...along.map(amount)] : [otherwise, ...along.map(amount), otherwise];
  if (!followsSize(along, padding)) {
    return g.node("Pad", [x, [...each(({ before }) => before), ...each(({ after }) => after)], fill]);
  }
  const rests = g.node("Mod", [each(({ input }) => input - 1), each(({ stride }) => stride, 1)]);
  const totals = g.node("Max", [g.node("Sub", [each((slide) => spanOf(slide) - 1), rests]), 0]);
  const before = g.node("Div", [totals, 2]);
  return g.node("Pad", [x, g.node("Concat", [before, g.node("Sub", [totals, before])], { axis: 0 }), fill]);
}

function convolution(g: Emitter, y: Tensor, x: Tensor, kernel: Tensor, options: ops.ConvOptions = {}): Value {
  const along = slides(g.op, spaceOf(x), kernel.shape.slice(0, -2), options);
  const padding = paddingAttribute(along, options.padding, false);
  const planes = padding ? planesOf(g, x) : padded(g, planesOf(g, x), 1, along, options.padding);
  const attributes = { ...geometry(along), ...padding, group: options.groups ?? 1 };
  return g.channelsLast(g.node("Conv", [planes, kernelFirst(g, kernel)], attributes), y.shape.length);
}

function pooling(type: "MaxPool" | "AveragePool") {
  return (g: Emitter, y: Tensor, x: Tensor, options: ops.AveragePoolOptions = {}): Value => {
    const { poolSize = 2, stride = poolSize, padding: given, dilation, countPadding = given !== "same" } = options;
    const space = spaceOf(x), window = perAxis(g.op, "poolSize", poolSize, space.length), isMax = type === "MaxPool";
    const along = slides(g.op, space, window, { stride, padding: given, dilation });
    const padding = paddingAttribute(along, given, true), rank = y.shape.length;
    if (padding) {
      const attributes = { ...geometry(along), ...padding, ...!isMax && { count_include_pad: Number(countPadding) } };
      return g.channelsLast(g.node(type, [planesOf(g, x)], attributes), rank);
    }
    const pool = (planes: Value) =>
      g.node(type, [padded(g, planes, 1, along, given, isMax ? -Infinity : 0)], geometry(along));
    const pooled = pool(planesOf(g, x));
    if (isMax || countPadding) return g.channelsLast(pooled, rank);
    return g.channelsLast(g.node("Div", [pooled, pool(g.expand(scalar(1, "f32"), [1, 1, ...space]))]), rank);
  };
}

export const windowRules: Rules<
  | ("conv1d" | "conv2d" | "conv3d" | "convTranspose2d" | "im2col1d" | "resize" | "gridSample")
  | ("maxPool2d" | "maxPool3d" | "avgPool2d" | "avgPool3d")
> = {
  ...{ conv1d: convolution, conv2d: convolution, conv3d: convolution },
  ...{ maxPool2d: pooling("MaxPool"), maxPool3d: pooling("MaxPool") },
  ...{ avgPool2d: pooling("AveragePool"), avgPool3d: pooling("AveragePool") },
  convTranspose2d(g, _y, x, kernel, options = {}) {
    const extra = perAxis(g.op, "outputPadding", options.outputPadding ?? 0, 2, 0);
    const along = transposedSlides(g.op, spaceOf(x), kernel.shape.slice(0, 2), options, extra);
    // What to cut from the end of all that the windows reach. A negative amount adds zeros.
    const cuts = along.map((slide) => (slide.output - 1) * slide.stride + spanOf(slide) - slide.before - slide.input);
    const pads = [...along.map(({ before }) => before), ...cuts.map((cut) => Math.max(0, cut))];
    const added = cuts.map((cut) => Math.max(0, -cut)), fits = added.every((count, axis) => count < along[axis].stride);
    const attributes = { ...geometry(along), pads, group: options.groups ?? 1, ...fits && { output_padding: added } };
    const y = g.node("ConvTranspose", [planesOf(g, x), kernelFirst(g, kernel)], attributes);
    return g.channelsLast(fits ? y : g.node("Pad", [y, [0, 0, 0, 0, 0, 0, ...added]]), 4);
  },
  im2col1d(g, y, x, options) {
    const along = slides(g.op, spaceOf(x), [options.kernelSize], options),
      [{ output, kernel, stride, dilation }] = along;
    const starts = g.node("Unsqueeze", [g.node("Mul", [g.range(output), stride]), [1]]);
    const cells = g.node("Add", [starts, g.node("Mul", [g.range(kernel), dilation])]);
    return g.reshape(g.node("Gather", [padded(g, g.wide(x), -1, along, options.padding), cells], { axis: 1 }), y.shape);
  },
  resize(g, y, x, _size, { mode = "nearest", alignCorners, antialias } = {}) {
    const from = spaceOf(x), to = spaceOf(y), factors = to.map((size, axis) => size / from[axis]);
    if (mode === "nearest" && !(x.dtype === "f32" && factors.every(Number.isInteger))) {
      // Resize works its places out in floats, and would take the wrong side of some ties.
      return from.reduce((images, cells, axis) => {
        const places = g.node("Div", [g.node("Mul", [g.range(to[axis]), cells]), to[axis]]);
        return g.node("Gather", [images, places], { axis: axis + 1 });
      }, g.value(x));
    }
    if (mode === "nearest") {
      const attributes = { mode, coordinate_transformation_mode: "asymmetric", nearest_mode: "floor" };
      return g.channelsLast(
        g.node("Resize", [planesOf(g, x), undefined, list([1, 1, ...factors], "f32")], attributes),
        4,
      );
    }
    if (alignCorners && antialias) return undefined;
    const attributes = {
      mode: mode === "bicubic" ? "cubic" : "linear",
      coordinate_transformation_mode: alignCorners ? "align_corners" : "half_pixel",
      ...antialias && { antialias: 1, exclude_outside: 1, cubic_coeff_a: -0.5 },
    };
    const [batch, , , channels] = x.shape, sizes = [batch, channels, ...to];
    const resized = (planes: Value, sizes: number[]) =>
      g.node("Resize", [planes, undefined, undefined, sizes], attributes);
    if (mode === "bilinear" || antialias) return g.channelsLast(resized(planesOf(g, x), sizes), 4);
    // onnxruntime would move a cubic to channels last, where it cannot shrink. It leaves planes of one channel alone.
    const apart = resized(g.reshape(planesOf(g, x), [batch * channels, 1, ...from]), [batch * channels, 1, ...to]);
    return g.channelsLast(g.reshape(apart, sizes), 4);
  },
  gridSample(g, _y, x, grid, { mode = "bilinear", padding = "zeros", alignCorners = false } = {}) {
    // Runtimes pad a cubic in different ways.
    if (x.shape.length !== 4 || mode === "bicubic") return undefined;
    const attributes = {
      mode: mode === "nearest" ? mode : "linear",
      padding_mode: padding,
      align_corners: +alignCorners,
    };
    return g.channelsLast(g.node("GridSample", [planesOf(g, x), g.wide(grid)], attributes), 4);
  },
};
