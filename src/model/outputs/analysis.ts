// Tells whether a traced tensor holds probabilities, their logarithms or logits, by going through the trace's record
// with a rule for each op. Probabilities that flow into an op with no rule become something that cannot be told.

import type { Trace, TraceNode, TraceValue } from "../../graph/trace.ts";
import type { OpCall, OpName } from "../../ops/call.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { reshaped, sameShape } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { elementwiseRules } from "./elementwise.ts";
import {
  countAlong,
  type Derived,
  type Facts,
  inputsBit,
  joinedOrigin,
  type Known,
  type Rule,
  type Rules,
  scores,
  weightsBit,
} from "./facts.ts";
import { hull, intersection, isUnit, point, times, unbounded, unit } from "./interval.ts";
import { movementRules } from "./movement.ts";
import { OpRecord, tensorsAmong } from "./record.ts";
import { reductionRules } from "./reductions.ts";

const rules: Rules = { ...elementwiseRules, ...movementRules, ...reductionRules };
/** Products whose second argument is a layer's kernel. */
const layerOps: readonly OpName[] = ["matmul", "linear", "conv1d", "conv2d", "conv3d", "convTranspose2d"];
/** Nothing that levels off at both ends can be written without one of these. */
const curvingOps: readonly OpName[] = [
  ...["exp", "div", "reciprocal", "pow", "rsqrt", "sqrt", "tanh", "atan", "atan2", "erf", "sin", "cos"] as const,
  ...["softplus", "sigmoid", "elu", "abs", "sign", "clamp", "minimum", "where", "mod"] as const,
];

function leaf({ origin, bounds }: Derived, sources: number, isCurved = false): Facts {
  return { origin, bounds, totals: [], gates: [], sources, isCurved };
}

const sourcesOf = (all: readonly Facts[]): number => all.reduce((sources, each) => sources | each.sources, 0);

/** What comes of an op that has no rule. */
function withoutRule(operands: readonly Facts[]): Derived {
  const origin = joinedOrigin(operands);
  return origin === "scores" || origin === "rescaled" ? scores : { origin: "probabilities", bounds: unbounded };
}

export class Analysis implements Known {
  readonly record: OpRecord;
  readonly inputs: readonly Tensor[];
  readonly #facts = new Map<Tensor, Facts>();
  /** The recorded tensors that view each value, in order. */
  readonly #views = new Map<TraceValue, Tensor[]>();
  readonly #captured = new Map<TraceValue, Tensor>();
  readonly #nodes = new Map<TraceValue, TraceNode>();
  #nodesRead = 0;
  /** The calls before this place have all been followed. */
  #followed = 0;

  /** `given` is what the model's inputs are taken to be. */
  constructor(trace: Trace, inputs: readonly Tensor[], given: Derived = scores) {
    this.record = new OpRecord(trace);
    this.inputs = inputs;
    for (const x of inputs) this.#note(x, leaf(given, inputsBit));
  }

  /** What is known of `x`, after following the calls that it depends on. */
  analyze(x: Tensor): Facts {
    const { calls } = this.record.trace, places = this.#placesBehind(x);
    for (const place of places ?? []) this.#follow(calls[place]);
    while (!places && this.#followed < calls.length) this.#follow(calls[this.#followed++]);
    return this.of(x);
  }

  /**
   * The calls from the last products with weights to `x`, in order, which are few however large the model is.
   * Undefined if an assignment or a tensor from outside the record lies on the way, so that all calls may matter.
   */
  #placesBehind(x: Tensor): number[] | undefined {
    const { record } = this, places = new Set<number>(), needed = new Set([x]);
    for (const y of needed) {
      if (record.isAssigned(y)) return undefined;
      if (this.#facts.has(y) || !y.traced) continue;
      const place = record.placeOf(y), call = record.trace.calls[place ?? -1];
      if (place === undefined) {
        if (y.traced.origin.kind !== "number") return undefined;
      } else if (layerOps.includes(call.name) && isWeight(record.before(tensorsAmong(call.args)[1], ["transpose"]))) {
        this.#note(y, leaf(scores, weightsBit | inputsBit));
      } else {
        places.add(place);
        for (const operand of tensorsAmong(call.args)) needed.add(operand);
      }
    }
    return [...places].sort((a, b) => a - b);
  }

  shareAnInput(a: Tensor, b: Tensor): boolean {
    if (this.inputs.length === 1) return true;
    const [ofA, ofB] = [a, b].map((x) => this.#valuesBehind(x.traced as TraceValue, () => false));
    return this.inputs.some(({ traced }) => traced && ofA.has(traced) && ofB.has(traced));
  }

  of(x: Tensor | number): Facts {
    if (typeof x === "number") return leaf({ origin: "scores", bounds: point(x) }, 0);
    return this.#facts.get(x) ?? this.#note(x, x.traced ? this.#unrecorded(x, x.traced) : captured(x));
  }

  /** Puts what has been found out in some other way in the place of what the rules say. */
  assume(x: Tensor, found: Derived | undefined): void {
    if (found) this.#facts.set(x, settled(found, x, [this.analyze(x)], "a trial"));
  }

  /** A tensor of which something is known, and which holds this value. */
  tensorViewing(value: TraceValue): Tensor | undefined {
    return this.#views.get(value)?.[0];
  }

  #note(x: Tensor, facts: Facts): Facts {
    const noted = x.dtype === "bool" ? leaf({ origin: "scores", bounds: unit }, facts.sources) : facts;
    this.#facts.set(x, noted);
    // An assigned tensor has moved on to another value.
    if (!x.traced || x.version > 0) return noted;
    const views = this.#views.get(x.traced);
    if (views) views.push(x);
    else this.#views.set(x.traced, [x]);
    return noted;
  }

  #follow(call: OpCall): void {
    if (call.name === "assign") return this.#assign(call);
    let operands: Facts[] | undefined;
    for (const y of tensorsAmong([call.result])) {
      if (this.#facts.has(y) || !y.traced || y === call.args[0]) continue;
      operands ??= tensorsAmong(call.args).map((x) => this.of(x));
      const found = (rules[call.name] as Rule | undefined)?.(call, y, this);
      // Positions are no probabilities, whatever they are positions of.
      const derived = found ?? (isFloat(y.dtype) ? withoutRule(operands) : scores);
      this.#note(y, settled(derived, y, operands, call.name));
    }
  }

  #assign({ args: [target, values, options = {}] }: OpCall<"assign">): void {
    const given = tensorsAmong([values]).map((x) => this.of(x));
    const isRange = options.axis !== undefined || options.start !== undefined;
    const parts = [...given.length > 0 ? given : [leaf(scores, 0)], ...isRange ? [this.of(target)] : []];
    const derived = isRange ? { origin: joinedOrigin(parts), bounds: hull(parts.map((x) => x.bounds)) } : parts[0];
    this.#note(target, settled({ ...derived, gates: [] }, target, parts, "assign"));
  }

  /** A tensor that the library made without a public op: a view of a recorded one, or the result of primitives. */
  #unrecorded(x: Tensor, value: TraceValue): Facts {
    const { origin } = value;
    if (origin.kind === "number" && typeof origin.scalar.value === "number") return this.of(origin.scalar.value);
    const views = this.#views.get(value) ?? [];
    const same = views.findLast((view) => view.order < x.order && isReshapeOf(x, view));
    if (same) {
      const call: OpCall<"reshape"> = { name: "reshape", args: [same, x.shape], result: x };
      return settled(movementRules.reshape?.(call, x, this) as Derived, x, [this.of(same)], call.name);
    }
    const operands = this.#recordedBehind(value);
    return settled(withoutRule(operands), x, operands, "an op of a built-in layer");
  }

  /** The values that the trace's primitives have made `start` from, as far back as those that `isEnd` accepts. */
  #valuesBehind(start: TraceValue, isEnd: (value: TraceValue) => boolean): Set<TraceValue> {
    const { nodes } = this.record.trace, values = new Set([start]);
    for (; this.#nodesRead < nodes.length; this.#nodesRead++) {
      for (const value of nodes[this.#nodesRead].results) this.#nodes.set(value, nodes[this.#nodesRead]);
    }
    for (const value of values) {
      if (isEnd(value)) continue;
      if (value.origin.kind === "transfer") values.add(value.origin.from);
      for (const operand of this.#nodes.get(value)?.operands ?? []) values.add(operand.value);
    }
    return values;
  }

  #recordedBehind(start: TraceValue): Facts[] {
    return [...this.#valuesBehind(start, (value) => this.#views.has(value))].flatMap((value) => {
      const x = this.tensorViewing(value) ?? (value.origin.kind === "input" ? this.#tensorOf(value) : undefined);
      return x ? [this.of(x)] : [];
    });
  }

  #tensorOf(value: TraceValue): Tensor | undefined {
    if (!this.#captured.has(value)) {
      for (const { initial, tensor } of this.record.trace.inputs.values()) this.#captured.set(initial, tensor);
    }
    return this.#captured.get(value);
  }
}

/** Freezing a layer must not change what its output is. Bytes from outside the trace are quantised weights. */
export function isWeight({ traced, isParameter, isFrozen, dtype }: Tensor): boolean {
  return isParameter || isFrozen || (!traced && (dtype === "i8" || dtype === "u8"));
}

const captured = (x: Tensor): Facts => leaf(scores, isWeight(x) ? weightsBit : 0);

function isReshapeOf(x: Tensor, view: Tensor): boolean {
  const layout = x.size === view.size && x.start === view.start ? reshaped(view, x.shape) : undefined;
  return layout?.strides.every((stride, axis) => x.shape[axis] === 1 || stride === x.strides[axis]) ?? false;
}

/** A rule's result in its one form: no axis of size 1 in a total, and no sum that the bounds rule out. */
function settled(derived: Derived, { shape }: Tensor, operands: readonly Facts[], op: string): Facts {
  const { origin, bounds, totals = [], gates = [] } = derived, sources = sourcesOf(operands);
  const isCurved = curvingOps.includes(op as OpName) ||
    (!layerOps.includes(op as OpName) && operands.some((x) => x.isCurved));
  if (origin === "scores" && sources !== 0 && sameShape(bounds, unbounded)) return leaf(scores, sources, isCurved);
  const kept = totals.flatMap((total) => {
    const axes = total.axes.filter((axis) => shape.at(axis) !== 1);
    const sum = intersection(total.sum, times(bounds, point(countAlong(axes, shape))));
    return axes.length > 0 ? [{ ...total, axes, sum }] : [];
  });
  const isLost = origin === "probabilities" && !isUnit(bounds);
  const lostAt = isLost ? operands.find((each) => each.lostAt)?.lostAt ?? op : undefined;
  return { origin, bounds, totals: kept, gates, sources, isCurved, lostAt };
}
