// Checks of what users pass in. Each error starts with the op's name.

import { GabbroError } from "../native/error.ts";

/** A short rendering of any value, for an error message. */
export function shown(value: unknown, depth = 0): string {
  if (typeof value === "string") return JSON.stringify(value.length > 60 ? `${value.slice(0, 60)}…` : value);
  if (Array.isArray(value) && depth < 2) {
    const items = value.slice(0, 10).map((item) => shown(item, depth + 1));
    return `[${items.join(", ")}${value.length > 10 ? ", …" : ""}]`;
  }
  if (typeof value === "function") return "a function";
  if (typeof value !== "object" || value === null) return String(value);
  const kind = Object.getPrototypeOf(value)?.constructor?.name ?? "Object";
  return `${/^[AEIO]/.test(kind) ? "an" : "a"} ${kind}`;
}

export function invalidArgument(op: string, problem: string): GabbroError {
  return new GabbroError("invalid_argument", `${op}: ${problem}`);
}

export function shapeMismatch(op: string, problem: string): GabbroError {
  return new GabbroError("shape_mismatch", `${op}: ${problem}`);
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null;
}

/**
 * Refuses more than `most` arguments, which would be ignored. It lets pass the index and the array that follow an item
 * in `xs.map(gb.relu)` or `xs.reduce(gb.add)`.
 */
export function checkArguments(op: string, given: ArrayLike<unknown>, most: number): void {
  if (given.length <= most) return;
  const surplus = Array.from(given).slice(most), [index, array] = surplus;
  const isCallback = most > 0 && surplus.length === 2 && typeof index === "number" && Array.isArray(array) &&
    index in array && Object.is(array[index], given[most - 1]);
  const ignored = surplus.find((each) => each !== undefined);
  if (isCallback || ignored === undefined) return;
  const takes = most === 0 ? "no arguments" : `at most ${most} argument${most === 1 ? "" : "s"}`;
  const last = Array.from(given).slice(Math.max(0, most - 1)), mayBeList = most > 0 && last.every(Number.isInteger);
  const advice = mayBeList ? `leave that out, or if ${shown(last)} is one list, pass it as an array` : "leave that out";
  throw invalidArgument(op, `it takes ${takes}, so it cannot obey ${shown(ignored)}; ${advice}`);
}

/** Refuses anything but a plain object whose keys are all known. */
export function checkOptions<Options extends object>(
  op: string,
  options: Options,
  known: readonly (keyof Options)[],
): Options {
  if (!isRecord(options)) throw invalidArgument(op, `the options must be an object, not ${shown(options)}`);
  for (const key in options) {
    if (known.includes(key as keyof Options)) continue;
    throw invalidArgument(op, `unknown option ${shown(key)}; the options are ${known.join(", ")}`);
  }
  return options;
}

export function checkInteger(op: string, name: string, value: unknown, least = -Infinity, most = Infinity): number {
  if (Number.isSafeInteger(value) && (value as number) >= least && (value as number) <= most) return value as number;
  throw invalidArgument(op, `${name} must be a whole number${rangeText(least, most)}, not ${shown(value)}`);
}

/** A finite number. */
export function checkNumber(op: string, name: string, value: unknown, least = -Infinity, most = Infinity): number {
  if (Number.isFinite(value) && (value as number) >= least && (value as number) <= most) return value as number;
  throw invalidArgument(op, `${name} must be a finite number${rangeText(least, most)}, not ${shown(value)}`);
}

function rangeText(least: number, most: number): string {
  if (least === -Infinity) return "";
  return most === Infinity ? ` of at least ${least}` : ` from ${least} to ${most}`;
}

export function checkRecord(op: string, name: string, value: unknown): Record<string, unknown> {
  if (isRecord(value)) return value;
  throw invalidArgument(op, `${name} must be an object, not ${shown(value)}`);
}

export function checkBoolean(op: string, name: string, value: unknown): boolean {
  if (typeof value === "boolean") return value;
  throw invalidArgument(op, `${name} must be true or false, not ${shown(value)}`);
}

export function checkChoice<Choice>(op: string, name: string, value: unknown, choices: readonly Choice[]): Choice {
  if (choices.includes(value as Choice)) return value as Choice;
  throw invalidArgument(
    op,
    `${name} must be one of ${choices.map((each) => shown(each)).join(", ")}, not ${shown(value)}`,
  );
}

export function checkList<Item>(op: string, name: string, value: readonly Item[]): readonly Item[] {
  if (Array.isArray(value)) return value;
  throw invalidArgument(op, `${name} must be an array, not ${shown(value)}`);
}

/** Far less than the stack allows. */
const deepest = 500;

/** For a walk through containers, which must end even if one holds itself. */
export function checkDepth(op: string, name: string, depth: number): void {
  if (depth > deepest) throw invalidArgument(op, `${name} contains itself, or nests more than ${deepest} deep`);
}

/** A function whose work is all done when it returns. `refusePromise` checks what it gives back. */
export function checkSynchronous(op: string, fn: unknown): void {
  if (typeof fn !== "function") throw invalidArgument(op, `expected a function, not ${shown(fn)}`);
  if (Reflect.get(fn, Symbol.toStringTag) === "AsyncFunction") throw asynchronous(op);
}

export function refusePromise<Result>(op: string, result: Result): Result {
  if (result instanceof Promise) throw asynchronous(op);
  return result;
}

function asynchronous(op: string): GabbroError {
  return invalidArgument(op, "the function must be synchronous: what follows an await would run outside it");
}

export function checkSignal(op: string, signal: unknown): AbortSignal | undefined {
  if (signal === undefined || signal instanceof AbortSignal) return signal;
  throw invalidArgument(op, `signal must be an AbortSignal, not ${shown(signal)}`);
}

export function abortError(op: string, signal: AbortSignal | undefined): GabbroError {
  return new GabbroError("aborted", `${op}: it was aborted`, { cause: signal?.reason });
}

export function throwIfAborted(op: string, signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw abortError(op, signal);
}
