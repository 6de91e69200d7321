// How a call chooses its tokens: the options, and the random numbers that follow from its seed.

import { checkInteger, checkNumber, checkRecord, invalidArgument, shown } from "../../tensor/arguments.ts";
import { drawKey, nextDraw } from "../../tensor/random_state.ts";

/** How each token is chosen. They apply in this order, and the model's own files give the defaults. */
export interface SamplingOptions {
  /** Numbers to add to the logits, by token id. -100 all but forbids a token. */
  logitBias?: Readonly<Record<number, number>>;
  /** Above 1, tokens that the prompt or the reply already has become less likely. */
  repetitionPenalty?: number;
  /** Taken from the logit of each token that the reply already has. */
  presencePenalty?: number;
  /** Taken from a token's logit once for each time that the reply has it. */
  frequencyPenalty?: number;
  /** Divides the logits. 0 always takes the likeliest token. */
  temperature?: number;
  /** Keeps only this many of the likeliest tokens. 0 keeps all. */
  topK?: number;
  /** Keeps the fewest likeliest tokens whose probabilities add up to this. 1 keeps all. */
  topP?: number;
  /** Drops tokens that are less likely than this share of the likeliest one's probability. */
  minP?: number;
  /** The same seed gives the same reply. Without one, it is drawn from the stream that `gb.seed` restarts. */
  seed?: number;
}

export type Sampling = Readonly<Required<SamplingOptions>>;

export const samplingNames = [
  ...["logitBias", "repetitionPenalty", "presencePenalty", "frequencyPenalty"] as const,
  ...["temperature", "topK", "topP", "minP", "seed"] as const,
];

/** Far past any logit, and far from overflowing f32. */
const mostOffset = 1e9;

const checkOffset = (op: string, name: string, value: unknown): number =>
  checkNumber(op, name, value, -mostOffset, mostOffset);

function checkBias(op: string, given: unknown, vocabulary: number): Record<number, number> {
  const entries = Object.entries(checkRecord(op, "logitBias", given)).map(([id, bias]) => {
    if (/^\d+$/.test(id) && Number(id) < vocabulary) return [Number(id), checkOffset(op, `logitBias[${id}]`, bias)];
    throw invalidArgument(op, `logitBias has the key ${shown(id)}, which is no id in a vocabulary of ${vocabulary}`);
  });
  return Object.fromEntries(entries);
}

export function checkSampling(
  op: string,
  given: SamplingOptions,
  defaults: SamplingOptions,
  vocabulary: number,
): Sampling {
  const { logitBias = {}, presencePenalty = 0, frequencyPenalty = 0 } = given;
  const { repetitionPenalty = defaults.repetitionPenalty ?? 1, temperature = defaults.temperature ?? 0 } = given;
  const { topK = defaults.topK ?? 0, topP = defaults.topP ?? 1, minP = defaults.minP ?? 0 } = given;
  if (checkNumber(op, "repetitionPenalty", repetitionPenalty, 0) === 0) {
    throw invalidArgument(op, "repetitionPenalty must be above 0; 1 is no penalty");
  }
  const checked = {
    logitBias: checkBias(op, logitBias, vocabulary),
    repetitionPenalty,
    presencePenalty: checkOffset(op, "presencePenalty", presencePenalty),
    frequencyPenalty: checkOffset(op, "frequencyPenalty", frequencyPenalty),
    temperature: checkNumber(op, "temperature", temperature, 0),
    topK: checkInteger(op, "topK", topK, 0),
    topP: checkNumber(op, "topP", topP, 0, 1),
    minP: checkNumber(op, "minP", minP, 0, 1),
  };
  const { seed = temperature > 0 ? mix(drawKey()) * 2 ** 20 + nextDraw() % 2 ** 20 : 0 } = given;
  return { ...checked, seed: checkInteger(op, "seed", seed) };
}

/** Scrambles 32 bits, one to one. */
export function mix(word: number): number {
  const once = Math.imul(word ^ word >>> 16, 0x7feb352d), twice = Math.imul(once ^ once >>> 15, 0x846ca68b);
  return twice ^ twice >>> 16;
}

/** One of the two random words behind the token that follows a position. Nothing but the seed enters them. */
export function noiseKey(seed: number, position: number, which: 0 | 1): number {
  return mix(mix(mix(Math.floor(seed / 2 ** 32) + 0x9e3779b9) ^ seed) ^ mix(2 * position + which + 1));
}
