// A language model whose next token follows from the last alone, so that a test can say what it will write.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as gb from "gabbro";

/** How byte-level vocabularies write each byte. */
const letters = (() => {
  let spare = 256;
  const isShown = (byte: number) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  return Array.from({ length: 256 }, (_, byte) => String.fromCharCode(isShown(byte) ? byte : spare++));
})();

const specials = ["<s>", "</s>", "<|turn|>", "<|reply|>", "<|call|>", "<|other end|>"];
/** A reply follows `<|call|>` if there are tools and no result yet, and otherwise `<|reply|>`. */
const template = `{{ bos_token }}
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for message in messages %}<|turn|>{{ message.role }}:{{ message.content }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}</tool_call>{% endfor %}</s>
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|call|>' if tools and messages[-1].role != 'tool' else '<|reply|>' }}{% endif %}`;

/** A text, or bytes that are not whole characters. */
type Piece = string | readonly number[];

/**
 * In each script, every piece is one token and is followed by the next. A token in no script, or last in one, is
 * followed by `</s>`. A byte's id is its value. Returns the folder.
 */
export async function writeScriptedLlm(folder: string, scripts: readonly (readonly Piece[])[]): Promise<string> {
  const spelt = (piece: Piece): string => {
    if (specials.includes(piece as string)) return piece as string;
    return Array.from(typeof piece === "string" ? new TextEncoder().encode(piece) : piece, (b) => letters[b]).join("");
  };
  const tokens = [...new Set([...letters, ...specials, ...scripts.flat().map(spelt)])];
  const idOf = (piece: Piece) => tokens.indexOf(spelt(piece)), next = tokens.map(() => idOf("</s>"));
  for (const script of scripts) script.slice(1).forEach((piece, at) => next[idOf(script[at])] = idOf(piece));

  const width = tokens.length, [heads, mlpWidth] = [8, 8], layer = "model.layers.0";
  const byteLevel = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: true };
  const files = {
    "config.json": {
      model_type: "llama",
      vocab_size: width,
      hidden_size: width,
      head_dim: heads,
      intermediate_size: mlpWidth,
      num_hidden_layers: 1,
      num_attention_heads: 1,
      max_position_embeddings: 512,
    },
    "generation_config.json": { eos_token_id: ["</s>", "<|other end|>"].map(idOf) },
    "tokenizer_config.json": { bos_token: "<s>", eos_token: "</s>", chat_template: template },
    "tokenizer.json": {
      added_tokens: specials.map((content) => ({ id: idOf(content), content, special: true, normalized: false })),
      normalizer: null,
      pre_tokenizer: byteLevel,
      post_processor: null,
      decoder: byteLevel,
      model: { type: "BPE", vocab: Object.fromEntries(tokens.map((token, id) => [token, id])), merges: [] },
    },
  };
  mkdirSync(folder, { recursive: true });
  for (const [name, json] of Object.entries(files)) writeFileSync(join(folder, name), JSON.stringify(json));

  const on = { device: "cpu", dtype: "f32" } as const;
  const weights = gb.scope(() => ({
    "model.embed_tokens.weight": gb.oneHot(gb.arange(width, { device: "cpu" }), width, on),
    ...Object.fromEntries(
      ["q", "k", "v"].map((x) => [`${layer}.self_attn.${x}_proj.weight`, gb.zeros([heads, width], on)]),
    ),
    [`${layer}.self_attn.o_proj.weight`]: gb.zeros([width, heads], on),
    [`${layer}.mlp.gate_proj.weight`]: gb.zeros([mlpWidth, width], on),
    [`${layer}.mlp.up_proj.weight`]: gb.zeros([mlpWidth, width], on),
    [`${layer}.mlp.down_proj.weight`]: gb.zeros([width, mlpWidth], on),
    [`${layer}.input_layernorm.weight`]: gb.ones([width], on),
    [`${layer}.post_attention_layernorm.weight`]: gb.ones([width], on),
    "model.norm.weight": gb.ones([width], on),
    "lm_head.weight": gb.oneHot(next, width, on).transpose().mul(2),
  }));
  await gb.saveSafetensors(join(folder, "model.safetensors"), weights);
  for (const x of Object.values(weights)) x.dispose();
  return folder;
}
