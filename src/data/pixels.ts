// Brings a decoded image to a batch's size and channels. The CPU's queue does the work, so the event loop goes on.

import { composite } from "../graph/composite.ts";
import { persistent } from "../ops/create.ts";
import { resize, tensor } from "../ops/mod.ts";
import { inBackground } from "../ops/read.ts";
import { isRecord, shown } from "../tensor/arguments.ts";
import { sameShape, type Shape } from "../tensor/layout.ts";
import { withModes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** What a decoder gives, as `ImageData` does. */
export interface DecodedImage {
  /** Row by row. Its length tells whether a pixel is grey, grey and alpha, RGB or RGBA. */
  readonly data: Uint8Array | Uint8ClampedArray | Uint16Array;
  /** In pixels. */
  readonly width: number;
  /** In pixels. */
  readonly height: number;
}

/** Refuses what is no image. */
export function channelsOf(image: DecodedImage): number {
  const { data, width, height } = image ?? {};
  const isPixels = data instanceof Uint8Array || data instanceof Uint8ClampedArray || data instanceof Uint16Array;
  if (!isPixels || ![width, height].every((size) => Number.isInteger(size) && size > 0)) {
    const found = isRecord(image) ? `an object with ${shown(Object.keys(image))}` : shown(image);
    throw new Error(`decode must give { data, width, height } with bytes as the data, not ${found}`);
  }
  const channels = data.length / (width * height);
  if ([1, 2, 3, 4].includes(channels)) return channels;
  throw new Error(`decode gave ${data.length} values for ${width} by ${height} pixels, which is not 1 to 4 for each`);
}

const greyShares = [0.299, 0.587, 0.114];

/** From `[1, height, width, 1 to 4]`. */
function fitted(image: Tensor, [height, width, channels]: Shape, white: number): Tensor {
  const isGrey = image.shape[3] < 3;
  const scaled = resize(image, [height, width], { mode: "bilinear", antialias: true });
  const colors = scaled.slice([], [null, null, null, isGrey ? 1 : 3]);
  const wanted = channels === 1 && !isGrey ? colors.mul(tensor(greyShares)).sum(3, { keepDims: true }) : colors;
  return wanted.broadcastTo([1, height, width, channels]).mul(255 / white).round().clamp(0, 255).cast("u8");
}

/** The bytes of `shape`, which is `[height, width, channels]` with 1 or 3 channels. Alpha is dropped. */
export async function pixelsOf(op: string, image: DecodedImage, shape: Shape): Promise<Uint8Array | Uint8ClampedArray> {
  const { data, height, width } = image, given = [height, width, channelsOf(image)];
  if (!(data instanceof Uint16Array) && sameShape(given, shape)) return data;
  const [values, white] = data instanceof Uint16Array ? [new Float32Array(data), 65_535] : [data, 255];
  const fit = (): Tensor => {
    return composite(op, `${shape}`, [tensor(values, { shape: [1, ...given] })], (x) => fitted(x, shape, white));
  };
  using pixels = persistent(() => withModes({ device: "cpu", dtype: "f32" }, () => inBackground(fit)));
  return await pixels.read("u8");
}
