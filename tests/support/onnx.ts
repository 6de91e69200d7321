// Writes small ONNX models.

import { BinaryWriter } from "@bufbuild/protobuf/wire";
import { encode } from "../../src/onnx/file/encode.ts";
import { messages } from "../../src/onnx/file/schema.ts";

export const types = { f32: 1, u8: 2, i32: 6, i64: 7, bool: 9, f16: 10, f64: 11 };

export function floats(name: string, dims: number[], values: ArrayLike<number>) {
  return { name, dims, type: types.f32, raw: new Uint8Array(Float32Array.from(values).buffer) };
}

/** The contents of a tensor's `int32s` or `int64s`. */
export function varints(values: (number | bigint)[]): Uint8Array[] {
  return [values.reduce((writer, value) => writer.int64(value), new BinaryWriter()).finish()];
}

export function int64s(name: string, values: (number | bigint)[], dims = [values.length]) {
  return { name, dims, type: types.i64, int64s: varints(values) };
}

export function value(name: string, shape?: (number | string)[], type = types.f32) {
  const dims = shape?.map((size) => typeof size === "string" ? { name: size } : { value: BigInt(size) });
  return { name, type: { tensor: { type, shape: dims && { dims } } } };
}

/** An attribute is a whole number, a fraction, a list of whole numbers, a string or a graph. */
export function node(type: string, inputs: string[], outputs: string | string[], attributes = {}) {
  const encoded = Object.entries(attributes).map(([name, given]) => {
    if (Array.isArray(given)) return { name, type: 7, ints: given.map(BigInt) };
    if (typeof given === "string") return { name, type: 3, string: given };
    if (typeof given === "object") return { name, type: 5, graph: given };
    return Number.isInteger(given) ? { name, type: 2, int: BigInt(given as number) } : { name, type: 1, float: given };
  });
  return { type, inputs, outputs: [outputs].flat(), attributes: encoded };
}

/** A node of the domain com.microsoft. */
export function microsoft(...given: Parameters<typeof node>) {
  return { ...node(...given), domain: "com.microsoft" };
}

/** It has the input x and the output y, of any shape, unless told otherwise. */
export function model(
  nodes,
  { opset = 17, inputs = [value("x")], outputs = [value("y")], initializers = [], ...rest } = {},
) {
  const graph = { nodes, inputs, outputs, initializers };
  return encode(messages.model, { irVersion: 8, graph, opsets: [{ version: opset }], ...rest });
}
