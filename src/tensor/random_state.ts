// Random numbers are a pure function of the seed, the number of the draw and the element's position.
// So the state is two numbers, and the stream is the same on every device, eager or jitted.

import type { AsyncLocalStorage } from "node:async_hooks";
import process from "node:process";
import { checkArguments, checkInteger, checkOptions } from "./arguments.ts";

/** Where the random stream stands. It is plain JSON. */
export interface RandomState {
  /** As given to {@linkcode seed}. */
  readonly seed: number;
  /** How many draws have been made since. */
  readonly draws: number;
}

interface Stream {
  state: RandomState;
  hasEnded: boolean;
}

const programStream: Stream = { state: { seed: Math.floor(Math.random() * 2 ** 32), draws: 0 }, hasEnded: false };
/** The streams of tasks that have their own. It is made at first use, since Deno is slow to load its module. */
let taskStreams: AsyncLocalStorage<Stream> | undefined;

function stream(): Stream {
  const own = taskStreams?.getStore();
  return own && !own.hasEnded ? own : programStream;
}

/**
 * Restarts the random stream behind initial weights, shuffling, dropout and `rand`.
 *
 * @example
 * ```ts
 * gb.seed(42);
 * console.log(gb.rand([3])); // the same on every device and in every run
 * ```
 */
export function seed(value: number): void {
  checkArguments("seed", arguments, 1);
  stream().state = { seed: checkInteger("seed", "the seed", value), draws: 0 };
}

/** The state of the random stream, for {@linkcode setRandomState}. */
export function randomState(): RandomState {
  checkArguments("randomState", arguments, 0);
  return { ...stream().state };
}

/** Puts the random stream back where {@linkcode randomState} found it. */
export function setRandomState(saved: RandomState): void {
  checkArguments("setRandomState", arguments, 1);
  stream().state = checkRandomState("setRandomState", saved);
}

export function checkRandomState(op: string, saved: RandomState): RandomState {
  checkOptions(op, saved, ["seed", "draws"]);
  return { seed: checkInteger(op, "seed", saved.seed), draws: checkInteger(op, "draws", saved.draws, 0) };
}

/** The generator's 32-bit key, into which the high parts of the seed and of the count are mixed. */
export function drawKey(): number {
  const { seed, draws } = stream().state;
  const high = (value: number) => Math.floor(value / 2 ** 32);
  return seed ^ Math.imul(high(seed), 0x9e3779b9) ^ Math.imul(high(draws), 0x85ebca6b);
}

export function nextDraw(): number {
  const current = stream(), { seed, draws } = current.state;
  current.state = { seed, draws: draws + 1 };
  return draws | 0;
}

/** Runs `fn` and then undoes its draws. */
export function withoutDrawing<Result>(fn: () => Result): Result {
  const current = stream(), before = current.state;
  try {
    return fn();
  } finally {
    current.state = before;
  }
}

/** How many draws are set aside for a task with a stream of its own. */
const reservedDraws = 2 ** 32;

/**
 * Gives `task`, and all that it calls or awaits, the stream from where it stands. The rest of the program goes on far
 * ahead, so neither depends on the other's timing. If the rest has drawn nothing meanwhile, it then takes over where
 * the task ended, as if there had been one stream all along.
 */
export async function withOwnStream<Result>(task: (position: () => RandomState) => Promise<Result>): Promise<Result> {
  taskStreams ??= new (process.getBuiltinModule("node:async_hooks").AsyncLocalStorage)();
  const outer = stream(), start = outer.state, own = { state: { ...start }, hasEnded: false };
  const ahead = { seed: start.seed, draws: (start.draws + reservedDraws) % 2 ** 52 };
  outer.state = ahead;
  try {
    return await taskStreams.run(own, () => task(() => own.state));
  } finally {
    own.hasEnded = true;
    // A resumed run may end behind the program, which must not draw the same numbers twice.
    const isBehind = own.state.seed === start.seed && own.state.draws < start.draws;
    if (outer.state === ahead) outer.state = isBehind ? { ...start } : own.state;
  }
}
