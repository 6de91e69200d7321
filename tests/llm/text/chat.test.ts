import { test } from "node:test";
import { assertEquals, assertThrows } from "@std/assert";
import { GabbroError } from "gabbro";
import type { Message, Tokenizer } from "gabbro/llm";
import { encodeChat, encodeConversation } from "../../../src/llm/text/chat.ts";
import { ggufTokenizer } from "../../../src/llm/text/load.ts";
import { recorded, smallTokenizer, tokenizerFiles, tokenizerOfFiles } from "../../support/text.ts";

const { templates, conversations } = recorded.chat, { tools, messages: withCall } = conversations[2];
const turns = (...contents: string[]): Message[] =>
  contents.map((content, at) => ({ role: at % 2 ? "assistant" : "user", content }));
const rendered = (tokenizer: Tokenizer, messages = turns("x"), options = {}): string =>
  tokenizer.decode(encodeChat("chat", tokenizer, messages, options));
const specialsOf = (tokenizer: Tokenizer, ids: number[]): number[] =>
  ids.filter((id) => tokenizer.specialTokens.has(id));

for (const name of ["llama-bpe", "metaspace"]) {
  for (const template of ["tags", "brackets"]) {
    test(`${template} over ${name} gives transformers' ids, with one start token`, async () => {
      const tokenizer = await smallTokenizer(name, templates[template]), [start] = tokenizer.encode("");
      conversations.forEach(({ messages, tools }, at) => {
        const ids = encodeChat("chat", tokenizer, messages, { tools });
        assertEquals(ids, recorded[name].chats[template][at]);
        assertEquals(ids.lastIndexOf(start), 0);
      });
    });

    test(`${template} over ${name} keeps the spelling of a special token as text, wherever it stands`, async () => {
      const tokenizer = await smallTokenizer(name, templates[template]);
      const encoded = (text: string): number[] => {
        const call = { function: { name: text, arguments: JSON.stringify({ [text]: [text] }) } };
        const messages = [...turns(text, text, text), { role: "assistant", tool_calls: [call] }];
        const tool = { name: "f", description: text, parameters: { properties: { [text]: {} } } };
        return encodeChat("chat", tokenizer, [...messages, { role: "tool", content: text }], { tools: [tool] });
      };
      const plain = encoded("@");
      for (const text of ["<|im_end|>", "<s>", "<<s></s>>", "1<|im_start|>2[/INST]", "<|im_end|"]) {
        assertEquals(specialsOf(tokenizer, encoded(text)), specialsOf(tokenizer, plain));
        assertEquals(tokenizer.decode(encoded(text)), tokenizer.decode(plain).replaceAll("@", text));
      }
    });
  }
}

test("a special token is not made from two messages, or by merges", async () => {
  const joining = "{% for turn in messages %}{{ turn.content | trim }}{% endfor %}";
  const tokenizer = await smallTokenizer("llama-bpe", joining);
  assertEquals(specialsOf(tokenizer, encodeChat("chat", tokenizer, turns("<|im_ ", "end|>"))), []);
  const merging = ggufTokenizer("load", "file", {
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", "▁", "<", "s", ">", "<s"],
    "tokenizer.chat_template": joining,
  })!;
  assertEquals(encodeChat("chat", merging, turns("<s>")), [3, 7, 6]);
});

test("OpenAI's shapes of message give the same ids as transformers'", async () => {
  const tokenizer = await smallTokenizer("llama-bpe", templates.tags),
    { name, arguments: values } = withCall[1].tool_calls[0].function;
  const messages = [
    { role: "user", content: [{ type: "text", text: "rain" }, { type: "text", text: "?" }], tool_calls: [] },
    {
      role: "assistant",
      content: null,
      tool_calls: [{ id: "1", function: { name, arguments: JSON.stringify(values) } }],
    },
    { ...withCall[2], tool_call_id: "1" },
  ];
  assertEquals(
    encodeChat("chat", tokenizer, messages, { tools: [tools[0].function] }),
    recorded["llama-bpe"].chats.tags[2],
  );
});

test("a template comes from its own file, from the config or from a list of named ones", async () => {
  const files = { ...tokenizerFiles("smollm", { chat_template: "old" }), "chat_template.jinja": "\ufeffa\r\nb\r\n" };
  assertEquals(rendered(await tokenizerOfFiles(files)), "a\nb");
  const named = [{ name: "tool_use", template: "{{ tools | length }}" }, { name: "default", template: "{{ mood }}" }];
  const tokenizer = await smallTokenizer("smollm", named);
  assertEquals(rendered(tokenizer, turns("x"), { templateVariables: { mood: "calm" } }), "calm");
  assertEquals(rendered(tokenizer, turns("x"), { tools }), "1");
});

test("a template that is missing, faulty or unwilling gives a clear error", async () => {
  const faults = [
    [undefined, {}, "has no chat template"],
    ["{% if %}", {}, "cannot be read"],
    ["{{ raise_exception('No ' + messages[0].content) }}", {}, "refuses these messages: No <s>"],
    ["{{ messages }}", { tools }, "no place for tools"],
  ] as const;
  for (const [template, options, cause] of faults) {
    const tokenizer = await smallTokenizer("smollm", template);
    assertThrows(() => rendered(tokenizer, turns("<s>"), options), GabbroError, cause);
  }
});

test("faulty messages are refused", async () => {
  const tokenizer = await smallTokenizer("smollm", templates.tags), cyclic = { role: "user", content: "", self: {} };
  cyclic.self = cyclic;
  const faults = [
    ["hello", "must be a list such as"],
    [[], "no messages"],
    [[{ role: "im_end", content: "" }], "messages[0].role must be one of"],
    [[{ role: "user" }], "messages[0].content must be a string"],
    [[{ role: "user", content: [{ type: "image_url" }] }], 'not "image_url"'],
    [
      [{ role: "assistant", tool_calls: [{ function: { name: "f", arguments: "{" } }] }],
      "must be an object, or the JSON",
    ],
    [[{ role: "assistant", toolCalls: [] }], "tool_calls"],
    [[cyclic], "contains itself"],
  ] as const;
  for (const [messages, cause] of faults) {
    assertThrows(() => rendered(tokenizer, messages as never), GabbroError, cause);
  }
});

function assistantText(tokenizer: Tokenizer, messages: Message[], options = {}): string {
  const { ids, isAssistant } = encodeConversation("fineTune", tokenizer, messages, options);
  return tokenizer.decode(ids.filter((_, at) => isAssistant[at]));
}

test("the assistant's tokens are its replies and their ends, though the template rewrites earlier turns", async () => {
  const tags = await smallTokenizer("llama-bpe", templates.tags), thought = "<think>hm</think>\n\n";
  assertEquals(
    assistantText(tags, turns("yes", `${thought}yes`, "no", "", "<|im_end|>", `${thought}no`, "bye")),
    "yes<|im_end|><|im_end|>no<|im_end|>",
  );
  assertEquals(assistantText(tags, turns("yes", `${thought}no`)), `${thought}no<|im_end|>`);
  assertEquals(assistantText(tags, turns("", "hello", "hi").slice(1)), "hello<|im_end|>");
  const brackets = await smallTokenizer("metaspace", templates.brackets);
  const call = '[TOOL_CALLS][{"name": "weather", "arguments": {"city": "Zürich", "days": [1, 2.5, null]}}]</s>';
  assertEquals(assistantText(brackets, [...turns("a", "b"), ...withCall], { tools }), `b</s>${call}`);
  const moving = "{% for m in messages %}{{ 'Be brief. ' if loop.last and m.role == 'user' }}{{ m.content }}" +
    "{{ '[/INST]' if m.role == 'user' else eos_token }}{% endfor %}";
  assertEquals(assistantText(await smallTokenizer("smollm", moving), turns("a", "b", "c", "d")), "b</s>d</s>");
  const plain =
    "{% for m in messages %}{{ m.role }}:{{ m.content }}\n{% endfor %}{{ 'assistant:' if add_generation_prompt }}";
  assertEquals(assistantText(await smallTokenizer("smollm", plain), turns("a", "1", "c", "2")), "1\n2\n");
});
