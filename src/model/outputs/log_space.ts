// The logits of probabilities, computed again from what the probabilities were made of. In f32 a sigmoid of 17 is
// already 1 and a softmax soon gives 0, so the logarithm of the finished value would lose a confident mistake's loss and
// gradient. Where an op has no rule here, that logarithm is what remains.

import { untaped } from "../../autograd/tape.ts";
import type { OpCall, OpName } from "../../ops/call.ts";
import * as ops from "../../ops/mod.ts";
import { marked } from "../../ops/padding/views.ts";
import { sameShape } from "../../tensor/layout.ts";
import { modes, withMode } from "../../tensor/modes.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { gatesOf } from "./elementwise.ts";
import { axesFromEnd, isSameGate, type Known, totalAlong } from "./facts.ts";
import { isPoint } from "./interval.ts";
import type { Kind, Task } from "./kind.ts";
import { isConversion, reshapes, tensorsAmong } from "./record.ts";

type Operand = Tensor | number;

/** What stands for 0. Its reciprocal is a gradient, and leaves room for a sample's weight. */
const tiny = 2 ** -120;
/** What stands for a difference from 1 that f32 has rounded away. */
const roundedAway = 2 ** -25;
/** Keeps the logarithm of a class that was ruled out finite, so that no gradient is NaN. */
const lowest = -1e30;
const mostDepth = 48;

/** Ops that give cells of their first argument, and so commute with any function of a cell. */
const movers: readonly OpName[] = [
  ...reshapes,
  ...["to", "transpose", "flip", "broadcastTo", "slice", "split", "take", "gather", "concat", "stack"] as const,
  ...["tile", "repeat", "roll"] as const,
];

const isClose = (a: number, b: number): boolean => Math.abs(a - b) < 1e-6;
const logOfNumber = (x: number): number => Math.log(x > 0 ? x : tiny);
const logSigmoid = (z: Tensor): Tensor => z.neg().softplus().neg();

function logAddExp(a: Operand, b: Operand): Tensor {
  return ops.maximum(a, b).add(ops.sub(a, b).abs().neg().exp().log1p());
}

/** `log(1 - softmax(z))`. For the one class that may be near 1, that is the sum of the others. */
function logOfOthers(logs: Tensor, axis: number): Tensor {
  const isTop = logs.greater(Math.log(0.75));
  const others = ops.where(isTop, lowest, logs).logSumExp(axis, { keepDims: true });
  return ops.where(isTop, others, ops.where(isTop, -1, logs).exp().neg().log1p());
}

/** The call again, with another first argument, and perhaps as another op. */
function repeated(call: OpCall, y: Tensor, first: unknown, name: OpName = call.name): Tensor {
  if (call.again) return call.again(first as Tensor);
  const result = Reflect.apply(ops[name as "reshape"], undefined, [first, ...call.args.slice(1)]);
  return Array.isArray(result) ? result[(call.result as Tensor[]).indexOf(y)] : result;
}

/** A sum or a mean of values that are given as logarithms. It repeats the op itself, which leaves padding out. */
function reducedLogs(call: OpCall<"sum" | "mean">, y: Tensor, logs: Tensor): Tensor {
  const peak = logs.detach().max(call.args[1], { keepDims: true });
  return repeated(call, y, logs.sub(peak).exp()).maximum(tiny).log().add(peak.reshape(y.shape));
}

class LogSpace {
  readonly #known: Known;
  readonly #results = new Map<string, Tensor>();
  /** Traced tensors that their layer has disposed. A trace frees nothing, so they can be used a while longer. */
  readonly #borrowed = new Set<Tensor>();
  #depth = 0;

  constructor(known: Known) {
    this.#known = known;
  }

  [Symbol.dispose](): void {
    for (const x of this.#borrowed) x.isDisposed = true;
  }

  /** The call that made `x`, if a gradient that goes to its arguments by another way comes out the same. */
  #producerOf(x: Tensor): OpCall | undefined {
    const call = this.#depth < mostDepth ? this.#known.record.producerOf(x) : undefined;
    if (!call) return undefined;
    const operands = tensorsAmong(call.args);
    // A custom op has given a detached tensor a rule of its own, and `recompute` has spent the tape within it.
    if (modes.taping && (call.name === "detach" || operands.some(({ node }) => node?.isSpent))) return undefined;
    for (const operand of operands.filter(({ isDisposed, traced }) => isDisposed && traced)) {
      this.#borrowed.add(operand);
      operand.isDisposed = false;
    }
    return call;
  }

  /** Computes some function of `x` once, in the shape and with the masks of `x`. */
  #derive(what: string, x: Tensor, compute: (call: OpCall | undefined) => Tensor): Tensor {
    const key = `${what} ${x.order} ${modes.taping}`, run = () => compute(this.#producerOf(x));
    let y = this.#results.get(key);
    if (y) return y;
    this.#depth++;
    y = x.requiresGrad ? run() : untaped(run);
    this.#depth--;
    this.#results.set(key, y = likeOf(x, y));
    return y;
  }

  #isPositive(...xs: Operand[]): boolean {
    return xs.every((x) => this.#known.of(x).bounds[0] >= 0);
  }

  #constantOf(x: Operand): number | undefined {
    const { bounds, sources } = this.#known.of(x);
    return sources === 0 && isPoint(bounds) ? bounds[0] : undefined;
  }

  /** `each` of the cells that the call picks, or undefined if it does more than pick them. */
  #picked(call: OpCall, y: Tensor, each: (x: Operand) => Operand): Tensor | undefined {
    const [first] = call.args;
    const ofTensor = (x: Tensor) => likeOf(x, each(x));
    if (call.name === "detach" || (call.name === "cast" && isConversion(call))) return ofTensor(call.args[0]);
    if (call.name === "where") return ops.where(call.args[0], each(call.args[1]), each(call.args[2])).cast("f32");
    const isPicking = movers.includes(call.name) || (call.name === "withMask" && (call.args[1] || !call.args[0].masks));
    if (!isPicking) return undefined;
    return repeated(call, y, Array.isArray(first) ? first.map(ofTensor) : ofTensor(first as Tensor));
  }

  /** The argument of the activation that made `x`, if nothing but its dtype and shape has changed since. */
  logits(x: Tensor, task: Task): Tensor | undefined {
    const original = this.#known.record.before(x, [...reshapes, "withMask"]);
    let isTaped = modes.taping, call: OpCall | undefined;
    for (let y = x;; y = call.args[0] as Tensor) {
      isTaped &&= y.requiresGrad;
      call = withMode("taping", isTaped, () => this.#producerOf(y));
      if (!call || (call.name === "withMask" && call.args[0].masks && !call.args[1])) return undefined;
      if (y === original) break;
    }
    const isOwn = task === "binary" ? call.name === "sigmoid" : call.name === "softmax" &&
      [-1, original.shape.length - 1].includes(call.args[1] ?? -1) && original.shape.at(-1) === x.shape.at(-1);
    if (!isOwn) return undefined;
    const z = call.args[0] as Tensor;
    return withMode("taping", isTaped, () => viewOf(x, z.cast("f32").to(x.device), "reshape"));
  }

  /** `log(x)`. */
  log(x: Tensor): Tensor;
  log(x: Operand): Operand;
  log(x: Operand): Operand {
    if (typeof x === "number") return logOfNumber(x);
    return this.#derive("log", x, (call) => (call && this.#logOf(call, x)) ?? x.cast("f32").maximum(tiny).log());
  }

  #logOf(call: OpCall, y: Tensor): Tensor | undefined {
    const picked = this.#picked(call, y, (x) => this.log(x));
    if (picked) return picked;
    if (call.name === "sigmoid") return logSigmoid(call.args[0].cast("f32")).maximum(lowest);
    if (call.name === "softmax") return ops.logSoftmax(call.args[0].cast("f32"), call.args[1]).maximum(lowest);
    if (call.name === "exp") return this.logarithms(call.args[0]).maximum(lowest);
    const [a, b] = call.args as [Tensor, Operand];
    if (!(a instanceof Tensor || typeof a === "number") || !this.#isPositive(a)) return undefined;
    switch (call.name) {
      case "add":
        return this.#isPositive(b) ? logAddExp(this.log(a), this.log(b)) : undefined;
      case "sub": {
        const whole = this.#constantOf(a);
        return whole !== undefined && b instanceof Tensor ? this.logBelow(whole, b) : undefined;
      }
      case "mul":
      case "div":
        return this.#isPositive(b) ? ops[call.name === "mul" ? "add" : "sub"](this.log(a), this.log(b)) : undefined;
      case "square":
      case "sqrt":
        return this.log(a).mul(call.name === "square" ? 2 : 0.5);
      case "pow":
        return typeof b === "number" ? this.log(a).mul(b) : undefined;
      case "maximum":
      case "minimum":
      case "clamp":
        return this.#limited(call, (x) => this.log(x), false);
      case "sum":
      case "mean":
        return reducedLogs(call, y, this.log(a));
      case "max":
      case "min":
      case "maxPool2d":
        return repeated(call, y, this.log(a));
      default:
        return undefined;
    }
  }

  /** A maximum, a minimum or a clamp, through a function that rises or falls. */
  #limited(
    call: OpCall<"maximum" | "minimum" | "clamp">,
    each: (x: Operand) => Operand,
    falls: boolean,
  ): Tensor | undefined {
    const operands = call.args.map((x) => x ?? undefined), [x, ...limits] = operands;
    const isOpen = (limit: Operand | undefined, i: number) =>
      call.name === "clamp" && (limit === undefined || (i === 0 ? limit === 0 : limit === Infinity));
    if (!this.#isPositive(...operands.filter((each) => each !== undefined))) return undefined;
    const given = limits.map((limit, i) => isOpen(limit, i) ? null : each(limit as Operand));
    if (call.name === "clamp") {
      return ops.clamp(likeOf(x as Tensor, each(x as Tensor)), ...falls ? given.reverse() : given);
    }
    return ((call.name === "maximum") !== falls ? ops.maximum : ops.minimum)(each(x as Operand), given[0] as Operand);
  }

  /** `x`, which is logarithms, without the -Infinity of a probability that was rounded to 0. */
  logarithms(x: Tensor): Tensor {
    return this.#derive("logarithms", x, (call) => {
      if (call?.name === "log" && this.#isPositive(call.args[0])) return this.log(call.args[0]);
      const isOfLogs = this.#known.of(x).origin === "logProbabilities";
      const picked = call && isOfLogs && this.#picked(call, x, (y) => typeof y === "number" ? y : this.logarithms(y));
      return picked || x.cast("f32");
    });
  }

  /** `log(whole - x)`, where `x` is at most `whole`. */
  logBelow(whole: number, x: Tensor): Tensor;
  logBelow(whole: number, x: Operand): Operand;
  logBelow(whole: number, x: Operand): Operand {
    if (typeof x === "number") return logOfNumber(whole - Math.fround(x));
    return this.#derive(`below ${whole}`, x, (call) => {
      return (call && this.#belowOf(whole, call, x)) ??
        ops.sub(whole, x.cast("f32")).maximum(whole * roundedAway).log();
    });
  }

  #belowOf(whole: number, call: OpCall, y: Tensor): Tensor | undefined {
    const most = (x: Operand) => this.#known.of(x).bounds[1], below = (x: Operand) => this.logBelow(whole, x);
    const fits = (high: number) => high <= whole || isClose(high, whole);
    if (!fits(most(y))) return undefined;
    const picked = this.#picked(call, y, below);
    if (picked) return picked;
    const [a, b] = call.args as [Tensor, Operand], isOne = isClose(whole, 1);
    const mixed = isOne ? this.#belowMixture(call, y) : undefined;
    if (mixed) return mixed;
    switch (call.name) {
      case "sigmoid":
      case "softmax":
      case "exp":
        if (!isOne) return whole > 1 ? logAddExp(this.logBelow(1, y), Math.log(whole - 1)) : undefined;
        if (call.name === "exp") return this.logComplementOfLogs(a);
        return call.name === "softmax"
          ? logOfOthers(this.log(y), call.args[1] ?? -1)
          : logSigmoid(a.cast("f32").neg()).maximum(lowest);
      case "add": {
        if (!fits(most(a) + most(b))) return undefined;
        const [x, other] = this.#constantOf(a) === undefined ? [a, b] : [b as Tensor, a];
        const constant = this.#constantOf(other);
        if (constant !== undefined) return this.logBelow(whole - constant, x);
        return logAddExp(this.logBelow(most(x), x), this.logBelow(whole - most(x), other));
      }
      case "sub": {
        const from = this.#constantOf(a);
        if (from === undefined || !(b instanceof Tensor) || !this.#isPositive(b) || !fits(from)) return undefined;
        return isClose(from, whole) ? this.log(b) : logAddExp(this.log(b), Math.log(whole - from));
      }
      case "mul":
      case "div":
        return this.#isPositive(a, b) ? this.#belowProduct(whole, call) : undefined;
      case "maximum":
      case "minimum":
      case "clamp":
        return tensorsAmong(call.args).every((x) => fits(most(x))) ? this.#limited(call, below, true) : undefined;
      case "mean":
        return reducedLogs(call, y, this.logBelow(whole, a));
      case "sum": {
        const count = a.size / y.size;
        return !a.masks && fits(most(a) * count) ? reducedLogs(call, y, this.logBelow(whole / count, a)) : undefined;
      }
      case "max":
      case "min":
        return fits(most(a))
          ? repeated(call, y, this.logBelow(whole, a), call.name === "max" ? "min" : "max")
          : undefined;
      case "maxPool2d":
        return repeated(call, y, this.logBelow(whole, a).neg()).neg();
      case "avgPool2d":
      case "resize": {
        // The zeros around an image that count in a mean would be missing from the difference.
        const isPadded = call.name === "avgPool2d" && (call.args[1]?.padding ?? "valid") !== "valid";
        return isPadded ? undefined : repeated(call, y, this.logBelow(whole, a).exp()).maximum(tiny).log();
      }
      default:
        return undefined;
    }
  }

  /** If `x` is a product of probabilities and a factor that `isShare` accepts: that factor, then the probabilities. */
  #weighed(x: Operand, isShare: (factor: Operand) => boolean): [Operand, Operand] | undefined {
    const call = x instanceof Tensor ? this.#producerOf(x) : undefined;
    if (call?.name !== "mul" || !this.#isPositive(...call.args)) return undefined;
    const [a, b] = call.args, orders: [Operand, Operand][] = [[a, b], [b, a]];
    return orders.find(([share, p]) => isShare(share) && this.#known.of(p).bounds[1] <= 1);
  }

  #termsOf(x: Operand, depth: number): Operand[] {
    const call = x instanceof Tensor && depth > 0 ? this.#producerOf(x) : undefined;
    return call?.name === "add" ? [...this.#termsOf(call.args[0], depth - 1), call.args[1]] : [x];
  }

  /** Where shares sum to 1, what their mixture lacks of 1 is the mixture of what its parts lack. */
  #belowMixture(call: OpCall, y: Tensor): Tensor | undefined {
    const known = this.#known;
    const sumsToOne = (x: Operand, axes: number[]) =>
      totalAlong(known.of(x), axes)?.sum.every((end) => isClose(end, 1)) ?? false;
    const lack = ([share, p]: Operand[]) => ops.add(this.log(share), this.logBelow(1, p));
    if (call.name === "matmul") {
      const [shares, p] = call.args;
      if (!sumsToOne(shares, [-1]) || !this.#isPositive(shares) || known.of(p).bounds[1] > 1) return undefined;
      return shares.cast("f32").matmul(this.logBelow(1, p).exp()).maximum(tiny).log();
    }
    if (call.name === "sum") {
      const [x, axis] = call.args, parts = this.#weighed(x, (share) => sumsToOne(share, axesFromEnd(axis, x.shape)));
      return parts && reducedLogs(call, y, likeOf(x, lack(parts)));
    }
    const terms = call.name === "add" ? this.#termsOf(y, mostDepth) : [], first = known.record.producerOf(terms[0]);
    for (const gate of first?.name === "mul" ? first.args.flatMap((x) => gatesOf(x, known)) : []) {
      const cornersOf = (x: Operand) => gatesOf(x, known).find((other) => isSameGate(other, gate))?.corners;
      const parts = terms.map((x) => this.#weighed(x, (share) => cornersOf(share)?.every(isPoint) ?? false));
      if (!parts.every((part) => part !== undefined)) continue;
      const sums = gate.corners.map((_, i) => parts.reduce((sum, [share]) => sum + (cornersOf(share)?.[i][0] ?? 0), 0));
      if (sums.every((sum) => isClose(sum, 1))) return parts.map(lack).reduce(logAddExp);
    }
    return undefined;
  }

  #belowProduct(whole: number, { name, args: [a, b] }: OpCall<"mul" | "div">): Tensor | undefined {
    const [x, other] = name === "mul" && this.#constantOf(a) !== undefined ? [b, a] : [a, b];
    const constant = this.#constantOf(other);
    if (constant) {
      const factor = name === "mul" ? constant : 1 / constant;
      return ops.add(this.logBelow(whole / factor, x), Math.log(factor));
    }
    if (!isClose(whole, 1)) return undefined;
    if (name === "mul") {
      if ([a, b].some((each) => this.#known.of(each).bounds[1] > 1)) return undefined;
      return logAddExp(this.logBelow(1, a), ops.add(this.log(a), this.logBelow(1, b)));
    }
    // 1 - a / (a + rest) is rest / (a + rest).
    const sum = b instanceof Tensor ? this.#producerOf(b) : undefined;
    const terms: Operand[] = sum?.name === "add" ? sum.args : [];
    const at = terms.findIndex((term) => term === a || this.#known.record.isSame(term, a));
    return at < 0 || !this.#isPositive(...terms) ? undefined : ops.sub(this.log(terms[1 - at]), this.log(b));
  }

  /** `log(1 - exp(x))`. */
  logComplementOfLogs(x: Tensor): Tensor {
    return this.#derive("complement", x, (call) => {
      if (call?.name === "log") return this.logBelow(1, call.args[0]);
      if (call?.name === "logSoftmax") {
        return logOfOthers(ops.logSoftmax(call.args[0].cast("f32"), call.args[1]).maximum(lowest), call.args[1] ?? -1);
      }
      const each = (y: Operand) => typeof y === "number" ? logOfNumber(-Math.expm1(y)) : this.logComplementOfLogs(y);
      const picked = call && this.#picked(call, x, each);
      if (picked) return picked;
      // 1 - exp(x) is 2t / (1 + t) for t = tanh(-x / 2), which keeps its accuracy near 0.
      const t = x.cast("f32").mul(-0.5).tanh().maximum(tiny);
      return t.mul(2).log().sub(t.log1p());
    });
  }
}

/** A new tensor that views `y` in the shape of `x`, with its masks. */
function viewOf(x: Tensor, y: Tensor, op: "reshape" | "broadcastTo"): Tensor {
  return withMode("insideOp", true, () => marked(ops[op](y, x.shape), x.masks));
}

function likeOf(x: Tensor, y: Operand): Tensor {
  const cells = typeof y === "number" ? ops.full([], y, { dtype: "f32", device: x.device }) : y;
  return sameShape(cells.shape, x.shape) && cells.masks === x.masks ? cells : viewOf(x, cells, "broadcastTo");
}

/** The argument of the softmax or the sigmoid that made `x`, if its cells are still there in order. */
export function activationInputOf(x: Tensor, task: Task, known: Known): Tensor | undefined {
  using space = new LogSpace(known);
  return space.logits(x, task);
}

/** f32 whose softmax, or whose sigmoid, is the probabilities that `x` stands for. */
export function logitsOf(x: Tensor, kind: Kind, task: Task, known: Known): Tensor {
  if (kind === "logits") return x;
  using space = new LogSpace(known);
  const compute = (): Tensor => {
    if (kind === "probabilities") {
      return space.logits(x, task) ?? (task === "classes" ? space.log(x) : space.log(x).sub(space.logBelow(1, x)));
    }
    const logs = space.logarithms(x);
    return task === "classes" ? logs : logs.sub(space.logComplementOfLogs(x));
  };
  // A layer that has read its mask may have used an op that refuses one, and that op is repeated here.
  return withMode("maskUse", "read", () => viewOf(x, compute(), "reshape"));
}
