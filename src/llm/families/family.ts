import type { Fields } from "../checkpoint/fields.ts";
import type { StoredWeight } from "../checkpoint/stored.ts";
import type { DecoderConfig } from "../decoder/config.ts";

/** What a GGUF file says of its model. */
export interface GgufModel {
  /** The metadata under the architecture's name, without that prefix. */
  readonly settings: Fields;
  /** RoPE's tensors, as lists. */
  readonly tables: Fields;
  /** By transformers' names. */
  readonly weights: ReadonlyMap<string, StoredWeight>;
}

/** How a family's config.json describes a decoder. */
export interface FolderFamily {
  /** transformers' values for the keys that a file leaves out. */
  readonly defaults: Readonly<Record<string, unknown>>;
  fromFolder(config: Fields): DecoderConfig;
}

/** A family that GGUF has an architecture for. */
export interface Family extends FolderFamily {
  /** transformers' names for those of a block's weights that GGUF names differently in this family. */
  readonly ggufNames?: Readonly<Record<string, string>>;
  fromGguf(model: GgufModel): DecoderConfig;
}
