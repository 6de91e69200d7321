// One output of a batch beside its target, in the forms that losses and metrics need.

import { ignoredClass } from "../data/ranges.ts";
import { maskOf } from "../ops/mask.ts";
import { full, logicalAnd, where, withMask } from "../ops/mod.ts";
import { realCells } from "../ops/padding/views.ts";
import { sameShape, type Shape } from "../tensor/layout.ts";
import { withMode } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Analysis } from "./outputs/analysis.ts";
import { totalAlong } from "./outputs/facts.ts";
import { kindOf, type Task, UnclearOutput } from "./outputs/kind.ts";
import { activationInputOf, logitsOf } from "./outputs/log_space.ts";
import type { LossUse } from "./outputs/loss_use.ts";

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

/** Where an output comes from. `op` and `name` are for errors. */
export interface OutputSource {
  readonly op: string;
  readonly name: string;
  readonly analysis: Analysis;
  /** Whether the target may hold an ignored class or NaN. */
  readonly hasGaps?: boolean;
}

export class LabelledOutput {
  /** As the model gave it, in f32. */
  readonly output: Tensor;
  /** If it is `"values"`, in f32 and the output's shape. Otherwise as given. It has the output's padding. */
  readonly target: Tensor;
  readonly form: TargetForm;
  /** The size of the output's last axis. */
  readonly classes: number;
  readonly source: OutputSource;
  readonly #mask: Tensor | undefined;
  /** Bools for the rows, false where the class is ignored. */
  #isLabelled: Tensor | undefined;
  readonly #logits: Partial<Record<Task, Tensor>> = {};

  constructor(output: Tensor, target: Tensor, source: OutputSource) {
    this.source = source;
    this.#mask = maskOf(output);
    this.classes = withLastAxis(output.shape).at(-1) as number;
    this.form = targetForm(output.shape, target.shape);
    this.output = output.cast("f32");
    const shaped = this.form === "values" ? target.cast("f32").reshape(output.shape) : target;
    this.target = this.form === "other" ? shaped : this.#masked(shaped);
    if (source.hasGaps && this.form === "labels") {
      this.#isLabelled = target.reshape(output.shape.slice(0, -1)).cast("f32").notEqual(ignoredClass);
    }
  }

  /** One number for each row may be a measurement, as for a mean and a variance. Then -100 is a value like any other. */
  noteLoss({ task }: LossUse): void {
    if (task !== "classes") this.#isLabelled = undefined;
  }

  /** Whether the output is `[n, steps]` with padding, so that its last axis is no axis of units. */
  get #isStepwise(): boolean {
    return this.#mask !== undefined && this.output.shape.length === 2;
  }

  /**
   * What the output's last axis is, or undefined if only the targets can tell. The shapes decide, then how the output
   * was computed, then what the loss does with it.
   */
  task({ task }: LossUse): Task | undefined {
    if (this.classes === 1) return "binary";
    if (this.form === "labels" || task === "classes") return "classes";
    if (totalAlong(this.source.analysis.analyze(this.output), [-1])?.isChoice) return task ? undefined : "classes";
    return this.#isStepwise ? "binary" : task;
  }

  /** The right class of each row, or for a yes or no at each step that answer, as i32. An ignored class is 0. */
  labels(task: Task | undefined): Tensor {
    const rows = withLastAxis(this.output.shape).slice(0, -1), { target } = this;
    if (this.form === "labels") {
      const classes = target.reshape(rows).cast("i32");
      return this.#isLabelled ? where(this.#isLabelled, classes, 0) : classes;
    }
    if (this.#isStepwise && task === "binary") return target.greater(0.5).cast("i32");
    return this.classes === 1 ? target.reshape(rows).greater(0.5).cast("i32") : target.argMax(-1);
  }

  /** Numbers whose softmax, or whose sigmoid, is what `x` stands for. `user` is the loss or metric that asks. */
  logitsOf(x: Tensor, task: Task, user: string): Tensor {
    const { op, name, analysis } = this.source, kind = kindOf(analysis.analyze(x), task);
    if (typeof kind === "string") return logitsOf(x, kind, task, analysis);
    throw new UnclearOutput(op, x === this.output ? name : `what it is given of ${name}`, user, kind);
  }

  logits(task: Task, user: string): Tensor {
    return this.#logits[task] ??= this.logitsOf(this.output, task, user);
  }

  /** Numbers in the order of the predicted probabilities, which stay apart where f32 rounds those to 0 or 1. */
  scores(task: Task, user: string): Tensor {
    const facts = this.source.analysis.analyze(this.output);
    return facts.origin !== "scores" && typeof kindOf(facts, task) === "string" ? this.logits(task, user) : this.output;
  }

  #activationInput(task: Task): Tensor | undefined {
    const { analysis } = this.source;
    return analysis.analyze(this.output).origin === "probabilities"
      ? activationInputOf(this.output, task, analysis)
      : undefined;
  }

  /** Numbers whose largest in each row is the predicted class. */
  classScores(): Tensor {
    return this.#activationInput("classes") ?? this.#activationInput("binary") ?? this.output;
  }

  /** Bools, true where the output says yes. */
  answers({ isLikeTarget }: LossUse, user: string): Tensor {
    const logits = this.#activationInput("binary"), kind = kindOf(this.source.analysis.analyze(this.output), "binary");
    if (logits) return logits.greater(0);
    if (kind === "logProbabilities") return this.output.greater(-Math.LN2);
    return kind === "probabilities" || isLikeTarget ? this.output.greater(0.5) : this.logits("binary", user).greater(0);
  }

  /** The mean of each row of values in the output's shape. Steps are not averaged here, so that each counts alike. */
  rowMeans(values: Tensor): Tensor {
    return values.shape.length === 1 || this.#isStepwise ? values : values.mean(-1);
  }

  /** One number for the whole batch, repeated for each of the samples or real steps that it is the mean of. */
  spread(value: Tensor, use: LossUse): Tensor {
    if (this.#isLabelled) return value.broadcastTo(this.#isLabelled.shape);
    const isOfSteps = this.#mask && !(this.#isStepwise && (this.form === "labels" || use.task === "classes"));
    return value.broadcastTo(this.output.shape.slice(0, isOfSteps ? 2 : 1));
  }

  #masked(x: Tensor): Tensor {
    const mask = this.#mask;
    return mask && !x.masks && sameShape(mask.shape, x.shape.slice(0, 2)) ? withMask(x, mask) : x;
  }

  /** Bools that broadcast to `shape`, false where the target is a gap. The user's own functions keep NaN. */
  #hasTarget(shape: Shape, skipsNaN: boolean): Tensor | undefined {
    const fitted = (x: Tensor) =>
      x.shape.length <= shape.length
        ? x.reshape(shape.map((_, i) => x.shape[i] ?? 1))
        : x.max(x.shape.map((_, i) => i).slice(shape.length));
    const { form, target, source } = this;
    const isNumber = source.hasGaps && skipsNaN && form !== "other"
      ? withMask(target, null).isNaN().equal(0)
      : undefined;
    const all = [this.#isLabelled, isNumber].flatMap((x) => x ? [fitted(x)] : []);
    return all.length > 0 ? all.reduce((a, b) => logicalAnd(a, b)) : undefined;
  }

  /** Bools in the shape of `x`, false at its padding and where there is no target, unless all of it counts. */
  counted(x: Tensor, skipsNaN = true): Tensor | undefined {
    const real = realCellsOf(x), known = this.#hasTarget(x.shape, skipsNaN)?.broadcastTo(x.shape);
    return real && known ? logicalAnd(real, known) : real ?? known;
  }

  /** The sum of the values that count, and how many there are. */
  total(values: Tensor, skipsNaN = true): [sum: Tensor, count: Tensor] {
    const wide = this.#masked(values.cast("f32")), counted = this.counted(wide, skipsNaN);
    const kept = counted && this.source.hasGaps ? where(counted, wide, 0) : wide;
    return [kept.sum(), counted?.cast("f32").sum() ?? full([], values.size, { dtype: "f32" })];
  }
}

/** Bools in the shape of `x`, false at its padding, if it has any. */
function realCellsOf({ masks, shape }: Tensor): Tensor | undefined {
  return masks && withMode("insideOp", true, () => realCells(masks, shape).broadcastTo(shape));
}
