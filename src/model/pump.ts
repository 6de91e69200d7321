// Keeps a device busy while the event loop stays free: batches are queued in chunks, and each chunk is queued before
// the one ahead of it is waited for.

import type { Feed, Selection } from "../data/feed.ts";

/** Long enough that waiting costs nothing, and short enough for progress, aborts and other users of the device. */
const chunkMilliseconds = 25;

export interface Pump {
  /** Queues a chunk at once. The promise settles when the device has done it. */
  queue(chunk: Selection[]): Promise<void>;
  /** The most batches that the next chunk may have. 0 ends the pass. */
  room(): number;
  /** Each chunk is finished before the next is queued. */
  readonly isStepwise?: boolean;
}

export async function pump(feed: Feed, { queue, room, isStepwise }: Pump): Promise<void> {
  let ahead: { done: Promise<void>; batches: number } | undefined;
  let most = 1;
  let lastFinish = performance.now();
  try {
    while (room() > 0) {
      const chunk = await feed.next(isStepwise ? 1 : Math.min(most, room()));
      if (chunk.length === 0) break;
      const waited = ahead;
      ahead = { done: queue(chunk), batches: chunk.length };
      // It is awaited later, and until then must not count as unhandled.
      ahead.done.catch(() => {});
      await (isStepwise ? ahead : waited)?.done;
      const elapsed = -lastFinish + (lastFinish = performance.now());
      if (waited) most = Math.max(1, Math.min(4 * most, Math.floor(waited.batches * chunkMilliseconds / elapsed)));
    }
    await ahead?.done;
  } finally {
    await ahead?.done.catch(() => {});
  }
}
