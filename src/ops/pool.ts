import { withGradient } from "../autograd/tape.ts";
import { filled, input, primitive } from "../graph/dispatch.ts";
import { PoolingCode } from "../native/table.generated.ts";
import { checkBoolean, checkOptions, invalidArgument } from "../tensor/arguments.ts";
import { type Dtype, dtypeBytes, isFloat } from "../tensor/dtype.ts";
import { tidy } from "../tensor/scope.ts";
import { checkFloatTensor, type Tensor } from "../tensor/tensor.ts";
import { div } from "./binary.ts";
import { cast } from "./convert.ts";
import { asFloat } from "./create.ts";
import {
  checkRank,
  imageAxes,
  type PerAxis,
  perAxis,
  type Slide,
  slides,
  type WindowOptions,
  windowWords,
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

const poolOptions = ["poolSize", "stride", "padding", "dilation"] as const;

function poolSlides(
  op: string,
  x: Tensor,
  { poolSize = 2, stride = poolSize, padding, dilation }: PoolOptions,
): Slide[] {
  const image = checkRank(op, "the input", input(op, x), imageAxes).slice(1, 3);
  const along = slides(op, image, perAxis(op, "poolSize", poolSize, 2), { stride, padding, dilation });
  if (along.every(({ kernel, dilation, before, after }) => Math.max(before, after) <= (kernel - 1) * dilation)) {
    return along;
  }
  throw invalidArgument(op, "the padding must be smaller than the pool, or a window would hold nothing else");
}

function pool(op: string, kind: keyof typeof PoolingCode, x: Tensor, along: readonly Slide[], dtype: Dtype): Tensor {
  const { shape, dtype: inputDtype } = x;
  const [batch, , , channels] = shape;
  const attributes = [PoolingCode[kind], ...windowWords(batch, along, channels, channels, 1)];
  const y = primitive(op, "pool", [x], attributes, [batch, along[0].output, along[1].output, channels], dtype);
  const keeps = kind === "max" ? [x] : [];
  return withGradient(op, y, {
    of: x,
    keeps,
    gradient: (g) => primitive(op, "pool_grad", [g, ...keeps], attributes, shape, inputDtype),
  });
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
  const op = "maxPool2d";
  const along = poolSlides(op, x, checkOptions(op, options, poolOptions));
  // f32 holds 8-bit integers exactly, and no wider ones.
  if (isFloat(x.dtype) || dtypeBytes[x.dtype] > 1) {
    return pool(op, "max", checkFloatTensor(op, x, "the input"), along, x.dtype);
  }
  return tidy(() => cast(pool(op, "max", cast(x, "f32"), along, "f32"), x.dtype));
}

/** The mean of each window of images `[n, height, width, channels]`. */
export function avgPool2d(x: Tensor, options: AveragePoolOptions = {}): Tensor {
  const op = "avgPool2d";
  const along = poolSlides(op, x, checkOptions(op, options, [...poolOptions, "countPadding"]));
  const countsPadding = checkBoolean(op, "countPadding", options.countPadding ?? options.padding !== "same");
  return tidy(() => {
    const images = asFloat(x);
    const cells = countsPadding
      ? along[0].kernel * along[1].kernel
      : pool(op, "sum", filled(op, [1, along[0].input, along[1].input, 1], 1, "f32", x.device), along, "f32");
    return cast(div(pool(op, "sum", images, along, "f32"), cells), images.dtype);
  });
}
