// What the place of a float initializer in its graph suggests about whether it was trained.

import type { Step } from "./graph.ts";
import { views } from "./precision.ts";

/** A later one outweighs an earlier one. */
export enum Use {
  /** A limit, a threshold, or what keeps a root from zero. */
  fixed,
  /** It is subtracted from what a layer made, divides it, or scales or shifts the final result. */
  doubtful,
  /** It brings data to or from the network's range. */
  processing,
  /** It is added to the data before the first layer, as a position embedding or a negated mean is. */
  offset,
  /** It is joined to the data, or takes part in a pattern. */
  other,
  /** It scales or shifts the data between two layers. */
  inner,
  gainOrBias,
  layerWeight,
  /** Even if an exporter has merged it with an equal weight, gradients must not change it. */
  statistic,
}

const layers = /^(Conv|ConvTranspose|Gemm|MatMul|Einsum|Gather|PRelu|RNN|GRU|LSTM|.*Normalization)$/;
const isLayer = ({ type, operator }: Step) => operator.isLayer ?? layers.test(type);
const limits = /^(Mod|Max|Min|Equal|Less.*|Greater.*)$/;
const arithmetic = /^(Add|Sub|Mul|Div)$/;
/** Two steps in a row that standardise data, or undo that. */
const standardizing = /^(Sub Div|Sub Mul|Mul Add)$/;

/** Where the layers are, and which values they have made. */
class LayerMap {
  readonly layerSteps: Set<Step> = new Set();
  readonly afterLayer: Set<string> = new Set();
  /** The results that a gain, and those that a bias, would follow. */
  readonly normalized: Set<string> = new Set();
  readonly scaled: Set<string> = new Set();
  /** The steps of arithmetic on the data and an initializer, by their outputs. */
  readonly adjustments: Map<string, Step> = new Map();
  readonly inPair: Set<Step> = new Set();

  constructor(steps: readonly Step[], varying: ReadonlySet<string>, initializers: ReadonlySet<string>) {
    const fromFile = new Set(initializers);
    for (const step of steps) {
      const { type, inputs, outputs } = step;
      // The indices of a Gather, such as those that reorder the colours, make no layer of it.
      const readsFile = inputs.slice(0, type === "Gather" ? 1 : undefined).some((name) => fromFile.has(name));
      if (!outputs.some((name) => varying.has(name))) {
        if (readsFile) fromFile.add(outputs[0]);
        continue;
      }
      this.#noteLayer(step, readsFile, type === "Div" && inputs.every((name) => varying.has(name)));
      if (readsFile && arithmetic.test(type)) this.#noteAdjustment(step);
    }
  }

  #noteLayer(step: Step, readsFile: boolean, isRatio: boolean): void {
    const { type, inputs, outputs } = step, reads = (set: ReadonlySet<string>) => inputs.some((name) => set.has(name));
    const normalizes = type.endsWith("Normalization") || isRatio || (views.has(type) && reads(this.normalized));
    const weighs = readsFile && (isLayer(step) || (type === "Mul" && reads(this.normalized)));
    if (normalizes) this.normalized.add(outputs[0]);
    if (normalizes || weighs || (views.has(type) && reads(this.scaled))) this.scaled.add(outputs[0]);
    if (weighs) this.layerSteps.add(step);
    if (weighs || reads(this.afterLayer)) outputs.forEach((name) => this.afterLayer.add(name));
  }

  #noteAdjustment(step: Step): void {
    this.adjustments.set(step.outputs[0], step);
    for (const earlier of step.inputs.flatMap((name) => this.adjustments.get(name) ?? [])) {
      if (standardizing.test(`${earlier.type} ${step.type}`)) this.inPair.add(earlier).add(step);
    }
  }
}

/** `isEarly` if a layer, or a step that standardises, is still to come. */
function arithmeticUse(layerMap: LayerMap, step: Step, other: string, isEarly: boolean): Use {
  const { type, outputs: [output] } = step, isPaired = layerMap.inPair.has(step);
  const isLate = layerMap.afterLayer.has(output);
  if (type === "Sub" || type === "Div") return isLate && !isPaired ? Use.doubtful : Use.processing;
  if ((type === "Add" ? layerMap.scaled : layerMap.normalized).has(other)) return Use.gainOrBias;
  if (isLate) return isEarly ? Use.inner : isPaired ? Use.processing : Use.doubtful;
  const isWholeModel = layerMap.layerSteps.size === 0 && !isEarly && layerMap.adjustments.get(other)?.type !== "Sub";
  if (isWholeModel) return Use.gainOrBias;
  return type === "Add" && !isPaired ? Use.offset : Use.processing;
}

/** The strongest use of each value that does not vary, seen through the steps that only prepare it. */
export function strongestUses(
  steps: readonly Step[],
  varying: ReadonlySet<string>,
  initializers: ReadonlySet<string>,
): Map<string, Use> {
  const layerMap = new LayerMap(steps, varying, initializers), uses = new Map<string, Use>(), early = new Set<string>();
  const underRoot = new Set(steps.filter(({ type }) => type === "Sqrt").map(({ inputs }) => inputs[0]));

  function useBy(step: Step, input: number): Use {
    const { type, inputs, outputs, operator } = step;
    if (operator.statistics?.includes(input)) return Use.statistic;
    if (input >= (operator.hintsFrom ?? Infinity)) return Use.fixed;
    if (operator.isFree || (type === "Add" && underRoot.has(outputs[0]))) return Use.fixed;
    if (!outputs.some((name) => varying.has(name))) {
      return Math.max(...outputs.map((name) => uses.get(name) ?? Use.other));
    }
    if (isLayer(step)) return Use.layerWeight;
    if (limits.test(type)) return Use.fixed;
    return arithmetic.test(type) ? arithmeticUse(layerMap, step, inputs[1 - input], early.has(outputs[0])) : Use.other;
  }

  for (const step of steps.toReversed()) {
    const { type, inputs, outputs } = step;
    const standardizes = (type === "Sub" || type === "Div") && layerMap.adjustments.has(outputs[0]);
    const leadsOn = standardizes || layerMap.layerSteps.has(step) || outputs.some((name) => early.has(name));
    inputs.forEach((name, input) => {
      if (name && leadsOn) early.add(name);
      if (!varying.has(name)) uses.set(name, Math.max(uses.get(name) ?? Use.fixed, useBy(step, input)));
    });
  }
  return uses;
}
