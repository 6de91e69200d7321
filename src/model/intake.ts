// Takes data in for a model, and refuses what does not suit it before any of it is used.

import {
  checkRowCounts,
  columnName,
  type Data,
  disposeExamples,
  type Examples,
  rowCount,
  type Samples,
  splitData,
  toColumn,
  toMaskColumn,
} from "../data/examples.ts";
import { type Batch, type Batches, type Feed, feedBatches } from "../data/feed.ts";
import { checkValues, type Range } from "../data/ranges.ts";
import { checkHoldsIds } from "../nn/layers/embedding.ts";
import { probe } from "../nn/probe.ts";
import { batchShapeText, listOf, SymbolicTensor, type Tensors } from "../nn/symbolic.ts";
import { persistent } from "../ops/create.ts";
import { withMask } from "../ops/mask.ts";
import { checkOptions, invalidArgument, isRecord, shapeMismatch, shown } from "../tensor/arguments.ts";
import { isFloat } from "../tensor/dtype.ts";
import { sameShape, type Shape } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { checkTarget, classRange, gapsFor, type Loss } from "./losses.ts";
import type { Network } from "./network.ts";

/** The shapes of outputs are remembered for this many shapes of inputs. */
const mostShapes = 256;

/** What the targets must suit. */
export interface TargetRules {
  /** One for each output. */
  readonly losses: readonly Loss[];
  readonly weighsClasses: boolean;
}

export class Intake {
  readonly #network: Network<Tensors>;
  readonly #outputShapes = new Map<string, Shape[]>();

  constructor(network: Network<Tensors>) {
    this.#network = network;
  }

  /** For prediction. */
  inputs(op: string, x: Data): Examples {
    return persistent(() => {
      const inputs = this.#inputs(op, x);
      checkRowCounts(op, labelled("x", inputs));
      return { inputs, masks: this.#masks(op, x), targets: [], weights: undefined };
    });
  }

  #inputs(op: string, x: Data): Tensor[] {
    const network = this.#network, count = network.inputCount;
    network.checkLive(op);
    return splitData(op, "x", x, count, "input").map((samples, i) => {
      const name = columnName("x", i, count), vocabulary = network.vocabularyOf(i);
      const column = toColumn(op, name, samples, vocabulary ? "whole" : "float");
      if (vocabulary) checkHoldsIds(op, name, column.dtype, vocabulary);
      const given = column.shape.slice(1);
      const { inputs: { [i]: { shape } }, isInferred } = network.graph(op, given.includes(0) ? undefined : given);
      const fits = given.length === shape.length &&
        (isInferred || shape.every((size, axis) => (size ?? given[axis]) === given[axis]));
      if (fits) return column;
      if (sameShape([...given, 1], shape as Shape)) return column.unsqueeze(-1);
      const advice = column.shape.length === shape.length
        ? "; the first axis is the samples, even if there is one"
        : "";
      throw shapeMismatch(
        op,
        `${name} has shape ${shown(column.shape)}, but the model takes ${batchShapeText(shape)}${advice}`,
      );
    });
  }

  #masks(op: string, x: Data): (Tensor | undefined)[] {
    const count = this.#network.inputCount;
    return splitData(op, "x", x, count, "input").map((samples, i) =>
      toMaskColumn(op, columnName("x", i, count), samples)
    );
  }

  /** A batch's inputs in the model's dtypes, with their padding. Ids stay as they came, so that none is rounded. */
  converted({ inputs, masks }: Pick<Examples, "inputs" | "masks">): Tensor[] {
    const declared = this.#network.inputs;
    return inputs.map((x, i) => {
      const values = this.#network.vocabularyOf(i) ? x : x.cast(declared[i].dtype), mask = masks[i];
      return mask ? withMask(values, mask) : values;
    });
  }

  /** For training and evaluation. `checkValues` finishes what this begins. */
  examples(op: string, losses: readonly Loss[], x: Data, y: Data, sampleWeight: Samples | undefined): Examples {
    return persistent(() => {
      const inputs = this.#inputs(op, x);
      const targets = splitData(op, "y", y, losses.length, "output")
        .map((samples, i) => toColumn(op, columnName("y", i, losses.length), samples, "natural"));
      const weights = sampleWeight === undefined ? undefined : toColumn(op, "sampleWeight", sampleWeight, "float");
      const examples = { inputs, masks: this.#masks(op, x), targets, weights };
      checkRowCounts(op, namedColumns(examples));
      return examples;
    });
  }

  async checkValues(op: string, { losses, weighsClasses }: TargetRules, examples: Examples): Promise<void> {
    const outputs = this.outputShapes(examples);
    const ranges = [
      ...examples.inputs.map((_, i) => this.#inputRange(i)),
      ...labelled("y", examples.targets).map(([name, { shape, dtype }], i) => {
        const range = checkTarget(op, name, losses[i], outputs[i], shape);
        if (range?.isWhole) checkHoldsIds(op, name, dtype, range.most + 1);
        return range ?? (weighsClasses ? classRange(losses[i], outputs[i], shape) : undefined);
      }),
      weightRange,
    ];
    const gaps = examples.targets.map(({ shape }, i) => gapsFor(losses[i], outputs[i], shape));
    const checks = namedColumns(examples)
      .map(([name, column], i) => checkValues(op, name, column, ranges[i], gaps[i - examples.inputs.length]));
    for (const check of await Promise.allSettled(checks)) {
      if (check.status === "rejected") throw check.reason;
      if (check.value) examples.hasGaps = true;
    }
  }

  #inputRange(index: number): Range | undefined {
    const count = this.#network.vocabularyOf(index), { dtype } = this.#network.inputs[index];
    if (count) {
      const rule = `the embedding has ${count} ids, so they must be whole numbers from 0 to ${count - 1}`;
      return { least: 0, most: count - 1, isWhole: true, code: "index_out_of_range", rule };
    }
    const rule = `the input is ${dtype}, so it takes whole numbers`;
    return isFloat(dtype)
      ? undefined
      : { least: -Infinity, most: Infinity, isWhole: true, code: "invalid_argument", rule };
  }

  outputShapes(examples: Examples): Shape[] {
    const network = this.#network, declared = network.inputs;
    const shapes = examples.inputs.map(({ shape }) => shape.slice(1));
    const key = JSON.stringify(shapes);
    const isFixed = network.outputs.every(({ shape }) => shape.length <= 1 && shape[0] !== null);
    let found = isFixed || key === JSON.stringify(declared.map(({ shape }) => shape))
      ? network.outputs.map(({ shape }) => shape as Shape)
      : this.#outputShapes.get(key);
    if (!found) {
      const standIns = shapes.map((shape, i) => new SymbolicTensor(shape, declared[i].dtype));
      found = listOf(probe(network, standIns)).map(({ shape }) => shape.slice(1));
      if (this.#outputShapes.size === mostShapes) this.#outputShapes.clear();
      this.#outputShapes.set(key, found);
    }
    return found.map((shape) => [rowCount(examples), ...shape]);
  }

  /** Checks each batch as it comes. */
  feed(op: string, rules: TargetRules, batches: Batches, signal: AbortSignal | undefined): Feed {
    return feedBatches(op, batches, async (batch, index) => {
      const where = `${op}: batch ${index + 1}`;
      const examples = this.examples(where, rules.losses, ...partsOf(where, batch));
      try {
        await this.checkValues(where, rules, examples);
        return examples;
      } catch (error) {
        disposeExamples(examples);
        throw error;
      }
    }, signal);
  }
}

const weightRange: Range = {
  least: 0,
  most: Infinity,
  isWhole: false,
  code: "invalid_argument",
  rule: "a weight cannot be negative",
};

function labelled(name: string, columns: readonly Tensor[]): [string, Tensor][] {
  return columns.map((column, i) => [columnName(name, i, columns.length), column]);
}

function namedColumns({ inputs, targets, weights }: Examples): [string, Tensor][] {
  return [...labelled("x", inputs), ...labelled("y", targets), ...labelled("sampleWeight", weights ? [weights] : [])];
}

export function partsOf(op: string, batch: Batch): [x: Data, y: Data, sampleWeight: Samples | undefined] {
  if (Array.isArray(batch) && (batch.length === 2 || batch.length === 3)) return [batch[0], batch[1], batch[2]];
  if (!isRecord(batch)) throw invalidArgument(op, `expected { x, y } or [x, y], not ${shown(batch)}`);
  const { x, y, sampleWeight } = checkOptions(op, batch as Exclude<Batch, readonly unknown[]>, [
    "x",
    "y",
    "sampleWeight",
  ]);
  return [x, y, sampleWeight];
}
