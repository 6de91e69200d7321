// At some sizes the source makes other nodes, as Gabbro's own ops do for a batch of one. There the exported graph is
// run beside the source, on made-up inputs, and must give the same.

import type { GabbroError } from "../../native/error.ts";
import { persistent, tensor } from "../../ops/create.ts";
import { filledWith, masksOf } from "../../ops/padding/views.ts";
import { shown } from "../../tensor/arguments.ts";
import { type Dtype, isFloat } from "../../tensor/dtype.ts";
import { sameShape, type Shape, sizeOf } from "../../tensor/layout.ts";
import { withMode } from "../../tensor/modes.ts";
import { withoutDrawing } from "../../tensor/random_state.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { loadOnnx } from "../load.ts";
import type { OnnxModel } from "../model.ts";
import { rewritten } from "./builder.ts";
import type { NamedGraph } from "./encode.ts";
import { advice, allNodes, allOperands, refusal, type Value } from "./graph.ts";
import { shapesAt, sizesText, type Source } from "./source.ts";
import { firstOtherCall, type Tracing } from "./tracing.ts";
import { contentsOf } from "./weights.ts";
import { modelBytes } from "./write.ts";

/** A run may make this many elements, or a few times what the main tracing would. */
const mostElements = 2 ** 24, mostTimesMain = 4;
/** Where the only other choice is to refuse. */
const mostIfUnchecked = 2 ** 29;
/** Of an output's largest element. Rounding to 16 bits, bytes or blocks differs with the order of the work. */
const tolerances = { exact: 1e-4, rounded: 5e-2 };

/** From a number between 0 and 1, which is shared by a row of the last axis, and the element's own. */
type Filler = (ofRow: number, own: number, dtype: Dtype) => number;

const fillers: readonly Filler[] = [
  (_, own, dtype) => isFloat(dtype) ? 2 * own - 1 : 1 + Math.floor(3 * own),
  // These suit ids, roots and logarithms, and some of them are padding.
  (ofRow, own, dtype) => isFloat(dtype) && ofRow < 0.3 ? 0 : Number(own > 0.3),
];

/** The same for the same position, from 0 to 1. */
const noise = (position: number): number => Math.abs(Math.sin(position + 1) * 43758.5453) % 1;

function madeUp(source: Source, sizes: readonly number[], fill: Filler): Tensor[] {
  return shapesAt(source, sizes).map((shape, input) => {
    const { dtype } = source.inputs[input], width = shape.at(-1) ?? 1;
    const values = new Float64Array(sizeOf(shape)).map((_, i) => {
      return fill(noise(Math.floor(i / width) + 0.5), noise(i + input / 8), dtype);
    });
    return tensor(values, { shape, dtype, device: source.device });
  });
}

function elementsIn({ graph }: Tracing): number {
  const values = [...graph.inputs, ...allNodes(graph).flatMap(({ outputs }) => outputs)];
  return values.reduce((sum, { shape = [] }) => sum + sizeOf(shape as Shape), 0);
}

interface Contents {
  readonly shape: Shape;
  readonly dtype: Dtype;
  readonly values: ArrayLike<number | bigint>;
}

/** What padding holds is no part of a result. */
function contents(y: Tensor, like: Tensor = y): Contents {
  const masks = sameShape(y.shape, like.shape) ? masksOf(like) : [];
  return { shape: y.shape, dtype: y.dtype, values: withMode("insideOp", true, () => filledWith(y, 0, masks)).data() };
}

function difference(found: Contents, wanted: Contents, tolerance: number): string | undefined {
  const [own, other] = [found, wanted].map(({ dtype, shape }) => `${dtype} ${shown(shape)}`);
  if (own !== other) return `be ${own}, not ${other}`;
  const [a, b] = [found, wanted].map(({ values }) => Float64Array.from(values, Number));
  const largest = b.reduce((most, each) => Number.isFinite(each) ? Math.max(most, Math.abs(each)) : most, 0);
  const allowed = tolerance === Infinity ? Infinity : isFloat(wanted.dtype) ? tolerance * largest + 1e-6 : 0;
  const at = b.findIndex((each, i) => !Object.is(each, a[i]) && !(Math.abs(each - a[i]) <= allowed));
  return at < 0 || allowed === Infinity ? undefined : `hold ${a[at]} where the model gives ${b[at]}`;
}

class Comparison {
  constructor(
    readonly source: Source,
    readonly net: OnnxModel,
    readonly weights: Record<string, Tensor>,
    readonly tolerance: number,
  ) {}

  /** What is wrong at these sizes, if anything; an error if the source itself fails on all the made-up inputs. */
  problemAt(sizes: readonly number[]): string | Error | undefined {
    const outcomes = fillers.map((fill) =>
      withoutDrawing(() => persistent(() => this.#run(madeUp(this.source, sizes, fill))))
    );
    const ran = outcomes.filter((each) => !(each instanceof Error));
    return ran.length > 0 ? ran.find(Boolean) : outcomes[0];
  }

  /** An error if the source does not take these inputs. */
  #run(inputs: readonly Tensor[]): string | Error | undefined {
    const named = Object.fromEntries(this.source.inputs.map(({ name }, i) => [name, inputs[i]]));
    let wanted: (readonly [string, Tensor, Contents])[];
    try {
      wanted = Object.entries(this.source.run(inputs)).map(([name, y]) => [name, y, contents(y)]);
    } catch (error) {
      return error instanceof Error ? error : new Error(`${error}`);
    }
    try {
      const found = this.net.apply({ ...named, ...this.weights });
      for (const [name, y, expected] of wanted) {
        const problem = found[name] ? difference(contents(found[name], y), expected, this.tolerance) : "be missing";
        if (problem) return `the file's ${shown(name)} would ${problem}`;
      }
    } catch (error) {
      return `the file would fail (${(error as Error).message})`;
    }
  }
}

/** The graph with its weights as further inputs, so that running it copies none. */
function withWeightsAsInputs(
  { graph, inputs, outputs: outputInfos }: NamedGraph,
): { named: NamedGraph; weights: [string, Value][] } {
  const standIns = new Map<Value | undefined, Value>();
  for (const value of allOperands(graph)) {
    if (value.weight) standIns.set(value, { dtype: value.dtype, shape: value.shape });
  }
  const weights = Array.from(standIns.keys(), (value, i): [string, Value] => [`weight#${i}`, value as Value]);
  const { nodes, outputs } = rewritten(graph, (_, node) => {
    node.inputs.forEach((value, i) => node.inputs[i] = standIns.get(value) ?? value);
    return undefined;
  });
  const infos = weights.map(([name, { dtype, shape }]) => ({ name, dtype, shape: shape as Shape }));
  const all = { inputs: [...graph.inputs, ...standIns.values()], nodes, outputs };
  return { named: { graph: all, inputs: [...inputs, ...infos], outputs: outputInfos }, weights };
}

/** Sizes at which the exported graph does not do what the source does. */
export interface Mismatch {
  readonly tracing: Tracing;
  readonly error: GabbroError;
}

function mismatch(source: Source, main: Tracing, tracing: Tracing, problem: string): Mismatch {
  const at = main.outline.findIndex((line, i) => line !== tracing.outline[i]);
  const names = [main, tracing].map(({ graph }) => graph.nodes[at]?.op);
  const name = (tracing.outline.length > main.outline.length ? names[1] : names[0]) || "the model";
  const [here, there] = [tracing, main].map(({ sizes }) => sizesText(source, sizes));
  return {
    tracing,
    error: refusal(`${name} works in another way at ${here} than at ${there}, and ${problem}; ${advice}`),
  };
}

/** Runs the graph that was made from `main` at the sizes of the other tracings. */
export async function firstMismatch(
  source: Source,
  main: Tracing,
  others: readonly Tracing[],
  exported: NamedGraph,
): Promise<Mismatch | undefined> {
  if (others.length === 0) return undefined;
  const isRounded = allOperands(main.graph).some(({ dtype, weight }) =>
    /f16/.test(dtype) || weight && (weight.isQuantized || /8/.test(dtype))
  );
  const isRandom = allNodes(main.graph).some(({ type }) => type.startsWith("Random"));
  const branch = isRandom && others.find((each) => firstOtherCall(each, main));
  if (branch) return mismatch(source, main, branch, "random results cannot be compared");
  const { named, weights } = withWeightsAsInputs(exported);
  using net = await loadOnnx(modelBytes(named), { device: source.device });
  const tensors = persistent(() => Object.fromEntries(weights.map(([name, value]) => [name, contentsOf(value)])));
  try {
    const tolerance = isRandom ? Infinity : tolerances[isRounded ? "rounded" : "exact"];
    const comparison = new Comparison(source, net, tensors, tolerance);
    const limit = Math.max(mostElements, mostTimesMain * elementsIn(main)), agreed = new Set<string>();
    let failure: Mismatch | undefined;
    for (const tracing of others.toSorted((a, b) => elementsIn(a) - elementsIn(b))) {
      const isKnown = agreed.has(`${tracing.outline}`), most = isKnown ? limit : Math.max(limit, mostIfUnchecked);
      const unchecked = isKnown ? undefined : "that is too large to compare the two";
      const problem = elementsIn(tracing) > most ? unchecked : comparison.problemAt(tracing.sizes);
      if (typeof problem === "string") return mismatch(source, main, tracing, problem);
      if (problem) {
        failure ??= mismatch(source, main, tracing, `it could not be run to compare the two (${problem.message})`);
      } else agreed.add(`${tracing.outline}`);
    }
    // If it takes such inputs elsewhere, it was the sizes that it refused, as an index out of range does.
    return failure && agreed.size === 0 && comparison.problemAt(main.sizes) !== undefined ? failure : undefined;
  } finally {
    for (const x of Object.values(tensors)) x.dispose();
  }
}
