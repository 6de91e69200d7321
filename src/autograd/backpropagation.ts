// The one pass that sends gradients back along the tape. `backward`, `vjp`, `grad` and `recompute` all come here.
// If ops are being taped when it is called, so is the pass, and its results then have gradients of their own.

import { input } from "../graph/dispatch.ts";
import { GabbroError } from "../native/error.ts";
import { shapeMismatch, shown } from "../tensor/arguments.ts";
import { sameShape } from "../tensor/layout.ts";
import { modes, withModes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import { asStep } from "../tensor/share.ts";
import { Tensor } from "../tensor/tensor.ts";
import { Part } from "./parts.ts";
import { Sum } from "./sum.ts";
import { type Edge, edgeTo, type Rule, TapeNode, tapePosition } from "./tape.ts";

/** What a gradient can be asked for: a parameter, or the one output of a node. */
export type Target = Edge["to"];

export interface Goal {
  isWanted(target: Target): boolean;
  /** No node before this position on the tape leads to anything wanted. */
  readonly since: number;
  /** Otherwise each node is spent once it has been used, unless the pass is taped. */
  readonly keepsTape: boolean;
}

/** The gradient of each wanted target that the outputs depend on, in the order of their use. */
export function backpropagate(
  op: string,
  outputs: readonly (Edge | undefined)[],
  seeds: readonly (Tensor | undefined)[],
  goal: Goal,
): Map<Target, Tensor> {
  return runPass(op, outputs, seeds, goal, (pass) => pass.results());
}

/** The gradient at each of some edges, which may share a node, from the tape since a position. That tape is kept. */
export function gradientsAt(
  op: string,
  outputs: readonly (Edge | undefined)[],
  seeds: readonly (Tensor | undefined)[],
  edges: readonly (Edge | undefined)[],
  since: number,
): (Tensor | undefined)[] {
  const wanted = new Set(edges.map((edge) => edge?.to));
  const goal = { isWanted: (target: Target) => wanted.has(target), since, keepsTape: true };
  return runPass(op, outputs, seeds, goal, (pass) => edges.map((edge) => edge && pass.resultAt(edge)));
}

function runPass<Result>(
  op: string,
  outputs: readonly (Edge | undefined)[],
  seeds: readonly (Tensor | undefined)[],
  goal: Goal,
  collect: (pass: Pass) => Result,
): Result {
  asStep("gradient", [], () => {});
  return withModes({ inGradientRule: true, insideOp: true }, () =>
    tidy(() => {
      const pass = new Pass(op, goal);
      pass.run(outputs, seeds, goal.since);
      return collect(pass);
    }));
}

class Pass {
  /** For each output of a target. Each is freed once it is used. */
  readonly #sums = new Map<Target, Sum[]>();
  /** The nodes that lead to something wanted. */
  readonly #needed = new Set<Target>();
  readonly #spends: boolean;

  constructor(readonly op: string, readonly goal: Goal) {
    this.#spends = !goal.keepsTape && !modes.taping;
  }

  run(outputs: readonly (Edge | undefined)[], seeds: readonly (Tensor | undefined)[], since: number): void {
    const nodes = this.#neededBehind(outputs, since);
    // Spending one node must not spend those behind it before their turn.
    if (this.#spends) { for (const node of nodes) node.holders++; }
    try {
      outputs.forEach((edge, i) => {
        const seed = seeds[i];
        if (seed && this.#isNeeded(edge)) this.#accumulate(this.op, seed, edge as Edge);
      });
      for (const node of nodes) this.#passThrough(node);
    } catch (error) {
      if (this.#spends) { for (const node of nodes) node.spend(); }
      throw error;
    }
  }

  #passThrough(node: TapeNode): void {
    const upstream = this.#sums.get(node);
    this.#sums.delete(node);
    if (upstream) {
      if (node.rerun) this.#rerun(node, upstream);
      else this.#applyRule(node, upstream);
      upstream.forEach((sum) => sum.dispose());
    }
    if (this.#spends) node.spend();
  }

  /** After `run`, only what is wanted has a sum. */
  results(): Map<Target, Tensor> {
    const finished = (target: Target, sum: Sum): Tensor =>
      target instanceof Tensor && !modes.taping ? sum.finishedWithRows(this.op, target.device) : sum.finished(this.op);
    return new Map(Array.from(this.#sums, ([target, [sum]]) => [target, finished(target, sum)] as const).reverse());
  }

  resultAt({ to, outputIndex }: Edge): Tensor | undefined {
    return this.#sums.get(to)?.[outputIndex]?.finished(this.op);
  }

  #isNeeded(edge: Edge | undefined): boolean {
    return edge !== undefined && (this.#needed.has(edge.to) || this.goal.isWanted(edge.to));
  }

  /** Latest first. Everything is checked before anything is spent. */
  #neededBehind(outputs: readonly (Edge | undefined)[], since: number): TapeNode[] {
    const nodes = nodesBehind(outputs, since).filter((node) => !this.goal.isWanted(node));
    for (const node of nodes) {
      checkReachable(this.op, node);
      if (!node.edges.some((edge) => this.#isNeeded(edge))) continue;
      checkUnchanged(this.op, node);
      this.#needed.add(node);
    }
    return nodes.filter((node) => this.#needed.has(node)).reverse();
  }

  #applyRule({ op, rule, edges }: TapeNode, upstream: readonly Sum[]): void {
    const needed = edges.map((edge) => this.#isNeeded(edge));
    tidy(() => {
      const gradients = (rule as Rule<Tensor | Part>)(upstream.map((sum) => sum.finished(this.op)), needed);
      const held: Tensor[] = [];
      edges.forEach((edge, i) => {
        if (needed[i] && gradients[i]) held.push(...this.#accumulate(op, gradients[i], edge as Edge));
      });
      return held;
    });
  }

  /** The new nodes add to the same sums in the same order as the first ones would have, which gives the same bits. */
  #rerun(node: TapeNode, upstream: readonly Sum[]): void {
    const seeds = upstream.map((sum) => sum.total(this.op)), since = tapePosition();
    node.rerun?.((outputs) => this.run(outputs.map(edgeTo), seeds, since));
  }

  #accumulate(op: string, gradient: Tensor | Part, edge: Edge): Tensor[] {
    if (!(gradient instanceof Part) && !sameShape(input(op, gradient, "a gradient").shape, edge.shape)) {
      throw shapeMismatch(op, `a gradient has shape ${shown(gradient.shape)}, but its input has ${shown(edge.shape)}`);
    }
    const outputs = this.#sums.get(edge.to) ?? [];
    this.#sums.set(edge.to, outputs);
    return (outputs[edge.outputIndex] ??= new Sum(edge.shape, edge.dtype)).add(op, gradient);
  }
}

/** The nodes from a position on that the outputs depend on, earliest first. */
export function nodesBehind(outputs: readonly (Edge | undefined)[], since: number): TapeNode[] {
  const nodes = new Set<TapeNode>();
  const visit = (edge: Edge | undefined): void => {
    if (edge?.to instanceof TapeNode && edge.to.order >= since) nodes.add(edge.to);
  };
  outputs.forEach(visit);
  for (const node of nodes) node.edges.forEach(visit);
  return [...nodes].sort((a, b) => a.order - b.order);
}

function checkReachable(op: string, node: TapeNode): void {
  if (node.trace !== modes.trace) {
    const advice = "compute it inside the function, or detach() it";
    throw new GabbroError("autograd", `${op}: the loss depends on a result taped outside jit; ${advice}`);
  }
  if (node.isSpent) {
    const advice = "tape the loss again, and detach() any result carried over from an earlier step";
    throw new GabbroError("autograd", `${op}: an earlier backward has used up the tape of ${node.op}; ${advice}`);
  }
}

function checkUnchanged(op: string, node: TapeNode): void {
  const { changed } = node;
  if (!changed) return;
  const problem = `a tensor of shape ${shown(changed.shape)} that ${node.op} needs has been changed since it was taped`;
  throw new GabbroError("autograd", `${op}: ${problem}; take the gradient before assign or an optimizer step`);
}
