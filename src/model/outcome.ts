// One output of a batch beside its target, in the forms that losses and metrics need.

import { maskOf } from "../nn/masks.ts";
import { squashingOf } from "../ops/logits.ts";
import { full, where } from "../ops/mod.ts";
import { sameShape, type Shape } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** `"values"` has the output's own shape, and `"labels"` one number for each row of the output's last axis. */
export type TargetForm = "values" | "labels" | "other";

/** An output `[n]` counts as `[n, 1]`. */
export function withLastAxis(shape: Shape): Shape {
  return shape.length === 1 ? [...shape, 1] : shape;
}

/** A last axis of size 1 may be left out of a target, or added to labels. Nothing ever broadcasts. */
export function targetForm(output: Shape, target: Shape): TargetForm {
  const whole = withLastAxis(output), rows = whole.slice(0, -1);
  if (sameShape(target, whole)) return "values";
  if (!sameShape(target, rows) && !sameShape(target, [...rows, 1])) return "other";
  return whole.at(-1) === 1 ? "values" : "labels";
}

/** Keeps the logarithm of a probability finite. */
const tiny = 1e-7;

export class Outcome {
  /** As the model gave it, in f32. */
  readonly output: Tensor;
  /** If it is `"values"`, in f32 and the output's shape. Otherwise as given. */
  readonly target: Tensor;
  readonly form: TargetForm;
  /** The size of the output's last axis. */
  readonly classes: number;
  readonly #shape: Shape;
  readonly #squashing: ReturnType<typeof squashingOf>;
  readonly #mask: Tensor | undefined;
  readonly #isLogits: boolean;

  /** `isLogits` says how to read an output that no softmax or sigmoid made. */
  constructor(output: Tensor, target: Tensor, isLogits: boolean) {
    this.#shape = withLastAxis(output.shape);
    this.#squashing = squashingOf(output);
    this.#mask = maskOf(output);
    this.#isLogits = isLogits;
    this.classes = this.#shape[this.#shape.length - 1];
    this.form = targetForm(output.shape, target.shape);
    this.output = output.cast("f32");
    this.target = this.form === "values" ? target.cast("f32").reshape(output.shape) : target;
  }

  /** Whether a softmax made the output. */
  get isSoftmax(): boolean {
    return this.#squashing?.activation === "softmax";
  }

  /** The output or the target, with a last axis. */
  rowsOf(x: Tensor): Tensor {
    return x.reshape(this.#shape);
  }

  /** The right class of each row, as i32. */
  labels(): Tensor {
    if (this.form === "labels") return this.target.reshape(this.#shape.slice(0, -1)).cast("i32");
    const target = this.rowsOf(this.target);
    return this.classes === 1 ? target.squeeze(-1).greater(0.5).cast("i32") : target.argMax(-1);
  }

  /** The logits behind the output, if that activation made it and nothing has reordered it since. */
  #logitsOf(activation: "softmax" | "sigmoid"): Tensor | undefined {
    const squashing = this.#squashing;
    if (squashing?.activation !== activation || !squashing.isInOrder) return undefined;
    if (activation === "softmax" && squashing.logits.shape.at(-1) !== this.classes) return undefined;
    return this.rowsOf(squashing.logits.cast("f32"));
  }

  /** Numbers whose softmax is the predicted distribution. */
  classLogits(): Tensor {
    const output = this.rowsOf(this.output);
    if (!this.#squashing) return output;
    return this.#logitsOf("softmax") ?? this.#logitsOf("sigmoid")?.neg().softplus().neg() ?? output.maximum(tiny).log();
  }

  /** Numbers whose sigmoid is each predicted probability. */
  binaryLogits(): Tensor {
    const output = this.rowsOf(this.output);
    if (!this.#squashing && this.#isLogits) return output;
    const known = this.#logitsOf("sigmoid");
    if (known) return known;
    const p = output.clamp(tiny, 1 - tiny);
    return p.log().sub(p.neg().log1p());
  }

  /** Bools of this shape, false at padding, if there is any along its first two axes. */
  keep(shape: Shape): Tensor | undefined {
    const mask = this.#mask;
    return mask && sameShape(mask.shape, shape.slice(0, 2)) ? alongLeadingAxes(mask, shape) : undefined;
  }

  /** The sum of the values that are not padding, and how many there are. */
  total(values: Tensor): [sum: Tensor, count: Tensor] {
    const keep = this.keep(values.shape), wide = values.cast("f32");
    if (keep) return [where(keep, wide, 0).sum(), keep.cast("f32").sum()];
    return [wide.sum(), full([], values.size, { dtype: "f32" })];
  }
}

/** `x` repeated along the axes of `shape` that follow its own. */
export function alongLeadingAxes(x: Tensor, shape: Shape): Tensor {
  return x.reshape(shape.map((_, axis) => x.shape[axis] ?? 1)).broadcastTo(shape);
}
