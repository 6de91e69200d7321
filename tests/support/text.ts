// Small tokenizers for the tests of language models.

import { loadTokenizer, type Tokenizer } from "../../src/llm/mod.ts";
import { scratch } from "./files.ts";
import { readFixtures } from "./fixtures.ts";

/** What tools/text_fixtures.py recorded, by name. */
export const recorded = Object.fromEntries(readFixtures("text").map((record) => [record.name, record]));

/** The files of a recorded tokenizer's folder. `config` is added to its tokenizer_config.json. */
export function tokenizerFiles(name: string, config: object = {}): Record<string, string> {
  return {
    "tokenizer.json": JSON.stringify(recorded[name].tokenizer),
    "tokenizer_config.json": JSON.stringify({ bos_token: "<s>", eos_token: { content: "</s>" }, ...config }),
  };
}

export async function tokenizerOfFiles(files: Record<string, string | Uint8Array>): Promise<Tokenizer> {
  using folder = scratch();
  for (const [name, contents] of Object.entries(files)) folder.file(name, contents);
  return await loadTokenizer(folder.path);
}

export function smallTokenizer(name: string, template?: unknown): Promise<Tokenizer> {
  return tokenizerOfFiles(tokenizerFiles(name, { chat_template: template }));
}

/** No more of a template than shows how its model writes tool calls. */
export const callTemplates: Record<string, string> = {
  hermes: '{{ tools }}<tool_call>{"name": , "arguments": }',
  coder: "{{ tools }}<tool_call><function=><parameter=>",
  llama: '{{ tools }}<|start_header_id|>{"name": , "parameters": }',
  nemo: "{{ tools }}[TOOL_CALLS]",
  mistral: "{{ tools }}[TOOL_CALLS][ARGS]",
};
