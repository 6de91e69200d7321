// On the CPU, threads may each take some rows of a batch through all the steps of a loop.

import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, flat } from "../support/close.ts";

/** What `run` gives, which is the same for 1, 2 and 3 threads. */
function atEachThreadCount(what: string, run: () => gb.Tensor[]): number[][] {
  const threads = gb.setThreads(1);
  try {
    const [alone, ...shared] = [1, 2, 3].map((count) => {
      gb.setThreads(count);
      gb.seed(7);
      return gb.scope(() => run().map(flat));
    });
    const values = alone.flat();
    assert(values.every(Number.isFinite), `${what} is not finite`);
    for (const each of shared) assertClose(each.flat(), values, 0, what);
    return alone;
  } finally {
    gb.setThreads(threads);
  }
}

test("recurrent layers have the same outputs and gradients at any number of threads", () => {
  const cases = [
    { kind: "lstm", batch: 7, units: 99 },
    { kind: "lstm", batch: 2, units: 128, isMasked: true },
    { kind: "lstm", batch: 13, units: 64, dtype: "bf16", recurrentDropout: 0.3 },
    { kind: "gru", batch: 53, units: 33, isMasked: true, recurrentDropout: 0.3 },
    { kind: "gru", batch: 5, units: 96, dtype: "f16" },
    { kind: "simpleRnn", batch: 101, units: 40, isMasked: true },
  ] as const;
  for (const each of cases) {
    const { kind, batch, units, isMasked, dtype, recurrentDropout } = { dtype: "f32", ...each };
    const previous = gb.setDefaultDtype(dtype);
    try {
      const layer = gb.layers[kind]({ units, returnSequences: true, recurrentDropout, dropout: recurrentDropout });
      const x = gb.randn([batch, 12, 3]), mask = gb.rand([batch, 12]).less(0.8);
      layer.apply(x);
      const step = gb.jit(() => {
        const [y, loss] = gb.withGradTape(() => {
          const y = gb.withMask(layer.apply(isMasked ? gb.withMask(x, mask) : x, { training: true }), null);
          return [y, y.cast("f32").sin().sum()];
        });
        const gradients = gb.backward(loss);
        return [y, ...Object.values(layer.weights()).map((weight) => gradients.get(weight))];
      });
      atEachThreadCount(JSON.stringify(each), step);
    } finally {
      gb.setDefaultDtype(previous);
    }
  }
});

type Step = (h: gb.Tensor, x: gb.Tensor, w: gb.Tensor) => gb.Tensor;

const plain: Step = (h, x, w) => h.matmul(w).add(x).tanh();
const halves = (x: gb.Tensor) => gb.split(x.reshape([-1]), [x.size / 2, x.size / 2]);

/** Some keep the rows apart. The others only look as if they might. */
const steps: Record<string, Step> = {
  plain,
  "two products": (h, x, w) => plain(plain(h, x, w), h, w.transpose()),
  "in bf16": (h, x, w) => plain(h.cast("bf16"), x, w.cast("bf16")).cast("f32"),
  "one column": (h, x, w) => h.matmul(w.slice([0, 0], [null, 1])).add(x).tanh(),
  "deep, in parts": (h, x, w) => plain(gb.tile(h, [1, 32]), x, gb.tile(w, [32, 1]).div(32)),
  "weights of the step": (h, x, w) => plain(h, x, x.transpose().matmul(x).mul(w).div(h.shape[0])),
  "flipped columns": (h, x, w) => plain(h, x, w).add(h.flip(1)).div(2),
  "flipped rows": (h, x, w) => plain(h, x, w).add(h.flip(0)).div(2),
  "rolled rows": (h, x, w) => gb.roll(plain(h, x, w), 1, 0),
  "the first row": (h, x, w) => plain(h, x.add(h.slice([0], [1])), w),
  "picked rows": (h, x, w) => plain(h.take(gb.arange(h.shape[0]).flip(0)), x, w),
  "read down the columns": (h, x, w) => plain(h.reshape(h.shape.toReversed()).transpose(), x, w),
  "a mean of rows": (h, x, w) => plain(h.sub(h.mean(0)), x, w),
  "halves that change places": (h, x, w) => gb.concat(halves(plain(h, x, w)).reverse()).reshape(h.shape),
  "halves made apart": (h, x, w) => gb.concat(halves(plain(h, x, w)).map(gb.sin)).reshape(h.shape),
};

test("a loop computes what its steps do one by one, however they mix the rows", () => {
  gb.seed(1);
  for (const rows of [3, 11, 50]) {
    const first = gb.randn([rows, 64]), xs = gb.randn([40, rows, 64]), w = gb.randn([64, 64]).div(16);
    for (const [name, step] of Object.entries(steps)) {
      const loop = gb.jit(() => gb.scan((h, x) => [step(h, x, w), null], first, xs).slice(0, 1));
      const [last] = atEachThreadCount(`${name}, ${rows} rows`, loop);
      const expected = gb.scope(() =>
        gb.split(xs, Array(40).fill(1)).reduce((h, x) => step(h, x.squeeze(0), w), first)
      );
      assertClose(last, expected, 0, `${name}, ${rows} rows`);
      loop.dispose();
    }
  }
});

test("a carry that two products fill is read whole at the next step", () => {
  const [first, xs, w] = [gb.randn([32, 64]), gb.randn([40, 16, 64]), gb.randn([128, 64]).div(16)];
  const step = (h: gb.Tensor, x: gb.Tensor) => {
    const pairs = h.reshape([16, 128]);
    return gb.concat([plain(pairs, x, w), pairs.matmul(w.flip(0)).sin()]);
  };
  const [last] = atEachThreadCount("the carry", () => [gb.scan((h, x) => [step(h, x), null], first, xs)[0]]);
  assertClose(last, gb.split(xs, Array(40).fill(1)).reduce((h, x) => step(h, x.squeeze(0)), first), 0);
});

test("random numbers, and quantised and byte products, are the same in a loop at any number of threads", () => {
  const w = gb.randn([64, 64]).div(16), blocks = gb.quantize(w, "q8_0"), bytes = w.mul(100).cast("i8");
  const bodies: Record<string, Step> = {
    dropout: (h, x, w) => gb.dropout(plain(h, x, w), 0.2),
    quantised: (h, x) => gb.linear(h, blocks).add(x).tanh(),
    bytes: (h, x) => h.mul(3).cast("i8").matmul(bytes).cast("f32").div(128).add(x).tanh(),
  };
  const first = gb.zeros([19, 64]), xs = gb.randn([24, 19, 64]);
  for (const [name, step] of Object.entries(bodies)) {
    const loop = gb.jit(() => gb.scan((h, x) => [step(h, x, w), h], first, xs));
    const [last, all] = atEachThreadCount(name, loop);
    assertEquals(all.length, xs.size);
    if (name === "dropout") continue;
    assertClose(last, gb.split(xs, Array(24).fill(1)).reduce((h, x) => step(h, x.squeeze(0), w), first), 0, name);
  }
});

test("a loop sees weights that have changed since its last run", () => {
  const [first, xs, w] = [gb.randn([9, 96]), gb.randn([20, 9, 96]), gb.randn([96, 96]).div(16)];
  const loop = () => gb.scan((h, x) => [plain(h, x, w), null], first, xs)[0], jitted = gb.jit(loop);
  for (let run = 0; run < 6; run++) {
    if (run % 3 === 2) w.assign(w.flip(0));
    assertClose(jitted(), gb.split(xs, Array(20).fill(1)).reduce((h, x) => plain(h, x.squeeze(0), w), first), 0);
  }
});
