// The element type of each value of a graph, which a file need state only at the graph's edges.

import type { AttributeProto, GraphProto, NodeProto } from "./schema.ts";

/** `TensorProto.DataType`. */
const [float, uint8, int32, int64, bool] = [1, 2, 6, 7, 9];

export type ElementTypes = Map<string, number | undefined>;

const predicates = /^(Equal|Less.*|Greater.*|IsNaN|IsInf|OptionalHasElement)$/;
const counting = /^(Shape|Size|ArgMax|ArgMin|NonZero|NonMaxSuppression|SequenceLength)$/;
const makingFloats = /^(RandomNormal|RandomUniform|.*Window|MelWeightMatrix|SequenceEmpty|ConstantOfShape|Constant)$/;
const typeAttributes = /^(to|dtype|output_dtype|output_datatype)$/;

/** The input whose type the first output has, where that is not the first, and the type if it is left out. */
const followedInputs = new Map<string, readonly [input: number, fallback?: number]>([
  ["Where", [1]],
  ["CastLike", [1]],
  ["OneHot", [2]],
  ["DequantizeLinear", [1]],
  ["QuantizeLinear", [2, uint8]],
  ["QLinearConv", [7]],
  ["QLinearMatMul", [7]],
  ["QLinearConcat", [1]],
  ["QLinearWhere", [1]],
  ["QGemm", [8, float]],
  ["QAttention", [2]],
  ["MatMulIntegerToFloat", [2]],
  ["EmbedLayerNormalization", [2]],
  ["GatherBlockQuantized", [2]],
]);

/** The type of the outputs after the first, where it is another. */
const laterOutputs = new Map([
  ["TopK", int64],
  ["MaxPool", int64],
  ["Unique", int64],
  ["Dropout", bool],
  ["LayerNormalization", float],
]);

function statedType({ name, int, tensor }: AttributeProto): number | undefined {
  if (typeAttributes.test(name)) return Number(int);
  return name.startsWith("value_int") ? int64 : tensor?.type;
}

function outputType(node: NodeProto, output: number, types: ElementTypes): number | undefined {
  const { type, inputs, attributes } = node;
  if (predicates.test(type)) return bool;
  if (counting.test(type)) return int64;
  if (/^(MatMul|Conv)Integer$/.test(type) || (type === "EmbedLayerNormalization" && output === 1)) return int32;
  if (type === "DynamicQuantizeLinear") return output === 1 ? float : uint8;
  if (output > 0 && laterOutputs.has(type)) return laterOutputs.get(type);
  const [input, fallback] = followedInputs.get(type) ?? [0];
  return attributes.map(statedType).find(Boolean) ?? (makingFloats.test(type) ? float : types.get(inputs[input])) ??
    fallback;
}

/** Notes the types of a graph's values, and returns those of its outputs. Subgraphs may reuse each other's names. */
function visit(
  graph: GraphProto,
  types: ElementTypes,
  onNode: (node: NodeProto, type?: number) => void,
): (number | undefined)[] {
  const infos = [...graph.values, ...graph.inputs, ...graph.outputs].filter(({ type }) => type?.tensor?.type);
  const declared = new Map(infos.map(({ name, type }) => [name, type?.tensor?.type]));
  for (const { name } of graph.inputs) types.set(name, declared.get(name));
  for (const { name, type } of graph.initializers) types.set(name, type);
  for (const node of graph.nodes) {
    const [inner] = node.attributes.flatMap(({ graph }) => graph ? [visit(graph, types, onNode)] : []);
    node.outputs.forEach((name, i) => {
      const inferred = inner ? inner[i + Number(node.type === "Loop")] : outputType(node, i, types);
      if (name) types.set(name, declared.get(name) ?? inferred);
    });
    onNode(node, types.get(node.outputs[0]));
  }
  return graph.outputs.map(({ name }) => types.get(name));
}

/** By name, and for the first output of each node, those of subgraphs too. A sequence has the type of its items. */
export function elementTypes(graph: GraphProto): { byName: ElementTypes; byNode: Map<NodeProto, number | undefined> } {
  const byName: ElementTypes = new Map(), byNode = new Map<NodeProto, number | undefined>();
  visit(graph, byName, (node, type) => byNode.set(node, type));
  return { byName, byNode };
}
