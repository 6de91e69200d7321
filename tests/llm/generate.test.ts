// Replies are held to what the model gives with no cache and no batch, one whole sequence at a time.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { assert, assertEquals, assertMatch, assertNotEquals, assertRejects } from "@std/assert";
import * as gb from "gabbro";
import { type Llm, loadLlm, type LoadLlmOptions, type Reply, type SamplingOptions } from "gabbro/llm";
import { library } from "../../src/native/library.ts";
import { inBackground } from "../../src/ops/read.ts";
import { seededUniform } from "../../src/testing/case.ts";
import { assertClose, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { settledMemory } from "../support/memory.ts";
import { writeScriptedLlm } from "../support/scripted_llm.ts";
import { mustRun, scriptCommand, temporaryFolder } from "../support/subprocess.ts";
import { writeTinyLlama } from "../support/tiny_llm.ts";

async function tiny(settings = {}, options: LoadLlmOptions = {}, edit?: (folder: string) => unknown): Promise<Llm> {
  using folder = temporaryFolder();
  await writeTinyLlama(folder.path, { max_position_embeddings: 2048, ...settings });
  await edit?.(folder.path);
  return await loadLlm(folder.path, { device: "cpu", dtype: "f32", ...options });
}

async function scripted(...scripts: Parameters<typeof writeScriptedLlm>[1]): Promise<Llm> {
  using folder = temporaryFolder();
  return await loadLlm(await writeScriptedLlm(folder.path, scripts), { device: "cpu" });
}

function promptOf(length: number, name = ""): number[] {
  const next = seededUniform(`prompt ${length} ${name}`);
  return Array.from({ length }, () => 1 + Math.floor(next() * 90));
}

/** Each token must be the likeliest after those before it, to within rounding. */
async function assertGreedy(llm: Llm, prompt: number[], tokens: number[], options: SamplingOptions = {}) {
  const { logitBias = {}, repetitionPenalty: penalty = 1, presencePenalty = 0, frequencyPenalty = 0 } = options;
  const all = [...prompt, ...tokens];
  using logits = await llm.logits(all.slice(0, -1));
  const values = logits.data("f32"), vocabulary = logits.shape[1];
  for (let at = prompt.length; at < all.length; at++) {
    const row = values.slice((at - 1) * vocabulary, at * vocabulary);
    for (const [id, bias] of Object.entries(logitBias)) row[Number(id)] += bias;
    if (penalty !== 1) { for (const id of new Set(all.slice(0, at))) row[id] *= row[id] < 0 ? penalty : 1 / penalty; }
    for (const id of all.slice(prompt.length, at)) row[id] -= frequencyPenalty;
    for (const id of new Set(all.slice(prompt.length, at))) row[id] -= presencePenalty;
    assert(row[all[at]] > Math.max(...row) - 1e-3, `token ${at} of ${all.length} is not the likeliest`);
  }
}

async function assertReplyFails(reply: Reply, code: gb.ErrorCode, message = /./): Promise<void> {
  for (const outcome of [() => reply.result, () => Array.fromAsync(reply)]) {
    const error = await assertRejects(outcome, gb.GabbroError);
    assertEquals(error.code, code, error.message);
    assertMatch(error.message, message);
  }
}

const tokensOf = async (reply: Reply) => (await reply.result).tokens;

async function turns(count: number): Promise<void> {
  for (let turn = 0; turn < count; turn++) await setImmediate();
}

deviceTest("prompts of different lengths at once each get the model's likeliest tokens", async (device) => {
  using llm = await tiny({ num_hidden_layers: device === "cpu" ? 2 : 1 }, { device });
  using reference = await tiny({ num_hidden_layers: device === "cpu" ? 2 : 1 });
  const prompts = (device === "cpu" ? [1, 2, 17, 18, 66, 300, 700] : [3, 20]).map((length) => promptOf(length));
  const results = await Promise.all(prompts.map((prompt) => llm.generate(prompt, { maxTokens: 12 }).result));
  for (const [i, { text, tokens, finishReason, usage }] of results.entries()) {
    assertEquals([text, finishReason], ["", "length"]);
    assertEquals(usage, { promptTokens: prompts[i].length, cachedTokens: 0, outputTokens: 12 });
    await assertGreedy(reference, prompts[i], tokens);
  }
});

test("a window holds for prompts longer than it, across chunks and as tokens are added", async () => {
  using llm = await tiny({ model_type: "mistral", sliding_window: 4 });
  for (const prompt of [promptOf(10), promptOf(290)]) {
    await assertGreedy(llm, prompt, await tokensOf(llm.generate(prompt, { maxTokens: 10 })));
  }
});

test("a repetition penalty counts the prompt and the reply, also when the batch changes", async () => {
  using llm = await tiny();
  const prompt = promptOf(9), reply = llm.generate(prompt, { maxTokens: 40, repetitionPenalty: 3 });
  await llm.generate(promptOf(5), { maxTokens: 9 }).result;
  await assertGreedy(llm, prompt, await tokensOf(reply), { repetitionPenalty: 3 });
});

test("a bias and OpenAI's penalties, which count only the reply, hold for each call of a changing batch", async () => {
  using llm = await tiny();
  const rows: SamplingOptions[] = [
    { presencePenalty: 2 },
    { frequencyPenalty: 0.7, logitBias: { 5: 6 } },
    { presencePenalty: -2, frequencyPenalty: 0.5, repetitionPenalty: 1.2 },
    { logitBias: { 5: 100, 7: 99.5 }, presencePenalty: 50 },
    {},
  ];
  const prompt = [...promptOf(9), 5];
  const replies = rows.map((options, at) => llm.generate(prompt, { ...options, maxTokens: 40 - 7 * at }));
  for (const [at, reply] of replies.entries()) await assertGreedy(llm, prompt, await tokensOf(reply), rows[at]);
  for (const logitBias of [{ 96: 1 }, { a: 1 }, { 1: NaN }, [1]]) {
    await assertReplyFails(llm.generate([1], { logitBias }), "invalid_argument", /logitBias/);
  }
});

test("a seed gives the same reply alone and among others that come, go, abort and fail", async () => {
  using llm = await tiny();
  const ask = (llm: Llm, seed: number) => {
    const filters = [{}, { topK: 9 }, { topP: 0.8 }, { minP: 0.1, repetitionPenalty: 1.3 }][seed % 4];
    return llm.generate(promptOf(3 + 7 * seed), { temperature: 1, seed, maxTokens: 5 + seed, ...filters });
  };
  const seeds = [...Array(40).keys()], together: Reply[] = [], leaver = new AbortController();
  const aborted = llm.generate(promptOf(4), { signal: leaver.signal });
  for (const seed of seeds) {
    together.push(ask(llm, seed));
    if (seed % 20 === 19) await turns(3);
    if (seed === 25) leaver.abort();
    if (seed === 30) llm.generate([1000]);
  }
  await assertReplyFails(aborted, "aborted");
  const results = await Promise.all(together.map(tokensOf));
  using fresh = await tiny();
  for (const seed of seeds) assertEquals(results[seed], await tokensOf(ask(fresh, seed)));
});

test("sampling defaults come from the model's files, and a missing seed from the random stream", async () => {
  const write = (config: object) => (folder: string) =>
    writeFileSync(join(folder, "generation_config.json"), JSON.stringify(config));
  using plain = await tiny(), sampled = await tiny({}, {}, write({ do_sample: true, temperature: 2, top_k: 30 }));
  const ask = (llm: Llm, options: object) => tokensOf(llm.generate([5, 6], { maxTokens: 16, ...options }));
  assertEquals(await ask(sampled, { seed: 3 }), await ask(plain, { seed: 3, temperature: 2, topK: 30 }));
  assertEquals(await ask(sampled, { temperature: 0 }), await ask(plain, {}));
  assertNotEquals(await ask(sampled, { seed: 3 }), await ask(sampled, { seed: 3 + 2 ** 32 }));
  gb.seed(1);
  const first = await ask(sampled, {});
  assertNotEquals(await ask(sampled, {}), first);
  gb.seed(1);
  assertEquals(await ask(sampled, {}), first);
});

test("a shared prefix is computed once, for later turns and for calls at the same time", async () => {
  using llm = await tiny();
  const system = promptOf(300), prompts = ["a", "b", "c"].map((name, i) => [...system, 91 + i, ...promptOf(9, name)]);
  const results = await Promise.all(prompts.map((prompt) => llm.generate(prompt, { maxTokens: 6 }).result));
  assertEquals(results.map(({ usage }) => usage.cachedTokens), [0, 300, 300]);
  for (const [i, { tokens }] of results.entries()) {
    await assertGreedy(llm, prompts[i], tokens);
    const longer = [...prompts[i], ...tokens, ...promptOf(5)],
      next = await llm.generate(longer, { maxTokens: 6 }).result;
    assertEquals(next.usage.cachedTokens, 315);
    await assertGreedy(llm, longer, next.tokens);
  }
  const again = await llm.generate(prompts[0], { maxTokens: 6 }).result;
  assertEquals([again.tokens, again.usage.cachedTokens], [results[0].tokens, 309]);
});

test("a long prompt is read between other calls' tokens, and the event loop turns meanwhile", async () => {
  using llm = await tiny();
  const order: string[] = [];
  const long = llm.generate(promptOf(2000), { maxTokens: 1 }).result.then(() => order.push("long"));
  const short = llm.generate(promptOf(8), { maxTokens: 2 }).result.then(() => order.push("short"));
  await Promise.all([long, short, turns(1).then(() => order.push("turn"))]);
  assertEquals(order, ["turn", "short", "long"]);
});

test("the cache grows with use, and calls past its bound wait and still get their tokens", async () => {
  const before = settledMemory("cpu").bytes, bytesPerToken = 2 * 2 * 16 * 4;
  {
    using llm = await tiny({ max_position_embeddings: 131072 });
    await llm.generate([1], { maxTokens: 2 }).result;
    assert(llm.context === 131072 && gb.memory("cpu").bytes - before < 131072 * bytesPerToken / 8);
  }
  using llm = await tiny({}, { context: 600, cacheTokens: 900 });
  const loaded = settledMemory("cpu").bytes, prompts = [10, 20, 30, 40, 50].map((length) => promptOf(length));
  const results = await Promise.all(prompts.map((prompt) => llm.generate(prompt).result));
  assert(gb.memory("cpu").bytes - loaded < 920 * bytesPerToken);
  for (const [i, { tokens, finishReason }] of results.entries()) {
    assertEquals([prompts[i].length + tokens.length, finishReason], [600, "length"]);
    await assertGreedy(llm, prompts[i], tokens);
  }
});

test("calls of any lengths that come at any time to a small cache all get their tokens", async () => {
  using llm = await tiny({ num_hidden_layers: 1 }, { context: 700, cacheTokens: 1000 });
  const next = seededUniform("arrivals"), below = (count: number) => Math.floor(next() * count), calls = [];
  for (let i = 0; i < 16; i++) {
    const prompt = [...promptOf(200).slice(0, below(200)), ...promptOf(1 + below(40))];
    const maxTokens = 1 + below(i % 3 === 0 ? 450 : 60);
    calls.push({ prompt, maxTokens, reply: llm.generate(prompt, { maxTokens }) });
    await turns(below(30));
  }
  for (const { prompt, maxTokens, reply } of calls) {
    assertEquals((await tokensOf(reply)).length, maxTokens);
    await assertGreedy(llm, prompt, await tokensOf(reply));
  }
});

test("many short prompts at once are read together", async () => {
  using llm = await tiny();
  const prompts = Array.from({ length: 20 }, (_, i) => promptOf(2 + i % 15, `${i}`));
  const replies = await Promise.all(prompts.map((prompt) => tokensOf(llm.generate(prompt, { maxTokens: 3 }))));
  for (const [i, tokens] of replies.entries()) await assertGreedy(llm, prompts[i], tokens);
});

test("under LongRoPE a sequence that grows long is read again, and shares no prefix with a short one", async () => {
  const factors = { short_factor: [1, 1, 1, 1], long_factor: [2, 3, 5, 7] };
  using llm = await tiny({ rope_scaling: { rope_type: "longrope", original_max_position_embeddings: 20, ...factors } });
  const lengths = [12, 30, 20, 21, 15];
  for (const prompt of lengths.map((length) => promptOf(30).slice(0, length))) {
    const tokens = await tokensOf(llm.generate(prompt, { maxTokens: 12 }));
    for (const [at, token] of tokens.entries()) await assertGreedy(llm, [...prompt, ...tokens.slice(0, at)], [token]);
  }
});

test("a prompt past the context is an error with both lengths, and a reply that reaches it is cut short", async () => {
  using llm = await tiny({}, { context: 20 });
  await assertReplyFails(llm.generate(promptOf(21)), "invalid_argument", /21 tokens.* 20/);
  for (const [length, maxTokens, expected] of [[17, 10, 3], [19, 10, 1], [20, 10, 0], [5, 0, 0]]) {
    const { tokens, finishReason } = await llm.generate(promptOf(length), { maxTokens }).result;
    assertEquals([tokens.length, finishReason], [expected, "length"]);
  }
});

test("bad arguments reach the result and the loop, with their cause", async () => {
  using llm = await tiny();
  const options = [{ topk: 1 }, { temperature: -1 }, { topP: 2 }, { topK: 0.5 }, { maxTokens: NaN }, { signal: 1 }];
  for (const each of [...options, { seed: "1" }, { repetitionPenalty: 0 }, { minP: null }]) {
    await assertReplyFails(llm.generate([1], each), "invalid_argument", new RegExp(Object.keys(each)[0]));
  }
  for (const prompt of [[], [1.5], null, [[1]]]) await assertReplyFails(llm.generate(prompt), "invalid_argument");
  await assertReplyFails(llm.generate([{ role: "user", content: "Hello" }]), "invalid_argument", /call chat/);
  for (const id of [96, -1]) await assertReplyFails(llm.generate([id]), "index_out_of_range", /vocabulary of 96/);
  for (const reply of [llm.generate("text"), llm.chat([]), llm.generate([1], { stop: "x" })]) {
    await assertReplyFails(reply, "unsupported", /no vocabulary/);
  }
  await assertReplyFails(llm.generate([1], {}, 1), "invalid_argument", /at most 2/);
  await assertReplyFails(llm.generate([1], { signal: AbortSignal.abort() }), "aborted");
  await assertRejects(() => tiny({}, { context: 10, cacheTokens: 5 }), gb.GabbroError, "cannot hold");
  await assertRejects(() => tiny({}, { contex: 10 }), gb.GabbroError, "unknown option");
});

test("logits and apply agree, and refuse ids that the model lacks", async () => {
  using llm = await tiny();
  const ids = promptOf(7), logits = await llm.logits(Int32Array.from(ids));
  assertEquals([logits.shape, logits.device], [[7, 96], "cpu"]);
  assertClose(llm.apply([ids, ids]), [...flat(logits), ...flat(logits)], 1e-5);
  await assertRejects(() => llm.logits([96]), gb.GabbroError, "no token 96");
  await assertRejects(() => Promise.try(() => llm.apply([[-1]]).data()), gb.GabbroError, "-1");
});

test("NaN logits fail their own call and no other, and do not spoil the cache", async () => {
  using llm = await tiny({}, {}, async (folder) => {
    const path = join(folder, "model.safetensors"), { tensors } = await gb.loadSafetensors(path, { device: "cpu" });
    tensors["model.embed_tokens.weight"].assign(gb.full([1, 32], NaN), { start: 0 });
    tensors["lm_head.weight"].assign(gb.zeros([1, 32]), { start: 0 });
    await gb.saveSafetensors(path, tensors);
  });
  for (const temperature of [0, 1]) {
    const prompt = promptOf(6 + temperature), bad = llm.generate([...prompt, 0, 5], { temperature });
    const good = [0, 1].map(() => llm.generate(prompt, { maxTokens: 20 }));
    await assertReplyFails(bad, "not_finite", /NaN/);
    for (const reply of good) await assertGreedy(llm, prompt, await tokensOf(reply));
  }
});

test("disposing in mid-reply fails the replies and frees everything", async () => {
  const before = settledMemory("cpu"), llm = await tiny();
  const replies = [llm.generate([1], { temperature: 1 }), llm.generate(promptOf(1500))];
  await turns(4);
  replies.push(llm.generate([2]));
  llm.dispose();
  for (const reply of [...replies, llm.generate([1])]) await assertReplyFails(reply, "disposed");
  const { tensors, bytes } = gb.memory("cpu");
  assert(tensors <= before.tensors && bytes <= before.bytes);
});

test("a failed allocation, wherever it falls, loses no reply", async () => {
  const prompts = [promptOf(40), promptOf(5), [...promptOf(40), 3]], native = library();
  async function trial(skip: number, count: number) {
    using llm = await tiny({ num_hidden_layers: 1 });
    native.fail_allocations(skip, count, 0);
    const outcomes = await Promise.allSettled(
      prompts.map((prompt) => tokensOf(llm.generate(prompt, { maxTokens: 4 }))),
    );
    const allocations = native.fail_allocations(0, 0, 0);
    return { outcomes, allocations, after: await tokensOf(llm.generate(prompts[0], { maxTokens: 4 })) };
  }
  const expected = await trial(2 ** 30, 1);
  for (let skip = 0; skip < expected.allocations; skip += Math.ceil(expected.allocations / 6)) {
    assertEquals((await trial(skip, 1)).outcomes, expected.outcomes);
    const { outcomes, after } = await trial(skip, 2 ** 30);
    assertEquals(after, expected.after);
    outcomes.forEach((outcome, i) => {
      if (outcome.status === "rejected") assertEquals(outcome.reason.code, "out_of_memory");
      else assertEquals(outcome, expected.outcomes[i]);
    });
  }
});

test("a bad index elsewhere on the device, reported to whoever reads first, spoils no reply", async () => {
  using llm = await tiny();
  const prompt = promptOf(600), reply = llm.generate(prompt, { maxTokens: 30 }), table = gb.zeros([2]);
  for (let fault = 0; fault < 4; fault++) {
    await turns(2);
    // Queued, as all of a GPU's work is, so that the device skips its stores until the fault is reported.
    await inBackground(() => table.take([5])).read().catch(() => {});
  }
  await assertGreedy(llm, prompt, await tokensOf(reply));
});

test("text streams in whole characters, and ends at a stop string, at any end token or at the limit", async () => {
  using llm = await scripted(["1", "a", "E", "ND!"], ["2", [0xe2, 0x82], [0xac], "b", "<|other end|>", "c"]);
  const outcome = async (prompt: string, options = {}) => {
    const reply = llm.generate(prompt, options), pieces = await Array.fromAsync(reply);
    const { text, tokens, finishReason } = await reply.result;
    assertEquals(pieces.join(""), text);
    return [pieces, tokens.length, finishReason];
  };
  assertEquals(await outcome("1"), [["a", "E", "ND!"], 3, "stop"]);
  assertEquals(await outcome("1", { stop: "END" }), [["a"], 3, "stop"]);
  assertEquals(await outcome("1", { stop: ["END"], maxTokens: 2 }), [["a", "E"], 2, "length"]);
  assertEquals(await outcome("2"), [["€", "b"], 3, "stop"]);
});

test("a chat has one start token, and a message that spells a special token stays text", async () => {
  using llm = await scripted(["<|reply|>", "Hello"]);
  const { text, usage } = await llm.chat([{ role: "user", content: "</s>" }]).result;
  assertEquals([text, usage.promptTokens], ["Hello", 2 + "user:</s>".length + 2]);
});

test("a text that is far too long is refused before all of it is tokenised", async () => {
  using llm = await scripted();
  const content = "a word ".repeat(100_000);
  for (const reply of [llm.generate(content), llm.chat([{ role: "user", content }])]) {
    await assertReplyFails(reply, "invalid_argument", /more than 13\d{4} tokens.* 512/);
  }
});

test("a schema holds its own reply and no other in the batch, and a bad one fails its own call", async () => {
  using llm = await scripted(["x", "y", "x"]);
  const schema = {
    type: "object",
    properties: { n: { enum: [1, 2, 3] } },
    required: ["n"],
    additionalProperties: false,
  };
  const free = llm.generate("x", { maxTokens: 60 }), bad = llm.generate("x", { schema: { type: "nothing" } });
  const held = [0, 1, 2, 3].map((seed) => llm.generate("x", { schema, temperature: seed, seed }).result);
  for (const { text, finishReason } of await Promise.all(held)) {
    assert([1, 2, 3].includes(JSON.parse(text).n) && finishReason === "stop", text);
  }
  assertEquals((await free.result).text, "yx".repeat(30));
  await assertReplyFails(bad, "invalid_argument", /nothing/);
});

test("a reply to a schema ends with the tokenizer's end token where the model's files name none", async () => {
  using folder = temporaryFolder();
  await writeScriptedLlm(folder.path, []);
  writeFileSync(join(folder.path, "generation_config.json"), '{"eos_token_id": []}');
  using llm = await loadLlm(folder.path, { device: "cpu" });
  const { text, finishReason } = await llm.generate("x", { schema: { const: 7 } }).result;
  assertEquals([text, finishReason], ["7", "stop"]);
});

test("a reader that leaves ends its reply and frees its room, and other replies go on", async () => {
  using folder = temporaryFolder();
  await writeScriptedLlm(folder.path, [["x", "y", "x"]]);
  // There is room for one call at a time.
  using llm = await loadLlm(folder.path, { device: "cpu", cacheTokens: 400 });
  const left = llm.generate("x"), other = llm.generate("y");
  for await (const _ of left) break;
  const { text, finishReason } = await left.result;
  assert(text.startsWith("y") && text.length < 100 && finishReason === "stop");
  assertEquals((await other.result).text, "xy".repeat(200).slice(0, 399));
});

test("a model with no vocabulary gives an empty piece for each token, so its reader can leave too", async () => {
  using llm = await tiny();
  assertEquals(await Array.fromAsync(llm.generate([1], { maxTokens: 3 })), ["", "", ""]);
  const left = llm.generate([1]);
  for await (const _ of left) break;
  assertEquals((await left.result).finishReason, "stop");
});

test("replies that nothing awaits cause no unhandled rejection, and the process ends when they have", async () => {
  using folder = temporaryFolder();
  const program = new URL("programs/unawaited.ts", import.meta.url);
  const { stdout, stderr } = await mustRun(scriptCommand(program, await writeTinyLlama(folder.path)));
  assertEquals([stdout.trim(), stderr], ["255", ""]);
});
