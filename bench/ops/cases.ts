// From one description of each op to all its cases, and from a case to the calls that are timed.

import * as gb from "gabbro";
import { floatDtypes, isFloat } from "../../src/tensor/dtype.ts";
import type { Tensors } from "../workloads/workload.ts";
import { inputs, namedIn, views } from "./inputs.ts";
import type { Built, Context, Op } from "./op.ts";

/** One thing to time, both eagerly and jitted. */
export interface Case extends Context {
  readonly op: Op;
  readonly size: "small" | "large";
  readonly view: keyof typeof views;
  /** A backward case runs the forward pass too. */
  readonly pass: "forward" | "backward";
}

export const smallSide = 16;

export function nameOf({ op, size, pass, dtype, view }: Case): string {
  return [op.name, size, pass, dtype, view].join(", ");
}

export function inputNames({ python, setup = "" }: Op): string[] {
  return namedIn(`${python} ${setup}`);
}

const drawn = new Map<string, gb.Tensor>();

/** In f32 if it is a float. Every case of a size has the same values, so a peer is sent them once. */
export function drawnInput(name: string, n: number): gb.Tensor {
  const key = `${name} ${n} ${gb.defaultDevice()}`;
  if (!drawn.has(key)) drawn.set(key, gb.scope(() => inputs[name].make(n)));
  return drawn.get(key) as gb.Tensor;
}

/** Weights that a gradient is seeded with. Whole numbers make them the same in PyTorch. */
function seedFor({ size, shape, dtype }: gb.Tensor): gb.Tensor {
  return gb.arange(size).mod(7).sub(2).mul(0.25).cast(dtype).reshape(shape);
}

/** A case's tensors, its layer and its call, which gives a result or a list of gradients. */
export class Trial implements Disposable {
  readonly inputs: Tensors;
  #built!: Built;

  private constructor(readonly of: Case) {
    const entries = inputNames(of.op).map((name, index) => {
      const x = drawnInput(name, of.n), dtype = isFloat(x.dtype) ? of.dtype : x.dtype;
      return [name, gb.scope(() => views[index === 0 ? of.view : "dense"](gb.tensor(x, { dtype })))];
    });
    this.inputs = Object.fromEntries(entries);
  }

  static async start(of: Case): Promise<Trial> {
    const trial = new Trial(of), { inputs } = trial;
    const { layer, call } = trial.#built = await of.op.build(inputs, of);
    // A layer makes its weights at its first call, in the default dtype.
    gb.setDefaultDtype(of.dtype);
    try {
      if (layer) (call(inputs) as gb.Tensor).dispose();
    } finally {
      gb.setDefaultDtype("f32");
    }
    if (of.pass === "backward") inputs.seed = gb.scope(() => seedFor(call(inputs) as gb.Tensor));
    return trial;
  }

  get weights(): Tensors {
    return this.#built.layer?.weights() ?? {};
  }

  /** Takes the inputs and the seed as arguments, or `jit` would keep what it computes from them. */
  get call(): (inputs: Tensors) => unknown {
    const { call } = this.#built;
    if (this.of.pass === "forward") return call;
    const floats = inputNames(this.of.op).filter((name) => isFloat(this.inputs[name].dtype));
    const learned = Object.values(this.weights).filter((weight) => weight.requiresGrad);
    if (learned.length > 0) {
      for (const name of floats) this.inputs[name].requiresGrad = true;
      return (t) =>
        gb.scope(() => {
          const gradients = gb.backward(gb.withGradTape(() => (call(t) as gb.Tensor).mul(t.seed).sum()));
          return [...floats.map((name) => t[name]), ...learned].map((each) => gradients.get(each));
        });
    }
    return (t) => {
      const apply = (given: gb.Tensor[]): gb.Tensor => {
        const all = { ...t };
        floats.forEach((name, i) => all[name] = given[i]);
        return call(all) as gb.Tensor;
      };
      return gb.scope(() => {
        using linearized = gb.vjp(apply, floats.map((name) => t[name]));
        return linearized.pullback(t.seed);
      });
    };
  }

  [Symbol.dispose](): void {
    for (const each of [...Object.values(this.inputs), this.#built.layer]) each?.dispose();
  }
}

/** Found by calling it: whether its result has a gradient. */
async function isDifferentiable(plain: Case): Promise<boolean> {
  if (plain.op.isTransfer) return false;
  using trial = await Trial.start(plain);
  for (const x of Object.values(trial.inputs)) if (isFloat(x.dtype)) x.requiresGrad = true;
  using result = gb.withGradTape(() => trial.call(trial.inputs) as gb.Tensor);
  return result.requiresGrad;
}

/** Both sizes and passes, every float dtype and every view, as far as they apply to the op. */
export async function casesOf(op: Op, largeSide: number, folder: string): Promise<Case[]> {
  const plain: Case = { op, size: "small", n: smallSide, pass: "forward", dtype: "f32", view: "dense", folder };
  const names = inputNames(op);
  const hasFloats = /\bdtype\b(?!=torch)/.test(op.python) || op.name.startsWith("layers.") ||
    names.some((name) => isFloat(drawnInput(name, smallSide).dtype));
  const sizes = [plain, { ...plain, size: "large", n: Math.min(largeSide, op.limit ?? Infinity) } as const];
  const passes: Case["pass"][] = await isDifferentiable(plain) ? ["forward", "backward"] : ["forward"];
  const layouts = namedIn(op.python).length > 0 ? Object.keys(views) as Case["view"][] : [plain.view];
  return sizes.flatMap((sized) =>
    passes.flatMap((pass) =>
      (hasFloats ? floatDtypes : [plain.dtype]).flatMap((dtype) =>
        layouts.map((view) => ({ ...sized, pass, dtype, view }))
      )
    )
  );
}
