// Calls into C, alike in Deno and Bun.

import process from "node:process";
import { isBun } from "./runtime.ts";

interface Types {
  i32: number;
  u32: number;
  f64: number;
  u64: bigint;
  buffer: ArrayBufferView;
  void: void;
}

/** For each function, the types of its parameters and of its result. */
export type Signatures = Record<string, readonly [readonly (keyof Types)[], keyof Types]>;

type Arguments<Names> = { -readonly [I in keyof Names]: Types[Names[I] & keyof Types] };
export type Bound<Given extends Signatures> = {
  [Name in keyof Given]: (...args: Arguments<Given[Name][0]> & unknown[]) => Types[Given[Name][1]];
};

interface Ffi {
  dlopen(path: string, symbols: Record<string, object>): { symbols: Record<string, unknown> };
}

/** `more` are declarations in the runtime's own form. */
export function bind<Given extends Signatures>(path: string, signatures: Given, more: object = {}): Bound<Given> {
  const declarations = Object.entries(signatures).map(([name, [parameters, result]]) => {
    const args = parameters.map((type) => type === "buffer" ? "ptr" : type);
    return [name, isBun ? { args, returns: result } : { parameters, result }];
  });
  const ffi = (isBun ? process.getBuiltinModule("bun:ffi") : Reflect.get(globalThis, "Deno")) as unknown as Ffi;
  return ffi.dlopen(path, { ...Object.fromEntries(declarations), ...more }).symbols as Bound<Given>;
}
