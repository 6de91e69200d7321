import { checkSynchronous, refusePromise } from "./arguments.ts";
import type { Dtype } from "./dtype.ts";
import { type Layout, sizeOf } from "./layout.ts";
import { attachHandle, Tensor } from "./tensor.ts";
import { reachableTensors } from "./tree.ts";

/** Weak, so that a long loop inside one scope is still swept. */
let made: WeakRef<Tensor>[] | undefined;
/** A scope sheds its freed tensors each time it has grown by this many. */
const shedEvery = 1 << 17;

/** A tensor that owns a handle, in the current scope. Without `stored`, the storage is new and all its own. */
export function adoptHandle(handle: number, layout: Layout, dtype: Dtype, device: string, stored?: number): Tensor {
  const x = new Tensor(layout, dtype, device, stored ?? sizeOf(layout.shape));
  const reference = attachHandle(x, handle);
  if (made && made.push(reference) % shedEvery === 0) made = made.filter((each) => each.deref()?.isDisposed === false);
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
  checkSynchronous("scope", fn);
  return tidy(() => refusePromise("scope", fn()));
}

/** `scope` for the library's own functions, which need no checking. */
export function tidy<Result>(fn: () => Result): Result {
  const outer = made;
  made = [];
  let result: Result | undefined;
  try {
    return result = fn();
  } finally {
    const inner = made;
    made = outer;
    const kept = inner.length === 0 || result instanceof Tensor ? undefined : reachableTensors(result);
    for (const reference of inner) {
      const x = reference.deref();
      if (x && (x === result || kept?.has(x))) made?.push(reference);
      else if (x && !x.isParameter) x.dispose();
    }
  }
}

/** Runs `fn` so that its result belongs to no scope. What else it makes is freed. */
export function outsideScopes<Result>(fn: () => Result): Result {
  const outer = made;
  made = undefined;
  try {
    return tidy(fn);
  } finally {
    made = outer;
  }
}
