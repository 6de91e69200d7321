// Reading an image at places that the model itself works out.

import * as ops from "../../ops/mod.ts";
import { shown } from "../../tensor/arguments.ts";
import { sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, oneOf } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";
import { along, channelsFirst, channelsLast } from "./layout.ts";
import { cubicPieces } from "./resize.ts";

const sampleAttributes = {
  mode: oneOf("linear", "bilinear", "nearest", "cubic", "bicubic"),
  padding_mode: oneOf("zeros", "border", "reflection"),
  align_corners: flag(false),
};
type Settings = AttributesOf<typeof sampleAttributes>;

/** Cells to read, and each one's share of the result. */
interface Tap {
  readonly cell: Tensor;
  readonly share: Tensor;
}

function tapsAround(place: Tensor, { mode }: Settings): Tap[] {
  if (mode === "nearest") {
    return [{ cell: ops.round(place), share: ops.ones([], { dtype: "f32", device: place.device }) }];
  }
  const below = ops.floor(place), fraction = place.sub(below);
  return (mode.endsWith("cubic") ? [-1, 0, 1, 2] : [0, 1]).map((offset) => {
    const distance = offset > 0 ? ops.sub(offset, fraction) : fraction.sub(offset);
    const [first, ...rest] = mode.endsWith("cubic") ? cubicPieces(-0.75)[Number(offset < 0 || offset > 1)] : [-1, 1];
    const share = rest.reduce<ops.TensorOrNumber>((sum, term) => distance.mul(sum).add(term), first) as Tensor;
    return { cell: below.add(offset), share };
  });
}

/** The taps along an axis of that size for coordinates from -1 to 1, with i32 cells that lie inside it. */
function tapsAlong(coordinate: Tensor, size: number, settings: Settings): Tap[] {
  const [low, span] = settings.align_corners ? [0, size - 1] : [-0.5, size];
  const reflected = (place: Tensor) => {
    const turns = place.sub(low).div(2 * span || 1);
    return ops.abs(turns.sub(ops.round(turns))).mul(2 * span).add(low);
  };
  const unbounded = coordinate.add(1).mul(span / 2).add(low), reflects = settings.padding_mode === "reflection";
  return tapsAround(reflects && settings.mode === "nearest" ? reflected(unbounded) : unbounded, settings).map(
    ({ cell, share }) => {
      const inside = ops.clamp(reflects ? ops.round(reflected(cell)) : cell, 0, size - 1);
      return {
        cell: ops.cast(inside, "i32"),
        share: settings.padding_mode === "zeros" ? ops.where(ops.equal(inside, cell), share, 0) : share,
      };
    },
  );
}

function gridSample(call: Call, settings: Settings): Tensor {
  const x = channelsLast(call.input(0)), grid = ops.cast(call.input(1), "f32"), sizes = x.shape.slice(1, -1);
  if (grid.shape.length !== x.shape.length || grid.shape[0] !== x.shape[0]) {
    call.fail(`a grid of ${shown(grid.shape)} does not suit an input of ${shown(call.value(0).shape)}`);
  }
  // The grid lists the innermost axis first.
  const coordinates = ops.split(grid, sizes.map(() => 1), -1).reverse();
  const images = along(ops.arange(x.shape[0], { device: x.device }), 0, x.shape.length);
  const taps = sizes.reduce((outer: Tap[], size, axis) => {
    const own = tapsAlong(coordinates[axis], size, settings);
    return outer.flatMap((a) => own.map((b) => ({ cell: a.cell.mul(size).add(b.cell), share: a.share.mul(b.share) })));
  }, [{ cell: images, share: ops.ones([], { dtype: "f32", device: x.device }) }]);
  const pixels = x.reshape([sizeOf(x.shape.slice(0, -1)), x.shape[x.shape.length - 1]]);
  const terms = taps.map(({ cell, share }) => ops.take(pixels, ops.squeeze(cell, -1)).mul(share));
  return channelsFirst(ops.cast(terms.reduce((sum, term) => sum.add(term)), x.dtype));
}

function affineGrid(call: Call, { align_corners }: { align_corners: boolean }): Tensor {
  const theta = call.input(0),
    sizes = call.numbers(1).slice(2),
    options = { dtype: "f32", device: call.device } as const;
  const coordinates = sizes.map((size, axis) => {
    const steps = ops.arange(size, options).mul(2);
    return along((align_corners ? steps.div(size - 1 || 1) : steps.add(1).div(size)).sub(1), axis, sizes.length);
  });
  const points = ops.stack(
    [...coordinates.reverse(), ops.ones([], options)].map((each) => ops.broadcastTo(each, sizes)),
    -1,
  );
  const moved = ops.matmul(points.reshape([-1, sizes.length + 1]), theta.transpose([0, 2, 1]));
  return ops.cast(moved, theta.dtype).reshape([theta.shape[0], ...sizes, sizes.length]);
}

export const sampling: Operators = {
  GridSample: operator(sampleAttributes, gridSample),
  AffineGrid: operator({ align_corners: flag(false) }, affineGrid),
};
