// Connectionist temporal classification. A target of n labels is 2n + 1 states: its labels, with a blank before,
// between and after them. An alignment is a path through those states, a step at a time.

import { type Definition, recordFused } from "../autograd/fused.ts";
import { composite } from "../graph/composite.ts";
import { filled, input, map, primitive } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { checkBoolean, checkChoice, checkInteger, checkOptions, shapeMismatch, shown } from "../tensor/arguments.ts";
import { tidy } from "../tensor/scope.ts";
import { checkFloatTensor, type Tensor } from "../tensor/tensor.ts";
import { moveAxis, padAxis, shifted, unstack } from "./axes.ts";
import { add, clamp, div, equal, less, maximum, where } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { boundedIndices, gatherElements, indexTensor, type Indices, positionsUpTo } from "./indexing.ts";
import { stack } from "./join.ts";
import type { LossOptions } from "./loss.ts";
import { aroundAxis } from "./order.ts";
import { logSumExp, mean, sum } from "./reduce.ts";
import { broadcastTo, flip, narrow, reshape, squeeze, unsqueeze } from "./shape.ts";
import { rowSoftmax } from "./softmax.ts";
import { neg } from "./unary.ts";
import { checkRank } from "./window.ts";

/** Options of {@linkcode ctc}. */
export interface CtcOptions extends LossOptions {
  /** Integers `[n]`: how many steps of each sequence are real. All are, unless given. */
  inputLengths?: Indices;
  /** Integers `[n]`: how many labels of each target are real, whatever the rest hold. All are, unless given. */
  targetLengths?: Indices;
  /** The class that stands for no label; 0 unless given. */
  blank?: number;
  /** A target that is too long for its steps has an infinite loss. True makes that loss, and its gradient, 0. */
  zeroInfinity?: boolean;
}

/** Stands for -inf where a derivative would make NaN of it. */
const impossible = -1e30;

/** The definition of `totalOfPaths`, a step at a time. */
function plainTotalOfPaths(cells: Tensor, skips: Tensor): Tensor {
  const last = unstack(moveAxis(clamp(cells, impossible), 1, 0)).reduce((before, own) => {
    const ways = [before, shifted(before, 1, 1, impossible), add(shifted(before, 1, 2, impossible), skips)];
    return add(own, logSumExp(stack(ways), 0));
  });
  return logSumExp(last, 1);
}

/** The paths through a cell are those that reach it joined to those that leave it, which both count it. */
const throughCell = new Formula((forward, backward, own) =>
  own.eq(-Infinity).select(own, forward.sub(own).add(backward))
);
const weighed = new Formula((share, g) => g.eq(0).select(0, share.mul(g)));

/** The logarithm of the summed weights of all the paths through each lattice, as the primitive `lattice` has them. */
function totalOfPaths(op: string, cells: Tensor, skips: Tensor): Tensor {
  const { shape } = cells, axis = aroundAxis(shape, 1);
  const walk = (backward: boolean, weights: Tensor) =>
    primitive(op, "lattice", [cells, weights], { axis, backward }, shape, "f32");
  const forward = walk(false, skips), total = logSumExp(squeeze(narrow(op, forward, 1, shape[1] - 1, 1), 1), 1);
  const definition: Definition = (inputs) => [plainTotalOfPaths(...inputs as [Tensor, Tensor])];
  recordFused(op, [total], [cells, skips], [forward], ([g]) => {
    const backward = walk(true, flip(shifted(flip(skips, 1), 1, 2, -Infinity), 1));
    // Each path passes each step once. A softmax of the step cancels more rounding than dividing by the total would.
    const shares = rowSoftmax(op, map(op, throughCell, [forward, backward, cells], "f32"), false);
    return [map(op, weighed, [shares, reshape(g as Tensor, [shape[0], 1, 1])], "f32")];
  }, definition);
  return total;
}

/** A path may skip the blank between two labels that differ. The blanks themselves never differ. */
const skipWeight = new Formula((own, twoBefore) => own.eq(twoBefore).select(-Infinity, 0));

/**
 * 0 for a cell that a path may visit, and else -inf. Paths start in the first two states and end in their target's last
 * two. Past the end of its sequence, a path waits in the last.
 */
const allowance = new Formula((step, state, inputLength, targetLength) => {
  const fromEnd = targetLength.mul(2).sub(state), left = inputLength.sub(step);
  const mayStart = step.gt(0).or(state.le(1)), mayEnd = left.gt(1).or(fromEnd.le(left.max(0)));
  return fromEnd.ge(0).and(mayStart).and(mayEnd).select(0, -Infinity);
});

/** Each sequence's loss, in f32. The lengths are checked i32 columns. */
function sequenceLosses(
  op: string,
  logits: Tensor,
  targets: Tensor,
  [inputLengths, targetLengths]: readonly Tensor[],
  blank: number,
): Tensor {
  const { shape: [batch, , classes], device } = logits, steps = Math.max(1, logits.shape[1]);
  const width = targets.shape[1], states = 2 * width + 1;
  const isLabel = less(positionsUpTo(width, device), targetLengths);
  const labels = boundedIndices(op, where(isLabel, cast(targets, "i64"), blank), classes, false);
  const pairs = reshape(padAxis(unsqueeze(labels, 2), 2, 1, 0, blank), [batch, 2 * width]);
  const emitted = padAxis(pairs, 1, 0, 1, blank);
  const skips = map(op, skipWeight, [emitted, shifted(emitted, 1, 2, blank)], "f32");

  const step = unsqueeze(positionsUpTo(steps, device), 1);
  const lengths = [inputLengths, targetLengths].map((each) => unsqueeze(each, 2)), isReal = less(step, lengths[0]);
  const scores = where(isReal, padAxis(logits, 1, 0, steps - logits.shape[1]), 0);
  const places = broadcastTo(unsqueeze(emitted, 1), [batch, steps, states]);
  const logP = gatherElements(op, rowSoftmax(op, scores, true, "f32"), places, 2);
  const allowed = map(op, allowance, [step, positionsUpTo(states, device), ...lengths], "f32");
  return neg(totalOfPaths(op, add(where(isReal, logP, 0), allowed), skips));
}

/**
 * The CTC loss of logits `[n, steps, classes]` for integer targets `[n, labels]`: the negative logarithm of the chance
 * of all the ways to align them. As in PyTorch, a mean first divides each loss by its target's length.
 *
 * @example
 * ```ts
 * gb.ctc(gb.randn([2, 9, 5]), [[1, 3, 3], [4, 2, 0]], { inputLengths: [9, 6], targetLengths: [3, 2] });
 * ```
 */
export function ctc(logits: Tensor, targets: Indices, options: CtcOptions = {}): Tensor {
  return runOp("ctc", arguments, [logits, targets, options], (op) => {
    const { dtype, device } = checkFloatTensor(op, input(op, logits), "the logits");
    const [batch, steps, classes] = checkRank(op, "the logits", logits, ["n", "steps", "classes"]);
    checkOptions(op, options, ["inputLengths", "targetLengths", "blank", "zeroInfinity", "reduction"]);
    const { blank = 0, zeroInfinity = false, reduction = "mean" } = options;
    checkInteger(op, "blank", blank, 0, classes - 1);
    checkChoice(op, "reduction", reduction, ["mean", "sum", "none"]);
    const settings = `${blank} ${checkBoolean(op, "zeroInfinity", zeroInfinity)} ${reduction}`;
    return tidy(() => {
      const labels = indexTensor(op, targets, logits),
        [rows, width] = checkRank(op, "the targets", labels, ["n", "labels"]);
      if (rows !== batch) throw shapeMismatch(op, `there are ${batch} sequences, but ${rows} targets`);
      const most = [steps, width];
      const given = (["inputLengths", "targetLengths"] as const).map((name, i) => {
        const lengths = options[name] === undefined
          ? filled(op, [batch], most[i], "i32", device)
          : indexTensor(op, options[name], logits);
        if (lengths.shape.length === 1 && lengths.size === batch) return lengths;
        throw shapeMismatch(op, `${name} must have shape [${batch}], not ${shown(lengths.shape)}`);
      });
      return composite(op, settings, [logits, labels, ...given], (logits, labels, ...given) => {
        const lengths = given.map((each, i) => unsqueeze(boundedIndices(op, each, most[i] + 1, false), 1));
        const all = sequenceLosses(op, logits, labels, lengths, blank);
        const losses = zeroInfinity ? where(equal(all, Infinity), 0, all) : all;
        if (reduction !== "mean") return cast(reduction === "sum" ? sum(losses) : losses, dtype);
        return cast(mean(div(losses, maximum(squeeze(lengths[1], 1), 1))), dtype);
      });
    });
  });
}
