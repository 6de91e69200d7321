// Exporters spell out norms and variances in f16, where a square of 256 already overflows. So an f16 value that only
// further arithmetic reads stays in f32, as it does on onnxruntime's CPU. Fusion stores few of those.

import * as ops from "../../ops/mod.ts";
import { inStorageOrder } from "../../ops/storage_order.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Step } from "./graph.ts";
import { Call, type Operator } from "./operator.ts";

const arithmetic = new Set([
  ...["Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Neg", "Abs", "Exp", "Log", "Relu"],
  ...["Sum", "Mean", "Max", "Min", "Clip", "Where", "AveragePool", "GlobalAveragePool"],
  ...["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL1", "ReduceL2", "ReduceSumSquare"],
]);
export const views: ReadonlySet<string> = new Set([
  "Identity",
  "Reshape",
  "Flatten",
  "Squeeze",
  "Unsqueeze",
  "Expand",
  "Transpose",
]);

const floats: readonly unknown[] = ["f16", "f32"];

const castTo = (x: Tensor, dtype: "f16" | "f32") => inStorageOrder([x], ([stored]) => ops.cast(stored, dtype));

/** The largest float input becomes f32, and promotes the others. */
class WideCall extends Call {
  override input(input: number): Tensor {
    const x = super.input(input);
    const isLargest = this.values.every((other) => !other || other.dtype === "bool" || other.size <= x.size);
    return x.dtype === "f16" && (isLargest || input === 0) ? castTo(x, "f32") : x;
  }
}

export function withWideArithmetic(steps: readonly Step[], outputs: readonly string[]): Step[] {
  const needRounding = new Set(outputs);
  for (const { type, inputs, outputs, attributes, operator } of steps.toReversed()) {
    const takesF32 = arithmetic.has(type) || operator.isFree || (type === "Cast" && floats.includes(attributes.to)) ||
      (views.has(type) && !needRounding.has(outputs[0]));
    if (!takesF32) inputs.forEach((name) => needRounding.add(name));
  }
  /** The values that have turned out to be f16 in the file, and are f32 here. Dtypes are known only in a run. */
  const widened = new Set<string>();
  const totals = new Set(steps.filter(({ type }) => type.startsWith("Reduce")).map(({ outputs }) => outputs[0]));

  /** Exporters sum in f32 and cast back, and also cast values to the dtype that they have. Neither means to round. */
  function withoutRounding(step: Step): Step {
    const { inputs: [input], outputs: [output], operator } = step;
    const run: Operator["run"] = (call, given) => {
      if (!widened.has(input) && !(totals.has(input) && call.value(0).dtype === "f32")) {
        return operator.run(call, given);
      }
      widened.add(output);
      return call.input(0);
    };
    return { ...step, operator: { ...operator, run } };
  }

  return steps.map((step) => {
    const { type, inputs, outputs: [output], attributes, operator } = step, staysWide = !needRounding.has(output);
    if (type === "Cast" && attributes.to === "f16" && staysWide) return withoutRounding(step);
    if (!arithmetic.has(type) && !views.has(type)) return step;
    const run: Operator["run"] = (call, given) => {
      const widens = staysWide && arithmetic.has(type) && call.value(type === "Where" ? 1 : 0).dtype === "f16";
      if (!widens && !inputs.slice(0, type === "Pow" ? 1 : undefined).some((name) => widened.has(name))) {
        return operator.run(call, given);
      }
      const y = operator.run(new WideCall(call.step, call.values, call.evaluation), given) as Tensor;
      if (staysWide) widened.add(output);
      return staysWide ? y : castTo(y, "f16");
    };
    return { ...step, operator: { ...operator, run } };
  });
}
