// The one large exchange of a training step.

import type { Gradients } from "../autograd/backward.ts";
import { Rows, rowsOf } from "../autograd/rows.ts";
import { untaped } from "../autograd/tape.ts";
import { arange, ones, where, zeros } from "../ops/mod.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { type Collectives, internally } from "./collectives.ts";
import { hashOf } from "./link.ts";
import type { Team } from "./team.ts";

export interface SumOptions {
  /** Summed in the same exchange. */
  readonly more: readonly Tensor[];
  /** Whether the sums must know which rows of their parameters any rank has read, as a lazy optimizer needs. */
  readonly keepsRows?: boolean;
  /** Makes the gradient from its f32 sum. */
  finish?(sum: Tensor, parameter: Tensor): Tensor;
  /** Those of a step in which this rank may be idle. */
  readonly collectives?: Collectives;
}

export interface Summed {
  readonly gradients: Gradients;
  readonly more: readonly Tensor[];
}

/** A parameter that is computed within a trace has no contents to share or to update. */
export function outlastsTrace(x: Tensor): boolean {
  return !x.traced || x.traced.trace.inputs.has(x);
}

export function sumGradients(op: string, team: Team, gradients: Gradients, options: SumOptions): Summed {
  const { more, keepsRows, finish = (sum) => sum, collectives = team.collectives } = options;
  // Ranks may have used their parameters in different orders.
  const entries = [...gradients].filter(([x]) => outlastsTrace(x)).map(([parameter, gradient]) => {
    return { parameter, gradient, number: team.adoptOnce(op, parameter), rows: keepsRows && rowsOf(gradient) };
  }).sort((a, b) => a.number - b.number);
  const which = hashOf(String(entries.map(({ number }) => number))).toString(36);
  return untaped(() =>
    internally(() => {
      const uses = entries.flatMap(({ rows }) => rows ? [usesOf(rows)] : []);
      const all = [...entries.map(({ gradient }) => gradient), ...more, ...uses];
      const sums = [...collectives.sumAll(op, all, `sum (${entries.length} gradients, set ${which})`)];
      const allUses = sums.splice(entries.length + more.length);
      const summed = entries.map(({ parameter, rows }, i): [Tensor, Tensor] => {
        const gradient = finish(sums[i], parameter);
        if (rows) gradient.rows = usedRows(rows, allUses.shift() as Tensor, gradient);
        return [parameter, gradient];
      });
      return { gradients: new Map(summed), more: sums.slice(entries.length) };
    })
  );
}

/** 1 for each row that was read, and 0 for the others. */
function usesOf({ shape, axis, indices }: Rows): Tensor {
  const options = { dtype: "f32", device: indices.device } as const, line = new Rows([shape[axis]], 0, indices);
  try {
    return line.written(zeros(line.shape, options), ones(indices.shape, options));
  } finally {
    line.dispose();
  }
}

function usedRows({ shape, axis }: Rows, uses: Tensor, gradient: Tensor): Rows {
  return new Rows(shape, axis, where(uses.greater(0), arange(uses.size, { device: uses.device }), -1), gradient);
}
