// Tidies a graph into the form that runtimes expect: images stay channels first between nodes, weights are stored as
// their nodes read them, and a bias is part of its product.

import { filled } from "../../graph/dispatch.ts";
import { Trace } from "../../graph/trace.ts";
import { persistent } from "../../ops/create.ts";
import * as ops from "../../ops/mod.ts";
import { type Shape, sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type Operand, type Rewrite, type Rewriter, rewritten, tableValue } from "./builder.ts";
import { type Graph, isConstant, type Node, numbersOf, op, type Size, tableKey, type Value } from "./graph.ts";
import { contentsOf } from "./weights.ts";

/** A constant of more elements is not stored a second time in another layout, nor written out from one number. */
const mostCopiedElements = 2 ** 14;

/** Leaves one of the nodes that compute the same. */
export function withoutRepeats(graph: Graph): Graph {
  const numbers = new Map<Value | undefined, number>();
  const keyOf = (value: Value | undefined): string => {
    const keys = (value?.tables ?? (value?.table && [value.table]))?.map((table) =>
      tableKey((value as Value).dtype, table)
    );
    if (keys?.every(Boolean)) return keys.join("");
    if (!numbers.has(value)) numbers.set(value, numbers.size);
    return `${numbers.get(value)}`;
  };
  return rewritten(graph, (g, { type, inputs, outputs, attributes, body }) => {
    if (body || type === "Identity" || type.startsWith("Random")) return undefined;
    const key = `${type} ${inputs.map(keyOf)} ${JSON.stringify(attributes)} ${outputs[0].dtype}`;
    if (g.noted.has(`${key} 0`)) return outputs.map((_, i) => g.noted.get(`${key} ${i}`) as Value);
    outputs.forEach((value, i) => g.noted.set(`${key} ${i}`, value));
  });
}

type Move = (parts: Tensor[], sizes: number[], attributes: { axis: number; perm: number[] }) => Tensor | Tensor[];

/** Operators that only move cells. `sizes` is the second input of those that take one tensor. */
const moves: Record<string, Move> = {
  Transpose: ([x], _, { perm }) => ops.transpose(x, perm),
  Reshape: ([x], sizes) => ops.reshape(x, sizes.map((size, axis) => x.size > 0 && size === 0 ? x.shape[axis] : size)),
  Unsqueeze: ([x], axes) => axes.reduce((y, axis) => ops.unsqueeze(y, axis), x),
  Squeeze: ([x], axes) => ops.squeeze(x, axes),
  Expand: ([x], sizes) => ops.broadcastTo(x, sizes),
  Split: ([x], sizes, { axis }) => ops.split(x, sizes, axis),
  Concat: (parts, _, { axis }) => ops.concat(parts, axis),
};

/** The constants that a move makes of constants. A weight is not moved until it is written. */
function folded(g: Rewriter, { type, inputs, attributes }: Node): Value[] | undefined {
  if (!moves[type] || !inputs.every(isConstant)) return undefined;
  const parts = type === "Concat" ? inputs : inputs.slice(0, 1),
    sizes = type === "Concat" ? [] : numbersOf(inputs[1]) ?? [];
  const isLarge = (shape: Shape): boolean => sizeOf(shape) > mostCopiedElements;
  if (type === "Expand" ? isLarge(sizes) : parts.some((part) => isLarge(part.shape) && !g.isReadOnce(part))) {
    return undefined;
  }
  const move = (tensors: Tensor[]): Tensor[] => [moves[type](tensors, sizes, attributes as never)].flat();
  const standIns = () => parts.map(({ shape, dtype }) => filled(op, shape, 0, dtype, "cpu"));
  const name = parts.find((part) => part.weight)?.weight?.name;
  return persistent(() => new Trace().record(() => move(standIns()))).map(({ shape, dtype }, i) => {
    const read = (): Tensor => move(parts.map(contentsOf))[i];
    if (name !== undefined) return { dtype, shape, weight: { name, read } };
    return tableValue({ shape, values: persistent(() => read().data()) }, dtype);
  });
}

const pointwise = new Set([
  ..."Add Sub Mul Div Pow Max Min Where Cast Clip Neg Abs Sqrt Exp Log Erf Reciprocal Sin Cos Round".split(" "),
  ..."Relu LeakyRelu Elu Gelu Sigmoid HardSigmoid HardSwish Softplus Mish Tanh Less LessOrEqual Equal Not".split(" "),
]);
const reductions = new Set(["ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"]);

const permOf = (value: Value | undefined): number[] | undefined =>
  value?.node?.type === "Transpose" ? value.node.attributes.perm as number[] : undefined;

const sourceOf = (transposed: Value | undefined): Value => transposed?.node?.inputs[0] as Value;
const inverse = (perm: readonly number[]): number[] => perm.map((_, axis) => perm.indexOf(axis));

/** The node on other operands, and then a transpose that gives its result the layout that it had. */
function thenTransposed(g: Rewriter, node: Node, operands: Operand[], perm: number[], attributes = node.attributes) {
  const [{ dtype, shape: after }] = node.outputs, shape = after && inverse(perm).map((axis) => after[axis]);
  return g.transpose(g.node(node.type, operands, attributes, { dtype, shape }), perm);
}

/** The other operands take the transposed one's layout too, if that costs next to nothing. */
function sunkPointwise(g: Rewriter, node: Node): Value | undefined {
  const inputs = node.inputs as Value[], computed = inputs.filter((x) => !isConstant(x) && x.shape?.length !== 0);
  const isSmall = ({ shape }: Value, rank: number): boolean =>
    shape !== undefined && shape.filter((size) => size !== 1).length <= Math.max(1, rank - 2);
  const leader = computed.find((x) => permOf(x) && (computed.length === 1 || !isSmall(x, permOf(x)?.length ?? 0)));
  const perm = permOf(leader);
  if (!perm || isConstant(sourceOf(leader))) return undefined;
  const isAlike = (x: Value): boolean => `${permOf(x)}` === `${perm}`;
  const follows = (x: Value): boolean =>
    (x.shape?.length ?? 0) <= perm.length && (isConstant(x) || isSmall(x, perm.length));
  if (!inputs.every((x) => isAlike(x) || follows(x))) return undefined;
  const operands = inputs.map((x) => {
    if (isAlike(x)) return sourceOf(x);
    const shape = x.shape as Size[], added = Array.from({ length: perm.length - shape.length }, (_, axis) => axis);
    if (shape.length === 0) return x;
    const like = { shape: [...added.map(() => 1), ...shape] };
    return g.transpose(added.length > 0 ? g.node("Unsqueeze", [x, added], {}, like) : x, inverse(perm));
  });
  return thenTransposed(g, node, operands, perm);
}

/** Moves a transpose from the inputs of a node to its output, where it may meet its inverse. */
function sunk(g: Rewriter, node: Node): Value | undefined {
  const { type, inputs, attributes } = node, perm = permOf(inputs[0]);
  if (pointwise.has(type)) return sunkPointwise(g, node);
  if (!perm) return undefined;
  if (type === "Transpose") {
    return g.transpose(
      sourceOf(inputs[0]),
      (attributes.perm as number[]).map((axis) => perm[axis]),
    );
  }
  if (type === "Concat" && inputs.every((x) => `${permOf(x)}` === `${perm}`)) {
    return thenTransposed(g, node, inputs.map(sourceOf), perm, { axis: perm[attributes.axis as number] });
  }
  const axes = reductions.has(type) ? numbersOf(inputs[1])?.map((axis) => perm.at(axis) as number) : undefined;
  if (!axes) return undefined;
  const left = perm.filter((axis) => attributes.keepdims !== 0 || !axes.includes(axis));
  return thenTransposed(
    g,
    node,
    [sourceOf(inputs[0]), axes],
    left.map((axis) => left.filter((each) => each < axis).length),
  );
}

/** A product and the sum with its bias as one node. */
const withBias: Rewrite = (g, { type, inputs, outputs: [y] }) => {
  const [product, bias] = inputs, node = product?.node;
  if (type !== "Add" || !node || !isConstant(bias) || y.dtype !== "f32" || !g.isReadOnce(product)) return undefined;
  const [a, b] = node.inputs, { shape } = bias;
  if (node.type === "MatMul" && a?.shape?.length === 2 && b?.shape?.length === 2 && `${shape}` === `${b.shape[1]}`) {
    return shape.length === 1 ? g.node("Gemm", [a, b, bias]) : undefined;
  }
  if (!/^Conv/.test(node.type) || node.inputs.length > 2 || !y.shape || !b?.shape) return undefined;
  const filters = node.type === "Conv" ? b.shape[0] : (b.shape[1] as number) * (node.attributes.group as number);
  if (`${shape}` !== `${b.shape.map((_, axis) => axis === 1 ? filters : 1)}`) return undefined;
  return g.node(node.type, [a, b, g.node("Reshape", [bias, [-1]])], node.attributes);
};

export function simplified(graph: Graph): Graph {
  const moved = rewritten(withoutRepeats(graph), (g, node) => folded(g, node) ?? sunk(g, node));
  return rewritten(moved, (g, node) => folded(g, node) ?? withBias(g, node));
}
