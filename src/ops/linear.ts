// Products of rows with weights, which may be quantised, and may be chosen for each row from a stack of experts.

import { withGradient } from "../autograd/tape.ts";
import { fusedIfEager } from "../graph/composite.ts";
import { commonDevice, input, primitive } from "../graph/dispatch.ts";
import { operand } from "../graph/node.ts";
import { checkArguments, shapeMismatch, shown } from "../tensor/arguments.ts";
import { type Dtype, isFloat, promote } from "../tensor/dtype.ts";
import { rowMajor, sameShape, type Shape, sizeOf } from "../tensor/layout.ts";
import { checkLive, Quantized } from "../tensor/quantized.ts";
import { tidy } from "../tensor/scope.ts";
import { checkFloatTensor, checkTensor, type Tensor } from "../tensor/tensor.ts";
import { add } from "./binary.ts";
import { runOp, symbolicResult } from "./call.ts";
import { cast } from "./convert.ts";
import { boundedIndices, indexTensor, type Indices, takeEntries } from "./indexing.ts";
import { matmul } from "./matmul.ts";
import { sumTo } from "./reduction.ts";
import { broadcastTo, swapAxes, transpose, unsqueeze, withShape } from "./shape.ts";

/** A stack of matrices as `[experts, k, n]`. Blocks cannot be viewed as their transpose, so a flag says that. */
type Stack = Tensor | { readonly quantized: Quantized; readonly isTransposed: boolean };

function transposed(stack: Stack): Stack {
  return "quantized" in stack ? { ...stack, isTransposed: !stack.isTransposed } : swapAxes(stack, 1, 2);
}

/** How many rows of the result read each row of `x`. */
function repeatsOf(x: Tensor, ids: Tensor | undefined): number {
  return ids && x.shape[1] === 1 ? ids.shape[1] : 1;
}

/**
 * The primitive. With checked `ids` of `[tokens, used]`, `x` is `[tokens, used, k]` or `[tokens, 1, k]`.
 * Its gradients are products of the same family, so they nest.
 */
function product(op: string, x: Tensor, stack: Stack, ids: Tensor | undefined, dtype: Dtype): Tensor {
  const rows = (ids?.shape ?? x.shape.slice(0, -1)) as Shape, repeats = repeatsOf(x, ids);
  const stored = input(op, "quantized" in stack ? stack.quantized.blocks : stack);
  const { format, shape } = "quantized" in stack ? stack.quantized : { format: undefined, shape: stack.shape };
  const isTransposed = "quantized" in stack && stack.isTransposed, chosen = ids ? [input(op, ids)] : [];
  const weights = operand(stored, ids ? stored : rowMajor([1, ...stored.shape]));
  const attributes = { format, transposed: isTransposed, m: sizeOf(rows), repeats };
  const n = shape[shape.length - (isTransposed ? 2 : 1)];
  const y = primitive(op, "linear", [input(op, x), weights, ...chosen], attributes, [...rows, n], dtype);
  const ofRows = gradientOfRows(op, x, ids);
  return withGradient(
    op,
    y,
    { of: x, keeps: [stored, ...chosen], gradient: (g) => ofRows(g, stack) },
    { of: stack, keeps: [x, ...chosen], gradient: (g) => expertGradient(op, x, g, chosen[0], stored) },
  );
}

function gradientOfRows(
  op: string,
  { shape, dtype }: Tensor,
  ids: Tensor | undefined,
): (g: Tensor, stack: Stack) => Tensor {
  const isSummed = ids && shape[1] !== ids.shape[1];
  return (g, stack) => sumTo(product(op, g, transposed(stack), ids, isSummed ? "f32" : dtype), shape);
}

/** For each expert, the sum of `x^T g` over the rows that chose it. */
function expertGradient(op: string, x: Tensor, g: Tensor, ids: Tensor, { shape, dtype }: Tensor): Tensor {
  const [experts, k, n] = shape, attributes = { experts, m: ids.size, n, k, repeats: repeatsOf(x, ids) };
  const sums = primitive(op, "expert_grad", [x, g, ids].map((each) => input(op, each)), attributes, shape, dtype);
  const ofRows = gradientOfRows(op, x, ids);
  return withGradient(
    op,
    sums,
    { of: x, keeps: [g, ids], gradient: (upstream) => ofRows(g, upstream) },
    { of: g, keeps: [x, ids], gradient: (upstream) => product(op, x, upstream, ids, g.dtype) },
  );
}

/**
 * `x w^T + bias`, as PyTorch's `linear`: `x` is `[..., in]`, `w` `[out, in]` and `bias` `[out]`.
 *
 * Quantised weights stay so, and the gradient flows through them to `x`. Their product has the dtype of `x`, which it
 * may round so far as keeps the mean squared error below 1e-4 of the result's mean square.
 *
 * @example
 * ```ts
 * const w = gb.randn([10, 64]);
 * gb.linear(gb.randn([8, 64]), w, gb.zeros([10])); // shape [8, 10]
 * gb.linear(gb.randn([8, 64]), gb.quantize(w, "q8_0"));
 * ```
 */
export function linear(x: Tensor, w: Tensor | Quantized, bias?: Tensor): Tensor {
  const op = "linear";
  checkArguments(op, arguments, 3);
  const connected = symbolicResult(op, arguments);
  if (connected) return connected;
  const stored = w instanceof Quantized ? checkLive(op, w).blocks : checkTensor(op, w, "w");
  const fits = checkTensor(op, x, "x").shape.at(-1) === w.shape[1] && w.shape.length === 2 &&
    (bias === undefined || sameShape(checkTensor(op, bias, "the bias").shape, [w.shape[0]]));
  if (!fits) {
    const given = [x, w, ...bias ? [bias] : []].map(({ shape }) => shown(shape)).join(", ");
    throw shapeMismatch(op, `it needs x [..., in], w [out, in] and any bias [out], not ${given}`);
  }
  commonDevice(op, [x, stored, bias]);
  // Made of public ops where it can be, so that their rules for padding and for outputs hold.
  const plus = (y: Tensor, bias?: Tensor): Tensor => bias ? add(y, bias) : y;
  return tidy(() => {
    if (!(w instanceof Quantized)) {
      return fusedIfEager(op, "", bias ? [x, w, bias] : [x, w], (x, w, bias) => plus(matmul(x, transpose(w)), bias));
    }
    return plus(quantizedLinear(x, w), bias);
  });
}

/** `x w^T`, in the dtype of `x` unless another is given. The caller checks shapes and devices. */
export function quantizedLinear(x: Tensor, w: Quantized, dtype?: Dtype): Tensor {
  return runOp("linear", [], [x, w], (op) => {
    const stack = { quantized: w, isTransposed: true };
    return product(op, checkFloatTensor(op, x, "x"), stack, undefined, dtype ?? x.dtype);
  });
}

/**
 * Multiplies each token by the experts chosen for it, and by no others. `experts` is `[e, in, out]`, or `[e, out, in]`
 * if it is quantised, and `ids` is `[t, used]`. `x` is `[t, in]`, or `[t, used, in]` to give each choice a row of its
 * own, as an expert's second layer needs. The result is `[t, used, out]`.
 *
 * @example
 * ```ts
 * const ids = [[0, 3], [2, 2]];
 * const hidden = gb.expertMatmul(gb.randn([2, 16]), gb.randn([4, 16, 32]), ids); // shape [2, 2, 32]
 * gb.expertMatmul(hidden.relu(), gb.quantize(gb.randn([4, 16, 32]), "q8_0"), ids); // shape [2, 2, 16]
 * ```
 */
export function expertMatmul(x: Tensor, experts: Tensor | Quantized, ids: Indices): Tensor {
  return runOp("expertMatmul", arguments, [x, experts, ids], (op) =>
    tidy(() => {
      const chosen = indexTensor(op, ids, input(op, x)), isQuantized = experts instanceof Quantized;
      const stored = input(op, isQuantized ? checkLive(op, experts).blocks : experts);
      const k = experts.shape[isQuantized ? 2 : 1], [tokens, used] = chosen.shape;
      const fits = experts.shape.length === 3 && chosen.shape.length === 2 &&
        sameShape(x.shape, x.shape.length === 2 ? [tokens, k] : [tokens, used, k]);
      if (!fits) {
        const given = [x, experts, chosen].map(({ shape }) => shown(shape)).join(", ");
        const stack = isQuantized ? "quantised experts [e, out, in]" : "experts [e, in, out]";
        throw shapeMismatch(op, `it needs x [t, in] or [t, used, in], ${stack} and ids [t, used], not ${given}`);
      }
      commonDevice(op, [x, stored, chosen]);
      const rows = x.shape.length === 2 ? broadcastTo(unsqueeze(x, 1), [tokens, Math.min(1, used), k]) : x;
      const dtype = isQuantized ? checkFloatTensor(op, x, "x").dtype : promote(x.dtype, stored.dtype);
      if (!isFloat(dtype)) {
        const products = matmul(unsqueeze(rows, 2), takeEntries(op, stored, chosen, 0, false));
        return withShape(op, products, [tokens, used, experts.shape[2]]);
      }
      const float = (each: Tensor): Tensor => isFloat(each.dtype) ? each : cast(each, dtype);
      const stack = isQuantized ? { quantized: experts, isTransposed: true } : float(experts);
      return product(op, float(rows), stack, boundedIndices(op, chosen, experts.shape[0], false), dtype);
    }));
}
