import * as ops from "../../ops/mod.ts";
import { perAxis, type Slide } from "../../ops/window.ts";
import { sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type Attribute, ignored, int, ints } from "../graph/attributes.ts";
import { type Call, operator, type Operators } from "../graph/operator.ts";
import { axesOf, channelsFirst, channelsLast } from "./layout.ts";
import { padWith } from "./shape.ts";
import {
  asImages,
  declaredSlides,
  placesOf,
  slidesOf,
  spanOf,
  type WindowAttributes,
  windowAttributes,
  windowOptions,
  windowsOf,
} from "./window.ts";

export type ConvAttributes = WindowAttributes & { readonly group: number };

/** The weights give the kernel's shape. */
export const convAttributes: typeof windowAttributes & {
  group: Attribute<number>;
  kernel_shape: Attribute<undefined>;
} = {
  ...windowAttributes,
  group: int(1),
  kernel_shape: ignored,
};

/** From `[a, b, ...window]` to `[...window, b, a]`. */
export function kernelLast(weights: Tensor): Tensor {
  return ops.transpose(weights, [...axesOf(weights).slice(2), 1, 0]);
}

/** A channels-last convolution over any number of axes, as one product for each group. */
export function convolveByProduct(
  x: Tensor,
  kernel: Tensor,
  slides: readonly Slide[],
  groups: number,
  multiply: (a: Tensor, b: Tensor) => Tensor,
): Tensor {
  const windows = windowsOf(x, slides), places = windows.shape.slice(0, -2), rows = sizeOf(places);
  const [perGroup, filters] = kernel.shape.slice(-2), cells = sizeOf(kernel.shape.slice(0, -2));
  const patches = windows.reshape([rows, cells, groups, perGroup]).transpose([2, 0, 1, 3]);
  const matrices = kernel.reshape([cells * perGroup, groups, filters / groups]).transpose([1, 0, 2]);
  return multiply(patches.reshape([groups, rows, cells * perGroup]), matrices).transpose([1, 0, 2]).reshape([
    ...places,
    filters,
  ]);
}

const withRows = (kernel: Tensor) => kernel.shape.length === 3 ? ops.unsqueeze(kernel, 0) : kernel;

function finish(call: Call, y: Tensor): Tensor {
  return channelsFirst(call.has(2) ? y.add(call.input(2)) : y);
}

function conv(call: Call, given: ConvAttributes): Tensor {
  const slides = slidesOf(call, call.value(1).shape.slice(2), given), x = channelsLast(call.input(0));
  const [kernel] = call.prepare("kernel", [1], (weights) => [withRows(kernelLast(weights))]);
  if (slides.length > 2) return finish(call, convolveByProduct(x, kernel, slides, given.group, ops.matmul));
  const convolve = (images: Tensor, along: readonly Slide[]) =>
    ops.conv2d(images, kernel, { ...windowOptions(along), groups: given.group });
  return finish(call, asImages(x, slides, convolve));
}

/** The whole result over three or more axes: the input is spread out by the strides, and the kernel turned round. */
function spreadAndConvolve(
  x: Tensor,
  kernel: Tensor,
  slides: readonly Omit<Slide, "output">[],
  groups: number,
): Tensor {
  const spread = slides.reduce((y, { input, stride }, i) => {
    const split = y.reshape([sizeOf(y.shape, 0, i + 2), 1, sizeOf(y.shape, i + 2)]);
    return ops.pad(split, [[0, 0], [0, stride - 1], [0, 0]]).reshape(y.shape.with(i + 1, input * stride));
  }, x);
  const window = kernel.shape.slice(0, -2), [perGroup, channels] = kernel.shape.slice(-2);
  const turned = ops.flip(kernel.reshape([sizeOf(window), perGroup, groups, channels / groups]), 0).transpose([
    0,
    3,
    2,
    1,
  ]);
  const dense = slides.map((slide) => {
    const { input, stride } = slide, span = spanOf(slide);
    return { ...slide, input: input * stride, output: (input - 1) * stride + span, stride: 1, before: span - 1 };
  });
  return convolveByProduct(
    spread,
    turned.reshape([...window, channels / groups, groups * perGroup]),
    dense,
    groups,
    ops.matmul,
  );
}

function convTranspose(
  call: Call,
  given: ConvAttributes & { output_padding?: number[]; output_shape?: number[] },
): Tensor {
  const slides = declaredSlides(call, call.value(1).shape.slice(2), given), x = channelsLast(call.input(0));
  const extra = perAxis("ConvTranspose", "output_padding", given.output_padding ?? 0, slides.length, 0);
  // What to cut from each end of the whole result. A negative amount adds zeros.
  const cuts = slides.map((slide, axis) => {
    const { input, stride, before, after } = slide, whole = (input - 1) * stride + spanOf(slide) + extra[axis];
    const wanted = given.output_shape?.at(axis - slides.length) ??
      (given.auto_pad.startsWith("SAME") ? input * stride : NaN);
    if (Number.isNaN(wanted)) return [before, after - extra[axis]];
    const first = (given.auto_pad === "SAME_UPPER" ? Math.floor : Math.ceil)(Math.max(0, whole - wanted) / 2);
    return [first, whole - wanted - first - extra[axis]];
  });
  const [kernel] = call.prepare("kernel", [1], (weights) => [withRows(kernelLast(weights))]);
  if (slides.length > 2) {
    const amounts = [[0, 0], ...cuts.map((pair) => pair.map((cut) => -cut)), [0, 0]];
    return finish(call, padWith(spreadAndConvolve(x, kernel, slides, given.group), amounts, "constant"));
  }
  const cut = slides.map((slide, axis) => ({ ...slide, output: 0, before: cuts[axis][0], after: cuts[axis][1] }));
  const enlarge = (images: Tensor, along: readonly Slide[]) =>
    ops.convTranspose2d(images, kernel, {
      ...windowOptions(along),
      padding: along.map(({ before, after }) => [before, Math.max(0, after)]),
      outputPadding: along.map(({ after }) => Math.max(0, -after)),
      groups: given.group,
    });
  return finish(call, asImages(x, cut, enlarge));
}

/** The reverse of taking windows: cells that overlap are summed. */
function columnsToImage(call: Call, given: Omit<WindowAttributes, "auto_pad">): Tensor {
  const columns = call.input(0), [batch, rows, windows] = columns.shape, window = call.numbers(2);
  const slides = slidesOf(call, window, { ...given, auto_pad: "NOTSET" }, false, call.numbers(1));
  const padded = slides.map(({ input, before, after }) => before + input + after), cells = sizeOf(window);
  const values = columns.reshape([batch, rows / cells, cells * windows]), { dtype, device } = values;
  const places = ops.broadcastTo(
    placesOf(slides, padded, device).reshape([windows, cells]).transpose().reshape([-1]),
    values.shape,
  );
  const sums = ops.scatterAdd(ops.zeros(values.shape.with(2, sizeOf(padded)), { dtype, device }), places, values, 2);
  const amounts = [[0, 0], [0, 0], ...slides.map(({ before, after }) => [-before, -after])];
  return padWith(sums.reshape([batch, rows / cells, ...padded]), amounts, "constant");
}

export const convolutions: Operators = {
  Col2Im: operator({ pads: ints(undefined), strides: ints(undefined), dilations: ints(undefined) }, columnsToImage),
  Conv: operator(convAttributes, conv),
  ConvTranspose: operator(
    { ...convAttributes, output_padding: ints(undefined), output_shape: ints(undefined) },
    convTranspose,
  ),
};
