// Checks ops on five axes against the CPU, and prints a table.
//
//   deno run -A examples/five_dimensions.ts [--device D]

import process from "node:process";
import { parseArgs } from "node:util";
import * as gb from "gabbro";

const { device } = parseArgs({ options: { device: { type: "string", default: "vulkan" } } }).values;

const ops: Record<string, (a: gb.Tensor, b: gb.Tensor) => gb.Tensor> = {
  add: gb.add,
  sub: gb.sub,
  mul: gb.mul,
  div: gb.div,
  rmsNorm: (a) => gb.rmsNorm(a),
};
for (let axis = 0; axis < 5; axis++) ops[`concat on axis ${axis}`] = (a, b) => gb.concat([a, b], axis);

gb.seed(1);
gb.setThreads(2);
const [a, b] = [0, 1].map(() => gb.rand([2, 5, 2, 3, 4]).mul(0.9).add(0.1));
const rows = Object.entries(ops).map(([op, run]) => {
  const expected = run(a, b);
  const difference = run(a.to(device), b.to(device)).to("cpu").sub(expected).abs().max().item();
  // NaN fails both comparisons.
  return { op, difference, ok: difference < 1e-4 || difference < 1e-3 * expected.abs().max().item() };
});

console.log(gb.devices().find(({ id }) => id === a.to(device).device)?.name);
console.table(rows);
process.exitCode = rows.every(({ ok }) => ok) ? 0 : 1;
