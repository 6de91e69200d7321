import * as ops from "../../../ops/mod.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { float } from "../../graph/attributes.ts";
import { type Operator, operator, type Operators } from "../../graph/operator.ts";
import { chosen, plain } from "../elementwise.ts";
import { plusAny } from "../linear.ts";

export const fastGelu = (x: Tensor): Tensor => x.gelu({ approximate: "tanh" });

/** Its second input is a bias. */
function afterBias(fn: (x: Tensor) => Tensor): Operator {
  return operator({}, (call) => fn(plusAny(call.input(0), call.optional(1))), { isLayer: true, batched: [0] });
}

export const gelus: Operators = {
  Gelu: plain(1, (x) => x.gelu()),
  QuickGelu: chosen(1, { alpha: float(1.702) }, ({ alpha }) => (x) => x.mul(x.mul(alpha).sigmoid())),
  BiasGelu: afterBias((x) => x.gelu()),
  FastGelu: afterBias(fastGelu),
  BiasSplitGelu: afterBias((x) => {
    const half = Number(x.shape.at(-1)) / 2, [values, gates] = ops.split(x, [half, half], -1);
    return values.mul(gates.gelu());
  }),
};
