// Two training steps of a deep, narrow network on the device that the argument names. Its intermediates are many and
// small. Prints as JSON the size of the plan's arena, a hash of the weights and what failed steps leak, or the error.

import { createHash } from "node:crypto";
import process from "node:process";
import * as gb from "gabbro";
import { library } from "../../../src/native/library.ts";
import { withMode } from "../../../src/tensor/modes.ts";
import { liveAllocations } from "../../endurance/leaks.ts";

/** Lets memory run out at each of a step's first allocations, which are its result and the blocks of its arena. */
function leakedByFailures(step: () => gb.Tensor): number {
  const before = liveAllocations(gb.defaultDevice());
  for (let skip = 0; skip < 8; skip++) {
    library().fail_allocations(skip, 2 ** 30, 0);
    try {
      step().dispose();
    } catch (error) {
      if (!(error instanceof gb.GabbroError && error.code === "out_of_memory")) throw error;
    }
    library().fail_allocations(0, 0, 0);
  }
  return liveAllocations(gb.defaultDevice()) - before;
}

function train(): { arenaBytes: number; digest: string; leaked: number } {
  gb.setDefaultDevice(process.argv[2]);
  gb.seed(1);
  const [x, labels] = [gb.randn([4, 16, 16, 8]), gb.tensor([0, 1, 2, 3], { dtype: "i32" })];
  const kernels = Array.from({ length: 8 }, () => gb.scope(() => gb.param(gb.randn([3, 3, 8, 8]).mul(0.1))));
  const optimizer = gb.sgd({ lr: 0.1 });
  const step = gb.jit(() =>
    optimizer.minimize(() => {
      let y = x;
      for (const kernel of kernels) y = gb.layerNorm(gb.conv2d(y, kernel, { padding: "same" }).relu().add(y));
      return gb.crossEntropy(gb.concat([y, x], 0).mean([1, 2]).slice([0], [4]), labels);
    })
  );
  const losses = withMode("poison", true, () => [step(), step()]);
  const hash = createHash("sha256");
  for (const result of [...losses, ...kernels]) {
    const values = result.data("f32");
    if (!values.every(Number.isFinite)) throw new Error("a result is not finite");
    hash.update(new Uint8Array(values.buffer, values.byteOffset, values.byteLength));
  }
  // When these were freed would otherwise be up to the collector.
  for (const loss of losses) loss.dispose();
  // The first round grows a table or two for good.
  leakedByFailures(step);
  const leaked = leakedByFailures(step);
  return { arenaBytes: step.explain().arenaBytes, digest: hash.digest("hex"), leaked };
}

try {
  console.log(JSON.stringify(train()));
} catch (error) {
  if (!(error instanceof gb.GabbroError)) throw error;
  console.log(JSON.stringify({ error: `${error.code}: ${error.message}` }));
}
