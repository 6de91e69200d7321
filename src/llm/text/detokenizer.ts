// Ids to text, a token at a time.

import { buildSteps } from "./steps.ts";
import { hasStep, type Vocabulary } from "./vocabulary.ts";

/** Byte-level vocabularies write a printable byte as itself, and the others as the characters from U+0100 on. */
const byteOfCharacter = new Map<string, number>();
for (let byte = 0, shifted = 256; byte < 256; byte++) {
  const isPrintable = byte > 32 && byte < 127 || byte > 160 && byte !== 173;
  byteOfCharacter.set(String.fromCharCode(isPrintable ? byte : shifted++), byte);
}

const utf8 = new TextEncoder();

/** Gives the UTF-8 of a token, which may be part of a character. The first of a text may lose a leading space. */
export type Spelling = (id: number, isFirst: boolean) => Uint8Array;

export function spellingOf({ tokens, added, decoder }: Vocabulary): Spelling {
  if (hasStep(decoder, "ByteLevel")) {
    const literal = new Set(added.map(({ id }) => id));
    return (id) => {
      const token = tokens[id] ?? "", bytes = new Uint8Array(token.length);
      for (let at = 0; at < token.length; at++) {
        const byte = byteOfCharacter.get(token[at]);
        if (byte === undefined || literal.has(id)) return utf8.encode(token);
        bytes[at] = byte;
      }
      return bytes;
    };
  }
  const decode = buildSteps({ decoder }).decoder ?? ((pieces: string[]) => pieces.join(" "));
  const hasBytes = hasStep(decoder, "ByteFallback");
  return (id, isFirst) => {
    const token = tokens[id];
    if (token === undefined) return new Uint8Array();
    if (hasBytes && /^<0x[89A-F][\dA-F]>$/i.test(token)) return Uint8Array.of(Number(token.slice(1, -1)));
    // After another token, a decoder does not treat this one as the start of the text.
    return utf8.encode(isFirst ? decode([token]) : decode(["a", token]).slice(1));
  };
}

/** Turns tokens into whole characters as they come. */
export class Detokenizer {
  readonly #utf8 = new TextDecoder("utf-8", { ignoreBOM: true });
  readonly #spell: Spelling;
  #isFirst: boolean;

  /** With `continues`, the tokens follow other text. */
  constructor(spell: Spelling, continues: boolean) {
    this.#spell = spell;
    this.#isFirst = !continues;
  }

  push(id: number): string {
    const bytes = this.#spell(id, this.#isFirst);
    this.#isFirst = false;
    return this.#utf8.decode(bytes, { stream: true });
  }

  /** U+FFFD if the last character is unfinished. */
  end(): string {
    return this.#utf8.decode();
  }
}
