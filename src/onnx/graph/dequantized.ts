// A file in the QDQ form dequantises the inputs of float operators. Here each operator that can work on the bytes
// themselves takes those instead, and scales its result. Whatever follows it, QuantizeLinear too, fuses as it would.
// Dtypes and the shapes of scales are known only in a run, so the nodes are kept for when those do not fit.

import { dequantized, type Quantized, quantizedMatmul, scaleOfSums } from "../../ops/affine_quantization.ts";
import { blockProduct, suitsBlockProduct } from "../../ops/block_product.ts";
import { floatsByBytes, variesByColumn } from "../../ops/byte_products.ts";
import { checkedIndices } from "../../ops/coordinates.ts";
import { asPacked, type Blocked, spread, takeBlocked, unpacked } from "../../ops/packed_integers.ts";
import { castInOrder } from "../../ops/storage_order.ts";
import { type Dtype, isFloat } from "../../tensor/dtype.ts";
import { sameShape, sizeOf } from "../../tensor/layout.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { kernelLast } from "../operators/conv.ts";
import { channelsFirst, channelsLast } from "../operators/layout.ts";
import { finishGemm, type GemmAttributes, turned } from "../operators/linear.ts";
import { convolveBytes, isBytes, withScales } from "../operators/quantized.ts";
import type { Values } from "./evaluate.ts";
import { liveSteps, type Step } from "./graph.ts";
import { described, kindOf } from "./kinds.ts";
import { Call, type Operator } from "./operator.ts";
import type { Value } from "./value.ts";

/** A longer sum of products of bytes might not fit an i32. */
const mostTerms = Math.floor(2 ** 31 / 255 ** 2);

/** Integers that a node was to get as floats of this dtype. */
interface Operand extends Blocked {
  readonly dtype: Dtype;
  readonly hasPositiveScale: boolean;
  readonly hasZero: boolean;
  /** As the file has them, even once they are unpacked. */
  readonly bits: number;
}

/** An f32 result from the first two inputs, of which one or both are integers. Undefined if they do not fit. */
type OnBytes = (call: Call, operands: readonly (Operand | undefined)[]) => Tensor | undefined;

/** Rearranges the integers, and any scales and zero points that vary with them. */
function moved(x: Operand, move: (each: Tensor) => Tensor): Operand {
  const rank = x.integers.shape.length, integers = asPacked(move(unpacked(x.integers)));
  const follow = (each: Tensor) =>
    each.size === 1 ? each : move(each.reshape([...Array(rank - each.shape.length).fill(1), ...each.shape]));
  return { ...x, integers, scale: follow(x.scale), zero: follow(x.zero) };
}

const isUniform = ({ scale, zero }: Blocked) => scale.size === 1 && zero.size === 1;
const isByColumn = ({ values, scale, zero }: Quantized) => [scale, zero].every((x) => variesByColumn(x, values));
const floatsOf = (x: Operand | Tensor) => x instanceof Tensor ? x : dequantized(spread(x));

/** For a matrix whose blocks run down its columns. */
function productByBlocks(a: Operand | Tensor, b: Operand): Tensor | undefined {
  const { integers, scale, blockSize, bits } = b, [inner, columns] = integers.shape;
  const fits = integers.shape.length === 2 && inner * columns > 0 && suitsBlockProduct(blockSize) &&
    sameShape(scale.shape, [Math.ceil(inner / blockSize), columns]);
  const x = fits ? floatsOf(a) : undefined;
  if (!x || x.shape.at(-1) !== inner) return undefined;
  const values = unpacked(integers).transpose(), zero = b.hasZero ? b.zero.transpose() : 0;
  return blockProduct(x, { values, bits, scale: scale.transpose(), zero, blockSize });
}

function product(op: string, a: Operand | Tensor, b: Operand): Tensor | undefined {
  if (![b.scale, b.zero].every((each) => variesByColumn(each, b.integers))) return productByBlocks(a, b);
  const weights = spread(b);
  if (!(a instanceof Tensor) && isUniform(a) && Number(a.integers.shape.at(-1)) <= mostTerms) {
    return quantizedMatmul(op, spread(a), weights);
  }
  const x = floatsOf(a);
  if (isFloat(x.dtype) && b.integers.shape.length === 2) return floatsByBytes(op, x, weights).mul(b.scale.detach());
}

/** The node's own operator, with `x` as its first input. */
function runOn({ step, values, evaluation }: Call, x: Tensor): Tensor {
  return [step.operator.run(new Call(step, values.with(0, x), evaluation), step.attributes as never)]
    .flat()[0] as Tensor;
}

const onBytes: Readonly<Record<string, OnBytes>> = {
  MatMul: (call, [a, b]) => b && product("MatMul", a ?? call.input(0), b),
  Gemm(call, [a, b]) {
    const given = call.step.attributes as GemmAttributes;
    const left = a ? moved(a, (x) => turned(x, given.transA)) : turned(call.input(0), given.transA);
    const y = b && product("Gemm", left, moved(b, (x) => turned(x, given.transB)));
    return y && finishGemm(call, given, y);
  },
  Conv(call, [images, weights]) {
    if (!images || !weights || !isUniform(images) || sizeOf(weights.integers.shape, 1) > mostTerms) return undefined;
    const x = spread(moved(images, channelsLast)), kernel = spread(moved(weights, kernelLast));
    if (!isByColumn(kernel)) return undefined;
    const y = convolveBytes(call, x, kernel, call.step.attributes as never).mul(scaleOfSums(x, kernel));
    return channelsFirst(call.has(2) ? y.add(call.input(2)) : y);
  },
  Gather(call, [table]) {
    if (!table) return undefined;
    const { shape } = table.integers, axis = call.axis(call.step.attributes.axis as number, shape.length);
    return takeBlocked(table, checkedIndices("take", call.input(1), shape[axis]), axis);
  },
  MaxPool(call, [x]) {
    if (!x?.hasPositiveScale || !isUniform(x)) return undefined;
    const bytes = spread(x);
    return dequantized({ ...bytes, values: runOn(call, bytes.values) });
  },
};

/** The nodes that make an input from bytes. Tied embeddings are transposed on the way. */
interface Source {
  readonly dequantize: Step;
  readonly transpose?: Step;
}

function sourceOf(name: string, makers: ReadonlyMap<string, Step>): Source | undefined {
  const maker = makers.get(name), transpose = maker?.type === "Transpose" ? maker : undefined;
  const dequantize = transpose ? makers.get(transpose.inputs[0]) : maker;
  return dequantize?.type.replace("com.microsoft.", "") === "DequantizeLinear" ? { dequantize, transpose } : undefined;
}

/** Where a step on bytes has the scale of its input 0, then its zero point, and then those of its input 1. */
const firstScale = 3;

function stepOnBytes(root: Step, sources: readonly (Source | undefined)[]): Step {
  const run: Operator["run"] = ({ values, evaluation }) => {
    const call = new Call(root, values.slice(0, root.inputs.length), evaluation);
    const parts = sources.map((source, i) => {
      const [scale, zero] = values.slice(firstScale + 2 * i);
      return source && new Call(source.dequantize, [values[i], scale, zero], evaluation);
    });
    const transposed = (i: number, x: Value) => {
      const step = sources[i]?.transpose;
      return step ? runOn(new Call(step, [x], evaluation), evaluation.tensor(x)) : evaluation.tensor(x);
    };
    if (parts.every((part) => !part || isBytes(part.value(0).dtype))) {
      const operands = parts.map((part, i) => {
        return part && (sources[i]?.transpose ? moved(operandOf(part), (x) => transposed(i, x)) : operandOf(part));
      });
      const y = onBytes[root.type](call, operands);
      if (y) return castInOrder(y, (operands[0] ?? call.value(0)).dtype);
    }
    const floats = parts.map((part, i) => part && transposed(i, runOn(part, part.input(0))));
    const plain = new Call(root, call.values.map((value, i) => floats[i] ?? value), evaluation);
    return root.operator.run(plain, root.attributes as never);
  };
  const kind = (values: Values) => {
    const steps = sources.flatMap((source) => [source?.dequantize, source?.transpose]);
    return [kindOf(root, values), root.inputs.length, ...steps.map((step) => step && kindOf(step, []))].join(";");
  };
  const own = Array.from({ length: firstScale }, (_, i) => sources[i]?.dequantize.inputs[0] ?? root.inputs[i] ?? "");
  const scales = sources.flatMap((source) => [1, 2].map((input) => source?.dequantize.inputs[input] ?? ""));
  const settings = scales.map((_, i) => firstScale + i);
  return { ...root, inputs: [...own, ...scales], operator: { ...root.operator, run: described(run, kind), settings } };
}

function operandOf(call: Call): Operand {
  const given = call.step.attributes as Parameters<typeof withScales>[1];
  const dtype = given.output_dtype ?? call.value(1).dtype;
  const blocked = withScales(call, given), hasPositiveScale = Number(call.knownNumber(1)) > 0;
  return { ...blocked, dtype, hasPositiveScale, hasZero: call.has(2), bits: blocked.integers.bits };
}

export function withBytesKept(steps: readonly Step[], outputs: readonly string[]): Step[] {
  const makers = new Map(steps.map((step) => [step.outputs[0], step]));
  const rewritten = steps.map((step) => {
    const isSuited = Object.hasOwn(onBytes, step.type) && step.inputs.length <= firstScale && !step.outputs[1];
    if (!isSuited) return step;
    const count = step.type === "Gather" || step.type === "MaxPool" ? 1 : 2;
    const sources = step.inputs.slice(0, count).map((name) => name ? sourceOf(name, makers) : undefined);
    // A product gains only from weights that are bytes, and a convolution only if its images are too.
    const gains = sources[count - 1] && (step.type !== "Conv" || sources[0]);
    return gains ? stepOnBytes(step, sources) : step;
  });
  return liveSteps(rewritten, outputs);
}
