import type { FilePath, History, LoadOptions, Tensor } from "../../mod.ts";
import { GabbroError } from "../native/error.ts";
import { abortError, checkArguments, checkBoolean, checkOptions } from "../tensor/arguments.ts";
import type { Indices } from "../ops/indexing.ts";
import { withMode } from "../tensor/modes.ts";
import { applyDecoder, logitsOnHost } from "./logits.ts";
import type { LoraOptions } from "./lora/adapter.ts";
import type { FineTuneOptions } from "./lora/fine_tune.ts";
import { LoraSlot } from "./lora/slot.ts";
import { type Reply, ReplyWriter } from "./reply.ts";
import {
  type ChatOptions,
  chatRequest,
  checkIds,
  type GenerateOptions,
  generateRequest,
  type LoadedModel,
  type Request,
  tokenizerOf,
} from "./request.ts";
import type { CacheLayout } from "./serving/cache.ts";
import { Call } from "./serving/call.ts";
import { Passes } from "./serving/passes.ts";
import type { CacheLimits } from "./serving/ranges.ts";
import { Scheduler } from "./serving/scheduler.ts";
import type { Message } from "./text/messages.ts";
import type { Tokenizer } from "./text/tokenizer.ts";

/** Options of `Llm.apply`. */
export interface LlmApplyOptions {
  /** Whether an adapter's dropout applies. False unless given. */
  training?: boolean;
}

/** A language model on a device, from {@linkcode loadLlm}. Its calls may overlap, and are then batched. */
export class Llm implements Disposable {
  /** The name of its file or folder, or of its repository. */
  readonly name: string;
  /** An id from `devices()`. */
  readonly device: string;
  /** The most tokens that a prompt and its reply may have together. */
  readonly context: number;
  /** The most tokens that the cache grows to, for all calls together. */
  readonly cacheTokens: number;
  readonly #model: LoadedModel;
  readonly #scheduler: Scheduler;
  /** Those whose results are not settled. */
  readonly #calls = new Set<Call>();
  readonly #lora: LoraSlot;
  #isDisposed = false;

  /** @internal Use `loadLlm`. */
  constructor(name: string, model: LoadedModel, layout: CacheLayout, limits: CacheLimits) {
    this.name = name;
    this.device = layout.device;
    this.context = model.context;
    this.cacheTokens = limits.most;
    this.#model = model;
    this.#lora = new LoraSlot({
      decoder: model.decoder,
      base: model.base,
      checkLive: (op) => this.#checkLive(op),
      restart: () => this.#scheduler.restart(),
    });
    this.#scheduler = new Scheduler(new Passes(model.decoder, layout), limits, () => this.#lora.revision);
  }

  /** Its tokenizer. For a model with no vocabulary, which takes and gives ids only, asking for it throws. */
  get tokenizer(): Tokenizer {
    return tokenizerOf("tokenizer", this.#model);
  }

  /**
   * Continues a text, or a list of token ids. Like `chat`, it starts at once and never throws: errors reach the reply.
   *
   * @example
   * ```ts ignore
   * const { text } = await llm.generate("The capital of France is", { maxTokens: 8, temperature: 0 }).result;
   * ```
   */
  generate(prompt: string | ArrayLike<number>, options: GenerateOptions = {}): Reply {
    return this.#reply("generate", arguments, () => generateRequest(this.#model, prompt, options));
  }

  /**
   * Writes the assistant's next turn, after putting the messages through the model's chat template.
   *
   * @example
   * ```ts ignore
   * const reply = llm.chat([{ role: "user", content: "Hello" }]);
   * for await (const piece of reply) process.stdout.write(piece);
   * console.log((await reply.result).usage);
   * ```
   */
  chat(messages: readonly Message[], options: ChatOptions = {}): Reply {
    return this.#reply("chat", arguments, () => chatRequest(this.#model, messages, options));
  }

  /** The f32 logits that follow each of the ids: `[ids.length, vocabulary]`, on the CPU. */
  async logits(ids: ArrayLike<number>): Promise<Tensor> {
    const op = "logits";
    checkArguments(op, arguments, 1);
    const checkLive = () => this.#checkLive(op);
    checkLive();
    return await logitsOnHost(this.#model.decoder, checkIds(op, this.#model, ids), checkLive);
  }

  /** From ids `[n, steps]` to logits `[n, steps, vocabulary]`, in ordinary ops: it can be jitted and differentiated. */
  apply(ids: Indices, options: LlmApplyOptions = {}): Tensor {
    const op = "apply";
    checkArguments(op, arguments, 2);
    this.#checkLive(op);
    const { training = false } = checkOptions(op, options, ["training"]);
    return withMode("training", checkBoolean(op, "training", training), () => applyDecoder(op, this.#model, ids));
  }

  /**
   * Adds a LoRA adapter, which changes nothing until it is trained, and returns its f32 parameters by the names that
   * they have in PEFT's files. All other weights are frozen. Replies always use the parameters' current values.
   *
   * @example
   * ```ts ignore
   * const optimizer = gb.adam({ params: llm.addLora({ rank: 16, alpha: 32 }), lr: 2e-4 });
   * optimizer.minimize(() => gb.crossEntropy(llm.apply(ids, { training: true }), nextIds));
   * ```
   */
  addLora(options: LoraOptions = {}): Record<string, Tensor> {
    checkArguments("addLora", arguments, 1);
    return this.#lora.add("addLora", options);
  }

  /** Takes off the adapter, if there is one, and frees its parameters. */
  removeLora(): void {
    checkArguments("removeLora", arguments, 0);
    this.#lora.remove("removeLora");
  }

  /**
   * Trains the adapter to write the assistant's messages, and adds one first if there is none. The history has each
   * epoch's mean `loss` for a token of the assistant's.
   *
   * @example
   * ```ts ignore
   * const conversations = [[{ role: "user", content: "Hello" }, { role: "assistant", content: "Ahoy!" }]];
   * const { loss } = await llm.fineTune(conversations, { epochs: 10, lr: 1e-3 });
   * ```
   */
  async fineTune(conversations: readonly (readonly Message[])[], options: FineTuneOptions = {}): Promise<History> {
    const op = "fineTune";
    checkArguments(op, arguments, 2);
    const text = { tokenizer: tokenizerOf(op, this.#model), context: this.context };
    return await this.#lora.fineTune(op, conversations, text, options);
  }

  /** Writes the adapter as it is at this call into a folder, which it makes if need be, in PEFT's layout. */
  async saveLora(folder: FilePath): Promise<void> {
    checkArguments("saveLora", arguments, 1);
    await this.#lora.save("saveLora", folder);
  }

  /**
   * Reads an adapter in PEFT's layout, from a folder or an `hf:` name, in place of any that the model has. It returns
   * the parameters, as `addLora` does. If it fails, the model stays as it was.
   */
  async loadLora(source: FilePath, options: LoadOptions = {}): Promise<Record<string, Tensor>> {
    checkArguments("loadLora", arguments, 2);
    return await this.#lora.load("loadLora", source, options);
  }

  /** Frees the weights and the cache. Replies that are still being written fail with the code `"disposed"`. */
  dispose(): void {
    checkArguments("dispose", arguments, 0);
    if (this.#isDisposed) return;
    this.#isDisposed = true;
    for (const call of this.#calls) call.fail(disposed(call.op));
    this.#scheduler.dispose();
    this.#model.decoder.dispose();
    this.#lora.release();
  }

  /** Frees it at the end of a `using` block. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  #checkLive(op: string): void {
    if (this.#isDisposed) throw disposed(op);
  }

  #reply(op: string, args: IArguments, makeRequest: () => Request): Reply {
    try {
      checkArguments(op, args, 2);
      this.#checkLive(op);
      const request = makeRequest(), call = new Call(request);
      this.#follow(call, request.signal);
      void this.#start(call, request);
      return call.writer.reply;
    } catch (error) {
      const writer = new ReplyWriter(() => {});
      writer.reject(error);
      return writer.reply;
    }
  }

  /** Until the call is settled, its signal and `dispose` can end it. */
  #follow(call: Call, signal: AbortSignal | undefined): void {
    const abort = () => call.abort(abortError(call.op, signal));
    const forget = () => {
      this.#calls.delete(call);
      signal?.removeEventListener("abort", abort);
    };
    signal?.addEventListener("abort", abort);
    this.#calls.add(call);
    call.writer.reply.result.then(forget, forget);
  }

  async #start(call: Call, request: Request): Promise<void> {
    try {
      if (request.constrain) call.constraint = await request.constrain();
      call.writer.begin();
      if (call.tokens.length >= call.mostTokens) call.finish("length");
      if (!call.isOver) this.#scheduler.add(call);
    } catch (error) {
      call.fail(error);
    }
  }
}

function disposed(op: string): GabbroError {
  return new GabbroError("disposed", `${op}: the language model has been disposed`);
}
