/**
 * Runs, serves and fine-tunes language models, on the CPU or any Vulkan GPU.
 *
 * @example
 * ```ts ignore
 * import { loadLlm } from "gabbro/llm";
 *
 * using llm = await loadLlm("hf:HuggingFaceTB/SmolLM2-135M-Instruct");
 * for await (const piece of llm.chat([{ role: "user", content: "Hello" }])) process.stdout.write(piece);
 * ```
 *
 * @module
 */

export type { Llm, LlmApplyOptions } from "./llm.ts";
export { loadLlm, type LoadLlmOptions } from "./load.ts";
export type { LoraOptions } from "./lora/adapter.ts";
export type { FineTuneOptions } from "./lora/fine_tune.ts";
export { openAiHandler, type OpenAiHandlerOptions } from "./openai/handler.ts";
export type { Reply, ReplyResult, Usage } from "./reply.ts";
export type { ChatOptions, GenerateOptions } from "./request.ts";
export type { SamplingOptions } from "./serving/sampling.ts";
export { loadTokenizer } from "./text/load.ts";
export type { JsonSchema, Message, Tool, ToolCall, ToolChoice, ToolFunction } from "./text/messages.ts";
export type { DecodeOptions, EncodeOptions, Tokenizer } from "./text/tokenizer.ts";
