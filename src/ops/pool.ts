import { withGradient } from "../autograd/tape.ts";
import { composite } from "../graph/composite.ts";
import { filled, input, primitive, view } from "../graph/dispatch.ts";
import type { PoolingCode } from "../native/table.generated.ts";
import { checkBoolean, checkOptions, invalidArgument } from "../tensor/arguments.ts";
import { type Dtype, dtypeBytes, isFloat } from "../tensor/dtype.ts";
import { tidy } from "../tensor/scope.ts";
import { checkFloatTensor, type Tensor } from "../tensor/tensor.ts";
import { add, div, maximum, mul } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast, detach } from "./convert.ts";
import { arange, asFloat } from "./create.ts";
import { gather, take } from "./indexing.ts";
import { pad } from "./pad.ts";
import { reduce, reductionOver } from "./reduction.ts";
import { reshape, unsqueeze, withShape } from "./shape.ts";
import {
  checkRank,
  imageAxes,
  type PerAxis,
  perAxis,
  type Slide,
  slides,
  slidesText,
  windowOf,
  type WindowOptions,
} from "./window.ts";

/** Options of {@linkcode maxPool2d}. The stride is the pool's size unless given. */
export interface PoolOptions extends WindowOptions {
  /** 2 unless given. */
  poolSize?: PerAxis;
}

/** Options of {@linkcode avgPool2d}. */
export interface AveragePoolOptions extends PoolOptions {
  /** Whether padding counts as zeros in the mean. Given amounts do, as in PyTorch; `"same"` does not, as in Keras. */
  countPadding?: boolean;
}

export const poolOptions = ["poolSize", "stride", "padding", "dilation"] as const;

/** `axes` names those of the input. */
export function poolSlides(
  op: string,
  x: Tensor,
  axes: readonly string[],
  { poolSize = 2, stride = poolSize, padding, dilation }: PoolOptions,
): Slide[] {
  const sizes = checkRank(op, "the input", input(op, x), axes).slice(1, -1);
  const along = slides(op, sizes, perAxis(op, "poolSize", poolSize, sizes.length), { stride, padding, dilation });
  if (along.every(({ kernel, dilation, before, after }) => Math.max(before, after) <= (kernel - 1) * dilation)) {
    return along;
  }
  throw invalidArgument(op, "the padding must be smaller than the pool, or a window would hold nothing else");
}

function pool(op: string, kind: keyof typeof PoolingCode, x: Tensor, along: readonly Slide[], dtype: Dtype): Tensor {
  const { shape, dtype: inputDtype } = x;
  const [batch, , , channels] = shape;
  const attributes = { kind, window: windowOf(batch, along, channels, channels, 1) };
  const y = primitive(op, "pool", [x], attributes, [batch, along[0].output, along[1].output, channels], dtype);
  const keeps = kind === "max" ? [x] : [];
  // The gradient spreads each window's over its cells, so the gradient of that collects from the same cells.
  const collect = (cells: Tensor) =>
    kind === "max" ? atLargest(op, cells, x, along) : pool(op, kind, cells, along, "f32");
  const spread = (g: Tensor) =>
    withGradient(op, primitive(op, "pool_grad", [g, ...keeps], attributes, shape, inputDtype), {
      of: g,
      keeps,
      gradient: collect,
    });
  return withGradient(op, y, { of: x, keeps, gradient: spread });
}

/** The lowest finite f32. A cell of -inf becomes this, so that it still wins over the padding. */
const lowest = -3.4028234663852886e38;

/** For each window, the cell of `values` at the place of the first largest of `x`. */
function atLargest(op: string, values: Tensor, x: Tensor, [rows, columns]: readonly Slide[]): Tensor {
  const margins = [[0, 0], [rows.before, rows.after], [columns.before, columns.after], [0, 0]];
  const padded = pad(maximum(cast(detach(x), "f32"), lowest), margins, { value: -Infinity });
  const [batch, height, width, channels] = padded.shape, [image, down, across] = padded.strides;
  const windows = view(op, padded, {
    shape: [batch, rows.output, columns.output, channels, rows.kernel, columns.kernel],
    strides: [image, rows.stride * down, columns.stride * across, 1, rows.dilation * down, columns.dilation * across],
    start: 0,
  });
  const taps = reduce("arg_max", windows, reductionOver(op, windows.shape, [4, 5], false), "i32");
  /** The flat cell of each point of a grid. */
  const grid = (counts: readonly number[], rowStep: number, columnStep: number) => {
    const [ys, xs] = counts.map((count) => arange(count, { device: x.device }));
    return add(unsqueeze(mul(ys, rowStep * width), 1), mul(xs, columnStep));
  };
  const corners = unsqueeze(grid([rows.output, columns.output], rows.stride, columns.stride), 2);
  const offsets = reshape(grid([rows.kernel, columns.kernel], rows.dilation, columns.dilation), [-1]);
  const cells = withShape(op, add(corners, take(offsets, taps)), [batch, rows.output * columns.output, channels]);
  const flat = withShape(op, pad(values, margins), [batch, height * width, channels]);
  return withShape(op, gather(flat, cells, 1), taps.shape);
}

/**
 * The largest of each window of images `[n, height, width, channels]`. Its gradient goes to the first largest.
 *
 * @example
 * ```ts
 * gb.maxPool2d(gb.randn([1, 28, 28, 8]), { poolSize: 2 }); // shape [1, 14, 14, 8]
 * ```
 */
export function maxPool2d(x: Tensor, options: PoolOptions = {}): Tensor {
  return runOp("maxPool2d", arguments, [x, options], (op) => {
    const along = poolSlides(op, x, imageAxes, checkOptions(op, options, poolOptions));
    // f32 holds 8-bit integers exactly, and no wider ones.
    if (isFloat(x.dtype) || dtypeBytes[x.dtype] > 1) {
      return pool(op, "max", checkFloatTensor(op, x, "the input"), along, x.dtype);
    }
    if (x.device === "cpu" && x.dtype !== "bool") {
      const [batch, , , channels] = x.shape, shape = [batch, along[0].output, along[1].output, channels];
      return primitive(op, "byte_pool", [x], windowOf(batch, along, channels, channels, 1), shape, x.dtype);
    }
    return tidy(() => cast(pool(op, "max", cast(x, "f32"), along, "f32"), x.dtype));
  });
}

/** The mean of each window of images `[n, height, width, channels]`. */
export function avgPool2d(x: Tensor, options: AveragePoolOptions = {}): Tensor {
  return runOp("avgPool2d", arguments, [x, options], (op) => {
    const along = poolSlides(op, x, imageAxes, checkOptions(op, options, [...poolOptions, "countPadding"]));
    const countsPadding = checkBoolean(op, "countPadding", options.countPadding ?? options.padding !== "same");
    return composite(op, `${slidesText(along)} ${countsPadding}`, [x], (x) => {
      const images = asFloat(x);
      const cells = countsPadding
        ? along[0].kernel * along[1].kernel
        : pool(op, "sum", filled(op, [1, along[0].input, along[1].input, 1], 1, "f32", x.device), along, "f32");
      return cast(div(pool(op, "sum", images, along, "f32"), cells), images.dtype);
    });
  });
}
