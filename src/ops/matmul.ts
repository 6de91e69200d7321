import { withGradient } from "../autograd/tape.ts";
import { composite } from "../graph/composite.ts";
import { asOneGraph, commonDevice, input, map, primitive } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { operand, Scalar } from "../graph/node.ts";
import { limits } from "../native/table.generated.ts";
import { shapeMismatch, shown } from "../tensor/arguments.ts";
import { classOf, type Dtype, dtypeBytes, isFloat, promote } from "../tensor/dtype.ts";
import { broadcast, broadcastShapes, type Layout, permuted, sameShape, type Shape, sizeOf } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { sliceAxis } from "./axes.ts";
import { add, mul, sub } from "./binary.ts";
import { byteMatrices, type Bytes, hasByteKernels, withoutZero } from "./byte_kernels.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { reduce, reductionOver, sumTo } from "./reduction.ts";
import { broadcastTo, narrow, swapAxes, unsqueeze, withShape } from "./shape.ts";

const op = "matmul";

/** A stack of matrices, perhaps read as their transposes, which takes no tensor for a view. */
export interface Factor {
  readonly x: Tensor;
  readonly isTransposed: boolean;
}

const plain = (x: Tensor): Factor => ({ x, isTransposed: false });
const transposed = ({ x, isTransposed }: Factor): Factor => ({ x, isTransposed: !isTransposed });

function layoutOf({ x, isTransposed }: Factor): Layout {
  const rank = x.shape.length;
  return isTransposed ? permuted(x, x.shape.map((_, axis) => axis < rank - 2 ? axis : 2 * rank - 3 - axis)) : x;
}

function batchOf(a: Factor, b: Factor): Shape {
  if (a.x.shape.length === 2 && b.x.shape.length === 2) return [];
  return broadcastShapes(op, a.x.shape.slice(0, -2), b.x.shape.slice(0, -2));
}

/** The primitive, on matrices whose leading axes broadcast. Its gradients are products too. */
function floatProduct(a: Factor, b: Factor, dtype: Dtype): Tensor {
  const batch = batchOf(a, b), left = layoutOf(a), right = layoutOf(b);
  const m = left.shape[left.shape.length - 2], k = left.shape[left.shape.length - 1];
  const n = right.shape[right.shape.length - 1];
  const operands = [operand(a.x, broadcast(left, [...batch, m, k])), operand(b.x, broadcast(right, [...batch, k, n]))];
  const y = primitive(op, "matmul", operands, undefined, [...batch, m, n], dtype);
  modes.exporter?.saw(op, "product", [a, b], y);
  if (!modes.taping) return y;
  const ofA = gradientFor(a), ofB = gradientFor(b);
  return withGradient(
    op,
    y,
    { of: a.x, keeps: [b.x], gradient: (g) => ofA(plain(g), transposed(b)) },
    { of: b.x, keeps: [a.x], gradient: (g) => ofB(transposed(a), plain(g)) },
  );
}

/** A factor's gradient, a product of two others, laid out as its tensor is: a transposed weight's comes out dense. */
function gradientFor({ x: { shape, strides, dtype }, isTransposed }: Factor): (a: Factor, b: Factor) => Tensor {
  const last = shape.length - 1;
  const isColumnMajor = strides[last] !== 1 && strides[last - 1] === 1;
  return (a, b) => {
    for (const { x } of [a, b]) input(op, x);
    const batch = batchOf(a, b);
    const wide = sameShape(batch, shape.slice(0, -2)) ? dtype : "f32";
    const product = isColumnMajor === isTransposed
      ? floatProduct(a, b, wide)
      : floatProduct(transposed(b), transposed(a), wide);
    return sumTo(isColumnMajor ? swapAxes(product, batch.length, batch.length + 1) : product, shape);
  };
}

/** A sum of this many products of two differences of bytes stays below 2^24, so f32 holds it exactly. */
const exactTerms = 256;

/** The exact i32 product of whole numbers from -255 to 255 that are held as floats, by the kernels for floats. */
export function wholeNumberProduct(a: Tensor, b: Tensor): Tensor {
  const axes = [a.shape.length - 1, Math.max(0, b.shape.length - 2)],
    inner = Math.max(a.shape[axes[0]], b.shape[axes[1]]);
  return Array.from({ length: Math.max(1, Math.ceil(inner / exactTerms)) }, (_, part) => {
    const [left, right] = [a, b].map((x, i) => sliceAxis(x, axes[i], part * exactTerms, (part + 1) * exactTerms));
    return cast(matmul(left, right), "i32");
  }).reduce((sum, part) => add(sum, part));
}

export function centered({ values, zero }: Bytes): Tensor {
  return sub(cast(values, "f32"), zero);
}

/** jit keeps what it computes from weights alone, unless that reads a number anew at each call. */
const freshZero = new Scalar(() => 0, "i32");
const difference = new Formula((values, zero, nothing) => values.sub(zero.add(nothing)));

/** In f16, which holds them exactly. They last for one run, so a model keeps no copy of its weights as floats. */
export function centeredWeights(op: string, weights: Bytes): Tensor {
  if (weights.values.masks || modes.exporter) return centered(weights);
  return map(op, difference, [weights.values, weights.zero, freshZero], "f16");
}

/** A bool counts as a byte. The result is i32. */
function byteProduct(...factors: [Tensor, Tensor]): Tensor {
  const [a, b] = factors.map((x) => withoutZero(x.dtype === "bool" ? cast(x, "u8") : x));
  return hasByteKernels(...factors) ? byteMatrices(op, a, b) : wholeNumberProduct(centered(a), centeredWeights(op, b));
}

/** Exact. The products are the prologue of their sum, so they are never stored. */
function integerProduct(a: Tensor, b: Tensor, dtype: Dtype): Tensor {
  if (dtypeBytes[a.dtype] === 1 && dtypeBytes[b.dtype] === 1) {
    return asOneGraph(op, () => [cast(byteProduct(a, b), dtype)])[0];
  }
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

function innerSize(left: Shape, right: Shape): number {
  const k = left[left.length - 1], rows = right[Math.max(0, right.length - 2)];
  if (k === rows && left.length > 0) return k;
  const why = left.length === 0 || right.length === 0
    ? "a single number needs mul"
    : `inner sizes ${k} and ${rows} differ`;
  throw shapeMismatch(op, `cannot multiply ${shown(left)} by ${shown(right)}: ${why}`);
}

/** The shape of `matmul(a, b)`. It is an error if they cannot be multiplied. */
export function productShape({ shape: left }: Tensor, { shape: right }: Tensor): Shape {
  innerSize(left, right);
  const batch = broadcastShapes(op, left.slice(0, -2), right.slice(0, -2));
  return [...batch, ...left.slice(-2, -1), ...right.length > 1 ? right.slice(-1) : []];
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
  return runOp("matmul", arguments, [a, b], () => {
    const left = input(op, a).shape, right = input(op, b).shape, k = innerSize(left, right);
    commonDevice(op, [a, b]);
    const dtype = promote(a.dtype, b.dtype);
    if (left.length === 2 && right.length === 2 && isFloat(a.dtype) && isFloat(b.dtype)) {
      return floatProduct(plain(a), plain(b), dtype);
    }
    const multiply = (a: Tensor, b: Tensor) => {
      const shape = productShape(a, b);
      // Against one matrix, a batch is just more rows: one large product forward, and no sum over the batch backward.
      const rowsOfA = left.length === 1 || right.length <= 2
        ? withShape(op, a, [sizeOf(left, 0, left.length - 1), k])
        : a;
      const columnsOfB = right.length === 1 ? unsqueeze(b, 1) : b;
      if (!isFloat(dtype)) return withShape(op, integerProduct(rowsOfA, columnsOfB, dtype), shape);
      const factor = (x: Tensor) => plain(isFloat(x.dtype) ? x : cast(x, dtype));
      return withShape(op, floatProduct(factor(rowsOfA), factor(columnsOfB), dtype), shape);
    };
    // These take several steps, which for small tensors cost more than the arithmetic.
    const isComposite = !isFloat(dtype) || left.length === 1 || right.length === 1;
    return isComposite ? composite(op, "", [a, b], multiply) : tidy(() => multiply(a, b));
  });
}
