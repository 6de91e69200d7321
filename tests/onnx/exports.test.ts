// Graphs from PyTorch's two exporters against the modules that they came from, as tools/onnx_exports.py records them.

import { Buffer } from "node:buffer";
import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { assertClose, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { scratch } from "../support/files.ts";
import { readFixtures } from "../support/fixtures.ts";

const cases = Map.groupBy(readFixtures("onnx_exports"), ({ kind }) => kind);

const load = ({ model }) => loadOnnx(Buffer.from(model, "base64"));
const inputsOf = ({ inputs }) => inputs.map(({ shape, values }) => gb.tensor(values, { shape }));
const named = (inputs) => Object.fromEntries(inputs.map((x, i) => [`x${i}`, x]));

for (const each of cases.get("values")) {
  deviceTest(`${each.name}: the module's own values`, async () => {
    using net = await load(each);
    const inputs = named(inputsOf(each));
    using jitted = gb.jit((given) => net.apply(given));
    const results = [net.apply(inputs), jitted(inputs)];
    if (inputs.x0.shape[0] === net.inputs[0].shape[0]) results.push(await net.run(inputs));
    for (const { y } of results) {
      assertEquals([y.shape, y.dtype], [each.output.shape, net.outputs[0].dtype]);
      assertClose(y, each.output.values, each.name.startsWith("f16") ? 1e-3 : 1e-5);
    }
  });
}

for (const each of cases.get("gradients")) {
  deviceTest(`${each.name}: the module's own gradients at zero`, async () => {
    using net = await load(each);
    const slope = gb.grad((inputs) => net.apply(named(inputs)).y.sum());
    using jitted = gb.jit(slope);
    for (const gradients of [slope(inputsOf(each)), jitted(inputsOf(each))]) {
      gradients.forEach((gradient, i) => assertClose(gradient, each.gradients[i].values, 1e-5));
    }
  });
}

for (const each of cases.get("weights")) {
  test(`${each.name}: fine-tuning changes the parameters and no buffer, also after saving`, async () => {
    using folder = scratch();
    const net = await load(each), [x] = inputsOf(each), input = gb.input({ shape: x.shape.slice(1) });
    // A norm's eps is not even a weight.
    const buffers = each.buffers.filter((name) => name in net.weights());
    const head = gb.layers.dense({ units: 1 }).apply(gb.layers.flatten().apply(net.apply({ x0: input }).y));
    using built = gb.model({ inputs: input, outputs: head });
    await built.save(folder.file("tuned.safetensors"));
    using loaded = await gb.loadModel(folder.file("tuned.safetensors"));
    for (const model of [built, loaded]) {
      model.trainable = true;
      const weights = Object.entries(model.weights()).filter(([name]) => name.startsWith("onnx."));
      const before = weights.map(([, weight]) => flat(weight).join());
      await model.compile({ optimizer: gb.adamw({ lr: 0.01 }), loss: "mse" }).fit(x, [[1], [-1]], { verbose: false });
      const kept = weights.filter(([, weight], i) => flat(weight).join() === before[i]).map(([name]) => name.slice(5));
      assert(buffers.length > 0);
      assertEquals(kept.sort(), buffers.sort());
    }
  });
}
