// How the sweep describes an op: once, beside the line of Python that does the same.

import type * as gb from "gabbro";
import type { Tensors } from "../workloads/workload.ts";

/** What one case fixes. Python sees the same names, and `device`. */
export interface Context {
  /** The side of a matrix, from which every input takes its size. */
  readonly n: number;
  readonly dtype: gb.FloatDtype;
  /** For files. It is removed when the sweep ends. */
  readonly folder: string;
}

/** Only the ways out of a tensor give anything but a tensor. */
export type Result = gb.Tensor | ArrayLike<unknown> | number | void;

/** An op that is ready to be called. Python sees a layer's weights as the list `w`. */
export interface Built {
  call(inputs: Tensors): Result | Promise<Result>;
  readonly layer?: gb.AnyLayer;
}

export interface Traits {
  /** Python statements that run once, untimed. */
  readonly setup?: string;
  /** Its values are not PyTorch's to match: it draws its own, say, or gives none. */
  readonly isUnchecked?: boolean;
  /** In 16 bits PyTorch's roundings add up to too much, or its sum overflows. */
  readonly isCheckedOnlyInF32?: boolean;
  /** It is mostly matrix products, which PyTorch has in a 16-bit dtype only on some processors. */
  readonly isProduct?: boolean;
  /** It starts from or ends in JavaScript's values or in a file, so it is neither jitted nor differentiated. */
  readonly isTransfer?: boolean;
  /** The largest `n`, for work that grows faster than its input. */
  readonly limit?: number;
}

export interface Op extends Traits {
  /** Its first word is the public name, such as `linalg.solve`. */
  readonly name: string;
  /** An expression. It and `setup` name the inputs, of which the first is the one that becomes a view. */
  readonly python: string;
  build(inputs: Tensors, context: Context): Built | Promise<Built>;
}

export function op(
  name: string,
  python: string,
  call: (inputs: Tensors, context: Context) => Result | Promise<Result>,
  traits: Traits = {},
): Op {
  return { name, python, build: (_, context) => ({ call: (inputs) => call(inputs, context) }), ...traits };
}

export const snakeCase = (name: string): string => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

/** For ops of several results. Whatever else a call makes is freed here, as Python frees its own. */
export function only<Parts extends object>(parts: Parts, key: keyof Parts): gb.Tensor {
  for (const part of Object.values(parts)) if (part !== parts[key]) part.dispose();
  return parts[key] as gb.Tensor;
}
