// Cuts data into batches: rows picked from tensors that are all in memory, or whatever an iterable gives.

import type { Portion, Sharing } from "../distributed/share.ts";
import { mapTo } from "../graph/dispatch.ts";
import { Formula, position } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { persistent } from "../ops/create.ts";
import { takeEntries } from "../ops/indexing.ts";
import { tensor } from "../ops/mod.ts";
import { invalidArgument, isRecord, shown } from "../tensor/arguments.ts";
import { devices, memory } from "../tensor/device.ts";
import { dtypeBytes } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import {
  columnsOf,
  type Data,
  disposeExamples,
  type Examples,
  mapColumns,
  rowCount,
  type Samples,
} from "./examples.ts";

/** One batch from an iterable: a record, or `[x, y]`, or `[x, y, sampleWeight]`. */
export type Batch = { x: Data; y: Data; sampleWeight?: Samples } | readonly Data[];

/** Batches for data that is larger than memory. For more than one pass, give a function that starts them afresh. */
export type Batches<Item = Batch> = Iterable<Item> | AsyncIterable<Item> | (() => Iterable<Item> | AsyncIterable<Item>);

/** `size` rows of the examples: those that `order` lists from `start` on, or without it, those from `start` on. */
export interface Selection {
  readonly examples: Examples;
  readonly order: Tensor | undefined;
  readonly start: number;
  readonly size: number;
  /** In a group, both say how these rows belong to the whole batch. */
  readonly sharing?: Sharing;
  readonly portion?: Portion;
}

/** One pass over some data. */
export interface Feed extends AsyncDisposable {
  /** How many batches there are, if that is known. */
  readonly batches: number | undefined;
  readonly isOfIterable: boolean;
  /** At least one batch and at most that many, or none at the end. They last until the next call. */
  next(most: number): Promise<Selection[]>;
}

const consecutive = new Formula((start) => start.add(position));

/** The selected rows. `start` is read anew by each replay of a jitted call. */
export function select(op: string, { examples, order, size }: Omit<Selection, "start">, start: () => number): Examples {
  if (!order && size === rowCount(examples)) return examples;
  return mapColumns(examples, (column) => {
    const places = mapTo(op, consecutive, [new Scalar(start, "i32")], [size], "i32", column.device);
    return takeEntries(op, column, order ? takeEntries(op, order, places, 0, false) : places, 0, false);
  });
}

/** The share of a GPU's free memory that a data set may take. The rest is for weights and activations. */
export const residency: { share: number } = { share: 0.4 };

/** New examples that are all on one device: this one if they fit there, else the CPU. */
export function placeExamples(examples: Examples, device: string): Examples {
  const away = columnsOf(examples).filter((x) => x.device !== device);
  const bytes = away.reduce((total, x) => total + x.size * dtypeBytes[x.dtype], 0);
  const free = () => (devices().find(({ id }) => id === device)?.memory ?? 0) - memory(device).bytes;
  const home = device === "cpu" || bytes === 0 || bytes <= free() * residency.share ? device : "cpu";
  return persistent(() => mapColumns(examples, (x) => x.to(home).detach()));
}

/** Batches of the listed rows, or of all in turn. With a list, the examples are all on one device. */
export function feedRows(examples: Examples, rows: Int32Array | undefined, batchSize: number): Feed {
  const count = rows?.length ?? rowCount(examples);
  const order = rows && persistent(() => tensor(rows, { device: examples.inputs[0].device }));
  let start = 0;
  return {
    batches: Math.ceil(count / batchSize),
    isOfIterable: false,
    next(most): Promise<Selection[]> {
      const selections: Selection[] = [];
      for (; start < count && selections.length < most; start += batchSize) {
        selections.push({ examples, order, start, size: Math.min(batchSize, count - start) });
      }
      return Promise.resolve(selections);
    },
    [Symbol.asyncDispose]: () => Promise.resolve(order?.dispose()),
  };
}

export async function skipBatches(feed: Feed, count: number): Promise<void> {
  for (let left = count; left > 0;) {
    const { length } = await feed.next(left);
    if (length === 0) return;
    left -= length;
  }
}

/** Whether a first argument is batches, rather than the samples themselves. */
export function isBatches(data: unknown): boolean {
  if (Array.isArray(data)) return isRecord(data[0]);
  if (typeof data !== "object") return typeof data === "function";
  if (data === null || data instanceof Tensor || ArrayBuffer.isView(data)) return false;
  return Symbol.iterator in data || Symbol.asyncIterator in data;
}

/** How many batches an array has, or any other iterable that has a `length`. */
export function batchCount(batches: Batches<unknown>): number | undefined {
  const length = typeof batches === "function" ? undefined : Reflect.get(batches, "length");
  return Number.isSafeInteger(length) ? length : undefined;
}

/** Refuses an iterator where the data will be needed again, since that would silently find nothing. */
export function checkRepeatable(op: string, name: string, batches: Batches<unknown>): void {
  if (typeof batches === "function" || typeof Reflect.get(batches, "next") !== "function") return;
  throw invalidArgument(
    op,
    `${name} can be read only once; pass a function that makes it anew, such as () => batches()`,
  );
}

/**
 * Takes one item at a time, so the next is prepared while the device works on the last. Empty ones are skipped.
 * It ends when the signal aborts, even if the iterable has stalled.
 */
export function feedBatches<Item>(
  op: string,
  batches: Batches<Item>,
  prepare: (item: Item, index: number) => Promise<Examples>,
  signal: AbortSignal | undefined,
): Feed {
  const source = typeof batches === "function" ? batches() : batches;
  if (!Array.isArray(source) && (typeof source === "function" || !isBatches(source))) {
    throw invalidArgument(op, `expected an iterable of batches, not ${shown(source)}`);
  }
  async function* prepared(): AsyncGenerator<Selection> {
    let index = 0;
    for await (const item of source) {
      const examples = await prepare(item, index++);
      try {
        if (rowCount(examples) > 0) yield { examples, order: undefined, start: 0, size: rowCount(examples) };
      } finally {
        disposeExamples(examples);
      }
    }
  }
  const selections = prepared();
  return {
    batches: batchCount(source),
    isOfIterable: true,
    next(): Promise<Selection[]> {
      const { promise, resolve, reject } = Promise.withResolvers<Selection[]>();
      const giveUp = () => resolve([]);
      if (signal?.aborted) giveUp();
      else selections.next().then(({ done, value }) => resolve(done ? [] : [value]), reject);
      signal?.addEventListener("abort", giveUp);
      return promise.finally(() => signal?.removeEventListener("abort", giveUp));
    },
    async [Symbol.asyncDispose](): Promise<void> {
      const closing = selections.return(undefined);
      // It comes after any `next` that is still waiting.
      if (signal?.aborted) closing.catch(() => {});
      else await closing;
    },
  };
}
