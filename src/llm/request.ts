// From the arguments of `generate` and `chat` to a checked request.

import { GabbroError } from "../native/error.ts";
import {
  checkInteger,
  checkOptions,
  checkSignal,
  invalidArgument,
  isRecord,
  throwIfAborted,
} from "../tensor/arguments.ts";
import type { Checkpoint } from "./checkpoint/checkpoint.ts";
import type { Decoder } from "./decoder/decoder.ts";
import type { Base } from "./lora/peft.ts";
import type { CallRequest } from "./serving/call.ts";
import { checkSampling, samplingNames, type SamplingOptions } from "./serving/sampling.ts";
import { encodeChat } from "./text/chat.ts";
import { constrain, type Constraint } from "./text/constraint.ts";
import type { JsonSchema, Message, Tool, ToolChoice } from "./text/messages.ts";
import { ReplyReader } from "./text/reply_reader.ts";
import { checkIdList, idsAsNumbers, type Tokenizer } from "./text/tokenizer.ts";

/** Options of `Llm.generate`. */
export interface GenerateOptions extends SamplingOptions {
  /** The most tokens of the reply. Without it, the reply may fill the context. */
  maxTokens?: number;
  /** The reply ends before the first of these strings. */
  stop?: string | readonly string[];
  /** Holds the reply to JSON that fits this JSON Schema. */
  schema?: JsonSchema;
  /** Functions that the model may call. `chat` describes them to it; with `generate`, the prompt must. */
  tools?: readonly Tool[];
  /** Whether it may, must or must not call a tool. `"auto"` unless given. */
  toolChoice?: ToolChoice;
  /** Aborting it fails the reply with the code `"aborted"`. */
  signal?: AbortSignal;
}

/** Options of `Llm.chat`. */
export interface ChatOptions extends GenerateOptions {
  /** More variables for the chat template, such as Qwen3's `enable_thinking`. */
  templateVariables?: Readonly<Record<string, unknown>>;
}

export interface LoadedModel extends Pick<Checkpoint, "sampling" | "endTokens"> {
  readonly decoder: Decoder;
  readonly tokenizer: Tokenizer | undefined;
  readonly context: number;
  readonly base?: Base;
}

export interface Request extends CallRequest {
  readonly signal: AbortSignal | undefined;
  /** Compiles what holds the reply to a schema or to tool calls. */
  readonly constrain?: () => Promise<Constraint | undefined>;
}

export class PromptTooLong extends GabbroError {
  constructor(op: string, tokens: number | string, context: number) {
    super("invalid_argument", `${op}: the prompt has ${tokens} tokens, but the context holds ${context}`);
  }
}

const generateNames = [...samplingNames, "maxTokens", "stop", "schema", "tools", "toolChoice", "signal"] as const;

export function tokenizerOf(op: string, { tokenizer }: LoadedModel): Tokenizer {
  if (tokenizer) return tokenizer;
  throw new GabbroError("unsupported", `${op}: the model has no vocabulary, so it takes and gives token ids only`);
}

export function checkLength(op: string, { context }: LoadedModel, tokens: number): void {
  if (tokens === 0) throw invalidArgument(op, "the prompt is empty, and the model needs a token to go on from");
  if (tokens > context) throw new PromptTooLong(op, tokens, context);
}

/** Tokenising holds the event loop, so a text that is far too long is refused by its beginning alone. */
function checkText(op: string, model: LoadedModel, text: string): void {
  const { context } = model;
  for (let length = Math.max(2 ** 17, 8 * context); 2 * length < text.length; length *= 2) {
    const tokens = tokenizerOf(op, model).encodePrompt(text.slice(0, length)).length;
    // The cut may have split a word into more tokens than it would have.
    if (tokens > context + 256) throw new PromptTooLong(op, `more than ${tokens - 256}`, context);
  }
}

export function checkIds(op: string, model: LoadedModel, given: ArrayLike<number>): number[] {
  checkLength(op, model, checkIdList(op, given).length);
  const ids = idsAsNumbers(op, given), { vocabulary } = model.decoder.config;
  const absent = ids.find((id) => id < 0 || id >= vocabulary);
  if (absent === undefined) return ids;
  throw new GabbroError("index_out_of_range", `${op}: there is no token ${absent} in a vocabulary of ${vocabulary}`);
}

export function generateRequest(
  model: LoadedModel,
  prompt: string | ArrayLike<number>,
  options: GenerateOptions,
): Request {
  const op = "generate";
  checkOptions(op, options, generateNames);
  if (Array.isArray(prompt) && isRecord(prompt[0])) {
    throw invalidArgument(op, "the prompt must be a text or token ids; for a list of messages, call chat");
  }
  if (typeof prompt === "string") checkText(op, model, prompt);
  const ids = typeof prompt === "string" ? tokenizerOf(op, model).encodePrompt(prompt) : prompt;
  return requestFor(op, model, ids, options);
}

export function chatRequest(model: LoadedModel, messages: readonly Message[], options: ChatOptions): Request {
  const op = "chat", { tools, templateVariables } = checkOptions(op, options, [...generateNames, "templateVariables"]);
  const tokenizer = tokenizerOf(op, model), check = (text: string) => checkText(op, model, text);
  const ids = encodeChat(op, tokenizer, messages, { tools, templateVariables, checkText: check });
  return requestFor(op, model, ids, options);
}

function requestFor(
  op: "generate" | "chat",
  model: LoadedModel,
  ids: ArrayLike<number>,
  options: GenerateOptions,
): Request {
  const { maxTokens = Infinity, stop, schema, tools, toolChoice, signal } = options, prompt = checkIds(op, model, ids);
  throwIfAborted(op, checkSignal(op, signal));
  if (maxTokens !== Infinity) checkInteger(op, "maxTokens", maxTokens, 0);
  const isConstrained = [schema, tools, toolChoice].some((option) => option !== undefined);
  const tokenizer = isConstrained || stop !== undefined ? tokenizerOf(op, model) : model.tokenizer;
  // Many a model's files leave out the token that ends a turn. Plain text goes on past it, as in transformers.
  const ofTurns = op === "chat" || isConstrained ? tokenizer?.endTokens ?? [] : [];
  const endTokens = [...new Set([...model.endTokens, ...ofTurns])], vocabularySize = model.decoder.config.vocabulary;
  const rules = { schema, tools, toolChoice, endTokens, vocabularySize };
  return {
    op,
    prompt,
    mostTokens: Math.min(prompt.length + maxTokens, model.context),
    sampling: checkSampling(op, options, model.sampling, vocabularySize),
    endTokens,
    reader: tokenizer && new ReplyReader(op, tokenizer, { stop, tools, toolChoice, continues: op === "generate" }),
    signal,
    constrain: isConstrained && tokenizer ? () => constrain(op, tokenizer, rules) : undefined,
  };
}
