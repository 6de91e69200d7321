// Where a checkpoint's weights lie. Both kinds of checkpoint list them under transformers' names.

import type { Input } from "../../io/input.ts";
import { GabbroError } from "../../native/error.ts";
import { blockSizes } from "../../native/table.generated.ts";
import { shown } from "../../tensor/arguments.ts";
import { dtypeBytes, type FloatDtype, floatDtypes } from "../../tensor/dtype.ts";
import { type Shape, sizeOf } from "../../tensor/layout.ts";
import { type QuantizedFormat, quantizedFormats } from "../../tensor/quantized.ts";
import { op } from "./fields.ts";

export type WeightType = FloatDtype | QuantizedFormat;

/** A weight in a file, or a run of its rows. */
export interface StoredWeight {
  /** As the file spells it. */
  readonly name: string;
  readonly shape: Shape;
  readonly type: WeightType;
  readonly path: string;
  /** That of the file when it was listed. */
  readonly edition: string;
  readonly position: number;
}

export function isFormat(type: WeightType): type is QuantizedFormat {
  return Object.hasOwn(blockSizes, type);
}

export function bytesOf(shape: Shape, type: WeightType): number {
  return isFormat(type)
    ? sizeOf(shape) / blockSizes[type].weights * blockSizes[type].bytes
    : sizeOf(shape) * dtypeBytes[type];
}

/** Refuses a type that holds no weights that Gabbro can multiply. */
export function storedIn(file: Input, name: string, shape: Shape, stated: string, position: number): StoredWeight {
  const types = [...floatDtypes, ...quantizedFormats], type = types.find((each) => each === stated.toLowerCase());
  if (type) return { name, shape, type, path: file.name, edition: file.edition, position };
  const supported = types.join(", ").toUpperCase();
  throw file.unsupported(`stores the weight ${shown(name)} as ${stated}; the types supported are ${supported}`);
}

/** `count` rows from `first` on, with all axes but the last taken as one. */
export function rowsOf(weight: StoredWeight, first: number, count: number): StoredWeight {
  const columns = weight.shape[weight.shape.length - 1];
  return { ...weight, shape: [count, columns], position: weight.position + bytesOf([first, columns], weight.type) };
}

export function invalidCheckpoint(path: string, problem: string): GabbroError {
  return new GabbroError("invalid_file", `${op}: ${path} ${problem}`);
}
