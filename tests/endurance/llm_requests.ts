// Mixed requests to one language model, a dozen at a time: long and short, with shared prefixes, sampled in every way,
// through the handler, refused, aborted and left.

import { setImmediate } from "node:timers/promises";
import { assert, assertEquals } from "@std/assert";
import { loadLlm, openAiHandler } from "gabbro/llm";
import { seededUniform } from "../../src/testing/case.ts";
import { writeScriptedLlm } from "../support/scripted_llm.ts";

const atOnce = 12;
/** Memory is sampled after a multiple of this many rounds, when nothing may be running. */
const roundsBetweenRests = 50;
const samplings = [{}, { temperature: 0.5, topK: 5 }, {
  temperature: 0.5,
  topP: 0.9,
  repetitionPenalty: 1.1,
  frequencyPenalty: 0.1,
  logitBias: { 0: -1 },
}];

/** Returns the function that starts one request, and waits until there is room for another. */
export async function mixedRequests(device: string, folder: string): Promise<(round: number) => Promise<void>> {
  await writeScriptedLlm(folder, [["<|reply|>", "x", "y", "x"]]);
  const llm = await loadLlm(folder, { device, cacheTokens: 1500 }), handler = openAiHandler(llm);
  const next = seededUniform("requests"), below = (count: number) => Math.floor(next() * count);

  async function request(kind: number): Promise<void> {
    const content = "ab".repeat(below(3) * 70) + String(next()).repeat(below(8)),
      messages = [{ role: "user", content }];
    const maxTokens = 1 + below(40), expected = "xy".repeat(20).slice(0, maxTokens), controller = new AbortController();
    const chat = (options = {}) => llm.chat(messages, { maxTokens, ...samplings[below(3)], ...options });
    const post = (stream: boolean) => {
      const body = JSON.stringify({ messages, max_tokens: maxTokens, stream });
      return handler(new Request("http://127.0.0.1/v1/chat/completions", { method: "POST", body }));
    };
    if (kind === 0) {
      const reply = chat({ signal: controller.signal });
      for (let turn = below(5); turn > 0; turn--) await setImmediate();
      controller.abort();
      assert([expected, "aborted"].includes(await reply.result.then(({ text }) => text, ({ code }) => code)));
    } else if (kind === 1) {
      const reply = chat();
      for await (const _ of reply) break;
      assert(expected.startsWith((await reply.result).text));
    } else if (kind === 2) {
      assertEquals(await llm.generate("z".repeat(600)).result.catch(({ code }) => code), "invalid_argument");
    } else if (kind === 3) await (await post(true)).body?.cancel();
    else if (kind === 4) assertEquals((await (await post(false)).json()).choices[0].message.content, expected);
    else if (kind === 5) assertEquals((await chat({ schema: { const: 7 }, maxTokens: 9 }).result).text, "7");
    else assertEquals((await Array.fromAsync(chat())).join(""), expected);
  }

  const running = new Set<Promise<void>>();
  return async (round) => {
    const done: Promise<void> = request(below(10)).then(() => void running.delete(done));
    running.add(done);
    if ((round + 1) % roundsBetweenRests > 0) return void (running.size >= atOnce && await Promise.race(running));
    await Promise.all(running);
    // Work for calls that were given up may still be on the device, and this follows it.
    await llm.generate("x", { maxTokens: 1 }).result;
  };
}
