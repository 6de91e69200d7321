import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { noToken, sample, settingsOf, stagesOf } from "../../../src/llm/serving/sampler.ts";
import { checkSampling, noiseKey, type SamplingOptions } from "../../../src/llm/serving/sampling.ts";
import { seededUniform } from "../../../src/testing/case.ts";
import { flat } from "../../support/close.ts";
import { deviceTest } from "../../support/each_device.ts";

/** By sorting, in f64, as transformers' logits processors are described. */
function probabilities(logits: number[], options: SamplingOptions, isSeen: (id: number) => boolean): number[] {
  const { repetitionPenalty = 1, temperature = 1, topK = 0, topP = 1, minP = 0 } = options;
  let scores = logits.map((x, id) =>
    (isSeen(id) ? x < 0 ? x * repetitionPenalty : x / repetitionPenalty : x) / temperature
  );
  const softmax = () => {
    const top = Math.max(...scores), weights = scores.map((x) => Math.exp(x - top));
    const total = weights.reduce((a, b) => a + b);
    return weights.map((weight) => weight / total);
  };
  const order = [...scores.keys()].sort((a, b) => scores[b] - scores[a]);
  if (topK > 0) { for (const id of order.slice(topK)) scores[id] = -Infinity; }
  const shares = softmax();
  let before = 0;
  for (const id of order) {
    if (before >= topP && id !== order[0] && topP < 1) scores[id] = -Infinity;
    before += shares[id];
  }
  scores = softmax().map((share, id, all) => share < minP * all[order[0]] ? -Infinity : scores[id]);
  return softmax();
}

const isSeen = (id: number) => id % 3 === 0;
const draw = gb.jit(sample);

/** A token for each row, all from the same logits. */
function drawn(
  logits: number[],
  rows: SamplingOptions[],
  allowed?: gb.Tensor,
  positions = rows.map(() => 5),
): number[] {
  const { length } = logits, samplings = rows.map((row) => checkSampling("test", row, { temperature: 1 }, length));
  const each = (values: number[] | boolean[]) => gb.tensor(values).broadcastTo([rows.length, length]);
  return gb.scope(() => {
    const keys = samplings.map((
      { seed },
      row,
    ) => [noiseKey(seed, positions[row], 0), noiseKey(seed, positions[row], 1)]);
    return flat(draw(each(logits), {
      settings: gb.tensor(settingsOf(samplings, rows.length, length)).reshape([rows.length, -1]),
      keys: gb.tensor(keys, { dtype: "i32" }),
      seen: each(logits.map((_, id) => isSeen(id))),
      allowed,
    }, stagesOf(samplings, length)));
  });
}

function randomLogits(length: number, spread: number): number[] {
  const next = seededUniform(`logits ${length}`);
  return Array.from({ length }, () => Math.fround((next() - 0.5) * spread));
}

const settings: SamplingOptions[] = [
  {},
  { temperature: 0.4 },
  { topK: 5 },
  { topK: 100, temperature: 3 },
  { topP: 0.85, temperature: 4 },
  { topP: 0.3 },
  { minP: 0.3 },
  { topK: 20, topP: 0.6, minP: 0.1, temperature: 0.7, repetitionPenalty: 1.6 },
  { topP: 0.9, minP: 0.02, repetitionPenalty: 0.7 },
  { topP: 0 },
  { topK: 1000 },
];

test("tokens are drawn as often as their probabilities say, and those that are cut off never", () => {
  const logits = randomLogits(150, 6), draws = 6000, indices = [...Array(draws).keys()];
  settings.forEach((options, index) => {
    // Both seeds and positions must give independent draws.
    const rows = indices.map((i) => ({ ...options, seed: index % 2 ? i : 7 }));
    const counts = logits.map(() => 0), expected = probabilities(logits, options, isSeen).map((p) => p * draws);
    for (const id of drawn(logits, rows, undefined, index % 2 ? undefined : indices)) counts[id]++;
    const what = JSON.stringify(options), kept = [...expected.keys()].filter((id) => expected[id] > 0);
    assert(counts.every((count, id) => count === 0 ? expected[id] < 12 : expected[id] > 0), what);
    const common = kept.filter((id) => expected[id] > 5);
    const chiSquared = common.reduce((sum, id) => sum + (counts[id] - expected[id]) ** 2 / expected[id], 0);
    assert(chiSquared < common.length + 5 * Math.sqrt(2 * common.length), `${what}: ${chiSquared} of ${common.length}`);
  });
});

deviceTest("a row's token follows from its seed, whatever the other rows ask for", (device) => {
  const logits = randomLogits(301, 8), rows = [...settings, { temperature: 0 }].map((row, seed) => ({ ...row, seed }));
  const together = drawn(logits, rows);
  gb.setDefaultDevice("cpu");
  assertEquals(together, rows.map((row) => drawn(logits, [row])[0]), device);
  assertEquals(together.at(-1), logits.indexOf(Math.max(...logits)));
});

test("topP keeps a thousand tokens exactly, with no topK", () => {
  // Each token is a little likelier than the next, so the nucleus is the first thousand or so.
  const logits = Array.from({ length: 2500 }, (_, id) => -id * 2e-4), options = { topP: 0.5 };
  const last = probabilities(logits, options, () => false).findLastIndex((p) => p > 0);
  const rows = Array.from({ length: 500 }, (_, seed) => ({ ...options, seed }));
  const tokens = Array.from({ length: 16 }, (_, at) => drawn(logits, rows, undefined, rows.map(() => at))).flat();
  assertEquals(Math.max(...tokens), last);
});

test("extreme settings still give the likeliest token", () => {
  const rows = [{ temperature: 1e-300 }, { topK: 1, temperature: 1e6 }, { minP: 1 }, { topP: 1e-12, temperature: 100 }];
  assertEquals(drawn([1, -Infinity, 9, 8.9], rows.map((row, seed) => ({ ...row, seed }))), [2, 2, 2, 2]);
});

test("logits with a NaN, an infinity or nothing allowed give no token, and forbidden tokens are never drawn", () => {
  const rows = [{ temperature: 0 }, { topK: 2 }, { topP: 0.5 }];
  const only = (byte: number) => gb.tensor(new Uint8Array(3).fill(byte), { shape: [3, 1] });
  for (const bad of [NaN, Infinity]) {
    for (const allowed of [undefined, only(1)]) assertEquals(drawn([1, bad, 3], rows, allowed), Array(3).fill(noToken));
  }
  assertEquals(drawn([1, 2, 3], rows, only(0)), Array(3).fill(noToken));
  assertEquals(drawn([90, 2, 90], rows, only(2)), [1, 1, 1]);
});
