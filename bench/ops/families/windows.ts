// Convolutions, pooling and resampling.

import * as gb from "gabbro";
import { type Op, op } from "../op.ts";

function conv2d(name: string, images: string, kernel: string, options: Record<string, number>): Op {
  const keywords = Object.entries(options).map(([key, value]) => `, ${key}=${value}`).join("");
  return op(name, `F.conv2d(${images}, ${kernel}${keywords})`, (t) => gb.conv2d(t[images], t[kernel], options));
}

function resize(name: string, input: string, divisor: number, mode: gb.ResizeOptions["mode"], antialias = false): Op {
  const python = `F.interpolate(${input}, int(n / ${divisor}), mode="${mode}", antialias=${
    antialias ? "True" : "False"
  })`;
  return op(name, python, (t, { n }) => gb.resize(t[input], Math.floor(n / divisor), { mode, antialias }));
}

const convolutions: Op[] = [
  op("conv1d", "F.conv1d(sequence, taps, padding=1)", (t) => gb.conv1d(t.sequence, t.taps, { padding: 1 })),
  conv2d("conv2d", "maps", "filters", { padding: 1 }),
  conv2d("conv2d strided", "maps", "filters", { padding: 1, stride: 2 }),
  conv2d("conv2d dilated", "maps", "filters", { padding: 2, dilation: 2 }),
  conv2d("conv2d pointwise", "maps", "pointwise", {}),
  conv2d("conv2d depthwise", "maps", "depthwise", { padding: 1, groups: 64 }),
  conv2d("conv2d grouped", "maps", "grouped", { padding: 1, groups: 16 }),
  conv2d("conv2d stem", "photo", "stem", { padding: 3, stride: 2 }),
  op("conv3d", "F.conv3d(volume, cube, padding=1)", ({ volume, cube }) => gb.conv3d(volume, cube, { padding: 1 })),
  op(
    "convTranspose2d",
    "F.conv_transpose2d(maps, filters, stride=2)",
    ({ maps, filters }) => gb.convTranspose2d(maps, filters, { stride: 2 }),
  ),
];

const overlapping = { poolSize: 3, stride: 2, padding: 1 };

export const windows: Op[] = [
  ...convolutions.map((each) => ({ ...each, isProduct: true })),
  op(
    "im2col1d",
    "signal.unfold(1, 9, 1).transpose(2, 3).flatten(2).contiguous()",
    ({ signal }) => gb.im2col1d(signal, { kernelSize: 9 }),
  ),
  op("maxPool2d", "F.max_pool2d(image, 2)", ({ image }) => gb.maxPool2d(image)),
  op("maxPool2d overlapping", "F.max_pool2d(maps, 3, 2, 1)", ({ maps }) => gb.maxPool2d(maps, overlapping)),
  op("avgPool2d", "F.avg_pool2d(image, 2)", ({ image }) => gb.avgPool2d(image)),
  op(
    "avgPool2d overlapping",
    "F.avg_pool2d(maps, 3, 2, 1)",
    ({ maps }) => gb.avgPool2d(maps, { ...overlapping, countPadding: true }),
  ),
  op("maxPool3d", "F.max_pool3d(volume, 2)", ({ volume }) => gb.maxPool3d(volume)),
  op("avgPool3d", "F.avg_pool3d(volume, 2)", ({ volume }) => gb.avgPool3d(volume)),
  ...(["nearest", "bilinear", "bicubic"] as const).flatMap((mode) => [
    resize(`resize ${mode}`, "image", 2, mode),
    resize(`resize ${mode} photo`, "photo", 1.5, mode),
    op(
      `gridSample ${mode}`,
      `F.grid_sample(image, grid, "${mode}", align_corners=False)`,
      ({ image, grid }) => gb.gridSample(image, grid, { mode }),
    ),
  ]),
  resize("resize antialias", "image", 12, "bilinear", true),
];
