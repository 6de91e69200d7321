// Rendering a conversation with the model's own template, so that only the template can write a control token.

import { GabbroError } from "../../native/error.ts";
import { checkDepth, invalidArgument, isRecord, shown } from "../../tensor/arguments.ts";
import { AddedTokens } from "./added_tokens.ts";
import { parseTemplate, type Renderer } from "./jinja.ts";
import type { ToolFunction, Turn } from "./messages.ts";
import { isControl, type Vocabulary } from "./vocabulary.ts";

/**
 * Goes through the template inside each control token that a message spells, and then comes out again. Digits survive
 * `tojson` and changes of case, no text holds these by chance, and the lone 1 keeps two marks from overlapping.
 */
const mark = `1${crypto.getRandomValues(new Uint8Array(32)).map((byte) => 2 + byte % 8).join("")}`;

export interface Rendering {
  readonly text: string;
  /** The places in the text across which there is no token of the template's. */
  readonly breaks: ReadonlySet<number>;
}

export interface RenderOptions {
  readonly tools: readonly ToolFunction[];
  /** Whether to end with the opening of the assistant's turn. */
  readonly opensReply: boolean;
  readonly variables?: Readonly<Record<string, unknown>>;
}

/** A model's chat templates. Each is parsed when it is first used, so a faulty one does not stop a model loading. */
export class ChatTemplates {
  readonly #sources: Vocabulary["templates"];
  readonly #namedTokens: Vocabulary["namedTokens"];
  readonly #controls: AddedTokens;
  readonly #parsed = new Map<string, Renderer>();

  constructor({ templates, namedTokens, added }: Pick<Vocabulary, "templates" | "namedTokens" | "added">) {
    this.#sources = templates;
    this.#namedTokens = namedTokens;
    this.#controls = new AddedTokens(added.filter(isControl));
  }

  /** The text of the template for a conversation with tools, or for one without. */
  source(op: string, hasTools: boolean): string {
    const source = (hasTools ? this.#sources.tool_use : undefined) ?? this.#sources.default;
    if (source) return source;
    const names = Object.keys(this.#sources).filter((name) => name !== "default");
    const has = names.length > 0 ? `the chat templates ${shown(names)}, but none named "default"` : "no chat template";
    throw new GabbroError("unsupported", `${op}: the model has ${has}; give it plain text with generate`);
  }

  render(op: string, turns: readonly Turn[], { tools, opensReply, variables }: RenderOptions): Rendering {
    const hasCalls = turns.some((turn) => turn.tool_calls), source = this.source(op, tools.length > 0);
    if (tools.length > 0 && !/\btools\b/.test(source) || hasCalls && !source.includes("tool_calls")) {
      throw new GabbroError("unsupported", `${op}: the model's chat template has no place for tools or their calls`);
    }
    const context = this.#marked(op, {
      documents: null,
      ...variables,
      messages: turns,
      tools: tools.length > 0 ? tools.map((tool) => ({ type: "function", function: tool })) : null,
      add_generation_prompt: opensReply,
    }, 0) as object;
    const render = this.#template(op, source);
    let parts: string[];
    try {
      parts = render({ ...this.#namedTokens, ...context }).split(mark);
    } catch (error) {
      const reason = (error as Error).message.replaceAll(mark, "");
      throw invalidArgument(op, `the model's chat template refuses these messages: ${reason}`);
    }
    let length = 0;
    return { text: parts.join(""), breaks: new Set(parts.map((part) => length += part.length)) };
  }

  #template(op: string, source: string): Renderer {
    try {
      if (!this.#parsed.has(source)) this.#parsed.set(source, parseTemplate(source));
      return this.#parsed.get(source)!;
    } catch (cause) {
      const reason = (cause as Error).message;
      throw new GabbroError("unsupported", `${op}: the model's chat template cannot be read: ${reason}`, { cause });
    }
  }

  /** A copy in which every string is marked, and nothing is undefined. */
  #marked(op: string, value: unknown, depth: number): unknown {
    checkDepth(op, "a message or a tool", depth);
    if (typeof value === "string") return this.#markedText(value);
    if (Array.isArray(value)) return Array.from(value, (item) => this.#marked(op, item ?? null, depth + 1));
    if (value === null || typeof value === "number" || typeof value === "boolean") return value;
    if (!isRecord(value)) throw invalidArgument(op, `messages and tools must be plain JSON, but hold ${shown(value)}`);
    const fields = Object.entries(value).filter(([, item]) => item !== undefined);
    return Object.fromEntries(fields.map(([key, item]) => [this.#markedText(key), this.#marked(op, item, depth + 1)]));
  }

  /** The start of a token at the end of a text is marked too, as the template may trim it and join it to another. */
  #markedText(text: string): string {
    const trimmed = text.trimEnd();
    let marked = "", done = 0;
    for (let at = 0; at < trimmed.length; at++) {
      if (this.#controls.beginsAt(trimmed, at)) marked += text.slice(done, done = at + 1) + mark;
    }
    return marked + text.slice(done);
  }
}
