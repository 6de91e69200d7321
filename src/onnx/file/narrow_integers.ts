// Weights of 2 or 4 bits have no dtype, and would double or more if they were widened. So they are read as the bytes
// that they are stored in, and each node that dequantises them is told how those are packed.

import { sizeOf } from "../../tensor/layout.ts";
import { type AttributeProto, AttributeType, type GraphProto, type NodeProto, type TensorProto } from "./schema.ts";
import { typeName } from "./tensors.ts";

/** The attribute that holds the number of bits, and then the shape. Saved models have it too. */
export const packingKey = "gabbro.packing";

const [uint8, int8] = [2, 3];

/** The operators that take such integers as their first input, and which input is the zero point. */
const zeroPoints = new Map([["DequantizeLinear", 2], ["GatherBlockQuantized", 3]]);

const bitsOf = ({ type }: TensorProto) => Number(/^U?INT([24])$/.exec(typeName(type))?.[1]);
const subgraphsOf = ({ attributes }: NodeProto) => attributes.flatMap(({ graph }) => graph ?? []);

function graphsIn(graph: GraphProto): GraphProto[] {
  return [graph, ...graph.nodes.flatMap(subgraphsOf).flatMap(graphsIn)];
}

function packingOf(tensor: TensorProto): AttributeProto {
  const unused = { reference: "", float: 0, int: 0n, string: "", floats: [], strings: [] };
  return { ...unused, name: packingKey, type: AttributeType.ints, ints: [bitsOf(tensor), ...tensor.dims].map(BigInt) };
}

function packInitializers(graph: GraphProto): void {
  const narrow = new Map(graph.initializers.filter(bitsOf).map((tensor) => [tensor.name, tensor]));
  if (narrow.size === 0) return;
  const graphs = graphsIn(graph), nodes = graphs.flatMap(({ nodes }) => nodes);
  const readers = nodes.filter(({ inputs }) => inputs.some((name) => narrow.has(name)));
  const isSuited = ({ type, inputs }: NodeProto): boolean => {
    const zero = zeroPoints.get(type), packedType = narrow.get(inputs[0])?.type;
    const typeAt = (input: number) => input === 0 || input === zero ? packedType : undefined;
    return zero !== undefined && inputs.every((name, input) => !name || narrow.get(name)?.type === typeAt(input));
  };
  const isOutput = graphs.some(({ outputs }) => outputs.some(({ name }) => narrow.has(name)));
  // Any other use leaves them as they are, to be refused by their dtype.
  if (isOutput || !readers.every(isSuited)) return;
  for (const node of readers) {
    node.attributes = [...node.attributes, packingOf(narrow.get(node.inputs[0]) as TensorProto)];
  }
  graph.inputs = graph.inputs.filter(({ name }) => !narrow.has(name));
  for (const tensor of narrow.values()) {
    tensor.dims = [Math.ceil(sizeOf(tensor.dims) * bitsOf(tensor) / 8)];
    tensor.type = typeName(tensor.type).startsWith("U") ? uint8 : int8;
  }
}

/** Changes the graph, and those within it. */
export function packNarrowIntegers(graph: GraphProto): void {
  graphsIn(graph).forEach(packInitializers);
}
