// What the built-in layers share.

import { withMask } from "../../ops/mod.ts";
import { marked, masksOf, partition } from "../../ops/padding/views.ts";
import { checkNumber, checkOptions, invalidArgument, shapeMismatch } from "../../tensor/arguments.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { Layer, type LayerContext, type LayerOptions } from "../layer.ts";
import { batchShapeText, type Tensors } from "../symbolic.ts";

export function checkLayerOptions<Options extends LayerOptions>(
  kind: string,
  options: Options,
  known: readonly (keyof Options)[],
): Options {
  return checkOptions(kind, options, [...known, "name", "inputShape", "trainable"]);
}

/** A share to zero at random. */
export function checkRate(kind: string, name: string, rate: unknown): number {
  if (checkNumber(kind, name, rate, 0, 1) < 1) return rate as number;
  throw invalidArgument(kind, `${name} must be below 1, or nothing would pass`);
}

/** The input that a layer takes. */
export interface Expectation {
  /** The names of its axes. Without them, any rank from 2 will do. */
  readonly axes?: readonly string[];
  /** Whether its weights tie it to the size of the last axis. */
  readonly fixesChannels?: boolean;
}

/** A layer of one input. */
export abstract class UnaryLayer<Out extends Tensors = Tensor> extends Layer<Tensor, Out> {
  readonly #expectation: Expectation;
  #channels: number | undefined;

  constructor(kind: string, options: LayerOptions, expectation: Expectation) {
    super(kind, options);
    this.#expectation = expectation;
  }

  protected override prepare(inputs: Tensor[]): Tensor[] {
    return this.#expectation.fixesChannels ? inputs.map(withFixedChannels) : inputs;
  }

  protected override checkInputs(inputs: readonly Tensor[], isList: boolean): void {
    if (isList) throw invalidArgument(this.name, `it takes one tensor, not a list of ${inputs.length}`);
    const { axes, fixesChannels } = this.#expectation;
    if (axes) checkAxisNames(this.name, inputs[0], axes);
    if (fixesChannels) this.#channels = checkChannels(this.name, inputs[0], this.weightDtype && this.#channels);
  }
}

/** Steps that lie in the last axis, as after `flatten`, are features to weights that fix its size: none can be added. */
export function withFixedChannels(x: Tensor): Tensor {
  const [inChannels, others] = partition(masksOf(x), x.shape.length - 1);
  return inChannels.length > 0 ? marked(withMask(x, null), others) : x;
}

export function checkAxisNames(op: string, { shape }: Tensor, axes: readonly string[], advice = ""): void {
  if (shape.length === axes.length) return;
  const found = shape.length > 0 ? batchShapeText(shape.slice(1)) : "[]";
  throw shapeMismatch(op, `the input must have shape [${axes.join(", ")}], not ${found}${advice}`);
}

/** The size of the last axis, which must be `built` if there are weights already. */
export function checkChannels(op: string, { shape }: Tensor, built: number | undefined): number {
  if (shape.length < 2) {
    throw shapeMismatch(op, "the input must have shape [n, ..., features], even if there is only one feature");
  }
  const channels = shape[shape.length - 1];
  if (built === undefined || built === channels) return channels;
  const found = batchShapeText(shape.slice(1));
  throw shapeMismatch(op, `its weights are for ${built} features on the last axis, but the input has shape ${found}`);
}

class Stateless extends UnaryLayer {
  readonly #compute: (x: Tensor, context: LayerContext) => Tensor;

  constructor(kind: string, options: LayerOptions, compute: Stateless["forward"], axes?: readonly string[]) {
    super(kind, options, { axes });
    this.#compute = compute;
  }

  forward(x: Tensor, context: LayerContext): Tensor {
    return this.#compute(x, context);
  }
}

/** A layer with no weights. */
export function stateless(
  kind: string,
  options: LayerOptions,
  compute: (x: Tensor, context: LayerContext) => Tensor,
  axes?: readonly string[],
): Layer {
  return new Stateless(kind, options, compute, axes);
}
