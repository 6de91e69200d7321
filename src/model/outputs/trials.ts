// The rules know the usual ways to make probabilities, but not every formula that stays from 0 to 1. So an output that
// they leave in doubt is run, from its last products with weights on, with made-up scores and weights of every size.

import { Replay } from "../../graph/replay.ts";
import { beforeTransfers, type Graph, liveNodes, type TraceValue } from "../../graph/trace.ts";
import { persistent } from "../../ops/create.ts";
import { ones, randn } from "../../ops/mod.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { withModes } from "../../tensor/modes.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { isRefusalOfValues, onCpu, withFixedDraws } from "../rehearsal.ts";
import { type Analysis, isWeight } from "./analysis.ts";
import type { Derived, Facts } from "./facts.ts";
import { hull, type Interval, isUnit, unbounded, unit } from "./interval.ts";
import { isOne } from "./kind.ts";

const scales = [4, 1e4, 1, 30];
/** A small output gets more rounds, so that each sees about as many cells. */
const cellsWanted = 1024, fewestRounds = 16;

/** Whether the rules may have missed that it is probabilities. */
export function isInDoubt({ origin, bounds, isCurved }: Facts): boolean {
  return !isUnit(bounds) && (origin === "probabilities" || (isCurved && origin !== "logProbabilities"));
}

/** The output as probabilities, if it is in doubt and no trial takes it outside 0 to 1. */
export function probabilitiesByTrial(output: Tensor, analysis: Analysis): Derived | undefined {
  const facts = analysis.analyze(output);
  if (!isInDoubt(facts) || !isFloat(output.dtype)) return undefined;
  const [graph, makers] = headOf(output, analysis), replay = new Replay("compile", onCpu(graph), { fuse: true });
  const trial = (scale: number) => {
    const [y] = replay.run(makers.map((make) => make(scale)));
    return [rangeOf(y), rangeOf(y.cast("f32").sum(-1))];
  };
  let cells = nothing, sums = nothing;
  try {
    withFixedDraws(() => {
      for (let round = 0; round < Math.max(fewestRounds, cellsWanted / output.size) && isUnit(cells); round++) {
        const found = withModes(
          { device: "cpu", dtype: "f32" },
          () => persistent(() => trial(scales[round % scales.length])),
        );
        [cells, sums] = [hull([cells, found[0]]), hull([sums, found[1]])];
      }
    });
  } catch (error) {
    if (isRefusalOfValues(error)) return undefined;
    throw error;
  } finally {
    replay.dispose();
  }
  if (!(isUnit(cells) && cells[0] < cells[1])) return undefined;
  const totals = sums.every(isOne) ? [{ axes: [-1], sum: sums, isChoice: true }] : facts.totals;
  return { origin: "probabilities", bounds: unit, totals };
}

/** The range of no values. */
const nothing: Interval = [Infinity, -Infinity];

/** A formula may overflow to NaN on huge scores, which says nothing of its range. */
function rangeOf(x: Tensor): Interval {
  let [low, high] = nothing;
  for (const value of x.data("f32")) {
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return [low, high];
}

type Maker = (scale: number) => Tensor;

/** The graph that ends in the output, and for each of its inputs how to make one. */
function headOf(output: Tensor, analysis: Analysis): [Graph, Maker[]] {
  const { trace } = analysis.record, whole = trace.graph("compile", [output]), makers = new Map<TraceValue, Maker>();
  for (const { initial, tensor } of trace.inputs.values()) {
    makers.set(initial, isWeight(tensor) ? madeUp(initial, tensor) : () => tensor.to("cpu"));
  }
  for (const x of analysis.inputs) makers.set(x.traced as TraceValue, madeUp(x.traced as TraceValue, x));
  for (const { primitive, results: [value] } of whole.nodes) {
    if (!["matmul", "linear", "conv"].includes(primitive)) continue;
    const x = analysis.tensorViewing(value), bounds = x ? analysis.of(x).bounds : unbounded;
    if (bounds.every((end) => !Number.isFinite(end))) makers.set(value, madeUp(value, x));
  }
  const startingAt = (values: TraceValue[]): Graph => {
    return { ...whole, inputs: values.map((initial) => ({ initial, current: initial })) };
  };
  const views = [...liveNodes(startingAt([...makers.keys()])).flatMap(({ operands }) => operands), ...whole.results];
  const read = [...new Set(views.map(({ value }) => beforeTransfers(value)))].filter((value) => makers.has(value));
  return [startingAt(read), read.map((value) => makers.get(value) as Maker)];
}

/** Noise around a level for each channel, which a mean over many positions does not even out. */
function madeUp({ count, dtype }: TraceValue, like: Tensor | undefined): Maker {
  const channels = like?.size === count ? like.shape.at(-1) ?? 1 : 1;
  if (!isFloat(dtype)) return () => ones([count], { dtype });
  return (scale) => randn([count / channels, channels]).div(2).add(randn([channels])).mul(scale).cast(dtype);
}
