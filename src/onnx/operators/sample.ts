import { affineGrid } from "../../ops/grid_sample.ts";
import * as ops from "../../ops/mod.ts";
import { flag, oneOf } from "../graph/attributes.ts";
import { operator, type Operators } from "../graph/operator.ts";
import { channelsFirst, channelsLast } from "./layout.ts";

const sampleAttributes = {
  mode: oneOf("linear", "bilinear", "nearest", "cubic", "bicubic"),
  padding_mode: oneOf("zeros", "border", "reflection"),
  align_corners: flag(false),
};

export const sampling: Operators = {
  GridSample: operator(
    sampleAttributes,
    (call, { mode: given, padding_mode: padding, align_corners: alignCorners }) => {
      const x = channelsLast(call.input(0)),
        mode = given === "linear" ? "bilinear" : given === "cubic" ? "bicubic" : given;
      return channelsFirst(ops.gridSample(x, call.input(1), { mode, padding, alignCorners }).cast(x.dtype));
    },
  ),
  AffineGrid: operator({ align_corners: flag(false) }, (call, { align_corners }) => {
    return affineGrid(call.input(0), call.numbers(1).slice(2), align_corners);
  }),
};
