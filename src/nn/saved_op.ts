// A call of an op as data, which a model file can hold.

import { Placeholder, symbolic } from "../ops/call.ts";
import * as ops from "../ops/mod.ts";
import { scan } from "../ops/scan.ts";
import { checkDepth, invalidArgument, isRecord, shown } from "../tensor/arguments.ts";
import { Tensor } from "../tensor/tensor.ts";
import { inFormOf, listOf, SymbolicTensor, type Tensors } from "./symbolic.ts";

export interface SavedOp {
  /** As it is reached from `gb`, such as `"add"` or `"fft.rfft"`. */
  readonly op: string;
  /** A tensor is `{ input }`, with its number. JSON has no undefined, so that is `{ omitted }`. */
  readonly args: readonly unknown[];
}

export function opNamed(path: string): (...args: unknown[]) => unknown {
  const member = (owner: unknown, name: string) =>
    Object.hasOwn(Object(owner), name) && Reflect.get(Object(owner), name);
  const found = path.split(".").reduce(member, { ...ops, scan });
  if (typeof found === "function") return found as (...args: unknown[]) => unknown;
  throw invalidArgument("a saved op", `there is no op ${shown(path)}`);
}

/** What takes an item's place, if anything. */
type Replace = (item: unknown) => { to: unknown } | undefined;

/** A copy of the lists and records in `value`, in which `replace` has had its say on each item. */
export function mapItems(value: unknown, replace: Replace, depth = 0): unknown {
  checkDepth("a saved op", "an argument", depth);
  const replaced = replace(value), inner = (item: unknown) => mapItems(item, replace, depth + 1);
  if (replaced) return replaced.to;
  if (Array.isArray(value)) return Array.from(value, inner);
  return isRecord(value) ? Object.fromEntries(Object.entries(value).map(([key, item]) => [key, inner(item)])) : value;
}

/** `replace` deals with the tensors. */
export function encodeArguments(args: readonly unknown[], replace: Replace): unknown[] {
  return mapItems(args, (item) => {
    if (ArrayBuffer.isView(item)) return { to: Array.from(item as Float32Array, Number) };
    return item === undefined ? { to: { omitted: true } } : replace(item);
  }) as unknown[];
}

export function decodeArguments(args: readonly unknown[], inputs: readonly Tensor[], replace?: Replace): unknown[] {
  return mapItems(args, (item) => {
    if (!isRecord(item)) return replace?.(item);
    return "input" in item ? { to: inputs[item.input as number] } : "omitted" in item ? { to: undefined } : undefined;
  }) as unknown[];
}

/** What a function does, if that is only to call ops. Tensors are numbered: its inputs, then each call's results. */
export interface SavedFunction {
  readonly calls: readonly SavedOp[];
  readonly result: number | number[];
}

/** Tells a function nothing of its tensor, so the ops that the function calls are those that it always would. */
class Opaque extends Placeholder {
  constructor(readonly number: number) {
    super();
  }
}

function unrecordable(): never {
  throw new Error("it does more than call ops on its input");
}

for (const name of ["shape", "dtype", "size", "device", "requiresGrad"]) {
  Object.defineProperty(Opaque.prototype, name, { get: unrecordable });
}

// A method passes `this` to its op, so those of a tensor serve as they are.
for (const [name, method] of Object.entries(Object.getOwnPropertyDescriptors(Tensor.prototype))) {
  if (Object.hasOwn(ops, name) || ["data", "read", "toArray", "item", "assign"].includes(name)) {
    Object.defineProperty(Placeholder.prototype, name, method);
  }
}

/** Undefined if the function looks at a shape, uses a tensor or a layer of its own, or fails. */
export function recordFunction(fn: (x: never) => unknown, inputs: Tensors): SavedFunction | undefined {
  const { connect } = symbolic, values: unknown[] = [], calls: SavedOp[] = [];
  const hidden = (x: unknown) => new Opaque(values.push(x) - 1);
  const numberOf = (x: unknown) => x instanceof Opaque ? x.number : unrecordable();
  const isPlain = (x: unknown) => Object(x) !== x || Array.isArray(x) || isRecord(x);
  symbolic.connect = (op, given) => {
    calls.push({ op, args: encodeArguments(given, (x) => isPlain(x) ? undefined : { to: { input: numberOf(x) } }) });
    const result = connect(
      op,
      mapItems(given, (x) => x instanceof Opaque ? { to: values[x.number] } : undefined) as [],
    );
    return mapItems(result, (x) => x instanceof SymbolicTensor ? { to: hidden(x) } : undefined);
  };
  try {
    const result = fn(inFormOf(inputs, listOf(inputs).map(hidden)) as never);
    return { calls, result: inFormOf(result, listOf(result).map(numberOf)) };
  } catch {
    return undefined;
  } finally {
    symbolic.connect = connect;
  }
}

export function replayFunction({ calls, result }: SavedFunction): (x: Tensors) => Tensors {
  return (x) => {
    const values = listOf(x),
      add = (y: unknown) =>
        y instanceof Tensor || y instanceof Placeholder ? { to: values.push(y as Tensor) } : undefined;
    for (const { op, args } of calls) mapItems(opNamed(op)(...decodeArguments(args, values)), add);
    return inFormOf(result, listOf(result).map((number) => values[number]));
  };
}
