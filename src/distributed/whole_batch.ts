// Runs a layer or a loss of the user's on a rank's rows, so that each call gives this rank's part of what it would on
// the whole batch. A call that mixes the samples is made on the rows of all ranks, with the arguments of one process.

import { withGradient } from "../autograd/tape.ts";
import { view } from "../graph/dispatch.ts";
import { GabbroError } from "../native/error.ts";
import { isEven } from "../model/even_sizes.ts";
import type { AnyLayer } from "../nn/layer.ts";
import { opNamed } from "../nn/saved_op.ts";
import type { OpName } from "../ops/call.ts";
import { sameShape } from "../tensor/layout.ts";
import { modes, type Observer, withMode } from "../tensor/modes.ts";
import type { BatchShare, Intercept, StepName } from "../tensor/share.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { mapTensors, tensorsIn } from "../tensor/tree.ts";
import { internally } from "./collectives.ts";
import { ignoresBatch, isLocal, isSeparable } from "./locality.ts";
import { type BatchCall, batchCalls, rehearse, settingsOf } from "./outline.ts";
import { pooled, pools } from "./pooling.ts";
import { ownRows, wholeRows } from "./rows.ts";
import type { Share } from "./share.ts";

type Code<Result> = (samples: readonly Tensor[]) => Result;
type Run = (args: readonly unknown[]) => unknown;

/** How a rank makes a call: as all ranks do, on its own rows, on those and then summed, or on the rows of all. */
type Way = "alike" | "local" | "pooled" | "gathered";

interface Step {
  readonly call: BatchCall;
  readonly way: Way;
}

const noticed = new Set<string>();

/** Whether it and all the layers inside it are built in, and so keep the samples apart or know of the group. */
export function isRowwise(layer: AnyLayer): boolean {
  return layer.allLayers().keys().every((each) => isEven(each) && !each.isOp);
}

/** `isModel` says that the code is most of the work of a step. */
export function overBatch<Result>(
  share: Share,
  samples: readonly Tensor[],
  fn: Code<Result>,
  isModel: boolean,
): Result {
  if (share.portion().total === 1) return share.alone(() => fn(samples));
  const steps = stepsOf(share, samples, fn);
  const isRepeated = typeof steps === "string" ||
    steps.some(({ call, way }) => call.name === "compound" && way === "gathered");
  if (isModel && isRepeated) noteRepeatedWork(share, typeof steps === "string" ? steps : mixesWithin);
  if (typeof steps !== "string") return follow(share, steps, () => fn(samples));
  const result = share.alone(() => fn(samples.map((x) => wholeRows(share, "the group", x, 0))));
  return share.alone(() => mapTensors(result, (y) => y.shape.length > 0 ? ownRows(share, y, 0) : y)) as Result;
}

const mixesWithin = "has an ONNX graph or a custom op that mixes the samples";

function noteRepeatedWork({ sharing }: Share, reason: string): void {
  if (!sharing.team.isLeader || noticed.has(reason)) return;
  noticed.add(reason);
  const effect = "each rank computes that on the whole batch: the results are right, but more ranks are no faster";
  console.warn(`gabbro: the model ${reason}, so ${effect}`);
}

/** Or else why every rank must run all of the code on the whole batch. It is the same answer on all ranks. */
function stepsOf(share: Share, samples: readonly Tensor[], fn: Code<unknown>): Step[] | string {
  const calls = batchCalls(share, samples, fn), varies = "makes other calls for another size of batch";
  if (!calls) return varies;
  const steps = calls.map((call) => ({ call, way: wayOf(call) }));
  const obstacle = steps.map(obstacleOf).find((each) => each !== undefined);
  if (obstacle) return obstacle;
  return rehearse(samples, 1, (standIns) => follow(share.ofFirstRow(), steps, () => fn(standIns))) ? steps : varies;
}

function wayOf(call: BatchCall): Way {
  if (ignoresBatch(call)) return "alike";
  if (isLocal(call)) return "local";
  const isReduced = call.results.every((y) => call.axesOf(y).length === 0 && !y.masks);
  return isReduced && pools(call.name) && isSeparable(call) ? "pooled" : "gathered";
}

function obstacleOf({ call, way }: Step): string | undefined {
  const { name, inputs, results, splitOf } = call;
  if (name === "gradient") return "takes a gradient in its forward pass";
  if (way === "alike" || (way === "local" && !(call.isInLoop && exchangesWithin(call)))) return undefined;
  if (name === "loop" || call.isInLoop) return "has a loop that mixes the samples";
  if (name === "assign") return "assigns to a tensor that has samples";
  const isBatchFirst = (x: Tensor) => x.masks?.every(({ batch, steps }) => batch.axis === 0 && steps.axis > 0) ?? true;
  const isMovable = (x: Tensor) => !x.masks || (splitOf(x) === 0 && isBatchFirst(x));
  return way === "pooled" || [...inputs, ...results].every(isMovable) ? undefined : "mixes padded sequences";
}

function exchangesWithin({ name, inputs }: BatchCall): boolean {
  return name === "batchNorm" || (name === "dropout" && inputs[0].masks !== undefined);
}

function follow<Result>(share: Share, steps: readonly Step[], fn: () => Result): Result {
  const follower = new Follower(share, steps, 0), result = withMode("share", follower.mode, fn);
  follower.finish();
  return result;
}

/** Goes through the steps as the code makes its calls. */
class Follower {
  readonly mode: BatchShare;
  /** The wholes of which tensors are this rank's rows, so that a run of calls that mix them makes one exchange. */
  readonly #wholes = new WeakMap<Tensor, { whole: Tensor; observer: Observer | undefined }>();
  #next: number;

  constructor(readonly share: Share, readonly steps: readonly Step[], next: number) {
    this.#next = next;
    this.mode = share.with({ intercept: this.#intercept, fork: () => new Follower(share, steps, this.#next).mode });
  }

  finish(): void {
    if (this.#next < this.steps.length) throw this.#mismatchError(this.steps[this.#next].call.name);
  }

  readonly #intercept: Intercept = (name, own, run) => {
    const { call, way } = this.steps[this.#next++] ?? {}, given = tensorsIn(name, "a call", own), { share } = this;
    if (call?.name !== name || call.inputs.length !== given.length) throw this.#mismatchError(name);
    if (way === "gathered") return share.alone(() => this.#gathered(call, own, given, run));
    const isSame = !call.readsSize && settingsOf(name, own) === settingsOf(name, call.args);
    if (!isSame) share.fixedPortion();
    const args = isSame ? own : withTensors(call.args, given), compute = () => rerun(name, own, args, run);
    if (way === "alike") return share.alone(() => name === "compound" ? this.#jointly(call, args, run) : compute());
    if (way === "pooled" && pools(name)) return share.within(() => pooled(share, name, args, compute() as Tensor));
    const axis = call.splitOf(call.inputs[0]) ?? call.splitOf(call.results[0]);
    return withMode("share", share.with({ spanOf: (shape) => share.spanOf(shape, axis) }), () => {
      const shapes = call.results.map((y) => share.ownShape(y.shape, call.splitOf(y) as number)).values();
      // `squeeze` would take the axis of a rank that has one row.
      return mapTensors(compute(), (y) => {
        const shape = shapes.next().value ?? y.shape;
        return sameShape(y.shape, shape) ? y : y.reshape(shape);
      });
    });
  };

  #gathered(call: BatchCall, own: readonly unknown[], given: readonly Tensor[], run: Run): unknown {
    const { name, inputs, results, splitOf } = call, { share } = this, { observer } = modes;
    share.fixedPortion();
    const wholes = given.map((x, i) => {
      const axis = splitOf(inputs[i]), known = this.#wholes.get(x);
      if (axis === undefined) return x;
      // `recompute` runs its function under an observer, and both of its runs must read the same tensors.
      const isKept = known && !known.whole.isDisposed && known.observer === observer;
      return isKept ? known.whole : wholeRows(share, name, x, axis);
    });
    const args = withTensors(isOp(name) ? call.args : own, wholes), places = results.map(splitOf).values();
    const result = name === "compound" ? this.#jointly(call, args, run) : rerun(name, own, args, run);
    return mapTensors(result, (whole) => {
      const axis = places.next().value;
      if (axis === undefined) return whole;
      const part = ownRows(share, whole, axis);
      this.#wholes.set(part, { whole, observer });
      return part;
    });
  }

  /**
   * A compound step that all ranks compute alike. A custom op's gradient need not be linear in the upstream one, so
   * each rank gives it the sum of all the ranks', and passes on its share of what comes out.
   */
  #jointly({ isInLoop }: BatchCall, args: readonly unknown[], run: Run): unknown {
    const op = "customOp", { share } = this;
    if (args[1] === undefined || isInLoop) return run(args);
    const passed = (x: Tensor, gradient: (g: Tensor) => Tensor): Tensor => {
      const y = internally(() => withGradient(op, view(op, x, x), { of: x, gradient }));
      y.masks = x.masks;
      return y;
    };
    const given = mapTensors(args, (x) => passed(x, (g) => g.mul(share.fraction(op, g.device)))) as unknown[];
    return passed(run(given) as Tensor, (g) => share.sum(op, g.cast("f32")));
  }

  #mismatchError(name: StepName): GabbroError {
    const { rows } = this.share, { total } = this.share.portion();
    const problem =
      `a layer or a loss makes other calls for this rank's ${rows} rows than for the ${total} of the batch`;
    return new GabbroError("unsupported", `${name}: ${problem}; in a group, let it treat both sizes alike`);
  }
}

function isOp(name: StepName): name is OpName {
  return !["rowwise", "compound", "loop", "gradient"].includes(name);
}

/** An op's own `run` knows only the arguments that it was called with. */
function rerun(name: StepName, own: readonly unknown[], args: readonly unknown[], run: Run): unknown {
  if (args === own || !isOp(name)) return run(args);
  return withMode("asLogits", undefined, () => opNamed(name)(...args));
}

function withTensors(args: readonly unknown[], tensors: readonly Tensor[]): unknown[] {
  const each = tensors.values();
  return mapTensors(args, () => each.next().value) as unknown[];
}
