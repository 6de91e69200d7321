import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";

const device = "vulkan";

// One query is streamed and twenty are tiled. The smallest cache takes one launch, and the others split and merge.
vulkanTest("a row's bits do not depend on the capacity of its cache", () => {
  gb.seed(1);
  const [k, v] = [0, 1].map(() => gb.randn([1, 1, 3000, 32], { device }));
  for (const queries of [1, 20]) {
    const q = gb.randn([1, 1, queries, 32], { device });
    for (const length of [37, 530]) {
      const [tight, ...roomy] = [length, 700, 3000].map((capacity) => {
        const [keys, values] = [k, v].map((x) => gb.split(x, [capacity, 3000 - capacity], 2)[0]);
        return gb.attention(q, keys, values, { causal: true, lengths: [length] }).data();
      });
      assertEquals(roomy, [tight, tight]);
    }
  }
});

vulkanTest("a streamed query whose scores are huge passes its whole gradient to the winning value", () => {
  gb.seed(1);
  const q = gb.randn([1, 8, 1, 32], { device }).mul(1e7), k = gb.randn([1, 8, 200, 32], { device });
  const v = gb.param(gb.randn(k.shape, { device }));
  const gradient = gb.backward(gb.withGradTape(() => gb.attention(q, k, v, { scale: 0.25 }).sum())).get(v);
  const scores = gb.matmul(k, q.transpose([0, 1, 3, 2]));
  assertClose(gradient, scores.equal(scores.max(2, { keepDims: true })).cast("f32").broadcastTo(v.shape));
});
