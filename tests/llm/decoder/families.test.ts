import { test } from "node:test";
import { ggufFile } from "../../../tools/lib/gguf.ts";
import { vulkanTest } from "../../support/devices.ts";
import { scratch } from "../../support/files.ts";
import { assertNmse, ggufTensors, logitsOf, models, recorded, transformersLogits, writeFolder } from "./recorded.ts";

for (const model of models) {
  test(`${model.name} gives transformers' logits, from a folder${model.gguf ? " and from its GGUF" : ""}`, async () => {
    using folder = scratch();
    assertNmse(await logitsOf(await writeFolder(folder.path, model)), transformersLogits(model));
    if (!model.gguf) return;
    const path = folder.file("model.gguf", ggufFile(model.gguf.metadata, ggufTensors(model)));
    assertNmse(await logitsOf(path), transformersLogits(model));
  });
}

vulkanTest("a model in f16 gives transformers' logits on Vulkan, to f16's precision", async () => {
  using folder = scratch();
  const model = recorded("Llama 3 with scaled RoPE and tied weights");
  const logits = await logitsOf(await writeFolder(folder.path, model, "f16"), { device: "vulkan" });
  assertNmse(logits, transformersLogits(model), 1e-4);
});
