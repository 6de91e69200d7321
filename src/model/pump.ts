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
  /** In a group, where ranks differ in speed and in when they want to stop: the least that any has room for. */
  agree?(room: number): number;
}

export async function pump(feed: Feed, { queue, room, isStepwise, agree }: Pump): Promise<void> {
  let ahead: { done: Promise<void>; batches: number } | undefined;
  let most = 1;
  let lastFinish = performance.now();
  try {
    for (;;) {
      const own = Math.min(isStepwise ? 1 : most, room()), wanted = agree?.(own) ?? own;
      const chunk = wanted > 0 ? await feed.next(wanted) : [];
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
