import { writeFileSync } from "node:fs";
import process from "node:process";
import * as gb from "gabbro";
import { join } from "gabbro/distributed";
import { flat } from "../../support/close.ts";

const [folder] = process.argv.slice(2), group = await join(), { rank, size, localRank } = group;
const own = gb.tensor([rank + 1, -rank]), w = gb.param([1, 2]);
// Longer than one piece on the host, and than one for each rank in MPI.
const large = gb.arange(2 ** 22 + 5).cast("f32").mul(1 / 1024).floor();
const isRight = (found: gb.Tensor, expected: gb.Tensor): boolean =>
  found.equal(expected).cast("f32").min().item() === 1;
const results = {
  place: [rank, size, localRank],
  drawn: flat(gb.rand([2])),
  reduced: (["sum", "mean", "max", "min"] as const).map((op) => flat(group.allReduce(own, { op }))),
  integers: flat(group.allReduce(gb.tensor([2 ** 24 + 1], { dtype: "i32" }))),
  withNaN: flat(group.allReduce(gb.tensor([rank === size - 1 ? NaN : 1]), { op: "max" })).map(String),
  empty: group.allReduce(gb.zeros([0, 2])).shape,
  broadcast: flat(group.broadcast(own.cast("bf16"), size - 1).cast("f32")),
  gathered: gb.jit((x) => group.allGather(x.unsqueeze(0).mul(2)))(own).toArray(),
  gradient: flat(gb.backward(gb.withGradTape(() => group.allGather(w).sum().mul(rank + 1))).get(w) as gb.Tensor),
  large: [
    isRight(group.allReduce(large), large.mul(size)),
    isRight(group.broadcast(large.add(rank)), large),
    isRight(
      group.allGather(large.slice([0], [2 ** 21 + 5]).add(rank)).slice([-(2 ** 21 + 5)]).sub(size - 1),
      large.slice([0], [2 ** 21 + 5]),
    ),
  ],
};
group.barrier();
// At exit, after the group has ended.
process.on("exit", () => writeFileSync(`${folder}/${rank}.json`, JSON.stringify(results)));
