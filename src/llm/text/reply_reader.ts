// A reply's tokens become whole characters, end at a stop string, and give up their tool calls.

import { invalidArgument, shown } from "../../tensor/arguments.ts";
import { CallReader } from "./call_reader.ts";
import { Detokenizer } from "./detokenizer.ts";
import { Finder } from "./finder.ts";
import { checkToolUse, type Tool, type ToolCall, type ToolChoice } from "./messages.ts";
import type { Tokenizer } from "./tokenizer.ts";
import { callMarkup, toolFormatOf } from "./tool_formats.ts";

export interface ReplyReaderOptions {
  readonly stop?: string | readonly string[];
  readonly tools?: readonly Tool[];
  readonly toolChoice?: ToolChoice;
  /** The reply goes on from a text, so a space at its start is its own. */
  readonly continues?: boolean;
}

function checkStops(op: string, stop: unknown): string[] {
  const stops: unknown[] = Array.isArray(stop) ? Array.from(stop) : [stop];
  if (stops.every((each): each is string => typeof each === "string" && each !== "")) return stops;
  throw invalidArgument(op, `stop must be a string or a list of strings, none of them empty, not ${shown(stop)}`);
}

/** The strings that `push` and then `end` return make up the reply's text. Special tokens are no part of it. */
export class ReplyReader {
  /** A stop string has come, so the reply is over. */
  stopped = false;
  readonly #tokenizer: Tokenizer;
  readonly #detokenizer: Detokenizer;
  readonly #stops: readonly string[];
  readonly #finder: Finder;
  readonly #calls: CallReader | undefined;

  constructor(op: string, tokenizer: Tokenizer, options: ReplyReaderOptions = {}) {
    const { stop = [], tools, toolChoice, continues = false } = options;
    const { allowed } = checkToolUse(op, tools, toolChoice);
    this.#tokenizer = tokenizer;
    this.#detokenizer = new Detokenizer(tokenizer.spell, continues);
    this.#stops = checkStops(op, stop);
    this.#finder = new Finder(this.#stops);
    this.#calls = allowed.length > 0 ? new CallReader(toolFormatOf(op, tokenizer), allowed) : undefined;
  }

  /** The calls that the reply made, once it has ended. */
  get toolCalls(): ToolCall[] {
    return this.#calls?.calls ?? [];
  }

  /** Takes the next token, and returns the text that is now certain. */
  push(id: number): string {
    if (this.stopped || this.#isHidden(id)) return "";
    const { clear, found } = this.#finder.push(this.#detokenizer.push(id));
    this.stopped = found !== undefined;
    return this.#calls?.push(clear) ?? clear;
  }

  #isHidden(id: number): boolean {
    if (!this.#tokenizer.specialTokens.has(id)) return false;
    const text = this.#tokenizer.decode([id]);
    return !this.#stops.includes(text) && !(this.#calls && callMarkup.includes(text));
  }

  /** Returns what was held back, but for the bytes of a character that the reply did not finish. */
  end(): string {
    const held = this.#finder.flush();
    return this.#calls ? this.#calls.push(held) + this.#calls.end() : held;
  }
}
