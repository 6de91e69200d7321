// Ops that move elements: views, joins, padding and indexing.

import * as gb from "gabbro";
import { only, type Op, op } from "../op.ts";

export const moves: Op[] = [
  op("reshape", "x.reshape(-1, 4)", ({ x }) => gb.reshape(x, [-1, 4])),
  op("flatten", "x.flatten()", ({ x }) => gb.flatten(x)),
  op("transpose", "x.t()", ({ x }) => gb.transpose(x)),
  op("slice", "x[1:, 2:-2]", ({ x }) => gb.slice(x, [1, 2], [null, -2])),
  op("squeeze", "scales.squeeze(1)", ({ scales }) => gb.squeeze(scales, 1)),
  op("unsqueeze", "x.unsqueeze(1)", ({ x }) => gb.unsqueeze(x, 1)),
  op("broadcastTo", "row.expand(n, n)", ({ row }, { n }) => gb.broadcastTo(row, [n, n])),
  op("detach", "x.detach()", ({ x }) => gb.detach(x)),
  op("split", "x.split([3, n - 3], 1)[1]", ({ x }, { n }) => only(gb.split(x, [3, n - 3], 1), 1)),
  op("flip", "x.flip(1)", ({ x }) => gb.flip(x, 1)),

  op("concat rows", "torch.cat([x, y])", ({ x, y }) => gb.concat([x, y])),
  op("concat columns", "torch.cat([x, y], 1)", ({ x, y }) => gb.concat([x, y], 1)),
  op("concat short rows", "torch.cat([slim, scales], 1)", ({ slim, scales }) => gb.concat([slim, scales], 1)),
  op("stack", "torch.stack([x, y])", ({ x, y }) => gb.stack([x, y])),
  op("stack last", "torch.stack([x, y], 2)", ({ x, y }) => gb.stack([x, y], 2)),
  op("stack many", "torch.stack([row] * 64)", ({ row }) => gb.stack(Array(64).fill(row))),
  op("tile", "x.tile(2, 2)", ({ x }) => gb.tile(x, [2, 2])),
  op("repeat", "x.repeat_interleave(2, 1)", ({ x }) => gb.repeat(x, 2, 1)),
  op("roll", "x.roll(3, 1)", ({ x }) => gb.roll(x, 3, 1)),
  op("tril", "x.tril()", ({ x }) => gb.tril(x)),
  op("triu", "x.triu(1)", ({ x }) => gb.triu(x, 1)),
  op("diag", "row.diag()", ({ row }) => gb.diag(row)),
  op("diag of a matrix", "x.diag()", ({ x }) => gb.diag(x)),
  ...(["constant", "reflect", "replicate", "circular"] as const).map((mode) =>
    op(`pad ${mode}`, `F.pad(x[None], (2, 2, 2, 2), "${mode}")`, ({ x }) => gb.pad(x, [[2, 2], [2, 2]], { mode }))
  ),

  op("take rows", "x.index_select(0, classes)", ({ x, classes }) => gb.take(x, classes)),
  op("take columns", "x.index_select(1, classes)", ({ x, classes }) => gb.take(x, classes, 1)),
  op("take elements", "row[at]", ({ row, at }) => gb.take(row, at)),
  op("oneHot", "F.one_hot(classes, n).to(dtype)", ({ classes }, { n, dtype }) => gb.oneHot(classes, n, { dtype })),
  ...["columns", "rows"].flatMap((lines, axis) => [
    op(`gather ${lines}`, `x.gather(${axis}, at)`, ({ x, at }) => gb.gather(x, at, axis)),
    op(`scatterAdd ${lines}`, `x.scatter_add(${axis}, at, y)`, ({ x, at, y }) => gb.scatterAdd(x, at, y, axis)),
  ]),
  op("scatter", "x.scatter(1, shuffled, y)", ({ x, shuffled, y }) => gb.scatter(x, shuffled, y, 1)),
  op("scatter max", 'x.scatter_reduce(0, at, y, "amax")', (t) => gb.scatter(t.x, t.at, t.y, 0, { reduce: "max" })),
  op("nonzero", "flags.nonzero()", ({ flags }) => gb.nonzero(flags)),
  op("unique", "few.unique()", ({ few }) => gb.unique(few)),
  op("booleanMask", "x[flags]", ({ x, flags }) => gb.booleanMask(x, flags)),
  op(
    "withMask and a mean",
    "(tokens * real).sum(1) / real.sum(1)",
    ({ tokens }) => gb.scope(() => gb.withMask(tokens, gb.ones(tokens.shape.slice(0, 2), { dtype: "bool" })).mean(1)),
    { setup: "real = torch.ones(*tokens.shape[:2], 1, dtype=torch.bool, device=device)" },
  ),
];
