import { test } from "node:test";
import { assert, assertEquals, assertMatch, assertThrows } from "@std/assert";
import { GabbroError } from "gabbro";
import type { Tokenizer } from "gabbro/llm";
import { ReplyReader, type ReplyReaderOptions } from "../../../src/llm/text/reply_reader.ts";
import { chooser } from "../../support/random_model.ts";
import { callTemplates, smallTokenizer } from "../../support/text.ts";

const encoded = (tokenizer: Tokenizer, ...texts: string[]): number[] =>
  texts.flatMap((text) => tokenizer.encode(text, { addSpecialTokens: false }));

/** The last piece is what the end gives. */
function read(tokenizer: Tokenizer, ids: number[], options: ReplyReaderOptions = {}) {
  const reader = new ReplyReader("chat", tokenizer, options),
    pieces = [...ids.map((id) => reader.push(id)), reader.end()];
  return { pieces, text: pieces.join(""), stopped: reader.stopped, calls: reader.toolCalls };
}

test("a character split over tokens streams whole, and never as U+FFFD", async () => {
  for (const name of ["smollm", "metaspace"]) {
    const tokenizer = await smallTokenizer(name), ids = encoded(tokenizer, "𝔘").slice(-4);
    assertEquals(read(tokenizer, ids).pieces, ["", "", "", "𝔘", ""]);
    assertEquals(read(tokenizer, ids.slice(0, 3)).text, "");
  }
});

test("SentencePiece's leading space is dropped from a turn and kept in a continuation", async () => {
  const tokenizer = await smallTokenizer("metaspace"), ids = tokenizer.encode("hello world");
  assertEquals(read(tokenizer, ids).text, "hello world");
  assertEquals(read(tokenizer, ids, { continues: true }).text, " hello world");
});

test("a stop string is held back until it is complete or ruled out", async () => {
  const tokenizer = await smallTokenizer("smollm"), options = { stop: "END" };
  const stopped = read(tokenizer, encoded(tokenizer, "a", "E", "ND!"), options);
  assertEquals([stopped.text, stopped.stopped], ["a", true]);
  const cut = read(tokenizer, encoded(tokenizer, "a", "E"), options);
  assertEquals([cut.pieces, cut.stopped], [["a", "", "E"], false]);
  assertEquals(read(tokenizer, encoded(tokenizer, "a<s>b[INST]c"), { stop: ["[INST]"] }).text, "ab");
  assertThrows(() => read(tokenizer, [], { stop: [""] }), GabbroError, "none of them empty");
});

test("the text ends before the first stop string to be complete, however it is cut into tokens", async () => {
  const tokenizer = await smallTokenizer("smollm"), { below, pick } = chooser(3);
  const word = (length: number): string => Array.from({ length }, () => pick("a", "a", "a", "b", "🦙")).join("");
  for (let round = 0; round < 500; round++) {
    const parts = Array.from({ length: 4 }, () => word(below(5))), stop = [word(2 + below(4)), word(2 + below(4))];
    const whole = parts.join("");
    let expected = whole;
    for (let end = whole.length; end > 0; end--) {
      const lengths = stop.filter((each) => whole.slice(0, end).endsWith(each)).map((each) => each.length);
      if (lengths.length > 0) expected = whole.slice(0, end - Math.max(...lengths));
    }
    const { text, pieces } = read(tokenizer, encoded(tokenizer, ...parts), { stop });
    assertEquals(text, expected, `${parts} ${stop}`);
    assert(pieces.every((piece) => piece.isWellFormed()));
  }
});

const properties = {
  text: { type: "string" },
  code: { type: "string" },
  on: { type: "boolean" },
  days: { type: "array" },
};
const tools = [{ name: "note", parameters: { type: "object", properties } }, { name: "now" }];
const values = { text: 'a "}" </tool_call>\n', code: "12", on: true, days: [1] }, json = JSON.stringify(values);
const written = {
  hermes: `<tool_call>\n{"name": "note", "arguments": ${json}}\n</tool_call>\n<tool_call>{"name": "now"}`,
  coder:
    `<tool_call>\n<function=note>\n<parameter=text>\n${values.text}\n</parameter>\n<parameter=code>\n12\n</parameter>
<parameter=on>\nTrue\n</parameter>\n<parameter=days>\n[1]\n</parameter>\n</function>\n</tool_call>
<tool_call>\n<function=now>\n</function>\n</tool_call>`,
  llama: `<|python_tag|>{"name": "note", "parameters": ${json}}; {"type": "function", "name": "now", "parameters": {}}`,
  nemo: `[TOOL_CALLS] [{"name": "note", "arguments": ${json}, "id": "abcdefghi"}, {"name": "now", "arguments": "{}"}]`,
  mistral: `[TOOL_CALLS]note[CALL_ID]abcdefghi[ARGS]${json}[TOOL_CALLS]now[ARGS]{}`,
};
const expected = [{ name: "note", arguments: values }, { name: "now", arguments: {} }];

for (const [format, markup] of Object.entries(written)) {
  test(`calls in ${format}'s form are read, and none of their markup is shown wherever the reply is cut`, async () => {
    const tokenizer = await smallTokenizer("llama-bpe", callTemplates[format]);
    const ids = encoded(tokenizer, `I see.\n\n${markup}`), { text, calls } = read(tokenizer, ids, { tools });
    assertEquals(text, "I see.");
    assertEquals(calls.map((call) => call.function), expected);
    assertMatch(calls[0].id, /^[a-z\d]{9}$/);
    assert(calls[0].id !== calls[1].id);
    for (let length = encoded(tokenizer, "I see.\n\n").length + 1; length < ids.length; length++) {
      assertEquals(
        read(tokenizer, ids.slice(0, length), { tools }).text,
        "I see.",
        tokenizer.decode(ids.slice(0, length)),
      );
    }
  });
}

test("Llama's call needs no opener, and JSON that calls no tool streams as text", async () => {
  const tokenizer = await smallTokenizer("llama-bpe", callTemplates.llama);
  const bare = read(tokenizer, encoded(tokenizer, written.llama).slice(1), { tools });
  assertEquals([bare.text, bare.calls.map((call) => call.function)], ["", expected]);
  const answer = '{"name": "nobody", "age": 3}',
    { text, pieces } = read(tokenizer, encoded(tokenizer, answer), { tools });
  assertEquals([text, pieces.at(-1)], [answer, ""]);
});

test("what only looks like a call stays text", async () => {
  const tokenizer = await smallTokenizer("llama-bpe", callTemplates.hermes);
  for (const reply of ["a <tool b \n", "Use <tool_call> tags.", "<tool_call>{name: now}</tool_call>"]) {
    const { text, calls } = read(tokenizer, encoded(tokenizer, reply), { tools });
    assertEquals([text, calls], [reply, []]);
  }
  assertEquals(read(tokenizer, encoded(tokenizer, written.hermes), { tools, toolChoice: "none" }).text, written.hermes);
});

test("tools that cannot be used are refused", async () => {
  const tokenizer = await smallTokenizer("smollm", "{{ tools }}");
  assertThrows(() => read(tokenizer, [], { tools }), GabbroError, "has no tools in a form such as");
  assertThrows(() => read(tokenizer, [], { tools: [tools[0], tools[0]] }), GabbroError, "two tools are named");
  assertThrows(() => read(tokenizer, [], { tools, toolChoice: { function: { name: "x" } } }), GabbroError, 'names "x"');
  assertThrows(() => read(tokenizer, [], { toolChoice: "required" }), GabbroError, "needs tools");
});
