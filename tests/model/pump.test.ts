import { test } from "node:test";
import { assertEquals } from "@std/assert";
import type { Feed } from "../../src/data/feed.ts";
import { askForRoom, type Pump, pump } from "../../src/model/pump.ts";

// Whole milliseconds add up exactly. A fraction is rounded where the clock passes a power of two.
let clock = Math.ceil(performance.now());

/** The batches that are unfinished as each chunk is queued, on a made-up clock. The eighth meets a request. */
async function backlogs(agree: Pump["agree"]): Promise<number[]> {
  const batchMilliseconds = 5, found: number[] = [], { now } = performance;
  const feed = { next: (most: number) => Promise.resolve(Array(most).fill(undefined)) } as Feed;
  let unfinished = 0, last = Promise.resolve();
  clock += 10_000;
  performance.now = () => clock;
  try {
    await pump(feed, {
      agree,
      room: () => found.length < 12 ? Infinity : 0,
      queue({ length }) {
        if (found.push(unfinished += length) === 8) askForRoom();
        return last = last.then(() => new Promise((resolve) => setTimeout(resolve))).then(() => {
          clock += length * batchMilliseconds;
          unfinished -= length;
        });
      },
    });
  } finally {
    performance.now = now;
  }
  return found.slice(6);
}

test("a pass queues one batch at a time once a request has waited behind it, unless it is one of a group", async () => {
  assertEquals(await backlogs(undefined), [10, 10, 6, 1, 1, 1]);
  assertEquals(await backlogs((room) => room), [10, 10, 10, 10, 10, 10]);
});
