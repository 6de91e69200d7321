// An imported graph works out on the host whatever follows from its shapes, such as positions or a causal mask. Export
// would see only the resulting tables, so here those steps are traced as well, and a table is used as what made it.

import { reshape } from "../../ops/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Evaluator, invoke, type Values } from "../graph/evaluate.ts";
import type { Step } from "../graph/graph.ts";
import { shapeArithmetic } from "../graph/shape_arithmetic.ts";
import { Known, type Value } from "../graph/value.ts";

/** No node takes its settings from a larger tensor, so that is not worked out on the host at all. */
const mostKnownElements = 1024;

export class ExportEvaluator extends Evaluator {
  readonly #traced = new Map<Value | undefined, Tensor>();

  override tensor(value: Value): Tensor {
    const traced = this.#traced.get(value);
    if (traced) return reshape(traced, traced.shape);
    return value instanceof Known && !value.isConstant ? value.upload(this.device) : super.tensor(value);
  }

  override runStep(step: Step, values: Values): Values {
    const isKnown = !step.operator.isImpure && values.every((value) => !value || value instanceof Known);
    if (!isKnown || values.every((value) => !value || (value as Known).isConstant)) return super.runStep(step, values);
    // A list of sizes needs no trace, since export finds a formula for each.
    const isPlain = step.type !== "ConstantOfShape" && !values.some((value) => this.#traced.has(value));
    const sizes = isPlain && shapeArithmetic(step, values);
    if (sizes) return [sizes];
    const traced = invoke(step, values, this), tensors = traced.filter((value) => value instanceof Tensor);
    if (tensors.length === 0) return traced;
    const isLarge = tensors.some(({ size }) => size > mostKnownElements);
    // The caller frees each tensor that it gets.
    if (isLarge) return traced.map((value) => value instanceof Tensor ? reshape(value, value.shape) : value);
    const known = super.runStep(step, values);
    traced.forEach((value, i) => value instanceof Tensor && this.#traced.set(known[i], value));
    return known;
  }
}
