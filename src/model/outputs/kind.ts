// From what is known of a tensor to what a loss or a metric may take it for.

import { GabbroError } from "../../native/error.ts";
import { type Facts, totalAlong } from "./facts.ts";
import { isUnit, slack } from "./interval.ts";

/** Whether the last axis holds classes of which one is right, or yes-or-no answers that stand alone. */
export type Task = "classes" | "binary";

export type Kind = "probabilities" | "logProbabilities" | "logits";

/** Why a tensor cannot be taken for any kind, and the way out. */
export interface Doubt {
  readonly problem: string;
  readonly advice: string;
}

export class UnclearOutput extends GabbroError {
  constructor(op: string, output: string, user: string, { problem, advice }: Doubt) {
    super("invalid_argument", `${op}: ${user} needs probabilities or logits, but ${output} ${problem}; ${advice}`);
  }
}

/** Sums of rounded shares, and of a small number added to each of many classes, still count as 1. */
const sumSlack = 0.02;

export const isOne = (sum: number): boolean => Math.abs(sum - 1) < sumSlack;

const brief = (value: number): number => Number(value.toPrecision(3));

function outOfRange({ bounds: [low, high], lostAt }: Facts): Doubt {
  const range = low === -Infinity && high === Infinity ? "any value" : `${brief(low)} to ${brief(high)}`;
  return {
    problem: `cannot be told to be either: it comes from probabilities, and after ${lostAt} it may be ${range}`,
    advice: "end it with clamp(0, 1) if it is probabilities, or with softmax or sigmoid if it is logits",
  };
}

/** What keeps probabilities, or their logarithms, from being a distribution over the last axis. */
function classDoubt(facts: Facts): Doubt | undefined {
  const own = totalAlong(facts, [-1]), other = facts.totals.find(({ isChoice }) => isChoice);
  if (!own?.isChoice) {
    return other && {
      problem: `is normalised along ${other.axes.length > 1 ? "axes" : "axis"} ${other.axes.join(", ")}`,
      advice: "the classes are the last axis, so transpose it or take the softmax along that one",
    };
  }
  const [low, high] = own.sum;
  if (facts.origin === "logProbabilities" || (low < 1 + sumSlack && high > 1 - sumSlack)) return undefined;
  return {
    problem: `cannot be told to be either: its classes sum to ${brief(low > 1 ? low : high)}`,
    advice: "divide it by that sum if it is probabilities, or end it with softmax if it is logits",
  };
}

export function kindOf(facts: Facts, task: Task): Kind | Doubt {
  const { origin, bounds } = facts, isLog = origin === "logProbabilities" && !isUnit(bounds);
  if (origin === "probabilities" && bounds[0] === 1 && bounds[1] === 1) {
    return { problem: "is always 1, as the softmax of one unit is", advice: `use the activation "sigmoid"` };
  }
  if (isUnit(bounds) || isLog) {
    if (task === "classes") return classDoubt(facts) ?? (isLog ? "logProbabilities" : "probabilities");
    if (!isLog) return "probabilities";
    if (bounds[1] <= slack) return "logProbabilities";
    return {
      problem: "cannot be told to be either: it comes from the logarithms of probabilities, and may be above 0",
      advice: "end it with clamp(null, 0) if it is such logarithms, or with sigmoid if it is logits",
    };
  }
  return origin === "probabilities" ? outOfRange(facts) : "logits";
}
