// Text to ids: added tokens are found, and the rest is normalised, split into words and encoded word by word.

import { AddedTokens } from "./added_tokens.ts";
import { Bpe } from "./bpe.ts";
import { buildSteps, type Steps, wordSteps } from "./steps.ts";
import { type AddedToken, isControl, type Vocabulary } from "./vocabulary.ts";

export class Encoder {
  readonly #steps: Steps;
  readonly #raw: AddedTokens;
  readonly #normalized: AddedTokens;
  readonly #encodeWord: (word: string) => number[];
  readonly #cuts: RegExp | undefined;

  constructor({ tokens, added, normalizer, preTokenizer, model }: Vocabulary) {
    const [find, respelling] = wordSteps(preTokenizer),
      respell = buildSteps({ pre_tokenizer: respelling }).pre_tokenizer!;
    const steps = buildSteps({ normalizer, pre_tokenizer: find, model: "type" in model ? model : null });
    this.#steps = steps;
    // Control tokens are found in the raw text alone, so that normalising a user's text never makes one.
    const isNormalized = (token: AddedToken): boolean => token.normalized === true && !isControl(token);
    const normalize = (token: AddedToken): AddedToken => ({ ...token, content: this.#normalize(token.content) });
    this.#raw = new AddedTokens(added.filter((token) => !isNormalized(token)));
    this.#normalized = new AddedTokens(added.filter(isNormalized).map(normalize));
    const controls = new Set(added.filter(isControl).map(({ id }) => id));
    if ("type" in model) {
      const { tokens_to_ids: ids, unk_token_id: unknown = ids.get(model.unk_token as string) } = steps.model;
      for (const id of controls) ids.delete(tokens[id]);
      this.#encodeWord = (word) => steps.model(respell(word)).flatMap((token) => ids.get(token) ?? unknown ?? []);
    } else {
      const bpe = new Bpe(tokens, controls, model);
      this.#encodeWord = (word) => bpe.encode(respell(word)[0]);
      this.#cuts = bpe.cuts;
    }
  }

  #normalize(text: string): string {
    return this.#steps.normalizer?.(text) ?? text;
  }

  /** No control token is found across one of the `breaks`, which are places in the text. */
  encode(text: string, breaks?: ReadonlySet<number>): number[] {
    const ids: number[] = [], seen = new Map<string, number[]>();
    for (const outer of this.#raw.split(text.toWellFormed(), breaks)) {
      if (typeof outer === "number") {
        ids.push(outer);
        continue;
      }
      for (const inner of this.#normalized.split(this.#normalize(outer.text))) {
        if (typeof inner === "number") {
          ids.push(inner);
          continue;
        }
        // Metaspace asks only whether this is the start of the text.
        const words = this.#steps.pre_tokenizer!(inner.text, { section_index: outer.start + inner.start });
        for (const word of this.#cuts ? words.flatMap((word) => word.split(this.#cuts!)) : words) {
          let known = seen.get(word);
          if (!known) seen.set(word, known = this.#encodeWord(word));
          for (const id of known) ids.push(id);
        }
      }
    }
    return ids;
  }
}
