// Grammars over the bytes of UTF-8.

/** Grammars and patterns are both built of groups and repeats. */
export interface Group<Part> {
  readonly kind: "sequence" | "choice";
  readonly parts: readonly Part[];
}

export interface Repeat<Part> {
  readonly kind: "repeat";
  readonly item: Part;
  readonly least: number;
  readonly most: number;
}

export type Grammar =
  | { readonly kind: "byte"; readonly low: number; readonly high: number }
  | Group<Grammar>
  | Repeat<Grammar>
  | Rule;

/** Its body is set after it is made, so that it can hold itself. */
export interface Rule {
  readonly kind: "rule";
  body: Grammar;
}

/** Code points, both ends included. */
export type Range = readonly [low: number, high: number];

const utf8 = new TextEncoder();
const byte = (low: number, high: number): Grammar => ({ kind: "byte", low, high });
const singleBytes = Array.from({ length: 256 }, (_, value) => byte(value, value));

/** A string among the parts stands for itself. */
export function sequence(...parts: readonly (Grammar | string)[]): Grammar {
  const bytesOf = (text: string): Grammar[] => Array.from(utf8.encode(text), (value) => singleBytes[value]);
  const all = parts.flatMap((part) => typeof part === "string" ? bytesOf(part) : part);
  return all.length === 1 ? all[0] : { kind: "sequence", parts: all };
}

export function choice(parts: readonly (Grammar | string)[]): Grammar {
  return parts.length === 1 ? sequence(parts[0]) : { kind: "choice", parts: parts.map((part) => sequence(part)) };
}

export function repeat(item: Grammar, least: number = 0, most: number = Infinity): Grammar {
  return least === 1 && most === 1 ? item : { kind: "repeat", item, least, most };
}

export function optional(...parts: readonly (Grammar | string)[]): Grammar {
  return repeat(sequence(...parts), 0, 1);
}

/** Rules that are too many to make in advance. Each has a key, and gets its body when a reply first reaches it. */
export function lazyRules(): (key: string | number, makeBody: () => Grammar) => Grammar {
  const rules = new Map<string | number, Rule>();
  return (key, makeBody) => {
    let body: Grammar | undefined;
    const rule = rules.get(key) ?? {
      kind: "rule",
      get body() {
        return body ??= makeBody();
      },
    };
    rules.set(key, rule);
    return rule;
  };
}

/** UTF-8 changes its length after each of these but U+D7FF and U+DFFF, between which lie the surrogates. */
const edges = [0x7f, 0x7ff, 0xd7ff, 0xdfff, 0xffff];

/** Any one character of a range. The range is cut until each of its bytes varies freely of the others. */
export function characters([low, high]: Range): Grammar[] {
  const cutAfter = (last: number): Grammar[] => [...characters([low, last]), ...characters([last + 1, high])];
  const edge = edges.find((edge) => low <= edge && edge < high);
  if (edge !== undefined) return cutAfter(edge);
  if (low > high || low >= 0xd800 && high <= 0xdfff) return [];
  for (const tail of high > 0x7f ? [0x3f, 0xfff, 0x3ffff] : []) {
    if ((low & ~tail) === (high & ~tail)) break;
    if ((low & tail) !== 0) return cutAfter(low | tail);
    if ((high & tail) !== tail) return cutAfter((high & ~tail) - 1);
  }
  const [from, to] = [low, high].map((code) => utf8.encode(String.fromCodePoint(code)));
  return [sequence(...Array.from(from, (value, at) => byte(value, to[at])))];
}
