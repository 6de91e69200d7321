import { setImmediate, setTimeout } from "node:timers/promises";
import { library } from "./library.ts";

/**
 * How long Bun's thread may block, in microseconds, after a turn of the event loop that had other work and after one
 * that had none. Each time it wakes, it may take a core from a kernel.
 */
const busyWait = 250;
const idleWait = 1000;
/** It polls by timer after this many turns that had other work, or once that adds little. */
const mostBusyTurns = 8;
const mostTurns = 32;
/** In milliseconds. */
const longestIdleTurn = 0.05;

/** The last wait on each device. Tickets finish in order, so one waiter at a time is enough. */
const lastWait: Promise<void>[] = [];

/** That of the last work that this realm has queued on the device. */
export function lastTicket(device: number): number {
  return library().ticket(library().context, device);
}

/** Resolves once the work queued so far on the device is done, always after a turn of the event loop. */
export function queuedWork(device: number): Promise<void> {
  const ticket = lastTicket(device);
  return lastWait[device] = Promise.resolve(lastWait[device]).then(() => waitFor(device, ticket));
}

// Bun could be called back from a native thread, but a terminated Worker would leave that callback dangling.
async function waitFor(device: number, ticket: number): Promise<void> {
  const { wait, waitElsewhere } = library();
  if (waitElsewhere && !wait(device, ticket, 0)) return void await waitElsewhere(device, ticket, -1);
  for (let turn = 0, busyTurns = 0; turn < mostTurns && busyTurns < mostBusyTurns; turn++) {
    const start = performance.now();
    await setImmediate();
    const isBusy = performance.now() - start > longestIdleTurn;
    if (isBusy) busyTurns++;
    if (wait(device, ticket, isBusy ? busyWait : idleWait)) return;
  }
  while (!wait(device, ticket, 0)) await setTimeout(1);
}
