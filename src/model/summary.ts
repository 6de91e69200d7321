import { batchShapeText, listOf, type SymbolicTensor, type Tensors } from "../nn/symbolic.ts";
import { dtypeBytes } from "../tensor/dtype.ts";
import { weightCount } from "../tensor/quantized.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Network } from "./network.ts";

function total(weights: readonly Tensor[], measure = weightCount): number {
  return weights.reduce((sum, weight) => sum + measure(weight), 0);
}

const grouped = (count: number) => count.toLocaleString("en-US");

/** A table with a row for each use of a layer. A weight counts where it is first used. */
export function summaryText(network: Network<Tensors>): string {
  const { inputs, steps } = network.graph("summary");
  const layerNames = new Map(network.innerLayers().map(([name, layer]) => [layer, name]));
  const sources = new Map<SymbolicTensor, string>();
  const counted = new Set<Tensor>();
  const rows = [["Layer", "Kind", "Output", "Parameters", "From"]];
  inputs.forEach((value, i) => {
    const name = value.name ?? (inputs.length > 1 ? `input_${i}` : "input");
    sources.set(value, name);
    rows.push([name, "input", batchShapeText(value.shape), "", ""]);
  });
  for (const { layer, inputs: given, outputs } of steps) {
    const name = layerNames.get(layer) as string, weights = layer.allWeights();
    const fresh = weights.filter((weight) => !counted.has(weight));
    const count = fresh.length === 0 && weights.length > 0 ? "shared" : grouped(total(fresh));
    const shapes = outputs.map(({ shape }) => batchShapeText(shape)).join(", ");
    rows.push([name, layer.kind, shapes, count, listOf(given).map((value) => sources.get(value)).join(", ")]);
    for (const weight of fresh) counted.add(weight);
    for (const value of outputs) sources.set(value, name);
  }

  const isChain = rows.slice(2).every((row, i) => row[4] === rows[i + 1][0]);
  const widths = rows[0].slice(0, isChain ? 4 : 5).map((_, column) =>
    Math.max(...rows.map((row) => row[column].length))
  );
  const [header, ...lines] = rows.map((row) =>
    widths.map((width, column) => column === 3 ? row[column].padStart(width) : row[column].padEnd(width)).join("  ")
      .trimEnd()
  );
  const rule = "─".repeat(widths.reduce((sum, width) => sum + width + 2, -2));
  const weights = [...counted], trainable = total(weights.filter((weight) => weight.requiresGrad));
  const megabytes = total(weights, (weight) => weight.size * dtypeBytes[weight.dtype]) / 1e6;
  const footer = `${grouped(total(weights))} parameters, ${grouped(trainable)} trainable, ` +
    `${megabytes.toFixed(2)} MB on ${network.device}`;
  return [header, rule, ...lines, rule, footer].join("\n");
}
