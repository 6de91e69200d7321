// Weights of 2, 4 or 8 bits, with a scale for each block.

import { sliceAxis } from "../../../ops/axes.ts";
import { blockProduct, suitsBlockProduct } from "../../../ops/block_product.ts";
import * as ops from "../../../ops/mod.ts";
import { type Packed, takeBlocked, unpacked } from "../../../ops/packed_integers.ts";
import { shown } from "../../../tensor/arguments.ts";
import { isFloat } from "../../../tensor/dtype.ts";
import type { Shape } from "../../../tensor/layout.ts";
import { modes } from "../../../tensor/modes.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { flag, ignored, int, oneOf } from "../../graph/attributes.ts";
import { type AttributesOf, type Call, operator, type Operators } from "../../graph/operator.ts";
import { plusAny } from "../linear.ts";
import { checkBlocks, integersAt, packedAt, packing } from "../quantized.ts";

const bits = oneOf(4, 2, 8);
const sizes = { K: int(), N: int(), block_size: int() };
const productAttributes = { ...sizes, bits, accuracy_level: ignored, weight_prepacked: oneOf(0) };

/** Zero points of this shape, where each row starts a byte of its own. */
function zerosAt(call: Call, input: number, bits: number, shape: Shape): Tensor {
  const last = shape.length - 1, perByte = 8 / bits;
  const padded = shape.with(last, Math.ceil(shape[last] / perByte) * perByte);
  return sliceAxis(unpacked(packedAt(call, input, bits, padded)), last, 0, shape[last]);
}

function checkRows(call: Call, { K, N, block_size }: AttributesOf<typeof sizes>): Tensor {
  if (Math.min(K, N, block_size) < 1) call.fail("K, N and block_size must be positive");
  const x = call.input(0);
  return x.shape.at(-1) === K ? x : call.fail(`its input is ${shown(x.shape)}, but K is ${K}`);
}

function matMulNBits(call: Call, given: AttributesOf<typeof productAttributes>): Tensor {
  const x = checkRows(call, given), { K, N, bits, block_size: blockSize } = given;
  const perBlock = [N, Math.ceil(K / blockSize)], scale = call.input(2).reshape(perBlock);
  if (call.value(1).dtype !== "u8") call.fail(`its weights are ${call.value(1).dtype}, not u8`);
  const values = sliceAxis(unpacked(packedAt(call, 1, bits, [N, perBlock[1] * blockSize])), 1, 0, K);
  const zeros = () => isFloat(call.value(3).dtype) ? call.input(3).reshape(perBlock) : zerosAt(call, 3, bits, perBlock);
  const zero = call.has(3) ? zeros() : 2 ** (bits - 1);
  const finished = (y: Tensor) => plusAny(y, call.optional(5)).cast(x.dtype);
  // An exported file keeps the packed bytes, and has nodes that make floats of them.
  if (!call.has(4) && suitsBlockProduct(blockSize) && !modes.exporter) {
    return finished(blockProduct(x, { values, bits, scale, zero, blockSize }));
  }
  // `g_idx` names the block of each column.
  const blocks = call.optional(4) ?? ops.floorDiv(ops.arange(K, { device: call.device }), blockSize);
  const forColumns = (each: Tensor) => each.detach().cast("f32").take(sliceAxis(blocks, 0, 0, K), 1);
  const weights = values.cast("f32").sub(typeof zero === "number" ? zero : forColumns(zero)).mul(forColumns(scale));
  return finished(ops.linear(x.cast("f32"), weights));
}

const gatherAttributes = { gather_axis: int(0), quantize_axis: int(1), block_size: int(128), bits, ...packing };

function gatherBlockQuantized(call: Call, given: AttributesOf<typeof gatherAttributes>): Tensor {
  const scale = call.input(2), { shape: stored, dtype } = call.value(0), { block_size: blockSize, bits } = given;
  const own = integersAt(call, 0, given), isNarrow = own.bits < 8;
  // Plain bytes hold several integers along their last axis, and have the middle as their usual zero point.
  const integers: Packed = isNarrow ? own : { ...own, bits, shape: stored.with(-1, Number(stored.at(-1)) * 8 / bits) };
  const { shape } = integers,
    [axis, blocked] = [given.gather_axis, given.quantize_axis].map((each) => {
      return call.axis(each, shape.length);
    });
  checkBlocks(call, scale.shape, shape, blocked, blockSize);
  const middle = ops.full([], isNarrow || dtype === "i8" ? 0 : 2 ** (bits - 1), { dtype: "i32", device: call.device });
  const zeros = () =>
    isNarrow ? unpacked(packedAt(call, 3, own.bits, scale.shape)) : zerosAt(call, 3, bits, scale.shape);
  const table = { integers, scale, zero: call.has(3) ? zeros() : middle, blockSize };

  // Unlike Gather, it gives zeros for an index that is out of range.
  const indices = call.input(1), places = ops.where(indices.less(0), indices.add(shape[axis]), indices);
  const inside = places.clamp(0, shape[axis] - 1), y = takeBlocked(table, inside, axis);
  const isInside = inside.equal(places).reshape([...indices.shape, ...Array(shape.length - axis - 1).fill(1)]);
  return ops.where(isInside, y, 0).cast(scale.dtype);
}

/** What the sixteen codes of bitsandbytes stand for: 4-bit floats, or quantiles of the normal distribution. */
const levels = [
  [1, -1].flatMap((sign) => [0, 1 / 16, 8, 12, 4, 6, 2, 3].map((level) => sign * level / 12)),
  [
    ...[-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0],
    ...[0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1],
  ],
];

const bnbAttributes = { ...sizes, quant_type: oneOf(0, 1), transB: flag(true), training_mode: ignored };

/** No block format has its levels, so the weights become floats. Blocks run on across the rows. */
function matMulBnb4(call: Call, given: AttributesOf<typeof bnbAttributes>): Tensor {
  const { K, N, block_size: blockSize, transB } = given, { device } = call;
  const x = checkRows(call, transB ? given : { ...given, K: N }), pairs = Math.ceil(K * N / 2);
  // The first of a pair is in the high bits.
  const codes = unpacked(packedAt(call, 1, 4, [pairs, 2])).flip(1).flatten().cast("i32");
  const scales = ops.repeat(call.input(2).flatten(), Math.min(blockSize, N * K), 0);
  const [own, scale] = [codes, scales].map((each) => sliceAxis(each, 0, 0, N * K).reshape([N, K]));
  const weights = ops.tensor(levels[given.quant_type], { dtype: "f32", device }).take(own).mul(scale.detach());
  return x.matmul(transB ? weights.transpose() : weights).cast(x.dtype);
}

export const blockWeights: Operators = {
  MatMulNBits: operator(productAttributes, matMulNBits, { isLayer: true, batched: [0], settings: [2, 3] }),
  MatMulBnb4: operator(bnbAttributes, matMulBnb4, { isLayer: true, batched: [0], settings: [2] }),
  GatherBlockQuantized: operator(gatherAttributes, gatherBlockQuantized, { isLayer: true, settings: [2] }),
};
