// What a compiled model is judged by: a loss and metrics for each output.

import { untaped } from "../autograd/tape.ts";
import type { Examples } from "../data/examples.ts";
import { concat } from "../ops/mod.ts";
import { checkList, checkNumber, invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import { sameShape } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { checkLoss, type Loss, lossValues, takesLogits } from "./losses.ts";
import { meanOf, type Measure, measureOf, type Metric } from "./metrics.ts";
import { alongLeadingAxes, Outcome } from "./outcome.ts";

/** The loss and each metric, by name. */
export type Logs = Record<string, number> & { loss: number };

/** The options of `compile` that say how a model is judged. */
export interface ObjectiveOptions {
  /** For several outputs, one loss for all or a list with one for each. */
  loss: Loss | readonly Loss[];
  /** What each output's loss counts for in the total; 1 unless given. */
  lossWeights?: readonly number[];
  /** For several outputs, one list for all or a list of lists. */
  metrics?: readonly Metric[] | readonly (readonly Metric[])[];
}

/** `"val"` and `"loss"` make `"valLoss"`. */
export function prefixed(prefix: string, name: string): string {
  return prefix === "" ? name : prefix + name[0].toUpperCase() + name.slice(1);
}

export class Objective {
  /** With one entry for each output. */
  readonly settings: { loss: Loss[]; lossWeights: number[]; metrics: Metric[][] };
  /** How many sums a batch gives: for each output two for its loss, then those of its metrics. */
  readonly size: number;
  readonly #measures: readonly Measure[][];
  readonly #prefixes: readonly string[];

  constructor(op: string, outputNames: readonly string[], { loss, lossWeights, metrics = [] }: ObjectiveOptions) {
    const forEachOutput = <Item>(name: string, given: unknown, isList: boolean): Item[] => {
      if (!isList) return outputNames.map(() => given as Item);
      if (checkList(op, name, given as Item[]).length === outputNames.length) return Array.from(given as Item[]);
      throw invalidArgument(op, `the model has ${outputNames.length} outputs, but ${name} is ${shown(given)}`);
    };
    this.settings = {
      loss: forEachOutput<Loss>("loss", loss, Array.isArray(loss)).map((each) => checkLoss(op, each)),
      lossWeights: forEachOutput("lossWeights", lossWeights ?? 1, lossWeights !== undefined)
        .map((weight) => checkNumber(op, "each of lossWeights", weight, 0)),
      metrics: forEachOutput<Metric[]>("metrics", metrics, Array.isArray(metrics?.[0]))
        .map((list) => Array.from(checkList(op, "metrics", list))),
    };
    this.#measures = this.settings.metrics.map((list, i) =>
      list.map((each) => measureOf(op, each, this.settings.loss[i]))
    );
    this.#prefixes = outputNames.length > 1 ? outputNames : [""];
    this.size = this.#measures.flat().reduce((total, { size }) => total + size, 2 * outputNames.length);
    const names = ["lr", "plot", ...this.#entries(new Float64Array(this.size)).map(([name]) => name)];
    const repeated = names.find((name, i) => names.indexOf(name) !== i);
    if (repeated) throw invalidArgument(op, `${shown(repeated)} would be logged twice; give each metric its own name`);
  }

  /** The loss to minimise, and the batch's sums. Weights scale the loss and leave the metrics alone. */
  judge(
    outputs: readonly Tensor[],
    { targets, weights }: Examples,
    classWeights?: Tensor,
  ): [loss: Tensor, sums: Tensor] {
    const sums: Tensor[] = [];
    const losses = this.settings.loss.map((loss, i) => {
      const outcome = new Outcome(outputs[i], targets[i], takesLogits(loss));
      const factors = [weights, classWeights?.take(outcome.labels())].filter((factor) => factor !== undefined);
      const [sum, count] = meanOf(outcome, factors.reduce(weighted, lossValues(loss, outcome)));
      sums.push(sum, count, ...untaped(() => this.#measures[i].flatMap((measure) => measure.sums(outcome))));
      return sum.div(count.maximum(1)).mul(this.settings.lossWeights[i]);
    });
    return [losses.reduce((a, b) => a.add(b)), untaped(() => concat(sums.map((part) => part.reshape([-1]))))];
  }

  logs(sums: Float64Array): Logs {
    return Object.fromEntries(this.#entries(sums)) as Logs;
  }

  #entries(sums: Float64Array): [string, number][] {
    let end = 0, total = 0;
    const take = (size: number) => sums.subarray(end, end += size);
    const entries = this.#prefixes.flatMap((prefix, i): [string, number][] => {
      const [sum, count] = take(2);
      const loss = sum / Math.max(1, count);
      total += loss * this.settings.lossWeights[i];
      const own = this.#measures[i].map(({ name, size, result }) => [name, result(take(size))] as const);
      return [...prefix ? [["loss", loss] as const] : [], ...own].map((
        [name, value],
      ) => [prefixed(prefix, name), value]);
    });
    return [["loss", total], ...entries];
  }
}

function weighted(losses: Tensor, weights: Tensor): Tensor {
  if (losses.shape.length === 0) {
    const advice = `it must give a value for each sample, as the loss ops do with { reduction: "none" }`;
    throw invalidArgument("fit", `a loss function that returns one number cannot be weighted: ${advice}`);
  }
  const factors = weights.shape.length > 1 && weights.shape.at(-1) === 1 ? weights.squeeze(-1) : weights;
  if (sameShape(factors.shape, losses.shape.slice(0, factors.shape.length))) {
    return losses.mul(alongLeadingAxes(factors.cast("f32"), losses.shape));
  }
  throw shapeMismatch(
    "fit",
    `weights of shape ${shown(weights.shape)} do not fit losses of shape ${shown(losses.shape)}`,
  );
}
