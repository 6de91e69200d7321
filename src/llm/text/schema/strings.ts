// The grammar of JSON strings that have a length, a pattern or a format.

import { shown } from "../../../tensor/arguments.ts";
import { characters, choice, type Grammar, type Range, sequence } from "./grammar.ts";
import { type Schema, SchemaFault, unsupported } from "./keywords.ts";
import { group, ofLength, one, type Term } from "./terms.ts";

const lastCodePoint = 0x10ffff;
const unescaped: readonly Range[] = [[0x20, 0x21], [0x23, 0x5b], [0x5d, lastCodePoint]];
const escaped = [...Array(0x20).keys(), 0x22, 0x5c];

/** One character from the ranges, as JSON.stringify writes it. */
function character(ranges: readonly Range[]): Grammar {
  const escapes = escaped.filter((code) => ranges.some(([low, high]) => low <= code && code <= high));
  return choice([
    ...ranges.flatMap(([low, high]) =>
      unescaped.flatMap(([a, b]) => characters([Math.max(low, a), Math.min(high, b)]))
    ),
    ...escapes.map((code) => JSON.stringify(String.fromCharCode(code)).slice(1, -1)),
  ]);
}

const anyCharacter: Grammar = character([[0, lastCodePoint]]);

const reachesFar = (atom: string): boolean => /\\[pP]|\\u[{dD]|[\ud800-\udfff]/.test(atom);

/** Asks the runtime which characters an atom matches, so that classes and escapes mean just what they do to it. */
function rangesOf(atom: string): Range[] {
  // An atom treats alike all the characters beyond those that it could speak of.
  const last = reachesFar(atom) ? lastCodePoint : /[^\0-~]|\\[sSux]|^\.$/.test(atom) ? 0x10000 : 0x80;
  const pattern = new RegExp(atom, "u"), ranges: [number, number][] = [];
  for (let code = 0; code <= last; code++) {
    if (!pattern.test(String.fromCodePoint(code))) continue;
    if (ranges.at(-1)?.[1] !== code - 1) ranges.push([code, code]);
    ranges.at(-1)![1] = code === last ? lastCodePoint : code;
  }
  return ranges;
}

const anything: Term = { ...one(anyCharacter), least: 0, most: Infinity };

const mostPatternLength = 4096, deepestGroups = 32, mostAtoms = 200, mostFarAtoms = 16;
const atoms = /\[(?:\\[^]|[^\]\\])*\]|\\(?:[pPu]\{[^}]*\}|u\w{4}|x\w\w|c\w|[^])|\./uy;

/** Reads a regular expression that the runtime has already found to be well formed. */
class PatternReader {
  readonly #pattern: string;
  readonly #atoms: Map<string, Grammar>;
  #at = 0;

  constructor(pattern: string, known: Map<string, Grammar>) {
    this.#pattern = pattern;
    this.#atoms = known;
  }

  #take(expression: RegExp): RegExpExecArray | null {
    expression.lastIndex = this.#at;
    const found = expression.exec(this.#pattern);
    this.#at += found?.[0].length ?? 0;
    return found;
  }

  /** The terms of each alternative. Anything may stand where the whole pattern is not anchored. */
  alternatives(depth: number): Term[][] {
    if (depth > deepestGroups) throw unsupported(`a pattern whose groups nest more than ${deepestGroups} deep`);
    const alternatives: Term[][] = [];
    do {
      const terms = depth > 0 || this.#take(/\^/y) ? [] : [anything];
      while (!this.#take(depth > 0 ? /(?=[|)])/y : /(?=\$?(\||$))/y)) terms.push(this.#quantified(this.#atom(depth)));
      alternatives.push(depth > 0 || this.#take(/\$/y) ? terms : [...terms, anything]);
    } while (this.#take(/\|/y));
    return alternatives;
  }

  #atom(depth: number): Term {
    const refused = this.#take(/\(\?(?!:|<\w)<?.|\\[bBk1-9]|[$^]/y);
    if (refused) throw unsupported(`${shown(refused[0])} within the pattern ${shown(this.#pattern)}`);
    if (this.#take(/\((\?:|\?<\w+>)?/y)) {
      const inner = this.alternatives(depth + 1);
      this.#take(/\)/y);
      return group(inner);
    }
    const atom = this.#take(atoms)?.[0];
    if (atom === undefined) return one(sequence(JSON.stringify(this.#take(/[^]/uy)![0]).slice(1, -1)));
    if (!this.#atoms.has(atom)) {
      const known = [...this.#atoms.keys(), atom];
      if (known.length > mostAtoms || known.filter(reachesFar).length > mostFarAtoms) {
        throw unsupported("too many different classes of characters in its patterns");
      }
      this.#atoms.set(atom, character(rangesOf(atom)));
    }
    return one(this.#atoms.get(atom)!);
  }

  #quantified(term: Term): Term {
    const found = this.#take(/(?:([*+?])|\{(\d+)(,?)(\d*)\})\??/y);
    if (!found) return term;
    const [, sign, from, comma, to] = found;
    if (sign) return { ...term, least: sign === "+" ? 1 : 0, most: sign === "?" ? 1 : Infinity };
    return { ...term, least: Number(from), most: comma ? Number(to || Infinity) : Number(from) };
  }
}

const raw = String.raw;
const leapYear = raw`(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)`;
const monthAndDay = raw`((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)`;
const date = raw`([1-9]\d{3}-${monthAndDay}|${leapYear}-02-29)`, clock = raw`([01]\d|2[0-3]):[0-5]\d`;
const time = raw`${clock}:[0-5]\d(\.\d{1,6})?(Z|[+-]${clock})`;
const label = raw`[a-zA-Z\d]([a-zA-Z\d-]{0,30}[a-zA-Z\d])?`, host = raw`(${label}\.){1,5}[a-z]{2,12}`;
const octet = raw`(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`, hex = raw`[\da-f]`;
const inUri = raw`([\w.~!$&'()*+,;=:@/?-]|%[\dA-F]{2})*`, uri = `[a-z]{2,8}://${host}(:[1-9]\\d{0,3})?(/${inUri})?`;
const ipv4 = raw`${octet}(\.${octet}){3}`, ipv6 = `${hex}{1,4}(:${hex}{1,4}){7}`;
const uuid = (version: string): string => `${hex}{8}-${hex}{4}-${version}${hex}{3}-[89ab]${hex}{3}-${hex}{12}`;
const sextet = raw`[A-Za-z\d+/]`, anyText = "[^]*";

/** Each gives the usual ways to write its format, not all of them. */
const formats = new Map(Object.entries({
  date,
  time,
  "date-time": `${date}T${time}`,
  duration: raw`P(\d{1,6}[YMWD]|(\d{1,6}D)?T(\d{1,6}H(\d{1,6}M)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S))`,
  email: raw`[\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@${host}`,
  hostname: host,
  ipv4,
  ipv6,
  uri,
  url: uri,
  uuid: uuid("[1-8]"),
  base64: `(${sextet}{4})*(${sextet}{2}(==|${sextet}=))?`,
  // The rest are pydantic's.
  ipvanyaddress: `(${ipv4}|${ipv6})`,
  ...Object.fromEntries([..."1345678"].map((version) => [`uuid${version}`, uuid(version)])),
  ...Object.fromEntries(["binary", "password", "path", "file-path", "directory-path"].map((name) => [name, anyText])),
}));

function patternOf({ pattern, format }: Schema): string {
  if (pattern === undefined) {
    if (format === undefined) return `^${anyText}$`;
    if (formats.has(format)) return `^${formats.get(format)}$`;
    throw unsupported(`the format ${shown(format)}`);
  }
  if (pattern.length > mostPatternLength) throw unsupported(`a pattern of more than ${mostPatternLength} characters`);
  // People escape punctuation that needs no escape, which the Unicode mode forbids.
  const hexEscape = (sign: string): string => `\\x${sign.charCodeAt(0).toString(16)}`;
  const strict = pattern.replace(/\\([^])/g, (all, sign) => /[ !"#%&',:;<=>@_`~-]/.test(sign) ? hexEscape(sign) : all);
  try {
    new RegExp(strict, "u");
  } catch (error) {
    throw new SchemaFault(`has a faulty pattern: ${(error as Error).message}`);
  }
  return strict;
}

/** Undefined if there are no such strings. `known` keeps the grammars of a pattern's atoms. */
export function stringGrammar(schema: Schema, known: Map<string, Grammar>): Grammar | undefined {
  const { minLength = 0, maxLength = Infinity } = schema;
  if (!known.has("[^]")) known.set("[^]", anyCharacter);
  const alternatives = new PatternReader(patternOf(schema), known).alternatives(0)
    .flatMap((terms) => ofLength(terms, minLength, maxLength) ?? []);
  return alternatives.length > 0 ? sequence('"', choice(alternatives), '"') : undefined;
}
