import { test } from "node:test";
import * as gb from "gabbro";
import { assertClose } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { compareRandomShapes } from "./random_shapes.ts";

vulkanTest("the backends agree at random sizes, views and dtypes", () => {
  compareRandomShapes("vulkan", 0, 40, 100_000);
});

test("masked attention takes more scores than a tensor could hold", () => {
  const [queries, keys] = [2 ** 16, 2 ** 15], steps = (x) => x.reshape([1, 1, -1, 1]);
  const places = gb.arange(keys, { dtype: "f32" }), mask = places.less(5);
  const out = gb.attention(steps(gb.zeros([queries])), steps(places), steps(places), { mask });
  assertClose(gb.stack([out.min(), out.max()]), [2, 2]);
});
