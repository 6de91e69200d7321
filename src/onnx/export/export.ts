// Export, from end to end: trace at many sizes, merge the graphs, free their sizes, check what differed, and write.

import { checkPath, type FilePath } from "../../io/errors.ts";
import type { AnyLayer } from "../../nn/layer.ts";
import { checkArguments, checkBoolean, checkOptions } from "../../tensor/arguments.ts";
import type { OnnxValueInfo } from "../interface.ts";
import type { OnnxModel } from "../model.ts";
import { firstMismatch, type Mismatch } from "./compare.ts";
import type { NamedGraph } from "./encode.ts";
import { type Graph, op, sizeFrom } from "./graph.ts";
import { simplified, withoutRepeats } from "./simplify.ts";
import { freed, NoFormula } from "./sizes/free.ts";
import { merged } from "./sizes/merge.ts";
import { Survey } from "./sizes/survey.ts";
import { type ExportedFunction, type ExportedInput, sourceOf } from "./source.ts";
import { hasSameOutline, type Tracing } from "./tracing.ts";
import { Weights } from "./weights.ts";
import { writeModel } from "./write.ts";

/** Options of {@linkcode exportOnnx}. */
export interface ExportOnnxOptions {
  /** The inputs by name. A function needs them. For a model, each replaces the shape of its input of that name. */
  inputs?: Record<string, ExportedInput>;
  /** Puts the weights in a second file, whose name adds `.data`. Unless given, only a model past 2 GB does. */
  externalData?: boolean;
}

/** Each round halves the doubt about where a formula's steps lie. */
const mostRounds = 24;

interface Draft {
  readonly graph: Graph;
  /** The tracings that it was not made from. */
  readonly others: readonly Tracing[];
}

/** One graph for the tracings that have the outline of `main`, and that `counts` admits. */
function draftFrom(survey: Survey, main: Tracing, counts: (tracing: Tracing) => boolean): Draft {
  for (let round = 1;; round++) {
    const all = survey.tracings;
    const alike = all.filter((each) => each === main || counts(each) && hasSameOutline(each, main));
    const { graph, doubts } = freed(simplified(merged(alike.map((each) => each.graph))));
    for (const { op: name, size, edges } of doubts) {
      const axis = main.sizes.findIndex((_, each) => alike.every(({ sizes }, i) => sizes[each] === size[i]));
      const isSeen = edges.every((edge) => survey.visit(axis, edge - 1) && survey.visit(axis, edge));
      if (!isSeen || round === mostRounds) throw new NoFormula(name, "a number");
    }
    if (survey.tracings.length > all.length) continue;
    return { graph: withoutRepeats(graph), others: all.filter((each) => !alike.includes(each)) };
  }
}

/** A size of 1 is a special case of much arithmetic, so a formula may leave it for the comparison to judge. */
function draftOf(survey: Survey, main: Tracing): Draft {
  try {
    return draftFrom(survey, main, () => true);
  } catch (error) {
    if (!(error instanceof NoFormula)) throw error;
    return draftFrom(survey, main, ({ sizes }) => !sizes.includes(1));
  }
}

/** A size that varies has the name of the first axis that it equals. */
function outputsOf({ source, main, tracings }: Survey): OnnxValueInfo[] {
  const names = new Map(
    source.axes.map((name, i) => [`${tracings.map(({ sizes }) => sizes[i])}`, name] as const).reverse(),
  );
  return main.graph.outputs.map(({ dtype, shape = [] }, i) => {
    const name = main.outputNames[i];
    const sizes = shape.map((_, axis) => {
      const size = sizeFrom(tracings.map(({ graph }) => graph.outputs[i]?.shape?.[axis] as number));
      if (typeof size === "number") return size;
      if (!names.has(`${size}`)) names.set(`${size}`, `${name}_axis${axis}`);
      return names.get(`${size}`) as string;
    });
    return { name, dtype, shape: sizes };
  });
}

/** The graph, with the first sizes at which it would be wrong if there are any. */
async function attempt(survey: Survey, main: Tracing): Promise<{ named: NamedGraph; mismatch?: Mismatch }> {
  survey.weights.hold(main.graph);
  const { graph, others } = draftOf(survey, main),
    named = { graph, inputs: survey.source.inputs, outputs: outputsOf(survey) };
  return { named, mismatch: await firstMismatch(survey.source, main, others, named) };
}

async function graphOf(survey: Survey): Promise<NamedGraph> {
  const { named, mismatch } = await attempt(survey, survey.main);
  if (!mismatch) return named;
  // A branch that does more, as one that cuts long sequences short does, may serve for the other too.
  const { tracing, error } = mismatch;
  const doesMore = tracing.outline.length > survey.main.outline.length && !tracing.sizes.includes(1);
  const second = doesMore ? await attempt(survey, tracing).catch(() => undefined) : undefined;
  if (!second || second.mismatch) throw error;
  return second.named;
}

/**
 * Writes a model, a layer, an imported graph or a function as an ONNX file, for inference. Inputs keep their names and
 * Gabbro's layout, and the batch and every null axis stay free. If something cannot be exported, the error names it
 * and nothing is written.
 *
 * The code is traced, as `jit` would trace it, at some dozens of sizes. The weights are those at the call.
 *
 * @example
 * ```ts ignore
 * await exportOnnx(model, "model.onnx");
 * await exportOnnx(({ x }) => ({ y: x.softmax() }), "softmax.onnx", { inputs: { x: { shape: ["batch", 8] } } });
 * ```
 */
export async function exportOnnx(
  model: AnyLayer | OnnxModel | ExportedFunction,
  path: FilePath,
  options: ExportOnnxOptions = {},
): Promise<void> {
  checkArguments(op, arguments, 3);
  const file = checkPath(op, path), { inputs, externalData } = checkOptions(op, options, ["inputs", "externalData"]);
  if (externalData !== undefined) checkBoolean(op, "externalData", externalData);
  const source = sourceOf(model, inputs);
  using weights = new Weights(source.weightNames);
  await writeModel(await graphOf(new Survey(source, weights)), file, externalData);
}
