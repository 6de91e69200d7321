import { sameAs } from "../autograd/tape.ts";
import { input, view } from "../graph/dispatch.ts";
import { GabbroError } from "../native/error.ts";
import * as ops from "../ops/mod.ts";
import { checkArguments, checkChoice, checkInteger, checkOptions } from "../tensor/arguments.ts";
import { isFloat } from "../tensor/dtype.ts";
import { checkUnmasked } from "../tensor/mask.ts";
import { modes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { internally } from "./collectives.ts";
import type { Team } from "./team.ts";

const reductions = ["sum", "mean", "max", "min"] as const;

/** Options of `Group.allReduce`. */
export interface AllReduceOptions {
  /** `"sum"` unless given. */
  op?: "sum" | "mean" | "max" | "min";
}

/**
 * The processes that a launcher has started together. Every rank must make the same calls, in the same order, on
 * tensors of the same shape and dtype. Each call gives all ranks the same bits, works under `jit`, and has a gradient.
 */
export class Group {
  /** This process's number, from 0. */
  readonly rank: number;
  /** How many processes there are. */
  readonly size: number;
  /** Its number among those on its machine. */
  readonly localRank: number;
  /** The id of the device that is this rank's, to which its models go. */
  readonly device: string;
  /** @internal Undefined in a group of one. */
  readonly team: Team | undefined;

  /** @internal Use `join`. */
  constructor(team: Team | undefined, localRank: number, device: string) {
    this.rank = team?.link.rank ?? 0;
    this.size = team?.link.size ?? 1;
    this.localRank = localRank;
    this.device = device;
    this.team = team;
  }

  /** The sum, mean, largest or smallest of each element over the ranks. The mean of integers is a float. */
  allReduce(x: Tensor, options: AllReduceOptions = {}): Tensor {
    const name = "allReduce", { team } = this;
    checkArguments(name, arguments, 2);
    const op = checkChoice(name, "op", checkOptions(name, options, ["op"]).op ?? "sum", reductions);
    checkUnmasked(name, input(name, x));
    return internally(() => {
      if (team && isFloat(x.dtype) && (op === "sum" || op === "mean")) {
        const sum = team.collectives.sum(name, x.cast("f32"), op);
        return (op === "mean" ? sum.div(this.size) : sum).cast(x.dtype);
      }
      // MPI's own maximum may drop a NaN.
      const reduced = ops[op](this.#stacked(`${name} (${op})`, x), 0);
      return op === "sum" && x.dtype !== "bool" ? reduced.cast(x.dtype) : reduced;
    });
  }

  /** The tensor that the root has, which is rank 0 unless given. The others pass one of its shape and dtype. */
  broadcast(x: Tensor, root: number = 0): Tensor {
    const op = "broadcast";
    checkArguments(op, arguments, 2);
    checkUnmasked(op, input(op, x));
    checkInteger(op, "the root", root, 0, this.size - 1);
    return this.team?.collectives.broadcast(op, x, () => root) ?? internally(() => sameAs(op, view(op, x, x), x));
  }

  /** The ranks' tensors, joined in order along their first axis. Single numbers become a vector. */
  allGather(x: Tensor): Tensor {
    const op = "allGather";
    checkArguments(op, arguments, 1);
    checkUnmasked(op, input(op, x));
    const [rows = 1, ...rest] = x.shape;
    return internally(() => this.#stacked(op, x).reshape([this.size * rows, ...rest]));
  }

  /** Waits until every rank has called it. */
  barrier(): void {
    checkArguments("barrier", arguments, 0);
    if (modes.trace) throw new GabbroError("tracing", "barrier: a replay would not repeat it; call it outside jit");
    this.team?.link.meet("barrier");
  }

  #stacked(op: string, x: Tensor): Tensor {
    return this.team?.collectives.stack(op, x) ?? x.unsqueeze(0);
  }
}
