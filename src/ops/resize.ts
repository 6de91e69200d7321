import { composite } from "../graph/composite.ts";
import { input } from "../graph/dispatch.ts";
import { checkBoolean, checkChoice, checkOptions, invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import { checkShape } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { floatDtype } from "./elementwise.ts";
import { interpolate, takeNearest } from "./interpolation.ts";
import { checkRank, imageAxes, type PerAxis, perAxis } from "./window.ts";

/** Options of {@linkcode resize}. */
export interface ResizeOptions {
  /** `"nearest"` unless given. */
  mode?: "nearest" | "bilinear" | "bicubic";
  /** Lines up the centres of the corner cells, rather than the images' edges. It does nothing to `"nearest"`. */
  alignCorners?: boolean;
  /** When shrinking, averages all the cells that an output covers, as Pillow does. Not for `"nearest"`. */
  antialias?: boolean;
}

function resizeAxis(x: Tensor, axis: number, size: number, { mode, alignCorners, antialias }: ResizeOptions): Tensor {
  const cells = x.shape[axis], each = (place: (i: number) => number) => new Float64Array(size).map((_, i) => place(i));
  if (mode === "nearest") return takeNearest(x, axis, each((i) => Math.floor(i * cells / size)));
  const [from, to] = alignCorners ? [size > 1 ? cells - 1 : 0, Math.max(1, size - 1)] : [cells, size];
  const centre = (i: number) => (i + 0.5) * from / to - 0.5;
  if (antialias) {
    const cubic = mode === "bicubic" ? -0.5 : undefined;
    return interpolate(x, axis, each(centre), { cubic, widening: Math.max(1, from / to), excludesOutside: true });
  }
  const places = each((i) => alignCorners ? i * from / to : centre(i));
  if (mode === "bicubic") return interpolate(x, axis, places, { cubic: -0.75 });
  return interpolate(x, axis, places.map((place) => Math.max(0, place)), {});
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
  return runOp("resize", arguments, [x, size, options], (op) => {
    const [batch, height, width, channels] = checkRank(op, "the input", input(op, x), imageAxes);
    checkOptions(op, options, ["mode", "alignCorners", "antialias"]);
    const { mode = "nearest", alignCorners = false, antialias = false } = options;
    checkChoice(op, "mode", mode, ["nearest", "bilinear", "bicubic"]);
    checkBoolean(op, "alignCorners", alignCorners);
    if (checkBoolean(op, "antialias", antialias) && mode === "nearest") {
      throw invalidArgument(op, 'antialias needs the mode "bilinear" or "bicubic"');
    }
    const [, rows, columns] = checkShape(op, [batch, ...perAxis(op, "the size", size, 2), channels]);
    if (height === 0 || width === 0) throw shapeMismatch(op, `the images of ${shown(x.shape)} are empty`);
    const sampling = { mode, alignCorners, antialias };
    return composite(op, `${rows} ${columns} ${mode} ${alignCorners} ${antialias}`, [x], (x) => {
      // Whole rows move faster than single cells, so the columns are resized while there are fewest rows.
      const steps = [[2, columns], [1, rows]], inOrder = rows < height ? steps.reverse() : steps;
      const y = inOrder.reduce((images, [axis, size]) => resizeAxis(images, axis, size, sampling), x);
      return mode === "nearest" ? y : cast(y, floatDtype(x.dtype));
    });
  });
}
