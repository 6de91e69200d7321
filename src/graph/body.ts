// The trace of one step of a loop. Whatever it reads from outside is an input, be it a real tensor or one of the trace
// around it. It may go on recording after the loop has run, which is how the step's gradient is added to it.

import { GabbroError } from "../native/error.ts";
import type { Dtype } from "../tensor/dtype.ts";
import type { Layout } from "../tensor/layout.ts";
import { modes, withMode, withModes } from "../tensor/modes.ts";
import { outsideScopes } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { mapTo } from "./dispatch.ts";
import { identity } from "./eager.ts";
import { Scalar, type Source } from "./node.ts";
import { Trace, type TraceValue } from "./trace.ts";

export class Body extends Trace {
  /** The tensors made since `forgetTensors`. */
  readonly #tensors: Tensor[] = [];
  readonly #provided: Tensor[] = [];
  readonly #numbers = new Map<Scalar, Tensor>();
  readonly #outside = { trace: modes.trace, observer: undefined, taping: false };

  constructor(readonly op: string, readonly device: string) {
    super(modes.trace);
  }

  /** Runs `fn` where the loop is, rather than in it. */
  outside<Result>(fn: () => Result): Result {
    return withModes(this.#outside, fn);
  }

  /** Makes a tensor outside the loop, which lasts until the loop has run, whatever scope asks for it. */
  provide(make: () => Tensor): Tensor {
    const x = this.outside(() => outsideScopes(make));
    this.#provided.push(x);
    return x;
  }

  /** A tensor for something that each step is given, which is `count` elements seen through `layout`. */
  port(layout: Layout, count: number, dtype: Dtype): Tensor {
    return this.tensor(this.placeholder(dtype, count, this.device), layout);
  }

  /** A number as a tensor from outside, since a body has no feeds and its plan should not depend on the number. */
  passed(source: Source): Tensor {
    if (!(source instanceof Scalar)) return source;
    const tensor = this.#numbers.get(source) ??
      this.provide(() => mapTo(this.op, identity, [source], [], source.dtype, this.device));
    this.#numbers.set(source, tensor);
    return tensor;
  }

  /** After a loop has run and its tape has taken hold of what it needs: lets go of the rest. */
  forgetTensors(): void {
    for (const x of this.#tensors.splice(0)) if (x.node) x.dispose();
    for (const x of this.#provided.splice(0)) x.dispose();
    this.#numbers.clear();
    if (this.#outside.trace) return;
    for (const constant of this.constants.splice(0)) constant.dispose();
    this.smallConstants.clear();
  }

  override record<Result>(fn: () => Result): Result {
    return withMode("trace", this, fn);
  }

  override tensor(value: TraceValue, layout: Layout): Tensor {
    const x = super.tensor(value, layout);
    this.#tensors.push(x);
    return x;
  }

  override valueOf(op: string, source: Source, device: string): TraceValue {
    const isFed = source instanceof Scalar && typeof source.value === "function";
    return super.valueOf(op, isFed ? this.passed(source) : source, device);
  }

  override assign(op: string, target: Tensor, contents: Tensor): void {
    if (target.traced?.trace === this) return super.assign(op, target, contents);
    const advice = "pass state that changes in the carry, and assign it after the loop";
    throw new GabbroError("unsupported", `${this.op}: its function assigns a tensor from outside it; ${advice}`);
  }

  override transfer(op: string, x: Tensor, device: string): never {
    const problem = `${op} moves a tensor from ${x.device} to ${device}, but a step must stay on one device`;
    throw new GabbroError("unsupported", `${this.op}: ${problem}; move it outside the loop`);
  }

  override exchange(op: string): never {
    const problem = `${op} needs the other ranks of the group, but a step must stay in one process`;
    throw new GabbroError("unsupported", `${this.op}: ${problem}; move it outside the loop`);
  }

  protected override admit(op: string, x: Tensor): void {
    const { trace } = this.#outside;
    if (trace) trace.capture(op, x);
    else super.admit(op, x);
  }
}
