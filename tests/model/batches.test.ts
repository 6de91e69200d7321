// Predictions do not depend on how the samples are batched, nor on the device.

import { join } from "node:path";
import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, flat } from "../support/close.ts";
import { testDevices } from "../support/devices.ts";
import { temporaryFolder } from "../support/subprocess.ts";
import { quiet } from "./support.ts";

const { batchNorm, conv1d, conv2d, dense, flatten } = gb.layers;
const head = () => dense({ units: 2, activation: "softmax" });
const chain = (inputShape, ...layers) => gb.sequential([...layers, head()], { inputShape });

const models = {
  conv1d: () => chain([10, 4], conv1d({ filters: 7, kernelSize: 3, activation: "relu" }), batchNorm(), flatten()),
  dense: () => chain([6], dense({ units: 12, activation: "relu" })),
  conv2d: () => chain([6, 6, 1], conv2d({ filters: 4, kernelSize: 3, activation: "relu" }), batchNorm(), flatten()),
  functional() {
    const input = gb.input({ shape: [6, 6, 2] });
    const features = conv2d({ filters: 4, kernelSize: 3, activation: "relu" }).apply(input);
    return gb.model({ inputs: input, outputs: head().apply(flatten().apply(features)) });
  },
};

function assertBatchesAgree(found, expected, size, what) {
  for (let start = 0; start < 32; start += size) {
    const batch = (all) => all.slice([start], [start + size]);
    assertClose(batch(found), batch(expected), 1e-5, `${what}, pass ${start / size + 1}`);
  }
}

for (const [name, make] of Object.entries(models)) {
  for (const device of testDevices) {
    test(`the ${name} model predicts the same in any batches, on ${device}`, async () => {
      using folder = temporaryFolder();
      gb.seed(4);
      using trained = make().compile({ optimizer: "adam", loss: "categoricalCrossentropy", device: "cpu" });
      const x = gb.randn([32, ...trained.inputs[0].shape]), y = gb.oneHot(gb.rand([32]).greater(0.5).cast("i32"), 2);
      await trained.fit(x, y, { epochs: 3, batchSize: 8, ...quiet });
      await trained.save(join(folder.path, "model.safetensors"));
      using model = await gb.loadModel(join(folder.path, "model.safetensors"), { device });

      const eights = await model.predict(x, { batchSize: 8 });
      assertEquals([eights.device, eights.shape, model.device.startsWith(device)], ["cpu", [32, 2], true]);
      assertEquals(flat(await model.predict(x, { batchSize: 8 })), flat(eights));
      const reversed = (all) => all.reshape([4, -1]).flip(0).reshape(all.shape);
      assertBatchesAgree(reversed(await model.predict(reversed(x), { batchSize: 8 })), eights, 8, "reversed");
      await model.predict(x.slice([0], [16]), { batchSize: 8 });
      assertEquals(model.traces.predict, 1);

      assertBatchesAgree(eights, await model.predict(x, { batchSize: 32 }), 8, "8 against 32");
      assertBatchesAgree(await model.predict(x, { batchSize: 12 }), eights, 12, "a short last batch");
      assertBatchesAgree(eights, await trained.predict(x), 8, "against the CPU");
    });
  }
}
