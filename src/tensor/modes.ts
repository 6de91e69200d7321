// Everything ambient that changes what an op does. A mode is set only for a synchronous call, and is put back when
// that returns or throws, so tasks never see each other's.

import type { Source } from "../graph/node.ts";
import type { Trace } from "../graph/trace.ts";
import type { Reference } from "../native/handles.ts";
import type { Exporter } from "../ops/exporter.ts";
import type { FloatDtype } from "./dtype.ts";
import type { BatchShare } from "./share.ts";
import type { Tensor } from "./tensor.ts";

export interface Observer {
  read(x: Tensor): void;
  /** Called before the tensor changes. */
  assign(target: Tensor): void;
  /** The numbers for a random op. `fresh` takes the next from the random stream. */
  draw(fresh: () => Source[]): Source[];
}

export interface Modes {
  /** Where new tensors start. */
  device: string;
  /** What plain numbers become. */
  dtype: FloatDtype;
  /** Whether layers behave as in training. */
  training: boolean;
  /** Under mixed precision, the dtype in which layers take their products. */
  computeDtype: FloatDtype | undefined;
  /** Layers are applied only to make their weights or to learn their shapes: no result will be used. */
  probing: boolean;
  /** Takes the terms that the running layers add to the loss. */
  addedLosses: Tensor[] | undefined;
  /** Whether ops are taped for their gradients. */
  taping: boolean;
  /** Gradient rules may use what the tape kept, although its owner has disposed it. */
  inGradientRule: boolean;
  /** Takes the nodes of ops, which then do not run. */
  trace: Trace | undefined;
  /** Set within a public op, whose own use of other ops is not recorded and ignores masks. */
  insideOp: boolean;
  /** Whether the running layer has read its padding mask. */
  maskUse: "noLayer" | "unread" | "read";
  /** Whether an op in the running layer has given steps without their mask. */
  maskDropped: boolean;
  /** Within a compiled model's loss or metric function: the logits of what a cross-entropy is given. */
  asLogits: ((op: "crossEntropy" | "binaryCrossEntropy", x: Tensor) => Tensor) | undefined;
  /** Told of what ops read, assign and draw, so that a function can be run again as it was. */
  observer: Observer | undefined;
  /** Told of every step of a function that is being exported. */
  exporter: Exporter | undefined;
  /** Set while other ranks of a group hold the rest of the batch. */
  share: BatchShare | undefined;
  /** The tensors made in the innermost scope. Weak, so that a long loop inside one scope is still swept. */
  scope: Pick<Reference<Tensor>, "deref">[] | undefined;
  /** Runs only join their device's queue, whose thread does the work. */
  queued: boolean;
  /** The caller will do nothing but wait for its jitted call, so one of about a millisecond need not be queued. */
  awaited: boolean;
  /** Runs first fill their results and scratch memory with NaN, to expose stale reads. */
  poison: boolean;
}

export const modes: Modes = {
  device: "cpu",
  dtype: "f32",
  training: false,
  computeDtype: undefined,
  probing: false,
  addedLosses: undefined,
  taping: false,
  inGradientRule: false,
  trace: undefined,
  insideOp: false,
  maskUse: "noLayer",
  maskDropped: false,
  asLogits: undefined,
  observer: undefined,
  exporter: undefined,
  share: undefined,
  scope: undefined,
  queued: false,
  awaited: false,
  poison: false,
};

/** Runs `fn` with one mode changed. */
export function withMode<Name extends keyof Modes, Result>(name: Name, value: Modes[Name], fn: () => Result): Result {
  const before = modes[name];
  modes[name] = value;
  try {
    return fn();
  } finally {
    modes[name] = before;
  }
}

/** Runs `fn` with several modes changed. */
export function withModes<Result>(changes: Partial<Modes>, fn: () => Result): Result {
  const current = modes as unknown as Record<string, unknown>, names = Object.keys(changes);
  const before = names.map((name) => current[name]), values = Object.values(changes);
  for (let i = 0; i < names.length; i++) current[names[i]] = values[i];
  try {
    return fn();
  } finally {
    for (let i = 0; i < names.length; i++) current[names[i]] = before[i];
  }
}
