// The ways in which models write tool calls. A model's template shows which is its own.

import { GabbroError } from "../../native/error.ts";
import { isRecord } from "../../tensor/arguments.ts";
import { parsedJson, type ToolCall, type ToolFunction } from "./messages.ts";
import type { Tokenizer } from "./tokenizer.ts";

type Call = ToolCall["function"];

/** Calls and where they end, or else why there are none. */
export type Reading = { readonly calls: readonly Call[]; readonly end: number } | "unfinished" | "no call";

export interface ToolFormat {
  /** What begins a call. */
  readonly opener: string;
  /** A reply that is only a call may leave the opener out. */
  readonly mayBeBare?: boolean;
  /** Reads what follows an opener that ends at `start`. */
  read(text: string, start: number, tools: readonly ToolFunction[]): Reading;
  /** What stands before and after the JSON of one call's arguments. */
  frame(name: string): readonly [before: string, after: string];
}

/** Special tokens that are part of a call. */
export const callMarkup: readonly string[] = [
  "<tool_call>",
  "</tool_call>",
  "<|python_tag|>",
  "[TOOL_CALLS]",
  "[CALL_ID]",
  "[ARGS]",
];

/** Matches a sticky pattern at `start`. */
function matchAt(pattern: RegExp, text: string, start: number): { groups: string[]; end: number } | undefined {
  pattern.lastIndex = start;
  const found = pattern.exec(text);
  return found ? { groups: found.slice(1), end: pattern.lastIndex } : undefined;
}

/** Reads a JSON object or array by its brackets, so that a closing tag within one of its strings ends nothing. */
function readJson(text: string, start: number, toCalls: (value: unknown) => unknown[]): Reading {
  if (!matchAt(/\s*([{[]|$)/y, text, start)) return "no call";
  for (let at = start, depth = 0, isInString = false; at < text.length; at++) {
    const character = text[at];
    if (character === '"') isInString = !isInString;
    else if (isInString) at += character === "\\" ? 1 : 0;
    else if ("{[".includes(character)) depth++;
    else if ("}]".includes(character) && --depth === 0) {
      const calls = toCalls(parsedJson(text.slice(start, at + 1))).map(callOf);
      return calls.length > 0 && calls.every((call) => call !== undefined) ? { calls, end: at + 1 } : "no call";
    }
  }
  return "unfinished";
}

function callOf(value: unknown): Call | undefined {
  if (!isRecord(value) || typeof value.name !== "string") return undefined;
  const given = value.arguments ?? value.parameters ?? {};
  const values = typeof given === "string" ? parsedJson(given) : given;
  return isRecord(values) ? { name: value.name, arguments: values } : undefined;
}

const oneOrMany = (value: unknown): unknown[] => [value].flat();

/** Takes in the closing tag, or as much of it as there is. A call that ends with one was not cut short. */
function closed(text: string, reading: Reading): Reading {
  if (reading === "unfinished" && /\}\s*<\/tool_call>\s*$/.test(text)) return "no call";
  if (typeof reading === "string") return reading;
  return { ...reading, end: matchAt(/\s*(<\/tool_call>|<[/\w]*$)/y, text, reading.end)?.end ?? reading.end };
}

/** Qwen2.5, Qwen3 and Hermes. */
const jsonInTags: ToolFormat = {
  opener: "<tool_call>",
  read: (text, start) => closed(text, readJson(text, start, oneOrMany)),
  frame: (name) => [`<tool_call>\n{"name": ${JSON.stringify(name)}, "arguments": `, "}\n</tool_call>"],
};

const pythonConstants = new Map([["True", true], ["False", false], ["None", null]]);

/** Tags do not quote strings, so the schema must say what is one. */
function parameterValue(text: string, schema: unknown): unknown {
  const members = isRecord(schema) ? [schema, schema.anyOf ?? schema.oneOf].flat().filter(isRecord) : [];
  const types = members.flatMap(({ type }) => type);
  const value = pythonConstants.has(text.trim()) ? pythonConstants.get(text.trim()) : parsedJson(text);
  if (types.includes("string")) return value === null && types.includes("null") ? null : text;
  return value === undefined ? text : value;
}

function readTags(text: string, start: number, tools: readonly ToolFunction[]): Reading {
  const head = matchAt(/\s*<function=([^>\n]+)>/y, text, start);
  if (!head) return matchAt(/\s*(<[\w=.-]*)?$/y, text, start) ? "unfinished" : "no call";
  const [name] = head.groups, entries: [string, unknown][] = [];
  // A forced call has JSON here, so that a schema can hold it.
  if (matchAt(/\s*\{/y, text, head.end)) {
    const reading = readJson(text, head.end, (values) => [{ name, arguments: values ?? "" }]);
    if (typeof reading === "string") return reading;
    return { ...reading, end: matchAt(/\s*<\/function>/y, text, reading.end)?.end ?? text.length };
  }
  const { properties = {} } = (tools.find((tool) => tool.name === name)?.parameters ?? {}) as Record<string, object>;
  for (let at = head.end;;) {
    const end = matchAt(/\s*<\/function>/y, text, at)?.end;
    if (end) return { calls: [{ name, arguments: Object.fromEntries(entries) }], end };
    const tag = matchAt(/\s*<parameter=([^>\n]+)>/y, text, at), close = text.indexOf("</parameter>", at);
    if (!tag || close < 0) return "unfinished";
    const [key] = tag.groups, value = text.slice(tag.end, close).replace(/^\n|\n$/g, "");
    entries.push([key, parameterValue(value, Reflect.get(properties, key))]);
    at = close + "</parameter>".length;
  }
}

/** Qwen3-Coder. */
const tagsInTags: ToolFormat = {
  opener: "<tool_call>",
  read: (text, start, tools) => closed(text, readTags(text, start, tools)),
  frame: (name) => [`<tool_call>\n<function=${name}>\n`, "\n</function>\n</tool_call>"],
};

/** Llama 3.1 and later, which part several calls with semicolons. */
const bareJson: ToolFormat = {
  opener: "<|python_tag|>",
  mayBeBare: true,
  read(text, start) {
    const calls: Call[] = [];
    for (let end = start, at = start;;) {
      const reading = readJson(text, at, oneOrMany);
      if (typeof reading !== "string") calls.push(...reading.calls);
      else if (calls.length === 0) return reading;
      else return { calls, end: reading === "unfinished" ? text.length : end };
      end = reading.end;
      at = matchAt(/\s*;?/y, text, end)!.end;
    }
  },
  frame: (name) => [`{"name": ${JSON.stringify(name)}, "parameters": `, "}"],
};

/** Mistral, up to Nemo. */
const jsonList: ToolFormat = {
  opener: "[TOOL_CALLS]",
  read: (text, start) => readJson(text, start, oneOrMany),
  frame: (name) => [`[TOOL_CALLS][{"name": ${JSON.stringify(name)}, "arguments": `, "}]"],
};

/** Later Mistrals. */
const nameThenJson: ToolFormat = {
  opener: "[TOOL_CALLS]",
  read(text, start) {
    const head = matchAt(/([^[{]+)(?:\[CALL_ID\]\w*)?(?:\[ARGS\])?/y, text, start);
    if (!head) return start === text.length ? "unfinished" : "no call";
    if (matchAt(/\[[A-Z_]*$/y, text, head.end)) return "unfinished";
    return readJson(text, head.end, (values) => [{ name: head.groups[0].trim(), arguments: values ?? "" }]);
  },
  frame: (name) => [`[TOOL_CALLS]${name}[ARGS]`, ""],
};

/** The first whose signs are all in a template is its format. */
const signs: readonly (readonly [ToolFormat, ...RegExp[]])[] = [
  [tagsInTags, /<tool_call>/, /<function=/, /<parameter=/],
  [jsonInTags, /^(?![^]*<tool_calls>)[^]*<tool_call>/, /["']arguments\\?["']: /],
  [nameThenJson, /\[TOOL_CALLS\]/, /\[ARGS\]/],
  [jsonList, /\[TOOL_CALLS\]/],
  [bareJson, /<\|start_header_id\|>/, /"parameters": /],
];

export function toolFormatOf(op: string, tokenizer: Tokenizer): ToolFormat {
  const source = tokenizer.templates.source(op, true);
  const found = signs.find(([, ...patterns]) => patterns.every((pattern) => pattern.test(source)));
  if (found) return found[0];
  const known = "Qwen's, Hermes's, Llama 3's or Mistral's";
  throw new GabbroError("unsupported", `${op}: the model's chat template has no tools in a form such as ${known}`);
}
