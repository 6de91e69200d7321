// Conversations to ids.

import { GabbroError } from "../../native/error.ts";
import { checkRecord } from "../../tensor/arguments.ts";
import type { RenderOptions } from "./chat_template.ts";
import { checkMessages, checkTools, type Message, type Tool, type Turn } from "./messages.ts";
import type { Tokenizer } from "./tokenizer.ts";

export interface ConversationOptions {
  readonly tools?: readonly Tool[];
  /** More variables for the template, such as Qwen3's `enable_thinking`. */
  readonly templateVariables?: Readonly<Record<string, unknown>>;
  /** Sees what the template wrote before that is tokenised, and may throw. */
  readonly checkText?: (text: string) => void;
}

type TurnEncoder = (turns: readonly Turn[], opensReply: boolean) => number[];

function turnEncoder(op: string, tokenizer: Tokenizer, options: ConversationOptions): TurnEncoder {
  const { templateVariables: variables = {} } = options;
  checkRecord(op, "templateVariables", variables);
  const settings: Omit<RenderOptions, "opensReply"> = { tools: checkTools(op, options.tools), variables };
  return (turns, opensReply) => {
    // A model that wants a start token has a template that writes it, so none is added.
    const { text, breaks } = tokenizer.templates.render(op, turns, { ...settings, opensReply });
    options.checkText?.(text);
    return tokenizer.encoder.encode(text, breaks);
  };
}

/** The prompt for the assistant's next turn. */
export function encodeChat(
  op: string,
  tokenizer: Tokenizer,
  messages: readonly Message[],
  options: ConversationOptions = {},
): number[] {
  return turnEncoder(op, tokenizer, options)(checkMessages(op, messages), true);
}

/** A whole conversation, and for each id whether the assistant wrote it. The token that ends its turn is its own. */
export function encodeConversation(
  op: string,
  tokenizer: Tokenizer,
  messages: readonly Message[],
  options: ConversationOptions = {},
): { ids: number[]; isAssistant: boolean[] } {
  const turns = checkMessages(op, messages), encode = turnEncoder(op, tokenizer, options);
  const ids = encode(turns, false), isAssistant = ids.map(() => false);
  turns.forEach(({ role }, at) => {
    if (role !== "assistant") return;
    const earlier = turns.slice(0, at),
      answered = at === turns.length - 1 ? ids : encode(turns.slice(0, at + 1), false);
    let prompt = at > 0 ? encode(earlier, true) : undefined;
    // Where the reply does not simply follow its prompt, it starts where it parts from another reply.
    if (!prompt || sharedLength(prompt, answered) < prompt.length) {
      prompt = encode([...earlier, { role, content: "\u{10ffff}" }], false);
    }
    const span = replySpan(tokenizer, answered, sharedLength(prompt, answered), ids);
    if (span) return void isAssistant.fill(true, ...span);
    throw new GabbroError("unsupported", `${op}: cannot tell where the model's chat template puts messages[${at}]`);
  });
  return { ids, isAssistant };
}

function sharedLength(a: readonly number[], b: readonly number[]): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

/** Where in the `whole` conversation lies the reply that `answered` has from `start` on. */
function replySpan(
  { endTokens, specialTokens }: Tokenizer,
  answered: readonly number[],
  start: number,
  whole: readonly number[],
): [start: number, end: number] | undefined {
  const prompt = answered.slice(0, start), added = answered.slice(start), kept = sharedLength(answered, whole);
  const closer = added.find((id) => endTokens.includes(id)) ?? added.findLast((id) => specialTokens.has(id));
  if (closer === undefined) return kept >= start ? [start, kept] : undefined;
  const reply = added.slice(0, added.indexOf(closer) + 1);
  if (kept >= start + reply.length) return [start, start + reply.length];

  // Some templates write a turn differently once others follow: Qwen3 drops its thoughts, and Mistral moves the system
  // message on. The turns are still closed as often, so the reply lies between the same two closers.
  const afterClosers = (
    ids: readonly number[],
  ): number[] => [0, ...ids.flatMap((id, at) => id === closer ? at + 1 : [])];
  const earlier = afterClosers(prompt), [from, end] = afterClosers(whole).slice(earlier.length - 1);
  if (end === undefined) return undefined;
  const turn = whole.slice(from, end), isIntact = sharedLength(reply, turn.slice(-reply.length)) === reply.length;
  return [isIntact ? end - reply.length : from + sharedLength(prompt.slice(earlier.at(-1)), turn), end];
}
