// The one pass that sends gradients back along the tape. `backward`, `vjp`, `grad` and `recompute` all come here.
// If ops are being taped when it is called, so is the pass, and its results then have gradients of their own.

import { copy, input, map, view } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { GabbroError } from "../native/error.ts";
import { shapeMismatch, shown } from "../tensor/arguments.ts";
import type { Dtype } from "../tensor/dtype.ts";
import { sameShape } from "../tensor/layout.ts";
import { modes, withModes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { type Edge, edgeTo, record, type Rule, sameAs, TapeNode, tapePosition } from "./tape.ts";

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
  return withModes({ inGradientRule: true, insideOp: true }, () =>
    tidy(() => {
      const pass = new Pass(op, goal);
      pass.run(outputs, seeds, goal.since);
      return pass.results();
    }));
}

/** What has reached one tensor so far. It is kept in f32, so that a 16-bit tensor used many times loses nothing. */
interface Sum {
  readonly total: Tensor;
  readonly dtype: Dtype;
}

const plus = new Formula((a, b) => a.add(b));

class Pass {
  /** For each output of a target. Each total is the pass's own tensor, so that it can be freed once it is used. */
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
      upstream.forEach(({ total }) => total.dispose());
    }
    if (this.#spends) node.spend();
  }

  /** After `run`, only what is wanted has a sum. */
  results(): Map<Target, Tensor> {
    return new Map(Array.from(this.#sums, ([target, [sum]]) => [target, this.#finished(sum)] as const).reverse());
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
      const gradients = (rule as Rule)(upstream.map((sum) => this.#finished(sum)), needed);
      const totals: Tensor[] = [];
      edges.forEach((edge, i) => {
        if (needed[i] && gradients[i]) totals.push(this.#accumulate(op, gradients[i], edge as Edge));
      });
      return totals;
    });
  }

  /** The new nodes add to the same sums in the same order as the first ones would have, which gives the same bits. */
  #rerun(node: TapeNode, upstream: readonly Sum[]): void {
    const since = tapePosition();
    node.rerun?.((outputs) => this.run(outputs.map(edgeTo), upstream.map(({ total }) => total), since));
  }

  #finished({ total, dtype }: Sum): Tensor {
    return total.dtype === dtype ? total : sameAs(this.op, copy(this.op, total, dtype), total);
  }

  #accumulate(op: string, gradient: Tensor, edge: Edge): Tensor {
    if (!sameShape(input(op, gradient, "a gradient").shape, edge.shape)) {
      throw shapeMismatch(op, `a gradient has shape ${shown(gradient.shape)}, but its input has ${shown(edge.shape)}`);
    }
    const outputs = this.#sums.get(edge.to) ?? [];
    this.#sums.set(edge.to, outputs);
    using before = outputs[edge.outputIndex]?.total;
    const total = before ? map(op, plus, [before, gradient], "f32") : view(op, gradient, gradient);
    if (modes.taping) record(op, [total], [before, gradient], [], ([g]) => [g, g]);
    outputs[edge.outputIndex] = { total, dtype: edge.dtype };
    return total;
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
