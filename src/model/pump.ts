// Keeps a device busy while the event loop stays free: batches are queued in chunks, and each chunk is queued before
// the one ahead of it is waited for.

import type { Feed, Selection } from "../data/feed.ts";

/** Long enough that waiting costs nothing, and short enough for progress, aborts and other users of the device. */
const chunkMilliseconds = 25;
/** While single requests keep coming, they wait for no more than this, or for one batch. */
const sharedChunkMilliseconds = 1;
/** How long after such a request another is expected. */
const sharingMilliseconds = 2000;

let running = 0;
let sharedUntil = 0;

/** Tells the passes that are running that someone waits behind them for a short piece of work. */
export function askForRoom(): void {
  if (running > 0) sharedUntil = performance.now() + sharingMilliseconds;
}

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
  let lastFinish = performance.now(), batchMilliseconds = 0;
  running++;
  try {
    for (;;) {
      // The ranks of a group must take the same turns, whatever each one is asked.
      const isShared = !agree && lastFinish < sharedUntil;
      const fitting = (isShared ? sharedChunkMilliseconds : chunkMilliseconds) / batchMilliseconds;
      most = Math.max(1, Math.min(most, Math.floor(fitting)));
      const own = Math.min(isStepwise ? 1 : most, room()), wanted = agree?.(own) ?? own;
      const chunk = wanted > 0 ? await feed.next(wanted) : [];
      if (chunk.length === 0) break;
      const before = ahead;
      ahead = { done: queue(chunk), batches: chunk.length };
      // It is awaited later, and until then must not count as unhandled.
      ahead.done.catch(() => {});
      let finished = before?.batches ?? 0;
      await before?.done;
      // The pause after a long batch costs little, and lets a request go next.
      if (isStepwise || (isShared && fitting < 0.5)) {
        await ahead.done;
        finished += ahead.batches;
        ahead = undefined;
      }
      const now = performance.now();
      if (finished > 0) {
        batchMilliseconds = (now - lastFinish) / finished;
        most *= 4;
      }
      lastFinish = now;
    }
    await ahead?.done;
  } finally {
    running--;
    await ahead?.done.catch(() => {});
  }
}
