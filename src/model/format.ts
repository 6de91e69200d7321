// The model file: what its metadata holds and what its tensors are called. docs/internals/model-file.md describes it.

import type { SampleShape } from "../nn/symbolic.ts";
import type { Dtype, FloatDtype } from "../tensor/dtype.ts";
import type { RandomState } from "../tensor/random_state.ts";
import type { SavedRanking } from "./ranking.ts";
import type { MonitorState, UnfinishedEpoch } from "./run.ts";
import type { Totals } from "./tally.ts";
import type { LayerFingerprint } from "./verify/layers.ts";
import type { FunctionFingerprint } from "./verify/objective.ts";

export const formatVersion = 1;

/** Keys of the metadata. All that begin with `prefix` are the format's own. */
export const keys = {
  prefix: "gabbro.",
  version: "gabbro.format",
  architecture: "gabbro.architecture",
  training: "gabbro.training",
} as const;

/** Weights have their own names, and every other tensor one of these before its name. */
export const folders = {
  optimizer: "optimizer/",
  lossScale: "lossScale/",
  best: "best/",
  bytes: "bytes/",
  accumulated: "accumulated/",
  averages: "ema/averages/",
  trained: "ema/trained/",
  counters: "counters/",
} as const;

/** JSON, in which an object with one of these as its only key stands for something else. */
export type Encoded = unknown | { $layer: number } | { $op: string } | { $function: string } | { $bytes: string } | {
  $number: string;
};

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
  /** Of a lambda that only calls ops: a `SavedFunction`. */
  readonly recorded?: Encoded;
  /** Of a user's layer: the name of its class, and its plain fields as text. */
  readonly class?: string;
  readonly fields?: Record<string, string>;
  /** Of a layer that runs any code of the user's. */
  readonly fingerprints?: readonly LayerFingerprint[];
}

export interface SavedArchitecture {
  /** The version of Gabbro. Files without it have no `class` and no fingerprints either. */
  readonly writer?: string;
  /** Each refers only to earlier ones, by position. The last is the model. */
  readonly layers: readonly SavedLayer[];
  /** Layers by the prefix of their weights, and weights by name. */
  readonly frozenLayers: readonly string[];
  readonly frozenWeights: readonly string[];
}

export interface SavedOptimizerOptions {
  readonly params?: readonly string[];
  readonly groups: readonly { params: readonly string[] }[];
}

/** NaN and the infinities are null. */
export interface SavedRun {
  readonly epochs: number;
  readonly steps: number;
  readonly logs?: Readonly<Record<string, number | null>>;
  readonly batches?: number;
  readonly random?: RandomState;
  readonly monitors?: readonly (MonitorState & { readonly key: string })[];
  readonly unfinished?: Omit<UnfinishedEpoch, "totals"> & {
    readonly totals: Omit<Totals, "rankings"> & { readonly rankings: readonly SavedRanking[] };
  };
}

export interface SavedTraining extends SavedRun {
  readonly optimizer: {
    readonly name: string;
    /** Weights are listed by name. */
    readonly options: SavedOptimizerOptions;
    /** The rate now; `options.lr` is the one that it started with. */
    readonly lr: number;
  };
  readonly objective: Encoded;
  readonly fingerprints?: readonly FunctionFingerprint[];
  readonly clipNorm?: number;
  readonly dtype?: FloatDtype;
  readonly accumulate?: number;
  /** How many batches the accumulated gradients hold. */
  readonly accumulated?: number;
  readonly ema?: number;
  readonly splitSeed?: number;
}
