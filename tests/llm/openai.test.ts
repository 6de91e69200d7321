// The official client, over loopback, against the runtime's own server.

import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import OpenAI from "openai";
import { type Llm, loadLlm, openAiHandler, type OpenAiHandlerOptions, type Reply } from "gabbro/llm";
import { listen } from "../../examples/lib/listen.ts";
import { assertFails } from "../support/close.ts";
import { writeScriptedLlm } from "../support/scripted_llm.ts";
import { temporaryFolder } from "../support/subprocess.ts";

const scripts = [
  ["<|reply|>", "Hello", " wor", "ld", [0xe2, 0x82], [0xac]],
  ["<|call|>", "<tool_call>", '{"name": "weather", "arguments": {"city": "Paris"}}', "</tool_call>"],
  ["x", "y", "x"],
];
const messages = [{ role: "user" as const, content: "Hi" }], model = "any";
/** Its reply never ends by itself. */
const endless = { model, prompt: "x", max_tokens: 100_000 };

async function serving(options?: OpenAiHandlerOptions) {
  using folder = temporaryFolder();
  const llm = await loadLlm(await writeScriptedLlm(folder.path, scripts), { device: "cpu", context: 100_000 });
  const server = listen(openAiHandler(llm, options), 0), baseURL = `${server.url}/v1`;
  return {
    llm,
    baseURL,
    client: new OpenAI({ baseURL, apiKey: "secret", maxRetries: 0 }),
    async [Symbol.asyncDispose]() {
      llm.dispose();
      await server[Symbol.asyncDispose]();
    },
  };
}

/** Resolves to the next reply that `generate` gives. */
function nextReply(llm: Llm): Promise<{ reply: Reply }> {
  return new Promise((resolve) => {
    llm.generate = (...args) => {
      Reflect.deleteProperty(llm, "generate");
      const reply = llm.generate(...args);
      resolve({ reply });
      return reply;
    };
  });
}

const refusal = (request: () => Promise<unknown>) => assertRejects(request, OpenAI.APIError);

test("it lists the model and answers chats, whole and streamed, with usage", async () => {
  await using server = await serving();
  const { client, llm } = server;
  assertEquals((await client.models.list()).data.map(({ id }) => id), [llm.name]);
  assertEquals((await client.models.retrieve(llm.name)).object, "model");

  const whole = await client.chat.completions.create({ model, messages, frequency_penalty: 0, stop: null, user: "me" });
  const usage = { prompt_tokens: 11, completion_tokens: 5, total_tokens: 16 };
  assertEquals([whole.object, whole.model], ["chat.completion", llm.name]);
  assertEquals([whole.choices[0].message.content, whole.choices[0].finish_reason], ["Hello world€", "stop"]);
  assertEquals(whole.usage, { ...usage, prompt_tokens_details: { cached_tokens: 0 } });

  const stream_options = { include_usage: true };
  const chunks = await Array.fromAsync(
    await client.chat.completions.create({ model, messages, stream: true, stream_options }),
  );
  const last = chunks.pop();
  assertEquals(chunks.map(({ choices }) => choices[0].delta.content), ["", "Hello", " wor", "ld", "€", undefined]);
  assertEquals(chunks.map(({ choices }) => choices[0].finish_reason), [...Array(5).fill(null), "stop"]);
  assertEquals([last?.choices, last?.usage], [[], { ...usage, prompt_tokens_details: { cached_tokens: 10 } }]);

  const cut = await client.chat.completions.stream({ model, messages, n: 2, max_completion_tokens: 2 })
    .finalChatCompletion();
  assertEquals(
    cut.choices.map((each) => [each.message.content, each.finish_reason]),
    Array(2).fill(["Hello wor", "length"]),
  );
});

test("it completes texts and ids, one or several, whole and streamed", async () => {
  await using server = await serving();
  const complete = async (request: object) => {
    const { choices } = await server.client.completions.create({ model, prompt: "x", ...request });
    return choices.map(({ text, finish_reason }) => `${text} ${finish_reason}`);
  };
  assertEquals(await complete({}), [`${"yx".repeat(8)} length`]);
  assertEquals(await complete({ prompt: [121], stop: ["yx"] }), ["x stop"]);
  const steered = { logit_bias: { 97: 100, 98: 99 }, max_tokens: 3 };
  assertEquals(await complete(steered), ["aaa length"]);
  assertEquals(await complete({ ...steered, presence_penalty: 2 }), ["aba length"]);
  assertEquals(await complete({ ...steered, frequency_penalty: 0.6 }), ["aab length"]);
  assertEquals(await complete({ prompt: ["x", "y"], max_tokens: 2, temperature: 0.5, seed: -(2 ** 62) }), [
    "yx length",
    "xy length",
  ]);
  const chunks = await Array.fromAsync(
    await server.client.completions.create({ ...endless, max_tokens: 2, stream: true }),
  );
  assertEquals(chunks.map(({ choices: [{ text, finish_reason }] }) => [text, finish_reason]), [
    ["y", null],
    ["x", null],
    ["", "length"],
  ]);
});

test("tool calls go out whole and streamed, and their results come back", async () => {
  await using server = await serving();
  const { completions } = server.client.chat, parameters = { type: "object", properties: { city: { type: "string" } } };
  const request = {
    model,
    messages,
    tools: [{ type: "function" as const, function: { name: "weather", parameters } }],
  };
  for (const answer of [await completions.create(request), await completions.stream(request).finalChatCompletion()]) {
    const [{ message, finish_reason }] = answer.choices, [call] = message.tool_calls ?? [];
    assert(call.type === "function");
    assertEquals([finish_reason, call.function.name, call.function.arguments], [
      "tool_calls",
      "weather",
      '{"city":"Paris"}',
    ]);
    const result = { role: "tool" as const, tool_call_id: call.id, content: "Sunny" };
    const next = await completions.create({ ...request, messages: [...messages, message, result] });
    assertEquals(next.choices[0].message.content, "Hello world€");
  }
});

test("response_format and tool_choice hold the reply", async () => {
  await using server = await serving();
  const ask = async (request: object) =>
    (await server.client.chat.completions.create({ model, messages, ...request })).choices[0];
  const schema = { type: "object", properties: { ok: { const: true } }, required: ["ok"], additionalProperties: false };
  const held = await ask({
    response_format: { type: "json_schema", json_schema: { name: "answer", strict: true, schema } },
  });
  assertEquals(JSON.parse(held.message.content ?? ""), { ok: true });
  assertMatch((await ask({ response_format: { type: "json_object" }, max_tokens: 2 })).message.content ?? "", /^\{/);
  const tool = { type: "function", function: { name: "report", parameters: schema } };
  const forced = await ask({ tools: [tool], tool_choice: "required" });
  assertEquals(forced.message.tool_calls?.[0].function, { name: "report", arguments: '{"ok":true}' });
});

test("bad requests get the protocol's errors, before any stream begins", async () => {
  await using server = await serving({ apiKey: "secret", maxBodyBytes: 200_000 });
  const { client, baseURL } = server;
  const wrong: [fields: object, param: string | null, message: RegExp][] = [
    [{ messages: undefined }, "messages", /missing/],
    [{ messages: [{ role: "user", content: [{ type: "image_url" }] }] }, null, /image_url/],
    [{ temperature: "hot" }, "temperature", /number/],
    [{ max_tokens: 0 }, "max_tokens", /at least 1/],
    [{ n: 1000 }, "n", /16/],
    [{ stop: 5 }, null, /stop/],
    [{ logprobs: true }, "logprobs", /not support/],
    [{ presence_penalty: 3 }, "presence_penalty", /-2 to 2/],
    [{ logit_bias: { 5000: 1 } }, null, /"5000"/],
    [{ response_format: { type: "json_schema", json_schema: { schema: { type: "nothing" } } } }, null, /nothing/],
    [{ toString: 1 }, "toString", /not support/],
    [{ response_format: { type: "xml" } }, "response_format", /json_schema/],
  ];
  for (const [fields, param, message] of wrong) {
    const error = await refusal(() => client.chat.completions.create({ model, messages, stream: true, ...fields }));
    assertEquals([error.status, error.type, error.param], [400, "invalid_request_error", param]);
    assertMatch(error.message, message);
  }
  const long = await refusal(() => client.completions.create({ model, prompt: "z".repeat(100_001) }));
  assertEquals([long.status, long.code], [400, "context_length_exceeded"]);
  assertEquals((await refusal(() => client.withOptions({ apiKey: "guess" }).models.list())).code, "invalid_api_key");
  assertEquals((await refusal(() => client.models.retrieve("other"))).code, "model_not_found");

  const headers = { authorization: "Bearer secret" }, post = (body: BodyInit) => ({ method: "POST", headers, body });
  const requests: [path: string, init: RequestInit, status: number][] = [
    ["/completions", { method: "POST", body: "{}" }, 401],
    ["/embeddings", post("{}"), 404],
    ["/completions", { headers }, 405],
    ["/completions", post("{"), 400],
    ["/completions", post("[]"), 400],
    ["/completions", post(new Uint8Array([34, 255, 34])), 400],
    ["/completions", post(" ".repeat(200_001)), 413],
    ["/completions", post(new Blob([" ".repeat(200_001)]).stream()), 413],
  ];
  for (const [path, init, status] of requests) {
    const response = await fetch(baseURL + path, init);
    assertEquals([response.status, typeof (await response.json()).error.message], [status, "string"]);
  }
  const astray = await fetch(new URL("/chat/completions", baseURL), post("{}"));
  assert((await astray.json()).error.message.includes("/v1/chat/completions"));
  assertFails(() => openAiHandler(server.llm, { apiKey: "" }), "invalid_argument", /apiKey/);
});

test("a full queue refuses, and a client that leaves frees its place and ends its reply", async () => {
  await using server = await serving({ maxRequests: 1 });
  const { client, llm } = server;
  for (const stream of [true, false]) {
    const started = nextReply(llm), controller = new AbortController();
    const left = client.completions.create({ ...endless, stream }, { signal: controller.signal }).catch(() => {});
    const { reply } = await started;
    if (stream) await left;
    assertEquals((await refusal(() => client.chat.completions.create({ model, messages }))).status, 429);
    controller.abort();
    assertEquals(await reply.result.catch((error) => error.code), "aborted");
    await Promise.all([left, setImmediate()]);
    assertEquals((await client.chat.completions.create({ model, messages })).choices[0].finish_reason, "stop");
  }
});

test("a failure in mid-stream reaches the client as an error", async () => {
  await using server = await serving();
  const error = await refusal(async () => {
    for await (const _ of await server.client.completions.create({ ...endless, stream: true })) server.llm.dispose();
  });
  assertEquals([error.type, error.code], ["server_error", "disposed"]);
});
