// The frequencies of RoPE under each kind of scaling, from parameters named as transformers names them.

import { type Fields, isPositive } from "../checkpoint/fields.ts";
import type { Rotary } from "../decoder/config.ts";

/** A rotary embedding, and the most tokens that it is meant for. */
export interface Scaled {
  readonly rotary: Rotary;
  readonly context: number;
}

type Scaling = (parameters: Fields, frequencies: readonly number[], context: number) => Rotary & { context?: number };

const originalKey = "original_max_position_embeddings";
const clamped = (share: number): number => Math.min(1, Math.max(0, share));
const slowed = (frequency: number, factor: number, share: number): number => frequency * (1 - share + share / factor);

/** Divides each frequency by its own factor. */
export function dividedBy(fields: Fields, key: string, frequencies: readonly number[]): number[] {
  return fields.list(key, frequencies.length, "numbers above 0", isPositive).map((factor, i) =>
    frequencies[i] / factor
  );
}

const linear: Scaling = (parameters, frequencies) => {
  return { frequencies: frequencies.map((each) => each / parameters.positive("factor")), magnitude: 1 };
};

/** Slows the pairs that turn few times within the original context. */
const llama3: Scaling = (parameters, frequencies, context) => {
  const [factor, low, high] = ["factor", "low_freq_factor", "high_freq_factor"].map((key) => parameters.positive(key));
  if (high < low) throw parameters.invalid("high_freq_factor", `it must be at least low_freq_factor, ${low}`);
  const original = parameters.size(originalKey, context);
  const share = (frequency: number): number => clamped((high - original * frequency / (2 * Math.PI)) / (high - low));
  return { frequencies: frequencies.map((each) => slowed(each, factor, share(each))), magnitude: 1 };
};

/** As `llama3`, but the ramp is linear in the pair's index, and attention is sharpened. */
const yarn: Scaling = (parameters, frequencies, context) => {
  const original = parameters.size(originalKey, context), factor = parameters.positive("factor", context / original);
  const pairThatTurns = (times: number): number =>
    frequencies.length * Math.log(original / (2 * Math.PI * times)) / Math.log(parameters.positive("rope_theta"));
  let first = pairThatTurns(parameters.number("beta_fast", 0) || 32);
  let last = pairThatTurns(parameters.number("beta_slow", 0) || 1);
  if (parameters.flag("truncate", true)) [first, last] = [Math.floor(first), Math.ceil(last)];
  [first, last] = [Math.max(first, 0), Math.min(last, 2 * frequencies.length - 1)];
  const gain = (weight: number): number => 1 + 0.1 * weight * Math.log(Math.max(1, factor));
  const [own, shared] = ["mscale", "mscale_all_dim"].map((key) => parameters.number(key, 0));
  return {
    frequencies: frequencies.map((each, i) => slowed(each, factor, clamped((i - first) / (last - first || 0.001)))),
    magnitude: parameters.positive("attention_factor", own && shared ? gain(own) / gain(shared) : gain(1)),
    // Qwen's instructions add the scaling to a config and leave its context as it was.
    context: parameters.has(originalKey) ? Math.max(context, Math.floor(original * factor)) : context,
  };
};

const longrope: Scaling = (parameters, frequencies, context) => {
  const after = parameters.size(originalKey, context), factor = parameters.positive("factor", context / after);
  const usual = factor > 1 ? Math.sqrt(1 + Math.log(factor) / Math.log(after)) : 1;
  return {
    frequencies: dividedBy(parameters, "short_factor", frequencies),
    magnitude: parameters.positive("attention_factor", usual),
    long: { after, frequencies: dividedBy(parameters, "long_factor", frequencies) },
  };
};

const scalings: Record<string, Scaling> = {
  default: (_, frequencies) => ({ frequencies, magnitude: 1 }),
  linear,
  llama3,
  yarn,
  longrope,
};

/** `width` is how much of a head is turned, and `context` is the one that the model states. */
export function scaledRope(parameters: Fields, width: number, context: number): Scaled {
  const scaling = parameters.choice(parameters.has("rope_type") ? "rope_type" : "type", scalings, "default");
  const base = parameters.positive("rope_theta");
  if (base <= 1) throw parameters.invalid("rope_theta", "it must be above 1");
  const frequencies = Array.from({ length: width / 2 }, (_, i) => base ** (-2 * i / width));
  const { context: extended = context, ...rotary } = scaling(parameters, frequencies, context);
  return { rotary, context: extended };
}
