// Replies in the protocol's form: one JSON object, or a stream of server-sent events.

import type { Reply, ReplyResult } from "../reply.ts";
import { refusalFor } from "./errors.ts";
import type { Endpoint, Job } from "./parameters.ts";

export class Answer {
  readonly #isChat: boolean;
  readonly #heading: object;

  constructor(endpoint: Endpoint, model: string, readonly job: Job, readonly replies: readonly Reply[]) {
    this.#isChat = endpoint === "chat";
    this.#heading = {
      id: `${this.#isChat ? "chatcmpl" : "cmpl"}-${crypto.randomUUID()}`,
      object: !this.#isChat ? "text_completion" : job.isStreamed ? "chat.completion.chunk" : "chat.completion",
      created: Math.floor(Date.now() / 1000),
      model,
    };
  }

  async whole(): Promise<Response> {
    const results = await Promise.all(this.replies.map(({ result }) => result));
    const choices = results.map((result, index) => {
      const { text } = result, calls = this.#toolCalls(result);
      const message = {
        role: "assistant",
        content: calls && text === "" ? null : text,
        refusal: null,
        tool_calls: calls,
      };
      return choice(index, this.#isChat ? { message } : { text }, result);
    });
    return Response.json({ ...this.#heading, choices, usage: this.#usage(results) });
  }

  /** `stop` is called when the client leaves, or a choice fails. */
  streamed(stop: () => void): Response {
    const encoder = new TextEncoder();
    let isOpen = true;
    const body = new ReadableStream<Uint8Array>({
      start: (controller) => {
        const send = (data: string) => isOpen && controller.enqueue(encoder.encode(`data: ${data}\n\n`));
        const close = (last: string) => {
          send(last);
          if (isOpen) controller.close();
          isOpen = false;
          stop();
        };
        this.#write((chunk) => send(JSON.stringify(chunk))).then(
          () => close("[DONE]"),
          (error) => close(JSON.stringify(refusalFor(error).body)),
        );
      },
      cancel() {
        isOpen = false;
        stop();
      },
    });
    return new Response(body, { headers: { "content-type": "text/event-stream", "cache-control": "no-cache" } });
  }

  async #write(send: (chunk: object) => void): Promise<void> {
    const { streamsUsage } = this.job;
    const results = await Promise.all(this.replies.map(async (reply, index) => {
      const sendDelta = (delta: { content?: string; [field: string]: unknown }, result?: ReplyResult) => {
        const choices = [choice(index, this.#isChat ? { delta } : { text: delta.content ?? "" }, result)];
        send({ ...this.#heading, choices, usage: streamsUsage ? null : undefined });
      };
      if (this.#isChat) sendDelta({ role: "assistant", content: "" });
      for await (const content of reply) sendDelta({ content });
      const result = await reply.result;
      this.#toolCalls(result)?.forEach((call, index) => sendDelta({ tool_calls: [{ index, ...call }] }));
      sendDelta({}, result);
      return result;
    }));
    if (streamsUsage) send({ ...this.#heading, choices: [], usage: this.#usage(results) });
  }

  #toolCalls({ toolCalls }: ReplyResult): object[] | undefined {
    if (toolCalls.length === 0) return undefined;
    return toolCalls.slice(0, this.job.mostToolCalls).map((call) => {
      return { ...call, function: { ...call.function, arguments: JSON.stringify(call.function.arguments) } };
    });
  }

  /** A prompt counts once, however many choices it has. */
  #usage(results: readonly ReplyResult[]): object {
    const usages = results.map(({ usage }) => usage),
      firsts = usages.filter((_, i) => i % this.job.choicesPerPrompt === 0);
    const prompt = firsts.reduce((sum, { promptTokens }) => sum + promptTokens, 0);
    const completion = usages.reduce((sum, { outputTokens }) => sum + outputTokens, 0);
    return {
      prompt_tokens: prompt,
      completion_tokens: completion,
      total_tokens: prompt + completion,
      prompt_tokens_details: { cached_tokens: firsts.reduce((sum, { cachedTokens }) => sum + cachedTokens, 0) },
    };
  }
}

/** It is finished if it has a result. */
function choice(index: number, content: object, result?: ReplyResult): object {
  const hasCalls = result?.finishReason === "stop" && result.toolCalls.length > 0;
  return { index, ...content, logprobs: null, finish_reason: hasCalls ? "tool_calls" : result?.finishReason ?? null };
}
