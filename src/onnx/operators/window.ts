// From the attributes of ONNX's sliding windows to the options of the ops.

import { spanOf } from "../../ops/unfold.ts";
import { perAxis, type Slide, slides } from "../../ops/window.ts";
import { shapeMismatch, shown } from "../../tensor/arguments.ts";
import type { Shape } from "../../tensor/layout.ts";
import { checkUnmasked } from "../../tensor/mask.ts";
import { type Attribute, ints, oneOf } from "../graph/attributes.ts";
import type { Call } from "../graph/operator.ts";

export interface WindowAttributes {
  readonly auto_pad: "NOTSET" | "" | "VALID" | "SAME_UPPER" | "SAME_LOWER";
  readonly pads: number[] | undefined;
  readonly strides: number[] | undefined;
  readonly dilations: number[] | undefined;
}

export const windowAttributes: { [Name in keyof WindowAttributes]: Attribute<WindowAttributes[Name]> } = {
  auto_pad: oneOf("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"),
  pads: ints(undefined),
  strides: ints(undefined),
  dilations: ints(undefined),
};

/** The padding before and after, when there is `total` of it. */
export function halves(total: number, { auto_pad }: WindowAttributes): number[] {
  const first = (auto_pad === "SAME_UPPER" ? Math.floor : Math.ceil)(Math.max(0, total) / 2);
  return [first, total - first];
}

export function windowOptions(
  call: Call,
  window: Shape,
  given: WindowAttributes,
  sizes: Shape = call.value(0).shape.slice(2),
): { stride: number[]; dilation: number[]; padding: number[][] } {
  const op = call.step.type, count = sizes.length;
  if (count === 0 || window.length !== count) {
    throw shapeMismatch(op, `a window of ${shown(window)} does not suit an input of ${shown(call.value(0).shape)}`);
  }
  const stride = perAxis(op, "strides", given.strides ?? 1, count);
  const dilation = perAxis(op, "dilations", given.dilations ?? 1, count);
  // The amounts below are those for the whole tensor, and a shorter sequence would get others.
  if (given.auto_pad.startsWith("SAME") && stride.some((step) => step > 1)) checkUnmasked(op, call.input(0));
  const pads = perAxis(op, "pads", given.auto_pad === "VALID" ? 0 : given.pads ?? 0, 2 * count, 0);
  const padding = perAxis(op, "the window", window, count).map((kernel, axis) => {
    if (!given.auto_pad.startsWith("SAME")) return [pads[axis], pads[axis + count]];
    const lastStart = (Math.ceil(sizes[axis] / stride[axis]) - 1) * stride[axis];
    return halves(Math.max(0, lastStart + spanOf({ kernel, dilation: dilation[axis] }) - sizes[axis]), given);
  });
  return { stride, dilation, padding };
}

/** With `roundsUp`, the last window may run past the padding, provided that it starts within the input. */
export function slidesOf(
  call: Call,
  window: Shape,
  given: WindowAttributes,
  roundsUp = false,
  sizes: Shape = call.value(0).shape.slice(2),
): Slide[] {
  const options = windowOptions(call, window, given, sizes);
  if (!roundsUp) return slides(call.step.type, sizes, window, options);
  checkUnmasked(call.step.type, call.input(0));
  const padding = options.padding.map(([before, after], axis) => [before, after + options.stride[axis] - 1]);
  return slides(call.step.type, sizes, window, { ...options, padding }).map((slide) => {
    const { input, output, stride, before, after } = slide;
    return { ...slide, output: output - Number((output - 1) * stride >= input + before), after: after - stride + 1 };
  });
}
