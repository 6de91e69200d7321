// Adds nodes to a graph, and makes one graph of another.

import { classOf, type Dtype, isFloat, promote } from "../../tensor/dtype.ts";
import { sameShape, type Shape } from "../../tensor/layout.ts";
import { allOperands, type Attributes, type Graph, type Node, pruned, type Table, type Value } from "./graph.ts";

/** A number takes the dtype of the first value beside it, and a list is i64. */
export type Operand = Value | number | readonly number[] | undefined;

/** What a node is to make. */
type Like = Pick<Value, "dtype" | "shape">;

const isValue = (operand: Operand): operand is Value => typeof operand === "object" && !Array.isArray(operand);
const givesBools = /^(Equal|Less.*|Greater.*|IsNaN|IsInf)$/;

export function tableValue(table: Table, dtype: Dtype): Value {
  return { dtype, shape: table.shape, table };
}

export function scalar(value: number, dtype: Dtype): Value {
  const stored = dtype === "bool" ? Number(value !== 0) : isFloat(dtype) ? value : Math.trunc(value) + 0;
  return tableValue({ shape: [], values: [stored] }, dtype);
}

export function list(values: readonly number[], dtype: Dtype = "i64"): Value {
  return tableValue({ shape: [values.length], values: values.map((each) => each + 0) }, dtype);
}

/** Whether every number of one dtype is also one of the other. */
function fitsIn(from: Dtype, to: Dtype): boolean {
  return promote(from, to) === to && (isFloat(from) || !isFloat(to) || ["bool", "u8", "i8"].includes(from));
}

/** A node with new outputs like these. */
export function nodeWith(parts: Omit<Node, "outputs">, outputs: readonly Like[]): Node {
  const node: Node = { ...parts, outputs: [] };
  for (const { dtype, shape } of outputs) node.outputs.push({ dtype, shape, node });
  return node;
}

export class Builder {
  nodes: Node[] = [];
  /** The op that the next nodes are part of. */
  op = "";

  /** The values that stand for the node's outputs. */
  add(node: Node): Value[] {
    this.nodes.push(node);
    return node.outputs;
  }

  many(type: string, operands: readonly Operand[], attributes: Attributes, outputs: readonly Like[]): Value[] {
    const dtype = operands.slice(type === "Where" ? 1 : 0).find(isValue)?.dtype ?? "i64";
    const inputs = operands.map((each) => {
      return typeof each === "number" ? scalar(each, dtype) : !each || isValue(each) ? each : list(each);
    });
    while (inputs.length > 0 && !inputs.at(-1)) inputs.pop();
    return this.add(nodeWith({ type, op: this.op, inputs, attributes }, outputs));
  }

  /** A node of one output, which has the dtype of the first operand unless it is a comparison or `like` is given. */
  node(type: string, operands: readonly Operand[], attributes: Attributes = {}, like: Partial<Like> = {}): Value {
    const usual = givesBools.test(type) ? "bool" : operands.slice(type === "Where" ? 1 : 0).find(isValue)?.dtype;
    return this.many(type, operands, attributes, [{ dtype: like.dtype ?? usual ?? "i64", shape: like.shape }])[0];
  }

  cast(x: Value, dtype: Dtype): Value {
    if (x.dtype === dtype) return x;
    const source = x.node?.type === "Cast" ? x.node.inputs[0] : undefined;
    if (source && fitsIn(source.dtype, x.dtype)) return this.cast(source, dtype);
    if (x.table && x.table.values.length === 1 && dtype === classOf(dtype) && promote(x.dtype, dtype) === dtype) {
      return tableValue(x.table, dtype);
    }
    return this.node("Cast", [x], {}, { dtype, shape: x.shape });
  }

  /** In the dtype that Gabbro computes it in. Runtimes have far fewer kernels for the others. */
  widened(x: Value): Value {
    return this.cast(x, classOf(x.dtype));
  }

  reshape(x: Value, shape: Shape): Value {
    return x.shape && sameShape(x.shape as Shape, shape) ? x : this.node("Reshape", [x, shape], {}, { shape });
  }

  expand(x: Value, shape: Shape): Value {
    if (x.shape && sameShape(x.shape as Shape, shape)) return x;
    const source = x.dtype === "bf16" ? this.widened(x) : x;
    return this.cast(this.node("Expand", [source, shape], {}, { shape }), x.dtype);
  }

  transpose(x: Value, perm: readonly number[]): Value {
    const { shape } = x;
    if (perm.every((axis, i) => axis === i)) return x;
    return this.node("Transpose", [x], { perm }, { shape: shape && perm.map((axis) => shape[axis]) });
  }

  /** From `[n, ..., channels]`, which is Gabbro's layout, to ONNX's. */
  channelsFirst(x: Value, rank: number): Value {
    return this.transpose(x, [0, rank - 1, ...Array.from({ length: rank - 2 }, (_, i) => i + 1)]);
  }

  channelsLast(x: Value, rank: number): Value {
    return this.transpose(x, [0, ...Array.from({ length: rank - 2 }, (_, i) => i + 2), 1]);
  }

  /** 0, 1, 2 and so on, in i64. */
  range(count: number): Value {
    return this.node("Range", [0, count, 1], {}, { shape: [count] });
  }
}

/** What is to stand for a node's outputs, if not the node itself. It may change the node's inputs. */
export type Rewrite = (g: Rewriter, node: Node) => Value | Value[] | undefined;

export class Rewriter extends Builder {
  readonly #replacements = new Map<Value, Value>();
  readonly #uses = new Map<Value, number>();
  /** For a rewrite to note values in. What it notes within a loop's body is forgotten after it. */
  noted: Map<string, Value> = new Map();

  constructor(graph: Graph, readonly rewrite: Rewrite) {
    super();
    for (const value of allOperands(graph)) this.#uses.set(value, (this.#uses.get(value) ?? 0) + 1);
  }

  /** Whether one node alone reads it. */
  isReadOnce(value: Value): boolean {
    return (this.#uses.get(value) ?? 1) === 1;
  }

  /** The nodes that a rewrite adds are rewritten too. */
  override add(node: Node): Value[] {
    const found = this.rewrite(this, node);
    if (!found) return super.add(node);
    const values = [found].flat();
    values.forEach((value, i) => value.shape ??= node.outputs[i].shape);
    return values;
  }

  rewritten({ inputs, nodes, outputs }: Graph): Graph {
    const outer = { nodes: this.nodes, noted: this.noted };
    const current = (value: Value): Value => this.#replacements.get(value) ?? value;
    [this.nodes, this.noted] = [[], new Map(outer.noted)];
    for (const node of nodes) {
      const body = node.body && this.rewritten(node.body);
      this.op = node.op;
      const copy = nodeWith({ ...node, inputs: node.inputs.map((each) => each && current(each)), body }, node.outputs);
      this.add(copy).forEach((value, i) => {
        this.#replacements.set(node.outputs[i], value);
        this.#uses.set(value, (this.#uses.get(value) ?? 0) + (this.#uses.get(node.outputs[i]) ?? 0));
      });
    }
    const graph = { inputs, nodes: this.nodes, outputs: outputs.map(current) };
    Object.assign(this, outer);
    return graph;
  }
}

export function rewritten(graph: Graph, rewrite: Rewrite): Graph {
  return pruned(new Rewriter(graph, rewrite).rewritten(graph));
}
