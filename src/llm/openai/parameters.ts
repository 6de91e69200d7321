// From the body of a request to the calls that answer it. A parameter is obeyed, changes nothing, or is refused.

import {
  checkBoolean,
  checkChoice,
  checkInteger,
  checkList,
  checkNumber,
  checkOptions,
  checkRecord,
  invalidArgument,
  isRecord,
  shown,
} from "../../tensor/arguments.ts";
import type { Llm } from "../llm.ts";
import type { Reply } from "../reply.ts";
import type { ChatOptions, GenerateOptions } from "../request.ts";
import type { JsonSchema, Message } from "../text/messages.ts";
import { Refusal, refusalFor } from "./errors.ts";

export type Endpoint = "chat" | "completions";

export interface Job {
  readonly isStreamed: boolean;
  readonly streamsUsage: boolean;
  readonly choicesPerPrompt: number;
  readonly mostToolCalls: number;
  /** Starts a reply for each choice. */
  start(llm: Llm, signal: AbortSignal): Reply[];
}

const op = "request";
const mostChoices = 16;

/** These say who asks, or how to bill or store the answer. */
const withoutEffect = [
  ...["metadata", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "safety_identifier"],
  ...["service_tier", "user"],
];

/** The JSON of the one value of each that asks for nothing. */
const unsupported: ReadonlyMap<string, string> = new Map(Object.entries({
  best_of: "1",
  echo: "false",
  logprobs: "false",
  modalities: '["text"]',
  store: "false",
  suffix: '""',
  top_logprobs: "0",
}));

/** Hands out each field once, so that those which nothing has read can be refused. Null stands for absent. */
class Body {
  readonly #unread: Map<string, unknown>;

  constructor(json: unknown) {
    if (!isRecord(json)) throw new Refusal(400, `the body must be a JSON object, not ${shown(json)}`);
    this.#unread = new Map(Object.entries(json).filter(([, value]) => value !== null));
  }

  optional<Value>(name: string, check: (op: string, name: string, value: unknown) => Value): Value | undefined {
    const value = this.#unread.get(name);
    try {
      return this.#unread.delete(name) ? check(op, name, value) : undefined;
    } catch (error) {
      throw refusalFor(error, name);
    }
  }

  required<Value>(name: string, check: (op: string, name: string, value: unknown) => Value): Value {
    if (this.#unread.has(name)) return this.optional(name, check) as Value;
    throw new Refusal(400, `${op}: ${name} is missing`, { param: name, code: "missing_required_parameter" });
  }

  integer(name: string, least?: number, most?: number): number | undefined {
    return this.optional(name, (...args) => checkInteger(...args, least, most));
  }

  number(name: string, least: number, most?: number): number | undefined {
    return this.optional(name, (...args) => checkNumber(...args, least, most));
  }

  /** For what the call itself checks. */
  unchecked<Value>(name: string): Value | undefined {
    return this.optional(name, (_op, _name, value) => value as Value);
  }

  refuseUnread(): void {
    for (const [param, value] of this.#unread) {
      const neutral = unsupported.get(param);
      if (withoutEffect.includes(param) || shallowJson(value) === neutral) continue;
      const problem = `this server does not support ${shown(param)}${neutral ? ` other than ${neutral}` : ""}`;
      throw new Refusal(400, `${op}: ${problem}`, { param, code: "unsupported_parameter" });
    }
  }
}

/** It stops at the first level, so that no nesting can exhaust the stack. */
function shallowJson(value: unknown): string {
  return JSON.stringify(value, (key, item) => key !== "" && typeof item === "object" ? "…" : item);
}

function checkString(op: string, name: string, value: unknown): string {
  if (typeof value === "string") return value;
  throw invalidArgument(op, `${name} must be a string, not ${shown(value)}`);
}

/** The protocol's seeds have 64 bits. */
function checkSeed(op: string, name: string, value: unknown): number {
  return checkInteger(op, name, Number.isInteger(value) ? value as number % (2 ** 52 - 1) : value);
}

function checkFormat(op: string, name: string, value: unknown): JsonSchema | undefined {
  const { type, json_schema } = checkRecord(op, name, value);
  const kind = checkChoice(op, `${name}.type`, type, ["text", "json_object", "json_schema"]);
  if (kind !== "json_schema") return kind === "json_object" ? { type: "object" } : undefined;
  return checkRecord(op, `${name}.json_schema.schema`, checkRecord(op, `${name}.json_schema`, json_schema).schema);
}

/** A text, a list of ids, or a list of either. */
function checkPrompts(op: string, name: string, value: unknown): (string | number[])[] {
  if (typeof value === "string") return [value];
  const list = checkList(op, `${name}, unless it is a string,`, value as unknown[]);
  return (list.length === 0 || typeof list[0] === "number" ? [list] : list) as (string | number[])[];
}

function checkStreamOptions(op: string, name: string, value: unknown): boolean {
  const options = checkOptions(op, checkRecord(op, name, value), ["include_usage", "include_obfuscation"]);
  return checkBoolean(op, `${name}.include_usage`, options.include_usage ?? false);
}

function sharedOptions(body: Body): GenerateOptions {
  const topK = body.integer("top_k", -1);
  return {
    temperature: body.number("temperature", 0),
    topP: body.number("top_p", 0, 1),
    logitBias: body.optional("logit_bias", checkRecord) as GenerateOptions["logitBias"],
    presencePenalty: body.number("presence_penalty", -2, 2),
    frequencyPenalty: body.number("frequency_penalty", -2, 2),
    // The protocol lacks these three, and other servers have them under these names.
    topK: topK === -1 ? 0 : topK,
    minP: body.number("min_p", 0, 1),
    repetitionPenalty: body.number("repetition_penalty", 0),
    seed: body.optional("seed", checkSeed),
    stop: body.unchecked("stop"),
    schema: body.optional("response_format", checkFormat),
  };
}

type Starter = (llm: Llm, options: GenerateOptions) => Reply;

function chatStarters(body: Body): Starter[] {
  const messages = body.required("messages", (op, name, value) => checkList(op, name, value as Message[]));
  const older = body.integer("max_tokens", 1);
  const own: ChatOptions = {
    maxTokens: body.integer("max_completion_tokens", 1) ?? older,
    tools: body.unchecked("tools"),
    toolChoice: body.unchecked("tool_choice"),
    templateVariables: body.optional("chat_template_kwargs", checkRecord),
  };
  return [(llm, options) => llm.chat(messages, { ...options, ...own })];
}

function completionStarters(body: Body): Starter[] {
  const maxTokens = body.integer("max_tokens", 0) ?? 16;
  return body.required("prompt", checkPrompts).map((prompt) => {
    return (llm, options) => llm.generate(prompt, { ...options, maxTokens });
  });
}

export function jobFor(endpoint: Endpoint, json: unknown): Job {
  const body = new Body(json);
  // There is one model, and clients often cannot be told its name.
  body.optional("model", checkString);
  const starters = endpoint === "chat" ? chatStarters(body) : completionStarters(body);
  const options = sharedOptions(body), choicesPerPrompt = body.integer("n", 1, mostChoices) ?? 1;
  const isStreamed = body.optional("stream", checkBoolean) ?? false;
  const streamsUsage = body.optional("stream_options", checkStreamOptions) ?? false;
  const mostToolCalls = body.optional("parallel_tool_calls", checkBoolean) === false ? 1 : Infinity;
  body.refuseUnread();
  if (starters.length * choicesPerPrompt > mostChoices) {
    const problem = `it asks for ${starters.length * choicesPerPrompt} choices, and may have ${mostChoices}`;
    throw new Refusal(400, `${op}: ${problem}`, { param: "prompt" });
  }
  const seedOf = (choice: number) => options.seed === undefined ? undefined : options.seed + choice;
  const start = (llm: Llm, signal: AbortSignal) =>
    starters.flatMap((starter) =>
      Array.from(
        { length: choicesPerPrompt },
        (_, choice) => starter(llm, { ...options, seed: seedOf(choice), signal }),
      )
    );
  return { isStreamed, streamsUsage, choicesPerPrompt, mostToolCalls, start };
}
