// The parts of onnx.proto that the importer reads and the exporter writes. Other fields are skipped.

export interface ModelProto {
  irVersion: number;
  graph?: GraphProto;
  opsets: OpsetProto[];
  metadata: EntryProto[];
  functions: FunctionProto[];
}

export interface OpsetProto {
  domain: string;
  version: number;
}

export interface EntryProto {
  key: string;
  value: string;
}

export interface GraphProto {
  nodes: NodeProto[];
  initializers: TensorProto[];
  inputs: ValueInfoProto[];
  outputs: ValueInfoProto[];
  /** What is noted of the other values. */
  values: (ValueInfoProto & { metadata: EntryProto[] })[];
  metadata: EntryProto[];
  sparseInitializers: Uint8Array[];
}

export interface FunctionProto {
  name: string;
  domain: string;
  overload: string;
  inputs: string[];
  outputs: string[];
  nodes: NodeProto[];
  defaults: AttributeProto[];
  opsets: OpsetProto[];
}

export interface NodeProto {
  inputs: string[];
  outputs: string[];
  name: string;
  type: string;
  domain: string;
  overload: string;
  attributes: AttributeProto[];
}

export interface AttributeProto {
  name: string;
  /** Within a function: the attribute of the caller that this one stands for. */
  reference: string;
  type: number;
  float: number;
  int: bigint;
  string: string;
  tensor?: TensorProto;
  graph?: GraphProto;
  /** Pieces of little-endian f32. */
  floats: Uint8Array[];
  ints: bigint[];
  strings: string[];
}

export interface TensorProto {
  name: string;
  dims: number[];
  type: number;
  raw?: Uint8Array;
  /** Pieces of little-endian f32. */
  floats: Uint8Array[];
  /** Pieces of varints. It also holds the narrower integers, and the bits of 16-bit floats. */
  int32s: Uint8Array[];
  /** Pieces of varints. */
  int64s: Uint8Array[];
  /** Pieces of little-endian f64. */
  doubles: Uint8Array[];
  /** Pieces of varints, of 32 or 64 bits. */
  uint64s: Uint8Array[];
  external: EntryProto[];
  location: number;
}

export interface ValueInfoProto {
  name: string;
  type?: { tensor?: { type: number; shape?: { dims: { value?: bigint; name: string }[] } } };
}

/** The last three stay as they are packed, because a tensor may have more numbers than an array can hold. */
export type Scalar = "string" | "bytes" | "number" | "int64" | "float" | "floatBytes" | "doubleBytes" | "varintBytes";
export type Field = readonly [name: string, kind: Scalar | Message, presence?: "repeated" | "optional"];
/** Fields by number. */
export type Message = Record<number, Field>;

const entry: Message = { 1: ["key", "string"], 2: ["value", "string"] };

const tensor: Message = {
  1: ["dims", "number", "repeated"],
  2: ["type", "number"],
  4: ["floats", "floatBytes", "repeated"],
  5: ["int32s", "varintBytes", "repeated"],
  7: ["int64s", "varintBytes", "repeated"],
  8: ["name", "string"],
  9: ["raw", "bytes"],
  10: ["doubles", "doubleBytes", "repeated"],
  11: ["uint64s", "varintBytes", "repeated"],
  13: ["external", entry, "repeated"],
  14: ["location", "number"],
};

const shape: Message = { 1: ["dims", { 1: ["value", "int64", "optional"], 2: ["name", "string"] }, "repeated"] };
const valueInfo: Message = {
  1: ["name", "string"],
  2: ["type", { 1: ["tensor", { 1: ["type", "number"], 2: ["shape", shape] }] }],
};

const graph: Message = {
  2: ["name", "string"],
  5: ["initializers", tensor, "repeated"],
  11: ["inputs", valueInfo, "repeated"],
  12: ["outputs", valueInfo, "repeated"],
  13: ["values", { ...valueInfo, 4: ["metadata", entry, "repeated"] }, "repeated"],
  15: ["sparseInitializers", "bytes", "repeated"],
  16: ["metadata", entry, "repeated"],
};

const attribute: Message = {
  1: ["name", "string"],
  2: ["float", "float"],
  3: ["int", "int64"],
  4: ["string", "string"],
  5: ["tensor", tensor],
  6: ["graph", graph],
  7: ["floats", "floatBytes", "repeated"],
  8: ["ints", "int64", "repeated"],
  9: ["strings", "string", "repeated"],
  20: ["type", "number"],
  21: ["reference", "string"],
};

const node: Message = {
  1: ["inputs", "string", "repeated"],
  2: ["outputs", "string", "repeated"],
  3: ["name", "string"],
  4: ["type", "string"],
  5: ["attributes", attribute, "repeated"],
  7: ["domain", "string"],
  8: ["overload", "string"],
};
graph[1] = ["nodes", node, "repeated"];

const opset: Message = { 1: ["domain", "string"], 2: ["version", "number"] };

const model: Message = {
  1: ["irVersion", "number"],
  2: ["producer", "string"],
  3: ["producerVersion", "string"],
  7: ["graph", graph],
  8: ["opsets", opset, "repeated"],
  14: ["metadata", entry, "repeated"],
  25: ["functions", {
    1: ["name", "string"],
    4: ["inputs", "string", "repeated"],
    5: ["outputs", "string", "repeated"],
    7: ["nodes", node, "repeated"],
    9: ["opsets", opset, "repeated"],
    10: ["domain", "string"],
    11: ["defaults", attribute, "repeated"],
    13: ["overload", "string"],
  }, "repeated"],
};

export const messages: Record<"model" | "graph" | "tensor", Message> = { model, graph, tensor };

/** The field numbers that lead from the model to the bytes of its weights: graph, initializer, raw_data. */
export const pathToWeights: readonly number[] = [7, 5, 9];

/** `AttributeProto.type`. */
export const AttributeType = {
  float: 1,
  int: 2,
  string: 3,
  tensor: 4,
  graph: 5,
  floats: 6,
  ints: 7,
  strings: 8,
} as const;
