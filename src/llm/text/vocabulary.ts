// What a tokenizer is made of, whichever kind of file it came from. The steps are written as in tokenizer.json.

/** A normalizer, pre-tokenizer, model, post-processor or decoder of tokenizer.json. */
export interface Step {
  readonly type: string;
  readonly [setting: string]: unknown;
}

/** A token that is looked for in the text before the text is split into words. */
export interface AddedToken {
  readonly id: number;
  readonly content: string;
  /** It steers the model, and is no part of any text. */
  readonly special?: boolean;
  /** It is looked for in the normalised text. */
  readonly normalized?: boolean;
  /** It takes the white space before it, or after it. */
  readonly lstrip?: boolean;
  readonly rstrip?: boolean;
  readonly single_word?: boolean;
}

/** Byte-pair encoding. Pairs merge in the order of `merges`, or else by the `scores` of what they make. */
export interface BpeRules {
  readonly merges?: readonly (string | readonly [string, string])[];
  readonly scores?: readonly number[];
  readonly unknown?: number;
  readonly fusesUnknown?: boolean;
  /** A character that has no token becomes tokens such as `<0xE2>`. */
  readonly fallsBackToBytes?: boolean;
  /** A word that is a token is not built up from its parts. */
  readonly ignoresMerges?: boolean;
}

export interface Vocabulary {
  /** By id. It may have holes. */
  readonly tokens: readonly string[];
  readonly added: readonly AddedToken[];
  readonly normalizer: Step | null;
  readonly preTokenizer: Step | null;
  readonly model: BpeRules | Step;
  readonly decoder: Step | null;
  /** The ids that `addSpecialTokens` puts before and after a text. */
  readonly before: readonly number[];
  readonly after: readonly number[];
  /** The ids that the file says end a reply. */
  readonly ends: readonly number[];
  /** What templates know as `bos_token`, `eos_token` and so on. */
  readonly namedTokens: Readonly<Record<string, string>>;
  /** The chat templates, by name. A lone one is `default`. */
  readonly templates: Readonly<Record<string, string>>;
}

/** Whether a step, or one in its sequence, is of this type. */
export function hasStep(step: Step | null, type: string): boolean {
  const inner = step?.pretokenizers ?? step?.decoders;
  return step?.type === type || Array.isArray(inner) && inner.some((each) => hasStep(each, type));
}

/** Some files do not call their turn markers special, though they are. */
export function isControl({ special, content }: AddedToken): boolean {
  return special === true || /^<[|｜].+[|｜]>$|^<(start|end)_of_turn>$/.test(content);
}

/** Many files name only the end of a document, and leave out the token with which their model ends a turn. */
export const turnEnds: readonly string[] = ["<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>"];
