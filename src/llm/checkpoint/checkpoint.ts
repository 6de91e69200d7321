import type { GgufValue } from "../../io/gguf/header.ts";
import type { DecoderConfig } from "../decoder/config.ts";
import type { StoredWeight } from "./stored.ts";

/** How a model's own files say to sample. The temperature is 0 unless they ask for sampling. */
export interface SamplingDefaults {
  readonly temperature: number;
  readonly topK?: number;
  readonly topP?: number;
  readonly minP?: number;
  readonly repetitionPenalty?: number;
}

/** A model on disk, of which all but the weights has been read. It holds nothing that needs freeing. */
export interface Checkpoint {
  /** The folder, or the GGUF file. */
  readonly path: string;
  /** Only a GGUF has it. */
  readonly metadata?: Readonly<Record<string, GgufValue>>;
  readonly config: DecoderConfig;
  readonly sampling: SamplingDefaults;
  /** Any of these ends a reply. */
  readonly endTokens: readonly number[];
  /** By transformers' names. */
  readonly weights: ReadonlyMap<string, StoredWeight>;
  /** What the files call a weight, for errors. */
  storedName(name: string): string;
}
