// A model's inputs and outputs, and the check of what is passed for them.

import type { Input } from "../io/input.ts";
import { GabbroError } from "../native/error.ts";
import { cast, to } from "../ops/convert.ts";
import { upload } from "../ops/create.ts";
import { hostData, type Values } from "../ops/values.ts";
import { invalidArgument, isRecord, shapeMismatch, shown } from "../tensor/arguments.ts";
import { type Dtype, isFloat, promote } from "../tensor/dtype.ts";
import { checkTensor, Tensor } from "../tensor/tensor.ts";
import type { ValueInfoProto } from "./file/schema.ts";
import { dtypeOfType } from "./file/tensors.ts";

/** An input or output of an ONNX model. */
export interface OnnxValueInfo {
  /** Its key in the records that `run` takes and gives. */
  readonly name: string;
  /** As the file declares it. */
  readonly dtype: Dtype;
  /** A size that can vary is its name in the file, such as `"batch_size"`, or `"?"` if it has none. */
  readonly shape: readonly (number | string)[];
}

/** Those whose rank the file leaves open. Their `shape` is empty. */
const ofAnyShape = new WeakSet<OnnxValueInfo>();

export function describe(file: Input, { name, type }: ValueInfoProto): OnnxValueInfo {
  const dtype = dtypeOfType[type?.tensor?.type ?? 0], dims = type?.tensor?.shape?.dims;
  if (!dtype) throw file.damaged(`the value ${shown(name)} has no type`);
  const shape = (dims ?? []).map(({ value, name }) => value !== undefined && value >= 0 ? Number(value) : name || "?");
  const info = Object.freeze({ name, dtype, shape: Object.freeze(shape) });
  if (!dims) ofAnyShape.add(info);
  return info;
}

/** What was given for each input, in the model's order. */
export function inOrder<Given>(op: string, infos: readonly OnnxValueInfo[], given: Record<string, Given>): Given[] {
  const names = infos.map(({ name }) => name),
    all = () => `the inputs are ${names.map((name) => shown(name)).join(", ")}`;
  if (!isRecord(given)) throw invalidArgument(op, `expected a record of inputs by name, not ${shown(given)}; ${all()}`);
  const known = new Set(names), unknown = Object.keys(given).find((name) => !known.has(name));
  if (unknown !== undefined) throw invalidArgument(op, `there is no input ${shown(unknown)}; ${all()}`);
  const missing = names.find((name) => !Object.hasOwn(given, name));
  if (missing !== undefined) throw invalidArgument(op, `the input ${shown(missing)} is missing; ${all()}`);
  return names.map((name) => given[name]);
}

/** An input in its declared dtype, on the device. With `anyBatch`, its first axis may differ from the declared one. */
export function checkInput(
  op: string,
  info: OnnxValueInfo,
  given: Tensor | Values,
  device: string,
  anyBatch: boolean,
): Tensor {
  const { name, dtype, shape } = info, label = () => `the input ${shown(name)}`;
  const x = given instanceof Tensor
    ? checkTensor(op, given)
    : upload(op, hostData(`${op}: ${label()}`, given, dtype, !isFloat(dtype)), device);
  const fits = (size: number | string, axis: number) =>
    typeof size === "string" || size === x.shape[axis] || (anyBatch && axis === 0);
  if (!ofAnyShape.has(info) && (x.shape.length !== shape.length || !shape.every(fits))) {
    throw shapeMismatch(op, `${label()} has shape ${shown(x.shape)}, but the model takes [${shape.join(", ")}]`);
  }
  if (isFloat(dtype) ? !isFloat(x.dtype) : promote(x.dtype, dtype) !== dtype) {
    throw new GabbroError(
      "dtype_mismatch",
      `${op}: ${label()} is ${x.dtype}, but the model takes ${dtype}; use cast("${dtype}"), or make it with that dtype`,
    );
  }
  return cast(to(x, device), dtype);
}
