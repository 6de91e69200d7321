import * as ops from "../../../ops/mod.ts";
import { takeEntries } from "../../../ops/indexing.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { flag, ignored, int } from "../../graph/attributes.ts";
import { type Call, operator, type Operators } from "../../graph/operator.ts";
import { asGiven, rotated, withHeads } from "../attention.ts";

/** `[n, steps]`. One number is the position of the first step. */
export function positionsFrom(given: Tensor, steps: number): Tensor {
  return given.size === 1 ? ops.arange(steps, { device: given.device }).add(given.reshape([1, 1])) : given;
}

/** The rows at `[n, steps]` positions of the cosines, which are that input, and of the sines after them. */
export function anglesAt(call: Call, cosines: number, positions: Tensor, width?: number): Tensor[] {
  return [cosines, cosines + 1].map((input) => {
    const table = call.input(input), [rows, stored] = table.shape;
    // onnxruntime reads rows of the width that it needs one after another, even from a wider table.
    const read = width && width < stored ? table.flatten().slice([0], [rows * width]).reshape([rows, width]) : table;
    return takeEntries("take", read, positions, 0, false);
  });
}

const attributes = {
  interleaved: flag(false),
  num_heads: int(0),
  rotary_embedding_dim: int(0),
  // onnxruntime reads neither for the result.
  scale: ignored,
  is_packed_batching: ignored,
};

export const rotary: Operators = {
  RotaryEmbedding: operator(attributes, (call, given) => {
    const cached = 2 * call.value(2).shape[1], turning = given.rotary_embedding_dim || cached;
    const x = withHeads(call, 0, given.num_heads || Number(call.value(0).shape.at(-1)) / cached);
    const angles = anglesAt(call, 2, positionsFrom(call.input(1), x.shape[2]), turning / 2);
    return asGiven(call, rotated(x, angles, turning, given.interleaved));
  }, { settings: [2, 3], batched: [0, 1] }),
};
