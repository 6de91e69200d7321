import { recordFused } from "../autograd/fused.ts";
import { isTaped, type Rule } from "../autograd/tape.ts";
import { commonDevice, dispatch, input, map } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { operand, type Result } from "../graph/node.ts";
import { GabbroError } from "../native/error.ts";
import { limits } from "../native/table.generated.ts";
import {
  checkBoolean,
  checkInteger,
  checkNumber,
  checkOptions,
  invalidArgument,
  shapeMismatch,
  shown,
} from "../tensor/arguments.ts";
import { type Dtype, isFloat, promote } from "../tensor/dtype.ts";
import { broadcast, canBroadcast, permuted, rowMajor, sameShape, type Shape } from "../tensor/layout.ts";
import { tidy } from "../tensor/scope.ts";
import { checkFloatTensor, Tensor } from "../tensor/tensor.ts";
import { composedAttention, fromStarts, type Settings } from "./attention_definition.ts";
import { runOp } from "./call.ts";
import { cast, to } from "./convert.ts";
import { indexTensor, type Indices } from "./indexing.ts";
import { querySeeds } from "./random.ts";
import { broadcastTo } from "./shape.ts";
import { checkRank } from "./window.ts";

/** Options of {@linkcode attention}. */
export interface AttentionOptions {
  /** Hides later keys. The last query lines up with the last key, as a cache of keys needs. */
  causal?: boolean;
  /** Broadcasts to `[n, heads, queries, keys]`. Bools keep where they are true; floats are added to the scores. */
  mask?: Tensor;
  /** Multiplies the scores; one over the root of the width unless given. */
  scale?: number;
  /**
   * Integers `[n]`. Row `i` is as if it had only its first `lengths[i]` keys, whatever the rest hold, and costs only
   * those. Under `jit`, pass lengths that change as a tensor.
   */
  lengths?: Indices;
  /**
   * Integers `[n]`, with `lengths`. Row `i` has the keys from `starts[i]` on, so that rows can lie end to end in one
   * cache `[1, heads, steps, width]`. A mask counts keys from each row's start.
   */
  starts?: Indices;
  /** With 4, a query sees its own position and the three before. With `causal: false` it also sees the three after. */
  window?: number;
  /** Squashes each scaled score to `softcap * tanh(score / softcap)`, before the mask. 0 leaves them alone. */
  softcap?: number;
  /** The share of weights to zero at random, after the softmax, scaling up the rest. It applies in any mode. */
  dropout?: number;
}

const op = "attention";
const optionNames = ["causal", "mask", "scale", "lengths", "starts", "window", "softcap", "dropout"] as const;
/** The primitives write steps before heads, so that merging the heads afterwards costs no copy. */
const stepsFirst = [0, 2, 1, 3];

function result(shape: Shape, dtype: Dtype): Result {
  return { layout: permuted(rowMajor(stepsFirst.map((axis) => shape[axis])), stepsFirst), dtype };
}

function fusedAttention(q: Tensor, k: Tensor, v: Tensor, settings: Settings): Tensor {
  const { causal, scale, window = 0, softcap = 0, dropout = 0, lengths, starts, seeds } = settings;
  const mask = settings.mask && input(op, settings.mask.dtype === "bool" ? settings.mask : cast(settings.mask, "f32"));
  // A float mask makes it save each row's largest score too.
  const rows = [mask?.dtype === "f32" ? 2 : 1, ...q.shape.slice(0, 3)];
  const options = [mask, lengths, seeds, starts].filter((x) => x !== undefined);
  // The primitive broadcasts the mask, because the scores may be more than a view can count.
  const optionOperands = () =>
    options.map((x) => operand(x, x === mask ? broadcast(x, [1, 1, 1, 1, ...x.shape].slice(-4)) : x));
  const has = { hasMask: !!mask, hasLengths: !!lengths, hasStarts: !!starts };
  const attributes = { scale, causal, window, softcap, dropout, ...has };
  const node = { op, attributes, device: q.device };
  const [out, logSums] = dispatch({
    ...node,
    primitive: "attention",
    operands: [...[q, k, v].map((x) => operand(x)), ...optionOperands()],
    results: [result(q.shape.with(3, v.shape[3]), q.dtype), { layout: rowMajor(rows), dtype: "f32" }],
  });
  const rule: Rule = ([g]) => {
    const [outRows, gradientRows] = [out, g].map((x) => input(op, x)).map((x) => operand(x, permuted(x, stepsFirst)));
    return dispatch({
      ...node,
      primitive: "attention_grad",
      operands: [...[q, k, v].map((x) => operand(x)), outRows, operand(logSums), gradientRows, ...optionOperands()],
      results: [q, k, v].map(({ shape, dtype }) => result(shape, dtype)),
    });
  };
  recordFused(op, [out], [q, k, v], [out, logSums, ...options], rule, (inputs) => [
    composedAttention(...inputs as [Tensor, Tensor, Tensor], { ...settings, mask }),
  ]);
  return out;
}

/**
 * `softmax(scale * q k^T + mask) v` on tensors `[n, heads, steps, width]`, without storing the scores. Keys and values
 * may have fewer heads, each serving a group of query heads, and one batch entry that all share. Values may have a
 * width of their own. A query whose keys are all masked gives zeros.
 *
 * @example
 * ```ts
 * const [q, k, v] = [0, 1, 2].map(() => gb.randn([2, 4, 16, 32]));
 * gb.attention(q, k, v, { causal: true });
 * gb.attention(gb.randn([2, 8, 1, 32]), k, v, { lengths: [5, 11], window: 4 }); // one new step for each row of a cache
 * ```
 */
export function attention(q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions = {}): Tensor {
  return runOp("attention", arguments, [q, k, v, options], () =>
    tidy(() => {
      const settings = settingsFor(q, k, v, options);
      const dtype = promote(q.dtype, promote(k.dtype, v.dtype));
      // A 16-bit cache is read as it is, since a cast would cost its whole capacity.
      let [keys, values] = [k, v].map((x) => k.dtype === v.dtype && dtype === "f32" ? x : cast(x, dtype));
      const queries = cast(q, dtype), batch = q.shape[0];
      const canFuse = Math.max(k.shape[3], v.shape[3]) <= limits.attention_width && q.size * k.size * v.size > 0 &&
        !isTaped([settings.mask]);
      const { starts, ...others } = settings;
      // Rows may overlap, so the gradient of their keys is a gather's.
      if (starts && canFuse && !isTaped([q, k, v])) return fusedAttention(queries, keys, values, settings);
      if (starts) [keys, values] = [keys, values].map((x) => fromStarts(x, starts));
      if (!canFuse) return composedAttention(queries, keys, values, others);
      const forEachEntry = (x: Tensor) => x.shape[0] === batch ? x : broadcastTo(x, x.shape.with(0, batch));
      return fusedAttention(queries, forEachEntry(keys), forEachEntry(values), others);
    }));
}

function settingsFor(q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions): Settings {
  const [[batch, heads, queries, width], keyShape, valueShape] = Object.entries({ q, k, v }).map(([name, x]) => {
    return checkRank(op, name, checkFloatTensor(op, input(op, x, name), name), ["n", "heads", "steps", "width"]);
  });
  const [entries, keyHeads, keys, keyWidth] = keyShape;
  const fits = (entries === batch || entries === 1) && (keyHeads === heads || heads % keyHeads === 0) &&
    keyWidth === width;
  if (!fits || !sameShape(keyShape.slice(0, 3), valueShape.slice(0, 3))) {
    throw shapeMismatch(op, `q ${shown(q.shape)}, k ${shown(keyShape)} and v ${shown(valueShape)} do not fit together`);
  }
  const { mask, lengths, starts, window, scale = 1 / Math.sqrt(width || 1) } = checkOptions(op, options, optionNames);
  const { causal = window !== undefined, softcap = 0, dropout = 0 } = options;
  if (mask !== undefined) checkMask(mask, [batch, heads, queries, keys]);
  const device = commonDevice(op, [q, k, v, mask]);
  const isWindowed = window !== undefined && checkInteger(op, "window", window, 1) < Math.max(queries, keys);
  // The kernels take f32, and would divide by a cap that is subnormal or multiply by one that is infinite.
  if (softcap !== 0) checkNumber(op, "softcap", softcap, 1e-30, 1e30);
  const rate = Math.fround(checkNumber(op, "dropout", dropout, 0, 1));
  const counts = lengths === undefined ? undefined : checkedLengths(lengths, batch, keys, device);
  return {
    causal: checkBoolean(op, "causal", causal),
    scale: checkNumber(op, "scale", scale),
    window: isWindowed ? window : 0,
    softcap,
    dropout: rate,
    mask,
    lengths: counts,
    starts: starts === undefined ? undefined : checkedStarts(starts, counts, keys),
    seeds: rate > 0 ? querySeeds(op, [batch, heads, queries], device) : undefined,
  };
}

function oneForEachRow(name: string, indices: Indices, batch: number, device: string): Tensor {
  const given = to(indexTensor(op, indices, { device }), device);
  if (sameShape(given.shape, [batch])) return given;
  throw shapeMismatch(op, `${name} has shape ${shown(given.shape)}, not ${shown([batch])}, one for each row`);
}

/** A new i32 tensor, checked on the device, where an error names the last key that a row needs. */
function checkedStarts(starts: Indices, lengths: Tensor | undefined, keys: number): Tensor {
  if (!lengths) throw invalidArgument(op, "starts needs lengths too, to say where each row's keys end");
  const check = new Formula((start, length) => {
    const last = length.eq(0).select(0, start.lt(0).select(start, start.add(length).sub(1)));
    return length.eq(0).select(0, last.bound(keys || 1).sub(length).add(1));
  });
  return map(op, check, [oneForEachRow("starts", starts, lengths.size, lengths.device), lengths], "i32");
}

/** A new i32 tensor. A tensor is checked on the device, where an error names the last key that a length needs. */
function checkedLengths(lengths: Indices, batch: number, keys: number, device: string): Tensor {
  const given = oneForEachRow("lengths", lengths, batch, device);
  if (lengths instanceof Tensor) {
    const check = new Formula((n) => keys === 0 ? n.bound(1) : n.sub(n.gt(0)).bound(keys).add(n.gt(0)));
    return map(op, check, [given], "i32");
  }
  const wrong = Array.from(lengths as ArrayLike<number>).find((length) => length < 0 || length > keys);
  if (wrong === undefined) return given;
  throw new GabbroError("index_out_of_range", `${op}: a length of ${wrong} does not fit ${keys} keys`);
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
