// One rank's rows of a batch, and how a step makes up for those that it lacks.

import type { Gradients } from "../autograd/backward.ts";
import { mapTo } from "../graph/dispatch.ts";
import { identity } from "../graph/eager.ts";
import { Scalar } from "../graph/node.ts";
import type { Trace } from "../graph/trace.ts";
import type { AnyLayer } from "../nn/layer.ts";
import type { OpCall } from "../ops/call.ts";
import { add, full, split, stack } from "../ops/mod.ts";
import type { Shape } from "../tensor/layout.ts";
import { modes, withMode } from "../tensor/modes.ts";
import type { BatchShare, Moments, Span } from "../tensor/share.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { Collectives, internally } from "./collectives.ts";
import type { Summed } from "./gradients.ts";
import type { Link } from "./link.ts";
import type { Team } from "./team.ts";
import { isRowwise, overBatch } from "./whole_batch.ts";

/** What a step's plan depends on, beside the shape of the rank's own rows. */
export interface Sharing {
  readonly team: Team;
  /** Whether all ranks' samples have the same shape. */
  readonly isUniform: boolean;
  /** The rows of the whole batch, up to the number from which batch norm has enough. */
  readonly totalIfFew: number;
  /** Where the rank's rows lie in the whole batch, once the team has a plan that depends on that. */
  readonly place?: string;
}

/** What may change from one replay of that plan to the next. */
export interface Portion {
  /** The place of the rank's first row in the whole batch, and the rows of that. */
  readonly first: number;
  readonly total: number;
  /** It has no rows, and computes on a borrowed one. */
  readonly isIdle: boolean;
  /** The first rank that has rows. */
  readonly lead: number;
}

export class Share implements BatchShare {
  readonly collectives: Collectives;
  /** The calls that were made as one process would make them. */
  private readonly madeAlone = new Set<OpCall>();

  constructor(link: Link, readonly rows: number, readonly sharing: Sharing, readonly portion: () => Portion) {
    this.collectives = new Collectives(link, () => portion().isIdle);
  }

  /** The portion, for a plan that holds for no other. */
  fixedPortion(): Portion {
    this.sharing.team.plansForPlaces = true;
    return this.portion();
  }

  /** That of a rank with one row of the same batch, for a trace that is never run. */
  ofFirstRow(): Share {
    return new Share(this.collectives.link, 1, this.sharing, () => ({ ...this.portion(), first: 0 }));
  }

  /** The same to the ops, but for some changes. */
  with(changes: Partial<BatchShare>): BatchShare {
    return Object.assign(Object.create(this), changes);
  }

  /** Of this rank's part of a tensor whose samples lie along the axis. */
  ownShape(whole: Shape, axis: number): Shape {
    return whole.with(axis, whole[axis] / this.portion().total * this.rows);
  }

  /** How many times a call's rows the batch has, as far as that is fixed for the plan and the same on all ranks. */
  growthAt(call: OpCall): number {
    if (this.madeAlone.has(call)) return 1;
    const { isUniform, totalIfFew } = this.sharing;
    return isUniform ? totalIfFew / this.rows : Infinity;
  }

  /** Unless told, it takes the samples to lie along the first axis. */
  spanOf(shape: Shape, axis: number = 0): Span | undefined {
    const { portion } = this, perRow = shape[axis] / this.rows;
    if (!Number.isInteger(perRow)) return undefined;
    return { axis, before: () => portion().first * perRow, whole: () => portion().total * perRow };
  }

  sum(op: string, x: Tensor): Tensor {
    return this.collectives.sum(op, x);
  }

  sumBefore(op: string, count: Tensor): Tensor {
    const { collectives } = this;
    return internally(() => collectives.stack(op, count).slice([0], [collectives.link.rank]).sum(0).cast("i32"));
  }

  /** Chan's formula, so that one exchange gives both the mean and the variance. */
  moments(op: string, own: Moments): Record<keyof Moments, Tensor> {
    return internally(() => {
      const zero = full(own.variance.shape, 0, { dtype: "f32", device: own.variance.device });
      const parts = stack([own.count, own.estimate, own.offset, own.variance].map((each) => add(zero, each)));
      const [counts, estimates, offsets, variances] = split(this.collectives.stack(op, parts), [1, 1, 1, 1], 1)
        .map((part) => part.squeeze(1));
      const count = counts.detach().sum(0), shares = counts.detach().div(count.maximum(1));
      const estimate = estimates.mul(shares).sum(0).detach(), means = estimates.sub(estimate).add(offsets);
      const offset = means.mul(shares).sum(0);
      return { count, estimate, offset, variance: variances.add(means.sub(offset).square()).mul(shares).sum(0) };
    });
  }

  readonly isRowwise: (layer: AnyLayer) => boolean = isRowwise;

  overBatch<Result>(samples: readonly Tensor[], fn: (samples: readonly Tensor[]) => Result, model?: AnyLayer): Result {
    return model && isRowwise(model) ? fn(samples) : overBatch(this, samples, fn, model !== undefined);
  }

  /** Runs code that has the whole batch, or nothing of it. */
  alone<Result>(fn: () => Result): Result {
    const calls = modes.trace?.calls ?? [], start = calls.length, result = withMode("share", undefined, fn);
    for (const call of calls.slice(start)) this.madeAlone.add(call);
    return result;
  }

  /** Runs ops on this rank's rows, as they are called. */
  within<Result>(fn: () => Result): Result {
    return withMode("share", this, fn);
  }

  /** An f32 that each replay works out from how many times the rank's own rows the whole batch has. */
  ofGrowth(op: string, device: string, value: (growth: number) => number): Tensor {
    return mapTo(op, identity, [new Scalar(() => value(this.portion().total / this.rows))], [], "f32", device);
  }

  fraction(op: string, device: string): Tensor {
    return this.ofGrowth(op, device, (growth) => 1 / growth);
  }

  /** One that follows from the shapes needs no exchange. */
  wholeCount(op: string, count: Tensor): Tensor {
    const origin = count.traced?.origin;
    if (origin?.kind !== "number" || !this.sharing.isUniform) return this.collectives.sum(op, count, "count");
    const own = origin.scalar.read();
    return this.ofGrowth(op, count.device, (growth) => own * growth);
  }

  /** A gradient that passed through f16 is rounded to it again, and so overflows where that of one process would. */
  sumGradients(op: string, gradients: Gradients, more: readonly Tensor[], keepsRows: boolean): Summed {
    const { calls } = modes.trace as Trace, { collectives } = this;
    const halved = new Set(calls.flatMap(({ name, args }) => name === "cast" && args[1] === "f16" ? [args[0]] : []));
    const finish = (sum: Tensor, parameter: Tensor): Tensor =>
      (halved.has(parameter) ? sum.cast("f16") : sum).cast(parameter.dtype);
    return this.sharing.team.sumGradients(op, gradients, { more, keepsRows, finish, collectives });
  }

  /** Leaves all ranks with the same contents in state that a layer has assigned. */
  unify(op: string, state: Tensor): void {
    state.assign(this.collectives.broadcast(op, state, () => this.portion().lead));
  }
}
