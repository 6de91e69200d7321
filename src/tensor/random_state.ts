// Random numbers are a pure function of the seed, the number of the draw and the element's position.
// So the state is two numbers, and the stream is the same on every device, eager or jitted.

import { checkInteger, checkOptions } from "./arguments.ts";

/** Where the random stream stands. It is plain JSON. */
export interface RandomState {
  /** As given to {@linkcode seed}. */
  readonly seed: number;
  /** How many draws have been made since. */
  readonly draws: number;
}

let state: RandomState = { seed: Math.floor(Math.random() * 2 ** 32), draws: 0 };

/**
 * Restarts the one random stream behind initial weights, shuffling, dropout and `rand`.
 *
 * @example
 * ```ts
 * gb.seed(42);
 * console.log(gb.rand([3])); // the same on every device and in every run
 * ```
 */
export function seed(value: number): void {
  state = { seed: checkInteger("seed", "the seed", value), draws: 0 };
}

/** The state of the random stream, for {@linkcode setRandomState}. */
export function randomState(): RandomState {
  return { ...state };
}

/** Puts the random stream back where {@linkcode randomState} found it. */
export function setRandomState(saved: RandomState): void {
  const op = "setRandomState";
  checkOptions(op, saved, ["seed", "draws"]);
  state = { seed: checkInteger(op, "seed", saved.seed), draws: checkInteger(op, "draws", saved.draws, 0) };
}

/** The generator's 32-bit key, into which the high parts of the seed and of the count are mixed. */
export function drawKey(): number {
  const high = (value: number) => Math.floor(value / 2 ** 32);
  return state.seed ^ Math.imul(high(state.seed), 0x9e3779b9) ^ Math.imul(high(state.draws), 0x85ebca6b);
}

export function nextDraw(): number {
  state = { seed: state.seed, draws: state.draws + 1 };
  return (state.draws - 1) | 0;
}

/** Runs `fn` and then undoes its draws. */
export function withoutDrawing<Result>(fn: () => Result): Result {
  const before = state;
  try {
    return fn();
  } finally {
    state = before;
  }
}
