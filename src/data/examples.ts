// Turns the data that users pass to a model into tensors that the model owns, one row for each sample.

import { persistent, upload } from "../ops/create.ts";
import { maskOf, withMask } from "../ops/mask.ts";
import { isBatchOn } from "../ops/padding/views.ts";
import { hostData, type Values } from "../ops/values.ts";
import { invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import { isFloat } from "../tensor/dtype.ts";
import { checkTensor, Tensor } from "../tensor/tensor.ts";

/** A tensor on any device, or nested arrays, with the samples along the first axis. */
export type Samples = Tensor | Values;

/** The samples of one input or output, or a list of them for a model that has several. */
export type Data = Samples | readonly Samples[];

/** Rows that belong together. Each tensor is a view of the user's, so they may change or dispose theirs. */
export interface Examples {
  readonly inputs: readonly Tensor[];
  /** For each input that came with padding, its bools `[n, steps]`. No column carries a mask itself. */
  readonly masks: readonly (Tensor | undefined)[];
  /** Empty for prediction. */
  readonly targets: readonly Tensor[];
  readonly weights: Tensor | undefined;
  /** Set once the targets are found to hold an ignored class or NaN, so that no other step pays to look for those. */
  hasGaps?: true;
}

export function columnsOf({ inputs, masks, targets, weights }: Examples): Tensor[] {
  return [...inputs, ...masks, ...targets, weights].filter((x) => x !== undefined);
}

export function mapColumns(examples: Examples, change: (x: Tensor) => Tensor): Examples {
  const { inputs, masks, targets, weights } = examples;
  return {
    ...examples,
    inputs: inputs.map((x) => change(x)),
    masks: masks.map((x) => x && change(x)),
    targets: targets.map((x) => change(x)),
    weights: weights && change(weights),
  };
}

export function rowCount(examples: Examples): number {
  return examples.inputs[0].shape[0];
}

export function disposeExamples(examples: Examples): void {
  for (const x of columnsOf(examples)) x.dispose();
}

/** How errors name one of `count` columns: `x`, or `x[1]`. */
export function columnName(name: string, index: number, count: number): string {
  return count === 1 ? name : `${name}[${index}]`;
}

/** One entry for each of a model's inputs or outputs. */
export function splitData(op: string, name: string, data: Data, count: number, what: string): Samples[] {
  const isList = Array.isArray(data) && (count > 1 || data.some((each) => each instanceof Tensor));
  const parts = isList ? Array.from(data as Samples[]) : [data as Samples];
  if (parts.length === count) return parts;
  const wanted = count === 1
    ? `1 ${what}, so ${name} must be one tensor or nested array`
    : `${count} ${what}s, so ${name} must be a list of ${count}`;
  throw invalidArgument(op, `the model has ${wanted}, not ${isList ? `a list of ${parts.length}` : shown(data)}`);
}

/**
 * Plain numbers become f32 on the CPU, whatever the default dtype. With `"whole"` they must be integers, and with
 * `"natural"` they become i32 if they all are, and a typed array of integers keeps its dtype.
 */
export function toColumn(op: string, name: string, samples: Samples, kind: "float" | "whole" | "natural"): Tensor {
  const isTensor = samples instanceof Tensor;
  if (!isTensor && !Array.isArray(samples) && !ArrayBuffer.isView(samples)) {
    throw invalidArgument(op, `${name} must be a Tensor or nested arrays of numbers, not ${shown(samples)}`);
  }
  if (isTensor && checkTensor(op, samples, name).shape.length === 0) {
    throw shapeMismatch(op, `${name} is a single number; its first axis must be the samples`);
  }
  if (isTensor) return persistent(() => withoutPadding(samples).detach());
  let data = hostData(`${op}: ${name}`, samples, kind === "whole" ? "i32" : "f32", kind === "whole");
  const values = data.bytes as Float32Array;
  if (kind === "natural" && !isFloat(data.stored)) data = { ...data, dtype: data.stored };
  else if (kind === "natural" && values.every((value) => (value | 0) === value)) {
    data = { shape: data.shape, bytes: new Int32Array(values), stored: "i32", dtype: "i32" };
  }
  return persistent(() => upload(op, data, "cpu"));
}

/** The values alone. Those at padding have no meaning, and need not even be finite, so they become zeros. */
function withoutPadding(x: Tensor): Tensor {
  const mask = maskOf(x);
  return withMask(mask ? withMask(x, mask) : x, null);
}

/** The padding of an input, as a column of its own from which rows can be picked. */
export function toMaskColumn(op: string, name: string, samples: Samples): Tensor | undefined {
  if (!(samples instanceof Tensor && samples.masks?.length)) return undefined;
  if (samples.masks.every((mask) => mask.steps.axis === 1 && isBatchOn(mask, 0))) {
    return persistent(() => maskOf(samples)?.detach());
  }
  const advice = "give it as [n, steps, ...], or clear its mask with withMask(x, null)";
  throw invalidArgument(op, `${name} has padding along an axis other than the second; ${advice}`);
}

export function checkRowCounts(op: string, named: readonly (readonly [string, Tensor])[]): void {
  const [[firstName, first]] = named;
  const odd = named.find(([, { shape }]) => shape[0] !== first.shape[0]);
  if (!odd) return;
  const counts = `${firstName} has ${first.shape[0]} rows, but ${odd[0]} has ${odd[1].shape[0]}`;
  throw shapeMismatch(op, `${counts}; each needs one row for every sample`);
}

const mostDigested = 1024;

/** Tells one data set from another by its shapes and its first values. Last bits, which devices differ in, do not count. */
export async function digestOf(examples: Examples): Promise<string> {
  const parts = columnsOf(examples).map(async (x) => {
    const rows = Math.min(x.shape[0], Math.ceil(mostDigested * x.shape[0] / Math.max(1, x.size)));
    using first = persistent(() => x.slice([0], [rows]).detach());
    const values = await first.read("f32");
    return `${x.shape} ${values.reduce((sum, value, i) => sum + Math.abs(value) * Math.sin(i + 1), 0).toPrecision(3)}`;
  });
  return (await Promise.all(parts)).join("; ");
}
