// A grammar as a deterministic automaton over bytes, whose states are made only when they are first reached. So a
// schema needs no compiling, and a string of at most 10,000 characters costs what its actual length does.

import { GabbroError } from "../../../native/error.ts";
import type { Grammar } from "./grammar.ts";

/** What is left to match: the rest of `grammar`, of which `done` parts or repeats have matched, and then `next`. */
interface Stack {
  readonly id: number;
  readonly grammar: Grammar;
  readonly done: number;
  readonly next: Stack | undefined;
}

export interface State {
  /** The text so far is a whole document. */
  readonly isComplete: boolean;
  /** Each way to go on: a range of bytes, and what is left after it. */
  readonly moves: readonly { readonly low: number; readonly high: number; readonly next: Stack | undefined }[];
  /** By byte, as far as they are known. Null is for a byte that may not come. */
  readonly successors: (State | null | undefined)[];
}

/** A state takes some 4 KB. */
const mostStatesKept = 2000;
/** For one token. Ordinary schemas take a small part of it, and the limit keeps others from stalling the program. */
const mostWork = 2 ** 22, workOfState = 256;

export class Automaton {
  readonly #grammar: Grammar;
  readonly #grammarIds = new Map<Grammar, number>();
  readonly #stacks = new Map<string, Stack>();
  readonly #states = new Map<string, State>();
  #lastId = 0;
  #work = 0;

  constructor(grammar: Grammar) {
    this.#grammar = grammar;
  }

  start(): State {
    this.renew();
    return this.#state([this.#stack(this.#grammar, 0, undefined)]);
  }

  /** Starts the count of work afresh, and forgets the states if there are many. Those in use stay valid. */
  renew(): void {
    this.#work = 0;
    if (this.#states.size <= mostStatesKept) return;
    for (const { successors } of this.#states.values()) successors.fill(undefined);
    this.#states.clear();
    this.#stacks.clear();
  }

  after(state: State, byte: number): State | null {
    const known = state.successors[byte];
    if (known !== undefined) return known;
    const stacks = new Set<Stack | undefined>();
    for (const { low, high, next } of state.moves) if (low <= byte && byte <= high) stacks.add(next);
    this.#spend(1 + (state.moves.length >> 4));
    return state.successors[byte] = stacks.size > 0 ? this.#state([...stacks]) : null;
  }

  #spend(work: number): void {
    if ((this.#work += work) <= mostWork) return;
    const advice = "anchor its patterns, or make its choices differ sooner";
    throw new GabbroError("unsupported", `the schema can be read in too many ways at once; ${advice}`);
  }

  /** Equal stacks are one object, which is what lets states be found again. */
  #stack(grammar: Grammar, done: number, next: Stack | undefined): Stack {
    this.#spend(8);
    if (!this.#grammarIds.has(grammar)) this.#grammarIds.set(grammar, this.#grammarIds.size);
    const key = `${this.#grammarIds.get(grammar)} ${done} ${next?.id}`;
    let stack = this.#stacks.get(key);
    if (!stack) this.#stacks.set(key, stack = { id: ++this.#lastId, grammar, done, next });
    return stack;
  }

  #state(stacks: readonly (Stack | undefined)[]): State {
    const key = stacks.map((stack) => stack?.id ?? 0).sort().join();
    let state = this.#states.get(key);
    if (!state) this.#states.set(key, state = this.#expand(stacks));
    return state;
  }

  /** Unfolds the stacks until each wants a byte. An empty one has matched. */
  #expand(stacks: readonly (Stack | undefined)[]): State {
    this.#spend(workOfState);
    const reached = new Set(stacks), moves: State["moves"][number][] = [];
    const enter = (grammar: Grammar, next: Stack | undefined): void => {
      if (grammar.kind === "byte") moves.push({ low: grammar.low, high: grammar.high, next });
      else reached.add(this.#stack(grammar, 0, next));
    };
    // A set's iterator goes on to what is added meanwhile.
    for (const stack of reached) {
      if (!stack) continue;
      const { grammar, done, next } = stack;
      switch (grammar.kind) {
        case "byte":
          enter(grammar, next);
          break;
        case "rule":
          enter(grammar.body, next);
          break;
        case "choice":
          for (const part of grammar.parts) enter(part, next);
          break;
        case "sequence":
          if (grammar.parts.length === 0) reached.add(next);
          else {enter(
              grammar.parts[done],
              done + 1 < grammar.parts.length ? this.#stack(grammar, done + 1, next) : next,
            );}
          break;
        case "repeat": {
          const { item, least, most } = grammar;
          if (done >= least) reached.add(next);
          // With no upper limit, counting past the lower one would only make new states.
          if (done < most) enter(item, this.#stack(grammar, Math.min(done + 1, most < Infinity ? most : least), next));
        }
      }
    }
    return { isComplete: reached.has(undefined), moves, successors: new Array(256).fill(undefined) };
  }
}
