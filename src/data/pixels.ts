// Brings a decoded image to a batch's size and channels. It is done on the host, as `resize` would do it with
// `antialias`: every photo has a size of its own, and an op would need a plan for each and a turn in the CPU's queue.

import { isRecord, shown } from "../tensor/arguments.ts";

/** What a decoder gives, as `ImageData` does. */
export interface DecodedImage {
  /** Row by row. Its length tells whether a pixel is grey, grey and alpha, RGB or RGBA. */
  readonly data: Uint8Array | Uint8ClampedArray | Uint16Array;
  /** In pixels. */
  readonly width: number;
  /** In pixels. */
  readonly height: number;
}

function channelsOf(image: DecodedImage): number {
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

/** For each cell of the output, the first cell of the input that it reads, and the shares of those from there on. */
function triangleFilter(from: number, to: number): { first: number; shares: number[] }[] {
  const reach = Math.max(1, from / to);
  return Array.from({ length: to }, (_, cell) => {
    const centre = (cell + 0.5) * from / to - 0.5, first = Math.max(0, Math.floor(centre - reach) + 1);
    const length = Math.min(from, Math.ceil(centre + reach)) - first;
    const weights = Array.from({ length }, (_, tap) => 1 - Math.abs(first + tap - centre) / reach);
    const total = weights.reduce((sum, weight) => sum + weight);
    return { first, shares: weights.map((weight) => weight / total) };
  });
}

function addScaled(sums: Float32Array, data: DecodedImage["data"], start: number, share: number): void {
  for (let i = 0; i < sums.length; i++) sums[i] += data[start + i] * share;
}

/** Fills `target`, which is `[height, width, channels]` with 1 or 3 channels. Alpha is dropped. */
export function writePixels(image: DecodedImage, target: Uint8ClampedArray, shape: readonly number[]): void {
  const [height, width, channels] = shape, given = channelsOf(image), { data } = image;
  const columns = triangleFilter(image.width, width), row = new Float32Array(image.width * given);
  const scale = data instanceof Uint16Array ? 1 / 257 : 1, next = given < 3 ? 0 : 1;
  let end = 0;
  for (const { first, shares } of triangleFilter(image.height, height)) {
    row.fill(0);
    shares.forEach((share, tap) => addScaled(row, data, (first + tap) * row.length, share * scale));
    for (const { first, shares } of columns) {
      let red = 0, green = 0, blue = 0;
      for (let tap = 0, at = first * given; tap < shares.length; tap++, at += given) {
        red += row[at] * shares[tap];
        green += row[at + next] * shares[tap];
        blue += row[at + 2 * next] * shares[tap];
      }
      target[end++] = channels === 1 ? 0.299 * red + 0.587 * green + 0.114 * blue : red;
      if (channels === 1) continue;
      target[end++] = green;
      target[end++] = blue;
    }
  }
}
