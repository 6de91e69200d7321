import { withGradient } from "../autograd/tape.ts";
import { asOneGraph, commonDevice, input, primitive } from "../graph/dispatch.ts";
import { operand } from "../graph/node.ts";
import { limits } from "../native/table.generated.ts";
import { shapeMismatch, shown } from "../tensor/arguments.ts";
import { classOf, type Dtype, isFloat, promote } from "../tensor/dtype.ts";
import { broadcast, broadcastShapes, type Layout, permuted, sameShape, sizeOf } from "../tensor/layout.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { add, mul } from "./binary.ts";
import { cast } from "./convert.ts";
import { gatherElements, indexTensor, type Indices, takeEntries } from "./indexing.ts";
import { reduce, reductionOver, sumTo } from "./reduction.ts";
import { broadcastTo, narrow, swapAxes, transpose, unsqueeze, withShape } from "./shape.ts";

const op = "matmul";

function flipped(layout: Layout): Layout {
  const rank = layout.shape.length;
  return permuted(layout, layout.shape.map((_, axis) => axis < rank - 2 ? axis : 2 * rank - 3 - axis));
}

/** The primitive, on matrices whose leading axes broadcast. Each layout is a view of the tensor before it. */
function multiply(a: Tensor, left: Layout, b: Tensor, right: Layout, dtype: Dtype): Tensor {
  const batch = broadcastShapes(op, left.shape.slice(0, -2), right.shape.slice(0, -2));
  const [m, k] = left.shape.slice(-2), n = right.shape[right.shape.length - 1];
  const operands = [operand(a, broadcast(left, [...batch, m, k])), operand(b, broadcast(right, [...batch, k, n]))];
  return primitive(op, "matmul", operands, [], [...batch, m, n], dtype);
}

/** The gradient of `x`, a product of the other two, laid out as `x` is: a transposed weight's then comes out dense. */
function gradientFor({ shape, strides, dtype }: Tensor): (a: Tensor, left: Layout, b: Tensor, right: Layout) => Tensor {
  const last = shape.length - 1;
  const isTransposed = strides[last] !== 1 && strides[last - 1] === 1;
  return (a, left, b, right) => {
    const rank = Math.max(left.shape.length, right.shape.length);
    const isSummed = !sameShape(
      broadcastShapes(op, left.shape.slice(0, -2), right.shape.slice(0, -2)),
      shape.slice(0, -2),
    );
    const wide = isSummed ? "f32" : dtype;
    if (!isTransposed) return sumTo(multiply(a, left, b, right, wide), shape);
    return sumTo(swapAxes(multiply(b, flipped(right), a, flipped(left), wide), rank - 2, rank - 1), shape);
  };
}

function floatProduct(a: Tensor, b: Tensor, dtype: Dtype): Tensor {
  const ofA = gradientFor(a), ofB = gradientFor(b);
  return withGradient(
    op,
    multiply(a, a, b, b, dtype),
    { of: a, keeps: [b], gradient: (g) => ofA(g, g, input(op, b), flipped(b)) },
    { of: b, keeps: [a], gradient: (g) => ofB(input(op, a), flipped(a), g, g) },
  );
}

/** Exact. The products are the prologue of their sum, so they are never stored. */
function integerProduct(a: Tensor, b: Tensor, dtype: Dtype): Tensor {
  const batch = broadcastShapes(op, a.shape.slice(0, -2), b.shape.slice(0, -2));
  const [m, k] = a.shape.slice(-2), n = b.shape[b.shape.length - 1];
  const wide = classOf(dtype);
  const stacked = (x: Tensor) =>
    withShape(op, broadcastTo(cast(x, wide), [...batch, ...x.shape.slice(-2)]), [sizeOf(batch), ...x.shape.slice(-2)]);
  // As much of k at a time as keeps the products within a tensor's size.
  const chunk = Math.max(1, Math.floor(limits.elements / (sizeOf(batch) * m * n || 1)));
  return asOneGraph(op, () => {
    const left = unsqueeze(stacked(a), 3), right = unsqueeze(stacked(b), 1);
    const partials = Array.from({ length: Math.max(1, Math.ceil(k / chunk)) }, (_, i) => {
      const count = Math.min(chunk, k - i * chunk);
      const products = mul(narrow(op, left, 2, i * chunk, count), narrow(op, right, 2, i * chunk, count));
      return reduce("sum", products, reductionOver(op, products.shape, [2], false), wide);
    });
    return [withShape(op, cast(partials.reduce((total, part) => add(total, part)), dtype), [...batch, m, n])];
  })[0];
}

/**
 * The matrix product, as NumPy's: leading axes broadcast, and a vector counts as a row on the left or a column on
 * the right. Floats are summed in f32, and integers exactly.
 *
 * @example
 * ```ts
 * gb.matmul(gb.randn([8, 32, 64]), gb.randn([64, 10])); // shape [8, 32, 10]
 * ```
 */
export function matmul(a: Tensor, b: Tensor): Tensor {
  const left = input(op, a).shape, right = input(op, b).shape;
  const k = left[left.length - 1], rows = right[Math.max(0, right.length - 2)];
  if (k !== rows || left.length === 0) {
    const why = left.length === 0 || right.length === 0
      ? "a single number needs mul"
      : `inner sizes ${k} and ${rows} differ`;
    throw shapeMismatch(op, `cannot multiply ${shown(left)} by ${shown(right)}: ${why}`);
  }
  commonDevice(op, [a, b]);
  const dtype = promote(a.dtype, b.dtype);
  if (left.length === 2 && right.length === 2 && isFloat(a.dtype) && isFloat(b.dtype)) return floatProduct(a, b, dtype);
  const batch = broadcastShapes(op, left.slice(0, -2), right.slice(0, -2));
  const shape = [...batch, ...left.slice(-2, -1), ...right.length > 1 ? right.slice(-1) : []];
  return tidy(() => {
    // Against one matrix, a batch is just more rows: one large product forward, and no sum over the batch backward.
    const rowsOfA = left.length === 1 || right.length <= 2
      ? withShape(op, a, [sizeOf(left, 0, left.length - 1), k])
      : a;
    const columnsOfB = right.length === 1 ? unsqueeze(b, 1) : b;
    if (!isFloat(dtype)) return withShape(op, integerProduct(rowsOfA, columnsOfB, dtype), shape);
    const asFloats = (x: Tensor) => isFloat(x.dtype) ? x : cast(x, dtype);
    return withShape(op, floatProduct(asFloats(rowsOfA), asFloats(columnsOfB), dtype), shape);
  });
}

/**
 * Multiplies each token by the experts chosen for it: `x` is `[t, k]`, `experts` `[e, k, n]` and `ids` `[t, used]`,
 * and the result `[t, used, n]`.
 *
 * @example
 * ```ts
 * gb.expertMatmul(gb.randn([2, 16]), gb.randn([4, 16, 8]), [[0, 3], [2, 2]]); // shape [2, 2, 8]
 * ```
 */
export function expertMatmul(x: Tensor, experts: Tensor, ids: Indices): Tensor {
  const name = "expertMatmul";
  return tidy(() => {
    const chosen = indexTensor(name, ids, input(name, x));
    const [tokens, k] = x.shape, [count, rows, n] = input(name, experts).shape, used = chosen.shape[1];
    if (x.shape.length !== 2 || experts.shape.length !== 3 || rows !== k || !sameShape(chosen.shape, [tokens, used])) {
      const given = [x, experts, chosen].map(({ shape }) => shown(shape)).join(", ");
      throw shapeMismatch(name, `it needs x [t, k], experts [e, k, n] and ids [t, used], not ${given}`);
    }
    // Few tokens fetch their own experts. Many are quicker through every expert as large products, and then choose.
    if (tokens * used <= count) {
      const products = matmul(withShape(name, x, [tokens, 1, 1, k]), takeEntries(name, experts, chosen, 0, false));
      return withShape(name, products, [tokens, used, n]);
    }
    return gatherElements(
      name,
      transpose(matmul(x, experts), [1, 0, 2]),
      broadcastTo(unsqueeze(chosen, 2), [tokens, used, n]),
      1,
    );
  });
}
