// Makes nodes of each step of a trace as it happens. An op's parts come first, and its own rule may then replace them.

import { filled } from "../../graph/dispatch.ts";
import type { Trace } from "../../graph/trace.ts";
import type { Exporter } from "../../ops/exporter.ts";
import { classOf, type Dtype } from "../../tensor/dtype.ts";
import type { Shape } from "../../tensor/layout.ts";
import { modes, withModes } from "../../tensor/modes.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { tensorsIn } from "../../tensor/tree.ts";
import { Builder } from "./builder.ts";
import { type Node, op, unsupported, type Value } from "./graph.ts";
import { rules } from "./rules/mod.ts";
import { type AnyRule, type Emitter, Unexportable } from "./rules/rule.ts";
import type { Weights } from "./weights.ts";

export class Recorder extends Builder implements Emitter, Exporter {
  readonly #values = new Map<Tensor, Value>();
  /** The nodes of the function, and of each loop's body. */
  readonly scopes: Map<Trace, Node[]> = new Map();

  /** Set if a rule needed a larger tensor than there can be, as attention may for its scores. */
  overflow: Error | undefined;

  constructor(readonly weights: Weights) {
    super();
  }

  nodesIn(trace: Trace): Node[] {
    if (!this.scopes.has(trace)) this.scopes.set(trace, []);
    return this.scopes.get(trace) as Node[];
  }

  override add(node: Node): Value[] {
    this.nodesIn(modes.trace as Trace).push(node);
    return node.outputs;
  }

  /** Says what a tensor holds from now on. */
  bind(x: Tensor, given: Value): Tensor {
    given.shape ??= x.shape;
    this.#values.set(x, this.cast(given, x.dtype));
    return x;
  }

  value(x: Tensor, dtype: Dtype = x.dtype): Value {
    const value = this.#values.get(x) ?? (x.traced ? this.#unsupported([x])[0] : this.weights.valueFor(x));
    return this.cast(value, dtype);
  }

  wide(x: Tensor, like: Tensor = x): Value {
    return this.value(x, classOf(like.dtype));
  }

  tensor(value: Value, shape: Shape, device: string): Tensor {
    return this.bind(filled(op, shape, 0, value.dtype, device), value);
  }

  #unsupported(results: readonly Tensor[], reason = "ONNX has no operator for it"): Value[] {
    return this.many(unsupported, [], { reason }, results);
  }

  saw(called: string, name: string, args: readonly unknown[], result: unknown): void {
    if (!modes.trace) return;
    const results = result instanceof Tensor ? [result] : tensorsIn(op, "a result", result), outer = this.op;
    // An op that had nothing to do gave its argument back.
    if (name !== "assign" && args.includes(result)) return;
    const rule = rules[name as keyof typeof rules] as AnyRule;
    this.op = outer || called;
    try {
      const made = withModes({ insideOp: true, taping: false }, () => rule(this, result, ...args));
      const values = [made ?? []].flat().map((each) => each instanceof Tensor ? this.value(each) : each);
      values.forEach((value, i) => this.bind(results[i], value));
    } catch (error) {
      if (error instanceof Error && error.message.includes("is too large")) this.overflow = error;
      // Within the function, an error would pass for its own refusal of these sizes.
      const reason = error instanceof Unexportable ? error.reason : `its translation failed: ${error}`;
      this.#unsupported(results, reason).forEach((value, i) => this.bind(results[i], value));
    } finally {
      this.op = outer;
    }
  }
}
