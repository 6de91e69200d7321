// A run in a model file, and back.

import { readMetadata } from "../io/safetensors.ts";
import { checkInteger, checkNumber, invalidArgument, shown } from "../tensor/arguments.ts";
import { sameShape } from "../tensor/layout.ts";
import { checkRandomState } from "../tensor/random_state.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { keys, type SavedRun } from "./format.ts";
import type { Logs } from "./objective.ts";
import { decodeRanking, encodeRanking } from "./ranking.ts";
import { type Run, WeightSnapshot } from "./run.ts";

const op = "training";

/** The run as it is at the call. Only the sums of steps that are still queued are waited for. */
export async function encodeRun(run: Run): Promise<SavedRun> {
  const { epochs, steps, logs, batches, unfinished } = run;
  const monitors = Array.from(run.monitors, ([key, state]) => ({ key, ...state }));
  const saved = { epochs, steps, logs: logs && { ...logs }, batches, random: run.random(), monitors };
  const totals = await unfinished?.totals;
  const encoded = totals && { ...totals, rankings: totals.rankings.map(encodeRanking) };
  return { ...saved, unfinished: unfinished && encoded && { ...unfinished, totals: encoded } };
}

/** Each monitor's best weights, as `"POSITION/NAME"`. Those that are the model's own are left out. */
export function bestWeightsOf(run: Run): Record<string, Tensor> {
  return Object.fromEntries([...run.monitors.keys()].flatMap((key, position) => {
    return Object.entries(run.bestWeights.get(key)?.changed() ?? {}).map(([name, x]) => [`${position}/${name}`, x]);
  }));
}

/** JSON has null for NaN and the infinities. */
const numberOf = (saved: number | null) => saved === null ? NaN : checkNumber(op, "a sum or a logged value", saved);
const count = (name: string, saved: unknown) => checkInteger(op, name, saved, 0);

export function decodeRun(
  run: Run,
  saved: SavedRun,
  size: number,
  weights: Record<string, Tensor>,
  bestWeights: (position: number) => Record<string, Tensor>,
): void {
  const { logs, unfinished, monitors = [] } = saved, random = saved.random && checkRandomState(op, saved.random);
  // Earlier files lack the last sums, of what layers add to the loss.
  const sumsOf = (sums: readonly number[]) => (sums.length === size - 2 ? [...sums, 0, 0] : sums).map(numberOf);
  run.isLoaded = true;
  run.epochs = count("epochs", saved.epochs);
  run.steps = count("steps", saved.steps);
  run.batches = saved.batches && count("batches", saved.batches);
  run.random = () => random;
  run.logs = logs && Object.fromEntries(Object.entries(logs).map(([name, value]) => [name, numberOf(value)])) as Logs;
  run.unfinished = unfinished && {
    length: unfinished.length,
    start: checkRandomState(op, unfinished.start),
    random: checkRandomState(op, unfinished.random),
    totals: Promise.resolve({
      batches: count("batches", unfinished.totals.batches),
      samples: count("samples", unfinished.totals.samples),
      largestBatch: count("largestBatch", unfinished.totals.largestBatch),
      settled: sumsOf(unfinished.totals.settled),
      recent: sumsOf(unfinished.totals.recent),
      rankings: unfinished.totals.rankings.map(decodeRanking),
    }),
  };
  monitors.forEach(({ key, best, stale, epochs, data }, position) => {
    if (best !== undefined) checkNumber(op, "best", best);
    run.monitors.set(key, { best, stale: count("stale", stale), epochs: count("epochs", epochs), data });
    const earlier = bestWeights(position), names = Object.keys(earlier);
    const odd = names.find((name) =>
      !Object.hasOwn(weights, name) || !sameShape(weights[name].shape, earlier[name].shape)
    );
    if (odd) throw invalidArgument(op, `the best contents of ${shown(odd)} fit no weight`);
    if (names.length > 0) run.setBestWeights(key, new WeightSnapshot(weights, earlier));
  });
}

/** The run in a model file, if there is such a file and it holds one. */
export async function readSavedRun(path: string): Promise<SavedRun | undefined> {
  try {
    return JSON.parse((await readMetadata("checkpoint", path))[keys.training]);
  } catch {
    return undefined;
  }
}
