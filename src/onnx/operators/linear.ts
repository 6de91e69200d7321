// Matrix products.

import * as ops from "../../ops/mod.ts";
import { shown } from "../../tensor/arguments.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, float, text } from "../graph/attributes.ts";
import { type Call, operator, type Operators } from "../graph/operator.ts";
import { along } from "./layout.ts";

/** A tensor with a letter for each axis. Those that an ellipsis stands for get digits, counted from the last. */
interface Term {
  readonly x: Tensor;
  readonly letters: readonly string[];
}

function lettersOf(written: string, hidden: number): string[] {
  const digits = Array.from({ length: Math.max(0, hidden) }, (_, i) => hidden - 1 - i);
  return [...written.replace("...", digits.join(""))];
}

/** Takes the diagonal where a letter comes twice, and sums over the letters that are not needed. */
function simplified({ x, letters }: Term, needed: readonly string[]): Term {
  const repeat = letters.findIndex((letter, axis) => letters.indexOf(letter) < axis);
  if (repeat >= 0) {
    const first = letters.indexOf(letters[repeat]);
    const places = along(ops.arange(x.shape[first], { device: x.device }), first, letters.length);
    const diagonal = ops.squeeze(ops.gather(x, ops.broadcastTo(places, x.shape.with(repeat, 1)), repeat), repeat);
    return simplified({ x: diagonal, letters: letters.toSpliced(repeat, 1) }, needed);
  }
  const summed = letters.flatMap((letter, axis) => needed.includes(letter) ? [] : [axis]);
  return {
    x: summed.length > 0 ? ops.cast(ops.sum(x, summed), x.dtype) : x,
    letters: letters.filter((letter) => needed.includes(letter)),
  };
}

function arranged({ x, letters }: Term, order: readonly string[]): Tensor {
  return ops.transpose(x, order.map((letter) => letters.indexOf(letter)));
}

/** As one batched product. */
function contract(left: Term, right: Term, needed: readonly string[]): Term {
  const a = simplified(left, [...needed, ...right.letters]), b = simplified(right, [...needed, ...a.letters]);
  const shared = a.letters.filter((letter) => b.letters.includes(letter));
  const batch = shared.filter((letter) => needed.includes(letter)),
    inner = shared.filter((letter) => !needed.includes(letter));
  const [rows, columns] = [a, b].map(({ letters }) => letters.filter((letter) => !shared.includes(letter)));
  const sizeIn = ({ x, letters }: Term, letter: string) => x.shape[letters.indexOf(letter)];
  const sizesIn = (term: Term, some: string[]) =>
    some.map((letter) =>
      inner.includes(letter) && sizeIn(term, letter) === 1 ? sizeIn(term === a ? b : a, letter) : sizeIn(term, letter)
    );
  const matrices = (term: Term, first: string[], second: string[]) => {
    const order = [...batch, ...first, ...second], flat = [first, second].map((some) => sizeOf(sizesIn(term, some)));
    return ops.broadcastTo(arranged(term, order), sizesIn(term, order)).reshape([...sizesIn(term, batch), ...flat]);
  };
  const product = ops.matmul(matrices(a, rows, inner), matrices(b, inner, columns));
  const shape = [...product.shape.slice(0, -2), ...sizesIn(a, rows), ...sizesIn(b, columns)];
  return { x: product.reshape(shape), letters: [...batch, ...rows, ...columns] };
}

function einsum(call: Call, { equation }: { equation: string }): Tensor {
  const [given, wanted] = equation.replaceAll(" ", "").split("->"), written = given.split(","), inputs = call.inputs();
  const terms = inputs.map((x, i): Term => ({
    x,
    letters: lettersOf(written[i] ?? "", x.shape.length - (written[i]?.length - 3)),
  }));
  const all = terms.flatMap(({ letters }) => letters), hidden = new Set(all.filter((letter) => /\d/.test(letter))).size;
  const lone = all.filter((letter) => /\D/.test(letter) && all.indexOf(letter) === all.lastIndexOf(letter));
  const result = lettersOf(wanted ?? `...${lone.sort().join("")}`, hidden);
  const fits = written.length === inputs.length && terms.every(({ x, letters }) => letters.length === x.shape.length);
  if (!fits || !result.every((letter) => all.includes(letter))) {
    call.fail(`the equation ${shown(equation)} does not suit inputs of ${shown(inputs.map(({ shape }) => shape))}`);
  }
  const total = terms.reduce((a, b, i) =>
    contract(a, b, [...result, ...terms.slice(i + 1).flatMap(({ letters }) => letters)])
  );
  return arranged(simplified(total, result), result);
}

export const linear: Operators = {
  MatMul: operator({}, (call) => ops.matmul(call.input(0), call.input(1))),
  Gemm: operator({ alpha: float(1), beta: float(1), transA: flag(false), transB: flag(false) }, (call, given) => {
    const [a, b] = [given.transA, given.transB].map((isTransposed, i) =>
      call.input(i).transpose(isTransposed ? [1, 0] : [0, 1])
    );
    const scaled = (x: Tensor, by: number) => by === 1 ? x : x.mul(by);
    const product = scaled(ops.matmul(a, b), given.alpha);
    const y = call.has(2) && given.beta !== 0 ? product.add(scaled(call.input(2), given.beta)) : product;
    return isFloat(a.dtype) ? y : ops.cast(y, a.dtype);
  }),
  Einsum: operator({ equation: text() }, einsum),
};
