// The area under the ROC curve of a stream of scores: the share of pairs of a yes and a no in which the yes scores
// higher, where a tie counts half. Each score is counted against those before it, which are kept in a few sorted runs,
// so the area is always at hand. It is exact for the first 2^20 scores of each class. After that, old runs are merged
// and thinned to every second score, and each such level can move the area by 2^-20.

import { Buffer } from "node:buffer";
import { invalidArgument } from "../tensor/arguments.ts";

const runLength = 2 ** 19;

/** The scores of one class. Nothing in it is ever changed. */
interface Scores {
  /** Sorted, longest first, and fewer than `runLength` in all. */
  readonly recent: readonly Float32Array[];
  /** Each is empty, or `runLength` sorted scores that stand for 2^level each. */
  readonly levels: readonly Float32Array[];
}

export interface Ranking {
  readonly noes: Scores;
  readonly yeses: Scores;
  /** The pairs in order. NaN once a score has been. */
  readonly ordered: number;
}

const none = new Float32Array(0);
export const emptyRanking: Ranking = {
  noes: { recent: [], levels: [] },
  yeses: { recent: [], levels: [] },
  ordered: 0,
};

const lengthOf = (runs: readonly Float32Array[]): number => runs.reduce((total, { length }) => total + length, 0);

function countOf({ recent, levels }: Scores): number {
  return levels.reduce((total, { length }, level) => total + length * 2 ** level, lengthOf(recent));
}

/** NaN if only one class has occurred. */
export function areaOf({ noes, yeses, ordered }: Ranking): number {
  return ordered / (countOf(noes) * countOf(yeses));
}

/** The first place from `start` on whose score is above the limit, or with `isOpen`, at least it. */
function placeOf(run: Float32Array, start: number, limit: number, isOpen: boolean): number {
  let low = start, high = start;
  for (let step = 1; high < run.length && (isOpen ? run[high] < limit : run[high] <= limit); step *= 2) {
    low = high + 1;
    high += step;
  }
  for (high = Math.min(high, run.length); low < high;) {
    const middle = (low + high) >>> 1;
    if (isOpen ? run[middle] < limit : run[middle] <= limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The pairs in which one of the sorted scores is above one of the run, and half of those in which they are equal. */
function pairsAboveRun(scores: Float32Array, run: Float32Array): number {
  let twice = 0, below = 0, atMost = 0;
  for (let i = 0; i < scores.length; i++) {
    if (i === 0 || scores[i] !== scores[i - 1]) {
      below = placeOf(run, atMost, scores[i], true);
      atMost = placeOf(run, below, scores[i], false);
    }
    twice += below + atMost;
  }
  return twice / 2;
}

function pairsAbove(scores: Float32Array, { recent, levels }: Scores): number {
  const exact = recent.reduce((total, run) => total + pairsAboveRun(scores, run), 0);
  return levels.reduce((total, run, level) => total + (run.length && pairsAboveRun(scores, run)) * 2 ** level, exact);
}

function merged(a: Float32Array, b: Float32Array): Float32Array {
  const both = new Float32Array(a.length + b.length);
  let i = 0, j = 0;
  while (i < a.length && j < b.length) both[i + j] = a[i] <= b[j] ? a[i++] : b[j++];
  both.set(i < a.length ? a.subarray(i) : b.subarray(j), i + j);
  return both;
}

function withRun({ recent, levels }: Scores, scores: Float32Array): Scores {
  const runs = [...recent], isFull = lengthOf(recent) + scores.length === runLength;
  let run = scores;
  while (runs.length > 0 && (isFull || lengthOf(runs.slice(-1)) <= 2 * run.length)) {
    run = merged(runs.pop() as Float32Array, run);
  }
  if (!isFull) return { recent: run.length > 0 ? [...runs, run] : runs, levels };
  const carried = [...levels];
  let level = 0;
  for (; carried[level]?.length > 0; level++) {
    // The levels take turns at which half they keep, so that their errors tend to cancel.
    const both = merged(carried[level], run), first = level % 2;
    run = new Float32Array(runLength).map((_, i) => both[2 * i + first]);
    carried[level] = none;
  }
  carried[level] = run;
  return { recent: [], levels: carried };
}

/**
 * With more samples, each a score and then 1 for a yes, 0 for a no or -1 for neither. The result does not depend on
 * how the stream is cut into calls.
 */
export function withSamples({ noes, yeses, ordered }: Ranking, samples: Float32Array): Ranking {
  for (let at = 0; at < samples.length;) {
    const left = (samples.length - at) / 2;
    const [no, yes] = [noes, yeses].map(({ recent }) => new Float32Array(Math.min(left, runLength - lengthOf(recent))));
    let noCount = 0, yesCount = 0;
    for (; at < samples.length && noCount < no.length && yesCount < yes.length; at += 2) {
      if (samples[at + 1] < 0) continue;
      if (Number.isNaN(samples[at])) ordered = NaN;
      if (samples[at + 1] === 0) no[noCount++] = samples[at];
      else yes[yesCount++] = samples[at];
    }
    const [newNoes, newYeses] = [no.slice(0, noCount).sort(), yes.slice(0, yesCount).sort()];
    ordered += pairsAboveRun(newYeses, newNoes) + pairsAbove(newYeses, noes);
    ordered += noCount * countOf(yeses) - pairsAbove(newNoes, yeses);
    [noes, yeses] = [withRun(noes, newNoes), withRun(yeses, newYeses)];
  }
  return { noes, yeses, ordered };
}

/** As JSON, with each run in base64. */
export interface SavedRanking {
  readonly noes: Record<keyof Scores, string[]>;
  readonly yeses: Record<keyof Scores, string[]>;
  readonly ordered: number | null;
}

export function encodeRanking({ noes, yeses, ordered }: Ranking): SavedRanking {
  const text = (run: Float32Array) => Buffer.from(run.buffer, run.byteOffset, run.byteLength).toString("base64");
  const encoded = ({ recent, levels }: Scores) => ({ recent: recent.map(text), levels: levels.map(text) });
  return { noes: encoded(noes), yeses: encoded(yeses), ordered };
}

export function decodeRanking({ noes, yeses, ordered }: SavedRanking): Ranking {
  const run = (text: string) => new Float32Array(new Uint8Array(Buffer.from(text, "base64")).buffer);
  const decoded = ({ recent, levels }: SavedRanking["noes"]): Scores => {
    const scores = { recent: recent.map(run), levels: levels.map(run) };
    if (lengthOf(scores.recent) < runLength && scores.levels.every(({ length }) => [0, runLength].includes(length))) {
      return scores;
    }
    throw invalidArgument("training", "the scores of auc are in runs of the wrong lengths");
  };
  return { noes: decoded(noes), yeses: decoded(yeses), ordered: Number(ordered ?? NaN) };
}
