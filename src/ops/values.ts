// Turns what users write, nested arrays and typed arrays, into bytes of a dtype.

import { invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import { defaultDtype } from "../tensor/device.ts";
import { type Dtype, fitsDtype, isFloat } from "../tensor/dtype.ts";
import { checkLimits, sizeOf } from "../tensor/layout.ts";
import { limits } from "../native/table.generated.ts";

/** Numbers, bigints or booleans, in arrays nested to any depth. A typed array may stand for an innermost one. */
export type Values = number | bigint | boolean | readonly Values[] | (ArrayBufferView & ArrayLike<number | bigint>);

export interface HostData {
  readonly shape: number[];
  readonly bytes: ArrayBufferView;
  /** The dtype of `bytes`, and the one that the tensor should have. */
  readonly stored: Dtype;
  readonly dtype: Dtype;
}

export const arrayTypes = {
  f32: Float32Array,
  i32: Int32Array,
  i64: BigInt64Array,
  i8: Int8Array,
  u8: Uint8Array,
  bool: Uint8Array,
} as const;

/** Typed arrays whose bytes are a dtype's. */
const exactDtypes: Record<string, Dtype> = {
  Float32Array: "f32",
  Float16Array: "f16",
  Int32Array: "i32",
  BigInt64Array: "i64",
  Int8Array: "i8",
  Uint8Array: "u8",
  Uint8ClampedArray: "u8",
};
/** The narrowest dtype that holds each of the others. */
const widerDtypes: Record<string, Dtype> = {
  Int16Array: "i32",
  Uint16Array: "i32",
  Uint32Array: "i64",
  BigUint64Array: "i64",
};

function isList(value: unknown): value is ArrayLike<unknown> {
  return Array.isArray(value) || (ArrayBuffer.isView(value) && "length" in value);
}

function holdsNumbers(row: readonly unknown[]): boolean {
  // Not `every`, which passes over holes.
  for (let i = 0; i < row.length; i++) if (typeof row[i] !== "number") return false;
  return true;
}

function arrayDtype(value: unknown, table: Record<string, Dtype>): Dtype | undefined {
  return ArrayBuffer.isView(value) ? table[Reflect.get(value, Symbol.toStringTag)] : undefined;
}

/** With `whole`, a fraction is an error; otherwise an integer dtype drops it. */
export function hostData(op: string, values: Values, wanted: Dtype | undefined, whole = false): HostData {
  const exact = arrayDtype(values, exactDtypes);
  if (exact && !(whole && isFloat(exact)) && (wanted === undefined || wanted === exact || isFloat(wanted))) {
    return {
      shape: [(values as Float32Array).length],
      bytes: values as Float32Array,
      stored: exact,
      dtype: wanted ?? exact,
    };
  }
  const shape: number[] = [];
  let first: unknown = values;
  let innermost: unknown;
  for (; isList(first) && shape.length <= limits.rank; first = first[0]) shape.push((innermost = first).length);
  checkLimits(op, shape);

  const byFirstValue = typeof first === "boolean" ? "bool" : typeof first === "bigint" ? "i64" : defaultDtype();
  const dtype = wanted ?? arrayDtype(innermost, exactDtypes) ?? arrayDtype(innermost, widerDtypes) ?? byFirstValue;
  const stored = isFloat(dtype) ? "f32" : dtype;
  const bytes = new arrayTypes[stored](sizeOf(shape));
  const path: number[] = [];
  const where = () => path.length === 0 ? "the value" : `the value at ${shown(path)}`;
  let position = 0;

  /** Whether a row needs no check of each value. */
  const isTakenWhole = (row: ArrayLike<unknown>): boolean => {
    if (stored !== "f32") return arrayDtype(row, exactDtypes) === stored;
    return !whole && (Array.isArray(row) ? holdsNumbers(row) : typeof row[0] === "number");
  };
  const visit = (item: unknown): void => {
    const depth = path.length;
    if (depth < shape.length) {
      if (!isList(item) || item.length !== shape[depth]) {
        const found = isList(item) ? `has length ${item.length}` : `is ${shown(item)}`;
        throw shapeMismatch(op, `the arrays are ragged: ${where()} ${found}, but the first has length ${shape[depth]}`);
      }
      if (depth === shape.length - 1 && isTakenWhole(item)) {
        (bytes as Float32Array).set(item as ArrayLike<number>, position);
        position += item.length;
        return;
      }
      for (path.push(0); path[depth] < item.length; path[depth]++) visit(item[path[depth]]);
      path.pop();
      return;
    }
    if (typeof item !== "number" && typeof item !== "bigint" && typeof item !== "boolean") {
      throw invalidArgument(op, `${where()} is ${shown(item)}, not a number`);
    }
    if (!wanted && dtype === "bool" && typeof item !== "boolean") {
      throw invalidArgument(op, `${where()} is a number among booleans; say which dtype you want`);
    }
    const number = typeof item === "boolean" ? Number(item) : item;
    if (whole && !Number.isInteger(Number(number))) {
      throw invalidArgument(op, `${where()} is ${number}, not a whole number`);
    }
    if (!wanted && stored !== "f32" && !Number.isInteger(Number(number))) {
      throw invalidArgument(op, `${where()} is ${number} among integers; say which dtype you want`);
    }
    if (!fitsDtype(number, stored)) throw invalidArgument(op, `${where()} is ${number}, which ${dtype} cannot hold`);
    if (bytes instanceof BigInt64Array) {
      bytes[position++] = typeof number === "bigint" ? number : BigInt(Math.trunc(number));
    } else bytes[position++] = stored === "bool" ? Number(Number(number) !== 0) : Number(number);
  };
  visit(values);
  return { shape, bytes, stored, dtype };
}
