import { basename, resolve } from "node:path";
import type { Device, FilePath, FloatDtype, QuantizedFormat } from "../../mod.ts";
import { isHubName } from "../io/errors.ts";
import { parseName } from "../io/hub/name.ts";
import { type LoadOptions, loadOptions } from "../io/source.ts";
import { checkArguments, checkInteger, checkOptions, invalidArgument } from "../tensor/arguments.ts";
import { openCheckpoint } from "./checkpoint/open.ts";
import { loadDecoder } from "./decoder/decoder.ts";
import { Llm } from "./llm.ts";
import { type CacheLayout, cacheLimits, tokensThatFit } from "./serving/cache.ts";
import { mostRunning } from "./serving/scheduler.ts";
import { folderTokenizer, ggufTokenizer } from "./text/load.ts";

/** Options of {@linkcode loadLlm}. */
export interface LoadLlmOptions extends LoadOptions {
  /** The best there is, unless a default device has been set. */
  device?: Device;
  /** The most tokens of a prompt and its reply. Unless given, it is the model's own, or as many as the cache holds. */
  context?: number;
  /** Converts the weights, which otherwise stay as they are stored. The cache is 16-bit unless this is `"f32"`. */
  dtype?: FloatDtype;
  /** Quantises the matrices to this format as they are read. */
  quantize?: QuantizedFormat;
  /**
   * The most tokens that the cache may grow to, for all calls together. Calls that do not fit wait. Unless given, it is
   * 32 contexts, or as many as fit in half of the memory that the weights leave, but never less than a given `context`.
   */
  cacheTokens?: number;
}

/** Keeps the sum of any two positions within an i32. */
const mostTokens = 2 ** 30;

/**
 * Loads a language model from a GGUF file (the first part of a split one), a Hugging Face folder or an `hf:` name.
 *
 * @example
 * ```ts ignore
 * using llm = await loadLlm("hf:HuggingFaceTB/SmolLM2-135M-Instruct");
 * const { text } = await llm.chat([{ role: "user", content: "Hello" }]).result;
 * ```
 */
export async function loadLlm(source: FilePath, options: LoadLlmOptions = {}): Promise<Llm> {
  const op = "loadLlm";
  checkArguments(op, arguments, 2);
  checkOptions(op, options, ["device", "context", "dtype", "quantize", "cacheTokens", ...loadOptions]);
  const { context: givenContext, cacheTokens, ...ofWeights } = options, { dtype, signal, onProgress } = options;
  if (givenContext !== undefined) checkInteger(op, "context", givenContext, 1, mostTokens);
  if (cacheTokens !== undefined && checkInteger(op, "cacheTokens", cacheTokens, 1, mostTokens) < (givenContext ?? 0)) {
    throw invalidArgument(op, `a cache of ${cacheTokens} tokens cannot hold a context of ${givenContext}`);
  }
  const checkpoint = await openCheckpoint(source, { signal, onProgress }), { path, metadata, config } = checkpoint;
  const tokenizer = metadata ? ggufTokenizer(op, path, metadata) : await folderTokenizer(op, path);
  // The decoder keeps its checkpoint, and the lists of a vocabulary are large.
  const decoder = await loadDecoder({ ...checkpoint, metadata: undefined }, ofWeights);

  const { layers, kvHeads: heads, headWidth: width } = config;
  const layout: CacheLayout = { layers, heads, width, dtype: dtype ?? "f16", device: decoder.device };
  const room = cacheTokens ?? Math.max(tokensThatFit(layout, decoder.bytes), givenContext ?? 1);
  const context = givenContext ?? Math.min(config.context, room);
  const limits = cacheLimits(layout, context, cacheTokens ?? Math.min(room, mostRunning * context));
  const name = isHubName(source) ? String(source).replace(/^hf:(\/\/)?/, "") : basename(path, ".gguf");
  const { sampling, endTokens } = checkpoint;
  const base = metadata ? undefined : {
    name: isHubName(source) ? parseName(op, String(source)).repo : resolve(path),
    isNested: checkpoint.weights.values().some(({ name }) => name.includes("language_model.")),
  };
  return new Llm(name, { decoder, tokenizer, context, sampling, endTokens, base }, layout, limits);
}
