import { untaped } from "../autograd/tape.ts";
import { GabbroError } from "../native/error.ts";
import { checkArguments, checkBoolean, checkOptions, checkSynchronous } from "../tensor/arguments.ts";
import { modes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { explain, type Explanation } from "./explain.ts";
import { PlanCache } from "./plan_cache.ts";
import { Resizable } from "./resizing.ts";

/** Options of {@linkcode jit}. */
export interface JitOptions {
  /** False gives each op a kernel of its own, to see what fusion gains or to narrow down a fault. */
  fuse?: boolean;
}

/** What {@linkcode jit} adds to a function. */
export interface JitControls<Args extends unknown[]> extends Disposable {
  /** The kernels that these arguments become, each timed, and the memory planned. It changes no state. */
  explain(...args: Args): Explanation;
  /** How many times the function has been traced. */
  readonly traces: number;
  /** Frees its plans now, and the results that they keep. A later call traces again. */
  dispose(): void;
}

/**
 * Traces `fn` once for each signature, and from then on replays it as one fused native plan.
 *
 * The signature is each tensor argument's shape, dtype, device and `requiresGrad`, the other arguments by value, and
 * the default device and dtype. Captured tensors are read at each replay; captured JS values are fixed when tracing,
 * so pass a number that changes as a tensor. Likewise, what it does to JS state, such as calling `seed` or setting an
 * optimizer's `lr`, happens only when tracing. Under a tape or another `jit`, the function runs inline.
 *
 * Work that does not depend on the tensor arguments, such as casting or joining weights, is done once, and again when
 * a captured tensor that it reads has been assigned.
 *
 * In TypeScript, a parameter of `fn` that has no type is a Tensor.
 *
 * @example
 * ```ts
 * const w = gb.param(gb.randn([4, 1]));
 * const optimizer = gb.adam({ lr: 0.01 });
 * const step = gb.jit((x, y) => optimizer.minimize(() => gb.mse(x.matmul(w), y)));
 * const x = gb.randn([32, 4]), y = gb.randn([32, 1]);
 * for (let i = 0; i < 100; i++) step(x, y);
 * console.log(step.explain(x, y));
 * ```
 */
export function jit<Fn extends (...args: never[]) => unknown = (...args: Tensor[]) => unknown>(
  fn: Fn,
  options: JitOptions = {},
): NoInfer<Fn> & JitControls<Parameters<NoInfer<Fn>>> {
  checkArguments("jit", arguments, 2);
  checkSynchronous("jit", fn);
  const cache = new PlanCache(fn, checkBoolean("jit", "fuse", checkOptions("jit", options, ["fuse"]).fuse ?? true));

  const inline = (receiver: unknown, args: unknown[]) => Resizable.resultOf(Reflect.apply(fn, receiver, args));
  function jitted(this: unknown, ...args: unknown[]): unknown {
    if (modes.trace || modes.taping || modes.observer) return inline(this, args);
    const tensors: Tensor[] = [];
    const call = cache.callFor(this, args, tensors);
    return call.guards.hasAlias(tensors) ? inline(this, args) : cache.run(call, args, tensors);
  }

  return Object.defineProperty(
    Object.assign(jitted, {
      explain(...args: unknown[]): Explanation {
        if (modes.trace) {
          throw new GabbroError("tracing", "explain: it runs the plan, which cannot be done inside jit");
        }
        const tensors: Tensor[] = [];
        const call = untaped(() => cache.callFor(undefined, args, tensors));
        return explain(...call.prepare(tensors));
      },
      dispose(): void {
        checkArguments("dispose", arguments, 0);
        cache.clear();
      },
      [Symbol.dispose]: () => cache.clear(),
    }),
    "traces",
    { get: () => cache.traces },
  ) as unknown as Fn & JitControls<Parameters<Fn>>;
}
