import { copy, filled, input, map, view } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { activeTrace } from "../graph/trace.ts";
import { GabbroError } from "../native/error.ts";
import { shapeMismatch, shown } from "../tensor/arguments.ts";
import type { Dtype } from "../tensor/dtype.ts";
import { sameShape } from "../tensor/layout.ts";
import { tidy } from "../tensor/scope.ts";
import { rules, type Tensor } from "../tensor/tensor.ts";
import { type Edge, record, type Rule, TapeNode, untaped } from "./tape.ts";

/** A gradient for each parameter, with its shape, dtype and device. */
export type Gradients = Map<Tensor, Tensor>;

const plus = new Formula((a, b) => a.add(b));

/**
 * The gradient of a one-element loss for every parameter that it depends on. The gradients are fresh each
 * time, so there is nothing to zero. It frees what the tape kept, and so works once for each loss.
 *
 * @example
 * ```ts
 * const w = gb.param([[0.5], [-1]]);
 * const loss = gb.withGradTape(() => gb.mse(gb.tensor([[1, 2]]).matmul(w), gb.tensor([[1]])));
 * for (const [parameter, gradient] of gb.backward(loss)) console.log(parameter.shape, gradient.toArray());
 * ```
 */
export function backward(loss: Tensor): Gradients {
  input("backward", loss, "the loss");
  if (loss.size !== 1) {
    throw shapeMismatch("backward", `the loss has shape ${shown(loss.shape)}; reduce it with mean() or sum()`);
  }
  if (!loss.node) {
    throw new GabbroError(
      "autograd",
      "backward: the loss was not taped; compute it from parameters inside withGradTape()",
    );
  }
  const nodes = nodesBehind(loss.node);
  const wasRunning = rules.running;
  rules.running = true;
  let gradients: Gradients;
  try {
    gradients = untaped(() => tidy(() => propagate(loss, nodes)));
  } finally {
    rules.running = wasRunning;
  }
  record("backward", [...gradients.values()], [...gradients.keys()], [], () => {
    throw new GabbroError(
      "autograd",
      "backward: gradients of gradients are not supported; detach() the inner gradient",
    );
  });
  return gradients;
}

/** Latest first. Everything is checked before anything is spent. */
function nodesBehind(last: TapeNode): TapeNode[] {
  const nodes = new Set([last]);
  for (const node of nodes) {
    if (node.trace !== activeTrace()) {
      const advice = "compute it inside the function, or detach() it";
      throw new GabbroError("autograd", `backward: the loss depends on a result taped outside jit; ${advice}`);
    }
    if (!node.rule) {
      const advice = "tape the loss again, and detach() any result carried over from an earlier step";
      throw new GabbroError("autograd", `backward: an earlier backward has used up the tape of ${node.op}; ${advice}`);
    }
    const changed = node.kept.find(({ version }, i) => version !== node.versions[i]);
    if (changed) {
      const problem = `a tensor of shape ${
        shown(changed.shape)
      } that ${node.op} needs has been changed since it was taped`;
      throw new GabbroError("autograd", `backward: ${problem}; call backward before assign or an optimizer step`);
    }
    for (const edge of node.edges) if (edge?.to instanceof TapeNode) nodes.add(edge.to);
  }
  return [...nodes].sort((a, b) => b.order - a.order);
}

/** What has reached one tensor so far. It is kept in f32, so that a 16-bit tensor used many times loses nothing. */
interface Sum {
  total: Tensor;
  readonly dtype: Dtype;
}

function propagate(loss: Tensor, nodes: readonly TapeNode[]): Gradients {
  // Each total is this function's own tensor, so that it can be freed as soon as it has been used.
  const sums = new Map<Tensor | TapeNode, Sum[]>();
  const seed: Sum = { total: filled("backward", loss.shape, 1, loss.dtype, loss.device), dtype: loss.dtype };
  sums.set(nodes[0], Object.assign([], { [loss.outputIndex]: seed }));
  // Spending one node must not spend those behind it before their turn.
  for (const node of nodes) node.holders++;

  for (const node of nodes) {
    const upstream = sums.get(node);
    sums.delete(node);
    const edges = node.edges.map((edge) => edge?.to instanceof TapeNode || edge?.to.requiresGrad ? edge : undefined);
    if (upstream) {
      tidy(() => {
        const gradients = (node.rule as Rule)(upstream.map(finished), edges.map((edge) => edge !== undefined));
        return edges.map((edge, i) => edge && gradients[i] && accumulate(node.op, sums, gradients[i], edge));
      });
      upstream.forEach(({ total }) => total.dispose());
    }
    node.spend();
  }
  // Only parameters are left. Reversed, they are in the order of their use.
  return new Map(Array.from(sums, ([parameter, [sum]]) => [parameter as Tensor, finished(sum)] as const).reverse());
}

function finished({ total, dtype }: Sum): Tensor {
  return total.dtype === dtype ? total : copy("backward", total, dtype);
}

function accumulate(op: string, sums: Map<Tensor | TapeNode, Sum[]>, gradient: Tensor, edge: Edge): Tensor {
  if (!sameShape(input(op, gradient, "a gradient").shape, edge.shape)) {
    throw shapeMismatch(op, `a gradient has shape ${shown(gradient.shape)}, but its input has ${shown(edge.shape)}`);
  }
  const outputs = sums.get(edge.to) ?? [];
  sums.set(edge.to, outputs);
  using before = outputs[edge.outputIndex]?.total;
  const total = before ? map(op, plus, [before, gradient], "f32") : view(op, gradient, gradient);
  outputs[edge.outputIndex] = { total, dtype: edge.dtype };
  return total;
}
