import { assert, assertEquals, assertMatch, assertThrows } from "@std/assert";
import { GabbroError, Tensor } from "gabbro";

type Numbers = Tensor | ArrayLike<number>;

export function flat(x: Numbers): number[] {
  return x instanceof Tensor ? Array.from<number | bigint, number>(x.data(), Number) : Array.from(x);
}

/** Each element is within `tolerance` times the larger of 1 and its expected size; NaN and infinities are equal. */
export function assertClose(actual: Numbers, expected: Numbers, tolerance = 1e-6, what = "values"): void {
  const found = flat(actual), wanted = flat(expected);
  assertEquals(found.length, wanted.length, `the number of ${what}`);
  wanted.forEach((value, i) => {
    const close = Number.isFinite(value)
      ? Math.abs(found[i] - value) <= tolerance * Math.max(1, Math.abs(value))
      : Object.is(found[i], value);
    if (!close) assert(false, `${what}: element ${i} is ${found[i]}, not ${value}`);
  });
}

export function assertFails(fn: () => unknown, code: GabbroError["code"], message: RegExp = /./): void {
  const error = assertThrows(fn, GabbroError);
  assertEquals(error.code, code, error.message);
  assertMatch(error.message, message);
}
