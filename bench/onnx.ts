// Inference at batch 1 on models that PyTorch exports, so these rows need that peer.

import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as gb from "gabbro";
import { type Contestant, type Peer, sampled } from "./contestant.ts";
import { race, type Row } from "./measure.ts";
import type { Tensors } from "./workloads/workload.ts";

const image = (): Tensors => ({ pixels: gb.randn([1, 3, 224, 224]) });

/** Each model's inputs. */
export const onnxModels: Record<string, () => Tensors> = {
  resnet18: image,
  resnet50: image,
  bert: () => ({
    input_ids: gb.rand([1, 128]).mul(30_000).cast("i64"),
    attention_mask: gb.ones([1, 128], { dtype: "i64" }),
  }),
};

/** The first peer is PyTorch, which writes the model for the others. */
export async function measureOnnx(
  name: string,
  peers: readonly Peer[],
  rounds: number,
  explain: boolean,
): Promise<Row> {
  gb.seed(1);
  // Every contestant starts from inputs on the host, and ends with its output there.
  const inputs = Object.fromEntries(Object.entries(onnxModels[name]()).map(([key, x]) => [key, x.to("cpu")]));
  const folder = await mkdtemp(join(tmpdir(), "gabbro-bench-"));
  try {
    const file = join(folder, "inputs.json"), model = join(folder, "model.onnx");
    const listed = Object.entries(inputs).map(([key, x]) => {
      return { name: key, type: x.dtype === "i64" ? "int64" : "float32", shape: x.shape, values: [...x.data("f32")] };
    });
    await writeFile(file, JSON.stringify(listed));
    const work = { name, kind: "onnx", settings: { name, model } }, rivals: Contestant[] = [];
    for (const peer of peers) rivals.push(...await peer.prepare(work, file));

    // The other rows need no npm package.
    const { loadOnnx } = await import("gabbro/onnx");
    using net = await loadOnnx(model, { device: gb.defaultDevice() });
    const own: Contestant = {
      name: "Gabbro",
      check: sampled((await net.run(inputs)).output),
      async time(calls) {
        const start = performance.now();
        for (let i = 0; i < calls; i++) (await net.run(inputs)).output.dispose();
        return (performance.now() - start) / 1000;
      },
    };
    const results = await race(work, own, rivals, rounds);
    if (explain) console.error(`\n${name}\n${net.explain(inputs)}\n`);
    return { workload: name, results };
  } finally {
    await rm(folder, { recursive: true });
  }
}
