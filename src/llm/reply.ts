import type { ToolCall } from "./text/messages.ts";

/** The tokens that a call took and gave. */
export interface Usage {
  /** All of the prompt's. */
  readonly promptTokens: number;
  /** Those at the start of the prompt that were in the cache, and were not computed again. */
  readonly cachedTokens: number;
  /** The reply's, without the end token. */
  readonly outputTokens: number;
}

/** A whole reply. */
export interface ReplyResult {
  /** Without any stop string or tool call. It is empty if the model has no vocabulary. */
  readonly text: string;
  /** Without the end token. */
  readonly tokens: number[];
  /** `"length"` if it reached `maxTokens` or the end of the context. */
  readonly finishReason: "stop" | "length";
  /** The calls that the model made, if it was given `tools`. */
  readonly toolCalls: ToolCall[];
  /** How many tokens it took. */
  readonly usage: Usage;
}

/**
 * A reply that is being written, whether or not anything reads it. Iterating gives its text in pieces of whole
 * characters, or an empty piece for each token if the model has no vocabulary. Leaving the loop early ends the reply,
 * and `result` then has what there was.
 */
export interface Reply extends AsyncIterable<string> {
  /** Every error of the call rejects this, and is thrown in the loop too. */
  readonly result: Promise<ReplyResult>;
  /** @internal Resolves once the call's arguments have been checked, to whether they were right. */
  readonly isAccepted: Promise<boolean>;
}

/** The writing end of a reply. */
export class ReplyWriter {
  readonly reply: Reply;
  readonly #pieces: string[] = [];
  readonly #outcome = Promise.withResolvers<ReplyResult>();
  readonly #acceptance = Promise.withResolvers<boolean>();
  #isSettled = false;
  /** What readers that have had every piece wait for. */
  #news: PromiseWithResolvers<void> | undefined;

  /** `onLeave` is called when a reader leaves before the end. */
  constructor(onLeave: () => void) {
    // The error may be meant for the loop, or for no one.
    this.#outcome.promise.catch(() => {});
    this.reply = {
      result: this.#outcome.promise,
      isAccepted: this.#acceptance.promise,
      [Symbol.asyncIterator]: () => this.#reader(onLeave),
    };
  }

  begin(): void {
    this.#acceptance.resolve(true);
  }

  write(piece: string): void {
    this.#pieces.push(piece);
    this.#wake();
  }

  /** Only the first of `resolve` and `reject` counts. */
  resolve(result: Omit<ReplyResult, "text">): void {
    this.#outcome.resolve({ text: this.#pieces.join(""), ...result });
    this.#isSettled = true;
    this.#wake();
  }

  reject(error: unknown): void {
    this.#outcome.reject(error);
    this.#acceptance.resolve(false);
    this.#isSettled = true;
    this.#wake();
  }

  #wake(): void {
    this.#news?.resolve();
    this.#news = undefined;
  }

  /** Not a generator, whose `return` would wait for the next piece. */
  #reader(onLeave: () => void): AsyncIterator<string, undefined> {
    let given = 0;
    return {
      next: async () => {
        while (given === this.#pieces.length && !this.#isSettled) {
          await (this.#news ??= Promise.withResolvers()).promise;
        }
        if (given < this.#pieces.length) return { done: false, value: this.#pieces[given++] };
        await this.#outcome.promise;
        return { done: true, value: undefined };
      },
      return: () => {
        onLeave();
        return Promise.resolve({ done: true, value: undefined });
      },
    };
  }
}
