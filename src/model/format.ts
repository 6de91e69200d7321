// The model file: what its metadata holds and what its tensors are called. docs/model-file.md describes it.

import type { SampleShape } from "../nn/symbolic.ts";
import type { Dtype, FloatDtype } from "../tensor/dtype.ts";

export const formatVersion = 1;

/** Keys of the metadata. All that begin with `prefix` are the format's own. */
export const keys = {
  prefix: "gabbro.",
  version: "gabbro.format",
  architecture: "gabbro.architecture",
  training: "gabbro.training",
} as const;

/** Weights have their own names, and every other tensor one of these before its name. */
export const folders = { optimizer: "optimizer/", lossScale: "lossScale/", bytes: "bytes/" } as const;

/** JSON, in which an object with one of these as its only key stands for something else. */
export type Encoded = unknown | { $layer: number } | { $op: string } | { $function: string } | { $bytes: string };

/** Values are numbered: the inputs first, then the outputs of each step. */
export interface SavedGraph {
  readonly inputs: readonly { shape: SampleShape; dtype: Dtype; name?: string }[];
  readonly steps: readonly { layer: number; inputs: number | number[]; training?: boolean }[];
  readonly outputs: number | number[];
  readonly inferred: boolean;
}

export interface SavedLayer {
  readonly kind: string;
  readonly options: Encoded;
  readonly dtype: FloatDtype;
  /** Of a model. */
  readonly graph?: SavedGraph;
}

export interface SavedArchitecture {
  /** Each refers only to earlier ones, by position. The last is the model. */
  readonly layers: readonly SavedLayer[];
  /** Layers by the prefix of their weights, and weights by name. */
  readonly frozenLayers: readonly string[];
  readonly frozenWeights: readonly string[];
}

export interface SavedTraining {
  readonly optimizer: {
    readonly name: string;
    readonly options: { readonly groups: readonly { params: readonly string[] }[] };
    /** The rate now; `options.lr` is the one that it started with. */
    readonly lr: number;
  };
  readonly objective: Encoded;
  readonly clipNorm?: number;
  readonly dtype?: FloatDtype;
  readonly epochs: number;
  readonly steps: number;
  readonly splitSeed?: number;
}
