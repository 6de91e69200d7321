import { assertEquals, assertRejects } from "@std/assert";
import * as gb from "gabbro";
import { assertFails, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";

const indices = (values, dtype = "i32") => gb.tensor(values, { dtype });

deviceTest("an index out of range is an error, eager and jitted, and the device works afterwards", () => {
  const table = gb.tensor([[1, 2], [3, 4], [5, 6]]);
  const uses = [
    (at) => table.take(at),
    (at) => table.gather(at.reshape([1, 2]), 0),
    (at) => gb.scatterAdd(table, at.reshape([1, 2]), gb.ones([1, 2]), 0),
    (at) => gb.oneHot(at, 3),
    (at) => gb.crossEntropy(table.transpose(), at),
    (at) => gb.expertMatmul(gb.ones([1, 2]), table.reshape([3, 2, 1]), at.reshape([1, 2])),
    (at) => gb.expertMatmul(gb.ones([2, 2]), table.reshape([3, 2, 1]), gb.stack([at, at])),
  ];
  for (const use of uses.flatMap((each) => [each, gb.jit(each)])) {
    const good = flat(use(indices([0, 2])));
    for (const bad of [indices([0, 3]), indices([-4, 0]), indices([2 ** 31 - 1, 0]), indices([2 ** 32, 0], "i64")]) {
      assertFails(() => use(bad).data(), "index_out_of_range", /out of range for an axis of size 3/);
    }
    assertEquals(flat(use(indices([0, 2]))), good);
  }
});

deviceTest("only take counts a negative index from the end", () => {
  const x = gb.tensor([10, 20, 30]);
  assertEquals(flat(x.take([-1, -3])), [30, 10]);
  assertFails(() => x.gather([-1], 0).data(), "index_out_of_range", /index -1 /);
  assertFails(() => gb.zeros([0]).take([0]), "index_out_of_range", /size 0/);
  assertFails(() => x.take([0.5]), "invalid_argument", /not a whole number/);
  assertFails(() => x.take(gb.tensor([1])), "dtype_mismatch", /integer dtype/);
});

deviceTest("a step that meets a bad label changes no weight and no optimizer state", () => {
  const w = gb.param(gb.randn([4, 3])), x = gb.randn([2, 4]);
  const statistics = { runningMean: gb.zeros([4]), runningVar: gb.ones([4]), training: true };
  const optimizer = gb.adam();
  const step = gb.jit((labels) =>
    optimizer.minimize(() => gb.crossEntropy(gb.batchNorm(x, statistics).matmul(w), labels))
  );
  const eagerStep = (labels) => optimizer.minimize(() => gb.crossEntropy(x.matmul(w), labels));
  const everything = () => [w, statistics.runningMean, ...Object.values(optimizer.state({ w }))].map(flat);
  for (const take of [step, eagerStep]) {
    take(indices([0, 1]));
    const before = everything();
    assertFails(() => take(indices([0, 3])).item(), "index_out_of_range");
    assertEquals(everything(), before);
  }
});

deviceTest("nothing computed from a bad index can be read, even after the error", async (device) => {
  if (device === "cpu") return assertFails(() => gb.ones([3]).take([3]), "index_out_of_range", /^take: index 3/);
  const unrelated = gb.ones([2]).take([1, 0]);
  const derived = gb.ones([3]).take([3]).add(1);
  await assertRejects(() => derived.read(), gb.GabbroError, "out of range");
  assertFails(() => derived.data(), "index_out_of_range");
  assertFails(() => derived.mul(2).data(), "index_out_of_range");
  assertEquals(flat(unrelated), [1, 1]);
  assertEquals(flat(derived.assign([7])), [7]);
});

deviceTest("assign takes a start for each row", () => {
  const cache = gb.zeros([2, 4, 1], { dtype: "f16" }), patch = gb.tensor([1, 2, 3, 4]).reshape([2, 2, 1]);
  cache.assign(patch, { axis: 1, start: [2, 0] });
  assertEquals(flat(cache), [0, 0, 1, 2, 3, 4, 0, 0]);
  cache.assign(patch.neg(), { axis: 1, start: gb.tensor([1, 0], { dtype: "i64" }).flip(0) });
  const written = [-1, -2, 1, 2, 3, -3, -4, 0];
  assertEquals(flat(cache), written);
  for (const start of [[0, 3], [-1, 0]].flatMap((numbers) => [numbers, gb.tensor(numbers, { dtype: "i32" })])) {
    assertFails(() => cache.assign(patch, { axis: 1, start }).data(), "index_out_of_range");
    assertEquals(flat(cache), written);
  }
  assertFails(() => cache.assign(patch, { axis: 1, start: [0, 0, 0] }), "shape_mismatch", /one for each row/);
  assertFails(() => cache.assign(cache, { axis: 0, start: [0, 0] }), "shape_mismatch", /axis 0/);
});

deviceTest("assign overwrites a range in place, from a start that may be a tensor", () => {
  const cache = gb.zeros([2, 5]);
  const before = cache.detach();
  cache.assign(gb.ones([2, 1]), { axis: 1, start: 0 });
  const write = gb.jit((values, start) => cache.assign(values, { axis: -1, start }).sum());
  assertEquals([1, 3].map((start) => write(gb.full([2, 2], start + 1), indices(start)).item()), [10, 26]);
  assertEquals([cache.toArray(), write.traces], [[[1, 2, 2, 4, 4], [1, 2, 2, 4, 4]], 1]);
  for (const start of [4, -1]) {
    assertFails(() => write(gb.zeros([2, 2]), indices(start)).item(), "index_out_of_range");
    assertFails(() => cache.assign(gb.zeros([2, 2]), { axis: 1, start }), "index_out_of_range");
  }
  assertEquals([cache.sum().item(), before.sum().item()], [26, 0]);
});
