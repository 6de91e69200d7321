// Records which op made which tensor, and how to send a gradient back through it.

import type { Trace } from "../graph/trace.ts";
import { checkArguments, checkSynchronous, refusePromise } from "../tensor/arguments.ts";
import { type Dtype, isFloat } from "../tensor/dtype.ts";
import type { Shape } from "../tensor/layout.ts";
import { modes, withMode } from "../tensor/modes.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Part } from "./parts.ts";

/**
 * Takes a gradient for each output, in its dtype or undefined where none arrived, and gives one for each input that is
 * `needed`. Each has its input's shape, and any float dtype. A rule is made of taped ops, so that it has a gradient too.
 */
export type Rule<Gradient = Tensor> = (
  gradients: readonly (Tensor | undefined)[],
  needed: readonly boolean[],
) => readonly (Gradient | undefined)[];

/** Where an input's gradient goes: to a parameter, or to an output of an earlier node. */
export interface Edge {
  readonly to: Tensor | TapeNode;
  readonly outputIndex: number;
  readonly shape: Shape;
  readonly dtype: Dtype;
}

let nodesMade = 0;

/** The `order` of the next node. */
export function tapePosition(): number {
  return nodesMade;
}

/** Where the gradient of `x` goes, if it has one. */
export function edgeTo(x: unknown): Edge | undefined {
  if (!(x instanceof Tensor && x.requiresGrad)) return undefined;
  return { to: x.node ?? x, outputIndex: x.node ? x.outputIndex : 0, shape: x.shape, dtype: x.dtype };
}

/** Makes a node's outputs again, taped, and hands them to `use`. */
export type Rerun = (use: (outputs: readonly Tensor[]) => void) => void;

export class TapeNode {
  /** Later nodes have larger numbers. */
  readonly order: number = nodesMade++;
  /** The trace that was recording. A gradient cannot leave it: a replay could not repeat that. */
  readonly trace: Trace | undefined = modes.trace;
  readonly #versions: readonly number[];
  /** Live outputs and later nodes. At 0 no gradient can reach it any more. */
  holders = 0;
  /** In place of a rule, for a node that stands for a whole function. */
  rerun: Rerun | undefined = undefined;
  /** The nodes of its inputs, and those of what it kept, through which a taped rule's own gradient flows. */
  #held: TapeNode[] = [];

  constructor(
    readonly op: string,
    public edges: (Edge | undefined)[],
    public kept: readonly Tensor[],
    public rule?: Rule<Tensor | Part>,
  ) {
    this.#versions = kept.map(({ version }) => version);
    for (const x of kept) {
      x.pins++;
      if (x.node) this.#held.push(x.node);
    }
    for (const edge of edges) if (edge?.to instanceof TapeNode) this.#held.push(edge.to);
    for (const node of this.#held) node.holders++;
  }

  /** Keeps more tensors alive, which may be assigned meanwhile. */
  keepChangeable(tensors: Iterable<Tensor>): void {
    const more = [...tensors];
    for (const x of more) x.pins++;
    this.kept = [...this.kept, ...more];
  }

  /** A kept tensor that has been assigned, and must not have been. */
  get changed(): Tensor | undefined {
    return this.kept[this.#versions.findIndex((version, i) => version !== this.kept[i].version)];
  }

  get isSpent(): boolean {
    return !this.rule && !this.rerun;
  }

  /** Makes it the node of these tensors. */
  own(outputs: readonly Tensor[]): void {
    outputs.forEach((output, index) => {
      if (!isFloat(output.dtype)) return;
      output.node = this;
      output.outputIndex = index;
      this.holders++;
    });
  }

  release(): void {
    if (--this.holders === 0) this.spend();
  }

  /** Frees what it kept, and likewise the earlier nodes that only it held. A loop, as a tape can be very long. */
  spend(): void {
    const unheld: TapeNode[] = [this];
    for (const node of unheld) {
      for (const x of node.kept) {
        x.pins--;
        x.freeIfUnused();
      }
      for (const held of node.#held) if (--held.holders === 0) unheld.push(held);
      node.kept = node.edges = node.#held = [];
      node.rule = node.rerun = undefined;
    }
  }
}

/** Whether an op on these inputs would be taped. */
export function isTaped(inputs: readonly unknown[]): boolean {
  return modes.taping && inputs.some((x) => x instanceof Tensor && x.requiresGrad);
}

/**
 * Tapes an op. The outputs are new tensors. `kept` are all the tensors whose contents the rule reads: they stay
 * alive for it, and it is refused if one is assigned meanwhile.
 */
export function record(
  op: string,
  outputs: readonly Tensor[],
  inputs: readonly unknown[],
  kept: readonly Tensor[],
  rule: Rule<Tensor | Part>,
): void {
  if (!isTaped(inputs) || !outputs.some(({ dtype }) => isFloat(dtype))) return;
  new TapeNode(op, inputs.map(edgeTo), kept, rule).own(outputs);
}

/** The gradient of one input of an op with one output. */
export interface InputRule {
  readonly of: unknown;
  /** The tensors whose contents `gradient` reads. */
  readonly keeps?: readonly Tensor[];
  readonly gradient: (upstream: Tensor) => Tensor | Part;
}

/** `record` for an op with one output, which it returns. Only the rules of inputs that need a gradient keep anything. */
export function withGradient(op: string, output: Tensor, ...rules: InputRule[]): Tensor {
  if (!modes.taping) return output;
  const inputs: Tensor[] = [], kept: Tensor[] = [], gradients: InputRule["gradient"][] = [];
  for (const { of, keeps, gradient } of rules) {
    if (!(of instanceof Tensor && of.requiresGrad)) continue;
    inputs.push(of);
    gradients.push(gradient);
    if (keeps) kept.push(...keeps);
  }
  record(op, [output], inputs, kept, ([upstream], needed) => {
    return gradients.map((gradient, i) => needed[i] ? gradient(upstream as Tensor) : undefined);
  });
  return output;
}

/** Tapes `y` as having the values of `x`, perhaps in another dtype, and returns it. */
export function sameAs(op: string, y: Tensor, x: Tensor): Tensor {
  return modes.taping ? withGradient(op, y, { of: x, gradient: (upstream) => upstream }) : y;
}

/**
 * Runs `fn` and records its ops, so that {@linkcode backward} can differentiate its result.
 *
 * @example
 * ```ts
 * const w = gb.param([1, 2, 3]);
 * const loss = gb.withGradTape(() => w.square().sum());
 * console.log(gb.backward(loss).get(w)); // [2, 4, 6]
 * ```
 */
export function withGradTape<Result>(fn: () => Result): Result {
  checkArguments("withGradTape", arguments, 1);
  checkSynchronous("withGradTape", fn);
  return refusePromise("withGradTape", withMode("taping", true, fn));
}

/**
 * Runs `fn` with no tape, so that no gradient flows through what it computes and nothing is kept for one.
 *
 * @example
 * ```ts
 * const teacher = gb.param([1, 2]), student = gb.param([0, 0]);
 * gb.sgd().minimize(() => gb.mse(student.tanh(), gb.noGrad(() => teacher.tanh()))); // moves only the student
 * ```
 */
export function noGrad<Result>(fn: () => Result): Result {
  checkArguments("noGrad", arguments, 1);
  checkSynchronous("noGrad", fn);
  return refusePromise("noGrad", untaped(fn));
}

export function untaped<Result>(fn: () => Result): Result {
  return withMode("taping", false, fn);
}
