// What a trend of plans (jit/trend.ts) must see of a graph's values. If the inputs of each step here lie on lines, and
// its results do at three places in a row and at one further off, then they do all the way between: a sum or a clamp
// bends one way only, and a quotient never returns to a line that it has left. The inputs of any other step on the
// host must not change at all.

import type { Evidence } from "../../jit/trend.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { type Form, TensorForm } from "./forms.ts";
import type { Step } from "./graph.ts";
import type { Entry } from "./recipe.ts";
import { Known } from "./value.ts";

const inAnyInput = new Set(
  ["Add", "Sub", "Mul", "Neg", "Min", "Max", "Concat", "Where", "Range", "Equal", "Less", "Greater"],
);
const inFirstInput = new Set(
  [
    "Div",
    "Mod",
    "Gather",
    "Slice",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Expand",
    "Tile",
    "Transpose",
    "Flatten",
    "Identity",
    "Shape",
    "Size",
  ],
);
const exactTypes: readonly unknown[] = ["i32", "i64", "f32"];

/** What their subgraphs work out is not seen here. */
const nesting = new Set(["If", "Loop", "Scan", "SequenceMap"]);

function mayChange({ type, attributes, operator }: Step, input: number, { dtype }: Known): boolean {
  if (operator.isPattern || isFloat(dtype)) return false;
  if (type === "Cast") return exactTypes.includes(attributes.to);
  return inAnyInput.has(type) || (input === 0 && inFirstInput.has(type));
}

const numbersOf = ({ contents }: Known) => Array.from(contents as ArrayLike<number | bigint>, Number);
const shapeOf = (form: Form) => (form instanceof TensorForm ? form.layout : form)?.shape ?? [];
const follows = (form: Form): form is Known => form instanceof Known && !form.isConstant;

/** `forms` are those of one set of sizes. Undefined if nothing could show that a trend holds. */
export function evidenceOf(
  entries: readonly Entry[],
  forms: readonly Form[],
  wanted: readonly number[],
): Evidence | undefined {
  const linear: number[] = [], steady: number[] = [];
  const hold = (form: Form) => follows(form) && numbersOf(form).forEach((value) => steady.push(value));
  for (const form of forms) {
    if (form instanceof TensorForm) {
      steady.push(form.layout.shape.length);
      linear.push(...form.layout.shape);
    } else if (follows(form)) {
      steady.push(form.shape.length, ...form.shape);
      // A negative index or size means something else.
      for (const value of numbersOf(form)) linear.push(value), steady.push(Math.sign(value));
    }
  }
  for (const number of wanted) hold(forms[number]);
  for (const { step, inputs, outputs, fragment } of entries) {
    const given = inputs.map((number) => forms[number]);
    if (nesting.has(step.type)) return undefined;
    // A slice or a range that is empty at both ends need not be so between them.
    if (step.type === "Slice" || step.type === "Range") {
      const limits = given.slice(step.type === "Slice" ? 1 : 0);
      if (shapeOf(forms[outputs[0]]).includes(0)) steady.push(...shapeOf(given[0])), limits.forEach(hold);
    }
    if (fragment) continue;
    given.forEach((form, input) => follows(form) && !mayChange(step, input, form) && hold(form));
    if (step.type !== "Equal" || !given.some(follows)) continue;
    // Two lines that differ at both ends may cross.
    const [a, b] = (given as Known[]).map(numbersOf);
    if ((given as Known[]).some(({ shape }) => shape.length > 1)) given.forEach(hold);
    else (a.length > b.length ? a : b).forEach((_, i) => steady.push(Math.sign(a[i % a.length] - b[i % b.length])));
  }
  return { linear, steady };
}
