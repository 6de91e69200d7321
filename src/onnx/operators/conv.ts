import { axesOf } from "../../ops/axes.ts";
import { convolveAxes, convolveTransposed } from "../../ops/conv_nd.ts";
import { deformableConv } from "../../ops/deformable.ts";
import { fold, spanOf } from "../../ops/unfold.ts";
import { perAxis } from "../../ops/window.ts";
import { shown } from "../../tensor/arguments.ts";
import { sameShape, sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { ignored, int, ints } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";
import { channelsFirst, channelsLast } from "./layout.ts";
import { halves, slidesOf, windowAttributes, windowOptions } from "./window.ts";

/** The weights give the kernel's shape. */
export const convAttributes = { ...windowAttributes, group: int(1), kernel_shape: ignored };
const transposeAttributes = { ...convAttributes, output_padding: ints(undefined), output_shape: ints(undefined) };
const deformAttributes = { ...convAttributes, offset_group: int(1) };

/** From `[a, b, ...window]` to `[...window, b, a]`. */
export function kernelLast(weights: Tensor): Tensor {
  return weights.transpose([...axesOf(weights).slice(2), 1, 0]);
}

function withBias(call: Call, convolve: (x: Tensor, kernel: Tensor) => Tensor): Tensor {
  const y = convolve(channelsLast(call.input(0)), kernelLast(call.input(1)));
  return channelsFirst(call.has(2) ? y.add(call.input(2)) : y);
}

export function convolve(call: Call, given: AttributesOf<typeof convAttributes>): Tensor {
  const options = { ...windowOptions(call, call.value(1).shape.slice(2), given), groups: given.group };
  return withBias(call, (x, kernel) => convolveAxes("Conv", x, kernel, options));
}

function convTranspose(call: Call, given: AttributesOf<typeof transposeAttributes>): Tensor {
  const window = call.value(1).shape.slice(2), { stride, dilation, padding } = windowOptions(call, window, given);
  const extra = perAxis("ConvTranspose", "output_padding", given.output_padding ?? 0, window.length, 0);
  // What to cut from each end of the whole result. A negative amount adds zeros.
  const cuts = call.value(0).shape.slice(2).map((size, axis) => {
    const whole = (size - 1) * stride[axis] + spanOf({ kernel: window[axis], dilation: dilation[axis] }) + extra[axis];
    const same = given.auto_pad.startsWith("SAME") ? size * stride[axis] : undefined;
    const wanted = given.output_shape?.at(axis - window.length) ?? same;
    const [before, after] = wanted === undefined ? padding[axis] : halves(whole - wanted, given);
    return [before, after - extra[axis]];
  });
  const options = {
    stride,
    dilation,
    padding: cuts.map(([before, after]) => [before, Math.max(0, after)]),
    groups: given.group,
  };
  const added = cuts.map(([, after]) => Math.max(0, -after));
  return withBias(call, (x, kernel) => convolveTransposed("ConvTranspose", x, kernel, options, added));
}

function deformConv(call: Call, given: AttributesOf<typeof deformAttributes>): Tensor {
  const window = call.value(1).shape.slice(2), slides = slidesOf(call, window, given), sets = given.offset_group;
  const [batch] = call.value(0).shape, outputs = slides.map(({ output }) => output), cells = sizeOf(window);
  const byWindow = (input: number, depth: number) => {
    const { shape } = call.value(input), wanted = [batch, sets * cells * depth, ...outputs];
    if (!sameShape(shape, wanted)) call.fail(`input ${input} is ${shown(shape)}, not ${shown(wanted)}`);
    return channelsLast(call.input(input)).reshape([batch, sizeOf(outputs), sets, cells, depth]);
  };
  const deformation = { offsets: byWindow(2, window.length), scales: call.has(4) ? byWindow(4, 1) : undefined };
  const x = channelsLast(call.input(0));
  const y = deformableConv("DeformConv", x, kernelLast(call.input(1)), deformation, slides, given.group);
  return channelsFirst(call.has(3) ? y.add(call.input(3)) : y);
}

export const convolutions: Operators = {
  Conv: operator(convAttributes, convolve),
  ConvTranspose: operator(transposeAttributes, convTranspose),
  DeformConv: operator(deformAttributes, deformConv),
  Col2Im: operator(windowAttributes, (call, given) => {
    const [batch, rows, windows] = call.value(0).shape, window = call.numbers(2), cells = sizeOf(window);
    const columns = call.input(0).reshape([batch, rows / cells, cells, windows]).transpose([0, 3, 2, 1]);
    return channelsFirst(fold(columns, slidesOf(call, window, given, false, call.numbers(1))));
  }),
};
