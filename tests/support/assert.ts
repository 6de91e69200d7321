// Stands in for the parts of @std/assert that the tests use, under Bun and wherever JSR is out of reach.
import { inspect } from "node:util";

export class AssertionError extends Error {
  override readonly name = "AssertionError";
}

type ErrorClass<E extends Error> = abstract new (...args: never[]) => E;

function fail(problem: string, message?: string): never {
  throw new AssertionError(message ? `${problem}: ${message}` : problem);
}

const show = (value: unknown): string => inspect(value, { depth: 8, maxArrayLength: 200 });

/** Deep equality as @std/assert has it: NaN equals NaN, 0 equals -0, and prototypes must match. */
function equal(a: unknown, b: unknown): boolean {
  if (a === b || Object.is(a, b)) return true;
  if (typeof a !== "object" || typeof b !== "object" || a === null || b === null) return false;
  if ((Object.getPrototypeOf(a) ?? Object.prototype) !== (Object.getPrototypeOf(b) ?? Object.prototype)) return false;
  if (a instanceof ArrayBuffer) return equal(new Uint8Array(a), new Uint8Array(b as ArrayBuffer));
  if (ArrayBuffer.isView(a)) {
    const [left, right] = [a as Float32Array, b as Float32Array];
    return left.length === right.length && left.every((value, i) => value === right[i] || Object.is(value, right[i]));
  }
  if (a instanceof Date) return Object.is(a.getTime(), (b as Date).getTime());
  if (a instanceof RegExp || a instanceof URL) return String(a) === String(b);
  if (a instanceof Map || a instanceof Set) {
    const others = [...(b as typeof a).entries()];
    return a.size === others.length && [...a.entries()].every((entry) => others.some((other) => equal(entry, other)));
  }
  const keys = new Set([...Reflect.ownKeys(a), ...Reflect.ownKeys(b)]);
  return [...keys].every((key) => key in a && key in b && equal(Reflect.get(a, key), Reflect.get(b, key)));
}

export function assert(condition: unknown, message = ""): asserts condition {
  if (!condition) throw new AssertionError(message);
}

export function assertEquals<T>(actual: T, expected: T, message?: string): void {
  if (!equal(actual, expected)) fail(`Expected ${show(expected)}, got ${show(actual)}`, message);
}

export function assertNotEquals<T>(actual: T, expected: T, message?: string): void {
  if (equal(actual, expected)) fail(`Expected anything but ${show(expected)}`, message);
}

export function assertStrictEquals<T>(actual: unknown, expected: T, message?: string): asserts actual is T {
  if (!Object.is(actual, expected)) fail(`Expected the very same ${show(expected)}, got ${show(actual)}`, message);
}

/** The tolerance is absolute. Left out, it is 1e-7 of the expected value. */
export function assertAlmostEquals(actual: number, expected: number, tolerance?: number, message?: string): void {
  const limit = tolerance ?? (Number.isFinite(expected) ? Math.abs(expected * 1e-7) : 1e-7);
  if (Object.is(actual, expected) || Math.abs(expected - actual) <= limit) return;
  fail(`Expected ${expected} within ${limit}, got ${actual}`, message);
}

export function assertMatch(actual: string, expected: RegExp, message?: string): void {
  if (!expected.test(actual)) fail(`Expected ${show(actual)} to match ${expected}`, message);
}

export function assertStringIncludes(actual: string, expected: string, message?: string): void {
  if (!actual.includes(expected)) fail(`Expected ${show(actual)} to contain ${show(expected)}`, message);
}

function checkError<E extends Error>(error: unknown, kind?: ErrorClass<E> | string, text?: string, note?: string): E {
  if (typeof kind !== "function") return error as E;
  if (!(error instanceof kind)) fail(`Expected a ${kind.name}, got ${show(error)}`, note);
  if (text) assertStringIncludes(error.message, text, note);
  return error;
}

/** A string in place of the class is the message of the failure, not text to look for. */
export function assertThrows<E extends Error>(
  fn: () => unknown,
  kind?: ErrorClass<E> | string,
  messageIncludes?: string,
  message?: string,
): E {
  try {
    fn();
  } catch (error) {
    return checkError(error, kind, messageIncludes, message);
  }
  fail("Expected the function to throw", typeof kind === "string" ? kind : message);
}

/** A function that throws before it returns a promise fails the assertion. */
export async function assertRejects<E extends Error>(
  fn: () => PromiseLike<unknown>,
  kind?: ErrorClass<E> | string,
  messageIncludes?: string,
  message?: string,
): Promise<E> {
  const note = typeof kind === "string" ? kind : message;
  let promise: PromiseLike<unknown>;
  try {
    promise = fn();
  } catch (error) {
    fail(`Expected the function to reject, but it threw ${show(error)}`, note);
  }
  try {
    await promise;
  } catch (error) {
    return checkError(error, kind, messageIncludes, message);
  }
  fail("Expected the function to reject", note);
}
