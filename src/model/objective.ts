// What a compiled model is trained and evaluated by: a loss and metrics for each output.

import { untaped } from "../autograd/tape.ts";
import type { Examples } from "../data/examples.ts";
import type { Trace } from "../graph/trace.ts";
import { concat, full } from "../ops/mod.ts";
import { checkList, checkNumber, invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import { sameShape } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { LabelledOutput } from "./labelled_output.ts";
import { checkLoss, type Loss, lossValues, takesLogits } from "./losses.ts";
import { type Contribution, errorMetrics, meanOf, type Measure, measureOf, type Metric } from "./metrics.ts";
import { Analysis } from "./outputs/analysis.ts";
import type { Derived } from "./outputs/facts.ts";
import { isInDoubt } from "./outputs/trials.ts";
import { emptyRanking, type Ranking } from "./ranking.ts";

/** The loss and each metric, by name. */
export type Logs = Record<string, number> & { loss: number };

/** The options of `compile` that say how a model is evaluated. */
export interface ObjectiveOptions {
  /** For several outputs, one loss for all or a list with one for each. */
  loss: Loss | readonly Loss[];
  /** What each output's loss counts for in the total; 1 unless given. */
  lossWeights?: readonly number[];
  /** For several outputs, one list for all or a list of lists. */
  metrics?: readonly Metric[] | readonly (readonly Metric[])[];
  /** The share of each cross-entropy's target that is spread evenly over all the classes; 0 unless given. */
  labelSmoothing?: number;
}

/** `"val"` and `"loss"` make `"valLoss"`. */
export function prefixed(prefix: string, name: string): string {
  return prefix === "" ? name : prefix + name[0].toUpperCase() + name.slice(1);
}

export interface Evaluation {
  /** What to minimise. In a group, this rank's term of it. */
  readonly loss: Tensor;
  /** How many samples or real steps it is the mean of, summed over the outputs. */
  readonly count: Tensor;
  readonly sums: Tensor;
  readonly samples: Contribution["samples"];
}

export class Objective {
  /** With one entry for each output. */
  readonly settings: { loss: Loss[]; lossWeights: number[]; metrics: Metric[][]; labelSmoothing?: number };
  /** How many sums a batch gives: two for each output's loss, those of its metrics, and two for what layers add. */
  readonly size: number;
  /** How many rankings of scores its metrics keep. */
  readonly rankings: number;
  readonly #outputNames: readonly string[];
  readonly #measures: readonly Measure[][];
  readonly #prefixes: readonly string[];

  constructor(op: string, outputNames: readonly string[], options: ObjectiveOptions) {
    const { loss, lossWeights, metrics = [], labelSmoothing } = options;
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
      labelSmoothing,
    };
    if (checkNumber(op, "labelSmoothing", labelSmoothing ?? 0, 0, 1) > 0 && !this.settings.loss.some(takesLogits)) {
      const advice = "in a loss function, give it to gb.crossEntropy";
      throw invalidArgument(op, `labelSmoothing needs a cross-entropy that is given by name; ${advice}`);
    }
    this.#measures = this.settings.metrics.map((list, i) =>
      list.map((each) => measureOf(op, each, this.settings.loss[i]))
    );
    this.#outputNames = outputNames;
    this.rankings = this.#measures.flat().reduce((total, { rankings }) => total + rankings, 0);
    this.#prefixes = outputNames.length > 1 ? outputNames : [""];
    this.size = this.#measures.flat().reduce((total, { size }) => total + size, 2 * outputNames.length + 2);
    const names = ["lr", "plot", ...this.#entries(new Float64Array(this.size), []).map(([name]) => name)];
    const repeated = names.find((name, i) => names.indexOf(name) !== i);
    if (repeated) throw invalidArgument(op, `${shown(repeated)} would be logged twice; give each metric its own name`);
  }

  /** Whether a loss or a metric may have to know if an output is probabilities or logits. */
  get readsKinds(): boolean {
    const { loss, metrics } = this.settings;
    return loss.some((each) => typeof each === "function" || takesLogits(each)) ||
      metrics.flat().some((each) => !errorMetrics.some((name) => name === each));
  }

  /**
   * Within the trace that made the outputs from the inputs. Weights scale the loss and leave the metrics alone.
   * `trials` is asked only if the rules leave an output in doubt. `added` are the layers' own terms of the loss.
   */
  evaluate(
    op: string,
    outputs: readonly Tensor[],
    added: readonly Tensor[],
    batch: Examples,
    trials: () => readonly (Derived | undefined)[],
    classWeights?: Tensor,
  ): Evaluation {
    const analysis = new Analysis(modes.trace as Trace, batch.inputs);
    for (const [i, y] of outputs.entries()) {
      if (this.readsKinds && isInDoubt(analysis.analyze(y))) analysis.assume(y, trials()[i]);
    }
    const parts = outputs.map((output, i) => {
      return this.evaluateOutput(op, i, output, batch.targets[i], analysis, batch, classWeights);
    });
    const total = (terms: readonly Tensor[]) => terms.reduce((a, b) => a.add(b.to(a.device)));
    const extra = added.length > 0 ? [total(added).to(outputs[0].device)] : [], rows = outputs[0].shape[0];
    const ofLayers = extra.length > 0
      ? [extra[0].mul(rows), full([], rows, { dtype: "f32" })]
      : [full([2], 0, { dtype: "f32" })];
    const { share } = modes, ownExtra = share ? extra.map((all) => all.mul(share.fraction(op, all.device))) : extra;
    return {
      loss: total([...parts.map(({ loss }) => loss), ...ownExtra]),
      count: total(parts.map(({ count }) => count)),
      sums: untaped(() =>
        concat([...parts.flatMap(({ sums }) => sums), ...ofLayers].map((part) => part.reshape([-1])))
      ),
      samples: parts.flatMap(({ samples }) => samples),
    };
  }

  evaluateOutput(
    op: string,
    index: number,
    output: Tensor,
    target: Tensor,
    analysis: Analysis,
    { weights, hasGaps }: Partial<Examples> = {},
    classWeights?: Tensor,
  ): Contribution & { loss: Tensor; count: Tensor } {
    const name = `the output ${shown(this.#outputNames[index])}`;
    const labelled = new LabelledOutput(output, target, { op, name, analysis, hasGaps });
    const { values, use } = lossValues(this.settings.loss[index], labelled, this.settings.labelSmoothing);
    labelled.noteLoss(use);
    const factors = [weights, classWeights?.take(labelled.labels(labelled.task(use)))];
    const [sum, count] = meanOf(labelled, use, factors.filter((each) => each !== undefined).reduce(weighted, values));
    const metrics = untaped(() => this.#measures[index].map((measure) => measure.collect(labelled, use)));
    // Only a gradient needs the other ranks' counts before the sums are exchanged.
    const whole = modes.share && modes.taping ? modes.share.wholeCount(op, count) : count;
    return {
      loss: sum.div(whole.maximum(1)).mul(this.settings.lossWeights[index]),
      count: whole,
      sums: [sum, count, ...metrics.flatMap(({ sums }) => sums)],
      samples: metrics.flatMap(({ samples }) => samples),
    };
  }

  logs(sums: Float64Array, rankings: readonly Ranking[] = []): Logs {
    return Object.fromEntries(this.#entries(sums, rankings)) as Logs;
  }

  #entries(sums: Float64Array, rankings: readonly Ranking[]): [string, number][] {
    let end = 0, total = 0, ranked = 0;
    const take = (size: number) => sums.subarray(end, end += size);
    const takeRankings = (length: number) => Array.from({ length }, () => rankings[ranked++] ?? emptyRanking);
    const entries = this.#prefixes.flatMap((prefix, i): [string, number][] => {
      const [sum, count] = take(2);
      const loss = sum / Math.max(1, count);
      total += loss * this.settings.lossWeights[i];
      const own = this.#measures[i].map(({ name, size, rankings, result }) => {
        return [name, result(take(size), takeRankings(rankings))] as const;
      });
      const named = prefix ? [["loss", loss] as const, ...own] : own;
      return named.map(([name, value]) => [prefixed(prefix, name), value]);
    });
    const [added, rows] = take(2);
    return [["loss", total + added / Math.max(1, rows)], ...entries];
  }
}

function weighted(losses: Tensor, weights: Tensor): Tensor {
  if (losses.shape.length === 0) {
    const advice = `it must give a value for each sample, as the loss ops do with { reduction: "none" }`;
    throw invalidArgument("fit", `a loss function that returns one number cannot be weighted: ${advice}`);
  }
  const factors = weights.shape.length > 1 && weights.shape.at(-1) === 1 ? weights.squeeze(-1) : weights;
  if (sameShape(factors.shape, losses.shape.slice(0, factors.shape.length))) {
    return losses.mul(factors.cast("f32").reshape(losses.shape.map((_, axis) => factors.shape[axis] ?? 1)));
  }
  throw shapeMismatch(
    "fit",
    `weights of shape ${shown(weights.shape)} do not fit losses of shape ${shown(losses.shape)}`,
  );
}
