// What a sweep of single ops comes to.

import { median, type Row } from "../measure.ts";
import { table } from "../report.ts";
import { floor } from "./sweep.ts";

const speedOf = ({ results: [own, rival] }: Row): number => rival.seconds / own.seconds;
const variations = ["small", "large", "forward", "backward", "eager", "jit", "f32", "f16", "bf16"];

function figures(rows: readonly Row[]): string {
  const speeds = rows.map(speedOf), slow = speeds.filter((speed) => speed < floor);
  return `${rows.length} rows, median ${median(speeds).toFixed(2)}, ${slow.length} below ${floor}`;
}

/** The rows below the floor, worst first, and the count and median of all and of each variation. */
export function summary(rows: readonly Row[]): string {
  const paired = rows.filter(({ results }) => results.length > 1);
  if (paired.length === 0) return table(rows);
  const slow = paired.filter((row) => speedOf(row) < floor).sort((a, b) => speedOf(a) - speedOf(b));
  const parts = [...variations, "dense", "transposed", "sliced"].flatMap((word) => {
    const some = paired.filter(({ workload }) => workload.split(", ").includes(word));
    return some.length > 0 ? [`  ${word}: ${figures(some)}`] : [];
  });
  const total = `Beside PyTorch: ${figures(paired)}. It lacks ${rows.length - paired.length} more.`;
  return [...slow.length > 0 ? [table(slow), ""] : [], total, ...parts].join("\n");
}
