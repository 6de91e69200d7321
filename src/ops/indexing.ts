// Reading and adding at computed positions. Reads are instructions of a `map`, so they fuse; each passes its
// index through `bound`. Gradients reuse indices that the forward pass has already checked.

import { Part } from "../autograd/parts.ts";
import { withGradient } from "../autograd/tape.ts";
import { composite } from "../graph/composite.ts";
import { commonDevice, copy, filled, input, isBetterCopied, map, mapTo, primitive } from "../graph/dispatch.ts";
import { type Expression, Formula, position } from "../graph/formula.ts";
import { type Operand, operand } from "../graph/node.ts";
import { GabbroError } from "../native/error.ts";
import type { ScatterModeCode } from "../native/table.generated.ts";
import { checkInteger, invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import { defaultDevice, defaultDtype } from "../tensor/device.ts";
import { classOf, isFloat, promote } from "../tensor/dtype.ts";
import { checkAxis, checkLimits, type Layout, sameShape, type Shape, sizeOf } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { Quantized } from "../tensor/quantized.ts";
import { tidy } from "../tensor/scope.ts";
import { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { cast, to } from "./convert.ts";
import { creation, type CreationOptions, upload } from "./create.ts";
import { aroundAxis } from "./order.ts";
import { pad } from "./pad.ts";
import { dequantized } from "./quantized.ts";
import { broadcastTo, slice } from "./shape.ts";
import { hostData, type Values } from "./values.ts";

/** A tensor of any integer dtype, or plain whole numbers. */
export type Indices = Tensor | Values;

/** Plain numbers go to the device of `beside`. */
export function indexTensor(op: string, indices: Indices, beside?: { device: string }): Tensor {
  if (!(indices instanceof Tensor)) {
    return upload(op, hostData(op, indices, "i32", true), beside?.device ?? defaultDevice());
  }
  const { dtype } = input(op, indices);
  if (!isFloat(dtype) && dtype !== "bool") return indices;
  throw new GabbroError(
    "dtype_mismatch",
    `${op}: indices must have an integer dtype, not ${dtype}; make them with { dtype: "i32" }`,
  );
}

/** A tensor's layout with its axes placed from `axis` on in `shape`, and repeated along the others. */
export function alongAxis(x: Tensor, shape: Shape, axis: number): Operand {
  return operand(x, { shape, strides: shape.map((_, each) => x.strides[each - axis] ?? 0), start: x.start });
}

/** A copy of `base` with `source` set or added along an axis. The i32 indices have the source's size. */
export function scatterUntaped(
  op: string,
  mode: keyof typeof ScatterModeCode,
  base: Tensor,
  indices: Operand,
  source: Tensor,
  axis: number,
): Tensor {
  const { outer, size: extent, inner } = aroundAxis(base.shape, axis);
  const attributes = { mode, axis: { outer, size: source.size / (outer * inner) || 0, inner }, extent };
  return primitive(op, "scatter", [base, indices, source], attributes, base.shape, base.dtype);
}

/** What becomes of an index out of range: an error, that unless it counts from the end, or the nearest in range. */
type IndexRule = "strict" | "fromEnd" | "clamped";

const readings = new Map<string, Formula>();
const mostReadings = 1024;

/** Compiling a formula takes longer than a small read, so they are kept. */
function reading(extent: number, step: number, rule: IndexRule): Formula {
  const key = `${extent} ${step} ${rule}`, known = readings.get(key);
  if (known) return known;
  if (readings.size === mostReadings) readings.clear();
  const wrap = wrapping(extent, rule);
  const formula = new Formula((source, index) => source.gather(wrap(index).bound(extent), step));
  readings.set(key, formula);
  return formula;
}

/** Reads `x` through `start`, each position moved along `axis` by its index. */
function readAt(
  op: string,
  x: Tensor,
  start: Layout,
  axis: number,
  indices: Operand,
  rule: IndexRule,
): Tensor {
  const extent = x.shape[axis];
  checkNotFromNothing(op, extent, sizeOf(start.shape));
  const formula = reading(extent, x.strides[axis], rule);
  return mapTo(op, formula, [operand(x, start), indices], start.shape, x.dtype, commonDevice(op, [x, indices.source]));
}

function checkNotFromNothing(op: string, extent: number, indexCount: number): void {
  if (extent === 0 && indexCount > 0) {
    throw new GabbroError("index_out_of_range", `${op}: an axis of size 0 has no entries to index`);
  }
}

/**
 * Whole entries of one axis, as NumPy's `take`: that axis is replaced by the indices' shape. A negative index
 * counts from the end, and one out of range is an error. Of quantised weights it takes entries of the first axis, and
 * gives them in the default dtype.
 *
 * @example
 * ```ts
 * const table = gb.randn([100, 8]);
 * gb.take(table, [[5, 7], [7, 99]]); // shape [2, 2, 8]
 * ```
 */
export function take(x: Tensor | Quantized, indices: Indices, axis = 0): Tensor {
  return runOp("take", arguments, [x, indices, axis], (op) => {
    if (!(x instanceof Quantized)) return takeEntries(op, x, indices, axis, true);
    if (checkAxis(op, axis, x.shape) !== 0 || x.shape.length < 2) {
      throw invalidArgument(op, `only whole rows can be taken of ${x}, along axis 0; dequantize() it for others`);
    }
    return tidy(() => {
      return dequantized(op, x, defaultDtype(), boundedIndices(op, indexTensor(op, indices, x), x.shape[0], true));
    });
  });
}

function wrapping(extent: number, rule: IndexRule): (index: Expression) => Expression {
  if (rule === "clamped") return (index) => index.max(0).min(extent - 1);
  return (index) => rule === "fromEnd" ? index.lt(0).and(index.ge(-extent)).select(index.add(extent), index) : index;
}

/** The indices in i32, for a primitive that reads at them. One out of range fails the run. */
export function boundedIndices(op: string, at: Tensor, extent: number, allowsNegative: boolean): Tensor {
  checkNotFromNothing(op, extent, at.size);
  const wrap = wrapping(extent, allowsNegative ? "fromEnd" : "strict");
  return map(op, new Formula((index) => wrap(index).bound(extent)), [at], "i32");
}

/** `take`, in which a negative index may be an error too, as a token id's is. */
export function takeEntries(op: string, x: Tensor, indices: Indices, axis: number, allowsNegative: boolean): Tensor {
  return takeBy(op, x, indices, axis, allowsNegative ? "fromEnd" : "strict");
}

/** `take` at i32 indices that are known to be in range. It cannot fail, so no update of a weight need wait for it. */
export function takeKnown(op: string, x: Tensor, indices: Indices, axis: number): Tensor {
  return takeBy(op, x, indices, axis, "clamped");
}

function takeBy(op: string, x: Tensor, indices: Indices, axis: number, rule: IndexRule): Tensor {
  const { shape: from } = input(op, x);
  const along = checkAxis(op, axis, from);
  return tidy(() => {
    const at = indexTensor(op, indices, x);
    const shape = from.toSpliced(along, 1, ...at.shape);
    const read = !modes.trace && isBetterCopied(x, sizeOf(shape)) ? copy(op, x) : x;
    const start = { shape, strides: read.strides.toSpliced(along, 1, ...at.shape.map(() => 0)), start: read.start };
    const gradient = (g: Tensor) => {
      const entries = map(op, new Formula(wrapping(from[along], rule)), [at], "i32");
      return new Part(
        g,
        { from: along, to: along + 1, entries },
        (whole) => takeEntries(op, whole, entries, along, false),
      );
    };
    const y = readAt(op, read, start, along, alongAxis(at, shape, along), rule);
    modes.exporter?.saw(op, "take", [x, at, along], y);
    return withGradient(op, y, { of: x, keeps: [at], gradient });
  });
}

/** The corner of `x` that the indices cover on every axis but `skipped`. */
export function corner(op: string, x: Tensor, { shape }: Tensor, skipped: number): Tensor {
  if (shape.length !== x.shape.length || shape.some((size, axis) => axis !== skipped && size > x.shape[axis])) {
    throw shapeMismatch(
      op,
      `indices of shape ${shown(shape)} do not fit ${shown(x.shape)}: they need its rank, and no larger sizes`,
    );
  }
  const ends = shape.map((size, axis) => axis === skipped ? x.shape[axis] : size);
  return sameShape(ends, x.shape) ? x : slice(x, [], ends);
}

/**
 * One element for each index, as PyTorch's `gather`: along axis 1, `out[i][j] = x[i][indices[i][j]]`.
 *
 * @example
 * ```ts
 * gb.gather(gb.tensor([[1, 2], [3, 4]]), [[1], [0]], 1); // [[2], [3]]
 * ```
 */
export function gather(x: Tensor, indices: Indices, axis = 0): Tensor {
  return runOp("gather", arguments, [x, indices, axis], (op) => {
    const along = checkAxis(op, axis, input(op, x).shape);
    return tidy(() => gatherElements(op, x, indexTensor(op, indices, x), along));
  });
}

export function gatherElements(op: string, whole: Tensor, at: Tensor, axis: number): Tensor {
  const x = corner(op, whole, at, axis);
  const { shape, device } = x;
  const start = { shape: at.shape, strides: x.strides.with(axis, 0), start: x.start };
  const gradient = (g: Tensor) => {
    const sums = scatterUntaped(
      op,
      "add",
      filled(op, shape, 0, "f32", device),
      operand(cast(at, "i32")),
      cast(g, "f32"),
      axis,
    );
    const elementsOf = (upstream: Tensor) => gatherElements(op, input(op, upstream), at, axis);
    return withGradient(op, sums, { of: g, keeps: [at], gradient: elementsOf });
  };
  const y = readAt(op, x, start, axis, operand(at), "strict");
  modes.exporter?.saw(op, "gather", [x, at, axis], y);
  return withGradient(op, y, { of: x, keeps: [at], gradient });
}

/**
 * A copy of `x` with `source` added, as PyTorch's `scatter_add`: along axis 0, `out[indices[i][j]][j] += source[i][j]`.
 * Each element is summed in index order, so the result is the same on every run.
 */
export function scatterAdd(x: Tensor, indices: Indices, source: Tensor, axis = 0): Tensor {
  return runOp("scatterAdd", arguments, [x, indices, source, axis], (op) => {
    const along = checkAxis(op, axis, input(op, x).shape);
    return tidy(() => {
      const inputs = [x, input(op, indexTensor(op, indices, x)), input(op, source, "the source")];
      return composite(op, `${along}`, inputs, (x, at, source) => scatterElements(op, "add", x, at, source, along));
    });
  });
}

/** The modes as `scatter` names them. */
const reductions = { set: undefined, add: "sum", max: "max", min: "min" };

/**
 * A scatter with its checks, and for `"add"` and `"set"` its gradients. Where an index comes twice in a `"set"`, the
 * last one stays.
 */
export function scatterElements(
  op: string,
  mode: keyof typeof ScatterModeCode,
  x: Tensor,
  at: Tensor,
  source: Tensor,
  axis: number,
): Tensor {
  const dtype = promote(x.dtype, source.dtype), extent = x.shape[axis];
  corner(op, x, at, axis);
  const [base, sent] = [x, corner(op, source, at, -1)].map((each) =>
    cast(each, mode === "set" ? dtype : classOf(dtype))
  );
  // Indices that are broadcast are checked, and stored, only once.
  const distinct = slice(at, [], at.shape.map((size, each) => at.strides[each] === 0 ? 1 : size));
  const checked = broadcastTo(boundedIndices(op, distinct, extent, false), at.shape);
  // Where the indices do not reach, the primitive is given -1, which it skips.
  const paddings = x.shape.map((size, each) => [0, each === axis ? 0 : size - at.shape[each]]);
  const widen = (part: Tensor, value: number) =>
    paddings.some(([, after]) => after > 0) ? pad(part, paddings, { value }) : part;
  const y = scatterUntaped(op, mode, base, operand(widen(checked, -1)), widen(sent, 0), axis);
  modes.exporter?.saw(op, "scatter", [base, at, sent, axis, { reduce: reductions[mode] }], y);
  const cleared = (g: Tensor) =>
    scatterElements(op, mode, g, checked, filled(op, checked.shape, 0, g.dtype, g.device), axis);
  withGradient(
    op,
    y,
    mode === "add" ? { of: base, gradient: (g) => g } : { of: base, keeps: [checked], gradient: cleared },
    { of: sent, keeps: [checked], gradient: (g) => gather(g, checked, axis) },
  );
  return cast(y, dtype);
}

/**
 * A new last axis of size `depth`, with 1 at each index and 0 elsewhere, in the default dtype unless told otherwise.
 *
 * @example
 * ```ts
 * gb.oneHot([2, 0], 3); // [[0, 0, 1], [1, 0, 0]]
 * ```
 */
export function oneHot(indices: Indices, depth: number, options: CreationOptions = {}): Tensor {
  return runOp("oneHot", arguments, [indices, depth, options], (op) => {
    const [dtype, device] = creation(op, options);
    checkInteger(op, "the depth", depth, 1);
    return tidy(() => {
      const given = indexTensor(op, indices, { device });
      const at = options.device === undefined ? given : to(given, device);
      const shape = [...at.shape, depth];
      checkLimits(op, shape);
      const formula = new Formula((index, column) => index.bound(depth).eq(column));
      return mapTo(op, formula, [alongAxis(at, shape, 0), columnNumbers(shape, at.device)], shape, dtype, at.device);
    });
  });
}

const positions = new Formula(() => position);

/** 0, 1, 2 and so on, in i32. */
export function positionsUpTo(count: number, device: string): Tensor {
  return mapTo("arange", positions, [], [count], "i32", device);
}

/** Each element's place along the last axis. Loading it is quicker than a division for every element. */
function columnNumbers(shape: Shape, device: string): Operand {
  return alongAxis(positionsUpTo(shape[shape.length - 1], device), shape, shape.length - 1);
}
