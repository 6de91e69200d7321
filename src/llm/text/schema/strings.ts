// The grammar of JSON strings that have a length, patterns or a format.

import { shown } from "../../../tensor/arguments.ts";
import { characters, choice, type Grammar, type Range, sequence } from "./grammar.ts";
import { type Schema, unsupported } from "./keywords.ts";
import type { Matches } from "./matches.ts";
import { lastCodePoint } from "./pattern.ts";

const unescaped: readonly Range[] = [[0x20, 0x21], [0x23, 0x5b], [0x5d, lastCodePoint]];
const escaped = [...Array(0x20).keys(), 0x22, 0x5c];

/** One character from the ranges, as JSON.stringify writes it. */
export function jsonCharacter(ranges: readonly Range[]): Grammar {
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

/** Undefined if there are no such strings. `matches` must spell by `jsonCharacter`. */
export function stringGrammar(schema: Schema, matches: Matches): Grammar | undefined {
  const { pattern: patterns = [], format, minLength, maxLength } = schema;
  const usual = format === undefined ? anyText : formats.get(format);
  if (usual === undefined && patterns.length === 0) throw unsupported(`the format ${shown(format)}`);
  const matching = (sources: readonly string[]) => matches.grammarOf(sources, minLength, maxLength);
  // A pattern may ask for a way to write its format that is not one of the usual ones.
  const inside = usual === undefined || usual === anyText
    ? matching(patterns)
    : matching([...patterns, `^${usual}$`]) ?? (patterns.length > 0 ? matching(patterns) : undefined);
  return inside && sequence('"', inside, '"');
}
