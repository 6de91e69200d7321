// From a graph to ONNX's messages, in which every value has a name.

import type { Dtype } from "../../tensor/dtype.ts";
import { version } from "../../version.ts";
import { AttributeType } from "../file/schema.ts";
import type { OnnxValueInfo } from "../interface.ts";
import { type Attributes, type Graph, isConstant, type Node, tableKey, type Value } from "./graph.ts";

/** onnxruntime has run these since 1.19. */
const opset = 21, irVersion = 10;
const floatAttributes = ["epsilon", "alpha", "cubic_coeff_a"];

/** `TensorProto.DataType`. */
const types: Record<Dtype, number> = { f32: 1, u8: 2, i8: 3, i32: 6, i64: 7, bool: 9, f16: 10, bf16: 16 };

/** A graph with what its callers know it by. */
export interface NamedGraph {
  readonly graph: Graph;
  readonly inputs: readonly OnnxValueInfo[];
  readonly outputs: readonly OnnxValueInfo[];
}

function valueInfo(name: string, dtype: Dtype, shape?: readonly (number | string)[]): object {
  const dims = shape?.map((size) => typeof size === "string" ? { name: size } : { value: BigInt(size) });
  return { name, type: { tensor: { type: types[dtype], shape: dims && { dims } } } };
}

/** A TensorProto without its data. */
export function tensorHead(name: string, { dtype, shape }: Value): object {
  return { name, type: types[dtype], dims: shape };
}

function attribute(name: string, value: Attributes[string]): object {
  if (typeof value === "string") return { name, type: AttributeType.string, string: value };
  if (typeof value === "number") {
    if (floatAttributes.includes(name)) return { name, type: AttributeType.float, float: value };
    return { name, type: AttributeType.int, int: BigInt(value) };
  }
  if (typeof value[0] === "string") return { name, type: AttributeType.strings, strings: value };
  return { name, type: AttributeType.ints, ints: value.map(BigInt) };
}

class Namer {
  /** The constants that the nodes read, by name. */
  readonly constants: Map<string, Value> = new Map();
  readonly #names = new Map<Value | string, string>();
  readonly #taken: Set<string>;
  readonly #counts = new Map<string, number>();

  constructor(reserved: readonly string[]) {
    this.#taken = new Set(reserved);
  }

  #fresh(stem: string): string {
    let name = stem, count = this.#counts.get(stem) ?? 0;
    while (this.#taken.has(name)) name = `${stem}_${++count}`;
    this.#counts.set(stem, count);
    this.#taken.add(name);
    return name;
  }

  #nameOf(value: Value): string {
    const { dtype, table, weight, node } = value, key = (table && tableKey(dtype, table)) ?? value;
    const name = this.#names.get(key) ?? this.#fresh(weight?.name ?? (table ? "constant" : node?.type ?? "entry"));
    this.#names.set(key, name);
    if (isConstant(value)) this.constants.set(name, value);
    return name;
  }

  #node({ type, inputs, outputs, attributes, body }: Node): object {
    const all = { ...attributes, ...type === "Cast" && { to: types[outputs[0].dtype] } };
    const names = outputs.map((value) => this.#nameOf(value));
    return {
      type,
      name: names[0],
      inputs: inputs.map((value) => value ? this.#nameOf(value) : ""),
      outputs: names,
      attributes: [
        ...Object.entries(all).map(([name, value]) => attribute(name, value)),
        ...body ? [{ name: "body", type: AttributeType.graph, graph: this.#body(body) }] : [],
      ],
    };
  }

  #body(graph: Graph): object {
    const [inputs, outputs] = [graph.inputs, graph.outputs].map((values) => values.map((value) => this.#nameOf(value)));
    return {
      name: this.#fresh("body"),
      nodes: this.nodes(graph, inputs, outputs),
      inputs: graph.inputs.map(({ dtype }, i) => valueInfo(inputs[i], dtype)),
      outputs: graph.outputs.map(({ dtype }, i) => valueInfo(outputs[i], dtype)),
    };
  }

  /** Each output comes from an Identity, which is left out where the node before it can give that name. */
  nodes({ inputs, nodes, outputs }: Graph, inputNames: readonly string[], outputNames: readonly string[]): object[] {
    inputs.forEach((value, i) => this.#names.set(value, inputNames[i]));
    const kept = new Set(nodes);
    outputs.forEach((value, i) => {
      const source = value.node?.inputs[0] as Value;
      const isOwn = source.node !== undefined && kept.has(source.node) && !this.#names.has(source);
      this.#names.set(isOwn ? source : value, outputNames[i]);
      if (isOwn) kept.delete(value.node as Node);
    });
    return Array.from(kept, (node) => this.#node(node));
  }
}

interface Messages {
  /** Without its graph. */
  readonly model: object;
  /** Without its constants. */
  readonly graph: object;
  readonly constants: ReadonlyMap<string, Value>;
}

export function messagesOf(named: NamedGraph): Messages {
  const edges = [named.inputs, named.outputs], names = edges.map((infos) => infos.map(({ name }) => name));
  const namer = new Namer(names.flat());
  const [inputs, outputs] = edges.map((infos) => infos.map(({ name, dtype, shape }) => valueInfo(name, dtype, shape)));
  return {
    model: { irVersion, producer: "Gabbro", producerVersion: version, opsets: [{ version: opset }] },
    graph: { name: "main", nodes: namer.nodes(named.graph, names[0], names[1]), inputs, outputs },
    constants: namer.constants,
  };
}
