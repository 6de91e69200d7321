import type { Operators } from "../../graph/operator.ts";
import { attentions } from "./attention.ts";
import { blockWeights } from "./block_weights.ts";
import { fused } from "./fused.ts";
import { gelus } from "./gelu.ts";
import { groupedAttention } from "./grouped_attention.ts";
import { integerProducts } from "./integer_products.ts";
import { norms } from "./norm.ts";
import { qlinear } from "./qlinear.ts";
import { relativeBias } from "./relative_bias.ts";
import { rotary } from "./rotary.ts";

/** The operators of the com.microsoft domain, which onnxruntime's optimisers and quantisers write. */
export const microsoftOperators: Operators = {
  ...attentions,
  ...blockWeights,
  ...fused,
  ...gelus,
  ...groupedAttention,
  ...integerProducts,
  ...norms,
  ...qlinear,
  ...relativeBias,
  ...rotary,
};
