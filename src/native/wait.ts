import { setImmediate, setTimeout } from "node:timers/promises";
import { library } from "./library.ts";

/** How long Bun's thread may block at a time, in microseconds, and how often before it polls by timer. */
const briefWait = 250;
const briefWaits = 8;

/** The last wait on each device. Tickets finish in order, so one waiter at a time is enough. */
const lastWait: Promise<void>[] = [];

/** Resolves once the work queued so far on the device is done, always after a turn of the event loop. */
export function queuedWork(device: number): Promise<void> {
  const ticket = library().ticket(library().context, device);
  return lastWait[device] = Promise.resolve(lastWait[device]).then(() => waitFor(device, ticket));
}

// Bun could be called back from a native thread, but a terminated Worker would leave that callback dangling.
async function waitFor(device: number, ticket: number): Promise<void> {
  const { wait, waitElsewhere } = library();
  if (waitElsewhere && !wait(device, ticket, 0)) return void await waitElsewhere(device, ticket, -1);
  for (let turn = 0; turn < briefWaits; turn++) {
    await setImmediate();
    if (wait(device, ticket, briefWait)) return;
  }
  while (!wait(device, ticket, 0)) await setTimeout(1);
}
