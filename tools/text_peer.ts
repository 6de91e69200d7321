// deno run -A tools/text_peer.ts [--templates FOLDER] [MODEL_FOLDER[=GGUF]]...
//
// Compares with Python's tokenizers and transformers, found through the PYTHON variable or python3. Each model's
// tokenizer encodes and decodes varied text, and so does that of a GGUF of the same model. Each .jinja file in the
// folder of templates, such as llama.cpp's models/templates, renders a few conversations.

import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { parseArgs } from "node:util";
import { ChatTemplates } from "../src/llm/text/chat_template.ts";
import { loadTokenizer } from "../src/llm/text/load.ts";
import { checkMessages, checkTools, type Message } from "../src/llm/text/messages.ts";
import { GabbroError } from "../src/native/error.ts";
import { root } from "./lib/command.ts";
import { randomTexts } from "./lib/random_text.ts";

const { values: options, positionals } = parseArgs({
  options: { templates: { type: "string" } },
  allowPositionals: true,
});

function python<Result>(job: object): Result {
  const settings = { input: JSON.stringify(job), encoding: "utf8", maxBuffer: 2 ** 30 } as const;
  return JSON.parse(execFileSync(process.env.PYTHON ?? "python3", [join(root, "tools/text_peer.py")], settings));
}

function report(name: string, count: number, faults: readonly string[]): void {
  console.log([`${name}: ${count - faults.length} of ${count}`, ...faults.slice(0, 3)].join("\n  "));
  if (faults.length > 0) process.exitCode = 1;
}

function difference(ours: string, theirs: string): string {
  let at = 0;
  while (ours[at] === theirs[at]) at++;
  return [ours, theirs].map((text) => JSON.stringify(text.slice(Math.max(0, at - 30), at + 40))).join(", not ");
}

async function compareTokenizers([folder, ...others]: readonly string[]): Promise<void> {
  const texts = [...randomTexts(3000, 1), readFileSync(join(root, "docs/internals/architecture.md"), "utf8")];
  const expected = python<[number[], string][]>({ tokenizer: join(folder, "tokenizer.json"), texts });
  for (const source of [folder, ...others]) {
    const tokenizer = await loadTokenizer(source);
    const faults = expected.flatMap(([ids, decoded], at) => {
      const ours = `${tokenizer.encode(texts[at])} ${tokenizer.decode(ids)}`, theirs = `${ids} ${decoded}`;
      return ours === theirs ? [] : `${JSON.stringify(texts[at].slice(0, 80))}: ${difference(ours, theirs)}`;
    });
    report(source, texts.length, faults);
  }
}

const user = (content: string): Message => ({ role: "user", content });
const assistant = (content: string): Message => ({ role: "assistant", content });
const system: Message = { role: "system", content: "Be brief." }, id = "abcdef123";
const properties = {
  city: { type: "string", description: "Ville, <ou> 'lieu'" },
  days: { type: "array", items: { type: "integer" }, minItems: 1 },
  hourly: { type: "boolean", default: false },
  unit: { type: "string", enum: ["C", "F"] },
};
const parameters = { type: "object", properties, required: ["city"] };
const tools = [{ type: "function", function: { name: "weather", description: "Météo", parameters } }];
const values = { city: 'Zü"rich', days: [1, 2], hourly: true };
const call = { id, type: "function", function: { name: "weather", arguments: values } };
const used: Message[] = [
  user("Rain?"),
  { ...assistant(""), tool_calls: [call] },
  { role: "tool", content: '{"rain": true}', tool_call_id: id, name: "weather" },
];
const cases = [
  { messages: [user("Hello")], opensReply: true },
  { messages: [system, user("  spaced <b> [1] <\n"), assistant(" Yes. "), user("日本語 🦙")], opensReply: true },
  { messages: [user("1"), assistant("<think>\nhm\n</think>\n\n2"), user("3"), assistant("4")], opensReply: false },
  { messages: [system, user("Rain?")], tools, opensReply: true },
  { messages: used, tools, opensReply: true },
  { messages: [...used, assistant("Yes.")], tools, opensReply: false },
];

function compareTemplates(folder: string): void {
  const names = readdirSync(folder).filter((name) => name.endsWith(".jinja")).sort();
  const templates = names.map((name) => readFileSync(join(folder, name), "utf8"));
  const tokens = { bos_token: "<s>", eos_token: "</s>" };
  const added = ["<s>", "</s>", "[INST]"].map((content, id) => ({ id, content, special: true }));
  python<(string | null)[][]>({ templates, cases, tokens }).forEach((expected, at) => {
    const template = new ChatTemplates({ templates: { default: templates[at] }, namedTokens: tokens, added });
    let count = 0;
    const faults = cases.flatMap(({ messages, tools, opensReply }, at) => {
      const theirs = expected[at];
      if (theirs === null) return [];
      try {
        const { text } = template.render("", checkMessages("", messages), { tools: checkTools("", tools), opensReply });
        count++;
        return text === theirs ? [] : `case ${at}: ${difference(text, theirs)}`;
      } catch (error) {
        // Python renders a template that has no place for tools, and leaves them out.
        if (error instanceof GabbroError && error.message.includes("no place for tools")) return [];
        count++;
        return `case ${at}${(error as Error).message}`;
      }
    });
    report(names[at], count, faults);
  });
}

for (const sources of positionals) await compareTokenizers(sources.split("="));
if (options.templates) compareTemplates(options.templates);
