import { checkedIndices } from "../../ops/coordinates.ts";
import { adaptiveRoiAlign, roiAlign } from "../../ops/deformable.ts";
import { affineGrid } from "../../ops/grid_sample.ts";
import * as ops from "../../ops/mod.ts";
import { shown } from "../../tensor/arguments.ts";
import { sameShape } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, float, int, oneOf } from "../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../graph/operator.ts";
import { refuseTrace } from "../graph/value.ts";
import { channelsFirst, channelsLast } from "./layout.ts";

const sampleAttributes = {
  mode: oneOf("linear", "bilinear", "nearest", "cubic", "bicubic"),
  padding_mode: oneOf("zeros", "border", "reflection"),
  align_corners: flag(false),
};

const roiAttributes = {
  coordinate_transformation_mode: oneOf("half_pixel", "output_half_pixel"),
  mode: oneOf("avg", "max"),
  output_height: int(1),
  output_width: int(1),
  sampling_ratio: int(0),
  spatial_scale: float(1),
};

function alignRegions(call: Call, given: AttributesOf<typeof roiAttributes>): Tensor {
  const [x, boxes, indices] = call.inputs(3), samples = given.sampling_ratio;
  if (x.shape.length !== 4 || !sameShape(boxes.shape, [...indices.shape, 4]) || indices.shape.length !== 1) {
    const shapes = shown([x.shape, boxes.shape, indices.shape]);
    call.fail(`its inputs ${shapes} are not like [n, channels, height, width], [regions, 4] and [regions]`);
  }
  const isCentred = call.opset >= 16 && given.coordinate_transformation_mode === "half_pixel";
  const corners = boxes.cast("f32").mul(given.spatial_scale).sub(isCentred ? 0.5 : 0);
  const [starts, ends] = ops.split(corners, [2, 2], 1).map((point) => ops.flip(point, 1));
  const images = checkedIndices("RoiAlign", indices, x.shape[0]).cast("i32"), sizes = ends.sub(starts);
  const regions = { images, starts, sizes: isCentred ? sizes : ops.maximum(sizes, 1) };
  const options = { bins: [given.output_height, given.output_width], takesMax: given.mode === "max" };
  if (samples > 0) return channelsFirst(roiAlign(channelsLast(x), regions, [samples, samples], options));
  refuseTrace();
  return channelsFirst(adaptiveRoiAlign(channelsLast(x), regions, options));
}

export const sampling: Operators = {
  GridSample: operator(
    sampleAttributes,
    (call, { mode: given, padding_mode: padding, align_corners: alignCorners }) => {
      const x = channelsLast(call.input(0)),
        mode = given === "linear" ? "bilinear" : given === "cubic" ? "bicubic" : given;
      return channelsFirst(ops.gridSample(x, call.input(1), { mode, padding, alignCorners }).cast(x.dtype));
    },
  ),
  RoiAlign: operator(roiAttributes, alignRegions, { settings: [1] }),
  AffineGrid: operator({ align_corners: flag(false) }, (call, { align_corners }) => {
    return affineGrid(call.input(0), call.numbers(1).slice(2), align_corners);
  }),
};
