// Places in a grammar or a pattern, as what is left to match from there.

import { GabbroError } from "../../../native/error.ts";
import type { Group, Repeat } from "./grammar.ts";

/** The rest of `part`, of which `done` parts or repeats have matched, and then `next`. */
export interface Stack<Part> {
  readonly id: number;
  readonly part: Part;
  readonly done: number;
  readonly next: Stack<Part> | undefined;
}

/** For one token. Ordinary schemas take a small part of it, and the limit keeps others from stalling the program. */
const mostWork = 2 ** 22;

/** Counts the work of matching, and throws at its limit. */
export class Budget {
  #spent = 0;

  spend(work: number): void {
    if ((this.#spent += work) <= mostWork) return;
    const advice = "anchor its patterns, or make its choices differ sooner";
    throw new GabbroError("unsupported", `the schema can be read in too many ways at once; ${advice}`);
  }

  renew(): void {
    this.#spent = 0;
  }
}

/** Equal stacks are one object, which is what lets states be found again. */
export class Stacks<Part> {
  readonly #partIds = new Map<Part, number>();
  readonly #stacks = new Map<string, Stack<Part>>();
  #lastId = 0;

  constructor(readonly budget: Budget) {}

  of(part: Part, done: number, next: Stack<Part> | undefined): Stack<Part> {
    this.budget.spend(8);
    if (!this.#partIds.has(part)) this.#partIds.set(part, this.#partIds.size);
    const key = `${this.#partIds.get(part)} ${done} ${next?.id}`;
    let stack = this.#stacks.get(key);
    if (!stack) this.#stacks.set(key, stack = { id: ++this.#lastId, part, done, next });
    return stack;
  }

  /** Those in use stay valid. */
  forget(): void {
    this.#stacks.clear();
  }

  /** Calls `enter` with each inner part that may come next, and what follows it. Returns whether `part` may end. */
  unfold(
    part: Part & (Group<Part> | Repeat<Part>),
    { done, next }: Stack<Part>,
    enter: (inner: Part, next: Stack<Part> | undefined) => void,
  ): boolean {
    if (part.kind === "repeat") {
      const { item, least, most } = part;
      // With no upper limit, counting past the lower one would only make new states.
      if (done < most) enter(item, this.of(part, Math.min(done + 1, most < Infinity ? most : least), next));
      return done >= least;
    }
    const { kind, parts } = part;
    if (kind === "choice") parts.forEach((inner) => enter(inner, next));
    else if (parts.length === 0) return true;
    else enter(parts[done], done + 1 < parts.length ? this.of(part, done + 1, next) : next);
    return false;
  }
}
