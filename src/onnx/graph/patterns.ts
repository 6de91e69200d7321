// Finds the decomposed forms of GELU, layer norm, attention and atan2 that exporters write, and runs each as one op.
// Ranks and constants are only known when a graph runs, so a match keeps its nodes, for when they turn out not to fit.

import { identity } from "../../jit/signature.ts";
import * as ops from "../../ops/mod.ts";
import { inStorageOrder } from "../../ops/storage_order.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { canBroadcast, sameShape } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type Graph, liveSteps, type Step, usesOf } from "./graph.ts";
import { type Hints, originsOf, plainOperands } from "./keys.ts";
import { described, kindOfAll } from "./kinds.ts";
import { type Call, operator } from "./operator.ts";
import { withWideArithmetic } from "./precision.ts";
import { Known, type Value } from "./value.ts";

/** A name stands for any value, the same one wherever it appears. A list is an operator and its inputs. */
type Pattern = string | readonly [string, ...Pattern[]];

class Match {
  constructor(readonly call: Call, readonly steps: readonly Step[], readonly names: ReadonlyMap<string, string>) {}

  #input(name: string): Value | undefined {
    return this.call.values[this.call.step.inputs.indexOf(name)];
  }

  value(name: string): Value | undefined {
    return this.#input(this.names.get(name) ?? "");
  }

  tensor(name: string): Tensor {
    return this.call.evaluation.tensor(this.value(name) as Value);
  }

  /** NaN unless it is one known number that adds no axis to the value `beside`. */
  number(name: string, beside = "x"): number {
    const value = this.value(name), rank = this.value(beside)?.shape.length ?? 0;
    return value instanceof Known && value.size === 1 && value.shape.length <= rank ? Number(value.contents[0]) : NaN;
  }

  /** Whether it is this number, as nearly as its dtype or seven digits allow. */
  is(name: string, expected: number): boolean {
    return Math.abs(this.number(name) / expected - 1) < (this.value(name)?.dtype === "f32" ? 2e-7 : 4e-3);
  }

  /** Whether each mean is over the last axis of `x`, and keeps it. */
  averagesRows(): boolean {
    const last = (this.value("x") as Value).shape.length - 1;
    return last >= 0 && this.steps.filter(({ type }) => type === "ReduceMean").every(({ attributes, inputs }) => {
      const given = this.#input(inputs[1]);
      const axes = (attributes.axes as number[] | undefined) ?? (given instanceof Known ? given.contents : []);
      return attributes.keepdims && axes.length === 1 && [-1, last].includes(Number(axes[0]));
    });
  }
}

interface Rule {
  readonly type: string;
  readonly forms: readonly Pattern[];
  /** The values that must be known for it to apply, and so are never weights. */
  readonly numbers?: readonly string[];
  /** The nodes compute something else than they were meant to, so it applies even if their values have other uses. */
  readonly mends?: boolean;
  /** Adds the inputs that may save it work, and gives the step's attributes, which say what those are. */
  readonly withHints?: (names: ReadonlyMap<string, string>, hints: Hints) => Step["attributes"];
  /** Undefined if the values do not fit. */
  readonly apply: (match: Match) => Tensor | undefined;
}

const gates = (["Div", "Mul"] as const).map((type): Pattern => ["Add", ["Erf", [type, "x", type]], "one"]);
const centered: Pattern = ["Sub", "x", ["ReduceMean", "x"]];

/** `of` over its root mean square. */
function normalized(of: Pattern): Pattern[] {
  const squares: Pattern[] = [["Pow", of, "two"], ["Mul", of, of]];
  return squares.flatMap((square): Pattern[] => {
    const root: Pattern = ["Sqrt", ["Add", ["ReduceMean", square], "eps"]];
    return [["Div", of, root], ["Mul", of, ["Reciprocal", root]], ["Mul", of, ["Div", "one", root]]];
  });
}

function rowNorm(norm: typeof ops.layerNorm): Rule["apply"] {
  return (match) => {
    const eps = match.number("eps");
    const fits = Object.entries({ one: 1, two: 2 }).every(([name, is]) =>
      !match.value(name) || match.number(name) === is
    );
    if (fits && eps >= 0 && eps < Infinity && match.averagesRows()) return norm(match.tensor("x"), { eps });
  };
}

const product: Pattern = ["MatMul", "q", "k"];
const scores: Pattern[] = [["Div", product, "Div"], ["Mul", product, "Mul"], product];
const masked = [...scores.map((each): Pattern => ["Add", each, "mask"]), ...scores];
/** Models take their softmax in f32, and exporters keep those casts even where they change nothing. */
const shares = [...masked, ...masked.map((each): Pattern => ["Cast", each])].flatMap((each): Pattern[] => {
  const softmax: Pattern = ["Softmax", each];
  return [softmax, ["Where", ["IsNaN", softmax], "zero", softmax], ["Cast", softmax], ["Cast", ["Cast", softmax]]];
});

function attend(match: Match): Tensor | undefined {
  const [q, k, v] = ["q", "k", "v"].map((name) => match.value(name) as Value), mask = match.value("mask");
  const rank = q.shape.length, batch = q.shape.slice(0, -2);
  const { attributes, opset } = match.steps.find(({ type }) => type === "Softmax") as Step;
  const scale = match.value("Div") ? 1 / match.number("Div", "q") : match.value("Mul") ? match.number("Mul", "q") : 1;
  const fits = rank >= 3 && rank <= 4 && isFloat(q.dtype) && Number.isFinite(scale) &&
    match.steps.every((step) => step.type !== "Cast" || [q.dtype, "f32"].includes(step.attributes.to as string)) &&
    v.dtype === q.dtype &&
    [k, v].every(({ shape }) => sameShape(shape.slice(0, -2), batch)) &&
    [-1, rank - 1].includes(attributes.axis as number ?? (opset < 13 ? 1 : -1)) &&
    (!match.value("zero") || match.number("zero", "q") === 0) &&
    (!mask || canBroadcast(mask.shape, q.shape.with(-1, k.shape[rank - 1])));
  if (!fits) return undefined;
  const { keys, values, factor } = plainOperands(match.call, match.tensor("k"), match.tensor("v"));
  const y = ops.attention(rank === 4 ? match.tensor("q") : match.tensor("q").unsqueeze(0), keys, values, {
    scale: scale * factor,
    mask: mask && match.tensor("mask").cast("f32"),
  });
  return y.reshape(y.shape.slice(-rank));
}

const arctangent: Pattern = ["Atan", ["Div", "y", "x"]];
const [isLeft, isAbove]: Pattern[] = [["Less", "x", "zero"], ["Greater", "y", "zero again"]];
/** Exporters work out the test of a constant coordinate themselves. */
const quadrantTests: readonly (readonly Pattern[])[] = [
  [isLeft, isAbove],
  [isLeft, ["GreaterOrEqual", "y", "zero again"]],
  ["known test", isAbove],
  [isLeft, "known test"],
];
/** PyTorch's atan2, which gives -π for π where y is 0, and NaN at the origin. */
const angles = quadrantTests.map(([left, above]): Pattern => [
  "Where",
  left,
  ["Where", above, ["Add", arctangent, "pi"], ["Sub", arctangent, "pi again"]],
  arctangent,
]);

function polarAngle(match: Match): Tensor | undefined {
  const isZero = ["zero", "zero again"].every((name) => !match.value(name) || match.number(name) === 0);
  const test = match.value("known test");
  if (!isZero || (test && !(test instanceof Known)) || !match.is("pi", Math.PI) || !match.is("pi again", Math.PI)) {
    return undefined;
  }
  return inStorageOrder([match.tensor("y"), match.tensor("x")], ([y, x]) => ops.atan2(y, x));
}

const rules: readonly Rule[] = [
  {
    type: "Gelu",
    forms: gates.flatMap((gate): Pattern[] => [
      ["Mul", ["Mul", "x", gate], "half"],
      ["Mul", ["Mul", "x", "half"], gate],
      ["Mul", "x", ["Mul", gate, "half"]],
    ]),
    apply: (match) => {
      const fits = (match.is("Div", Math.SQRT2) || match.is("Mul", Math.SQRT1_2)) && match.number("one") === 1;
      if (fits && match.number("half") === 0.5) return inStorageOrder([match.tensor("x")], ([x]) => x.gelu());
    },
  },
  { type: "LayerNormalization", forms: normalized(centered), numbers: ["eps", "two"], apply: rowNorm(ops.layerNorm) },
  { type: "RMSNormalization", forms: normalized("x"), numbers: ["eps", "two"], apply: rowNorm(ops.rmsNorm) },
  {
    type: "Attention",
    forms: shares.map((each) => ["MatMul", each, "v"]),
    withHints: (names, hints) => originsOf(names.get("k") as string, names.get("v") as string, hints),
    apply: attend,
  },
  { type: "Atan2", forms: angles, numbers: ["zero", "zero again", "pi", "pi again"], apply: polarAngle, mends: true },
];

interface Found {
  readonly steps: ReadonlySet<Step>;
  readonly names: ReadonlyMap<string, string>;
}

/** Whether the operators alone could fit. It rules out nearly every node at no cost in memory. */
function resembles(pattern: Pattern, value: string, makers: ReadonlyMap<string, Step>): boolean {
  if (typeof pattern === "string") return true;
  const step = makers.get(value);
  return step?.type === pattern[0] &&
    pattern.every((part, i) => i === 0 || step.inputs.some((input) => resembles(part, input, makers)));
}

/** Every way in which the values fit the patterns, given what is `found` so far. */
function* matches(
  patterns: readonly Pattern[],
  values: readonly string[],
  found: Found,
  makers: ReadonlyMap<string, Step>,
): Generator<Found> {
  if (patterns.length === 0) return yield found;
  const [pattern, ...otherPatterns] = patterns, [value, ...otherValues] = values;
  if (typeof pattern === "string") {
    if (!value || (found.names.get(pattern) ?? value) !== value) return;
    return yield* matches(
      otherPatterns,
      otherValues,
      { ...found, names: new Map(found.names).set(pattern, value) },
      makers,
    );
  }
  const [type, ...inputs] = pattern, step = makers.get(value);
  if (step?.type !== type || step.inputs.length !== inputs.length && type !== "ReduceMean") return;
  // Two softmaxes could have different axes.
  if (type === "Softmax" && found.steps.values().some((other) => other.type === type && other !== step)) return;
  const given = inputs.map((_, i) => step.inputs[i]), further = { ...found, steps: new Set(found.steps).add(step) };
  for (const order of type === "Add" || type === "Mul" ? [given, given.toReversed()] : [given]) {
    yield* matches([...inputs, ...otherPatterns], [...order, ...otherValues], further, makers);
  }
}

function oneStep({ type, apply, numbers = [] }: Rule, steps: readonly Step[], names: Found["names"]): Step {
  const { name, opset, outputs } = steps[steps.length - 1];
  const made = new Set(steps.flatMap((step) => step.outputs));
  const inputs = [...new Set(steps.flatMap((step) => step.inputs)).difference(made)].filter(Boolean);
  const parts: Graph = {
    inputs,
    captures: [],
    outputs,
    declared: [],
    steps: withWideArithmetic(steps, outputs),
    stored: new Map(),
  };
  const run = described(
    (call: Call) =>
      apply(new Match(call, steps, names)) ??
        call.evaluation.evaluate(parts, call.values.slice(0, inputs.length) as Value[]),
    () => `${identity(apply)} ${kindOfAll(steps, inputs, names)}`,
  );
  const settings = numbers.map((each) => inputs.indexOf(names.get(each) ?? ""));
  return {
    type,
    name,
    opset,
    inputs,
    outputs,
    attributes: {},
    operator: operator({}, run, { settings, isPattern: true }),
  };
}

function hinted(step: Step, rule: Rule, names: Found["names"], makerOf: Hints["makerOf"]): Step {
  const inputs = [...step.inputs], hintsFrom = inputs.length;
  const placeOf = (name: string) => inputs.includes(name) ? inputs.indexOf(name) : inputs.push(name) - 1;
  const attributes = rule.withHints?.(names, { makerOf, placeOf });
  return attributes ? { ...step, inputs, attributes, operator: { ...step.operator, hintsFrom } } : step;
}

export function withPatterns(steps: readonly Step[], outputs: readonly string[]): Step[] {
  const makers = new Map(steps.map((step) => [step.outputs[0], step]));
  const positions = new Map(steps.map((step, position) => [step, position]));
  const uses = usesOf(steps), replaced = new Map<Step, Step>();

  /** A hint that read within another pattern would keep that one's nodes alive. */
  function makerOf(name: string): Step | undefined {
    const step = makers.get(name);
    return step && !replaced.has(step) ? step : undefined;
  }

  function replace(root: Step, rule: Rule, form: Pattern): boolean {
    for (const found of matches([form], root.outputs, { steps: new Set(), names: new Map() }, makers)) {
      const inner = [...found.steps].filter((step) => step !== root).map((step) => step.outputs[0]);
      const isSealed = inner.every((name) =>
        !outputs.includes(name) && !found.names.values().some((each) => each === name) &&
        uses.get(name)?.every(({ step }) => found.steps.has(step))
      );
      if (!(isSealed || rule.mends) || !found.steps.isDisjointFrom(replaced)) continue;
      const ordered = [...found.steps].sort((a, b) => Number(positions.get(a)) - Number(positions.get(b)));
      replaced.set(root, hinted(oneStep(rule, ordered, found.names), rule, found.names, makerOf));
      return true;
    }
    return false;
  }

  for (const root of steps) {
    rules.some((rule) =>
      rule.forms.some((form) => resembles(form, root.outputs[0], makers) && replace(root, rule, form))
    );
  }
  return liveSteps(steps.map((each) => replaced.get(each) ?? each), outputs);
}
