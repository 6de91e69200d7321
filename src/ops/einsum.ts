// Einstein summation, as batched products of two operands at a time.

import { composite } from "../graph/composite.ts";
import { input } from "../graph/dispatch.ts";
import { invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import { isFloat, promote } from "../tensor/dtype.ts";
import { sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { placesAlong } from "./axes.ts";
import { mul } from "./binary.ts";
import { runOp } from "./call.ts";
import { contractionOrder } from "./contraction_order.ts";
import { cast } from "./convert.ts";
import { gather } from "./indexing.ts";
import { matmul } from "./matmul.ts";
import { sum } from "./reduce.ts";
import { broadcastTo, reshape, squeeze, transpose } from "./shape.ts";

/** A tensor with a letter for each axis. Those that an ellipsis stands for get digits, counted from the last. */
interface Term {
  readonly x: Tensor;
  readonly letters: readonly string[];
}

function lettersOf(written: string, hidden: number): string[] {
  const digits = Array.from({ length: Math.max(0, hidden) }, (_, i) => hidden - 1 - i);
  return [...written.replace("...", digits.join(""))];
}

function sizeIn({ x, letters }: Term, letter: string): number {
  return x.shape[letters.indexOf(letter)];
}

/** The operands with their letters, and the letters of the result. */
export function parseEquation(equation: string, operands: readonly Tensor[]): [Term[], string[]] {
  const [given, wanted, ...surplus] = typeof equation === "string" ? equation.replaceAll(" ", "").split("->") : [];
  const written = given?.split(",") ?? [];
  const isWellFormed = [...written, wanted ?? ""].every((part) => /^[a-z]*(\.\.\.[a-z]*)?$/i.test(part));
  if (!isWellFormed || written.length === 0 || surplus.length > 0) {
    throw invalidArgument("einsum", `${shown(equation)} is not an equation such as "bij,bjk->bik"`);
  }
  const shapes = shown(operands.map((x) => input("einsum", x, "each operand").shape));
  const misfit = (why: string) => shapeMismatch("einsum", `${shown(equation)} does not suit ${shapes}: ${why}`);
  if (written.length !== operands.length) {
    throw misfit(`it names ${written.length} operand${written.length === 1 ? "" : "s"}`);
  }
  const terms = operands.map((x, i) => ({ x, letters: lettersOf(written[i], x.shape.length - written[i].length + 3) }));
  if (terms.some(({ x, letters }) => letters.length !== x.shape.length)) throw misfit("each axis needs a letter");

  const sizes = new Map<string, number>();
  for (const term of terms) {
    term.letters.forEach((letter, axis) => {
      const size = term.x.shape[axis], earlier = sizes.get(letter) ?? 1;
      if (size !== sizeIn(term, letter) || (size !== earlier && size !== 1 && earlier !== 1)) {
        throw misfit(`${/\d/.test(letter) ? "the ellipsis" : letter} stands for different sizes`);
      }
      sizes.set(letter, earlier === 1 ? size : earlier);
    });
  }
  const all = terms.flatMap(({ letters }) => letters), hidden = [...sizes.keys()].filter((each) => /\d/.test(each));
  const lone = all.filter((letter) => /\D/.test(letter) && all.indexOf(letter) === all.lastIndexOf(letter));
  const result = lettersOf(wanted ?? `...${lone.sort().join("")}`, hidden.length);
  if (result.every((letter, i) => sizes.has(letter) && result.indexOf(letter) === i)) return [terms, result];
  throw invalidArgument(
    "einsum",
    `each letter in the result of ${shown(equation)} must be an operand's, and come once`,
  );
}

/** Takes the diagonal where a letter comes twice, and sums over the letters that are not needed. */
function simplified({ x, letters }: Term, needed: readonly string[]): Term {
  const twice = letters.findIndex((letter, axis) => letters.indexOf(letter) < axis);
  if (twice >= 0) {
    const places = broadcastTo(placesAlong(x, letters.indexOf(letters[twice])), x.shape.with(twice, 1));
    return simplified({ x: squeeze(gather(x, places, twice), twice), letters: letters.toSpliced(twice, 1) }, needed);
  }
  const summed = letters.flatMap((letter, axis) => needed.includes(letter) ? [] : [axis]);
  return {
    x: summed.length > 0 ? cast(sum(x, summed), x.dtype) : x,
    letters: letters.filter((letter) => needed.includes(letter)),
  };
}

function arranged({ x, letters }: Term, order: readonly string[]): Tensor {
  return transpose(x, order.map((letter) => letters.indexOf(letter)));
}

/** `matmul`, but outer and dot products are too thin for its kernels. */
function multiplied(a: Tensor, b: Tensor): Tensor {
  const [rows, inner] = a.shape.slice(-2), columns = b.shape[b.shape.length - 1];
  if (!isFloat(a.dtype) || (inner !== 1 && rows * columns !== 1)) return matmul(a, b);
  if (inner === 1) return mul(a, b);
  const products = mul(cast(a, "f32"), reshape(b, [...b.shape.slice(0, -2), 1, inner]));
  return cast(sum(products, -1, { keepDims: true }), a.dtype);
}

function contract(left: Term, right: Term, needed: readonly string[]): Term {
  const a = simplified(left, [...needed, ...right.letters]), b = simplified(right, [...needed, ...a.letters]);
  const shared = a.letters.filter((letter) => b.letters.includes(letter));
  const batch = shared.filter((letter) => needed.includes(letter));
  const inner = shared.filter((letter) => !needed.includes(letter));
  const [rows, columns] = [a, b].map(({ letters }) => letters.filter((letter) => !shared.includes(letter)));
  // The product broadcasts its batch axes itself, but not those that it sums.
  const sizesIn = (term: Term, some: string[]) =>
    some.map((letter) =>
      sizeIn(inner.includes(letter) && sizeIn(term, letter) === 1 ? term === a ? b : a : term, letter)
    );
  const matrices = (term: Term, first: string[], second: string[]) => {
    const order = [...batch, ...first, ...second], flat = [first, second].map((some) => sizeOf(sizesIn(term, some)));
    return reshape(broadcastTo(arranged(term, order), sizesIn(term, order)), [...sizesIn(term, batch), ...flat]);
  };
  const product = multiplied(matrices(a, rows, inner), matrices(b, inner, columns));
  const shape = [...product.shape.slice(0, -2), ...sizesIn(a, rows), ...sizesIn(b, columns)];
  return { x: reshape(product, shape), letters: [...batch, ...rows, ...columns] };
}

function contractAll(equation: string, operands: readonly Tensor[]): Tensor {
  const [given, result] = parseEquation(equation, operands), dtype = operands.map((x) => x.dtype).reduce(promote);
  const terms = given.map(({ x, letters }): Term => ({ x: cast(x, dtype), letters }));
  const sizeOfLetter = (letter: string) => Math.max(...given.map((term) => sizeIn(term, letter) ?? 1));
  for (const [first, second] of contractionOrder(terms.map(({ letters }) => letters), result, sizeOfLetter)) {
    const [right] = terms.splice(second, 1), others = terms.toSpliced(first, 1).flatMap(({ letters }) => letters);
    terms[first] = contract(terms[first], right, [...result, ...others]);
  }
  return arranged(simplified(terms[0], result), result);
}

/**
 * Sums products of the operands over the letters that the result lacks, as NumPy's `einsum`. `...` stands for further
 * axes, and a letter that comes twice in one operand takes its diagonal. It finds a cheap order for
 * three or more operands.
 *
 * @example
 * ```ts
 * gb.einsum("bij,bjk->bik", gb.randn([8, 2, 3]), gb.randn([8, 3, 4])); // shape [8, 2, 4]
 * ```
 */
export function einsum(equation: string, ...operands: Tensor[]): Tensor {
  return runOp("einsum", arguments, [equation, ...operands], (op) => {
    for (const x of operands) input(op, x, "each operand");
    // What is no string must not find the graph of an equation, or it would not be refused.
    const settings = typeof equation === "string" ? JSON.stringify(equation) : "";
    return composite(op, settings, operands, (...operands) => contractAll(equation, operands));
  });
}
