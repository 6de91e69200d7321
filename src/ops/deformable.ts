// Pooling and convolution that read between the cells of channels-last images, at places that a tensor gives.

import { composite } from "../graph/composite.ts";
import { shapeMismatch, shown } from "../tensor/arguments.ts";
import { sameShape, sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { along, moveAxis, placesAlong, unstack } from "./axes.ts";
import { add, div, greaterEqual, lessEqual, maximum, mul, sub, where } from "./binary.ts";
import { checkChannels, conv1d } from "./conv.ts";
import { cast } from "./convert.ts";
import { arange, tensor, zeros } from "./create.ts";
import { linearTerms } from "./grid_sample.ts";
import { take } from "./indexing.ts";
import { concat } from "./join.ts";
import { logicalAnd } from "./logic.ts";
import { max, mean } from "./reduce.ts";
import { broadcastTo, reshape, transpose } from "./shape.ts";
import { cellsOf } from "./unfold.ts";
import type { Slide } from "./window.ts";

export interface Regions {
  /** i32 `[regions]`: the image that each lies in. */
  readonly images: Tensor;
  /** f32 `[regions, 2]`, in cells, the row first. */
  readonly starts: Tensor;
  readonly sizes: Tensor;
}

export interface RoiAlignOptions {
  /** The rows and columns of each result. */
  readonly bins: readonly number[];
  /** The largest of the weighted cells that a bin's samples read, as Caffe2 had it, in place of the samples' mean. */
  readonly takesMax: boolean;
}

/** `[regions, ...bins, channels]`, with that many samples down and across each bin. */
export function roiAlign(x: Tensor, regions: Regions, samples: readonly number[], options: RoiAlignOptions): Tensor {
  const { bins, takesMax } = options, { dtype, device } = x, count = regions.images.size;
  if (count === 0 || samples.includes(0)) return zeros([count, ...bins, x.shape[3]], { dtype, device });
  const inputs = [x, regions.images, regions.starts, regions.sizes];
  return composite("roiAlign", `${bins} ${samples} ${takesMax}`, inputs, (x, images, starts, sizes) => {
    const [firsts, lengths] = [starts, sizes].map((pairs) => unstack(transpose(pairs)));
    // The axes are the region, the bin's row and column, the sample's row and column, and the channel.
    const counting = (size: number, axis: number) => along(arange(size, { dtype: "f32", device }), axis, 6);
    const places = [0, 1].map((axis) => {
      const inBins = add(
        counting(bins[axis], 1 + axis),
        div(add(counting(samples[axis], 3 + axis), 0.5), samples[axis]),
      );
      return add(along(firsts[axis], 0, 6), mul(inBins, along(div(lengths[axis], bins[axis]), 0, 6)));
    });
    const [inRows, inColumns] = places.map((place, axis) => {
      return logicalAnd(greaterEqual(place, -1), lessEqual(place, x.shape[1 + axis]));
    });
    const terms = linearTerms(x, along(images, 0, 6), places, "border");
    const read = where(logicalAnd(inRows, inColumns), terms.reduce((a, b) => (takesMax ? maximum : add)(a, b)), 0);
    return cast((takesMax ? max : mean)(read, [3, 4]), dtype);
  });
}

/** `roiAlign` with a sample for each cell that a bin spans. It reads the sizes, and runs regions alike together. */
export function adaptiveRoiAlign(x: Tensor, regions: Regions, options: RoiAlignOptions): Tensor {
  const sizes = regions.sizes.data("f32"), count = regions.images.size;
  const samplesOf = (region: number) =>
    options.bins.map((bins, axis) => Math.max(0, Math.ceil(Math.fround(sizes[2 * region + axis] / bins)) || 0));
  const groups = [...Map.groupBy(Array(count).keys(), (region) => `${samplesOf(region)}`).values()];
  if (groups.length <= 1) return roiAlign(x, regions, samplesOf(0), options);
  const parts = groups.map((members) => {
    const [images, starts, sizes] = [regions.images, regions.starts, regions.sizes].map((all) => take(all, members));
    return roiAlign(x, { images, starts, sizes }, samplesOf(members[0]), options);
  });
  const places = new Int32Array(count);
  groups.flat().forEach((region, place) => places[region] = place);
  return take(concat(parts), places);
}

/** `[n, windows, offset groups, cells, axes]`: how far each cell of each window moves, and what it is scaled by. */
export interface Deformation {
  readonly offsets: Tensor;
  /** Its last axis is 1. */
  readonly scales?: Tensor;
}

/** `x` is `[n, ...sizes, in]`, and the kernel `[...window, in / groups, out]`. */
export function deformableConv(
  op: string,
  x: Tensor,
  kernel: Tensor,
  { offsets, scales }: Deformation,
  slides: readonly Slide[],
  groups: number,
): Tensor {
  checkChannels(op, x, kernel, groups);
  const [batch, windows, sets, cells] = offsets.shape, channels = x.shape[x.shape.length - 1], { device } = x;
  const outputs = slides.map(({ output }) => output), window = slides.map(({ kernel }) => kernel);
  if (channels % sets !== 0 || (scales && !sameShape(scales.shape, offsets.shape.with(-1, 1)))) {
    throw shapeMismatch(op, `${channels} channels and the mask do not suit the offsets ${shown(offsets.shape)}`);
  }
  const places = unstack(moveAxis(cast(offsets, "f32"), -1, 0)).map((moves, axis) => {
    const own = (sizes: number[]) => sizes.map((size, each) => each === axis ? size : 1);
    const padded = tensor(cellsOf(slides[axis]), { shape: [...own(outputs), ...own(window)], dtype: "f32", device });
    const usual = reshape(broadcastTo(sub(padded, slides[axis].before), [...outputs, ...window]), [windows, 1, cells]);
    return reshape(add(usual, moves), [...moves.shape, 1]);
  });
  // The channels of each set of offsets are an image of their own.
  const apart = moveAxis(reshape(x, [...x.shape.slice(0, -1), sets, channels / sets]), -2, 1);
  const images = add(mul(placesAlong(offsets, 0), sets), placesAlong(offsets, 2));
  const terms = linearTerms(reshape(apart, [batch * sets, ...apart.shape.slice(2)]), images, places, "zeros");
  const sum = terms.reduce((a, b) => add(a, b)), read = cast(scales ? mul(sum, scales) : sum, x.dtype);
  const byGroup = moveAxis(reshape(moveAxis(read, 2, 3), [batch, windows, cells, groups, channels / groups]), 3, 2);
  const [perGroup, filters] = kernel.shape.slice(-2), deep = sizeOf(window) * perGroup;
  const y = conv1d(reshape(byGroup, [batch, windows, groups * deep]), reshape(kernel, [1, deep, filters]), { groups });
  return reshape(y, [batch, ...outputs, filters]);
}
