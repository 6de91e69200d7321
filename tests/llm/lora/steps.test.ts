import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { attach, newAdapter, parametersOf } from "../../../src/llm/lora/adapter.ts";
import { bucket, exampleOf, packed, total } from "../../../src/llm/lora/packing.ts";
import { Steps } from "../../../src/llm/lora/steps.ts";
import { assertClose, flat } from "../../support/close.ts";
import { scratch } from "../../support/files.ts";
import { chooser } from "../../support/random_model.ts";
import { writeTinyLlama } from "../../support/tiny_llm.ts";
import { assertNmse, forward, load, recorded, writeFolder } from "../decoder/recorded.ts";

test("every example is in one row, which fits and is mostly not padding", () => {
  const { below } = chooser(1);
  for (let trial = 0; trial < 200; trial++) {
    const examples = Array.from({ length: 1 + below(20) }, () => {
      const ids = Array(2 + below(2 ** below(10))).fill(0);
      return exampleOf(ids, ids.map(() => true))!;
    });
    const rows = packed(examples, 384, 100);
    assertEquals([rows.flat().length, new Set(rows.flat()).size], [examples.length, examples.length]);
    for (const row of rows) {
      const size = total(row, "ids");
      assert((size <= 384 || row.length === 1) && size <= bucket(size) && bucket(size) <= Math.max(32, 1.5 * size));
      assertEquals(new Set(row.map(({ ids }) => ids.length >= 100)).size, 1);
    }
  }
});

const models = {
  "logits that are made in pieces": (path: string) =>
    writeTinyLlama(path, { vocab_size: 2 ** 18, hidden_size: 8, tie_word_embeddings: true }),
  "lengths on both sides of LongRoPE's": (path: string) =>
    writeFolder(path, recorded("Phi-3 past LongRoPE's short range, turning part of each head")),
};

for (const [name, write] of Object.entries(models)) {
  test(`a step follows the loss of each conversation alone, with ${name}`, async () => {
    using folder = scratch(), decoder = await load(await write(folder.path));
    const adapter = newAdapter("test", decoder, { targets: ["o_proj"] }),
      parameters = Object.values(parametersOf(adapter));
    attach(adapter);
    const { below } = chooser(2), sequences = [40, 9, 30, 5].map((length) => Array.from({ length }, () => below(24)));
    const loss = gb.withGradTape(() => {
      const losses = sequences.map((ids) =>
        gb.crossEntropy(forward(decoder, ids.slice(0, -1)), [ids.slice(1)], { reduction: "none" })
      );
      return gb.concat(losses, 1).mean();
    });
    const copies = parameters.map((x) => gb.param(x)), found = gb.backward(loss);
    gb.adam({ lr: 0.1 }).step(gb.clipGradNorm(new Map(copies.map((x, i) => [x, found.get(parameters[i])!])), 1).grads);
    using steps = new Steps(decoder, parameters, 0.1);
    assertClose([await steps.take(sequences.map((ids) => exampleOf(ids, ids.map(() => true))!), () => {})], loss, 1e-5);
    assertNmse(parameters.flatMap(flat), copies.flatMap(flat), 1e-6);
  });
}
