// Matrix products, attention and Fourier transforms.

import { blockSizes } from "../../../native/table.generated.ts";
import { attentionStages, forEachHead, fromStarts } from "../../../ops/attention_definition.ts";
import { moveAxis } from "../../../ops/axes.ts";
import { parseEquation } from "../../../ops/einsum.ts";
import { indexTensor } from "../../../ops/indexing.ts";
import * as ops from "../../../ops/mod.ts";
import { Quantized } from "../../../tensor/quantized.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { list, scalar } from "../builder.ts";
import type { Value } from "../graph.ts";
import { type Emitter, type Rules, Unexportable } from "./rule.ts";

/** Quantised weights in f32: all of them, or the entries of their first axis that `ids` name. */
export function floatsOf(g: Emitter, w: Quantized, ids?: Tensor): Value {
  if (w.blocks.traced) throw new Unexportable("its weights are quantised or moved within the function");
  const parts = g.weights.partsOf(w).map((part) => ids ? g.node("Gather", [part, g.wide(ids)]) : part);
  if (parts.length === 1) return parts[0];
  const shape = ids ? w.shape.toSpliced(0, 1, ...ids.shape) : w.shape;
  const attributes = { axis: shape.length - 1, block_size: blockSizes[w.format].weights };
  return g.node("DequantizeLinear", parts, attributes, { dtype: "f32", shape });
}

export const productRules: Rules<
  "product" | "matmul" | "linear" | "dequantize" | "expertMatmul" | "einsum" | "attention" | "fourier" | "linalg.det"
> = {
  product(g, _y, ...factors) {
    const matrices = factors.map(({ x, isTransposed }) => g.wide(isTransposed ? moveAxis(x, -1, -2) : x));
    return g.node("MatMul", matrices);
  },
  matmul: (g, y, a, b) => g.node("MatMul", [g.wide(a, y), g.wide(b, y)]),
  linear: (g, _y, x, w) =>
    w instanceof Quantized ? g.node("MatMul", [g.wide(x), g.transpose(floatsOf(g, w), [1, 0])]) : undefined,
  dequantize: (g, _y, w) => floatsOf(g, w),
  // Every expert takes every row, since to gather the chosen weights would copy a matrix for each row.
  expertMatmul(g, y, x, experts, ids) {
    const stack = experts instanceof Quantized
      ? ops.transpose(g.tensor(floatsOf(g, experts), experts.shape, y.device), [0, 2, 1])
      : experts;
    const all = ops.transpose(ops.matmul(ops.flatten(x, 0, -2), stack), [1, 0, 2]);
    const chosen = ops.reshape(indexTensor(g.op, ids, x), [all.shape[0], -1, 1]);
    return ops.reshape(ops.gather(all, ops.broadcastTo(chosen, chosen.shape.with(2, y.shape[2])), 1), y.shape);
  },
  // With a letter for every axis, and no axis left to broadcast: runtimes differ on both.
  einsum(g, y, equation, ...operands) {
    const [terms, result] = parseEquation(equation, operands),
      all = [...new Set(terms.flatMap((term) => term.letters))];
    if (all.length > 26 || terms.some(({ letters }) => letters.length === 0)) return undefined;
    const spelt = (letters: readonly string[]) => String.fromCharCode(...letters.map((each) => 97 + all.indexOf(each)));
    const sizeOf = (letter: string): number =>
      terms.map(({ x, letters }) => x.shape[letters.indexOf(letter)] ?? 1).find((size) => size !== 1) ?? 1;
    const factors = terms.map(({ x, letters }) => g.expand(g.wide(x, y), letters.map(sizeOf)));
    return g.node("Einsum", factors, { equation: `${terms.map(({ letters }) => spelt(letters))}->${spelt(result)}` });
  },
  attention(g, _y, q, k, v, options = {}) {
    const { mask, window, causal = window !== undefined, softcap, scale = 1 / Math.sqrt(q.shape[3] || 1) } = options;
    if (options.dropout) throw new Unexportable("its dropout is for training");
    const [lengths, starts] = [options.lengths, options.starts].map((given) => {
      return given === undefined ? undefined : ops.cast(ops.to(indexTensor(g.op, given, q), q.device), "i32");
    });
    const [keys, values] = [k, v].map((x) => starts ? fromStarts(x, starts) : x);
    const { capped, masked, output } = attentionStages(q, keys, values, {
      causal,
      scale,
      window,
      softcap,
      mask,
      lengths,
    });
    // Where nothing is hidden, no query can be left without a key.
    return masked === capped ? ops.matmul(ops.softmax(capped), forEachHead(values, q.shape[0], q.shape[1])) : output;
  },
  fourier(g, y, x, length, isInverse, isReal) {
    const isSignal = isReal && !isInverse, [samples] = x.shape.slice(isSignal ? -1 : -2);
    let rows = g.node("Reshape", [g.wide(x), [-1, samples, isSignal ? 1 : 2]]);
    if (isReal && isInverse) {
      const mirrored = g.node("Slice", [rows, [Math.ceil(length / 2) - 1], [0], [1], [-1]]);
      rows = g.node("Concat", [rows, g.node("Mul", [mirrored, list([1, -1], "f32")])], { axis: 1 });
    }
    const attributes = { inverse: Number(isInverse), onesided: Number(isSignal) };
    const transformed = g.node("DFT", [rows, undefined, scalar(1, "i64")], attributes);
    const parts = isReal && isInverse ? g.node("Gather", [transformed, scalar(0, "i64")], { axis: 2 }) : transformed;
    return g.reshape(parts, y.shape);
  },
  "linalg.det": (g, _y, a) => g.node("Det", [g.value(a, "f32")]),
};
