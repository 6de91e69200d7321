// GGUF's names for weights, beside transformers'.

type Names = Readonly<Record<string, string>>;

const outsideBlocks: Names = { token_embd: "model.embed_tokens", output_norm: "model.norm", output: "lm_head" };

const inBlocks: Names = {
  attn_norm: "input_layernorm",
  attn_q: "self_attn.q_proj",
  attn_k: "self_attn.k_proj",
  attn_v: "self_attn.v_proj",
  attn_qkv: "self_attn.qkv_proj",
  attn_q_norm: "self_attn.q_norm",
  attn_k_norm: "self_attn.k_norm",
  attn_output: "self_attn.o_proj",
  ffn_norm: "post_attention_layernorm",
  ffn_gate: "mlp.gate_proj",
  ffn_up: "mlp.up_proj",
  ffn_down: "mlp.down_proj",
  ffn_gate_inp: "mlp.gate",
  ffn_gate_exps: "mlp.experts.gate_proj",
  ffn_up_exps: "mlp.experts.up_proj",
  ffn_down_exps: "mlp.experts.down_proj",
};

type Rename = (name: string) => string;

/** A name that it does not know stays as it is. */
function renaming(outside: Names, inside: Names, from: string, to: string): Rename {
  return (name) => {
    const [, prefix, layer, part, kind] = /^(?:(\D+)\.(\d+)\.)?(.+)\.(weight|bias)$/.exec(name) ?? [];
    const table = prefix === from ? inside : prefix === undefined ? outside : {};
    if (!Object.hasOwn(table, part)) return name;
    return `${prefix ? `${to}.${layer}.` : ""}${table[part]}.${kind}`;
  };
}

const inverse = (names: Names): Names => Object.fromEntries(Object.entries(names).map(([key, name]) => [name, key]));

/** `own` are the names within a block that mean something else in one family. */
export function ggufNames(own: Names = {}): { fromGguf: Rename; toGguf: Rename } {
  const inside = { ...inBlocks, ...own };
  return {
    fromGguf: renaming(outsideBlocks, inside, "blk", "model.layers"),
    toGguf: renaming(inverse(outsideBlocks), inverse(inside), "model.layers", "blk"),
  };
}
