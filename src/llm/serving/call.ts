// One call of `generate` or `chat`, from its checked request to its end. Nothing here throws to the scheduler, so what
// goes wrong in one call stays in it.

import { type ReplyResult, ReplyWriter } from "../reply.ts";
import type { Constraint } from "../text/constraint.ts";
import type { ReplyReader } from "../text/reply_reader.ts";
import type { Sampling } from "./sampling.ts";

export interface CallRequest {
  readonly op: string;
  readonly prompt: readonly number[];
  /** Of the prompt and the reply together. */
  readonly mostTokens: number;
  readonly sampling: Sampling;
  readonly endTokens: readonly number[];
  /** There is none for a model with no vocabulary. */
  readonly reader: ReplyReader | undefined;
}

export class Call {
  readonly op: string;
  /** The prompt, and then the reply so far. */
  readonly tokens: number[];
  readonly mostTokens: number;
  readonly sampling: Sampling;
  readonly writer: ReplyWriter = new ReplyWriter(() => this.finish("stop"));
  constraint: Constraint | undefined;
  cachedTokens: number | undefined;
  /** The flights that it is in. */
  flights = 0;
  /** How often its work has failed since its last token. */
  failures = 0;
  readonly #request: CallRequest;
  /** Set when it is over. It waits for the last flight, so that whoever has a result finds that work done and freed. */
  #settle: (() => void) | undefined;

  constructor(request: CallRequest) {
    this.#request = request;
    ({ op: this.op, mostTokens: this.mostTokens, sampling: this.sampling } = request);
    this.tokens = [...request.prompt];
  }

  /** Whether the reply has a token. */
  get hasBegun(): boolean {
    return this.tokens.length > this.#request.prompt.length;
  }

  get replyTokens(): number[] {
    return this.tokens.slice(this.#request.prompt.length);
  }

  get isOver(): boolean {
    return this.#settle !== undefined;
  }

  /** The tokens that may come next, if not all. */
  mask(): Int32Array | undefined {
    return this.#guarded(() => this.constraint?.mask());
  }

  accept(token: number): void {
    const { endTokens, reader } = this.#request;
    this.failures = 0;
    this.#guarded(() => {
      if (endTokens.includes(token)) return this.finish("stop");
      this.tokens.push(token);
      this.constraint?.accept(token);
      // With no vocabulary there is never any text, but a loop must still get its turns, or it could not be left.
      const piece = reader?.push(token) ?? "";
      if (piece !== "" || !reader) this.writer.write(piece);
      if (reader?.stopped) this.finish("stop");
      else if (this.tokens.length >= this.mostTokens) this.finish("length");
    });
  }

  finish(finishReason: ReplyResult["finishReason"]): void {
    const { prompt, reader } = this.#request;
    this.#guarded(() => {
      const held = reader?.end();
      if (held) this.writer.write(held);
      const tokens = this.replyTokens;
      const usage = { promptTokens: prompt.length, cachedTokens: this.cachedTokens ?? 0, outputTokens: tokens.length };
      this.#end(() => this.writer.resolve({ tokens, finishReason, toolCalls: reader?.toolCalls ?? [], usage }));
    });
  }

  fail(error: unknown): void {
    if (!this.isOver) this.#end(() => this.writer.reject(error));
  }

  /** Like `fail`, but whoever gave up is not kept waiting for the device. */
  abort(error: unknown): void {
    if (this.isOver) return;
    this.fail(error);
    this.writer.reject(error);
  }

  /** One of its flights has landed. */
  land(): void {
    if (--this.flights === 0) this.#settle?.();
  }

  #end(settle: () => void): void {
    this.#settle = settle;
    if (this.flights === 0) settle();
  }

  /** Does nothing once it is over. */
  #guarded<Result>(work: () => Result): Result | undefined {
    try {
      if (!this.isOver) return work();
    } catch (error) {
      this.fail(error);
    }
  }
}
