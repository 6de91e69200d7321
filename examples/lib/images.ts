// Image files, through a library that decodes on other threads.

import { JsColorType, Transformer } from "@napi-rs/image";
import type * as gb from "gabbro";

/** JPEG, PNG, WebP and others, but not GIF, turned upright as its EXIF data says. */
export async function decodeImage(bytes: Uint8Array): Promise<gb.DecodedImage> {
  const image = new Transformer(bytes), { width, height, orientation = 1, colorType } = await image.metadata(true);
  const pixels = await image.rotate().rawPixels(), isOnItsSide = orientation > 4;
  const isDeep = [JsColorType.L16, JsColorType.La16, JsColorType.Rgb16, JsColorType.Rgba16].includes(colorType);
  const data = isDeep ? new Uint16Array(new Uint8Array(pixels).buffer) : pixels;
  return isOnItsSide ? { data, width: height, height: width } : { data, width, height };
}

/** A PNG of greys `[height, width]` from 0 to 255. */
export function encodeGrey(greys: gb.Tensor): Uint8Array {
  const [height, width] = greys.shape;
  const rgba = new Uint8Array(4 * greys.size).fill(255);
  greys.data("u8").forEach((grey, pixel) => rgba.fill(grey, 4 * pixel, 4 * pixel + 3));
  return Transformer.fromRgbaPixels(rgba, width, height).pngSync();
}
