// The tables that `summary()` prints.

import { dtypeBytes } from "../tensor/dtype.ts";
import { weightCount } from "../tensor/quantized.ts";
import type { Tensor } from "../tensor/tensor.ts";

function total(weights: readonly Tensor[], measure = weightCount): number {
  return weights.reduce((sum, weight) => sum + measure(weight), 0);
}

export function parameterCount(weights: readonly Tensor[]): string {
  return total(weights).toLocaleString("en-US");
}

/** The first row is the header, and the fourth column the counts of parameters. */
export function summaryTable(rows: readonly string[][], weights: readonly Tensor[], device: string): string {
  const widths = rows[0].map((_, column) => Math.max(...rows.map((row) => row[column].length)));
  const [header, ...lines] = rows.map((row) =>
    widths.map((width, column) => column === 3 ? row[column].padStart(width) : row[column].padEnd(width)).join("  ")
      .trimEnd()
  );
  const rule = "─".repeat(widths.reduce((sum, width) => sum + width + 2, -2));
  const trainable = parameterCount(weights.filter((weight) => weight.requiresGrad));
  const megabytes = total(weights, (weight) => weight.size * dtypeBytes[weight.dtype]) / 1e6;
  const footer = `${parameterCount(weights)} parameters, ${trainable} trainable, ${
    megabytes.toFixed(2)
  } MB on ${device}`;
  return [header, rule, ...lines, rule, footer].join("\n");
}

export function weightsSummary(weights: Record<string, Tensor>): string {
  const all = Object.values(weights);
  const rows = Object.entries(weights).map((
    [name, x],
  ) => [name, x.dtype, `[${x.shape.join(", ")}]`, parameterCount([x])]);
  return summaryTable([["Weight", "Dtype", "Shape", "Parameters"], ...rows], all, all[0]?.device ?? "any device");
}
