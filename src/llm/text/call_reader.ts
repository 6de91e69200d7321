// Taking the tool calls out of a reply as it streams.

import { Finder } from "./finder.ts";
import type { ToolCall, ToolFunction } from "./messages.ts";
import type { ToolFormat } from "./tool_formats.ts";

/** Nine letters and digits, which is all that Mistral's templates accept. */
function newCallId(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(9)), (byte) => (byte % 36).toString(36)).join("");
}

/** Passes on the text before the first call. What follows is kept, and read when the reply ends. */
export class CallReader {
  readonly calls: ToolCall[] = [];
  readonly #format: ToolFormat;
  readonly #tools: readonly ToolFunction[];
  readonly #opener: Finder;
  /** While the reply may yet be a bare call: the starts that one may have, less their white space and what has come. */
  #bareStarts: readonly string[];
  #isBare = false;
  #isKeeping = false;
  #kept = "";
  /** White space that is dropped if a call follows it. */
  #space = "";

  constructor(format: ToolFormat, tools: readonly ToolFunction[]) {
    this.#format = format;
    this.#tools = tools;
    this.#opener = new Finder([format.opener]);
    const starts = ['{"type":"function","name"', ...tools.map(({ name }) => `{"name":${JSON.stringify(name)}`)];
    this.#bareStarts = format.mayBeBare ? starts.map((start) => start.replace(/\s/g, "")) : [];
  }

  push(piece: string): string {
    this.#kept += piece;
    if (!this.#isKeeping && this.#bareStarts.length > 0) this.#lookForBare(piece.replace(/\s/g, ""));
    if (this.#isKeeping || this.#bareStarts.length > 0) return "";
    const { clear, found } = this.#opener.push(this.#kept);
    this.#kept = found ?? "";
    this.#isKeeping = found !== undefined;
    return this.#shown(clear);
  }

  #lookForBare(piece: string): void {
    this.#isKeeping = this.#isBare = this.#bareStarts.some((start) => piece.startsWith(start));
    this.#bareStarts = this.#bareStarts.filter((start) => start.startsWith(piece)).map((s) => s.slice(piece.length));
  }

  #shown(text: string): string {
    const words = text.trimEnd(), shown = words && this.#space + words;
    this.#space = words ? text.slice(words.length) : this.#space + text;
    return shown;
  }

  /** The rest of the text. A call that was cut short is dropped, and markup that holds no call is text. */
  end(): string {
    const { opener } = this.#format, text = (this.#isBare ? opener : "") + this.#kept + this.#opener.flush();
    let shown = "", done = 0;
    for (let at = text.indexOf(opener); at >= 0; at = text.indexOf(opener, Math.max(done, at + 1))) {
      const reading = this.#format.read(text, at + opener.length, this.#tools);
      if (reading === "no call") continue;
      shown += this.#shown(text.slice(done, at));
      if (reading === "unfinished") return shown;
      for (const call of reading.calls) this.calls.push({ id: newCallId(), type: "function", function: call });
      done = reading.end;
    }
    shown += this.#shown(text.slice(done === 0 && this.#isBare ? opener.length : done));
    return this.calls.length > 0 ? shown : shown + this.#space;
  }
}
