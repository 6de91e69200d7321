// What a rule of export is, and what the rules share.

import type { Trace } from "../../../graph/trace.ts";
import type { OpArguments, OpName, Ops } from "../../../ops/call.ts";
import type { InnerSteps } from "../../../ops/exporter.ts";
import type { Dtype } from "../../../tensor/dtype.ts";
import type { Shape } from "../../../tensor/layout.ts";
import { modes } from "../../../tensor/modes.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import type { Builder } from "../builder.ts";
import type { Node, Value } from "../graph.ts";
import type { Weights } from "../weights.ts";

/** A builder that knows what each tensor holds. */
export interface Emitter extends Builder {
  readonly weights: Weights;
  value(x: Tensor, dtype?: Dtype): Value;
  /** In the dtype that `like` is computed in. */
  wide(x: Tensor, like?: Tensor): Value;
  /** A value as a tensor, for ops to go on with. */
  tensor(value: Value, shape: Shape, device: string): Tensor;
  nodesIn(trace: Trace): Node[];
}

/** What a step's results hold, in any dtype. Undefined leaves the account that its parts have given. */
type Account = Value | Tensor | (Value | Tensor)[] | undefined;

type StepName = OpName | keyof InnerSteps;

/**
 * A rule adds nodes, or calls ops that have rules, for a step that has run and whose arguments are known to be good. It
 * sees the sizes of one tracing. Those that it puts in a node's inputs are later made free, but those in attributes
 * are not, and nor is a choice of nodes that depends on them.
 */
export type Rules<Names extends StepName> = {
  readonly [Name in Names]: Name extends OpName
    ? (g: Emitter, y: ReturnType<Ops[Name]>, ...args: OpArguments<Name>) => Account
    : Name extends keyof InnerSteps ? (g: Emitter, y: InnerResult<Name>, ...args: InnerSteps[Name]) => Account
    : never;
};

type InnerResult<Name> = Name extends "primitive" | "recur" | "ports" | "loop" ? Tensor[] : Tensor;

export type AnyRule = (g: Emitter, y: unknown, ...args: readonly unknown[]) => Account;

/** Thrown by a rule whose step cannot be exported. It is no Error, whose stack would cost more than the tracing. */
export class Unexportable {
  constructor(readonly reason: string) {}
}

/** For an op whose parts say it well enough. */
export function composed(): undefined {}

export function refused(): never {
  throw new Unexportable(`ONNX has no operator for ${modes.inGradientRule ? "its gradient" : "it"}`);
}

/** An axis counted from the front. */
export function axisOf(axis: number, { shape }: Tensor): number {
  return axis < 0 ? axis + shape.length : axis;
}

/** A bound of a Slice that is past the end of any axis. */
export const far = Number.MAX_SAFE_INTEGER;
