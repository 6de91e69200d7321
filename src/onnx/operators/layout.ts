// ONNX puts channels first and Gabbro's kernels put them last. An image between two nodes is a transposed view of
// channels-last storage, which costs nothing. Ops that write a tensor work in the order in which their input is
// stored, so the layout carries on through them and the transposes between convolutions cancel.

import { moveAxis } from "../../ops/axes.ts";
import type { Tensor } from "../../tensor/tensor.ts";

export function channelsLast(x: Tensor): Tensor {
  return moveAxis(x, 1, -1);
}

export function channelsFirst(x: Tensor): Tensor {
  return moveAxis(x, -1, 1);
}
