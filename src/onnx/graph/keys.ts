// Exporters scale the keys of attention, and repeat keys and values for each group of heads. Either is a pass over a
// decoder's whole cache for each token, and the attention op needs neither. So its step also reads, as hints, what its
// operands were made from. Where those turn out to fit, it uses them, and a plan drops the nodes between as dead.

import { swapAxes } from "../../ops/shape.ts";
import { type Layout, permuted, reshaped, rowMajor, sameShape } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Step } from "./graph.ts";
import type { Call } from "./operator.ts";

/** A value's place among the step's inputs, and the order of its axes if a Transpose made it. */
type Link = readonly [input: number, perm?: readonly number[]];

/** The attributes of the step. Each is empty if the graph has no such nodes. */
export type Origins = {
  /** The two inputs of the Mul that made the keys. */
  readonly scaling: readonly number[];
  /** The input and the result of an Expand, and then the result of each Reshape or Transpose on the way from it. */
  readonly keyLinks: readonly Link[];
  readonly valueLinks: readonly Link[];
};

/** How a pattern's step is given further inputs. */
export interface Hints {
  makerOf(name: string): Step | undefined;
  /** The value's place among the inputs, to which it is added unless it is there. */
  placeOf(name: string): number;
}

function linksTo(name: string, hints: Hints): Link[] {
  const views: Step[] = [];
  let step = hints.makerOf(name);
  while (step?.type === "Reshape" || (step?.type === "Transpose" && step.attributes.perm)) {
    views.unshift(step);
    step = hints.makerOf(step.inputs[0]);
  }
  if (step?.type !== "Expand") return [];
  const results = [step, ...views].map(({ outputs, attributes }): Link => {
    return [hints.placeOf(outputs[0]), attributes.perm as number[] | undefined];
  });
  return [[hints.placeOf(step.inputs[0])], ...results];
}

export function originsOf(k: string, v: string, hints: Hints): Origins {
  const maker = hints.makerOf(k), factors = maker?.type === "Mul" ? maker.inputs : [];
  return {
    scaling: factors.map((name) => hints.placeOf(name)),
    keyLinks: linksTo(factors[0] ?? k, hints),
    valueLinks: linksTo(v, hints),
  };
}

/** The `[n, heads, steps, width]` whose heads were each repeated, if the last link is that with its axes in `order`. */
function unrepeated(call: Call, links: readonly Link[], order: readonly number[]): Tensor | undefined {
  if (links.length === 0 || !links.every(([input]) => call.has(input))) return undefined;
  const [source, expanded] = links.map(([input]) => call.value(input).shape);
  if (expanded.length !== 5 || !sameShape(source, expanded.with(2, 1))) return undefined;
  const [batch, heads, group, steps, width] = expanded;
  // Where the views would find each element, if the Expand were stored.
  let layout: Layout | undefined = rowMajor(expanded);
  for (const [input, perm] of links.slice(2)) {
    layout &&= perm ? permuted(layout, perm) : reshaped(layout, call.value(input).shape);
  }
  const wanted = permuted(rowMajor([batch, heads * group, steps, width]), order);
  const fits = layout && sameShape(layout.shape, wanted.shape) &&
    layout.strides.every((stride, axis) => wanted.shape[axis] === 1 || stride === wanted.strides[axis]);
  return fits ? call.input(links[0][0]).squeeze(2) : undefined;
}

/** The operands of the attention op and a factor for its scale, from the `k` and `v` of the two products. */
export function plainOperands(call: Call, k: Tensor, v: Tensor): { keys: Tensor; values: Tensor; factor: number } {
  const { scaling, keyLinks, valueLinks } = call.step.attributes as Origins;
  const factor = scaling.length > 0 ? call.knownNumber(scaling[1]) ?? NaN : 1;
  const withHeads = (x: Tensor) => x.shape.length === 4 ? x : x.unsqueeze(0);
  const given = (keys: Tensor) => ({ keys: swapAxes(withHeads(keys), 2, 3), values: withHeads(v) });
  const source = scaling.length > 0 ? call.values[scaling[0]] : k;
  if (!(factor > 0 && factor < Infinity) || !source || !sameShape(source.shape, k.shape)) {
    return { ...given(k), factor: 1 };
  }
  const keys = unrepeated(call, keyLinks, [0, 1, 3, 2]), values = unrepeated(call, valueLinks, [0, 1, 2, 3]);
  if (keys && values && keys.shape[1] === values.shape[1]) return { keys, values, factor };
  return { ...given(call.evaluation.tensor(source)), factor };
}
