// Floats to blocks, and blocks to floats.

import { untaped } from "../autograd/tape.ts";
import { input, primitive } from "../graph/dispatch.ts";
import { blockSizes } from "../native/table.generated.ts";
import { checkArguments, checkChoice, checkOptions, shapeMismatch, shown } from "../tensor/arguments.ts";
import { defaultDtype, type Device } from "../tensor/device.ts";
import { type FloatDtype, floatDtypes } from "../tensor/dtype.ts";
import { sizeOf } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { checkLive, Quantized, type QuantizedFormat, quantizedFormats, shapeInBytes } from "../tensor/quantized.ts";
import { tidy } from "../tensor/scope.ts";
import { checkFloatTensor, type Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { to } from "./convert.ts";

/** Options of `Quantized.dequantize`. */
export interface DequantizeOptions {
  /** The default dtype unless given. */
  dtype?: FloatDtype;
}

/** The methods of {@linkcode Quantized} that compute. */
export interface QuantizedMethods {
  /** The weights on another device, or themselves if they are there. */
  to(device: Device): Quantized;
  /** The weights as a float tensor. */
  dequantize(options?: DequantizeOptions): Tensor;
}

/**
 * The nearest weights in a block format, on the same device. The last axis must be a whole number of blocks: of 256
 * for the `_k` formats and `iq4_xs`, and of 32 for the others. A block that holds a NaN, or a weight too large for its
 * format, reads back as not finite.
 *
 * @example
 * ```ts
 * const w = gb.quantize(gb.randn([64, 256]), "q8_0");
 * gb.linear(gb.randn([3, 256]), w); // shape [3, 64]
 * ```
 */
export function quantize(x: Tensor, format: QuantizedFormat): Quantized {
  return runOp("quantize", arguments, [x, format], (op) => {
    const { shape, device } = checkFloatTensor(op, input(op, x));
    const { weights } = blockSizes[checkChoice(op, "the format", format, quantizedFormats)];
    if ((shape.at(-1) ?? 1) % weights !== 0) {
      const other = weights > 32 ? `; "q8_0" and "q4_0" have blocks of 32` : "";
      throw shapeMismatch(op, `${format} needs a last axis that ${weights} divides, not shape ${shown(shape)}${other}`);
    }
    const onCpu = (): Tensor =>
      primitive(op, "quantize", [to(x, "cpu")], { format }, shapeInBytes(shape, format), "u8");
    return new Quantized(untaped(() => tidy(() => to(onCpu(), device))), format, shape);
  });
}

/** All the weights, or those entries of the first axis that the checked i32 `ids` name. */
export function dequantized(op: string, w: Quantized, dtype: FloatDtype, ids?: Tensor): Tensor {
  const { shape, format } = checkLive(op, w), blocks = input(op, w.blocks);
  const rows = ids ? shape[0] : sizeOf(shape.slice(0, -1));
  const attributes = { format, shape: { rows, columns: sizeOf(shape.slice(ids ? 1 : -1)) } };
  if (!ids) return primitive(op, "dequantize", [blocks], attributes, shape, dtype);
  return primitive(op, "dequantize", [blocks, ids], attributes, shape.toSpliced(0, 1, ...ids.shape), dtype);
}

Object.defineProperties(Quantized.prototype, {
  to: {
    value(this: Quantized, device: Device): Quantized {
      checkArguments("to", arguments, 1);
      const blocks = to(checkLive("to", this).blocks, device);
      return blocks === this.blocks ? this : new Quantized(blocks, this.format, this.shape);
    },
  },
  dequantize: {
    value(this: Quantized, options: DequantizeOptions = {}): Tensor {
      const op = "dequantize";
      checkArguments(op, arguments, 1);
      const { dtype = defaultDtype() } = checkOptions(op, options, ["dtype"]);
      const y = dequantized(op, this, checkChoice(op, "dtype", dtype, floatDtypes));
      modes.exporter?.saw(op, "dequantize", [this], y);
      return y;
    },
  },
});
