// Random tensors. Each draw is a number that a jitted call is fed anew, so a replay draws afresh.

import { isTaped } from "../autograd/tape.ts";
import { input, mapTo } from "../graph/dispatch.ts";
import { constant, type Expression, Formula, position, uniform } from "../graph/formula.ts";
import { Scalar, type Source } from "../graph/node.ts";
import { checkChoice, checkInteger, checkNumber, invalidArgument } from "../tensor/arguments.ts";
import { type Dtype, fitsDtype, floatDtypes } from "../tensor/dtype.ts";
import { checkAxis, checkShape, type Shape, sizeOf } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { drawKey, nextDraw } from "../tensor/random_state.ts";
import { tidy } from "../tensor/scope.ts";
import { checkFloatTensor, type Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { creation, type CreationOptions } from "./create.ts";
import { Elementwise } from "./elementwise.ts";
import { argMax } from "./order.ts";
import { ranking } from "./sorting.ts";

/** Outside a trace they are read at once, so that the same ones can be used again. */
function freshDraw(): Scalar[] {
  return [drawKey, nextDraw].map((read) => new Scalar(modes.trace ? read : read(), "i32"));
}

/** The first two operands of a random formula. */
function draw(): Source[] {
  return modes.observer?.draw(freshDraw) ?? freshDraw();
}

/** What one element's numbers are a function of. */
type Draw = Record<"place" | "key" | "number", Expression>;

/** Places are never negative, so their complements give each element a second, independent number. */
const first = ({ place, key, number }: Draw) => uniform(place, number, key);
const second = ({ place, key, number }: Draw) => uniform(place.xor(-1), number, key);

const placeInBatch = new Formula((inner, own, before, whole) => {
  const run = own.mul(inner), runsBefore = position.div(run);
  return position.add(runsBefore.mul(whole.sub(own)).add(before).mul(inner));
});
const placeAfter = new Formula((inner, before) => position.add(before.mul(inner)));

/** On one rank of a group: the position of each element in the tensor that one process would have. */
function placesInBatch(op: string, shape: Shape, device: string): Tensor | undefined {
  const span = modes.share?.spanOf(shape);
  if (!span) return undefined;
  const { axis, before, whole } = span, inner = sizeOf(shape, axis + 1);
  const [formula, ...numbers] = axis === 0
    ? [placeAfter, inner, before]
    : [placeInBatch, inner, shape[axis], before, whole];
  return mapTo(op, formula, numbers.map((each) => new Scalar(each, "i32")), shape, "i32", device);
}

/** A formula of a draw and of other operands. */
class Random {
  readonly #atPositions: Formula;
  readonly #atPlaces: Formula;

  constructor(build: (draw: Draw, ...operands: Expression[]) => Expression) {
    this.#atPositions = new Formula((key, number, ...rest) => build({ place: position, key, number }, ...rest));
    this.#atPlaces = new Formula((key, number, place, ...rest) => build({ place, key, number }, ...rest));
  }

  /** Takes the next draw. With `places`, each element gets the numbers of another position. */
  sample(op: string, operands: readonly Source[], shape: Shape, dtype: Dtype, device: string, places?: Tensor): Tensor {
    using inBatch = places ? undefined : placesInBatch(op, shape, device);
    const at = places ?? inBatch;
    if (!at) return mapTo(op, this.#atPositions, [...draw(), ...operands], shape, dtype, device);
    return mapTo(op, this.#atPlaces, [...draw(), at, ...operands], shape, dtype, device);
  }
}

function sample(op: string, random: (dtype: Dtype) => Random, shape: Shape, options: CreationOptions): Tensor {
  const [dtype, device] = creation(op, options);
  return random(checkChoice(op, "dtype", dtype, floatDtypes)).sample(op, [], checkShape(op, shape), dtype, device);
}

/** Cut to the bits that the dtype has, since rounding could give 1. */
const uniformIn = (bits: number) => new Random((draw) => first(draw).mul(2 ** bits).floor().mul(2 ** -bits));
const uniforms: Partial<Record<Dtype, Random>> = { f32: new Random(first), f16: uniformIn(11), bf16: uniformIn(8) };

/** Uniform random numbers from 0 up to, but not including, 1. */
export function rand(shape: Shape, options: CreationOptions = {}): Tensor {
  return runOp(
    "rand",
    arguments,
    [shape, options],
    (op) => sample(op, (dtype) => uniforms[dtype] as Random, shape, options),
  );
}

/** Box and Muller's transform. */
const normal = new Random((draw) => {
  const radius = constant(1).sub(first(draw)).log().mul(-2).sqrt();
  return radius.mul(second(draw).mul(2 * Math.PI).cos());
});

/** Normal random numbers with mean 0 and variance 1. */
export function randn(shape: Shape, options: CreationOptions = {}): Tensor {
  return runOp("randn", arguments, [shape, options], (op) => sample(op, () => normal, shape, options));
}

/** The first bits of a draw, of which it has 24. */
const bitsOf = (drawn: Expression, count: number) => drawn.mul(2 ** count).to("i32");
const wideBits = (draw: Draw) => bitsOf(first(draw), 24).to("i64").mul(2 ** 24).add(bitsOf(second(draw), 24));
const within = (bits: Expression, low: Expression, range: Expression) => bits.sub(bits.div(range).mul(range)).add(low);

/** Far more bits than the range has, so that the remainder favours no number. */
const inShortRange = new Random((draw, low, range) => within(wideBits(draw), low, range));
const inLongRange = new Random((draw, low, range) => {
  return within(wideBits(draw).mul(2 ** 15).add(bitsOf(first({ ...draw, key: draw.key.xor(-1) }), 15)), low, range);
});

/**
 * Uniform random whole numbers from `low` up to, but not including, `high`. They are i32 unless told otherwise.
 *
 * @example
 * ```ts
 * gb.randInt(1, 7, [10]); // ten throws of a die
 * ```
 */
export function randInt(low: number, high: number, shape: Shape, options: CreationOptions = {}): Tensor {
  return runOp("randInt", arguments, [low, high, shape, options], (op) => {
    const [dtype, device] = creation(op, options, "i32");
    const range = checkInteger(op, "high", high, checkInteger(op, "low", low) + 1) - low;
    checkHolds(op, dtype, low, high - 1);
    const sizes = checkShape(op, shape), bounds = [new Scalar(low, "i64"), new Scalar(range, "i64")];
    return (range <= 2 ** 32 ? inShortRange : inLongRange).sample(op, bounds, sizes, dtype, device);
  });
}

/** The last whole number before a float dtype skips some. */
const wholeLimits: Partial<Record<Dtype, number>> = { f32: 2 ** 24, f16: 2 ** 11, bf16: 2 ** 8 };

function checkHolds(op: string, dtype: Dtype, least: number, most: number): void {
  const holds = (end: number) =>
    dtype === "bool"
      ? end === 0 || end === 1
      : fitsDtype(end, dtype) && Math.abs(end) <= (wholeLimits[dtype] ?? Infinity);
  if (holds(least) && holds(most)) return;
  throw invalidArgument(op, `${dtype} cannot hold each whole number from ${least} to ${most}; use { dtype: "i64" }`);
}

const sortKey = new Random((draw) => bitsOf(first(draw), 24).mul(256).add(bitsOf(second(draw), 8)));

/** The numbers from 0 to `n - 1` in a random order. They are i32 unless told otherwise. */
export function randPerm(n: number, options: CreationOptions = {}): Tensor {
  return runOp("randPerm", arguments, [n, options], (op) => {
    const [dtype, device] = creation(op, options, "i32"), shape = checkShape(op, [checkInteger(op, "n", n, 0)]);
    checkHolds(op, dtype, 0, Math.max(0, n - 1));
    return tidy(() => cast(ranking(op, sortKey.sample(op, [], shape, "i32", device), 0, n, true), dtype));
  });
}

const survives = new Random((draw, rate) => first(draw).ge(rate));
const kept = (x: Expression, keep: Expression, scale: Expression) => x.mul(keep.select(scale, 0));
const masked = new Elementwise(kept, (g, _y, _x, keep, scale) => kept(g, keep, scale));
const dropped = new Random((draw, x, rate, scale) => kept(x, first(draw).ge(rate), scale));

/** Zeroes each element with probability `rate`, and scales the rest up so that the mean stays. */
export function dropout(x: Tensor, rate: number): Tensor {
  return runOp("dropout", arguments, [x, rate], (op) => droppedOut(op, x, rate));
}

/** `dropout`, in which each element may be given the draw of another position. */
export function droppedOut(op: string, x: Tensor, rate: number, positions?: Tensor): Tensor {
  const { shape, dtype, device } = checkFloatTensor(op, input(op, x), "the input");
  checkNumber(op, "the rate", rate, 0, 1);
  const scale = new Scalar(1 / (1 - rate));
  // A trace fuses the two steps for itself, and a gradient needs the first one's result.
  if (rate > 0 && !modes.trace && !isTaped([x])) {
    return dropped.sample(op, [x, new Scalar(rate), scale], shape, dtype, device, positions);
  }
  return tidy(() => {
    const keep = rate === 0
      ? new Scalar(1, "bool")
      : survives.sample(op, [new Scalar(rate)], shape, "bool", device, positions);
    return masked.apply(op, [x, keep, scale], dtype);
  });
}

/** A draw has 24 bits, so two make a seed. */
const seedOfQuery = new Formula((key, number, heads, queries, headsBefore) => {
  const head = position.div(queries), fromEnd = head.add(1).mul(queries).sub(position).sub(1);
  const place = fromEnd.mul(heads).add(headsBefore ? head.add(headsBefore) : head);
  const [low, high] = [place, place.xor(-1)].map((index) => bitsOf(uniform(index, number, key), 24));
  return low.xor(high.mul(256));
});

/**
 * 32 random bits for each query of `[n, heads, queries]`, from which attention works out what to drop. Queries count
 * from the end, so that padding before them changes no draw.
 */
export function querySeeds(op: string, shape: Shape, device: string): Tensor {
  const [rows, heads, queries] = shape, span = modes.share?.spanOf(shape);
  const sizes = span ? [() => span.whole() * heads, queries, () => span.before() * heads] : [rows * heads, queries];
  return mapTo(op, seedOfQuery, [...draw(), ...sizes.map((size) => new Scalar(size, "i32"))], shape, "i32", device);
}

/** The largest of the logits plus Gumbel noise is a sample of their softmax. */
const perturbed = new Random((draw, logits) => logits.sub(first(draw).max(2 ** -25).log().neg().log()));

/**
 * One i32 class for each row of logits, drawn from their softmax along the last axis.
 *
 * @example
 * ```ts
 * gb.categorical(gb.tensor([[0, 0, 5], [1, 1, -Infinity]])); // shape [2]
 * ```
 */
export function categorical(logits: Tensor): Tensor {
  return runOp("categorical", arguments, [logits], (op) => {
    const { shape, device } = checkFloatTensor(op, input(op, logits), "the logits");
    const last = checkAxis(op, -1, shape);
    return tidy(() => argMax(perturbed.sample(op, [logits], shape, "f32", device), last));
  });
}
