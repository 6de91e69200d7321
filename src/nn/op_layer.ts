// An op that is given symbolic tensors becomes a layer, whose options are the op's name and its other arguments. So a
// model file holds it as it holds any other layer, and needs no code of the user's to load it.

import { symbolic } from "../ops/call.ts";
import { persistent } from "../ops/create.ts";
import * as ops from "../ops/mod.ts";
import { checkDepth, invalidArgument, isRecord, shown } from "../tensor/arguments.ts";
import type { Dtype } from "../tensor/dtype.ts";
import type { Shape } from "../tensor/layout.ts";
import { Quantized } from "../tensor/quantized.ts";
import { checkTensor, Tensor } from "../tensor/tensor.ts";
import { mapTensors, tensorsIn } from "../tensor/tree.ts";
import { type AnyLayer, Layer, registeredLayers } from "./layer.ts";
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

interface OpOptions {
  /** As it is reached from `gb`, such as `"add"` or `"fft.rfft"`. */
  readonly op: string;
  /** A tensor is `{ input }`, its position among the inputs, or an `Operand`. JSON has no undefined: that is `{ omitted }`. */
  readonly args: readonly unknown[];
}

function opNamed(path: string): (...args: unknown[]) => unknown {
  const found = path.split(".").reduce<unknown>(
    (owner, name) => Object.hasOwn(Object(owner), name) && Reflect.get(Object(owner), name),
    ops,
  );
  if (typeof found === "function") return found as (...args: unknown[]) => unknown;
  throw invalidArgument("an op's layer", `there is no op ${shown(path)}`);
}

/** A copy of the lists and records in `value`, in which `replace` has had its say on each item. */
function mapArguments(value: unknown, replace: (item: unknown) => { to: unknown } | undefined, depth = 0): unknown {
  checkDepth("an op's layer", "an argument", depth);
  const replaced = replace(value), inner = (item: unknown) => mapArguments(item, replace, depth + 1);
  if (replaced) return replaced.to;
  if (Array.isArray(value)) return Array.from(value, inner);
  return isRecord(value) ? Object.fromEntries(Object.entries(value).map(([key, item]) => [key, inner(item)])) : value;
}

class OpLayer extends Layer<Tensor[], Tensor[]> {
  override readonly name: string;
  readonly operands: Operand[] = [];
  /** The op's last result, with a blank for each tensor. */
  #form: unknown;
  readonly #op: (...args: unknown[]) => unknown;

  constructor(options: OpOptions) {
    super("opCall", options);
    this.#op = opNamed(options.op);
    this.name = options.op.slice(options.op.lastIndexOf(".") + 1);
    mapArguments(options.args, (item) => item instanceof Operand ? { to: this.operands.push(item) } : undefined);
    for (const operand of this.operands) operand.containers++;
  }

  override get isOp(): boolean {
    return true;
  }

  protected forward(inputs: Tensor[]): Tensor[] {
    const args = mapArguments((this.layerOptions as OpOptions).args, (item) => {
      if (item instanceof Operand) return { to: item.value.to(inputs[0].device) };
      if (isRecord(item) && ("input" in item || "omitted" in item)) return { to: inputs[item.input as number] };
    });
    const result = this.#op(...args as unknown[]);
    this.#form = mapTensors(result, () => Tensor);
    return tensorsIn(this.name, "the result", result);
  }

  /** The op's result, in whatever lists and records it has, with these in place of its tensors. */
  resultWith(outputs: Tensor[]): unknown {
    return mapArguments(this.#form, (item) => item === Tensor ? { to: outputs.shift() } : undefined);
  }

  override dispose(): void {
    if (this.isLive) { for (const operand of this.operands) operand.containers--; }
    super.dispose();
  }
}

registeredLayers.set("opOperand", (options: OperandOptions) => new Operand(options) as AnyLayer);
registeredLayers.set("opCall", (options: OpOptions) => new OpLayer(options) as AnyLayer);

symbolic.connect = (op, given) => {
  if (["assign", "to", "tensor", "param", "quantize"].includes(op)) {
    throw invalidArgument(op, "a symbolic tensor has neither values nor a device; give it a real one");
  }
  const inputs: SymbolicTensor[] = [];
  const args = mapArguments(given, (item) => {
    if (item instanceof SymbolicTensor) return { to: { input: inputs.push(item) - 1 } };
    if (item instanceof Tensor) return { to: operandFor(op, item) };
    if (item instanceof Quantized) throw invalidArgument(op, "keep quantised weights in a field of your own layer");
    if (ArrayBuffer.isView(item)) return { to: Array.from(item as Float32Array, Number) };
    if (item === undefined) return { to: { omitted: true } };
  });
  const layer = new OpLayer({ op, args: args as unknown[] });
  return layer.resultWith(layer.apply(inputs));
};

// A method passes `this` to its op, so those of a tensor serve as they are.
for (const name of Object.getOwnPropertyNames(Tensor.prototype)) {
  const method = Object.getOwnPropertyDescriptor(Tensor.prototype, name) as PropertyDescriptor;
  if (Object.hasOwn(ops, name) || ["data", "read", "toArray", "item", "assign"].includes(name)) {
    Object.defineProperty(SymbolicTensor.prototype, name, method);
  }
}
