import { test } from "node:test";
import { assert, assertEquals, assertNotEquals } from "@std/assert";
import * as gb from "gabbro";
import { composedAttention } from "../../src/ops/attention_definition.ts";
import { querySeeds } from "../../src/ops/random.ts";
import { seededUniform } from "../../src/testing/case.ts";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { testDevices } from "../support/devices.ts";
import { deviceTest } from "../support/each_device.ts";

function withGradients(fn, inputs) {
  const { value, pullback } = gb.vjp((xs) => fn(...xs), inputs);
  return [value, ...pullback(gb.arange(value.size).cos().reshape(value.shape).cast(value.dtype))];
}

/** With NaN at each row's steps from its length on. */
function poisoned(x, lengths, axis = 2) {
  const steps = gb.arange(x.shape[axis]).reshape(axis === 2 ? [-1, 1] : [-1]);
  return gb.where(steps.less(lengths.reshape([-1, 1, 1, 1])), x, NaN).cast(x.dtype);
}

function randomCall(seed) {
  const next = seededUniform(`attention ${seed}`), pick = (...items) => items[Math.floor(next() * items.length)];
  const upTo = (most) => 1 + Math.floor(next() * most);
  gb.seed(seed);
  const batch = upTo(3), keyHeads = upTo(2), heads = keyHeads * pick(1, 1, 2, 3, 4, 7, 20);
  const queries = pick(1, upTo(8), upTo(Math.ceil(200 / heads))), keys = upTo(pick(9, 250, queries > 8 ? 99 : 1700));
  const width = upTo(pick(20, 70, keys > 250 ? 9 : 256)), valueWidth = pick(width, upTo(pick(40, 256)));
  const [dtype, keyDtype] = pick(...Array(3).fill(["f32", "f32"]), ["f32", "f16"], ["f32", "bf16"], ["bf16", "bf16"]);
  const lengths = pick(undefined, gb.rand([batch]).mul(keys * 1.4).sub(keys * 0.2).clamp(0, keys).cast("i32"));
  const entries = lengths ? batch : pick(batch, batch, 1), maskShape = [pick(1, heads), pick(1, queries), keys];
  const stored = (size) => gb.randn([entries, keys, keyHeads, size], { dtype: keyDtype }).transpose([0, 2, 1, 3]);
  const [k, v] = [width, valueWidth].map(stored).map((x) => lengths ? poisoned(x, lengths) : x);
  const bias = gb.randn(maskShape);
  const options = {
    causal: pick(true, false),
    scale: pick(1, 2) / Math.sqrt(width),
    window: pick(undefined, upTo(pick(5, keys + 2))),
    softcap: pick(0, 0, 1.5),
    dropout: pick(0, 0, 0.25),
    mask: pick(undefined, undefined, bias.less(0.5), lengths ? poisoned(bias.unsqueeze(0), lengths, 3) : bias),
    lengths,
  };
  return { inputs: [gb.randn([batch, heads, queries, width], { dtype }), k, v], options };
}

deviceTest("attention is its definition under any mix of options, whatever lies past the lengths", (device) => {
  // Each mix is a few pipelines for a GPU's driver to compile.
  for (let seed = 0; seed < (device === "cpu" ? 150 : 3); seed++) {
    gb.scope(() => {
      const previous = gb.setDefaultDevice("cpu"), { inputs, options } = randomCall(seed), [q, k, v] = inputs;
      const state = gb.randomState();
      const seeds = options.dropout ? querySeeds("test", q.shape.slice(0, 3), "cpu") : undefined;
      const exact = inputs.map((x) => x.cast("f32"));
      const expected = withGradients((...xs) => composedAttention(...xs, { ...options, seeds }), exact);
      gb.setRandomState(state);
      gb.setDefaultDevice(previous);
      const moved = { ...options, mask: options.mask?.to(device), lengths: options.lengths?.to(device) };
      withGradients((...xs) => gb.attention(...xs, moved), inputs.map((x) => x.to(device))).forEach((found, i) => {
        const what = `result ${i} of seed ${seed}, ${[q, k, v].map(({ shape }) => shape).join(" by ")}`;
        assertEquals([found.shape, found.dtype], [expected[i].shape, [q, q, k, v][i].dtype], what);
        const error = found.to("cpu").sub(expected[i]).square().mean().item();
        const limit = q.dtype === "f32" && found.dtype === "f32" ? 1e-11 : 1e-4;
        // A score's gradient is a difference of sums along the values' width, which may cancel.
        const scale = Math.max(expected[i].square().mean().item(), i === 1 || i === 2 ? v.shape[3] / 32 : 0);
        assert(error <= limit * scale, `${what}: ${error}`);
      });
    });
  }
});

deviceTest("a window is causal unless told otherwise, and counts from the end of each row's keys", () => {
  const q = gb.zeros([2, 1, 3, 1]), steps = gb.arange(6, { dtype: "f32" }).reshape([1, 1, 6, 1]);
  const meanSeen = (options) => gb.attention(q, steps, steps, { lengths: [6, 2], ...options });
  assertClose(meanSeen({ window: 2 }), [2.5, 3.5, 4.5, 0, 0, 0.5]);
  assertClose(meanSeen({ window: 2, causal: false }), [3, 4, 4.5, 0, 0.5, 0.5]);
  assertClose(meanSeen({ window: 2 ** 40 }), [1.5, 2, 2.5, 0, 0, 0.5]);
});

deviceTest("dropout zeroes weights independently at its rate, and draws anew at each replay", () => {
  gb.seed(3);
  const size = 64, q = gb.zeros([2, 4, size, 1]), k = gb.zeros([1, 1, size, 1]);
  const weights = (dropout) => gb.attention(q, k, gb.eye(size).reshape([1, 1, size, size]), { dropout }).mul(size);
  using replay = gb.jit(() => weights(0.25));
  const state = gb.randomState(), first = replay(), second = replay();
  assertEquals(new Set(flat(first).map((weight) => Math.round(weight * 3e3))), new Set([0, 4e3]));
  assertNotEquals(flat(first), flat(second));
  gb.setRandomState(state);
  assertEquals(flat(weights(0.25)), flat(first));
  assertEquals(weights(1).abs().max().item(), 0);

  // The weights have mean 1 and variance 1/3. Each bound is five standard errors.
  const centred = first.sub(1), bound = 5 / Math.sqrt(first.size / 2);
  assert(Math.abs(centred.mean().item()) < bound / Math.sqrt(3));
  for (const axis of [0, 1, 2, 3]) {
    const count = centred.shape[axis],
      [early, late] = [[count - 1, 1], [1, count - 1]].map((n) => gb.split(centred, n, axis));
    assert(Math.abs(early[0].mul(late[1]).mean().item()) < bound / 3, `neighbours along axis ${axis}`);
  }
});

deviceTest("dropout does not change what a causal query sees when only the queries or the keys have padding", () => {
  const steps = gb.arange(4, { dtype: "f32" }).reshape([1, 4, 1]), zeros = gb.zeros([1, 4, 1]);
  const padded = (x) => gb.withMask(x, gb.tensor([[true, true, true, false]]));
  for (const inputs of [[padded(zeros), zeros, steps], [zeros, padded(zeros), padded(steps)]]) {
    for (const dropout of [0, 1e-9]) {
      const meanSeen = gb.attention(...inputs.map((x) => x.unsqueeze(1)), { causal: true, dropout });
      assertClose(flat(meanSeen).slice(0, 3), [0, 0.5, 1]);
    }
  }
});

test("on the CPU, each query's weights sum to 1 in the gradient too, however large the scores", () => {
  if (!testDevices.includes("cpu")) return;
  gb.seed(0);
  // Few rows take another kernel than many, and so do the few that a last block is left with.
  for (const queries of [1, 3, 40, 65]) {
    for (const dtype of ["f32", "bf16"]) {
      const [q, k, v] = [queries, 200, 200].map((steps) => gb.randn([1, 1, steps, 40], { device: "cpu", dtype }));
      const dv = gb.grad((v) => gb.attention(q, k, v, { scale: 1e7 }).sum())(v);
      assertClose(dv.cast("f32").sum(2), Array(40).fill(queries), 1e-6);
    }
  }
});

test("on the CPU, a row's bits depend neither on the rest of the batch nor on the capacity", () => {
  if (!testDevices.includes("cpu")) return;
  gb.seed(0);
  const on = { device: "cpu" }, lengths = [2500, 40, 1100];
  const [k, v] = [0, 1].map(() => gb.randn([3, 2, 3000, 24], { ...on, dtype: "f16" }));
  for (const [heads, queries] of [[2, 1], [8, 1], [48, 2], [4, 70]]) {
    const q = gb.randn([3, heads, queries, 24], on), together = gb.attention(q, k, v, { lengths, causal: true });
    lengths.forEach((length, row) => {
      const [own, ...cut] = [q, k, v].map((x, i) => x.slice([row, 0, 0], [row + 1, x.shape[1], i ? length : queries]));
      assertEquals(flat(gb.attention(own, ...cut, { causal: true })), flat(together.slice([row], [row + 1])));
    });
  }
});

deviceTest("a jitted step writes each row of a 16-bit cache at its own position, and copies none of it", () => {
  gb.seed(1);
  const capacity = 4096, caches = [0, 1, 2, 3].map(() => gb.full([2, 2, capacity, 8], NaN, { dtype: "f16" }));
  const layer = (x, keys, values, start) => {
    const [k, v] = gb.split(x, [2, 2], 1), at = { axis: 2, start };
    return gb.attention(x, keys.assign(k, at), values.assign(v, at), { causal: true, lengths: start.add(x.shape[2]) });
  };
  const layers = (x, [a, b, c, d], start) => layer(layer(x, a, b, start), c, d, start);
  using step = gb.jit((x, start) => layers(x, caches, start));
  const x = gb.randn([2, 4, 5, 8]), at = (...starts) => gb.tensor(starts, { dtype: "i32" });
  const expected = layers(x, caches.map(() => gb.zeros([2, 2, 5, 8], { dtype: "f16" })), at(0, 0));
  const stepsOf = (x, starts) => gb.concat(starts.map((from, row) => x.slice([row, 0, from], [row + 1, 4, from + 1])));
  // The second row waits for two turns, in which it writes its first step again.
  for (const starts of [[0, 0], [1, 0], [2, 0], [3, 1], [4, 2]]) {
    assertClose(step(stepsOf(x, starts), at(...starts)), stepsOf(expected, starts), 2e-3);
  }
  const before = caches.map((cache) => flat(cache.slice([0, 0, 0], [2, 2, 8])));
  assertFails(() => step(stepsOf(x, [0, 0]), at(5, capacity)).data(), "index_out_of_range");
  assertEquals(caches.map((cache) => flat(cache.slice([0, 0, 0], [2, 2, 8]))), before);
  const { kernels } = step.explain(stepsOf(x, [0, 0]), at(0, 0));
  assertEquals(kernels.filter(({ op, size }) => op === "map" && Number(size) >= capacity), []);
});

deviceTest("attention refuses options that do not fit, and works afterwards", () => {
  const x = gb.ones([2, 2, 3, 4]), attend = (options) => () => gb.attention(x, x, x, options).data();
  for (const lengths of [[1, 4], [-1, 2]]) {
    assertFails(attend({ lengths }), "index_out_of_range", /a length of -?\d does not fit 3 keys/);
    for (const dtype of ["i32", "i64"]) {
      assertFails(attend({ lengths: gb.tensor(lengths, { dtype }) }), "index_out_of_range");
    }
  }
  for (const lengths of [2, [1], [[1, 2]]]) assertFails(attend({ lengths }), "shape_mismatch", /one for each row/);
  assertFails(attend({ lengths: gb.tensor([1, 2]) }), "dtype_mismatch");
  const wrong = { window: [0, -1, 1.5, null], softcap: [-1, Infinity, NaN, "1"], dropout: [-0.1, 1.5, NaN] };
  for (const [name, values] of Object.entries(wrong)) {
    for (const value of values) assertFails(attend({ [name]: value }), "invalid_argument", new RegExp(name));
  }
  assertFails(() => gb.attention(gb.ones([2, 3, 3, 4]), x, x), "shape_mismatch");
  assertClose(attend({ lengths: gb.tensor([0, 3], { dtype: "i32" }) })(), [...Array(24).fill(0), ...Array(24).fill(1)]);
});

deviceTest("with starts, each row attends to its own range of one cache, whatever lies around it", (device) => {
  const starts = [330, 0, 5, 400], lengths = [70, 3, 300, 0];
  const isOwned = Array.from({ length: 400 }, (_, at) => [starts.some((s, i) => at >= s && at < s + lengths[i])]);
  for (const queries of device === "cpu" ? [1, 3, 40] : [1]) {
    const q = gb.randn([4, 4, queries, 16]), options = { causal: true, window: 50 };
    const [k, v] = [0, 1].map(() => gb.where(gb.tensor(isOwned), gb.randn([1, 2, 400, 16]), NaN));
    const together = (q, k, v) => gb.attention(q, k, v, { ...options, starts, lengths });
    const apart = (q, ...cache) =>
      gb.concat(starts.map((start, i) => {
        const [keys, values] = cache.map((x) => x.slice([0, 0, start], [1, 2, start + lengths[i]]));
        return gb.attention(q.slice([i], [i + 1]), keys, values, options);
      }));
    assertClose(together(q, k, v), apart(...[q, k, v].map((x) => x.to("cpu"))), 1e-5);
    if (device !== "cpu") continue;
    const expected = withGradients(apart, [q, k, v]);
    withGradients(together, [q, k, v]).forEach((x, i) => assertClose(x, expected[i], 1e-5));
  }
});

test("starts are checked", () => {
  const q = gb.zeros([2, 1, 1, 4]), k = gb.zeros([1, 1, 8, 4]);
  assertFails(() => gb.attention(q, k, k, { starts: [0, 1] }), "invalid_argument", /lengths/);
  assertFails(() => gb.attention(q, k, k, { starts: [0], lengths: [1, 1] }), "shape_mismatch", /starts/);
  for (const starts of [[0, 6], [-1, 0]]) {
    assertFails(() => gb.attention(q, k, k, { starts, lengths: [3, 3] }), "index_out_of_range");
  }
});
