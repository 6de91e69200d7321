// A grammar as a deterministic automaton over bytes, whose states are made only when they are first reached. So a
// schema needs no compiling, and a string of at most 10,000 characters costs what its actual length does.

import type { Grammar } from "./grammar.ts";
import { type Budget, type Stack, Stacks } from "./stacks.ts";

/** What is left to match. An empty stack has matched. */
type Rest = Stack<Grammar> | undefined;

export interface State {
  /** The text so far is a whole document. */
  readonly isComplete: boolean;
  /** Each way to go on: a range of bytes, and what is left after it. */
  readonly moves: readonly { readonly low: number; readonly high: number; readonly next: Rest }[];
  /** By byte, as far as they are known. Null is for a byte that may not come. */
  readonly successors: (State | null | undefined)[];
}

/** A state takes some 4 KB. */
const mostStatesKept = 2000;
const workOfState = 256;

export class Automaton {
  readonly #grammar: Grammar;
  readonly #budget: Budget;
  readonly #stacks: Stacks<Grammar>;
  readonly #states = new Map<string, State>();

  /** The grammar's rules may spend from the `budget` too, as they are made. */
  constructor(grammar: Grammar, budget: Budget) {
    this.#budget = budget;
    this.#stacks = new Stacks(budget);
    this.#grammar = grammar;
  }

  start(): State {
    this.renew();
    return this.#state([this.#stacks.of(this.#grammar, 0, undefined)]);
  }

  /** Starts the count of work afresh, and forgets the states if there are many. Those in use stay valid. */
  renew(): void {
    this.#budget.renew();
    if (this.#states.size <= mostStatesKept) return;
    for (const { successors } of this.#states.values()) successors.fill(undefined);
    this.#states.clear();
    this.#stacks.forget();
  }

  after(state: State, byte: number): State | null {
    const known = state.successors[byte];
    if (known !== undefined) return known;
    const stacks = new Set<Rest>();
    for (const { low, high, next } of state.moves) if (low <= byte && byte <= high) stacks.add(next);
    this.#budget.spend(1 + (state.moves.length >> 4));
    return state.successors[byte] = stacks.size > 0 ? this.#state([...stacks]) : null;
  }

  #state(stacks: readonly Rest[]): State {
    const key = stacks.map((stack) => stack?.id ?? 0).sort().join();
    let state = this.#states.get(key);
    if (!state) this.#states.set(key, state = this.#expand(stacks));
    return state;
  }

  /** Unfolds the stacks until each wants a byte. */
  #expand(stacks: readonly Rest[]): State {
    this.#budget.spend(workOfState);
    const reached = new Set(stacks), moves: State["moves"][number][] = [];
    const enter = (grammar: Grammar, next: Rest): void => {
      if (grammar.kind === "byte") moves.push({ low: grammar.low, high: grammar.high, next });
      else reached.add(this.#stacks.of(grammar, 0, next));
    };
    // A set's iterator goes on to what is added meanwhile.
    for (const stack of reached) {
      if (!stack) continue;
      const { part, next } = stack;
      if (part.kind === "byte") enter(part, next);
      else if (part.kind === "rule") enter(part.body, next);
      else if (this.#stacks.unfold(part, stack, enter)) reached.add(next);
    }
    return { isComplete: reached.has(undefined), moves, successors: new Array(256).fill(undefined) };
  }
}
