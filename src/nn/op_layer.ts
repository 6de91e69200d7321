// An op that is given symbolic tensors becomes a layer, whose options are the op's name and its other arguments. So a
// model file holds it as it holds any other layer, and needs no code of the user's to load it.

import { symbolic } from "../ops/call.ts";
import { persistent } from "../ops/create.ts";
import * as ops from "../ops/mod.ts";
import { invalidArgument } from "../tensor/arguments.ts";
import type { Dtype } from "../tensor/dtype.ts";
import type { Shape } from "../tensor/layout.ts";
import { Quantized } from "../tensor/quantized.ts";
import { checkTensor, Tensor } from "../tensor/tensor.ts";
import { mapTensors, tensorsIn } from "../tensor/tree.ts";
import { type AnyLayer, Layer, registeredLayers } from "./layer.ts";
import { decodeArguments, encodeArguments, mapItems, opNamed, type SavedOp } from "./saved_op.ts";
import { SymbolicTensor } from "./symbolic.ts";

interface OperandOptions {
  readonly shape: Shape;
  readonly dtype: Dtype;
  readonly isParameter: boolean;
}

/** Holds a real tensor among an op's arguments, so that it is moved and saved, and trained if it is a parameter. */
export class Operand extends Layer {
  readonly value: Tensor;

  /** Without a value, it has zeros for a file's to replace. */
  constructor(options: OperandOptions, given?: Tensor) {
    super("opOperand", options);
    const { shape, dtype, isParameter } = options, isFrozen = given?.isFrozen;
    this.value = given ?? persistent(() => ops.zeros(shape, { dtype }));
    this.value.requiresGrad = isParameter;
    this.adoptWeight("value", this.value);
    if (isFrozen) this.value.requiresGrad = false;
  }

  protected forward(): Tensor {
    return this.value;
  }
}

/** A parameter has one holder, so that its uses still share it when they are loaded. */
const holders = new WeakMap<Tensor, Operand>();

function operandFor(op: string, x: Tensor): Operand {
  const { shape, dtype, node } = checkTensor(op, x), isParameter = x.isParameter || x.isFrozen;
  if (node) throw invalidArgument(op, "a taped result cannot be part of a model; compute it in your own layer");
  if (!isParameter) return new Operand({ shape, dtype, isParameter }, persistent(() => x.detach()));
  if (!holders.has(x)) holders.set(x, new Operand({ shape, dtype, isParameter }, x));
  return holders.get(x) as Operand;
}

class OpLayer extends Layer<Tensor[], Tensor[]> {
  override readonly name: string;
  readonly operands: Operand[] = [];
  /** The op's last result, with a blank for each tensor. */
  #form: unknown;
  readonly #op: (...args: unknown[]) => unknown;

  constructor(options: SavedOp) {
    super("opCall", options);
    this.#op = opNamed(options.op);
    this.name = options.op.slice(options.op.lastIndexOf(".") + 1);
    mapItems(options.args, (item) => item instanceof Operand ? { to: this.operands.push(item) } : undefined);
    for (const operand of this.operands) operand.containers++;
  }

  override get isOp(): boolean {
    return true;
  }

  protected forward(inputs: Tensor[]): Tensor[] {
    const valueOf = (item: unknown) => item instanceof Operand ? { to: item.value.to(inputs[0].device) } : undefined;
    const result = this.#op(...decodeArguments((this.layerOptions as SavedOp).args, inputs, valueOf));
    this.#form = mapTensors(result, () => Tensor);
    return tensorsIn(this.name, "the result", result);
  }

  /** The op's result, in whatever lists and records it has, with these in place of its tensors. */
  resultWith(outputs: Tensor[]): unknown {
    return mapItems(this.#form, (item) => item === Tensor ? { to: outputs.shift() } : undefined);
  }

  override dispose(): void {
    if (this.isLive) { for (const operand of this.operands) operand.containers--; }
    super.dispose();
  }
}

registeredLayers.set("opOperand", (options: OperandOptions) => new Operand(options) as AnyLayer);
registeredLayers.set("opCall", (options: SavedOp) => new OpLayer(options) as AnyLayer);

symbolic.connect = (op, given) => {
  if (["assign", "to", "tensor", "param", "quantize"].includes(op)) {
    throw invalidArgument(op, "a symbolic tensor has neither values nor a device; give it a real one");
  }
  const inputs: SymbolicTensor[] = [];
  const args = encodeArguments(given, (item) => {
    if (item instanceof SymbolicTensor) return { to: { input: inputs.push(item) - 1 } };
    if (item instanceof Tensor) return { to: operandFor(op, item) };
    if (item instanceof Quantized) throw invalidArgument(op, "keep quantised weights in a field of your own layer");
  });
  const layer = new OpLayer({ op, args });
  return layer.resultWith(layer.apply(inputs));
};
