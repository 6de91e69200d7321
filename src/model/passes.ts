// From what fit and evaluate are given to passes over checked data.

import { type Data, digestOf, disposeExamples, type Examples, rowCount, type Samples } from "../data/examples.ts";
import {
  type Batch,
  batchCount,
  type Batches,
  checkRepeatable,
  type Feed,
  feedRows,
  isBatches,
  placeExamples,
} from "../data/feed.ts";
import { rowNumbers, shuffled } from "../data/shuffle.ts";
import type { Team } from "../distributed/team.ts";
import type { Tensors } from "../nn/symbolic.ts";
import { persistent } from "../ops/create.ts";
import { tensor } from "../ops/mod.ts";
import { checkBoolean, checkInteger, checkNumber, invalidArgument, isRecord, shown } from "../tensor/arguments.ts";
import { randomState } from "../tensor/random_state.ts";
import { Tensor } from "../tensor/tensor.ts";
import { type Intake, partsOf, type TargetRules } from "./intake.ts";
import type { Model } from "./model.ts";
import { defaultBatchSize, type FitOptions } from "./options.ts";
import type { Trainer } from "./trainer.ts";

export interface Session {
  readonly model: Model<Tensors>;
  readonly trainer: Trainer;
  readonly intake: Intake;
  readonly signal: AbortSignal | undefined;
  /** Of the option `group`, if that has several ranks. */
  readonly team: Team | undefined;
  /** Throws if the call was aborted, or the model disposed. */
  check(): void;
}

/** The samples themselves, or batches of them. */
export type Source = { readonly x: Data; readonly y: Data } | { readonly batches: Batches };

/** Takes in data, and frees all of it at the end. */
export class DataLoader {
  readonly #held: Examples[] = [];
  readonly #rules: TargetRules;

  constructor(readonly session: Session, weighsClasses: boolean) {
    this.#rules = { losses: session.trainer.losses, weighsClasses };
  }

  /** Takes the data as it is at the call. It is ready for use when `ready` has been through it. */
  take(op: string, x: Data, y: Data, sampleWeight: Samples | undefined): Examples {
    const examples = this.session.intake.examples(op, this.#rules.losses, x, y, sampleWeight);
    this.#held.push(examples);
    if (rowCount(examples) === 0) throw invalidArgument(op, "there are no samples");
    return examples;
  }

  async ready(op: string, taken: Examples): Promise<Examples> {
    const { model, intake, check } = this.session;
    check();
    const examples = placeExamples(taken, model.place());
    this.#held.push(examples);
    disposeExamples(taken);
    await intake.checkValues(op, this.#rules, examples);
    check();
    return examples;
  }

  stream(op: string, batches: Batches): Feed {
    const { intake, signal } = this.session;
    return intake.feed(op, this.#rules, batches, signal);
  }

  [Symbol.dispose](): void {
    this.#held.forEach(disposeExamples);
  }
}

export function refuseForBatches<Options>(
  op: string,
  options: Options,
  names: readonly (keyof Options & string)[],
): void {
  const given = names.find((name) => options[name] !== undefined && options[name] !== false);
  if (!given) return;
  const samples = op === "predict" ? "x" : "x and y";
  throw invalidArgument(op, `${given} needs ${samples}; an iterable's batches are used as they come, so leave it out`);
}

/** Each call starts a pass. */
export interface Passes {
  /** Whether the number of training batches is known before the first pass. */
  readonly isLengthKnown: boolean;
  train(): Feed;
  validate?(): Feed;
  /** Tells this data from that of another fit. An iterable has no digest. */
  digest(part: DataPart): Promise<string | undefined>;
}

export type DataPart = "training" | "validation";

export const validationOp = "fit: validationData";

export async function preparePasses(
  loader: DataLoader,
  source: Source,
  options: FitOptions,
  epochs: number,
): Promise<Passes> {
  const op = "fit";
  const { validationData, validationSplit = 0, shuffle = true } = options;
  const batchSize = checkInteger(op, "batchSize", options.batchSize ?? defaultBatchSize, 1);
  checkBoolean(op, "shuffle", shuffle);
  if (checkNumber(op, "validationSplit", validationSplit, 0, 1) > 0 && validationData !== undefined) {
    throw invalidArgument(op, "give validationSplit or validationData, not both");
  }
  const given = "batches" in source ? undefined : loader.take(op, source.x, source.y, options.sampleWeight);

  let validate: Passes["validate"];
  const parts: Partial<Record<DataPart, Examples>> = {};
  const digest = async (part: DataPart) => parts[part] && `${validationSplit} of ${await digestOf(parts[part])}`;
  // For a model of one input, a list that begins with a list of tensors cannot be `[x, y]`.
  const [first] = Array.isArray(validationData) && loader.session.model.inputCount === 1 ? validationData : [];
  const isStreamed = isBatches(validationData) ||
    (Array.isArray(first) && first.length > 1 && first[0] instanceof Tensor);
  if (isStreamed) {
    if (epochs > 1) checkRepeatable(op, "validationData", validationData as Batches);
    validate = () => loader.stream(validationOp, validationData as Batches);
  } else if (validationData !== undefined) {
    const taken = loader.take(validationOp, ...partsOf(validationOp, validationData as Batch));
    const examples = await loader.ready(validationOp, taken);
    parts.validation = examples;
    validate = () => feedRows(examples, undefined, batchSize);
  }

  if ("batches" in source) {
    refuseForBatches(op, options, ["sampleWeight", "validationSplit", "shuffle"]);
    if (epochs > 1) checkRepeatable(op, "the iterator of batches", source.batches);
    const train = () => loader.stream(op, source.batches);
    return { isLengthKnown: batchCount(source.batches) !== undefined, train, validate, digest };
  }
  const examples = await loader.ready(op, given as Examples);
  parts.training = examples;
  let rows = rowNumbers(rowCount(examples));
  if (validationSplit > 0) {
    const kept = rows.length - Math.round(rows.length * validationSplit);
    if (kept === 0 || kept === rows.length) {
      const empty = kept === 0 ? "train on" : "validate on";
      throw invalidArgument(
        op,
        `a validationSplit of ${validationSplit} leaves none of ${rows.length} rows to ${empty}`,
      );
    }
    if (shuffle) rows = shuffled(rows, loader.session.model.splitSeed ??= randomState().seed | 0);
    const heldOut = rows.slice(kept);
    rows = rows.slice(0, kept);
    parts.validation = examples;
    validate = () => feedRows(examples, heldOut, batchSize);
  }
  const train = () => feedRows(examples, shuffle ? shuffled(rows) : rows, batchSize);
  return { isLengthKnown: true, train, validate, digest };
}

/** A weight for each class, on the model's device. */
export function classWeightsOf(model: Model<Tensors>, classWeight: NonNullable<FitOptions["classWeight"]>): Tensor {
  const op = "fit";
  if (!isRecord(classWeight) && !Array.isArray(classWeight)) {
    throw invalidArgument(op, `classWeight must be a record such as { 1: 10 }, not ${shown(classWeight)}`);
  }
  const { outputs } = model;
  if (outputs.length > 1) throw invalidArgument(op, "classWeight is for a model with one output; use sampleWeight");
  const classes = Math.max(2, outputs[0].shape.at(-1) ?? 1);
  const weights = new Float32Array(classes).fill(1);
  for (const [label, weight] of Object.entries(classWeight)) {
    const index = checkInteger(
      op,
      "each class in classWeight",
      /^\d+$/.test(label) ? Number(label) : label,
      0,
      classes - 1,
    );
    weights[index] = checkNumber(op, "each weight in classWeight", weight, 0);
  }
  return persistent(() => tensor(weights, { device: model.device }));
}
