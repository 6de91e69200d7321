// Records which op made which tensor, and how to send a gradient back through it.

import { activeTrace, type Trace } from "../graph/trace.ts";
import { checkSynchronous, refusePromise } from "../tensor/arguments.ts";
import { type Dtype, isFloat } from "../tensor/dtype.ts";
import type { Shape } from "../tensor/layout.ts";
import { Tensor } from "../tensor/tensor.ts";

/**
 * Takes a gradient for each output, in its dtype or undefined where none arrived, and gives one for each input that is
 * `needed`. Each has its input's shape, and any float dtype.
 */
export type Rule = (
  gradients: readonly (Tensor | undefined)[],
  needed: readonly boolean[],
) => readonly (Tensor | undefined)[];

/** Where an input's gradient goes: to a parameter, or to an output of an earlier node. */
export interface Edge {
  readonly to: Tensor | TapeNode;
  readonly outputIndex: number;
  readonly shape: Shape;
  readonly dtype: Dtype;
}

let recording = false;
let nodesMade = 0;

export class TapeNode {
  /** Later nodes have larger numbers. */
  readonly order: number = nodesMade++;
  /** The trace that was recording. A gradient cannot leave it: a replay could not repeat that. */
  readonly trace: Trace | undefined = activeTrace();
  readonly versions: readonly number[];
  /** Live outputs and later nodes. At 0 no gradient can reach it any more. */
  holders = 0;

  /** `rule` is undefined once it is spent. */
  constructor(
    readonly op: string,
    public edges: (Edge | undefined)[],
    public kept: readonly Tensor[],
    public rule?: Rule,
  ) {
    this.versions = kept.map(({ version }) => version);
    for (const x of kept) x.pins++;
    for (const edge of edges) if (edge?.to instanceof TapeNode) edge.to.holders++;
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
      for (const edge of node.edges) if (edge?.to instanceof TapeNode && --edge.to.holders === 0) unheld.push(edge.to);
      node.kept = node.edges = [];
      node.rule = undefined;
    }
  }
}

export function isRecording(): boolean {
  return recording;
}

/** Whether an op on these inputs would be taped. */
export function isTaped(inputs: readonly unknown[]): boolean {
  return recording && inputs.some((x) => x instanceof Tensor && x.requiresGrad);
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
  rule: Rule,
): void {
  if (!isTaped(inputs) || !outputs.some(({ dtype }) => isFloat(dtype))) return;
  const edges = inputs.map((x) => {
    if (!(x instanceof Tensor && x.requiresGrad)) return undefined;
    return { to: x.node ?? x, outputIndex: x.node ? x.outputIndex : 0, shape: x.shape, dtype: x.dtype };
  });
  const node = new TapeNode(op, edges, kept, rule);
  outputs.forEach((output, index) => {
    if (!isFloat(output.dtype)) return;
    output.node = node;
    output.outputIndex = index;
    node.holders++;
  });
}

/** The gradient of one input of an op with one output. */
export interface InputRule {
  readonly of: unknown;
  /** The tensors whose contents `gradient` reads. */
  readonly keeps?: readonly Tensor[];
  readonly gradient: (upstream: Tensor) => Tensor;
}

/** `record` for an op with one output, which it returns. Only the rules of inputs that need a gradient keep anything. */
export function withGradient(op: string, output: Tensor, ...rules: InputRule[]): Tensor {
  if (!recording) return output;
  const live = rules.filter(({ of }) => of instanceof Tensor && of.requiresGrad);
  const gradients = live.map(({ gradient }) => gradient);
  record(op, [output], live.map(({ of }) => of), live.flatMap(({ keeps = [] }) => keeps), ([upstream], needed) => {
    return gradients.map((gradient, i) => needed[i] ? gradient(upstream as Tensor) : undefined);
  });
  return output;
}

function withRecording<Result>(on: boolean, fn: () => Result): Result {
  const before = recording;
  recording = on;
  try {
    return fn();
  } finally {
    recording = before;
  }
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
  checkSynchronous("withGradTape", fn);
  return refusePromise("withGradTape", withRecording(true, fn));
}

export function untaped<Result>(fn: () => Result): Result {
  return withRecording(false, fn);
}
