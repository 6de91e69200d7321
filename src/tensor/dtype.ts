import { DtypeCode } from "../native/table.generated.ts";
import { checkChoice } from "./arguments.ts";

/** How a tensor's elements are stored. */
export type Dtype = "f32" | "f16" | "bf16" | "i32" | "i64" | "i8" | "u8" | "bool";
/** The dtypes that can have gradients. */
export type FloatDtype = "f32" | "f16" | "bf16";
/** How elements are computed: 16-bit floats as f32, and the narrow integers as i32. */
export type DtypeClass = "f32" | "i32" | "i64";

export const dtypes = Object.keys(DtypeCode) as readonly Dtype[];
export const floatDtypes: readonly FloatDtype[] = ["f32", "f16", "bf16"];

export const dtypeBytes: Record<Dtype, number> = { f32: 4, f16: 2, bf16: 2, i32: 4, i64: 8, i8: 1, u8: 1, bool: 1 };

export function isFloat(dtype: Dtype): dtype is FloatDtype {
  return dtype === "f32" || dtype === "f16" || dtype === "bf16";
}

export function classOf(dtype: Dtype): DtypeClass {
  return isFloat(dtype) ? "f32" : dtype === "i64" ? "i64" : "i32";
}

export function checkDtype(op: string, dtype: unknown): Dtype {
  return checkChoice(op, "dtype", dtype, dtypes);
}

const breadth: Record<Dtype, number> = { bool: 0, u8: 1, i8: 1, i32: 2, i64: 3, f16: 4, bf16: 4, f32: 5 };

/** PyTorch's promotion, with i32 where it would give the i16 that Gabbro lacks. */
export function promote(a: Dtype, b: Dtype): Dtype {
  if (a === b || breadth[a] > breadth[b]) return a;
  if (breadth[b] > breadth[a]) return b;
  return isFloat(a) ? "f32" : "i32";
}

/** The least value of an integer dtype, and one more than its greatest. */
export const integerRange: Record<Exclude<Dtype, FloatDtype | "bool">, readonly [number, number]> = {
  i8: [-128, 128],
  u8: [0, 256],
  i32: [-(2 ** 31), 2 ** 31],
  i64: [-(2 ** 63), 2 ** 63],
};

/** Whether the number, less any fraction, is within an integer dtype. Floats and bool take any number. */
export function fitsDtype(value: number | bigint, dtype: Dtype): boolean {
  if (isFloat(dtype) || dtype === "bool") return true;
  const whole = typeof value === "number" ? Math.trunc(value) : value;
  return whole >= integerRange[dtype][0] && whole < integerRange[dtype][1];
}
