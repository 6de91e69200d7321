// What flows along a graph's edges: a tensor, or a small one whose contents are known without running the model.

import { filled } from "../../graph/dispatch.ts";
import { GabbroError } from "../../native/error.ts";
import { upload } from "../../ops/create.ts";
import { data, type TypedArrays } from "../../ops/read.ts";
import { hostData, type Values } from "../../ops/values.ts";
import { type Dtype, isFloat } from "../../tensor/dtype.ts";
import { type Shape, sizeOf } from "../../tensor/layout.ts";
import { modes } from "../../tensor/modes.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Sequence } from "./sequence.ts";

export type Contents = TypedArrays[Dtype];

/** A constant, a shape, or the result of arithmetic on those. It holds no native memory. */
export class Known {
  /** `isConstant` if it does not even depend on the shapes of the inputs. */
  constructor(
    readonly shape: Shape,
    readonly dtype: Dtype,
    readonly contents: Contents,
    readonly isConstant: boolean = false,
  ) {}

  static of(values: Values, dtype: Dtype, isConstant = false): Known {
    const { shape, bytes } = hostData("run", values, dtype);
    return new Known(shape, dtype, bytes as Contents, isConstant);
  }

  /** An i64 list. */
  static sizes(sizes: readonly number[]): Known {
    const contents = new BigInt64Array(sizes.length);
    for (let i = 0; i < sizes.length; i++) contents[i] = BigInt(sizes[i]);
    return new Known([sizes.length], "i64", contents);
  }

  static read(x: Tensor, isConstant: boolean): Known {
    return new Known(x.shape, x.dtype, data(x), isConstant);
  }

  get size(): number {
    return sizeOf(this.shape);
  }

  /** In a trace, one number at every position takes no memory and becomes a constant of the kernels that use it. */
  asNumber(device: string): Tensor | undefined {
    const first = this.contents[0];
    if (!modes.trace || (typeof first === "bigint" && !Number.isSafeInteger(Number(first)))) return undefined;
    for (const each of this.contents) if (!Object.is(each, first)) return undefined;
    return filled("run", this.shape, Number(first ?? 0), this.dtype, device);
  }

  upload(device: string): Tensor {
    const { shape, dtype, contents } = this;
    return upload("run", { shape: [...shape], bytes: contents, stored: isFloat(dtype) ? "f32" : dtype, dtype }, device);
  }
}

export type Value = Tensor | Known | Sequence;

/** An operator has to look at contents that a trace does not have. `run` answers by running that node on its own. */
export class NeedsContents extends GabbroError {
  constructor(message = "it depends on the contents of a tensor, which jit cannot see") {
    super("tracing", message);
  }
}

/** For an operator that is about to read a tensor. */
export function refuseTrace(): void {
  if (modes.trace) throw new NeedsContents();
}

export function contentsOf(value: Value): Contents {
  if (value instanceof Known) return value.contents;
  refuseTrace();
  return data(value as Tensor);
}
