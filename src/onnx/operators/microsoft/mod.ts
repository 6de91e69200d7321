import type { Operators } from "../../graph/operator.ts";
import { gelus } from "./gelu.ts";
import { integerProducts } from "./integer_products.ts";
import { qlinear } from "./qlinear.ts";

/** The operators of the com.microsoft domain, which onnxruntime's optimisers and quantisers write. */
export const microsoftOperators: Operators = {
  ...gelus,
  ...integerProducts,
  ...qlinear,
};
