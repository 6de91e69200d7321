// Applies a graph that was exported for a fixed batch to another number of rows. Such a graph may mix its rows, as a
// Reshape to [1, -1] would, so each node must do what it would do to each declared batch alone. A value that depends
// on the rows holds the results for all those batches, joined along its first axis. A node that is known to keep that
// axis's entries apart runs once; any other runs once for each batch.

import { GabbroError } from "../../native/error.ts";
import * as ops from "../../ops/mod.ts";
import { sameShape, type Shape } from "../../tensor/layout.ts";
import { tidy } from "../../tensor/scope.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Evaluator, type Values } from "./evaluate.ts";
import type { Step } from "./graph.ts";
import { Call } from "./operator.ts";
import { Sequence } from "./sequence.ts";
import { Known, type Value } from "./value.ts";

const perSample = /^(Conv.*|QLinearConv|.*Pool|(Batch|Instance|Group)Normalization|LRN|.*Depth.*|Dropout|Random.*)$/;
const alongAxis =
  /^(.*Softmax|Hardmax|(\w*Layer|RMS|Lp)Normalization|Split|Flatten|Arg...|TopK|Gather|(Deq|Q)uantizeLinear)$/;

/** Whether a node treats each entry of the first axis alone. `isJoined` tells which inputs hold all the rows. */
function keepsRowsApart(call: Call, isJoined: readonly boolean[]): boolean {
  const { type, operator } = call.step, values = call.values.filter((value) => value !== undefined);
  const given = call.step.attributes as Partial<
    { axis: number; axes: number[]; perm: number[]; [name: string]: unknown }
  >;
  const rank = Math.max(...values.map(({ shape }) => shape.length)), ownRank = call.value(0).shape.length;
  const rows = call.value(isJoined.indexOf(true)).shape[0];
  const linesUp = call.values.every((value, i) => {
    if (isJoined[i]) return value?.shape.length === rank && value.shape[0] === rows;
    return !value || value.shape.length < rank || value.shape[0] === 1;
  });
  const spares = (axes: readonly number[] = [], among = ownRank) =>
    axes.length > 0 && axes.every((axis) => axis % among);

  if (operator.isPointwise || type === "Identity") return linesUp;
  // Their cache has keys and values as its first axis.
  if (/^com\.microsoft\.Q?Attention$/.test(type) && call.wants(1)) return false;
  if (operator.batched) {
    return ownRank >= 2 && call.values.every((value, i) => {
      if (!value || !operator.batched?.includes(i)) return !isJoined[i];
      return isJoined[i] && value.shape[0] === rows;
    });
  }
  if (operator.isPattern) return linesUp && rank >= 2;
  if (type === "MatMul") return linesUp && (rank >= 3 || (rank === 2 && !isJoined[1]));
  if (type === "Gemm") {
    return isJoined.lastIndexOf(true) === 0 && !given.transA && (call.values[2]?.shape.at(-2) ?? 1) === 1;
  }
  if (type === "Concat") return linesUp && !isJoined.includes(false) && spares([given.axis as number]);
  if (type === "Gather" && !isJoined[0]) return given.axis === 0;
  if (isJoined.lastIndexOf(true) > 0 || given.training_mode) return false;
  if (perSample.test(type)) return ownRank >= 2 && !(type === "MaxPool" && call.wants(1));
  if (alongAxis.test(type)) return spares([given.axis ?? -1]);
  if (type.startsWith("Reduce") || type === "Squeeze") return spares(given.axes ?? call.optionalNumbers(1));
  switch (type) {
    case "Reshape":
      return call.value(1).size > 0;
    case "Transpose":
      return given.perm?.[0] === 0;
    case "Slice":
      return spares(given.axes ?? call.optionalNumbers(3));
    case "CumSum":
      return spares(call.numbers(1));
    case "Pad": {
      const pads = given.pads as number[] | undefined ?? call.numbers(1);
      return !call.has(3) && pads[0] === 0 && pads[ownRank] === 0;
    }
    case "Resize":
      return !given.axes && !call.has(3) && call.optionalNumbers(2)?.[0] === 1;
    case "Unsqueeze":
      return spares(given.axes ?? call.numbers(1), ownRank + (given.axes?.length ?? call.value(1).size));
    default:
      return false;
  }
}

export class RowEvaluator extends Evaluator {
  /** The shape that each joined value has for one declared batch. */
  readonly #ownShapes = new WeakMap<Value, Shape>();

  constructor(readonly plain: Evaluator, readonly declared: number, readonly batch: number) {
    super(plain.op, plain.tensors, plain.training);
  }

  /** Notes that a tensor holds all the rows. */
  join(x: Tensor): void {
    if (this.batch % this.declared !== 0 && x.shape[0] % this.batch !== 0) this.#refuse();
    this.#ownShapes.set(x, x.shape.with(0, x.shape[0] * this.declared / this.batch));
  }

  /** An output, with the rows as its first axis. */
  finish(y: Tensor): Tensor {
    const own = this.#ownShapes.get(y);
    if (!own || own[0] === this.declared) return y;
    return this.declared === 1 ? ops.reshape(y, [this.batch, ...own]) : this.#refuse();
  }

  override runStep(step: Step, given: Values): Values {
    // Joined rows are not where a hint would expect them.
    const values = given.slice(0, step.operator.hintsFrom);
    const own = values.map((value) => value && this.#ownShapes.get(value)), isJoined = own.map(Boolean);
    if (!isJoined.includes(true)) {
      return step.type.startsWith("Random") ? this.#runForEachBatch(step, values) : this.plain.runStep(step, values);
    }
    if (step.operator.isFree) return this.plain.runStep(step, [new Known(own[0] as Shape, "u8", new Uint8Array())]);
    const call = new Call(step, values, this);
    const hasSequence = values.some((value) => value instanceof Sequence);
    if (hasSequence || own.some((shape) => shape?.length === 0) || !keepsRowsApart(call, isJoined)) {
      return this.#runForEachBatch(step, values);
    }
    const results = super.runStep(step, step.type === "Reshape" ? [values[0], this.#joinedShape(call)] : values);
    for (const y of results) if (y instanceof Tensor && !this.#ownShapes.has(y)) this.join(y);
    return results;
  }

  #joinedShape(call: Call): Known {
    const [first, ...rest] = call.numbers(1), size = first > 0 ? first * this.batch / this.declared : first;
    return Number.isInteger(size) ? Known.of([size, ...rest], "i64") : this.#refuse();
  }

  #runForEachBatch(step: Step, values: Values): Values {
    const count = this.batch / this.declared;
    if (!Number.isInteger(count)) this.#refuse();
    return tidy(() => {
      const parts = values.map((value) => {
        const own = value && this.#ownShapes.get(value);
        if (!own) return Array(count).fill(value);
        if (value instanceof Sequence) return value.items();
        return ops.split(value as Tensor, Array(count).fill(own[0] ?? 1)).map((part) => ops.reshape(part, own));
      });
      const runs = Array.from({ length: count }, (_, i) => this.plain.runStep(step, parts.map((each) => each[i])));
      return runs[0].map((first, output) => first && this.#joinAll(runs.map((results) => results[output] as Value)));
    });
  }

  #joinAll(results: readonly Value[]): Value {
    const [first] = results;
    if (first instanceof Sequence) {
      const perBatch = Sequence.of(results);
      this.#ownShapes.set(perBatch, first.shape);
      return perBatch;
    }
    if (!results.every(({ shape }) => sameShape(shape, first.shape))) this.#refuse();
    const texts = new Set(results.map((each) => each instanceof Known && each.contents.join()));
    if (texts.size === 1 && first instanceof Known) return first;
    const joined = (first.shape.length > 0 ? ops.concat : ops.stack)(results.map((each) => this.tensor(each)));
    this.#ownShapes.set(joined, first.shape);
    return joined;
  }

  #refuse(): never {
    const problem = `the graph only works for a batch of ${this.declared}, not ${this.batch}`;
    throw new GabbroError("shape_mismatch", `${problem}; export it with a dynamic batch`);
  }
}
