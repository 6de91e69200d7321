// Export, from end to end: trace at many sizes, merge the graphs, free their sizes, check what differed, and write.

import { checkPath, type FilePath } from "../../io/errors.ts";
import type { AnyLayer } from "../../nn/layer.ts";
import { checkArguments, checkBoolean, checkOptions } from "../../tensor/arguments.ts";
import type { OnnxModel } from "../model.ts";
import { compareAt } from "./compare.ts";
import { type Graph, op } from "./graph.ts";
import { simplified, withoutRepeats } from "./simplify.ts";
import { freed, NoFormula } from "./sizes/free.ts";
import { merged } from "./sizes/merge.ts";
import { Survey } from "./sizes/survey.ts";
import { type ExportedFunction, type ExportedInput, sourceOf } from "./source.ts";
import type { Tracing } from "./tracing.ts";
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

/** One graph for all the tracings that have the main one's outline and that `counts` admits, and the other tracings. */
function generalized(survey: Survey, counts: (tracing: Tracing) => boolean): { graph: Graph; others: Tracing[] } {
  const { main } = survey, outline = main.outline.join("\n");
  for (let round = 1;; round++) {
    const all = survey.tracings.filter((each) => each !== main);
    const alike = [main, ...all.filter((each) => counts(each) && each.outline.join("\n") === outline)];
    const { graph, doubts } = freed(simplified(merged(alike.map((each) => each.graph))));
    for (const { op: name, size, edges } of doubts) {
      const axis = main.sizes.findIndex((_, each) => alike.every(({ sizes }, i) => sizes[each] === size[i]));
      const isSeen = edges.every((edge) => survey.visit(axis, edge - 1) && survey.visit(axis, edge));
      if (!isSeen || round === mostRounds) throw new NoFormula(name, "a number");
    }
    if (survey.tracings.length > all.length + 1) continue;
    return { graph: withoutRepeats(graph), others: all.filter((each) => !alike.includes(each)) };
  }
}

/** The least sizes are special cases of much arithmetic, so a formula may leave them for the comparison to judge. */
function graphOf(survey: Survey): { graph: Graph; others: Tracing[] } {
  try {
    return generalized(survey, () => true);
  } catch (error) {
    if (!(error instanceof NoFormula)) throw error;
    return generalized(survey, ({ sizes }) => !sizes.includes(1));
  }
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
  const survey = new Survey(source, weights), { main } = survey;
  weights.hold(main.graph);
  const { graph, others } = graphOf(survey), named = { graph, inputs: source.inputs, outputNames: main.outputNames };
  await compareAt(others, named, survey);
  await writeModel(named, file, externalData);
}
