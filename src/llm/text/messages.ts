// Conversations and tools, in the shapes of OpenAI and of transformers.

import {
  checkBoolean,
  checkChoice,
  checkList,
  checkRecord,
  invalidArgument,
  isRecord,
  shown,
} from "../../tensor/arguments.ts";
import { notJsonSchema } from "./schema/keywords.ts";

/** A JSON Schema. */
export type JsonSchema = object | boolean;

/** A function that the model may call. */
export interface ToolFunction {
  /** What the model calls it. */
  readonly name: string;
  /** Tells the model what it is for. */
  readonly description?: string;
  /** The JSON Schema of its arguments, which are one object. */
  readonly parameters?: object;
  /** Holds its arguments to `parameters` also when the model chooses to call it, and is not forced to. */
  readonly strict?: boolean | null;
}

/** A function that the model may call: alone, or as `{ type: "function", function }`. */
export type Tool = ToolFunction | { readonly type?: string; readonly function: ToolFunction };

/** Whether the model may call a tool, must not, must call some tool, or must call the one named. */
export type ToolChoice = "auto" | "none" | "required" | {
  readonly type?: string;
  readonly function: { readonly name: string };
};

/** A call that the model made. */
export interface ToolCall {
  /** What the message with the result gives as its `tool_call_id`. */
  readonly id: string;
  /** Always `"function"`. */
  readonly type: "function";
  /** Which function, and with what. */
  readonly function: { readonly name: string; readonly arguments: Record<string, unknown> };
}

/** One turn of a conversation. */
export interface Message {
  /** `"system"` (or `"developer"`), `"user"`, `"assistant"` or `"tool"`. */
  readonly role: string;
  /** The text, whole or in parts of the type `"text"`. The assistant's may be left out. */
  readonly content?: string | readonly { readonly type: string; readonly text?: string }[] | null;
  /** The calls that the assistant made. Their arguments are an object, or its JSON. */
  readonly tool_calls?: readonly {
    readonly id?: string;
    readonly type?: string;
    readonly function?: { readonly name: string; readonly arguments?: object | string };
  }[];
  /** In a tool's message, the id of the call that it answers. */
  readonly tool_call_id?: string;
  /** The name of the tool, or of the speaker. */
  readonly name?: string;
  /** What the assistant thought before it answered, for the templates that show it. */
  readonly reasoning_content?: string;
}

/** A message as templates expect it. Fields that Gabbro does not know are kept for the template. */
export interface Turn {
  readonly role: string;
  readonly content: string;
  readonly tool_calls?: readonly object[];
  readonly [field: string]: unknown;
}

const roles = ["system", "developer", "user", "assistant", "tool"];

/** Takes the function out of `{ type: "function", function }`, or takes it as it is. */
function checkFunction(op: string, name: string, value: unknown): Record<string, unknown> & { name: string } {
  const { type = "function", ...outer } = checkRecord(op, name, value);
  checkChoice(op, `${name}.type`, type, ["function"]);
  const inner = checkRecord(op, `${name}.function`, outer.function ?? outer);
  if (typeof inner.name === "string" && inner.name !== "") return { ...inner, name: inner.name };
  throw invalidArgument(op, `${name} must have a function's name, not ${shown(inner.name)}`);
}

/** The value that a text is the JSON of, or else undefined. */
export function parsedJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function checkCall(op: string, name: string, call: unknown): object {
  const { name: called, arguments: given = {} } = checkFunction(op, name, call);
  const values = typeof given === "string" ? parsedJson(given || "{}") : given;
  if (isRecord(values)) {
    return { id: (call as { id?: unknown }).id, type: "function", function: { name: called, arguments: values } };
  }
  throw invalidArgument(op, `the arguments of ${name} must be an object, or the JSON of one, not ${shown(given)}`);
}

function checkContent(op: string, name: string, content: unknown): string {
  if (typeof content === "string") return content;
  if (!Array.isArray(content)) throw invalidArgument(op, `${name} must be a string, not ${shown(content)}`);
  return Array.from(content, (part, at) => {
    const { type, text } = checkRecord(op, `${name}[${at}]`, part);
    checkChoice(op, `${name}[${at}].type`, type, ["text"]);
    if (typeof text === "string") return text;
    throw invalidArgument(op, `${name}[${at}].text must be a string, not ${shown(text)}`);
  }).join("");
}

function checkMessage(op: string, name: string, message: unknown): Turn {
  // Templates ask whether a field is there, so null must not be.
  const fields = Object.entries(checkRecord(op, name, message)).filter(([, value]) => value !== null);
  const { role: given, content, tool_calls = [], ...others } = Object.fromEntries(fields);
  const role = checkChoice(op, `${name}.role`, given, roles);
  for (const [wrong, right] of [["toolCalls", "tool_calls"], ["toolCallId", "tool_call_id"]]) {
    if (wrong in others) throw invalidArgument(op, `${name} has ${wrong}, which templates know as ${right}`);
  }
  const calls = checkList(op, `${name}.tool_calls`, tool_calls as unknown[]);
  return {
    role: role === "developer" ? "system" : role,
    content: checkContent(op, `${name}.content`, content ?? (role === "assistant" ? "" : undefined)),
    ...others,
    tool_calls: calls.length > 0
      ? Array.from(calls, (call, at) => checkCall(op, `${name}.tool_calls[${at}]`, call))
      : undefined,
  };
}

export function checkMessages(op: string, messages: readonly Message[]): Turn[] {
  if (typeof messages === "string") {
    throw invalidArgument(op, `the messages must be a list such as [{ role: "user", content: ${shown(messages)} }]`);
  }
  if (checkList(op, "the messages", messages).length === 0) throw invalidArgument(op, "there are no messages");
  return Array.from(messages, (message, at) => checkMessage(op, `messages[${at}]`, message));
}

export function checkTools(op: string, tools: readonly Tool[] = []): ToolFunction[] {
  const names = new Set<string>();
  return Array.from(checkList(op, "tools", tools), (tool, at) => {
    const checked = checkFunction(op, `tools[${at}]`, tool);
    if (!isRecord(checked.parameters ?? {})) {
      throw invalidArgument(op, `the parameters of tools[${at}] ${notJsonSchema(checked.parameters)}`);
    }
    checkBoolean(op, `the strict of tools[${at}]`, checked.strict ?? false);
    if (names.has(checked.name)) throw invalidArgument(op, `two tools are named ${shown(checked.name)}`);
    names.add(checked.name);
    return checked;
  });
}

/** What a reply may do with tools. */
export interface ToolUse {
  /** The tools that it may call. */
  readonly allowed: readonly ToolFunction[];
  /** It must call one. */
  readonly isForced: boolean;
}

export function checkToolUse(op: string, given?: readonly Tool[], choice: ToolChoice = "auto"): ToolUse {
  const tools = checkTools(op, given);
  if (typeof choice === "string") {
    checkChoice(op, "toolChoice", choice, ["auto", "none", "required"]);
    if (choice === "required" && tools.length === 0) throw invalidArgument(op, "toolChoice needs tools to choose from");
    return { allowed: choice === "none" ? [] : tools, isForced: choice === "required" };
  }
  const { name } = checkFunction(op, "toolChoice", choice), allowed = tools.filter((tool) => tool.name === name);
  if (allowed.length > 0) return { allowed, isForced: true };
  const names = shown(tools.map((tool) => tool.name));
  throw invalidArgument(op, `toolChoice names ${shown(name)}, but the tools are ${names}`);
}
