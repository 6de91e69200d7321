// What all families read alike, from a config.json or from a GGUF's metadata.

import { Fields } from "../checkpoint/fields.ts";
import { invalidCheckpoint } from "../checkpoint/stored.ts";
import type { Activation, DecoderConfig } from "../decoder/config.ts";
import type { GgufModel } from "./family.ts";
import { dividedBy, type Scaled, scaledRope } from "./rope.ts";

/** Far past any model, and few enough that a wrong number in a file costs no time. */
const mostLayers = 2 ** 12;
export const mostParts = 2 ** 16;

const activations: Record<string, Activation> = {
  silu: "silu",
  swish: "silu",
  gelu: "gelu",
  gelu_new: "geluTanh",
  gelu_pytorch_tanh: "geluTanh",
  relu: "relu",
};

type Heads = Pick<DecoderConfig, "width" | "heads" | "kvHeads" | "headWidth">;

function readHeads(fields: Fields, widthKey: string, headsKey: string, kvKey: string, headWidthKey: string): Heads {
  const width = fields.size(widthKey), heads = fields.size(headsKey), kvHeads = fields.size(kvKey, heads);
  if (heads % kvHeads !== 0) throw fields.invalid(kvKey, `it must divide the ${heads} heads`);
  return { width, heads, kvHeads, headWidth: fields.integer(headWidthKey, 2, mostParts, Math.floor(width / heads)) };
}

function checkTurned(fields: Fields, key: string, turned: number, headWidth: number, mayBePartial: boolean): number {
  if (turned < headWidth && !mayBePartial) throw fields.unsupported(key, "this family turns the whole of each head");
  if (turned > 0 && turned <= headWidth && turned % 2 === 0) return turned;
  throw invalidCheckpoint(fields.file, `has heads of width ${headWidth}, of which RoPE cannot turn ${turned}`);
}

/** transformers 5 keeps all of RoPE's parameters in one object. Before, that held only the scaling. */
export function ropeParameters(config: Fields): Fields {
  const isOld = Object.keys(config.section("rope_scaling").values).length > 0;
  const { values, prefix } = config.section(isOld ? "rope_scaling" : "rope_parameters");
  const outer = (...keys: string[]): Record<string, unknown> =>
    Object.fromEntries(keys.filter((key) => config.has(key)).map((key) => [key, config.get(key)]));
  const inherited = { rope_theta: 10_000, ...outer("rope_theta", "partial_rotary_factor") };
  return new Fields(config.file, { ...inherited, ...values, ...outer("original_max_position_embeddings") }, prefix);
}

/** How a family departs from the usual reading. */
interface Overrides {
  readonly rope?: Fields;
  readonly activationKey?: string;
  readonly mayTurnPart?: boolean;
}

/** A model with no windows and no biases. */
export function folderConfig(config: Fields, overrides: Overrides = {}): DecoderConfig {
  const { rope = ropeParameters(config), activationKey = "hidden_act", mayTurnPart = false } = overrides;
  if (!config.flag("is_causal", true)) throw config.unsupported("is_causal", "attention must be causal");
  const heads = readHeads(config, "hidden_size", "num_attention_heads", "num_key_value_heads", "head_dim");
  const layers = config.integer("num_hidden_layers", 1, mostLayers);
  const turned = Math.floor(heads.headWidth * rope.positive("partial_rotary_factor", 1));
  checkTurned(rope, "partial_rotary_factor", turned, heads.headWidth, mayTurnPart);
  return {
    ...heads,
    ...scaledRope(rope, turned, config.size("max_position_embeddings")),
    vocabulary: config.size("vocab_size"),
    layers,
    mlpWidth: config.size("intermediate_size"),
    windows: Array(layers).fill(undefined),
    normEps: config.positive("rms_norm_eps"),
    activation: config.choice(activationKey, activations),
    biases: [],
    isTied: config.flag("tie_word_embeddings"),
  };
}

export function attentionBiases(config: Fields): string[] {
  return config.flag("attention_bias") ? ["q_proj", "k_proj", "v_proj", "o_proj"] : [];
}

/** Each layer's window. `slides` says which layers have one, unless the config lists them. */
export function folderWindows(config: Fields, slides: (layer: number) => boolean): DecoderConfig["windows"] {
  const layers = config.integer("num_hidden_layers", 1, mostLayers);
  const window = config.has("sliding_window") ? config.size("sliding_window") : undefined;
  const types = config.has("layer_types")
    ? config.list("layer_types", layers, "strings", (type) => typeof type === "string")
    : undefined;
  const unknown = types?.find((type) => type !== "sliding_attention" && type !== "full_attention");
  if (unknown !== undefined) {
    throw config.unsupported("layer_types", `a layer must be sliding_attention or full_attention, not ${unknown}`);
  }
  return Array.from({ length: layers }, (_, i) => {
    return (types ? types[i] === "sliding_attention" : slides(i)) ? window : undefined;
  });
}

/** Of each `period` layers, the last has no window. With 0, all have one. */
function ggufWindows(settings: Fields, layers: number, period: number): DecoderConfig["windows"] {
  const window = settings.integer("attention.sliding_window", 0, 2 ** 32, 0) || undefined;
  const key = "attention.sliding_window_pattern";
  if (Array.isArray(settings.get(key))) {
    const isFlag = (value: unknown): value is boolean | number =>
      typeof value === "boolean" || typeof value === "number";
    return settings.list(key, layers, "flags", isFlag).map((slides) => slides ? window : undefined);
  }
  const stated = settings.integer(key, 0, mostLayers, period);
  return Array.from({ length: layers }, (_, i) => stated === 0 || (i + 1) % stated !== 0 ? window : undefined);
}

function ggufRope({ settings, tables }: GgufModel, turned: number): Scaled {
  const optional = (key: string): number | undefined => settings.has(key) ? settings.positive(key) : undefined;
  const types = { none: "default", linear: "linear", yarn: "yarn", longrope: "longrope" };
  const stated = settings.choice("rope.scaling.type", types, "linear");
  const hasFactors = tables.has("rope_factors_long.weight") || tables.has("rope_factors_short.weight");
  const type = hasFactors ? "longrope" : stated, gain = optional("rope.scaling.attn_factor");
  const factor = settings.number("rope.scaling.factor", 0) || settings.number("rope.scale_linear", 0) || undefined;
  if (settings.number("rope.scaling.yarn_ext_factor", 1) !== 1) {
    throw settings.unsupported("rope.scaling.yarn_ext_factor", "it must be 1");
  }
  const parameters = new Fields(settings.file, {
    rope_type: type,
    rope_theta: settings.positive("rope.freq_base", 10_000),
    factor: type === "linear" ? factor ?? 1 : factor,
    original_max_position_embeddings: settings.number("rope.scaling.original_context_length", 0) || undefined,
    attention_factor: type === "longrope" ? gain : optional("rope.scaling.yarn_attn_factor"),
    beta_fast: optional("rope.scaling.yarn_beta_fast"),
    beta_slow: optional("rope.scaling.yarn_beta_slow"),
    truncate: settings.flag("rope.scaling.yarn_truncate", true),
    long_factor: tables.get("rope_factors_long.weight"),
    short_factor: tables.get("rope_factors_short.weight"),
  }, "RoPE ");
  const { rotary, context } = scaledRope(parameters, turned, settings.size("context_length"));
  const frequencies = tables.has("rope_freqs.weight")
    ? dividedBy(tables, "rope_freqs.weight", rotary.frequencies)
    : rotary.frequencies;
  const magnitude = rotary.magnitude * (type === "longrope" ? 1 : gain ?? 1);
  return { rotary: { ...rotary, frequencies, magnitude }, context };
}

/** What a family's GGUF leaves unsaid. */
interface Conventions {
  readonly activation?: string;
  readonly windowPeriod?: number;
  readonly mayTurnPart?: boolean;
}

/** Biases, and tied weights, are told by which weights there are. */
export function ggufConfig(model: GgufModel, conventions: Conventions = {}): DecoderConfig {
  const { settings, weights } = model, { activation = "silu", windowPeriod = 0, mayTurnPart = false } = conventions;
  if (!settings.flag("attention.causal", true)) throw settings.unsupported("attention.causal", "it must be true");
  const keys = ["attention.head_count", "attention.head_count_kv", "attention.key_length"] as const;
  const heads = readHeads(settings, "embedding_length", ...keys), { headWidth } = heads;
  if (settings.size("attention.value_length", headWidth) !== headWidth) {
    throw settings.unsupported("attention.value_length", `it must be that of the keys, ${headWidth}`);
  }
  const layers = settings.integer("block_count", 1, mostLayers),
    turned = settings.size("rope.dimension_count", headWidth);
  const biased = [...weights.keys()].flatMap((name) => /(\w+)\.bias$/.exec(name)?.[1] ?? []);
  return {
    ...heads,
    ...ggufRope(model, checkTurned(settings, "rope.dimension_count", turned, headWidth, mayTurnPart)),
    vocabulary: weights.get("model.embed_tokens.weight")?.shape[0] ?? 0,
    layers,
    mlpWidth: settings.size("feed_forward_length"),
    windows: ggufWindows(settings, layers, windowPeriod),
    normEps: settings.positive("attention.layer_norm_rms_epsilon"),
    activation: settings.choice("hidden_activation", activations, activation),
    biases: [...new Set(biased.includes("qkv_proj") ? [...biased, "q_proj", "k_proj", "v_proj"] : biased)],
    isTied: true,
    attentionScale: settings.number("attention.scale", 0) || undefined,
  };
}
