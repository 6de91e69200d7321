// Exports something, reads the file back, and holds it to Gabbro's own answers.

import { existsSync, readdirSync, readFileSync } from "node:fs";
import { assert, assertEquals } from "@std/assert";
import { exportOnnx, loadOnnx } from "gabbro/onnx";
import { sweepLimits } from "../../src/onnx/export/sizes/sweep.ts";
import { decode } from "../../src/onnx/file/decode.ts";
import { messages } from "../../src/onnx/file/schema.ts";
import { assertClose, flat } from "./close.ts";
import { built, examples, type ExportCase } from "./export_cases.ts";
import { assertRefuses, scratch } from "./files.ts";

// Hundreds of cases would each be run at hundreds of sizes. The tests of that sweep put its limit back.
export const usualSweep: number = sweepLimits.sizes;
sweepLimits.sizes = 8;

/** Gives the file's inputs, outputs and graph. `sizeSets` are as for `examples`. */
export async function assertRoundTrip(given: ExportCase, sizeSets?: number[][]) {
  using folder = scratch();
  const model = built(given), path = folder.file("model.onnx"), { inputs, tolerance = 1e-4 } = given;
  await exportOnnx(model, path, { inputs });
  assert(!existsSync(`${path}.data`));
  using net = await loadOnnx(path, { device: "cpu" });
  for (const example of examples(model, net.inputs, sizeSets)) {
    const found = net.apply(example.inputs);
    assertEquals(net.outputs.length, example.outputs.length);
    net.outputs.forEach(({ name }, i) => {
      const wanted = example.outputs[i], what = `${name} for ${JSON.stringify(Object.values(example.inputs)[0].shape)}`;
      assertEquals([found[name].shape, found[name].dtype], [wanted.shape, wanted.dtype], what);
      const largest = flat(wanted).reduce(
        (most, each) => Number.isFinite(each) ? Math.max(most, Math.abs(each)) : most,
        1,
      );
      const [own, other] = [found[name], wanted].map((y) => flat(y).map((each) => each / largest));
      assertClose(own, other, /^b?f/.test(wanted.dtype) ? tolerance : 0, what);
    });
  }
  const { graph } = decode(messages.model, readFileSync(path));
  return { inputs: net.inputs, outputs: net.outputs, graph, operators: graph.nodes.map(({ type }) => type).join(" ") };
}

export async function assertNotExported(model, options, code, message: RegExp): Promise<void> {
  using folder = scratch();
  await assertRefuses(exportOnnx(model, folder.file("model.onnx"), options), code, message);
  assertEquals(readdirSync(folder.path), []);
}

/** A function of sequences `[batch, steps, 4]` as a case. */
export function ofSteps(fn): ExportCase {
  return { make: () => ({ x }) => fn(x), inputs: { x: { shape: ["batch", "steps", 4] } } };
}
