import { input } from "../graph/dispatch.ts";
import { checkBoolean, checkChoice, checkOptions, shapeMismatch, shown } from "../tensor/arguments.ts";
import { checkShape } from "../tensor/layout.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { add, mul } from "./binary.ts";
import { cast } from "./convert.ts";
import { tensor } from "./create.ts";
import { floatDtype } from "./elementwise.ts";
import { take } from "./indexing.ts";
import { checkRank, imageAxes, type PerAxis, perAxis } from "./window.ts";

/** Options of {@linkcode resize}. */
export interface ResizeOptions {
  /** `"nearest"` unless given. */
  mode?: "nearest" | "bilinear";
  /** For `"bilinear"`: lines up the centres of the corner cells, rather than the images' edges. */
  alignCorners?: boolean;
}

function nearest(x: Tensor, axis: number, size: number): Tensor {
  return take(x, new Int32Array(size).map((_, i) => Math.floor(i * x.shape[axis] / size)), axis);
}

function linear(x: Tensor, axis: number, size: number, alignCorners: boolean): Tensor {
  const last = x.shape[axis] - 1;
  const places = Array.from({ length: size }, (_, i) => {
    return alignCorners ? i * last / Math.max(1, size - 1) : Math.max(0, (i + 0.5) * (last + 1) / size - 0.5);
  });
  const neighbour = (offset: number, share: (fraction: number) => number) => {
    const cells = take(x, places.map((place) => Math.min(last, Math.floor(place) + offset)), axis);
    const shape = axis === 1 ? [size, 1, 1] : [size, 1];
    return mul(cells, tensor(places.map((place) => share(place % 1)), { shape, dtype: "f32", device: x.device }));
  };
  return add(neighbour(0, (fraction) => 1 - fraction), neighbour(1, (fraction) => fraction));
}

/**
 * Scales images `[n, height, width, channels]` to a new height and width, as PyTorch's `interpolate` does.
 *
 * @example
 * ```ts
 * gb.resize(gb.randn([1, 8, 8, 3]), [16, 12], { mode: "bilinear" });
 * ```
 */
export function resize(x: Tensor, size: PerAxis, options: ResizeOptions = {}): Tensor {
  const op = "resize";
  const [batch, height, width, channels] = checkRank(op, "the input", input(op, x), imageAxes);
  const { mode = "nearest", alignCorners = false } = checkOptions(op, options, ["mode", "alignCorners"]);
  checkChoice(op, "mode", mode, ["nearest", "bilinear"]);
  checkBoolean(op, "alignCorners", alignCorners);
  const [, rows, columns] = checkShape(op, [batch, ...perAxis(op, "the size", size, 2), channels]);
  if (height === 0 || width === 0) throw shapeMismatch(op, `the images of ${shown(x.shape)} are empty`);
  return tidy(() => {
    if (mode === "nearest") return nearest(nearest(x, 2, columns), 1, rows);
    return cast(linear(linear(x, 2, columns, alignCorners), 1, rows, alignCorners), floatDtype(x.dtype));
  });
}
