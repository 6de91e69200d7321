import { test } from "node:test";
import { assert, assertEquals, assertThrows } from "@std/assert";
import * as gb from "gabbro";
import { collector } from "../../src/native/collector.ts";
import { sweep } from "../../src/native/handles.ts";
import { assertFails, flat } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";
import { deviceTest } from "../support/each_device.ts";
import { settledMemory } from "../support/memory.ts";

/** How many more tensors are alive after `fn`. */
function leaked(fn) {
  const before = settledMemory().tensors;
  const result = fn();
  return [gb.memory().tensors - before, result];
}

deviceTest("a scope frees all but its result and parameters, even when it throws", () => {
  const [count, result] = leaked(() =>
    gb.scope(() => {
      const x = gb.ones([2]).add(1);
      return { list: [gb.scope(() => x.mul(2).add(1))], weight: gb.param(x), byKey: new Map([["a", x.slice([1])]]) };
    })
  );
  assertEquals([count, ...[result.list[0], result.weight, result.byKey.get("a")].map(flat)], [3, [5, 5], [2, 2], [2]]);
  assertEquals(leaked(() => assertThrows(() => gb.scope(() => gb.ones([2]).add(gb.ones([3])))))[0], 0);
  assertFails(() => gb.scope(async () => await 1), "invalid_argument", /synchronous/);
});

deviceTest("ops and training steps leave nothing behind but their results", () => {
  const x = gb.randn([2, 2, 4, 4]), w = gb.param(gb.randn([4, 4]));
  const composites = [
    () => x.variance([0, 2]),
    () => gb.attention(x, x, x, { causal: true }),
    () => gb.batchNorm(x),
    () => gb.resize(x, [3, 3], { mode: "bilinear" }),
    () => gb.rope(x, [0, 1, 2, 3]),
    () => gb.crossEntropy(w, [0, 1, 2, 3]),
  ];
  for (const op of composites) assertEquals(leaked(op)[0], 1, String(op));
  const optimizer = gb.adam();
  const step = () => gb.scope(() => optimizer.minimize(() => gb.layerNorm(x.matmul(w)).gelu().mean()));
  for (const each of [step, gb.jit(step)]) {
    each();
    assertEquals(leaked(each)[0], 1);
  }
  assertEquals(leaked(() => gb.scope(() => void gb.withGradTape(() => x.matmul(w).exp().sum())))[0], 0);
});

test("a disposed tensor is an error to use, before and after a collection, and its views live on", () => {
  const x = gb.tensor([1, 2]);
  const view = x.flip(0);
  x.dispose();
  x.dispose();
  sweep();
  gb.ones([2]);
  for (const use of [() => x.add(1), () => x.data(), () => x.reshape([2]), () => gb.jit((y) => y)(x)]) {
    assertFails(use, "disposed");
  }
  assertEquals(flat(view), [2, 1]);
});

deviceTest("tensors that are dropped are freed in the middle of a synchronous loop", () => {
  const kept = gb.full([2 ** 20], 3);
  const before = settledMemory().bytes;
  let most = 0;
  gb.scope(() => {
    for (let i = 0; i < 250; i++) {
      kept.add(i);
      most = Math.max(most, gb.memory().bytes);
    }
  });
  assert(most < 2 * before + 300 * 2 ** 20, `${most} bytes were alive out of 1000 MiB made`);
  assertEquals(kept.max().item(), 3);
});

test("so are small ones, by their number", () => {
  let x = gb.zeros([1]);
  for (let i = 0; i < 300_000; i++) x = x.add(1);
  assert(gb.memory().tensors < 150_000, `${gb.memory().tensors} tensors are alive`);
  assertEquals(x.item(), 300_000);
});

/** Asserts that the CPU's bytes stay bounded while `fn` drops 600 MiB or more there. */
function assertSwept(rounds, fn) {
  const before = settledMemory("cpu").bytes;
  for (let round = 0; round < rounds; round++) {
    fn();
    const { bytes } = gb.memory("cpu");
    assert(bytes < 2 * before + 300 * 2 ** 20, `${bytes} bytes are alive in round ${round}`);
  }
}

test("so are the old contents of an assigned tensor, when only dropped views hold them", () => {
  const w = gb.zeros([2 ** 20]);
  const step = gb.jit(() => void w.assign(w.add(1)));
  assertSwept(150, () => (step(), w.slice([0], [1]).item()));
  assertEquals(w.min().item(), 150);
});

vulkanTest("and those of one device while another is used in turn", () => {
  const values = new Float32Array(9 * 2 ** 18);
  assertSwept(70, () => gb.tensor(values).to("vulkan").dispose());
});

test("a loop that frees its own tensors is not swept at each of its peaks, but what it then drops is", () => {
  const { collect } = collector(), before = settledMemory("cpu").bytes, bytes = 2 * before + 270 * 2 ** 20;
  const part = () => gb.zeros([Math.ceil(bytes / 6)], { dtype: "u8", device: "cpu" });
  let collections = 0;
  collector().collect = () => (collections++, collect());
  try {
    for (let round = 0; round < 8; round++) Array.from({ length: 6 }, part).forEach((x) => x.dispose());
    assert(collections <= 3, `8 rounds took ${collections} collections`);
    for (let round = 0; round < 20; round++) {
      part();
      assert(gb.memory("cpu").bytes < 2 * (before + bytes));
    }
  } finally {
    collector().collect = collect;
    sweep();
  }
});

test("a scope spares a tensor that was made a parameter in it", () => {
  let w;
  gb.scope(() => void ((w = gb.ones([2])).requiresGrad = true));
  assertEquals(flat(w), [1, 1]);
});
