// One tracing of a function: its plan, what it assumed, and the form of its result.

import { TapeNode } from "../autograd/tape.ts";
import { densify } from "../graph/eager.ts";
import { Replay } from "../graph/replay.ts";
import { type Graph, Trace } from "../graph/trace.ts";
import { GabbroError } from "../native/error.ts";
import { kept } from "../ops/padding/views.ts";
import { refusePromise } from "../tensor/arguments.ts";
import { noteMaskDropped } from "../tensor/mask.ts";
import { modes, withMode } from "../tensor/modes.ts";
import { checkTensor, isDense, Tensor } from "../tensor/tensor.ts";
import { mapTensors, reachableTensors } from "../tensor/tree.ts";
import { FoldedPlan, type FoldTable } from "./folding.ts";
import { splitInvariants } from "./invariants.ts";

/** A tensor that the plan is tied to, as it was then. */
interface Assumption {
  readonly tensor: Tensor;
  readonly device: string;
  readonly isParameter: boolean;
  /** Its place among the arguments, unless it was captured. */
  readonly argument: number | undefined;
}

type Call = (args: unknown[]) => unknown;

/** A plan, and the tensors to run it on. */
type Launch = [replay: Replay, inputs: Tensor[]];

export class TracedCall {
  readonly #whole: Replay;
  readonly #folded: FoldedPlan | undefined;
  readonly #assumptions: Assumption[] = [];
  readonly #constants: readonly Tensor[];
  readonly #beforeRun: readonly (() => void)[];
  readonly #captured: Tensor[] = [];
  /** The position of each captured tensor among the inputs, where the arguments come first. */
  readonly #positions = new Map<Tensor, number>();
  /** The result, with a blank for each tensor. */
  readonly #template: unknown;
  readonly #blanks = new Map<Tensor, number>();
  /** The blanks that stand for the results' padding masks. */
  readonly #blankReals: readonly Tensor[];
  /** Whether it drops a padding mask, of which the layer that calls it must hear at each replay. */
  readonly #dropsMask: boolean;

  /** `tensors` are the distinct tensors in `args`. */
  constructor(call: Call, args: readonly unknown[], tensors: readonly Tensor[], fuse: boolean, folds: FoldTable) {
    const trace = new Trace();
    this.#constants = trace.constants;
    this.#beforeRun = trace.beforeRun;
    makeDense(tensors);
    const { standIns, result, dropsMask } = withMode("maskDropped", false, () => {
      return { ...recordCall(trace, call, args, tensors), dropsMask: modes.maskDropped };
    });
    this.#dropsMask = dropsMask;
    if (trace.initializesFromArguments) checkInitializesOnce(call, args, tensors);

    const results: Tensor[] = [];
    const blank = (x: Tensor, position: number) => {
      const placeholder = new Tensor(x, x.dtype, x.device, 0);
      this.#blanks.set(placeholder, position);
      return placeholder;
    };
    // A key that is an argument, as in a Map of gradients, stands for the argument of each later call.
    const key = (x: Tensor) => standIns.includes(x) ? blank(x, standIns.indexOf(x)) : x;
    const reals = new Map<Tensor, Tensor>();
    const output = (x: Tensor): Tensor => {
      results.push(checkTensor("jit", x));
      const placeholder = blank(x, results.length - 1);
      placeholder.masks = x.masks?.map((mask) => {
        if (!reals.has(mask.real)) reals.set(mask.real, output(mask.real));
        return { ...mask, real: reals.get(mask.real) as Tensor };
      });
      return placeholder;
    };
    this.#template = mapTensors(result, output, key);
    this.#blankReals = [...reals.values()];
    if ([...reachableTensors(this.#template)].some((x) => x.traced?.trace === trace)) {
      throw new GabbroError(
        "tracing",
        "jit: tensors can be returned in arrays, plain objects and Maps, but not in a class",
      );
    }
    for (const x of results) trace.capture("jit", x);
    const graph = trace.graph("jit", results);
    this.#whole = new Replay("jit", graph, { fuse });
    // A function with no tensor arguments is given its data through the tensors that it captures.
    if (fuse && tensors.length > 0) this.#folded = foldedPlanOf(trace, graph, folds);

    for (const { tensor, argument, isPinned } of trace.inputs.values()) {
      if (isPinned) {
        this.#assumptions.push({ tensor, argument, device: tensor.device, isParameter: tensor.isParameter });
      }
      if (argument === undefined) this.#positions.set(tensor, tensors.length + this.#captured.push(tensor) - 1);
    }
  }

  /** "other" if it was traced for other tensors as arguments, and "stale" if it can never be used again. */
  fit(tensors: readonly Tensor[]): "fits" | "other" | "stale" {
    for (const { tensor, device, isParameter, argument } of this.#assumptions) {
      if (tensor.isDisposed || tensor.deviceId !== device || tensor.isParameter !== isParameter) return "stale";
      if (argument !== undefined && tensors[argument] !== tensor) return "other";
    }
    return "fits";
  }

  /** Whether an argument is also captured, where it matters that the plan sees them as two tensors. */
  confuses(tensors: readonly Tensor[]): boolean {
    const { written } = this.#whole;
    return tensors.some((x, argument) => {
      const position = this.#positions.get(x);
      return position !== undefined && (x.isParameter || written.includes(position) || written.includes(argument));
    });
  }

  prepare(tensors: readonly Tensor[]): Launch {
    makeDense(tensors);
    const folded = this.#folded, ready = folded?.keptResults();
    if (folded && ready) return [folded.replay, tensors.concat(this.#captured, ready)];
    return [this.#whole, tensors.concat(this.#captured)];
  }

  dispose(): void {
    this.#whole.dispose();
    this.#folded?.dispose();
    for (const constant of this.#constants) constant.dispose();
  }

  run(tensors: readonly Tensor[]): unknown {
    for (const check of this.#beforeRun) check();
    if (this.#dropsMask) noteMaskDropped();
    const [replay, inputs] = this.prepare(tensors);
    const results = replay.run(inputs);
    const position = (blank: Tensor) => this.#blanks.get(blank) as number;
    for (const blank of this.#blankReals) {
      using real = results[position(blank)];
      results[position(blank)] = kept(real);
    }
    const filled = (blank: Tensor): Tensor => {
      const result = results[position(blank)];
      result.masks = blank.masks?.map((mask) => ({ ...mask, real: results[position(mask.real)] }));
      return result;
    };
    return mapTensors(this.#template, filled, (key) => tensors[position(key)] ?? key);
  }
}

function foldedPlanOf(trace: Trace, graph: Graph, folds: FoldTable): FoldedPlan | undefined {
  const fixed = [...trace.inputs.values()].filter((each) =>
    each.argument === undefined && each.initial === each.current
  );
  const split = splitInvariants(graph, fixed);
  return split && new FoldedPlan(split, new Map(fixed.map(({ initial, tensor }) => [initial, tensor])), folds);
}

function recordCall(
  trace: Trace,
  call: Call,
  args: readonly unknown[],
  tensors: readonly Tensor[],
): { standIns: Tensor[]; result: unknown } {
  const standIns = tensors.map((x, index) => {
    const standIn = trace.standIn(x, index);
    // So that `backward` refuses to go past a taped argument, rather than leave out the gradients behind it.
    if (x.node) standIn.node = new TapeNode("jit", [], []);
    return standIn;
  });
  const standInFor = (x: Tensor) => standIns[tensors.indexOf(x)] ?? x;
  tensors.forEach(({ masks }, i) =>
    standIns[i].masks = masks?.map((mask) => ({ ...mask, real: standInFor(mask.real) }))
  );
  const passed = mapTensors(args, standInFor, standInFor) as unknown[];
  try {
    return { standIns, result: trace.record(() => refusePromise("jit", call(passed))) };
  } catch (error) {
    for (const constant of trace.constants) constant.dispose();
    throw error;
  }
}

/**
 * A parameter is made once, outside the plan. One that the function makes from its arguments on every call would keep
 * the first call's values, and only a second tracing tells it from a weight that is made at first use.
 */
function checkInitializesOnce(call: Call, args: readonly unknown[], tensors: readonly Tensor[]): void {
  const again = new Trace();
  recordCall(again, call, args, tensors);
  for (const constant of again.constants) constant.dispose();
  if (!again.initializesFromArguments) return;
  const problem = "the function makes a param() from its arguments on every call, but a replay would reuse the first";
  throw new GabbroError("tracing", `jit: ${problem}; for an argument's gradient, set requiresGrad on its detach()`);
}

function makeDense(tensors: readonly Tensor[]): void {
  for (const x of tensors) if (!isDense(x) || x.traced) densify("jit", x);
}
