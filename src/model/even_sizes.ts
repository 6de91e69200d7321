// A model that runs none of the user's code treats all lengths alike, so jit may follow their trend.

import { Resizable } from "../jit/resizing.ts";
import type { AnyLayer } from "../nn/layer.ts";
import type { Tensors } from "../nn/symbolic.ts";
import { isRecord } from "../tensor/arguments.ts";
import { Network } from "./network.ts";
import { isBuiltIn } from "./verify/layers.ts";

const verdicts = new WeakMap<AnyLayer, boolean>();

function holdsCode(item: unknown): boolean {
  if (Array.isArray(item) || isRecord(item)) return Object.values(item).some(holdsCode);
  return typeof item === "function";
}

/** Whether the layer itself runs none of the user's code. */
export function isEven(layer: AnyLayer): boolean {
  // An ONNX graph may compute anything from a size.
  const verdict = verdicts.get(layer) ?? (isBuiltIn(layer) && layer.kind !== "onnx" && !holdsCode(layer.layerOptions) &&
    (!(layer instanceof Network) || Reflect.get(layer, "forward") === Reflect.get(Network.prototype, "forward")));
  verdicts.set(layer, verdict);
  return verdict;
}

/** What a jitted function of the network should return. `settings` are whatever else it runs, such as losses. */
export function forAnyLength<Result>(network: Network<Tensors>, settings: unknown, result: Result): Result {
  const isOpen = network.inputs.some(({ shape }) => shape.some((size) => size === null));
  const mayFollow = isOpen && !holdsCode(settings) && network.allLayers().keys().every(isEven);
  return mayFollow ? new Resizable(result) as Result : result;
}
