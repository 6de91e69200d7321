// The geometry of a window sliding over some axes.

import type { Attributes } from "../graph/attributes.generated.ts";
import { checkInteger, invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import type { Shape } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** One number for all the spatial axes, or one for each. */
export type PerAxis = number | readonly number[];

/**
 * `"valid"` for none; `"same"` for what makes the output the input's size over the stride, with the odd cell at the
 * end; a number; one number for each axis; or `[before, after]` for each axis.
 */
export type Padding = "valid" | "same" | number | readonly (number | readonly number[])[];

/** How a window moves. */
export interface WindowOptions {
  /** The step between windows. */
  stride?: PerAxis;
  /** `"valid"` unless given. */
  padding?: Padding;
  /** The step between a window's cells; 1 unless given. */
  dilation?: PerAxis;
}

/** One spatial axis. */
export interface Slide {
  readonly input: number;
  readonly output: number;
  readonly kernel: number;
  readonly stride: number;
  readonly dilation: number;
  readonly before: number;
  readonly after: number;
}

/** A window of one cell, over an axis of that size. */
export function pointwiseSlide(size: number): Slide {
  return { input: size, output: size, kernel: 1, stride: 1, dilation: 1, before: 0, after: 0 };
}

export function perAxis(op: string, name: string, value: PerAxis, axes: number, least = 1): number[] {
  const isList = Array.isArray(value), values: number[] = [];
  if (isList && value.length !== axes) {
    throw invalidArgument(op, `${name} must be a number or ${axes} of them, not ${shown(value)}`);
  }
  for (let i = 0; i < axes; i++) values.push(checkInteger(op, name, isList ? value[i] : value, least, 2 ** 30));
  return values;
}

/** `same` gives the total for "same" on an axis. */
function paddings(op: string, padding: Padding, axes: number, same: (axis: number) => number): number[][] {
  // On one axis, a bare pair can only mean before and after.
  const given = axes === 1 && Array.isArray(padding) && padding.length === 2 ? [padding] : padding;
  const isList = Array.isArray(given) && given.length === axes;
  if (!isList && typeof given !== "number" && given !== "valid" && given !== "same") {
    const forms = `"valid", "same", a number, or ${axes} numbers or [before, after] pairs`;
    throw invalidArgument(op, `padding must be ${forms}, not ${shown(padding)}`);
  }
  const pairs: number[][] = [];
  for (let axis = 0; axis < axes; axis++) {
    if (given === "same") pairs.push([Math.floor(same(axis) / 2), Math.ceil(same(axis) / 2)]);
    else pairs.push(perAxis(op, "padding", isList ? given[axis] : given === "valid" ? 0 : given, 2, 0));
  }
  return pairs;
}

function steps(op: string, kernel: Shape, { stride = 1, dilation = 1 }: WindowOptions) {
  const dilations = perAxis(op, "dilation", dilation, kernel.length);
  if (kernel.includes(0)) throw shapeMismatch(op, `the window ${shown(kernel)} is empty`);
  const spans = kernel.map((size, axis) => (size - 1) * dilations[axis] + 1);
  return { strides: perAxis(op, "stride", stride, kernel.length), dilations, spans };
}

export function slides(op: string, inputs: Shape, kernel: Shape, options: WindowOptions): Slide[] {
  const { strides, dilations, spans } = steps(op, kernel, options);
  const same = (axis: number) =>
    Math.max(0, (Math.ceil(inputs[axis] / strides[axis]) - 1) * strides[axis] + spans[axis] - inputs[axis]);
  return paddings(op, options.padding ?? "valid", kernel.length, same).map(([before, after], axis) => {
    const room = inputs[axis] + before + after - spans[axis];
    if (room < 0 && options.padding !== "same") {
      throw shapeMismatch(
        op,
        `a window of ${shown(spans)} does not fit in ${shown(inputs)}; use a smaller one, or padding`,
      );
    }
    const output = inputs[axis] === 0 && options.padding === "same" ? 0 : Math.floor(room / strides[axis]) + 1;
    return {
      input: inputs[axis],
      output,
      kernel: kernel[axis],
      stride: strides[axis],
      dilation: dilations[axis],
      before,
      after,
    };
  });
}

/** The slides of the convolution that has these outputs. `extra` is added to the end of each input. */
export function transposedSlides(
  op: string,
  outputs: Shape,
  kernel: Shape,
  options: WindowOptions,
  extra: Shape,
): Slide[] {
  const { strides, dilations, spans } = steps(op, kernel, options);
  const same = (axis: number) => Math.max(0, spans[axis] - strides[axis]);
  return paddings(op, options.padding ?? "valid", kernel.length, same).map(([before, after], axis) => {
    const output = outputs[axis], stride = strides[axis];
    const input =
      (options.padding === "same" ? output * stride : (output - 1) * stride + spans[axis] - before - after) +
      extra[axis];
    if (input < 0) throw shapeMismatch(op, `the padding ${shown(options.padding)} is more than the whole output`);
    return { input, output, kernel: kernel[axis], stride, dilation: dilations[axis], before, after };
  });
}

export type Window = Attributes["conv"];

export function windowOf(
  batch: number,
  [rows, columns]: readonly Slide[],
  inChannels: number,
  outChannels: number,
  groups: number,
): Window {
  return {
    batch,
    inH: rows.input,
    inW: columns.input,
    inChannels,
    outH: rows.output,
    outW: columns.output,
    outChannels,
    kernelH: rows.kernel,
    kernelW: columns.kernel,
    strideH: rows.stride,
    strideW: columns.stride,
    dilationH: rows.dilation,
    dilationW: columns.dilation,
    padTop: rows.before,
    padLeft: columns.before,
    groups,
  };
}

export function checkRank(op: string, name: string, { shape }: Tensor, axes: readonly string[]): Shape {
  if (shape.length === axes.length) return shape;
  throw shapeMismatch(op, `${name} must have shape [${axes.join(", ")}], not ${shown(shape)}`);
}

export const imageAxes: readonly string[] = ["n", "height", "width", "channels"];
export const sequenceAxes: readonly string[] = ["n", "steps", "channels"];

/** What tells the windows over an input apart, as the settings of a `composite`. */
export function slidesText(along: readonly Slide[]): string {
  let text = "";
  for (const { kernel, stride, dilation, before, after } of along) {
    text += `${kernel} ${stride} ${dilation} ${before} ${after};`;
  }
  return text;
}
