// Fingerprints the user's losses and metrics when a model is saved, and verifies them when it is loaded.

import type { Tensors } from "../../nn/symbolic.ts";
import * as ops from "../../ops/mod.ts";
import { shown } from "../../tensor/arguments.ts";
import { sizeOf } from "../../tensor/layout.ts";
import type { BatchFunction } from "../losses.ts";
import type { Network } from "../network.ts";
import { firstThatWorks } from "../rehearsal.ts";
import type { Trainer } from "../trainer.ts";
import { batch, type Call, type InputSpec, openSizes, type Source, specsOf, traceCall } from "./computation.ts";
import { ChangedCode, type Fingerprint, fingerprintOf, matches, mismatch } from "./fingerprint.ts";

export interface FunctionFingerprint extends Fingerprint {
  /** The function's place among all the losses, and then all the metrics. */
  readonly position: number;
  readonly inputs: readonly InputSpec[];
  /** The model's, or another's. */
  readonly readsWeights: boolean;
}

interface ObjectivePart {
  readonly role: "loss" | "metric";
  readonly output: number;
  readonly given: unknown;
}

function partsOf({ settings: { objective: { settings } } }: Trainer): ObjectivePart[] {
  return [
    ...settings.loss.map((given, output) => ({ role: "loss" as const, output, given })),
    ...settings.metrics.flatMap((list, output) => list.map((given) => ({ role: "metric" as const, output, given }))),
  ];
}

function functionCall(model: Network<Tensors>, { role, given }: ObjectivePart, inputs: readonly InputSpec[]): Call {
  return {
    inputs,
    device: model.device,
    withGradients: role === "loss",
    run: ([output, target]) => [(given as BatchFunction)(output, target.detach())],
    weights: () => model.weights(),
  };
}

export function fingerprintObjective(model: Network<Tensors>, trainer: Trainer): FunctionFingerprint[] {
  if (trainer.fingerprintsOfMissingCode) return [...trainer.fingerprintsOfMissingCode];
  return partsOf(trainer).flatMap((part, position) => {
    if (typeof part.given !== "function" || Object.values<unknown>(ops).includes(part.given)) return [];
    const [{ shape }] = specsOf([model.outputs[part.output]], openSizes[0]), output = { shape, dtype: "f32" } as const;
    // The file does not say what targets look like. Those of the last step do, and otherwise they are the usual ones.
    const seen = trainer.lastBatch?.[part.output];
    const candidates: (readonly InputSpec[])[] = [
      ...seen && sizeOf(seen[0].shape) !== sizeOf(seen[1].shape)
        ? [seen.map(({ shape, dtype }) => ({ shape: shape.with(0, batch), dtype }))]
        : [],
      [output, output],
      [output, { shape: shape.slice(0, -1), dtype: "i32" }],
    ];
    return firstThatWorks(candidates, (inputs) => {
      const call = functionCall(model, part, inputs), sources = sourcesOf(call);
      // What the program assigns, such as an annealed factor, is a setting of the moment rather than code.
      if (sources.some((x) => x.role === "constant" && !isWeight(x) && x.tensor.version > 0)) return [];
      return { position, inputs, readsWeights: sources.some(isWeight), ...fingerprintOf(call) };
    }) ?? [];
  });
}

function sourcesOf(call: Call): readonly Source[] {
  using computation = traceCall(call);
  return computation.sources;
}

function isWeight({ role, tensor }: Source): boolean {
  return role === "weight" || (role === "constant" && (tensor.isParameter || tensor.isFrozen));
}

/**
 * A function that reads weights outside the model, such as those of the model that was saved, may be evaluated as it is.
 * Training would go on with another loss, and update those weights too.
 */
export function verifyFunction(
  op: string,
  model: Network<Tensors>,
  trainer: Trainer,
  saved: FunctionFingerprint,
): void {
  const part = partsOf(trainer)[saved.position], call = functionCall(model, part, saved.inputs);
  const failure = mismatch(() => matches(call, saved));
  if (!failure) return;
  const what = `the ${part.role} ${shown((part.given as BatchFunction).name)}`;
  if (saved.readsWeights && !failure.cause && sourcesOf(call).some((x) => x.role === "constant" && isWeight(x))) {
    if (op !== "fit" || part.role === "metric") return;
    const advice = "make it read the loaded model's weights, or restore the others as they were";
    throw new ChangedCode(what, " (it reads weights that are not this model's)", advice);
  }
  const advice = "give custom the function as it was, or leave it out to load the model for prediction only";
  throw new ChangedCode(what, failure.message && ` (${failure.message})`, advice, failure.cause);
}
