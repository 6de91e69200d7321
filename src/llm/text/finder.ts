// Looking for strings in a text that comes piece by piece, in a time that does not grow with the text.

/** Knuth, Morris and Pratt's matcher for one string. */
class Matcher {
  /** How much of the string the text ends with. */
  length = 0;
  readonly sought: string;
  /** For each length, the longest shorter match that ends in the same place. */
  readonly #fallbacks = [0, 0];

  constructor(sought: string) {
    this.sought = sought;
    for (let at = 1; at < sought.length; at++) this.#fallbacks.push(this.push(sought[at]));
    this.length = 0;
  }

  push(unit: string): number {
    while (this.length > 0 && this.sought[this.length] !== unit) this.length = this.#fallbacks[this.length];
    if (this.sought[this.length] === unit) this.length++;
    return this.length;
  }
}

export interface Finding {
  /** Text that is no part of any of the strings. */
  readonly clear: string;
  /** If one was found: it, and the rest of the piece. */
  readonly found?: string;
}

/** Finds the string that is complete first, and holds back what may be the start of one. */
export class Finder {
  readonly #matchers: readonly Matcher[];
  #held = "";

  constructor(strings: readonly string[]) {
    this.#matchers = strings.toSorted((a, b) => b.length - a.length).map((sought) => new Matcher(sought));
  }

  /** After a find, it starts afresh. */
  push(piece: string): Finding {
    const text = this.#held + piece;
    for (let at = 0; at < piece.length; at++) {
      const complete = this.#matchers.find((matcher) => matcher.push(piece[at]) === matcher.sought.length);
      if (!complete) continue;
      const start = this.flush().length + at + 1 - complete.sought.length;
      return { clear: text.slice(0, start), found: text.slice(start) };
    }
    const start = text.length - this.#matchers.reduce((most, { length }) => Math.max(most, length), 0);
    this.#held = text.slice(start);
    return { clear: text.slice(0, start) };
  }

  /** Gives up what was held back. */
  flush(): string {
    const held = this.#held;
    this.#held = "";
    for (const matcher of this.#matchers) matcher.length = 0;
    return held;
  }
}
