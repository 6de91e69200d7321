// Random graphs, with their gradients and assignments: eager, fused and unfused must give the same bits on a device,
// and Vulkan must agree with the CPU. GABBRO_TEST_GRAPHS=first-last runs other seeds.

import process from "node:process";
import { assert, assertEquals } from "@std/assert";
import { assertClose, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { randomGraph } from "../support/random_graph.ts";
import { withMode } from "../../src/tensor/modes.ts";
import * as gb from "gabbro";

/** Three runs, each of which sees what the one before assigned. */
function threeRuns(graph, run, device) {
  return gb.scope(() => {
    const inputs = graph.inputs(device);
    gb.seed(1);
    return [0, 1, 2].flatMap(() => [...withMode("poison", true, () => run(...inputs)), inputs[3]].map(flat));
  });
}

deviceTest("random graphs give the same answer every way", (device) => {
  const [first, last] = (process.env.GABBRO_TEST_GRAPHS ?? (device === "cpu" ? "1-300" : "1-12")).split("-").map(
    Number,
  );
  assert(first <= last);
  for (let seed = first; seed <= last; seed++) {
    const graph = gb.scope(() => randomGraph(seed));
    try {
      const eager = threeRuns(graph, graph.run, device);
      for (const fuse of [true, false]) {
        using jitted = gb.jit(graph.run, { fuse });
        assertEquals(threeRuns(graph, jitted, device), eager, `with fuse: ${fuse}`);
      }
      if (device === "cpu") continue;
      threeRuns(graph, graph.run, "cpu").forEach((expected, i) =>
        assertClose(eager[i], expected, graph.isNarrow ? 2e-2 : 1e-4)
      );
    } catch (cause) {
      throw new Error(`${cause.message.slice(0, 500)}\n${graph.text}`);
    }
  }
});
