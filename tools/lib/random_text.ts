// Varied text, for the tests of tokenizers.

import { seededUniform } from "../../src/testing/case.ts";

const fragments = [
  ...["the", "The", "THE", "hello", "world", "token", "izer", "camelCase", "I'm", "we'LL", "'s", "naïve", "e\u0301"],
  ...["1", "23", "4567", "3.14", "²", "٣", "Ⅷ", "１", "日本語", "한국어", "русский", "हिन्दी", "ไทย", "مرحبا", "ǅ"],
  ...[" ", " ", " ", "  ", "     ", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u0085", "\u2028", "\u3000", "\ufeff"],
  ...[
    ".",
    ",",
    "!?",
    "...",
    "(",
    ")",
    "{",
    '"',
    "\\",
    "/",
    "_",
    "-",
    "<",
    ">",
    "<b>",
    "▁",
    "Ġ",
    "\0",
    "\u007f",
    "\ufffd",
  ],
  ...["🦙", "👩‍👩‍👧", "𝔘", "\u{10ffff}", "<0x41>", "__proto__", "constructor"],
];

/** Texts of words, numbers, white space and signs, from many scripts. */
export function randomTexts(count: number, seed: number): string[] {
  const next = seededUniform(`texts ${seed}`), below = (limit: number): number => Math.floor(next() * limit);
  const text = (): string => Array.from({ length: below(14) }, () => fragments[below(fragments.length)]).join("");
  return Array.from({ length: count }, text);
}
