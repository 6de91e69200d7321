// Quantised blocks to floats, on the tensor's own device. Each type says where in a block the bits of each number lie;
// those places become small tables, and the arithmetic fuses into a few kernels.

import { asOneGraph, map } from "../../graph/dispatch.ts";
import { Formula } from "../../graph/formula.ts";
import { cast, take, tensor } from "../../ops/mod.ts";
import type { Dtype } from "../../tensor/dtype.ts";
import { withMode } from "../../tensor/modes.ts";
import { tidy } from "../../tensor/scope.ts";
import type { Tensor } from "../../tensor/tensor.ts";

/** For a number of a block, its byte and the lowest of its bits there. */
type Place = (index: number) => readonly [byte: number, bit: number];

const masked = new Formula((byte, mask, factor) => byte.and(mask).mul(factor));
const signed = new Formula((byte) => byte.xor(128).sub(128));
const fromHalf = new Formula((low, high) => {
  const bits = high.and(127).mul(256).add(low);
  // The exponent's bias goes from 15 to 127, and all ones stay all ones.
  const normal = bits.mul(2 ** 13).add(bits.ge(0x7c00).select(224 << 23, 112 << 23)).bits();
  const magnitude = bits.lt(0x400).select(bits.mul(2 ** -24), normal);
  return high.ge(128).select(magnitude.neg(), magnitude);
});

/** Each method gives f32 with a row for each block. */
class Blocks {
  constructor(readonly bytes: Tensor) {}

  #range(first: number, count: number): Tensor {
    return this.bytes.slice([0, first], [null, first + count]);
  }

  half(at: number): Tensor {
    return map("tensor", fromHalf, [this.#range(at, 1), this.#range(at + 1, 1)], "f32");
  }

  signedBytes(at: number, count: number): Tensor {
    return map("tensor", signed, [this.#range(at, count)], "f32");
  }

  /** `count` unsigned numbers of `width` bits. */
  field(count: number, width: number, place: Place): Tensor {
    const places = Array.from({ length: count }, (_, index) => place(index));
    const table = (dtype: Dtype, entry: (byte: number, bit: number) => number) =>
      withMode(
        "trace",
        undefined,
        () => tensor(places.map((each) => entry(...each)), { dtype, device: this.bytes.device }),
      );
    const masks = table("i32", (_, bit) => (2 ** width - 1) << bit), factors = table("f32", (_, bit) => 2 ** -bit);
    return map("tensor", masked, [take(this.bytes, table("i32", (byte) => byte), 1), masks, factors], "f32");
  }

  /** Numbers packed from byte `at` on: each `run` bytes hold `run` numbers in their lowest bits, and so on upwards. */
  packed(at: number, count: number, width: number, run: number): Tensor {
    const layers = 8 / width;
    return this.field(count, width, (i) => [
      at + Math.floor(i / (run * layers)) * run + i % run,
      Math.floor(i / run) % layers * width,
    ]);
  }
}

/** Each group of consecutive values times its scale, less its minimum. */
function inGroups(values: Tensor, scales: Tensor, minimums?: Tensor): Tensor {
  const [blocks, groups] = scales.shape;
  const scaled = values.reshape([blocks, groups, values.shape[1] / groups]).mul(scales.unsqueeze(2));
  return minimums ? scaled.sub(minimums.unsqueeze(2)) : scaled;
}

const fiveBits = (b: Blocks, at: number) => b.packed(at + 4, 32, 4, 16).add(b.packed(at, 32, 1, 1).mul(16));

/** Q4_K and Q5_K have eight scales and eight minimums of 6 bits in bytes 4 to 15. */
function withSixBitScales(b: Blocks, values: Tensor): Tensor {
  const sixBits = (low: Place, high: Place) => b.field(8, 4, low).add(b.field(8, 2, high).mul(16));
  const scales = sixBits((j) => [j < 4 ? j + 4 : j + 8, 0], (j) => j < 4 ? [j + 4, 4] : [j, 6]);
  const minimums = sixBits((j) => [j + 8, j < 4 ? 0 : 4], (j) => j < 4 ? [j + 8, 4] : [j + 4, 6]);
  return inGroups(values, b.half(0).mul(scales), b.half(2).mul(minimums));
}

const decoders: Record<string, (blocks: Blocks) => Tensor> = {
  Q4_0: (b) => b.packed(2, 32, 4, 16).sub(8).mul(b.half(0)),
  Q4_1: (b) => b.packed(4, 32, 4, 16).mul(b.half(0)).add(b.half(2)),
  Q5_0: (b) => fiveBits(b, 2).sub(16).mul(b.half(0)),
  Q5_1: (b) => fiveBits(b, 4).mul(b.half(0)).add(b.half(2)),
  Q8_0: (b) => b.signedBytes(2, 32).mul(b.half(0)),
  Q2_K: (b) => {
    const [scales, minimums] = [0, 4].map((bit) => b.field(16, 4, (j) => [j, bit]));
    return inGroups(b.packed(16, 256, 2, 32), b.half(80).mul(scales), b.half(82).mul(minimums));
  },
  Q3_K: (b) => {
    const scales = b.packed(96, 16, 4, 8).add(b.packed(104, 16, 2, 4).mul(16)).sub(32);
    return inGroups(b.packed(32, 256, 2, 32).add(b.packed(0, 256, 1, 32).mul(4)).sub(4), b.half(108).mul(scales));
  },
  Q4_K: (b) => withSixBitScales(b, b.packed(16, 256, 4, 32)),
  Q5_K: (b) => withSixBitScales(b, b.packed(48, 256, 4, 32).add(b.packed(16, 256, 1, 32).mul(16))),
  Q6_K: (b) => {
    const values = b.packed(0, 256, 4, 64).add(b.packed(128, 256, 2, 32).mul(16)).sub(32);
    return inGroups(values, b.half(208).mul(b.signedBytes(192, 16)));
  },
};

export const quantizedTypes: readonly string[] = Object.keys(decoders);

/** `bytes` is u8, with a row for each block. The result has the blocks' elements in order. */
export function dequantize(type: string, bytes: Tensor, dtype: Dtype): Tensor {
  return tidy(() => asOneGraph("tensor", () => [cast(decoders[type](new Blocks(bytes)), dtype)])[0]);
}
