import { recordFused } from "../autograd/fused.ts";
import { isTaped, type Rule } from "../autograd/tape.ts";
import { commonDevice, dispatch, input } from "../graph/dispatch.ts";
import { operand, type Result } from "../graph/node.ts";
import { GabbroError } from "../native/error.ts";
import { limits } from "../native/table.generated.ts";
import { checkBoolean, checkNumber, checkOptions, shapeMismatch, shown } from "../tensor/arguments.ts";
import { isFloat, promote } from "../tensor/dtype.ts";
import { broadcast, canBroadcast, permuted, rowMajor, sameShape } from "../tensor/layout.ts";
import { checkUnmasked } from "../tensor/mask.ts";
import { tidy } from "../tensor/scope.ts";
import { checkFloatTensor, type Tensor } from "../tensor/tensor.ts";
import { tanh } from "./activations.ts";
import { add, div, equal, lessEqual, mul, where } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { arange } from "./create.ts";
import { matmul } from "./matmul.ts";
import { reduce, reductionOver } from "./reduction.ts";
import { broadcastTo, swapAxes, unsqueeze, withShape } from "./shape.ts";
import { softmax } from "./softmax.ts";
import { checkRank } from "./window.ts";

/** Options of {@linkcode attention}. */
export interface AttentionOptions {
  /** Hides later keys. The last query lines up with the last key, as a cache of keys needs. */
  causal?: boolean;
  /** Broadcasts to `[n, heads, queries, keys]`. A bool mask keeps where it is true; a float one is added to the scores. */
  mask?: Tensor;
  /** Multiplies the scores; one over the root of the width unless given. */
  scale?: number;
}

type Settings = AttentionOptions & { causal: boolean; scale: number };

const op = "attention";
/** The primitives write steps before heads, so that merging the heads afterwards costs no copy. */
const stepsFirst = [0, 2, 1, 3];

function resultLike({ shape, dtype }: Tensor): Result {
  return { layout: permuted(rowMajor(stepsFirst.map((axis) => shape[axis])), stepsFirst), dtype };
}

function fusedAttention(q: Tensor, k: Tensor, v: Tensor, { causal, mask, scale }: Settings): Tensor {
  // A float mask makes it save each row's largest score too.
  const rows = [mask && mask.dtype !== "bool" ? 2 : 1, ...q.shape.slice(0, 3)];
  const masks = mask ? [input(op, mask.dtype === "bool" ? mask : cast(mask, "f32"))] : [];
  // The primitive broadcasts it, because the scores may be more than a view can count.
  const maskOperands = () => masks.map((each) => operand(each, broadcast(each, [1, 1, 1, 1, ...each.shape].slice(-4))));
  const attributes = { scale, causal, window: 0, softcap: 0, dropout: 0, hasMask: !!mask, hasLengths: false };
  const node = { op, attributes, device: q.device };
  const [out, logSums] = dispatch({
    ...node,
    primitive: "attention",
    operands: [...[q, k, v].map((x) => operand(x)), ...maskOperands()],
    results: [resultLike(q), { layout: rowMajor(rows), dtype: "f32" }],
  });
  const rule: Rule = ([g]) => {
    const [outRows, gradientRows] = [out, g].map((x) => input(op, x)).map((x) => operand(x, permuted(x, stepsFirst)));
    const operands = [...[q, k, v].map((x) => operand(x)), outRows, operand(logSums), gradientRows, ...maskOperands()];
    return dispatch({ ...node, primitive: "attention_grad", operands, results: [q, k, v].map(resultLike) });
  };
  recordFused(op, [out], [q, k, v], [out, logSums, ...masks], rule, (inputs) => [
    composedAttention(...inputs as [Tensor, Tensor, Tensor], { causal, mask: masks.at(0), scale }),
  ]);
  return out;
}

/** The steps of the definition, in f32. With a `softcap`, the scores are squashed to below it before they are masked. */
export function attentionStages(
  q: Tensor,
  k: Tensor,
  v: Tensor,
  { causal, mask, scale, softcap }: Settings & { softcap?: number },
): Record<"scores" | "capped" | "masked" | "shares" | "output", Tensor> {
  const [batch, heads, queries] = q.shape, keys = k.shape[2], { device } = q;
  for (const x of [q, k, v]) checkUnmasked(op, x);
  const scores = mul(matmul(cast(q, "f32"), swapAxes(forEachHead(k, batch, heads), 2, 3)), scale);
  const capped = softcap ? mul(tanh(div(scores, softcap)), softcap) : scores;
  let masked = capped;
  if (mask) masked = mask.dtype === "bool" ? where(mask, masked, -Infinity) : add(masked, mask);
  if (causal) {
    const lastSeen = unsqueeze(arange(keys - queries, keys, { device }), 1);
    masked = where(lessEqual(arange(keys, { device }), lastSeen), masked, -Infinity);
  }
  const seesNothing = equal(reduce("max", masked, reductionOver(op, masked.shape, [3], true), "f32"), -Infinity);
  const shares = where(seesNothing, 0, softmax(where(seesNothing, 0, masked)));
  return { scores, capped, masked, shares, output: matmul(shares, forEachHead(v, batch, heads)) };
}

/** The definition, which stores its scores. It also serves where the primitive does not. */
export function composedAttention(q: Tensor, k: Tensor, v: Tensor, settings: Settings): Tensor {
  return cast(attentionStages(q, k, v, settings).output, q.dtype);
}

/** Keys or values for every batch entry and query head. */
function forEachHead(x: Tensor, batch: number, heads: number): Tensor {
  const [entries, own, steps, width] = x.shape;
  if (entries === batch && own === heads) return x;
  return withShape(op, broadcastTo(unsqueeze(x, 2), [batch, own, heads / own, steps, width]), [
    batch,
    heads,
    steps,
    width,
  ]);
}

/**
 * `softmax(scale * q k^T + mask) v` on tensors `[n, heads, steps, width]`, without storing the scores. Keys and values
 * may have fewer heads, each serving a group of query heads. A query whose keys are all masked gives zeros.
 *
 * @example
 * ```ts
 * const [q, k, v] = [0, 1, 2].map(() => gb.randn([2, 4, 16, 32]));
 * gb.attention(q, k, v, { causal: true });
 * ```
 */
export function attention(q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions = {}): Tensor {
  return runOp("attention", arguments, [q, k, v, options], () => {
    const [[batch, heads, queries, width], keyShape, valueShape] = Object.entries({ q, k, v }).map(([name, x]) => {
      return checkRank(op, name, checkFloatTensor(op, input(op, x, name), name), ["n", "heads", "steps", "width"]);
    });
    const [entries, keyHeads, keys, keyWidth] = keyShape;
    const fits = (entries === batch || entries === 1) && (keyHeads === heads || heads % keyHeads === 0) &&
      keyWidth === width;
    if (!fits || !sameShape(keyShape.slice(0, 3), valueShape.slice(0, 3))) {
      throw shapeMismatch(
        op,
        `q ${shown(q.shape)}, k ${shown(keyShape)} and v ${shown(valueShape)} do not fit together`,
      );
    }
    const { causal = false, mask, scale = 1 / Math.sqrt(width || 1) } = checkOptions(op, options, [
      "causal",
      "mask",
      "scale",
    ]);
    if (mask !== undefined) checkMask(mask, [batch, heads, queries, keys]);
    commonDevice(op, [q, k, v, mask]);
    const settings = { causal: checkBoolean(op, "causal", causal), mask, scale: checkNumber(op, "scale", scale) };
    const dtype = promote(q.dtype, promote(k.dtype, v.dtype));
    const canFuse = width === valueShape[3] && width <= limits.attention_width / 2 && q.size * k.size > 0 &&
      !isTaped([mask]);
    return tidy(() => {
      const [sharedK, sharedV] = [k, v].map((x) => forEachHead(cast(x, dtype), batch, heads));
      return (canFuse ? fusedAttention : composedAttention)(cast(q, dtype), sharedK, sharedV, settings);
    });
  });
}

function checkMask(mask: Tensor, scores: readonly number[]): void {
  if (input(op, mask, "the mask").dtype !== "bool" && !isFloat(mask.dtype)) {
    throw new GabbroError(
      "dtype_mismatch",
      `${op}: the mask must be bool or float, not ${mask.dtype}; cast 0s and 1s to "bool"`,
    );
  }
  if (!canBroadcast(mask.shape, scores)) {
    throw shapeMismatch(op, `the mask ${shown(mask.shape)} does not broadcast to ${shown(scores)}`);
  }
}
