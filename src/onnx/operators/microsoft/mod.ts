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

/**
 * The domain has one version, and its operators gain optional inputs from release to release. One that is not known
 * here would be passed over, so a node that gives it is refused. QLinearConcat takes any number.
 */
export const inputCounts: Readonly<Record<string, number>> = {
  ...{ Attention: 7, QAttention: 9, MultiHeadAttention: 10, GroupQueryAttention: 17 },
  ...{ RotaryEmbedding: 4, RelativePositionBias: 3, MatMulNBits: 6, MatMulBnb4: 3, GatherBlockQuantized: 4 },
  ...{ FusedMatMul: 2, TransposeMatMul: 2, FusedGemm: 3, GemmFastGelu: 3, FusedConv: 4, NhwcConv: 3, BiasAdd: 3 },
  ...{ Gelu: 1, QuickGelu: 1, BiasGelu: 2, FastGelu: 2, BiasSplitGelu: 2, GroupNorm: 3, SkipGroupNorm: 5 },
  ...{ SkipLayerNormalization: 5, SkipSimplifiedLayerNormalization: 4 },
  ...{ EmbedLayerNormalization: 9, QEmbedLayerNormalization: 18 },
  ...{ QGemm: 9, DynamicQuantizeMatMul: 5, MatMulIntegerToFloat: 7, DynamicQuantizeLSTM: 12 },
  ...{ QuantizeLinear: 3, DequantizeLinear: 3, QLinearConv: 9, QLinearAdd: 8, QLinearMul: 8, QLinearWhere: 9 },
  ...{ QLinearSigmoid: 5, QLinearLeakyRelu: 5, QLinearSoftmax: 5, QLinearReduceMean: 5, QLinearConcat: Infinity },
  ...{ QLinearAveragePool: 5, QLinearGlobalAveragePool: 5, NhwcMaxPool: 1 },
};
