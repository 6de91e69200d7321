// The files in tests/fixtures/models stand for those that users have. Never write one again.

import { copyFileSync, readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import "gabbro/onnx";
import { assertClose } from "../support/close.ts";
import { testDevices } from "../support/devices.ts";
import { fixture, scratch } from "../support/files.ts";
import { observe } from "./released/observe.ts";
import { custom } from "./released/own_code.ts";

/** Two units in the last place, for the models that compute in 16 bits. */
const tolerances = { mixed: 2 ** -9, narrow: 2 ** -6 };

async function assertWhole(model, name, { x, y, ...expected }) {
  const found = await observe(model, x, y), tolerance = tolerances[name] ?? 1e-4;
  assertEquals(model.metadata, { name, labels: `["é","b"]` });
  assertEquals([found.completedEpochs, found.weights], [expected.completedEpochs, expected.weights]);
  assertClose(found.predictions.flat(), expected.predictions.flat(), tolerances[name] ?? 1e-5, "the predictions");
  for (const part of y ? ["logs", "history", "stepped"] : []) {
    assertEquals(Object.keys(found[part]).sort(), Object.keys(expected[part]).sort());
    for (const [key, values] of Object.entries(expected[part])) {
      assertClose([found[part][key]].flat(), [values].flat(), tolerance, `${part}: ${key}`);
    }
  }
}

for (const release of readdirSync(fixture("models"))) {
  for (const file of readdirSync(fixture(`models/${release}`)).filter((each) => each.endsWith(".safetensors"))) {
    const name = file.replace(".safetensors", ""), path = fixture(`models/${release}/${file}`);
    const expected = JSON.parse(readFileSync(fixture(`models/${release}/${name}.jsonl`), "utf8"));

    for (const device of testDevices) {
      test(`the model "${name}" of ${release} predicts and trains as it did, on ${device}`, async () => {
        using model = await gb.loadModel(path, { custom, device });
        await assertWhole(model, name, expected);
      });
    }

    test(`the model "${name}" of ${release} loses nothing when it is saved again`, async () => {
      using folder = scratch();
      using old = await gb.loadModel(path, { custom, device: "cpu" });
      await old.save(folder.file(file));
      using model = await gb.loadModel(folder.file(file), { custom, device: "cpu" });
      await assertWhole(model, name, expected);
    });
  }
}

test("resuming from a best checkpoint that has no logs does not replace it with a worse one", async () => {
  using folder = scratch();
  const path = folder.file("best"), { x, y } = JSON.parse(readFileSync(fixture("models/0.1.0/states.jsonl"), "utf8"));
  copyFileSync(fixture("models/0.1.0/states.safetensors"), path);
  using model = await gb.loadModel(path, { device: "cpu" });
  const before = readFileSync(path), callbacks = [gb.callbacks.checkpoint({ path, monitor: "valLoss" })];
  const wrong = (await model.predict(x)).mul(2).sub(gb.tensor(y)),
    options = { validationData: [x, y], callbacks, verbose: false };
  await model.fit(x, wrong, { epochs: 4, initialEpoch: model.completedEpochs, ...options });
  assertEquals(readFileSync(path), before);
});
