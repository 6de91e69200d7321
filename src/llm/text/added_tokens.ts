// Finding added tokens in a text.

import type { AddedToken } from "./vocabulary.ts";

interface Node {
  readonly next: Map<number, Node>;
  token?: AddedToken;
}

/** A stretch of plain text and where it starts, or the id of an added token. */
export type Section = { readonly text: string; readonly start: number } | number;

const space = /\p{White_Space}/u, wordCharacter = /[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}]/u;

/** A trie of the tokens' texts. */
export class AddedTokens {
  readonly #root: Node = { next: new Map() };

  constructor(tokens: readonly AddedToken[]) {
    for (const token of tokens) {
      let node = this.#root;
      for (let at = 0; at < token.content.length; at++) {
        const unit = token.content.charCodeAt(at);
        if (!node.next.has(unit)) node.next.set(unit, { next: new Map() });
        node = node.next.get(unit)!;
      }
      node.token = token;
    }
  }

  /** The longest token at `start` that has no break inside it. */
  #tokenAt(text: string, start: number, breaks?: ReadonlySet<number>): AddedToken | undefined {
    let found: AddedToken | undefined, node = this.#root.next.get(text.charCodeAt(start));
    for (let end = start + 1; node; node = node.next.get(text.charCodeAt(end++))) {
      found = node.token ?? found;
      if (breaks?.has(end)) break;
    }
    if (!found?.single_word) return found;
    return wordCharacter.test(text.charAt(start - 1) + text.charAt(start + found.content.length)) ? undefined : found;
  }

  /** Whether the text from `start` begins with a token, or ends within one. */
  beginsAt(text: string, start: number): boolean {
    let node: Node | undefined = this.#root;
    for (let at = start; node && !node.token && at < text.length; at++) node = node.next.get(text.charCodeAt(at));
    return node !== undefined;
  }

  /** No token is found across one of the `breaks`, which are places in the text. */
  *split(text: string, breaks?: ReadonlySet<number>): Generator<Section> {
    let start = 0;
    for (let at = 0; at < text.length;) {
      const token = this.#tokenAt(text, at, breaks);
      if (!token) {
        at++;
        continue;
      }
      let end = at;
      while (token.lstrip && end > start && space.test(text[end - 1])) end--;
      if (end > start) yield { text: text.slice(start, end), start };
      yield token.id;
      at += token.content.length;
      while (token.rstrip && space.test(text.charAt(at))) at++;
      start = at;
    }
    if (start < text.length) yield { text: text.slice(start), start };
  }
}
