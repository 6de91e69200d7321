// The door that every public op goes through. It refuses surplus arguments, follows padding masks, and writes the
// op-level record of a trace: what was computed in the user's terms, where its nodes say only which primitives run.

import { checkArguments, isRecord } from "../tensor/arguments.ts";
import { modes } from "../tensor/modes.ts";
import type { Intercept } from "../tensor/share.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { assign } from "./assign.ts";
import type * as exported from "./mod.ts";

type Exported = typeof exported;

/** Every op by name. */
export type Ops =
  & { [Name in keyof Exported as Exported[Name] extends CallableFunction ? Name : never]: Exported[Name] }
  & { [Name in keyof Exported["fft"] as `fft.${Name}`]: Exported["fft"][Name] }
  & { [Name in keyof Exported["linalg"] as `linalg.${Name}`]: Exported["linalg"][Name] }
  & {
    assign: typeof assign;
  };

export type OpName = keyof Ops;

/** An op's arguments, with their defaults filled in, but not those inside its options. */
export type OpArguments<Name extends OpName> = Parameters<Ops[Name]>;

/**
 * One entry of the record. The result may be one of the arguments, as that of `cast` or `assign` is, and any of the
 * tensors may have been assigned or disposed since.
 */
export type OpCall<Name extends OpName = OpName> = {
  [Each in Name]: {
    readonly name: Each;
    readonly args: OpArguments<Each>;
    readonly result: ReturnType<Ops[Each]>;
    /** If the op only stands for what was done: does that to another first argument. */
    again?(first: Tensor): Tensor;
  };
}[Name];

/** Set by padding/rules.ts, which is built on the ops and so cannot be imported here. */
export const padding = {} as { follow(name: OpName, args: readonly unknown[], run: () => unknown): unknown };

/** @internal What symbolic tensors extend. An op that is given one is not run, but becomes a step of a model. */
export class Placeholder {}

/** Set by nn/op_layer.ts, which is built on the ops. */
export const symbolic = {} as { connect(name: string, args: readonly unknown[]): unknown };

/** Whether there is a symbolic tensor among an op's arguments, or in a list or the options there. */
function hasPlaceholder(args: ArrayLike<unknown>): boolean {
  return Array.from(args).flatMap((each) => isRecord(each) ? Object.values(each) : each)
    .some((each) => each instanceof Placeholder);
}

/** For a public op that does not go through `runOp`: its symbolic result, if it was given a symbolic tensor. */
export function symbolicResult<Result = Tensor>(path: string, given: ArrayLike<unknown>): Result | undefined {
  const isSymbolic = Array.prototype.some.call(given, isUnusual) && hasPlaceholder(given);
  return isSymbolic ? symbolic.connect(path, Array.from(given)) as Result : undefined;
}

/** Whether it is or holds a masked or a symbolic tensor. One quick test serves both, since few calls have either. */
function isUnusual(argument: unknown): boolean {
  if (typeof argument !== "object" || argument === null) return false;
  if (argument instanceof Tensor) return argument.masks !== undefined;
  if (Array.isArray(argument)) return typeof argument[0] === "object" && argument.some(isUnusualTensor);
  if (!isRecord(argument)) return argument instanceof Placeholder;
  for (const key in argument) if (isUnusualTensor(argument[key])) return true;
  return false;
}

function isUnusualTensor(x: unknown): boolean {
  return (x as Tensor | undefined)?.masks !== undefined || x instanceof Placeholder;
}

/** Runs the body of a public op. `given` is its `arguments`, and `args` a new list of all its parameters. */
export function runOp<Name extends OpName, Result>(
  name: Name,
  given: ArrayLike<unknown>,
  args: unknown[],
  body: (op: Name) => Result,
): Result {
  if (given.length > args.length) checkArguments(name, given, args.length);
  if (modes.insideOp) return reported(name, args, body);
  const { trace, share } = modes;
  if (share?.intercept) return intercepted(share.intercept, name, args, body);
  let isMasked = false;
  for (let i = 0; i < args.length; i++) isMasked ||= isUnusual(args[i]);
  if (!trace && !isMasked) return body(name);
  if (isMasked && hasPlaceholder(args)) return symbolic.connect(name, args) as Result;
  // Not `withMode`: this runs for every op that is traced.
  modes.insideOp = true;
  try {
    const result = isMasked
      ? padding.follow(name, args, () => reported(name, args, body)) as Result
      : reported(name, args, body);
    for (let i = 0; i < args.length; i++) args[i] = snapshot(args[i]);
    trace?.calls.push({ name, args, result: snapshot(result) } as unknown as OpCall);
    return result;
  } finally {
    modes.insideOp = false;
  }
}

function intercepted<Name extends OpName, Result>(
  intercept: Intercept,
  name: Name,
  args: unknown[],
  body: (op: Name) => Result,
): Result {
  return intercept(name, args, () => runOp(name, args, args, body)) as Result;
}

function reported<Name extends OpName, Result>(name: Name, args: unknown[], body: (op: Name) => Result): Result {
  const result = body(name);
  modes.exporter?.saw(name, name, args, result);
  return result;
}

/** The caller may go on to change a list or an options object. */
function snapshot(argument: unknown): unknown {
  if (argument instanceof Tensor) return argument;
  return Array.isArray(argument) ? argument.slice() : isRecord(argument) ? { ...argument } : argument;
}
