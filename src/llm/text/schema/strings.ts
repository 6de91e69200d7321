// The grammar of JSON strings that have a length, patterns or a format.

import { shown } from "../../../tensor/arguments.ts";
import { characters, choice, type Grammar, lazyRules, type Range, repeat, sequence } from "./grammar.ts";
import { type Schema, unsupported } from "./keywords.ts";
import { Matcher, mayEnd, type Way } from "./matcher.ts";
import { anyCharacter, type CharacterSet, lastCodePoint, PatternReader } from "./pattern.ts";
import type { Budget } from "./stacks.ts";

const unescaped: readonly Range[] = [[0x20, 0x21], [0x23, 0x5b], [0x5d, lastCodePoint]];
const escaped = [...Array(0x20).keys(), 0x22, 0x5c];

/** One character from the ranges, as JSON.stringify writes it. */
function character(given: readonly Range[]): Grammar {
  const ranges: [number, number][] = [];
  for (const [low, high] of given.toSorted(([a], [b]) => a - b)) {
    if (ranges.at(-1)?.[1] === low - 1) ranges.at(-1)![1] = high;
    else ranges.push([low, high]);
  }
  const escapes = escaped.filter((code) => ranges.some(([low, high]) => low <= code && code <= high));
  return choice([
    ...ranges.flatMap(([low, high]) =>
      unescaped.flatMap(([a, b]) => characters([Math.max(low, a), Math.min(high, b)]))
    ),
    ...escapes.map((code) => JSON.stringify(String.fromCharCode(code)).slice(1, -1)),
  ]);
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
  base64url: raw`([\w-]{4})*([\w-]{2,3})?`,
  // The rest are pydantic's.
  ipvanyaddress: `(${ipv4}|${ipv6})`,
  ...Object.fromEntries([..."1345678"].map((version) => [`uuid${version}`, uuid(version)])),
  ...Object.fromEntries(["binary", "password", "path", "file-path", "directory-path"].map((name) => [name, anyText])),
}));

/** Gives a test of whether a goal can be reached from a node, which remembers what each search has shown. */
function reachability<Node>(
  keyOf: (node: Node) => string | number,
  isGoal: (node: Node) => boolean,
  successorsOf: (node: Node) => Node[],
): (start: Node) => boolean {
  const known = new Map<string | number, boolean>();
  return (start) => {
    const reached = new Map([[keyOf(start), { node: start, from: undefined as string | number | undefined }]]);
    for (const [key, { node }] of reached) {
      if (known.get(key) === false) continue;
      if (known.has(key) || isGoal(node)) {
        for (let at: typeof key | undefined = key; at !== undefined; at = reached.get(at)!.from) known.set(at, true);
        return true;
      }
      for (const next of successorsOf(node)) {
        if (!reached.has(keyOf(next))) reached.set(keyOf(next), { node: next, from: key });
      }
    }
    for (const key of reached.keys()) known.set(key, false);
    return false;
  };
}

/** A way to go on, and the length so far, which is counted only as far as it matters. */
type Place = readonly [way: Way, length: number];

/** Makes the grammars of one schema's strings. */
export class Strings {
  readonly #reader = new PatternReader();
  readonly #budget: Budget;
  readonly #grammars = new Map<string, Grammar | undefined>();
  readonly #characters = new Map<string, Grammar>();

  constructor(budget: Budget) {
    this.#budget = budget;
  }

  /** Undefined if there are no such strings. */
  grammarOf({ pattern: patterns = [], format, minLength = 0, maxLength = Infinity }: Schema): Grammar | undefined {
    if (minLength > maxLength) return undefined;
    const usual = format === undefined ? anyText : formats.get(format);
    if (usual === undefined && patterns.length === 0) throw unsupported(`the format ${shown(format)}`);
    const matching = (sources: readonly string[]) => {
      const key = JSON.stringify([sources, minLength, maxLength]);
      if (!this.#grammars.has(key)) this.#grammars.set(key, this.#matching(sources, minLength, maxLength));
      return this.#grammars.get(key);
    };
    // A pattern may ask for a way to write its format that is not one of the usual ones.
    const inside = usual === undefined || usual === anyText
      ? matching(patterns)
      : matching([...patterns, `^${usual}$`]) ?? (patterns.length > 0 ? matching(patterns) : undefined);
    return inside && sequence('"', inside, '"');
  }

  #character(ranges: readonly Range[]): Grammar {
    const key = ranges.join();
    if (!this.#characters.has(key)) this.#characters.set(key, character(ranges));
    return this.#characters.get(key)!;
  }

  /** It has a rule for each place from which a string can still end, so a reply never comes to a dead end. */
  #matching(sources: readonly string[], minLength: number, maxLength: number): Grammar | undefined {
    if (sources.length === 0) return repeat(this.#character(anyCharacter.ranges), minLength, maxLength);
    const sets = new Set<CharacterSet>(), patterns = sources.map((source) => this.#reader.read(source, sets));
    const matcher = new Matcher(patterns, sets, this.#budget),
      mostCounted = maxLength < Infinity ? maxLength : minLength;
    const waysAfter = (way: Way): Way[] => {
      const ways = [...matcher.movesFrom(way).keys()];
      this.#budget.spend(8 * ways.length);
      return ways;
    };
    const canMatch = reachability(({ id }) => id, mayEnd, waysAfter);
    const keyOf = ([way, length]: Place): string => `${way.id} ${length}`;
    const isWhole = ([way, length]: Place): boolean => length >= minLength && mayEnd(way);
    const placesAfter = ([way, length]: Place): Place[] =>
      length < maxLength
        ? waysAfter(way).filter(canMatch).map((next) => [next, Math.min(length + 1, mostCounted)])
        : [];
    const canEnd = reachability(keyOf, isWhole, placesAfter), ruleOf = lazyRules();
    const restFrom = (place: Place): Grammar =>
      ruleOf(keyOf(place), () => {
        const moves = matcher.movesFrom(place[0]);
        const onward = placesAfter(place).filter(canEnd)
          .map((next) => sequence(this.#character(moves.get(next[0])!), restFrom(next)));
        return choice(isWhole(place) ? ["", ...onward] : onward);
      });
    const starts = matcher.starts.map((way): Place => [way, 0]).filter(canEnd);
    return starts.length > 0 ? choice(starts.map(restFrom)) : undefined;
  }
}
