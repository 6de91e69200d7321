import { parameterCount, summaryTable } from "../nn/summary.ts";
import { batchShapeText, isUnbatched, listOf, type SymbolicTensor, type Tensors } from "../nn/symbolic.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Network } from "./network.ts";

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
    const count = fresh.length === 0 && weights.length > 0 ? "shared" : parameterCount(fresh);
    const shapes = outputs.map((y) =>
      isUnbatched(y) ? `[${y.shape.map((size) => size ?? "?").join(", ")}]` : batchShapeText(y.shape)
    ).join(", ");
    rows.push([name, layer.kind, shapes, count, listOf(given).map((value) => sources.get(value)).join(", ")]);
    for (const weight of fresh) counted.add(weight);
    for (const value of outputs) sources.set(value, name);
  }

  const isChain = rows.slice(2).every((row, i) => row[4] === rows[i + 1][0]);
  return summaryTable(rows.map((row) => row.slice(0, isChain ? 4 : 5)), [...counted], network.device);
}
