// Between a rank's run of an axis of samples, and the whole of that axis.

import type { OpCall } from "../ops/call.ts";
import { broadcastTo, slice, transpose } from "../ops/mod.ts";
import { kept, marked, whole } from "../ops/padding/views.ts";
import { modes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { internally } from "./collectives.ts";
import type { Share } from "./share.ts";

/** The rows of all ranks, with their padding. A tensor that has padding has its samples along the first axis. */
export function wholeRows(share: Share, op: string, x: Tensor, axis: number): Tensor {
  const { first, total } = share.fixedPortion(), { rows, collectives } = share;
  const join = (own: Tensor): Tensor => {
    const perRow = own.shape[0] / rows;
    return collectives.join(op, own, first * perRow, total * perRow);
  };
  const order = x.shape.map((_, i) => i === 0 ? axis : i === axis ? 0 : i);
  const y = internally(() => {
    const masks = x.masks?.map(({ real, steps }) => {
      return { real: kept(join(broadcastTo(real, [rows, real.shape[1]]))), batch: whole(0), steps };
    });
    return marked(axis === 0 ? join(x) : transpose(join(transpose(x, order)), order), masks);
  });
  // To those who read the record it is a tile, which also makes an axis longer and changes no cell.
  const again = (other: Tensor) => wholeRows(share, op, other, axis);
  modes.trace?.calls.push({ name: "tile", args: [x, []], result: y, again } satisfies OpCall<"tile">);
  return y;
}

export function ownRows(share: Share, x: Tensor, axis: number): Tensor {
  const { first, total } = share.fixedPortion(), perRow = x.shape[axis] / total, before = Array(axis).fill(null);
  return slice(x, [...before, first * perRow], [...before, (first + share.rows) * perRow]);
}
