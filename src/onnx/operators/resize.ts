import { axesOf } from "../../ops/axes.ts";
import { placings, rescale, roundings, type Sampling, type Scaling } from "../../ops/rescale.ts";
import { inStorageOrder } from "../../ops/storage_order.ts";
import { checkShape } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, float, floats, ints, oneOf } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";

/** The tables take up to 100 bytes for each place on an axis, which no device's limit on memory counts. */
const longestAxis = 2 ** 22;

const resizeAttributes = {
  mode: oneOf("nearest", "linear", "cubic", "bilinear"),
  coordinate_transformation_mode: oneOf(...Object.keys(placings) as (keyof typeof placings)[]),
  nearest_mode: oneOf(...Object.keys(roundings) as (keyof typeof roundings)[]),
  keep_aspect_ratio_policy: oneOf("stretch", "not_larger", "not_smaller"),
  cubic_coeff_a: float(-0.75),
  exclude_outside: flag(false),
  antialias: flag(false),
  extrapolation_value: float(0),
  axes: ints(undefined),
  scales: floats(undefined),
};
type Settings = AttributesOf<typeof resizeAttributes>;

function scalingsOf(call: Call, settings: Settings): Scaling[] {
  const x = call.value(0), axes = settings.axes?.map((axis) => call.axis(axis)) ?? axesOf(x);
  const listed = (input: number) => call.has(input) && call.value(input).size > 0 ? call.numbers(input) : undefined;
  const sizes = listed(3), scales = settings.scales ?? listed(call.opset < 11 || call.step.type === "Upsample" ? 1 : 2);
  const roi = settings.coordinate_transformation_mode === "tf_crop_and_resize" ? listed(1) : undefined;
  const given = sizes ?? scales ?? [];
  if (given.length !== axes.length || !given.every((each, i) => each > 0 || each === x.shape[axes[i]])) {
    call.fail("it needs a size or a scale above 0 for each axis");
  }
  const policy = sizes ? settings.keep_aspect_ratio_policy : "stretch";
  const common = (policy === "not_larger" ? Math.min : Math.max)(...axes.map((axis, i) => given[i] / x.shape[axis]));
  const scalings = axes.map((axis, i) => {
    const input = x.shape[axis], exact = policy !== "stretch" ? input * common : sizes ? given[i] : input * given[i];
    // A scale is an f32, and so is its product: 10 times 0.7 must come to 7.
    const output = sizes ? Math.round(exact) : Math.floor(Math.fround(exact));
    return { axis, input, exact, output, from: roi?.[i] ?? 0, to: roi?.[i + axes.length] ?? 1 };
  });
  checkShape("Resize", scalings.reduce((shape, { axis, output }) => shape.with(axis, output), x.shape));
  const changed = scalings.filter(({ input, exact, from, to }) => exact !== input || from !== 0 || to !== 1);
  if (changed.some(({ output }) => output > longestAxis)) call.refuse(`resizing an axis to more than ${longestAxis}`);
  return changed;
}

function resize(call: Call, settings: Settings): Tensor {
  const scalings = scalingsOf(call, settings), isOldForm = call.opset < 11;
  // The oldest form rounds down when it enlarges, and up when it shrinks.
  const rounding = ({ input, exact }: Scaling) => !isOldForm ? settings.nearest_mode : exact < input ? "ceil" : "floor";
  const sampling: Sampling = {
    placing: isOldForm || call.step.type === "Upsample" ? "asymmetric" : settings.coordinate_transformation_mode,
    rounding: settings.mode === "nearest" ? rounding : undefined,
    cubic: settings.mode === "cubic" ? settings.cubic_coeff_a : undefined,
    antialias: settings.antialias,
    excludesOutside: settings.exclude_outside,
    fill: settings.extrapolation_value,
  };
  return inStorageOrder([call.input(0)], ([x], place) => {
    return rescale(x, scalings.map((each) => ({ ...each, axis: place(each.axis) })), sampling);
  });
}

export const resizing: Operators = {
  Resize: operator(resizeAttributes, resize, { settings: [1, 2, 3] }),
  Upsample: operator(resizeAttributes, resize, { settings: [1] }),
};
