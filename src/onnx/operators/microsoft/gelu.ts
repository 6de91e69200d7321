import { float } from "../../graph/attributes.ts";
import type { Operators } from "../../graph/operator.ts";
import { chosen, plain } from "../elementwise.ts";

export const gelus: Operators = {
  Gelu: plain(1, (x) => x.gelu()),
  QuickGelu: chosen(1, { alpha: float(1.702) }, ({ alpha }) => (x) => x.mul(x.mul(alpha).sigmoid())),
};
