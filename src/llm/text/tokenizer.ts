import {
  checkArguments,
  checkBoolean,
  checkInteger,
  checkOptions,
  invalidArgument,
  shown,
} from "../../tensor/arguments.ts";
import { ChatTemplates } from "./chat_template.ts";
import { Detokenizer, type Spelling, spellingOf } from "./detokenizer.ts";
import { Encoder } from "./encoder.ts";
import { isControl, turnEnds, type Vocabulary } from "./vocabulary.ts";

/** Options of `Tokenizer.encode`. */
export interface EncodeOptions {
  /** Whether to add the tokens that the model wants around a text, such as a start token. True unless given. */
  addSpecialTokens?: boolean;
}

/** Options of `Tokenizer.decode`. */
export interface DecodeOptions {
  /** Whether to leave out special tokens, such as the start token. False unless given. */
  skipSpecialTokens?: boolean;
}

export function checkIdList(op: string, ids: ArrayLike<number | bigint>): ArrayLike<number | bigint> {
  if (!Array.isArray(ids) && !(ArrayBuffer.isView(ids) && "length" in ids)) {
    const advice = "data" in Object(ids) ? "; pass its data()" : "";
    throw invalidArgument(op, `the token ids must be an array, not ${shown(ids)}${advice}`);
  }
  return ids;
}

/** Ids are bigints where they come from an i64 tensor. */
export function idsAsNumbers(op: string, ids: ArrayLike<number | bigint>, least?: number): number[] {
  return Array.from(ids, (id) => checkInteger(op, "each token id", typeof id === "bigint" ? Number(id) : id, least));
}

/** Turns text into a model's token ids, and back. `loadTokenizer` makes one, and an `Llm` has its own. */
export class Tokenizer {
  /** One more than the highest id. A model may have more logits than this. */
  readonly vocabularySize: number;
  /** @internal The ids that end a reply. */
  readonly endTokens: readonly number[];
  /** @internal The ids that are no part of any text. */
  readonly specialTokens: ReadonlySet<number>;
  /** @internal */
  readonly spell: Spelling;
  /** @internal */
  readonly encoder: Encoder;
  /** @internal */
  readonly templates: ChatTemplates;
  readonly #before: readonly number[];
  readonly #after: readonly number[];

  /** @internal */
  constructor(vocabulary: Vocabulary) {
    const { tokens, added, ends } = vocabulary, controls = added.filter(isControl);
    this.vocabularySize = tokens.length;
    const ofTurns = controls.filter(({ content }) => turnEnds.includes(content)).map(({ id }) => id);
    this.endTokens = [...new Set([...ends, ...ofTurns])];
    this.specialTokens = new Set(added.filter(({ special }) => special).map(({ id }) => id));
    this.spell = spellingOf(vocabulary);
    this.encoder = new Encoder(vocabulary);
    this.templates = new ChatTemplates(vocabulary);
    this.#before = vocabulary.before;
    this.#after = vocabulary.after;
  }

  /** The ids of a text. Where the text spells a special token, that is the token, as in transformers. */
  encode(text: string, options: EncodeOptions = {}): number[] {
    const op = "tokenizer.encode";
    checkArguments(op, arguments, 2);
    const { addSpecialTokens = true } = checkOptions(op, options, ["addSpecialTokens"]);
    checkBoolean(op, "addSpecialTokens", addSpecialTokens);
    if (typeof text !== "string") throw invalidArgument(op, `the text must be a string, not ${shown(text)}`);
    const ids = this.encoder.encode(text);
    return addSpecialTokens ? this.#before.concat(ids, this.#after) : ids;
  }

  /** @internal The ids of a text for the model to continue: one start token, and no end token. */
  encodePrompt(text: string): number[] {
    const ids = this.encoder.encode(text);
    return this.#before.every((id, at) => ids[at] === id) ? ids : this.#before.concat(ids);
  }

  /** The text of some ids. An id that has no token, such as one of a model's spare logits, has no text. */
  decode(ids: ArrayLike<number | bigint>, options: DecodeOptions = {}): string {
    const op = "tokenizer.decode";
    checkArguments(op, arguments, 2);
    const { skipSpecialTokens = false } = checkOptions(op, options, ["skipSpecialTokens"]);
    checkBoolean(op, "skipSpecialTokens", skipSpecialTokens);
    const detokenizer = new Detokenizer(this.spell, false);
    let text = "";
    for (const id of idsAsNumbers(op, checkIdList(op, ids), 0)) {
      if (!(skipSpecialTokens && this.specialTokens.has(id))) text += detokenizer.push(id);
    }
    return text + detokenizer.end();
  }
}
