import { checkArguments, checkSynchronous, refusePromise } from "./arguments.ts";
import type { Dtype } from "./dtype.ts";
import { type Layout, sizeOf } from "./layout.ts";
import { modes, withMode } from "./modes.ts";
import { attachHandle, Tensor } from "./tensor.ts";
import { reachableTensors } from "./tree.ts";

/** A scope sheds its freed tensors each time it has grown by this many. */
const shedEvery = 1 << 17;

/** A tensor that owns a handle, in the current scope. Without `stored`, the storage is new and all its own. */
export function adoptHandle(handle: number, layout: Layout, dtype: Dtype, device: string, stored?: number): Tensor {
  const x = new Tensor(layout, dtype, device, stored ?? sizeOf(layout.shape));
  const reference = attachHandle(x, handle);
  if (modes.scope && modes.scope.push(reference) % shedEvery === 0) {
    modes.scope = modes.scope.filter((each) => each.deref()?.isDisposed === false);
  }
  return x;
}

/**
 * Runs `fn` and frees the tensors made in it, except parameters and those in its result, even if it throws.
 *
 * @example
 * ```ts
 * const x = gb.randn([256, 256]);
 * const norm = gb.scope(() => x.square().sum().sqrt());
 * console.log(norm.item());
 * ```
 */
export function scope<Result>(fn: () => Result): Result {
  checkArguments("scope", arguments, 1);
  checkSynchronous("scope", fn);
  return tidy(() => refusePromise("scope", fn()));
}

/** `scope` for the library's own functions, which need no checking. */
export function tidy<Result>(fn: () => Result): Result {
  const outer = modes.scope;
  modes.scope = [];
  let result: Result | undefined;
  try {
    return result = fn();
  } finally {
    const inner = modes.scope;
    modes.scope = outer;
    const kept = inner.length === 0 || result === undefined || result instanceof Tensor
      ? undefined
      : reachableTensors(result);
    for (const reference of inner) {
      const x = reference.deref();
      if (x && (x === result || kept?.has(x))) outer?.push(reference);
      else if (x && !x.isParameter) x.dispose();
    }
  }
}

/** Runs `fn` so that its result belongs to no scope. What else it makes is freed. */
export function outsideScopes<Result>(fn: () => Result): Result {
  return withMode("scope", undefined, () => tidy(fn));
}
