// At some sizes the source makes other nodes, as Gabbro's own ops do for a batch of one. There the exported graph is run
// beside the source, on made-up inputs, and must give the same.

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
import { allNodes, allOperands, refusal, type Value } from "./graph.ts";
import { advice, type Survey } from "./sizes/survey.ts";
import { shapesAt, sizesText, type Source } from "./source.ts";
import type { Tracing } from "./tracing.ts";
import { contentsOf } from "./weights.ts";
import { modelBytes } from "./write.ts";

/** A run may make this many elements, or a few times what the main tracing would. */
const mostElements = 2 ** 24, mostTimesMain = 4;
/** Of an output's largest element. Rounding to 16 bits or to blocks differs with the order of the work. */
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

  /** What is wrong at these sizes, if anything. */
  problemAt(sizes: readonly number[]): string | undefined {
    const outcomes = fillers.map((fill) =>
      withoutDrawing(() => persistent(() => this.#run(madeUp(this.source, sizes, fill))))
    );
    const failure = outcomes.every((each) => each instanceof Error) && outcomes[0];
    if (failure) return `it could not be run to compare the two (${failure.message})`;
    return outcomes.find((each) => typeof each === "string");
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
  { graph, inputs, outputNames }: NamedGraph,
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
  return { named: { graph: all, inputs: [...inputs, ...infos], outputNames }, weights };
}

/** Refuses the graph unless it gives the source's results at the sizes of these tracings. */
export async function compareAt(
  others: readonly Tracing[],
  exported: NamedGraph,
  { source, main }: Survey,
): Promise<void> {
  if (others.length === 0) return;
  const { named, weights } = withWeightsAsInputs(exported), nodes = allNodes(main.graph);
  const isRounded = allOperands(main.graph).some(({ dtype, weight }) => /f16/.test(dtype) || weight?.isQuantized);
  const isRandom = nodes.some(({ type }) => type.startsWith("Random"));
  using net = await loadOnnx(modelBytes(named), { device: source.device });
  const tensors = persistent(() => Object.fromEntries(weights.map(([name, value]) => [name, contentsOf(value)])));
  try {
    const comparison = new Comparison(
      source,
      net,
      tensors,
      isRandom ? Infinity : tolerances[isRounded ? "rounded" : "exact"],
    );
    const limit = Math.max(mostElements, mostTimesMain * elementsIn(main)), agreed = new Set<string>();
    for (const tracing of others.toSorted((a, b) => elementsIn(a) - elementsIn(b))) {
      const outline = tracing.outline.join("\n");
      const unchecked = agreed.has(outline) ? undefined : "that is too large to compare the two";
      const problem = elementsIn(tracing) > limit ? unchecked : comparison.problemAt(tracing.sizes);
      agreed.add(outline);
      if (!problem) continue;
      const at = main.outline.findIndex((line, i) => line !== tracing.outline[i]);
      const name = at < 0 ? "the model" : main.graph.nodes[at].op || tracing.graph.nodes[at]?.op || "the model";
      const [here, there] = [tracing, main].map(({ sizes }) => sizesText(source, sizes));
      throw refusal(`${name} works in another way at ${here} than at ${there}, and ${problem}; ${advice}`);
    }
  } finally {
    for (const x of Object.values(tensors)) x.dispose();
  }
}
