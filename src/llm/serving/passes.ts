// The work that is queued on the device: reading a chunk of a prompt, and decoding a token for each call of a batch.
//
// Positions, lengths and places in the cache are data, so a plan serves a whole bucket of sizes. Reading only fills the
// cache. A prompt's last token is left to the first step of decoding, so only that has an output head, and a prompt
// that is sent again takes the same path to the same bits.

import { jit } from "../../jit/jit.ts";
import * as ops from "../../ops/mod.ts";
import { withModes } from "../../tensor/modes.ts";
import { outsideScopes } from "../../tensor/scope.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Decoder } from "../decoder/decoder.ts";
import { Cache, type CacheLayout } from "./cache.ts";
import type { Call } from "./call.ts";
import type { Range } from "./ranges.ts";
import { type Rows, sample, settingsOf, type Stages, stagesOf } from "./sampler.ts";
import { noiseKey, type Sampling } from "./sampling.ts";

/** A call that has a place in the cache. */
export interface Running {
  readonly call: Call;
  readonly range: Range;
}

/** The tokens that chunks have yet to read. */
export const unread = ({ call, range }: Running): number => call.tokens.length - 1 - range.filled;

/** Calls that decode together, and what stays on the device from one of their steps to the next. */
export interface Batch {
  readonly members: readonly Running[];
  readonly stages: Stages;
  readonly settings: Tensor;
  /** i32 `[n, 1]`: the tokens that the next step takes. */
  latest: Tensor;
  readonly bias: Tensor | undefined;
  /** Both are as in `Rows`, but without the latest tokens. */
  seen: Tensor | undefined;
  counts: Tensor | undefined;
}

interface Chunks {
  /** In rising order. Each divides the last. */
  readonly sizes: readonly number[];
  /** What a pass costs whatever its size, in tokens. */
  readonly overhead: number;
}

const cpuChunks: Chunks = { sizes: [16, 64, 128, 256], overhead: 16 };
const gpuChunks: Chunks = { sizes: [32, 128, 512], overhead: 128 };

/** The size of the first chunk, in the quickest way to read that many tokens. */
function chunkFor(tokens: number, { sizes, overhead }: Chunks): number {
  const choose = (left: number): { size: number; cost: number } => {
    const above = sizes.find((size) => size >= left) as number, below = sizes.findLast((size) => size < left);
    const split = below === undefined ? Infinity : below + overhead + choose(left - below).cost;
    return split < above + overhead ? { size: below as number, cost: split } : { size: above, cost: above + overhead };
  };
  return choose(Math.min(tokens, sizes[sizes.length - 1])).size;
}

/** The parts of the one i32 tensor that tells a pass of `[rows, steps]` tokens where it stands. */
function partsOfTable<Part>(rows: number, steps: number, cut: (from: number, to: number) => Part) {
  let end = 0;
  const next = (count: number) => cut(end, end += count);
  const [positions, places] = [next(rows * steps), next(rows * steps)];
  const [starts, lengths, totals, keys] = [next(rows), next(rows), next(rows), next(2 * rows)];
  return { positions, places, starts, lengths, totals, keys, size: end };
}

const slicesOf = (table: Tensor, [rows, steps]: readonly number[]) =>
  partsOfTable(rows, steps, (from, to) => table.slice([from], [to]));

type RowFiller = (row: Uint8Array | Float32Array, call: Call) => void;

const fillBias: RowFiller = (row, { sampling }) => Object.assign(row, sampling.logitBias);
const fillSeen: RowFiller = (row, { tokens }) => tokens.forEach((id) => row[id] = 1);

/** The next step counts the latest token, even one of the prompt's. */
const fillCounts: RowFiller = (row, { tokens, replyTokens }) => {
  for (const id of replyTokens) row[id]++;
  row[tokens[tokens.length - 1]]--;
};

export class Passes {
  readonly cache: Cache;
  readonly #chunks: Chunks;

  readonly #forward = jit((ids: Tensor, table: Tensor): Tensor => {
    const parts = slicesOf(table, ids.shape);
    // A row that failed has `noToken`, and a bad index would stop every row's writes.
    const hidden = this.decoder.hidden(
      ids.maximum(0),
      parts.positions.reshape(ids.shape),
      (layer, q, k, v, options) => this.cache.attend(layer, [q, k, v], parts, options),
      { lengths: parts.totals },
    );
    // A chunk gives only something small to wait for, so what follows its last write to the cache is never run.
    return ids.shape[1] === 1 ? hidden : parts.lengths;
  });

  readonly #choose = jit((hidden: Tensor, latest: Tensor, table: Tensor, rows: Omit<Rows, "keys">, stages: Stages) => {
    const logits = this.decoder.logits(hidden).squeeze(1), [count, vocabulary] = logits.shape;
    const isLatest = ops.arange(vocabulary, { device: logits.device }).equal(latest);
    const seen = rows.seen && ops.logicalOr(rows.seen, isLatest), counts = rows.counts?.add(isLatest.cast("f32"));
    const keys = slicesOf(table, latest.shape).keys.reshape([count, 2]);
    return { latest: sample(logits, { ...rows, keys, seen, counts }, stages), seen, counts };
  });

  constructor(readonly decoder: Decoder, layout: CacheLayout) {
    this.cache = new Cache(layout, () => this.#forward.dispose());
    this.#chunks = layout.device === "cpu" ? cpuChunks : gpuChunks;
  }

  get largestChunk(): number {
    return Math.max(...this.#chunks.sizes);
  }

  /** Ops in `fn` only join the device's queue, and the program's defaults change no plan. */
  queueing<Result>(fn: () => Result): Result {
    return withModes({ queued: true, device: this.cache.layout.device, dtype: "f32" }, fn);
  }

  /**
   * Queues at most `most` more tokens of the first reader's prompt, and of others' if that is much quicker than reading
   * them in turn. Returns who was read, what that costs in tokens, and a tensor to wait for.
   */
  read(readers: readonly Running[], most: number): { members: readonly Running[]; cost: number; marker: Tensor } {
    const { overhead } = this.#chunks, left = (reader: Running) => Math.min(most, unread(reader));
    const steps = chunkFor(left(readers[0]), this.#chunks), room = Math.min(most, this.largestChunk);
    const alike = readers.filter((each) => chunkFor(left(each), this.#chunks) === steps).slice(0, room / steps);
    // It is another plan to trace, so it must gain a good deal.
    const isJoint = alike.length * (steps + overhead) >= 1.5 * (room + overhead);
    const [members, rows] = isJoint ? [alike, room / steps] : [[readers[0]], 1];
    const counts = members.map((member) => Math.min(left(member), steps)), padded = new Int32Array(rows * steps);
    members.forEach(({ call: { tokens }, range: { filled } }, row) => {
      // Padding goes first, and repeats a real token.
      padded.fill(tokens[filled], row * steps);
      padded.set(tokens.slice(filled, filled + counts[row]), (row + 1) * steps - counts[row]);
    });
    using ids = ops.tensor(padded, { shape: [rows, steps] }), table = this.#advance(members, rows, steps, counts);
    return { members, cost: rows * steps + overhead, marker: this.#forward(ids, table) };
  }

  /** Every token of these calls must be known. */
  batchOf(members: readonly Running[]): Batch {
    const rows = 2 ** Math.ceil(Math.log2(members.length)), { vocabulary } = this.decoder.config;
    const calls = members.map(({ call }) => call), samplings = calls.map(({ sampling }) => sampling);
    const latest = new Int32Array(rows).map((_, row) => (calls[row] ?? calls[0]).tokens.at(-1) as number);
    /** `[rows, vocabulary]`, if some call needs it. */
    const perToken = (dtype: "bool" | "f32", isNeeded: (sampling: Sampling) => boolean, fill: RowFiller) => {
      if (!samplings.some(isNeeded)) return undefined;
      const values = new (dtype === "bool" ? Uint8Array : Float32Array)(rows * vocabulary);
      calls.forEach((call, row) => fill(values.subarray(row * vocabulary, (row + 1) * vocabulary), call));
      return ops.tensor(values, { shape: [rows, vocabulary], dtype });
    };
    const tensors = outsideScopes(() => ({
      settings: ops.tensor(settingsOf(samplings, rows, vocabulary)).reshape([rows, -1]),
      latest: ops.tensor(latest, { shape: [rows, 1] }),
      bias: perToken("f32", ({ logitBias }) => Object.keys(logitBias).length > 0, fillBias),
      seen: perToken("bool", ({ repetitionPenalty }) => repetitionPenalty !== 1, fillSeen),
      counts: perToken("f32", (each) => each.presencePenalty !== 0 || each.frequencyPenalty !== 0, fillCounts),
    }));
    return { members, stages: stagesOf(samplings, vocabulary), ...tensors };
  }

  /** Queues steps, each of which takes its tokens from the last on the device. Gives i32 `[steps * n, 1]`. */
  decode(batch: Batch, steps: number, masks?: readonly (Int32Array | undefined)[]): Tensor {
    const { members, stages, settings, bias } = batch, rows = batch.latest.shape[0];
    using allowed = masks && this.#allowed(masks, rows);
    using spent = new DisposableStack();
    const chosen = Array.from({ length: steps }, () => {
      const { latest, seen, counts } = batch;
      using table = this.#advance(members, rows, 1), hidden = this.#forward(latest, table);
      Object.assign(batch, this.#choose(hidden, latest, table, { settings, bias, seen, counts, allowed }, stages));
      spent.use(latest);
      seen?.dispose();
      counts?.dispose();
      return batch.latest;
    });
    return steps === 1 ? ops.detach(chosen[0]) : ops.concat(chosen);
  }

  /** The table for more tokens of each member, one unless `counts` says otherwise, which then count as filled. */
  #advance(members: readonly Running[], rows: number, steps: number, counts?: readonly number[]): Tensor {
    const table = new Int32Array(partsOfTable(rows, steps, () => 0).size);
    const { positions, places, starts, lengths, totals, keys } = partsOfTable(rows, steps, table.subarray.bind(table));
    places.fill(this.cache.capacity);
    members.forEach(({ call, range }, row) => {
      for (let at = (row + 1) * steps - (counts?.[row] ?? 1); at < (row + 1) * steps; at++) {
        positions[at] = range.filled;
        places[at] = range.start + range.filled++;
      }
      starts[row] = range.start;
      lengths[row] = range.filled;
      totals[row] = Math.max(range.filled, call.tokens.length);
      for (const which of [0, 1] as const) keys[2 * row + which] = noiseKey(call.sampling.seed, range.filled, which);
    });
    return ops.tensor(table);
  }

  #allowed(masks: readonly (Int32Array | undefined)[], rows: number): Tensor {
    const words = Math.ceil(this.decoder.config.vocabulary / 32), all = new Int32Array(rows * words).fill(-1);
    masks.forEach((mask, row) => mask && all.set(mask, row * words));
    return ops.tensor(new Uint8Array(all.buffer), { shape: [rows, 4 * words] });
  }

  /** The next pass traces the model again. */
  dropPlans(): void {
    this.#forward.dispose();
    this.#choose.dispose();
  }
}

export function disposeBatch({ settings, latest, bias, seen, counts }: Batch): void {
  for (const x of [settings, latest, bias, seen, counts]) x?.dispose();
}
