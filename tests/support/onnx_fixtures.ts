// Runs the cases that tools/onnx_fixtures.py and its like record.

import { Buffer } from "node:buffer";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { assertClose } from "./close.ts";

export async function loadCase({ model, inputs }, device?: string) {
  const net = await loadOnnx(Buffer.from(model, "base64"), { device });
  const tensors = net.inputs.map((
    { name, dtype },
  ) => [name, gb.tensor(inputs[name].values, { shape: inputs[name].shape, dtype })]);
  return { net, inputs: Object.fromEntries(tensors), [Symbol.dispose]: () => net.dispose() };
}

function assertEach(y: gb.Tensor, expected: number[], name: string): void {
  assertClose(y, expected, y.dtype === "f32" ? 1e-5 : 0, name);
}

/** Planned, replayed and eager. */
export async function assertCase(recorded, device?: string, compare = assertEach): Promise<void> {
  using loaded = await loadCase(recorded, device);
  const { net, inputs } = loaded;
  for (const outputs of [await net.run(inputs), await net.run(inputs), net.apply(inputs)]) {
    for (const { name, dtype } of net.outputs) {
      assertEquals([outputs[name].dtype, outputs[name].shape], [dtype, recorded.outputs[name].shape], name);
      compare(outputs[name], recorded.outputs[name].values, name);
    }
  }
}
