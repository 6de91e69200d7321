// Holding a reply to a schema or to a tool call, by saying at each step which tokens may come.

import { GabbroError } from "../../native/error.ts";
import { invalidArgument } from "../../tensor/arguments.ts";
import { checkToolUse, type JsonSchema, type Tool, type ToolChoice } from "./messages.ts";
import { replyAutomaton } from "./reply_grammar.ts";
import type { Automaton, State } from "./schema/automaton.ts";
import { TokenTrie } from "./schema/token_trie.ts";
import type { Tokenizer } from "./tokenizer.ts";
import { callMarkup } from "./tool_formats.ts";

const mostGrammarsKept = 8, mostMasksKept = 128, mostSchemaLength = 2 ** 20;

/** A grammar, and the masks of the states that replies have been in. */
interface Compiled {
  readonly automaton: Automaton;
  readonly masks: Map<State, Int32Array>;
}

/** What the replies of one tokenizer share. It goes when the tokenizer does. */
interface Shared {
  readonly trie: Promise<TokenTrie>;
  /** The special tokens that calls are written with. */
  readonly markup: readonly number[];
  readonly grammars: Map<string, Compiled>;
}

const sharedBy = new WeakMap<Tokenizer, Shared>();

function sharedOf(tokenizer: Tokenizer): Shared {
  const known = sharedBy.get(tokenizer);
  if (known) return known;
  const { specialTokens, spell, vocabularySize } = tokenizer;
  const markup = [...specialTokens].filter((id) => callMarkup.includes(tokenizer.decode([id])));
  const bytesOf = (id: number) => specialTokens.has(id) && !markup.includes(id) ? new Uint8Array() : spell(id, false);
  const shared = { trie: TokenTrie.of(vocabularySize, bytesOf), markup, grammars: new Map() };
  sharedBy.set(tokenizer, shared);
  return shared;
}

/** Looks in a cache that keeps the `most` entries that were used last. */
function cached<Key, Value>(cache: Map<Key, Value>, most: number, key: Key, make: () => Value): Value {
  const value = cache.get(key) ?? make();
  cache.delete(key);
  cache.set(key, value);
  if (cache.size > most) cache.delete(cache.keys().next().value!);
  return value;
}

export interface ConstraintOptions {
  readonly schema?: JsonSchema;
  readonly tools?: readonly Tool[];
  readonly toolChoice?: ToolChoice;
  readonly endTokens: readonly number[];
  /** The number of logits. */
  readonly vocabularySize: number;
}

/** One reply's place in a grammar. It holds nothing that needs freeing. */
export class Constraint {
  readonly #tokenizer: Tokenizer;
  readonly #trie: TokenTrie;
  readonly #compiled: Compiled;
  readonly #options: ConstraintOptions;
  readonly #barred: readonly number[];
  #state: State;

  constructor(
    tokenizer: Tokenizer,
    trie: TokenTrie,
    compiled: Compiled,
    options: ConstraintOptions,
    barred: readonly number[],
  ) {
    this.#tokenizer = tokenizer;
    this.#trie = trie;
    this.#compiled = compiled;
    this.#options = options;
    this.#barred = [...barred, ...options.endTokens];
    this.#state = compiled.automaton.start();
  }

  /** Bit `id % 32` of word `id >> 5` is set if that token may come next. End tokens may once the reply is whole. */
  mask(): Int32Array {
    const { automaton, masks } = this.#compiled, { endTokens, vocabularySize } = this.#options, state = this.#state;
    automaton.renew();
    const allowed = cached(masks, mostMasksKept, state, () => this.#trie.allowed(automaton, state));
    const mask = new Int32Array(Math.ceil(vocabularySize / 32));
    mask.set(allowed.subarray(0, mask.length));
    for (const id of this.#barred) mask[id >> 5] &= ~(1 << id);
    if (state.isComplete) { for (const id of endTokens) mask[id >> 5] |= 1 << id; }
    mask[mask.length - 1] &= -1 >>> -vocabularySize;
    if (mask.some((word) => word !== 0)) return mask;
    throw new GabbroError("unsupported", "the model's vocabulary has no token for what the schema needs next");
  }

  /** Takes the token that was chosen. */
  accept(id: number): void {
    if (this.#options.endTokens.includes(id)) return;
    const { automaton } = this.#compiled;
    automaton.renew();
    for (const byte of this.#tokenizer.spell(id, false)) {
      const next = automaton.after(this.#state, byte);
      if (!next) throw new GabbroError("invalid_state", `the token ${id} was chosen, though the schema forbids it`);
      this.#state = next;
    }
  }
}

function jsonOf(op: string, value: unknown): string {
  let text: string;
  try {
    text = JSON.stringify(value);
  } catch (error) {
    throw invalidArgument(op, `a schema must be plain JSON: ${(error as Error).message.split("\n")[0]}`);
  }
  if (text.length <= mostSchemaLength) return text;
  throw invalidArgument(op, `the schemas have ${text.length} characters; the limit is ${mostSchemaLength}`);
}

/** Undefined if the reply is free. With both a schema and tools that it may call, it is a call or such JSON. */
export async function constrain(
  op: string,
  tokenizer: Tokenizer,
  options: ConstraintOptions,
): Promise<Constraint | undefined> {
  const { schema, tools, toolChoice, endTokens } = options, use = checkToolUse(op, tools, toolChoice);
  if (schema === undefined && !use.isForced && !use.allowed.some(({ strict }) => strict)) return undefined;
  if (endTokens.length === 0) {
    throw new GabbroError("unsupported", `${op}: the model has no end token, so it cannot finish a reply to a schema`);
  }
  const { trie, markup, grammars } = sharedOf(tokenizer);
  const compiled = cached(grammars, mostGrammarsKept, jsonOf(op, [schema, use]), () => {
    return { automaton: replyAutomaton(op, tokenizer, schema, use), masks: new Map() };
  });
  return new Constraint(tokenizer, await trie, compiled, options, use.allowed.length > 0 ? [] : markup);
}
