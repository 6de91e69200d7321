// The adapters that tools/lora_fixtures.py recorded, and their base models, with a tokenizer of single letters.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as gb from "gabbro";
import { type Llm, loadLlm, type LoadLlmOptions, type Message } from "gabbro/llm";
import { flat } from "../../support/close.ts";
import { fixture } from "../../support/files.ts";
import { assertNmse, type Recorded, recorded, writeFolder } from "../decoder/recorded.ts";

export const bases = {
  llama: recorded("Llama 3 with scaled RoPE and tied weights"),
  moe: recorded("Qwen3 MoE"),
  phi3: recorded("Phi-3 with a window"),
};

export const conversations: Message[][] = JSON.parse(readFileSync(fixture("llm/lora/conversations.json"), "utf8"));

export const adapterOf = (name: string): URL => fixture(`llm/lora/${name}`);

export async function expectedOf(name: string): Promise<Record<string, gb.Tensor>> {
  return (await gb.loadSafetensors(fixture(`llm/lora/${name}/expected.safetensors`), { device: "cpu" })).tensors;
}

/** Each tensor is PEFT's of that name after `prefix`. */
export function assertAsPeft(
  found: Record<string, gb.Tensor>,
  expected: Record<string, gb.Tensor>,
  prefix: string,
  limit?: number,
): void {
  const names = Object.keys(expected).filter((name) => name.startsWith(prefix));
  const all = (pick: (name: string) => gb.Tensor): number[] => names.flatMap((name) => flat(pick(name)));
  assertNmse(all((name) => found[name.slice(prefix.length)]), all((name) => expected[name]), limit);
}

export async function writeWithTokenizer(path: string, model: Recorded): Promise<string> {
  const tokens = ["<user>", "<assistant>", "<end>", ..."abcdefghijklmnopqrstu"];
  const tokenizer = {
    added_tokens: tokens.slice(0, 3).map((content, id) => ({ id, content, special: true })),
    model: { type: "BPE", vocab: Object.fromEntries(tokens.map((token, id) => [token, id])), merges: [] },
    decoder: { type: "Fuse" },
  };
  const template = "{% for m in messages %}{{ '<' + m.role + '>' + m.content + '<end>' }}{% endfor %}" +
    "{% if add_generation_prompt %}<assistant>{% endif %}";
  await writeFolder(path, model);
  writeFileSync(join(path, "tokenizer.json"), JSON.stringify(tokenizer));
  writeFileSync(join(path, "tokenizer_config.json"), JSON.stringify({ eos_token: "<end>", chat_template: template }));
  return path;
}

export async function loadBase(path: string, name: keyof typeof bases, options: LoadLlmOptions = {}): Promise<Llm> {
  return await loadLlm(await writeWithTokenizer(path, bases[name]), { device: "cpu", ...options });
}
