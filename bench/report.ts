// Benchmark rows as a Markdown table.

import type { Result, Row } from "./measure.ts";

const digits = (value: number) => String(Number(value.toPrecision(3)));

function figure({ bytes, tokens, ...row }: Row, { seconds, flops = row.flops }: Result): string {
  if (tokens) return `${digits(tokens / seconds)} tokens/s`;
  const time = `${digits(seconds * 1000)} ms`;
  const perSecond = (flops ?? bytes ?? 0) / seconds;
  if (perSecond === 0) return time;
  const rate = perSecond >= 1e12 ? `${digits(perSecond / 1e12)} T` : `${digits(perSecond / 1e9)} G`;
  return `${time}, ${rate}${flops ? "FLOP" : "B"}/s`;
}

/** A peer's cell ends with Gabbro's speed: the peer's time over ours. */
export function cells(row: Row): Record<string, string> {
  const [own] = row.results;
  const peaks = row.results.flatMap(({ peakBytes }) => peakBytes ? [digits(peakBytes / 2 ** 20)] : []);
  return {
    "Work": row.workload,
    ...Object.fromEntries(row.results.map((result) => {
      const { name, seconds } = result;
      return [name, figure(row, result) + (name === own.name ? "" : ` (**${(seconds / own.seconds).toFixed(2)}x**)`)];
    })),
    ...peaks.length > 0 ? { "Peak MiB": peaks.join(" / ") } : {},
  };
}

export function table(rows: readonly Row[]): string {
  const all = rows.map(cells);
  const columns = [...new Set(all.flatMap(Object.keys))].sort((a, b) =>
    Number(a === "Peak MiB") - Number(b === "Peak MiB")
  );
  const lines = [columns, columns.map(() => "---"), ...all.map((row) => columns.map((column) => row[column] ?? ""))];
  const widths = columns.map((_, column) => Math.max(...lines.map((line) => line[column].length)));
  return lines.map((line) => `| ${line.map((text, column) => text.padEnd(widths[column])).join(" | ")} |`).join("\n");
}
