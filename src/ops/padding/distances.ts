// Padding through ops that compare vectors, or look values up among others.

import { broadcastShapes, checkAxis } from "../../tensor/layout.ts";
import { DependsOnPadding } from "../../tensor/mask.ts";
import { checkTensor } from "../../tensor/tensor.ts";
import { cdist, cosineSimilarity, normalize } from "../distances.ts";
import { broadcastTo } from "../shape.ts";
import { checkRowsAreReal, masksFor } from "./elementwise.ts";
import { masksAfter } from "./reductions.ts";
import { aligned, filledWith, marked, masksOf, merged, moved, type Rules } from "./views.ts";

/** A vector that is all padding has no length, and the least `eps` keeps it from a division by 0. */
function checkEps(options: { eps?: number } | undefined): void {
  if (options?.eps === 0) throw new DependsOnPadding("padding has no direction, so eps must be above 0");
}

export const distanceRules: Rules<"normalize" | "cosineSimilarity" | "cdist" | "searchSorted"> = {
  normalize(_call, x, options) {
    checkEps(options);
    return marked(filledWith(normalize(filledWith(x, 0), options), 0, masksOf(x)), x.masks);
  },
  cosineSimilarity({ op }, a, b, options) {
    checkEps(options);
    const shape = broadcastShapes(op, checkTensor(op, a).shape, checkTensor(op, b).shape);
    const masks = masksFor([a, b], shape), [u, v] = [a, b].map((x) => filledWith(broadcastTo(x, shape), 0, masks));
    const y = cosineSimilarity(u, v, options);
    return marked(y, masksAfter({ masks }, [checkAxis(op, options?.axis ?? -1, shape)], false));
  },
  cdist({ op }, a, b, options) {
    for (const x of [a, b]) checkRowsAreReal(checkTensor(op, x));
    const y = cdist(filledWith(a, 0), filledWith(b, 0), options), rank = y.shape.length;
    const columns = moved(aligned(b, rank), (axis) => axis === rank - 2 ? rank - 1 : axis);
    return marked(y, merged([...aligned(a, rank), ...columns]));
  },
  searchSorted({ run }, sorted, values) {
    checkRowsAreReal(sorted);
    return marked(run(), merged([...masksOf(sorted), ...masksOf(values)]));
  },
};
