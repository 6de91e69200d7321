// Chooses each row's next token from its logits, on the device.
//
// topK, topP and minP all come down to a least logit for each row, so nothing is sorted but the topK likeliest. The
// draw is the largest of the logits plus Gumbel noise. Unlike a walk along the running sums, that rarely changes its
// answer when the logits round differently, as they may in a batch of another size.

import * as ops from "../../ops/mod.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { mix, type Sampling } from "./sampling.ts";

/** The work that some row of a batch needs. Each combination is a plan. */
export interface Stages {
  /** Some row draws with no topK. */
  readonly drawsFromAll: boolean;
  /** How many of the likeliest tokens to sort, for rows with a topK. */
  readonly sorted: number;
  /** Some row has a topP and no topK. */
  readonly searches: boolean;
}

/** What the rows of a batch bring to one draw. */
export interface Rows {
  /** f32 `[n, 8]`, from `settingsOf`. */
  readonly settings: Tensor;
  /** i32 `[n, 2]`, from `noiseKey`. */
  readonly keys: Tensor;
  /** f32 `[n, vocabulary]`: added to the logits. */
  readonly bias?: Tensor;
  /** bool `[n, vocabulary]`: the tokens that the repetition penalty applies to. */
  readonly seen?: Tensor;
  /** f32 `[n, vocabulary]`: how often the reply has each token. */
  readonly counts?: Tensor;
  /** u8 `[n, bytes]`: a bit for each token, which is clear if the token is forbidden. */
  readonly allowed?: Tensor;
}

/** Stands for a row whose logits had a NaN or an infinity, or allowed no token. */
export const noToken = -1;

const settingCount = 8;
/** A token this far below the likeliest is too rare for any topP below 1 to reach. */
const searchedSpan = 32;
/** The search finds its logit to within `searchedSpan / 2 ** searchedBits`, which is as fine as f32 is there. */
const searchedBits = 24;

const topKOf = ({ temperature, topK }: Sampling, vocabulary: number) => temperature > 0 && topK < vocabulary ? topK : 0;

export function stagesOf(rows: readonly Sampling[], vocabulary: number): Stages {
  const largest = Math.max(...rows.map((row) => topKOf(row, vocabulary)));
  const unsorted = rows.filter((row) => row.temperature > 0 && topKOf(row, vocabulary) === 0);
  return {
    drawsFromAll: unsorted.length > 0,
    sorted: largest && Math.min(vocabulary, Math.max(64, 4 ** Math.ceil(Math.log2(largest) / 2))),
    searches: unsorted.some(({ topP }) => topP < 1),
  };
}

/** Rows past those given are padding. */
export function settingsOf(rows: readonly Sampling[], count: number, vocabulary: number): Float32Array {
  const finite = (factor: number) => Math.min(Math.max(factor, 1e-30), 1e30);
  const settings = new Float32Array(count * settingCount).fill(1);
  rows.forEach((row, index) => {
    const { repetitionPenalty, temperature, topP, minP } = row, draws = temperature > 0;
    // A topP of 2 is one that no sum reaches, however it rounds.
    const own = [draws ? finite(1 / temperature) : 1, topKOf(row, vocabulary), topP < 1 ? topP : 2, Math.log(minP)];
    const penalties = [finite(repetitionPenalty), row.presencePenalty, row.frequencyPenalty];
    settings.set([...penalties, ...own, Number(draws)], index * settingCount);
  });
  return settings;
}

const keep = { keepDims: true };

/** `logits` is `[n, vocabulary]`. Gives i32 `[n, 1]`. Under `jit`, its tables are made only once. */
export function sample(logits: Tensor, { settings, keys, bias, seen, counts, allowed }: Rows, stages: Stages): Tensor {
  const columns = ops.split(settings, Array(settingCount).fill(1), 1);
  const [penalty, presence, frequency, sharpness, topK, topP, logMinP, noisiness] = columns;
  let scores = logits.cast("f32");
  if (bias) scores = scores.add(bias);
  if (seen) scores = ops.where(seen, ops.where(scores.less(0), scores.mul(penalty), scores.div(penalty)), scores);
  if (counts) scores = scores.sub(counts.mul(frequency).add(counts.minimum(1).mul(presence)));
  // Added, so that a NaN among the forbidden tokens still shows.
  if (allowed) scores = scores.add(biasOf(allowed, scores.shape[1]));
  const top = stages.sorted > 0 ? ops.topK(scores, stages.sorted) : undefined;
  const best = top ? top.values.slice([0, 0], [scores.shape[0], 1]) : scores.max(1, keep);
  const unlessSpoilt = (tokens: Tensor) => ops.where(best.abs().less(Infinity), tokens, noToken);
  if (!top && !stages.drawsFromAll) return unlessSpoilt(scores.argMax(1, keep));

  const scale = (x: Tensor) => x.sub(best).mul(sharpness), among = stages.drawsFromAll ? undefined : top;
  const scaled = scale(among?.values ?? scores);
  let least = logMinP;
  if (top) least = ops.where(topK.greater(0), least.maximum(leastOfSorted(scale(top.values), topK, topP)), least);
  if (stages.searches) {
    const isSearched = ops.logicalAnd(topK.equal(0), topP.lessEqual(1));
    least = ops.where(isSearched, least.maximum(leastOfNucleus(scaled, topP)), least);
  }
  const words = ops.tensor(new Int32Array(scores.shape[1]).map((_, id) => mix(id + 1)), { device: keys.device });
  const noise = gumbelNoise(among ? words.take(among.indices) : words, keys).mul(noisiness);
  const winners = ops.where(scaled.greaterEqual(least), scaled.add(noise), -Infinity).argMax(1, keep);
  return unlessSpoilt(among ? among.indices.gather(winners, 1) : winners);
}

/** 0 for each set bit, and -Infinity for each clear one. */
function biasOf(bits: Tensor, vocabulary: number): Tensor {
  const ofByte = new Float32Array(256 * 8).map((_, at) => at >> 3 >> at % 8 & 1 ? 0 : -Infinity);
  const table = ops.tensor(ofByte, { shape: [256, 8], device: bits.device }), rows = bits.shape[0];
  return table.take(bits).reshape([rows, -1]).slice([0, 0], [rows, vocabulary]);
}

/** The least score that topK keeps, and then topP of what is left. Each row falls from 0. */
function leastOfSorted(values: Tensor, topK: Tensor, topP: Tensor): Tensor {
  const sorted = values.shape[1];
  const isAmongTop = ops.arange(sorted, { dtype: "f32", device: values.device }).less(topK);
  const weights = ops.where(isAmongTop, values.exp(), 0), sums = weights.cumsum(1);
  const isInNucleus = sums.sub(weights).less(sums.slice([0, sorted - 1]).mul(topP));
  return ops.where(ops.logicalAnd(isAmongTop, isInNucleus), values, 0).min(1, keep);
}

/** The highest score at and above which lies topP of the probability, found a few bits at a time. */
function leastOfNucleus(scores: Tensor, topP: Tensor): Tensor {
  // A CPU pays for each score that it tries, and a GPU for each round.
  const { device } = scores, bits = device === "cpu" ? 1 : 4;
  const weights = scores.exp(), wanted = weights.sum(1, keep).mul(topP);
  const multiples = ops.arange(1, 2 ** bits, { dtype: "f32", device });
  let least = ops.full(wanted.shape, -searchedSpan, { dtype: "f32", device });
  for (let known = bits; known <= searchedBits; known += bits) {
    const step = searchedSpan / 2 ** known, tried = least.add(multiples.mul(step));
    const above = ops.where(scores.unsqueeze(1).greaterEqual(tried.unsqueeze(2)), weights.unsqueeze(1), 0).sum(2);
    least = ops.where(above.greaterEqual(wanted), tried, least).max(1, keep);
  }
  return least;
}

/** Each token has a fixed random word, which a row's two keys multiply and offset, in wrapping arithmetic. */
function gumbelNoise(words: Tensor, keys: Tensor): Tensor {
  const [factor, offset] = ops.split(keys, [1, 1], 1);
  // Strictly between 0 and 1, and finest near 0, from where the winners come.
  const uniform = words.mul(factor.mul(2).add(1)).add(offset).cast("f32").abs().add(0.5).mul(2 ** -31 - 2 ** -54);
  return ops.log1p(uniform.neg()).neg().log().neg();
}
