// The sums of one pass over the data, and its first failure. Steps keep both on the device.

import { map } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { persistent } from "../ops/create.ts";
import { concat, tensor, zeros } from "../ops/mod.ts";
import { inBackground } from "../ops/read.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Objective } from "./objective.ts";
import { emptyRanking, type Ranking, withSamples } from "./ranking.ts";

/** What can stop being finite in a step, with the cause before its effects. */
const causes = ["loss", "state", "gradient"] as const;
export type Cause = typeof causes[number];

/** `failedAt` is 0 while all is well, and `cause` is then meaningless. */
export interface DeviceTally {
  sums: Tensor;
  readonly failedAt: Tensor;
  readonly cause: Tensor;
}

/** What some batches came to. It is plain data, from which a pass can go on with the same bits. */
export interface Totals {
  readonly batches: number;
  readonly samples: number;
  readonly largestBatch: number;
  /** The sums are in two parts: those that have moved to f64, and those still in f32. */
  readonly settled: readonly number[];
  readonly recent: readonly number[];
  readonly rankings: readonly Ranking[];
  /** The first batch, counted from 1, that failed. From there on, no step changed anything. */
  readonly failure?: { readonly batch: number; readonly cause: Cause };
}

/** Sums move to the host's f64 after this many batches. It is fixed, so that they do not depend on timing. */
const batchesInF32 = 256;

const firstFailure = new Formula((failedAt, batch, loss, state, gradient) =>
  failedAt.eq(0).and(loss.and(state).and(gradient).eq(0)).select(batch, failedAt)
);
const firstCause = new Formula((failedAt, cause, loss, state) =>
  failedAt.eq(0).select(loss.select(state.select(2, 1), 0), cause)
);

/** Within a step: takes a bool for each cause, and gives one that is true if no step has failed. */
export function noteFailure(tally: DeviceTally, batch: () => number, isFinite: Record<Cause, Tensor>): Tensor {
  const { failedAt, cause } = tally, { loss, state, gradient } = isFinite;
  cause.assign(map("fit", firstCause, [failedAt, cause, loss, state], "f32"));
  failedAt.assign(map("fit", firstFailure, [failedAt, new Scalar(batch), loss, state, gradient], "f32"));
  return failedAt.equal(0).reshape([]);
}

export class Tally {
  readonly onDevice: DeviceTally;
  /** Of the batches that have been read. */
  totals: Totals;
  #queued: Pick<Totals, "batches" | "samples" | "largestBatch">;
  readonly size: number;
  /** For each ranking, the samples of the batches since the last `read`. */
  readonly #samples: Tensor[][];
  #lastRead: Promise<Totals> | undefined;

  constructor({ size, rankings: count }: Objective, readonly device: string, from: Totals | undefined) {
    const blank = Array<number>(size).fill(0), rankings = Array<Ranking>(count).fill(emptyRanking);
    this.size = size;
    this.#samples = rankings.map(() => []);
    this.#queued = this.totals = from ??
      { batches: 0, samples: 0, largestBatch: 0, settled: blank, recent: blank, rankings };
    const sums = from ? persistent(() => tensor(from.recent, { dtype: "f32", device })) : this.#zeros(size);
    this.onDevice = { sums, failedAt: this.#zeros(1), cause: this.#zeros(1) };
  }

  #zeros(size: number): Tensor {
    return persistent(() => inBackground(() => zeros([size], { dtype: "f32", device: this.device })));
  }

  get queuedBatches(): number {
    return this.#queued.batches;
  }

  /** How many more batches may be queued before the next `read`. */
  get room(): number {
    return batchesInF32 - this.#queued.batches % batchesInF32;
  }

  count(size: number): void {
    const { batches, samples, largestBatch } = this.#queued;
    this.#queued = { batches: batches + 1, samples: samples + size, largestBatch: Math.max(largestBatch, size) };
  }

  /** Takes over a step's samples for each ranking. */
  rank(samples: readonly (Tensor | undefined)[]): void {
    for (let i = 0; i < samples.length; i++) if (samples[i]) this.#samples[i].push(samples[i] as Tensor);
  }

  /** The totals, once the device has done the batches counted so far. */
  read(): Promise<Totals> {
    const { onDevice } = this, queued = this.#queued, settles = queued.batches % batchesInF32 === 0;
    const all = persistent(() => inBackground(() => concat([onDevice.failedAt, onDevice.cause, onDevice.sums])));
    const reading = all.read("f32");
    all.dispose();
    // In order, since each read adds to the totals of the one before.
    const readings = Promise.all([reading, Promise.all(this.#samples.map(readAll)), this.#lastRead]);
    if (settles) {
      onDevice.sums.dispose();
      onDevice.sums = this.#zeros(this.size);
    }
    this.#lastRead = readings.then(([[batch, cause, ...recent], samples]) => {
      const { settled, rankings } = this.totals;
      this.totals = {
        ...queued,
        settled: settles ? settled.map((sum, i) => sum + recent[i]) : settled,
        recent: settles ? recent.fill(0) : recent,
        rankings: rankings.map((ranking, i) => withSamples(ranking, samples[i])),
        failure: batch > 0 ? { batch, cause: causes[cause] } : undefined,
      };
      return this.totals;
    });
    return this.#lastRead;
  }

  sums(): Float64Array {
    const { settled, recent } = this.totals;
    return Float64Array.from(settled, (sum, i) => sum + recent[i]);
  }

  [Symbol.dispose](): void {
    for (const x of [...Object.values(this.onDevice), ...this.#samples.flat()]) x.dispose();
  }
}

/** Empties the list, and frees its tensors. */
async function readAll(list: Tensor[]): Promise<Float32Array> {
  const parts = list.splice(0);
  if (parts.length === 0) return new Float32Array(0);
  using all = persistent(() => inBackground(() => concat(parts)));
  for (const part of parts) part.dispose();
  return await all.read("f32");
}
