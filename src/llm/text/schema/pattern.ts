// Regular expressions, read into trees.

import { shown } from "../../../tensor/arguments.ts";
import type { Group, Range, Repeat } from "./grammar.ts";
import { SchemaFault, unsupported } from "./keywords.ts";

/** What a place in a string comes after: nothing, a character of `\w`, or another. */
export type Previous = "start" | "word" | "other";

export interface CharacterSet {
  readonly kind: "set";
  readonly ranges: readonly Range[];
}

export type Pattern =
  | CharacterSet
  | Group<Pattern>
  | Repeat<Pattern>
  | { readonly kind: "before" | "not before"; readonly body: Pattern }
  | { readonly kind: "after"; readonly previous: readonly Previous[] };

export const lastCodePoint = 0x10ffff;

const reachesFar = (atom: string): boolean => /\\[pP]|\\u[{dD]|[\ud800-\udfff]/.test(atom);

/** Asks the runtime which characters an atom matches, so that classes and escapes mean just what they do to it. */
function setOf(atom: string): CharacterSet {
  // An atom treats alike all the characters beyond those that it could speak of.
  const last = reachesFar(atom) ? lastCodePoint : /[^\0-~]|\\[sSux]|^\.$/.test(atom) ? 0x10000 : 0x80;
  const pattern = new RegExp(atom, "u"), ranges: [number, number][] = [];
  for (let code = 0; code <= last; code++) {
    if (!pattern.test(String.fromCodePoint(code))) continue;
    if (ranges.at(-1)?.[1] !== code - 1) ranges.push([code, code]);
    ranges.at(-1)![1] = code === last ? lastCodePoint : code;
  }
  return { kind: "set", ranges };
}

export const anyCharacter: CharacterSet = setOf("[^]");
export const wordCharacter: CharacterSet = setOf("\\w");

function atEdgeOfWord(afterWord: "before" | "not before", otherwise: "before" | "not before"): Pattern {
  const side = (previous: Previous[], kind: typeof afterWord): Pattern => {
    return { kind: "sequence", parts: [{ kind: "after", previous }, { kind, body: wordCharacter }] };
  };
  return { kind: "choice", parts: [side(["word"], afterWord), side(["start", "other"], otherwise)] };
}

const anchors: Readonly<Record<string, Pattern>> = {
  "^": { kind: "after", previous: ["start"] },
  "$": { kind: "not before", body: anyCharacter },
  "\\b": atEdgeOfWord("not before", "before"),
  "\\B": atEdgeOfWord("before", "not before"),
};

const mostLength = 4096, deepestGroups = 32, mostAtoms = 200, mostFarAtoms = 16;
const atoms = /\[(?:\\[^]|[^\]\\])*\]|\\(?:[pPu]\{[^}]*\}|u[dD][89abAB]\w\w\\u\w{4}|u\w{4}|x\w\w|c\w|[^])|\./uy;

/** The same expression, in the form that the Unicode mode wants. */
function wellFormed(given: string): string {
  if (given.length > mostLength) throw unsupported(`a pattern of more than ${mostLength} characters`);
  // People escape punctuation that needs no escape, and write `[\w-.]`. That mode forbids both.
  const source = given.replace(/\\[dsw]-|-(?=\\[dsw])|\\[^]/gi, (found) => {
    const sign = found.at(-1)!;
    return /[ !"#%&',:;<=>@_`~-]/.test(sign) ? `${found.slice(0, -1).replace(/^\\$/, "")}${hexEscape(sign)}` : found;
  });
  try {
    new RegExp(source, "u");
  } catch (error) {
    throw new SchemaFault(`has a faulty pattern: ${(error as Error).message}`);
  }
  return source;
}

const hexEscape = (sign: string): string => `\\x${sign.charCodeAt(0).toString(16)}`;

/** Reads the patterns of one schema, which share the cost of finding what their classes hold. */
export class PatternReader {
  readonly #known = new Map<string, CharacterSet>();
  /** Of the pattern that is being read: its text, the place in it, and the sets that it has. */
  #source = "";
  #at = 0;
  #sets = new Set<CharacterSet>();

  /** The pattern may match anywhere in a string. Its sets of characters are added to `sets`. */
  read(source: string, sets: Set<CharacterSet>): Pattern {
    [this.#source, this.#at, this.#sets] = [wellFormed(source), 0, sets];
    const body = this.#alternatives(0),
      skipped = { kind: "repeat", item: anyCharacter, least: 0, most: Infinity } as const;
    return source.startsWith("^") && body.parts.length === 1 ? body : { kind: "sequence", parts: [skipped, body] };
  }

  #take(expression: RegExp): RegExpExecArray | null {
    expression.lastIndex = this.#at;
    const found = expression.exec(this.#source);
    this.#at += found?.[0].length ?? 0;
    return found;
  }

  #alternatives(depth: number): Group<Pattern> {
    if (depth > deepestGroups) throw unsupported(`a pattern whose groups nest more than ${deepestGroups} deep`);
    const alternatives: Pattern[] = [];
    do {
      const parts: Pattern[] = [];
      while (!this.#take(/(?=[|)]|$)/y)) parts.push(this.#quantified(this.#atom(depth)));
      alternatives.push({ kind: "sequence", parts });
    } while (this.#take(/\|/y));
    return { kind: "choice", parts: alternatives };
  }

  #atom(depth: number): Pattern {
    const anchor = this.#take(/[$^]|\\[bB]/y);
    if (anchor) return anchors[anchor[0]];
    const refused = this.#take(/\(\?(<[=!]|[^:=!<])|\\[k1-9]/y);
    if (refused) throw unsupported(`${shown(refused[0])} within the pattern ${shown(this.#source)}`);
    const opening = this.#take(/\((\?[:=!]|\?<[^>]+>)?/y)?.[0];
    if (opening) {
      const body = this.#alternatives(depth + 1);
      this.#take(/\)/y);
      return opening === "(?=" ? { kind: "before", body } : opening === "(?!" ? { kind: "not before", body } : body;
    }
    const atom = this.#take(atoms)?.[0], set = atom ? this.#classOf(atom) : this.#literal();
    this.#sets.add(set);
    return set;
  }

  #literal(): CharacterSet {
    const code = this.#take(/[^]/uy)![0].codePointAt(0)!;
    return { kind: "set", ranges: [[code, code]] };
  }

  #classOf(atom: string): CharacterSet {
    if (!this.#known.has(atom)) {
      const known = [...this.#known.keys(), atom];
      if (known.length > mostAtoms || known.filter(reachesFar).length > mostFarAtoms) {
        throw unsupported("too many different classes of characters in its patterns");
      }
      this.#known.set(atom, setOf(atom));
    }
    return this.#known.get(atom)!;
  }

  #quantified(item: Pattern): Pattern {
    const found = this.#take(/(?:([*+?])|\{(\d+)(,?)(\d*)\})\??/y);
    if (!found) return item;
    const [, sign, from, comma, to] = found;
    if (sign) return { kind: "repeat", item, least: sign === "+" ? 1 : 0, most: sign === "?" ? 1 : Infinity };
    return { kind: "repeat", item, least: Number(from), most: comma ? Number(to || Infinity) : Number(from) };
  }
}
