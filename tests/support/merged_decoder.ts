// The outline of a decoder as optimum merges it: one If, whose branches share a weight.

import { floats, model, node, types, value } from "./onnx.ts";

const branch = (nodes, names: string[]) => ({ nodes, outputs: names.map((name) => value(name)) });

/** `present` is the rows of a table for `ids`, after `past` if `use_cache_branch`. `logits` are its column sums. */
export function mergedDecoder(): Uint8Array {
  const tail = (prefix: string) => node("ReduceSum", [`${prefix} cache`], `${prefix} sums`, { axes: [0], keepdims: 0 });
  return model([
    node("If", ["use_cache_branch"], ["logits", "present"], {
      then_branch: branch([
        node("Gather", ["table", "ids"], "new rows"),
        node("Concat", ["past", "new rows"], "long cache", { axis: 0 }),
        tail("long"),
      ], ["long sums", "long cache"]),
      else_branch: branch([node("Gather", ["table", "ids"], "first cache"), tail("first")], [
        "first sums",
        "first cache",
      ]),
    }),
  ], {
    opset: 11,
    inputs: [value("ids", ["n"], types.i64), value("past", ["steps", 2]), value("use_cache_branch", [1], types.bool)],
    outputs: [value("logits", [2]), value("present", ["total", 2])],
    initializers: [floats("table", [3, 2], [1, 10, 2, 20, 3, 30])],
  });
}
