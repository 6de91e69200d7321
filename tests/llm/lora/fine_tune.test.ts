import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { printed } from "../../model/support.ts";
import { assertClose, assertFails, flat } from "../../support/close.ts";
import { vulkanTest } from "../../support/devices.ts";
import { assertRefuses, scratch } from "../../support/files.ts";
import { settledMemory } from "../../support/memory.ts";
import { adapterOf, assertAsPeft, bases, conversations, expectedOf, loadBase } from "./tuned.ts";

const asRecorded = { epochs: 2, lr: 1e-2, batchSize: 12, shuffle: false, verbose: false };
const exchange = (
  question: string,
  answer: string,
) => [{ role: "user", content: question }, { role: "assistant", content: answer }];

for (const [name, base] of Object.entries(bases)) {
  test(`${base.name} ends two epochs where PEFT does on padded batches`, async () => {
    using folder = scratch(), llm = await loadBase(folder.path, name);
    const parameters = await llm.loadLora(adapterOf(name)), expected = await expectedOf(name);
    assertClose((await llm.fineTune(conversations, asRecorded)).loss, expected.losses, 1e-5);
    assertAsPeft(parameters, expected, "tuned ");
  });
}

vulkanTest("a step on Vulkan is the CPU's", async () => {
  using folder = scratch();
  const results: number[][] = [];
  for (const device of ["cpu", "vulkan"]) {
    using llm = await loadBase(folder.path, "llama", { device });
    gb.seed(1);
    llm.addLora({ rank: 2, targets: ["1.mlp.down_proj"] });
    results.push((await llm.fineTune(conversations.slice(0, 2), asRecorded)).loss);
  }
  assertClose(results[1], results[0], 1e-4);
  assert(results[0][1] < results[0][0]);
});

test("a quantised model learns its replies, the same for a seed, and the run frees what it used", async () => {
  using folder = scratch(), llm = await loadBase(folder.path, "llama", { quantize: "q8_0" });
  const lessons = [exchange("abc", "top"), exchange("ed", "fig"), exchange("k", "unreal")];
  const run = async () => {
    llm.removeLora();
    gb.seed(1);
    return (await llm.fineTune(lessons, { epochs: 60, lr: 2e-2, batchSize: 2, verbose: false })).loss;
  };
  const losses = await run(), { bytes } = settledMemory("cpu");
  assertEquals(await run(), losses);
  assert(gb.memory("cpu").bytes <= bytes);
  for (const [question, { content }] of lessons) {
    assertEquals((await llm.chat([question], { temperature: 0 }).result).text, content);
  }
  assertEquals((await printed(() => llm.fineTune(lessons))).match(/^Epoch 1\/1 .* loss /)?.length, 1);
});

test("replies go on during a run, and an abort or a bad step keeps what was learned", async () => {
  using folder = scratch(), llm = await loadBase(folder.path, "llama");
  const parameters = Object.values(await llm.loadLora(adapterOf("llama"))), controller = new AbortController();
  const run = llm.fineTune(conversations, { ...asRecorded, epochs: 1e6, signal: controller.signal });
  assertFails(() => llm.removeLora(), "invalid_state", /being fine-tuned/);
  await assertRefuses(llm.fineTune(conversations), "invalid_state", /being fine-tuned/);
  await llm.generate("abc", { maxTokens: 3 }).result;
  controller.abort();
  await assertRefuses(run, "aborted", /^fineTune/);

  parameters[0].assign(gb.full(parameters[0].shape, NaN));
  const before = parameters.map(flat);
  await assertRefuses(llm.fineTune(conversations, asRecorded), "not_finite", /batch 1 of epoch 1/);
  assertEquals(parameters.map(flat), before);
  const last = llm.fineTune(conversations, asRecorded);
  llm.dispose();
  await assertRefuses(last, "disposed", /language model/);
});

test("a conversation that cannot be learned from is named before anything changes", async () => {
  using folder = scratch(), llm = await loadBase(folder.path, "llama", { context: 12 });
  const good = exchange("abcd", "abcd"),
    refuses = (bad: unknown, message: RegExp) => {
      return assertRefuses(llm.fineTune([good, bad]), "invalid_argument", message);
    };
  await refuses(exchange("abcd", "abcde"), /conversations\[1\] has 13 tokens, but the context is 12/);
  await refuses(good.slice(0, 1), /conversations\[1\] has no message of the assistant's/);
  await refuses(good[0], /conversations\[1\] must be a list of messages/);
  await refuses([{ content: "a" }], /conversations\[1\].*role/);
  await assertRefuses(llm.fineTune([]), "invalid_argument", /no conversations/);
  await assertRefuses(llm.fineTune([good], { batchSize: 0 }), "invalid_argument", /batchSize/);
  await assertRefuses(llm.saveLora(folder.path), "invalid_state", /no adapter/);
});
