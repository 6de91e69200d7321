// The optimizers, with PyTorch's formulas and defaults.

import { map } from "../graph/dispatch.ts";
import { type Expression, Formula } from "../graph/formula.ts";
import { Scalar, type Source } from "../graph/node.ts";
import {
  checkArguments,
  checkBoolean,
  checkChoice,
  checkInteger,
  checkNumber,
  checkOptions,
  invalidArgument,
  shown,
} from "../tensor/arguments.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { Optimizer, type OptimizerOptions, type ParameterRule } from "./optimizer.ts";
import { roles } from "./roles.ts";

/** Options of {@linkcode sgd}. The learning rate is 1e-3 unless given. */
export interface SgdOptions extends OptimizerOptions {
  /** 0 unless given. */
  momentum?: number;
  /** Looks ahead along the momentum. */
  nesterov?: boolean;
}

/** Options of {@linkcode adam} and {@linkcode adamw}. The learning rate is 1e-3 unless given. */
export interface AdamOptions extends OptimizerOptions {
  /** The decay of the two moments; `[0.9, 0.999]` unless given. */
  betas?: readonly number[];
  /** 1e-8 unless given. */
  eps?: number;
}

/** Options of {@linkcode rmsprop}. The learning rate is 1e-2 unless given. */
export interface RmspropOptions extends OptimizerOptions {
  /** The decay of the mean square; 0.99 unless given. */
  alpha?: number;
  /** 1e-8 unless given. */
  eps?: number;
}

const common = ["params", "lr", "weightDecay", "groups", "lazy"] as const;

function apply(formula: Formula, ...operands: (Source | number)[]): Tensor {
  return map("optimizer", formula, operands.map((each) => typeof each === "number" ? new Scalar(each) : each), "f32");
}

/** A moment that only decays would pass through the subnormals, which are very slow on some CPUs. */
const smallestMoment = 2 ** -120;
const flushed = (x: Expression, size: Expression = x.abs()) => size.lt(smallestMoment).select(0, x);

const blend = new Formula((old, g, keep, take) => flushed(old.mul(keep).add(g.mul(take))));
const blendSquare = new Formula((old, g, keep, take) => {
  const square = old.mul(keep).add(g.mul(take).mul(g));
  return flushed(square, square);
});
const plusScaled = new Formula((a, b, factor) => a.add(b.mul(factor)));
const minusScaled = new Formula((a, b, factor) => a.sub(b.mul(factor)));
const minusNormalized = new Formula((weight, direction, square, rate, eps) =>
  weight.sub(direction.mul(rate).div(square.sqrt().add(eps)))
);

function withL2(gradient: Tensor, weight: Tensor, weightDecay: number): Tensor {
  return weightDecay === 0 ? gradient : apply(plusScaled, gradient, weight, weightDecay);
}

export function checkDecay(op: string, name: string, value: unknown): number {
  if (checkNumber(op, name, value, 0, 1) < 1) return value as number;
  throw invalidArgument(op, `${name} must be below 1`);
}

/** Stochastic gradient descent, with momentum if asked. */
export function sgd(options: SgdOptions = {}): Optimizer {
  checkArguments("sgd", arguments, 1);
  const { lr = 1e-3, weightDecay = 0, momentum = 0, nesterov = false } = checkOptions("sgd", options, [
    ...common,
    "momentum",
    "nesterov",
  ]);
  const settings = {
    lr,
    weightDecay,
    momentum: checkNumber("sgd", "momentum", momentum, 0),
    nesterov: checkBoolean("sgd", "nesterov", nesterov),
  };
  if (nesterov && options.momentum === undefined) {
    throw invalidArgument("sgd", "nesterov needs a momentum, such as 0.9");
  }
  return new Optimizer({
    name: "sgd",
    settings,
    slots: momentum > 0 ? ["velocity"] : [],
    update(old, gradient, rate, decay): Record<string, Tensor> {
      const g = withL2(gradient, old.weight, decay);
      if (momentum === 0) return { weight: apply(minusScaled, old.weight, g, rate) };
      const velocity = apply(blend, old.velocity, g, momentum, 1);
      return {
        velocity,
        weight: apply(minusScaled, old.weight, nesterov ? apply(plusScaled, g, velocity, momentum) : velocity, rate),
      };
    },
  }, options);
}

// 1 - beta^t, through expm1 because beta is close to 1. The second moment's correction is moved onto the
// rate and onto eps, which are single numbers.
const correction = (step: Expression, logBeta: Expression) => step.mul(logBeta).expm1().neg();
const correctedRate = new Formula((step, lr, logFirst, logSecond) =>
  lr.mul(correction(step, logSecond).sqrt()).div(correction(step, logFirst))
);
const correctedEps = new Formula((step, eps, logSecond) => eps.mul(correction(step, logSecond).sqrt()));
const shrunk = new Formula((weight, lr, decay) => weight.sub(weight.mul(lr.mul(decay))));

function adaptiveMoments(name: "adam" | "adamw" | "muon", options: AdamOptions): Optimizer {
  const { lr = 1e-3, betas = [0.9, 0.999], eps = 1e-8 } = checkOptions(name, options, [
    ...common,
    "betas",
    "eps",
  ]);
  const { weightDecay = name === "adamw" ? 1e-2 : 0 } = options;
  if (!Array.isArray(betas) || betas.length !== 2) {
    throw invalidArgument(name, `betas must be two numbers, not ${shown(betas)}`);
  }
  const [first, second] = Array.from(betas, (beta) => checkDecay(name, "each of betas", beta));
  const settings = { lr, weightDecay, betas: [first, second], eps: checkNumber(name, "eps", eps, 0) };
  return new Optimizer({
    name,
    settings,
    slots: ["step", "m", "v"],
    update(old, gradient, rate, decay): Record<string, Tensor> {
      const step = old.step.add(1);
      const stepSize = apply(correctedRate, step, rate, Math.log(first), Math.log(second));
      const floor = apply(correctedEps, step, eps, Math.log(second));
      const g = name === "adam" ? withL2(gradient, old.weight, decay) : gradient;
      const m = apply(blend, old.m, g, first, 1 - first);
      const v = apply(blendSquare, old.v, g, second, 1 - second);
      const weight = name !== "adam" && decay > 0 ? apply(shrunk, old.weight, rate, decay) : old.weight;
      return { step, m, v, weight: apply(minusNormalized, weight, m, v, stepSize, floor) };
    },
  }, options);
}

/**
 * Adam.
 *
 * @example
 * ```ts
 * const w = gb.param([5, -3]);
 * const optimizer = gb.adam({ lr: 0.1 });
 * for (let i = 0; i < 100; i++) optimizer.minimize(() => w.square().sum());
 * ```
 */
export function adam(options: AdamOptions = {}): Optimizer {
  checkArguments("adam", arguments, 1);
  return adaptiveMoments("adam", options);
}

/**
 * Adam with decoupled weight decay, which is 0.01 unless given.
 *
 * @example
 * ```ts
 * const bias = gb.param([0, 0]);
 * gb.adamw({ lr: 3e-4, weightDecay: 0.1, groups: [{ params: [bias], weightDecay: 0 }] });
 * ```
 */
export function adamw(options: AdamOptions = {}): Optimizer {
  checkArguments("adamw", arguments, 1);
  return adaptiveMoments("adamw", options);
}

/** RMSprop. */
export function rmsprop(options: RmspropOptions = {}): Optimizer {
  const name = "rmsprop";
  checkArguments(name, arguments, 1);
  const { lr = 1e-2, weightDecay = 0, alpha = 0.99, eps = 1e-8 } = checkOptions(name, options, [
    ...common,
    "alpha",
    "eps",
  ]);
  const settings = { lr, weightDecay, alpha: checkDecay(name, "alpha", alpha), eps: checkNumber(name, "eps", eps, 0) };
  return new Optimizer({
    name,
    settings,
    slots: ["v"],
    update(old, gradient, rate, decay): Record<string, Tensor> {
      const g = withL2(gradient, old.weight, decay);
      const v = apply(blendSquare, old.v, g, alpha, 1 - alpha);
      return { v, weight: apply(minusNormalized, old.weight, g, v, rate, eps) };
    },
  }, options);
}

/** Options of {@linkcode muon}. The learning rate is 1e-3 and the weight decay 0.1 unless given. */
export interface MuonOptions extends Omit<AdamOptions, "lazy"> {
  /** 0.95 unless given. */
  momentum?: number;
  /** Looks ahead along the momentum. True unless given. */
  nesterov?: boolean;
  /** Newton-Schulz iterations in each step; 5 unless given. */
  nsSteps?: number;
  /** `"matchRmsAdamw"` makes a matrix's steps as large as AdamW's at the same rate. `"original"` unless given. */
  adjustLr?: "original" | "matchRmsAdamw";
}

/** The matrix with all its singular values near 1. The polynomial trades exactness for the steepest rise from 0. */
function orthogonalized(matrix: Tensor, steps: number): Tensor {
  if (matrix.shape[0] > matrix.shape[1]) return orthogonalized(matrix.transpose(), steps).transpose();
  let x = matrix.div(matrix.square().sum().sqrt().maximum(1e-7));
  for (let step = 0; step < steps; step++) {
    const gram = x.matmul(x.transpose());
    x = gram.matmul(gram).mul(2.0315).sub(gram.mul(4.775)).matmul(x).add(x.mul(3.4445));
  }
  return x;
}

/**
 * Muon: momentum, with each matrix's step made orthogonal. A convolution's kernel counts as a matrix. Vectors, single
 * rows or columns, and the tables of embedding layers take AdamW's steps, so one optimizer serves a whole model.
 *
 * @example
 * ```ts
 * gb.sequential([gb.layers.dense({ units: 4 })]).compile({ optimizer: gb.muon({ lr: 0.02 }), loss: "mse" });
 * ```
 */
export function muon(options: MuonOptions = {}): Optimizer {
  const name = "muon";
  checkArguments(name, arguments, 1);
  const own = ["momentum", "nesterov", "nsSteps", "adjustLr"] as const;
  checkOptions(name, options, ["params", "lr", "weightDecay", "groups", "betas", "eps", ...own]);
  const { lr, weightDecay = 0.1, betas, eps, momentum = 0.95, nesterov = true, nsSteps = 5, adjustLr = "original" } =
    options;
  const { rule: others } = adaptiveMoments(name, { lr, weightDecay, betas, eps });
  const settings = {
    ...others.settings,
    momentum: checkDecay(name, "momentum", momentum),
    nesterov: checkBoolean(name, "nesterov", nesterov),
    nsSteps: checkInteger(name, "nsSteps", nsSteps, 1, 99),
    adjustLr: checkChoice(name, "adjustLr", adjustLr, ["original", "matchRmsAdamw"]),
  };
  const ruleFor = (parameter: Tensor): ParameterRule => {
    const { shape, size } = parameter, role = roles.get(parameter);
    // As in PyTorch, the outputs are the first axis, but in a layer's kernel.
    const outputs = shape.at(role === "kernel" ? -1 : 0) ?? 1, inputs = size / outputs;
    if (role === "vectors" || !(outputs > 1 && inputs > 1)) return others;
    const scale = adjustLr === "original"
      ? Math.sqrt(Math.max(1, outputs / inputs))
      : 0.2 * Math.sqrt(Math.max(outputs, inputs));
    return {
      slots: ["velocity"],
      update(old, gradient, rate, decay): Record<string, Tensor> {
        const velocity = apply(blend, old.velocity, gradient, momentum, 1 - momentum);
        const direction = nesterov ? apply(blend, velocity, gradient, momentum, 1 - momentum) : velocity;
        const matrix = direction.reshape(role === "kernel" ? [inputs, outputs] : [outputs, inputs]);
        const step = orthogonalized(matrix, nsSteps).reshape(shape).mul(scale);
        return { velocity, weight: apply(minusScaled, apply(shrunk, old.weight, rate, decay), step, rate) };
      },
    };
  };
  return new Optimizer({ ...others, settings, for: ruleFor }, options);
}
