// Trades time for memory: a function's tape is thrown away, and made again when its gradient is due.

import { alias, asOneGraph, overwrite } from "../graph/dispatch.ts";
import type { Source } from "../graph/node.ts";
import { GabbroError } from "../native/error.ts";
import { checkArguments, checkSynchronous, refusePromise, shown } from "../tensor/arguments.ts";
import { sameShape } from "../tensor/layout.ts";
import { modes, type Observer, withMode, withModes } from "../tensor/modes.ts";
import { withoutDrawing } from "../tensor/random_state.ts";
import { outsideScopes, tidy } from "../tensor/scope.ts";
import { type Tensor, tensorCount } from "../tensor/tensor.ts";
import { mapTensors, reachableTensors } from "../tensor/tree.ts";
import { nodesBehind } from "./backpropagation.ts";
import { edgeTo, TapeNode, tapePosition } from "./tape.ts";

const op = "recompute";

/**
 * The same function, which under a tape keeps only what it was given or captures, and runs again for the gradient, with
 * the same random draws. Gradients have the same bits as without it, and state such as a batch norm's changes once.
 * Under a tape it frees the tensors that it makes and does not return, as a `scope` does.
 *
 * @example
 * ```ts
 * const w = gb.param(gb.randn([8, 8]));
 * const block = gb.recompute((x) => gb.dropout(x.matmul(w).gelu(), 0.1));
 * gb.adam().minimize(() => block(block(gb.randn([4, 8]))).square().mean());
 * ```
 */
export function recompute<Fn extends (...args: never[]) => unknown = (...args: Tensor[]) => Tensor>(
  fn: Fn,
): NoInfer<Fn> {
  checkArguments(op, arguments, 1);
  checkSynchronous(op, fn);
  return function (this: unknown, ...args: unknown[]): unknown {
    if (!modes.taping) return Reflect.apply(fn, this, args);
    // Copies of the containers, which the caller or the function may go on to change.
    const given = mapTensors(args, (x) => x, undefined, [op, "an argument"]);
    return new Checkpoint(() => Reflect.apply(fn, this, mapTensors(given, (x) => x) as unknown[])).run();
  } as unknown as Fn;
}

/** One call of a recomputed function, and all that is needed to repeat it. */
class Checkpoint {
  readonly #call: () => unknown;
  readonly #modes = { ...modes };
  readonly #share = modes.share?.fork?.();
  /** The `order` of the tensors that the first run made. */
  readonly #made = { from: tensorCount(), to: Infinity };
  /** The tensors that it read, and whether each was a parameter. After the first run, only those that outlast it. */
  readonly #inputs = new Map<Tensor, boolean>();
  /** What state held when the function began: that which it assigned, and that which others may assign later. */
  readonly #before = new Map<Tensor, Tensor>();
  /** The versions of the state that it only read. */
  readonly #versions = new Map<Tensor, number>();
  readonly #draws: Source[][] = [];

  constructor(call: () => unknown) {
    this.#call = call;
  }

  run(): unknown {
    const since = tapePosition();
    try {
      const result = tidy(() => refusePromise(op, withMode("observer", this.#recorder(), this.#call)));
      this.#made.to = tensorCount();
      const outputs = tapedSince(result, since);
      if (outputs.length > 0) this.#replaceTape(outputs, since);
      return result;
    } finally {
      // The tape keeps those that it needs.
      for (const contents of this.#before.values()) contents.dispose();
    }
  }

  /** Weights and state that a layer makes at its first use are not. */
  #isTemporary(x: Tensor): boolean {
    return x.order >= this.#made.from && !x.isParameter && (x.isDisposed || !!x.traced || !!x.node);
  }

  /** Forgets its temporaries, and notes the state that it only read. */
  #settleState(): void {
    for (const x of this.#inputs.keys()) if (this.#isTemporary(x)) this.#inputs.delete(x);
    for (const [target, contents] of this.#before) {
      if (!target.isDisposed && !this.#isTemporary(target)) continue;
      contents.dispose();
      this.#before.delete(target);
    }
    for (const x of this.#inputs.keys()) {
      if (x.requiresGrad || x.isDisposed || this.#before.has(x)) continue;
      this.#before.set(x, contentsOf(x, this.#modes.trace));
      this.#versions.set(x, x.version);
    }
  }

  /** One node takes the place of all that the function taped, with their edges to what came before. */
  #replaceTape(outputs: readonly Tensor[], since: number): void {
    const edges = nodesBehind(outputs.map(edgeTo), since).flatMap((node) => node.edges)
      .filter((edge) => !(edge?.to instanceof TapeNode && edge.to.order >= since));
    this.#settleState();
    const unchanged = [...this.#inputs.keys()].filter((x) => !this.#before.has(x));
    const node = new TapeNode(op, edges, [...unchanged, ...this.#before.values()]);
    node.keepChangeable(this.#before.keys());
    const shapes = outputs.map(({ shape }) => shape);
    node.rerun = (use) => this.#rerun(shapes, use);
    for (const y of outputs) y.leaveTape();
    node.own(outputs);
  }

  #recorder(): Observer {
    const outer = modes.observer;
    return {
      read: (x) => {
        outer?.read(x);
        this.#inputs.set(x, x.isParameter);
      },
      assign: (target) => {
        outer?.assign(target);
        if (!this.#before.has(target)) this.#before.set(target, contentsOf(target, this.#modes.trace));
      },
      draw: (fresh) => {
        const numbers = outer?.draw(fresh) ?? fresh();
        this.#draws.push(numbers);
        return numbers;
      },
    };
  }

  #replayer(): Observer {
    const start = tensorCount(), draws = this.#draws.values();
    const { from, to } = this.#made;
    return {
      read: (x) => {
        // The first run may have made state or constants that the function then keeps.
        const isCached = x.order >= from && x.order < to && !x.node;
        if (x.order >= start || this.#inputs.has(x) || isCached) return;
        throw notRepeatable(`read another tensor, of shape ${shown(x.shape)}`);
      },
      assign: () => {},
      draw: () => {
        const { value } = draws.next();
        if (!value) throw notRepeatable("drew more random numbers");
        return value;
      },
    };
  }

  #checkNoneFrozenOrThawed(): void {
    for (const [x, wasParameter] of this.#inputs) {
      if (x.isParameter === wasParameter) continue;
      const problem = `a weight of shape ${shown(x.shape)} has been ${wasParameter ? "frozen" : "thawed"} since it ran`;
      throw new GabbroError("autograd", `${op}: ${problem}; take the gradient first`);
    }
  }

  #rerun(shapes: readonly Tensor["shape"][], use: (outputs: readonly Tensor[]) => void): void {
    this.#checkNoneFrozenOrThawed();
    const changed = [...this.#before].filter(([target]) => target.version !== this.#versions.get(target));
    const state = changed.map(([target]) => {
      return { target, version: target.version, contents: contentsOf(target, modes.trace) };
    });
    const since = tapePosition();
    let outputs: Tensor[] = [];
    try {
      for (const [target, contents] of changed) restore(target, contents);
      const { scope, queued, poison } = modes, share = this.#share?.fork?.() ?? this.#modes.share;
      const asThen = { ...this.#modes, scope, queued, poison, share, inGradientRule: true, observer: this.#replayer() };
      outputs = withModes(asThen, () => withoutDrawing(() => tidy(() => tapedSince(this.#call(), since))));
      if (outputs.length !== shapes.length || outputs.some(({ shape }, i) => !sameShape(shape, shapes[i]))) {
        throw notRepeatable("gave results of other shapes");
      }
      use(outputs);
    } finally {
      for (const y of outputs) y.dispose();
      for (const { target, version, contents } of state) {
        restore(target, contents);
        target.version = version;
        contents.dispose();
      }
    }
  }
}

function tapedSince(result: unknown, since: number): Tensor[] {
  return [...reachableTensors(result)].filter(({ node }) => node && node.order >= since);
}

/** A view, which keeps its contents when the tensor is assigned. An eager assignment is a trace of its own. */
export function contentsOf(x: Tensor, trace: typeof modes.trace): Tensor {
  return withMode("trace", trace, () => outsideScopes(() => alias(op, x)));
}

function restore(target: Tensor, contents: Tensor): void {
  withMode("observer", undefined, () => asOneGraph(op, (trace) => overwrite(op, trace, target, contents)));
}

function notRepeatable(difference: string): GabbroError {
  const advice = "pass what changes between calls as arguments, rather than in variables that it captures";
  return new GabbroError("autograd", `${op}: run again for its gradient, the function ${difference}; ${advice}`);
}
