// Products with integer weights that have a scale and a zero point for each block of a row. The weights are rewritten
// in GGUF's formats, for the kernels of `linear`. That reads nothing but weights, so jit does it once.
//
// The integers less their zero points are kept exactly. A format's scales are f16, so each row's are first divided by
// a power of two, which the results get back. That leaves f16 scales as they were, and rounds f32 ones to 11 bits.

import { input, map } from "../graph/dispatch.ts";
import { type Expression, Formula } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { isFloat } from "../tensor/dtype.ts";
import { Quantized, shapeInBytes } from "../tensor/quantized.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { padAxis, sliceAxis } from "./axes.ts";
import { add, clamp, minimum, mul, sub } from "./binary.ts";
import { cast, detach } from "./convert.ts";
import { concat, split } from "./join.ts";
import { linear } from "./linear.ts";
import { max, sum } from "./reduce.ts";
import { broadcastTo, reshape, unsqueeze } from "./shape.ts";
import { repeat } from "./tiling.ts";
import { abs, round } from "./unary.ts";

export interface BlockWeights {
  /** `[out, in]`, i8 or u8, of which only `bits` bits are used. */
  readonly values: Tensor;
  readonly bits: number;
  /** `[out, blocks]`. The last block may be short. */
  readonly scale: Tensor;
  /** One number for all, or a tensor that broadcasts to the scales. It may hold fractions. */
  readonly zero: Tensor | number;
  readonly blockSize: number;
}

type Format = "q4_0" | "q5_0" | "q8_0";

const op = "linear";
/** The weights that share a scale in these formats. */
const group = 32;

/** Blocks of half a group are filled up with zeros, and so take twice their memory. */
export function suitsBlockProduct(blockSize: number): boolean {
  return blockSize === group / 2 || (blockSize > 0 && blockSize % group === 0);
}

/** The last axis as `[groups, 32]`. */
function inGroups(x: Tensor, blockSize: number): Tensor {
  const last = x.shape.length - 1, used = Math.min(blockSize, group), count = Math.ceil(x.shape[last] / used);
  const filled = padAxis(x, last, 0, count * used - x.shape[last]);
  return padAxis(reshape(filled, [...x.shape.slice(0, last), count, used]), last + 1, 0, group - used);
}

const bytesBy = (formula: Formula, ...sources: Tensor[]) => map(op, formula, sources.map((x) => input(op, x)), "u8");

function halfBits(scale: Expression, factor: Expression): Expression {
  const half = scale.div(factor).storedAs("f16"), size = half.abs();
  const normal = size.bits().div(2 ** 13).sub((127 - 15) * 2 ** 10), subnormal = size.mul(2 ** 24).to("i32");
  return size.lt(2 ** -14).select(subnormal, normal).add(half.lt(0).select(2 ** 15, 0));
}

const scaleBytes = [1, 256].map((unit) => new Formula((scale, factor) => halfBits(scale, factor).div(unit).and(255)));
const twoNibbles = new Formula((low, high) => low.and(15).add(high.and(15).mul(16)));
const fifthBits = new Formula((a, b, c, d, e, f, g, h) => {
  return [h, g, f, e, d, c, b, a].map((each) => each.and(16)).reduce((bits, each) => bits.mul(2).add(each)).div(16);
});

/** What follows the scale in each block, from the numbers `[out, groups, 32]` as the format stores them. */
function planesOf(stored: Tensor, format: Format): Tensor[] {
  if (format === "q8_0") return [stored];
  const nibbles = bytesBy(twoNibbles, ...split(stored, [group / 2, group / 2], 2));
  if (format === "q4_0") return [nibbles];
  return [bytesBy(fifthBits, ...Array.from({ length: 8 }, (_, bit) => sliceAxis(stored, 2, bit, group, 8))), nibbles];
}

/** A part of each centred integer, which counts `unit` times. */
interface Digit {
  readonly format: Format;
  readonly unit: number;
  readonly stored: Formula;
}

function digit(format: Format, unit = 1, part = (centered: Expression) => centered): Digit {
  const bias = { q4_0: 8, q5_0: 16, q8_0: 0 }[format];
  return { format, unit, stored: new Formula((value, zero) => part(value.sub(zero)).add(bias).and(255)) };
}

const sixteens = (centered: Expression) => centered.add(264).div(16).sub(16).min(15);
const [fourBits, fiveBits, eightBits] = [[digit("q4_0")], [digit("q5_0")], [digit("q8_0")]];
const nineBits = [
  digit("q5_0", 16, sixteens),
  digit("q5_0", 1, (centered) => centered.sub(sixteens(centered).mul(16))),
];

/** The smallest formats that hold all the integers from `-least` to `most`. */
function digitsFor(least: number, most: number): Digit[] {
  const size = Math.max(least, most + 1);
  return size <= 8 ? fourBits : size <= 16 ? fiveBits : size <= 128 ? eightBits : nineBits;
}

const powerBelow = new Formula((x, target) => x.bits().and(0x7f800000).bits().max(2 ** -100).div(target));

/** What to divide each row of `[out, groups, 1]` scales by. */
function rowFactors(scale: Tensor, format: Format): Tensor {
  const sizes = abs(scale), isOnCpu = scale.device === "cpu";
  // The CPU rounds inputs more finely if a few rows outweigh the rest, so only tiny rows are brought up to the others.
  const counted = isOnCpu ? minimum(mul(sizes, 64), max(sizes)) : sizes;
  // A GPU's products are quickest with weights below 500.
  const target = new Scalar(isOnCpu ? 2 ** 14 : format === "q8_0" ? 1 : 16, "f32");
  // With the maximum last, jit keeps the factors themselves.
  return max(map(op, powerBelow, [input(op, counted), target], "f32"), 1, { keepDims: true });
}

/** `x w^T` in f32, within the error that `linear` allows itself. The gradient flows to `x` alone. */
export function blockProduct(x: Tensor, { values, bits, scale, zero, blockSize }: BlockWeights): Tensor {
  const integers = inGroups(values, blockSize), [outputs, groups] = integers.shape, inner = groups * group;
  const forGroups = (each: Tensor): Tensor => {
    const perBlock = broadcastTo(detach(each), scale.shape), count = Math.min(Math.ceil(blockSize / group), groups);
    return unsqueeze(sliceAxis(count > 1 ? repeat(perBlock, count, 1) : perBlock, 1, 0, groups), 2);
  };
  const least = values.dtype === "i8" ? -(2 ** (bits - 1)) : 0, most = least + 2 ** bits - 1;
  const digits = typeof zero === "number"
    ? digitsFor(zero - least, most - zero)
    : digitsFor(most - least, most - least);
  const scales = cast(forGroups(scale), "f32"), zeros = typeof zero === "number" ? zero : forGroups(zero);
  const hasFractions = typeof zeros !== "number" && isFloat(zeros.dtype);
  const wholeZeros = hasFractions ? cast(clamp(round(zeros), least, most), "i32") : zeros;
  const origin = typeof wholeZeros === "number" ? new Scalar(wholeZeros, "i32") : input(op, wholeZeros);

  const factors = rowFactors(scales, digits[0].format);
  const halves = scaleBytes.map((formula) => bytesBy(formula, scales, factors));
  const isWhole = inner === values.shape[1] && blockSize >= group, wide = cast(x, "f32");
  const rows = isWhole ? wide : reshape(inGroups(wide, blockSize), x.shape.with(-1, inner));
  const products = digits.map(({ format, unit, stored }) => {
    const numbers = map(op, stored, [input(op, integers), origin], "u8"), shape = [outputs, inner];
    const blocks = reshape(concat([...halves, ...planesOf(numbers, format)], 2), shapeInBytes(shape, format));
    const y = linear(rows, new Quantized(blocks, format, shape));
    return unit === 1 ? y : mul(y, unit);
  });
  const y = mul(products.reduce((total, each) => add(total, each)), reshape(factors, [outputs]));
  if (!hasFractions) return y;
  // What is left of a zero point shifts all of its group alike.
  const shifts = reshape(mul(sub(wholeZeros, cast(zeros, "f32")), scales), [outputs, groups]);
  return add(y, linear(sum(reshape(rows, [...x.shape.slice(0, -1), groups, group]), -1), shifts));
}
