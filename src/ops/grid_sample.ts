// Reading an image at places that a tensor gives.

import { composite } from "../graph/composite.ts";
import { input } from "../graph/dispatch.ts";
import { checkBoolean, checkChoice, checkOptions, shapeMismatch, shown } from "../tensor/arguments.ts";
import { type Shape, sizeOf } from "../tensor/layout.ts";
import { checkFloatTensor, type Tensor } from "../tensor/tensor.ts";
import { along, placesAlong } from "./axes.ts";
import { add, clamp, div, equal, lessEqual, minimum, mul, sub, where } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { arange, ones } from "./create.ts";
import { floatDtype, type TensorOrNumber } from "./elementwise.ts";
import { takeEntries } from "./indexing.ts";
import { cubicPieces } from "./interpolation.ts";
import { split, stack } from "./join.ts";
import { logicalAnd } from "./logic.ts";
import { matmul } from "./matmul.ts";
import { broadcastTo, reshape, squeeze, transpose } from "./shape.ts";
import { abs, floor, round } from "./unary.ts";

/** Options of {@linkcode gridSample}. */
export interface GridSampleOptions {
  /** `"bilinear"` unless given. */
  mode?: "bilinear" | "nearest" | "bicubic";
  /** What lies outside the image: `"zeros"` unless given, its nearest cell, or its mirror image. */
  padding?: "zeros" | "border" | "reflection";
  /** Puts -1 and 1 at the centres of the corner cells, rather than at the image's edges. */
  alignCorners?: boolean;
}

/** Cells to read, and each one's share of the result. */
interface Tap {
  readonly cell: Tensor;
  readonly share: Tensor;
  /** False where the cell stands in for the zeros around the image. */
  readonly isInside?: Tensor;
}

function tapsAround(place: Tensor, mode: GridSampleOptions["mode"]): Tap[] {
  if (mode === "nearest") return [{ cell: round(place), share: ones([], { dtype: "f32", device: place.device }) }];
  const below = floor(place), fraction = sub(place, below);
  return (mode === "bicubic" ? [-1, 0, 1, 2] : [0, 1]).map((offset) => {
    const distance = offset > 0 ? sub(offset, fraction) : sub(fraction, offset);
    const [first, ...rest] = mode === "bicubic" ? cubicPieces(-0.75)[Number(offset < 0 || offset > 1)] : [-1, 1];
    const share = rest.reduce<TensorOrNumber>((sum, term) => add(mul(distance, sum), term), first) as Tensor;
    return { cell: add(below, offset), share };
  });
}

/** Where the coordinate -1 lies, and how far it is from there to 1. */
const extentOf = (size: number, alignCorners?: boolean): number[] => alignCorners ? [0, size - 1] : [-0.5, size];

/** The taps along an axis of that size for places in cells, with i32 cells that lie inside it. */
function tapsAlong(place: Tensor, size: number, { mode, padding, alignCorners }: GridSampleOptions): Tap[] {
  const [low, span] = extentOf(size, alignCorners);
  const reflected = (place: Tensor) => {
    const distance = sub(place, low), period = 2 * span || 1;
    return add(abs(sub(distance, mul(round(div(distance, period)), period))), low);
  };
  // On the first cell, as on the last, the slope is that of the flat side.
  const limited = (place: Tensor) => where(lessEqual(place, 0), 0, minimum(place, size - 1));
  const reflects = padding === "reflection";
  // A cubic pads each cell that it reads, and the others move the place itself into the image.
  const isCubic = mode === "bicubic";
  const moved = padding === "zeros" || isCubic ? place : limited(reflects ? reflected(place) : place);
  return tapsAround(moved, mode).map(({ cell, share }) => {
    const inside = clamp(reflects && isCubic ? reflected(cell) : cell, 0, size - 1);
    return { cell: cast(inside, "i32"), share, isInside: padding === "zeros" ? equal(inside, cell) : undefined };
  });
}

function termsAt(x: Tensor, images: Tensor, places: readonly Tensor[], options: GridSampleOptions): Tensor[] {
  const taps = x.shape.slice(1, -1).reduce((outer: Tap[], size, axis) => {
    const own = tapsAlong(places[axis], size, options);
    return outer.flatMap((a) =>
      own.map((b) => ({
        cell: add(mul(a.cell, size), b.cell),
        share: mul(a.share, b.share),
        isInside: a.isInside && b.isInside ? logicalAnd(a.isInside, b.isInside) : b.isInside,
      }))
    );
  }, [{ cell: images, share: ones([], { dtype: "f32", device: x.device }) }]);
  const pixels = reshape(x, [sizeOf(x.shape.slice(0, -1)), x.shape[x.shape.length - 1]]);
  return taps.map(({ cell, share, isInside }) => {
    const read = takeEntries("gridSample", pixels, squeeze(cell, -1), 0, false);
    return mul(isInside ? where(isInside, read, 0) : read, share);
  });
}

/**
 * The weighted cells whose sum is the linear interpolation of `x` at some points. The i32 `images` and the f32 `places`,
 * one for each axis and in cells, broadcast together, and end in an axis of 1 that becomes the channels.
 */
export function linearTerms(
  x: Tensor,
  images: Tensor,
  places: readonly Tensor[],
  padding: "zeros" | "border",
): Tensor[] {
  return termsAt(x, images, places, { mode: "bilinear", padding });
}

function sample(x: Tensor, grid: Tensor, options: GridSampleOptions): Tensor {
  const sizes = x.shape.slice(1, -1), coordinates = split(cast(grid, "f32"), sizes.map(() => 1), -1).reverse();
  const places = sizes.map((size, axis) => {
    const [low, span] = extentOf(size, options.alignCorners);
    return add(mul(add(coordinates[axis], 1), span / 2), low);
  });
  const terms = termsAt(x, placesAlong(x, 0), places, options);
  return cast(terms.reduce((sum, term) => add(sum, term)), floatDtype(x.dtype));
}

/**
 * Reads images `[n, height, width, channels]` at the points of a grid `[n, rows, columns, 2]`, as PyTorch's
 * `grid_sample`. A point is (x, y), each from -1 to 1 across the image. Volumes take points (x, y, z).
 *
 * @example
 * ```ts
 * gb.gridSample(gb.randn([1, 8, 8, 3]), gb.rand([1, 4, 4, 2]).mul(2).sub(1)); // shape [1, 4, 4, 3]
 * ```
 */
export function gridSample(x: Tensor, grid: Tensor, options: GridSampleOptions = {}): Tensor {
  return runOp("gridSample", arguments, [x, grid, options], (op) => {
    const { shape } = input(op, x), points = checkFloatTensor(op, input(op, grid), "the grid").shape;
    const rank = shape.length;
    if (rank < 3 || points.length !== rank || points[0] !== shape[0] || points[rank - 1] !== rank - 2) {
      const expected = "[n, height, width, channels] and [n, rows, columns, 2]";
      throw shapeMismatch(op, `the input ${shown(shape)} and the grid ${shown(points)} are not like ${expected}`);
    }
    if (shape.slice(1, -1).includes(0)) throw shapeMismatch(op, `the images of ${shown(shape)} are empty`);
    checkOptions(op, options, ["mode", "padding", "alignCorners"]);
    const { mode = "bilinear", padding = "zeros", alignCorners = false } = options;
    checkChoice(op, "mode", mode, ["bilinear", "nearest", "bicubic"]);
    checkChoice(op, "padding", padding, ["zeros", "border", "reflection"]);
    checkBoolean(op, "alignCorners", alignCorners);
    const settings = `${mode} ${padding} ${alignCorners}`;
    return composite(op, settings, [x, grid], (x, grid) => sample(x, grid, { mode, padding, alignCorners }));
  });
}

/** The grid of those sizes that each of the affine maps `[n, axes, axes + 1]` gives. */
export function affineGrid(maps: Tensor, sizes: Shape, alignCorners: boolean): Tensor {
  const options = { dtype: "f32", device: maps.device } as const;
  const coordinates = sizes.map((size, axis) => {
    const steps = mul(arange(size, options), 2);
    return along(sub(alignCorners ? div(steps, size - 1 || 1) : div(add(steps, 1), size), 1), axis, sizes.length);
  });
  const points = stack([...coordinates.reverse(), ones([], options)].map((each) => broadcastTo(each, sizes)), -1);
  const moved = matmul(reshape(points, [-1, sizes.length + 1]), transpose(maps, [0, 2, 1]));
  return reshape(cast(moved, maps.dtype), [maps.shape[0], ...sizes, sizes.length]);
}
