// One tracing of a function: its plan, what it assumed, and the form of its result.

import { TapeNode } from "../autograd/tape.ts";
import { densify } from "../graph/eager.ts";
import { Replay } from "../graph/replay.ts";
import { Trace } from "../graph/trace.ts";
import { GabbroError } from "../native/error.ts";
import { refusePromise } from "../tensor/arguments.ts";
import { checkTensor, isDense, Tensor } from "../tensor/tensor.ts";
import { mapTensors, reachableTensors } from "../tensor/tree.ts";

/** A tensor that the plan is tied to, as it was then. */
interface Assumption {
  readonly tensor: Tensor;
  readonly device: string;
  readonly isParameter: boolean;
  /** Its place among the arguments, unless it was captured. */
  readonly argument: number | undefined;
}

type Call = (args: unknown[]) => unknown;

export class TracedCall {
  readonly replay: Replay;
  readonly #assumptions: Assumption[] = [];
  readonly #constants: readonly Tensor[];
  readonly #captured: Tensor[] = [];
  /** The position of each captured tensor among the inputs, where the arguments come first. */
  readonly #positions = new Map<Tensor, number>();
  /** The result, with a blank for each tensor. */
  readonly #template: unknown;
  readonly #blanks = new Map<Tensor, number>();

  /** `tensors` are the distinct tensors in `args`. */
  constructor(call: Call, args: readonly unknown[], tensors: readonly Tensor[], fuse: boolean) {
    const trace = new Trace();
    this.#constants = trace.constants;
    makeDense(tensors);
    const { standIns, result } = recordCall(trace, call, args, tensors);
    if (trace.initializesFromArguments) checkInitializesOnce(call, args, tensors);

    const results: Tensor[] = [];
    const blank = (x: Tensor, position: number) => {
      const placeholder = new Tensor(x, x.dtype, x.device, 0);
      this.#blanks.set(placeholder, position);
      return placeholder;
    };
    // A key that is an argument, as in a Map of gradients, stands for the argument of each later call.
    const key = (x: Tensor) => standIns.includes(x) ? blank(x, standIns.indexOf(x)) : x;
    this.#template = mapTensors(result, (x) => blank(x, results.push(checkTensor("jit", x)) - 1), key);
    if ([...reachableTensors(this.#template)].some((x) => x.traced?.trace === trace)) {
      throw new GabbroError(
        "tracing",
        "jit: tensors can be returned in arrays, plain objects and Maps, but not in a class",
      );
    }
    for (const x of results) trace.capture("jit", x);
    this.replay = new Replay("jit", trace, results, { plans: { fuse } });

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
    const { written } = this.replay;
    return tensors.some((x, argument) => {
      const position = this.#positions.get(x);
      return position !== undefined && (x.isParameter || written.includes(position) || written.includes(argument));
    });
  }

  inputs(tensors: readonly Tensor[]): Tensor[] {
    makeDense(tensors);
    return tensors.concat(this.#captured);
  }

  dispose(): void {
    this.replay.dispose();
    for (const constant of this.#constants) constant.dispose();
  }

  run(tensors: readonly Tensor[]): unknown {
    const results = this.replay.run(this.inputs(tensors));
    const position = (blank: Tensor) => this.#blanks.get(blank) as number;
    return mapTensors(this.#template, (blank) => results[position(blank)], (key) => tensors[position(key)] ?? key);
  }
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
  const passed = mapTensors(args, standInFor, standInFor) as unknown[];
  return { standIns, result: trace.record(() => refusePromise("jit", call(passed))) };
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
