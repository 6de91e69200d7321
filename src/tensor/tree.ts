// Tensors nested in arrays, records, Maps and quantised weights.

import { checkDepth, isRecord } from "./arguments.ts";
import { Quantized } from "./quantized.ts";
import { Tensor } from "./tensor.ts";

/** A copy of the containers with each tensor replaced. A Map's keys go through `replaceKey`. */
export function mapTensors(
  tree: unknown,
  replace: (x: Tensor) => unknown,
  replaceKey: (x: Tensor) => unknown = (key) => key,
  [op, name]: readonly [string, string] = ["jit", "the result"],
): unknown {
  const visit = (item: unknown, depth: number): unknown => {
    if (item instanceof Tensor) return replace(item);
    if (item instanceof Quantized) {
      const blocks = replace(item.blocks);
      return blocks instanceof Tensor ? new Quantized(blocks, item.format, item.shape) : item;
    }
    checkDepth(op, name, depth);
    const inner = (value: unknown) => visit(value, depth + 1);
    if (Array.isArray(item)) return item.map(inner);
    if (item instanceof Map) {
      return new Map(Array.from(item, ([key, value]) => [key instanceof Tensor ? replaceKey(key) : key, inner(value)]));
    }
    return isRecord(item) ? Object.fromEntries(Object.entries(item).map(([key, value]) => [key, inner(value)])) : item;
  };
  return visit(tree, 0);
}

/** The tensors that `mapTensors` would replace, in its order. */
export function tensorsIn(op: string, name: string, tree: unknown): Tensor[] {
  const found: Tensor[] = [];
  mapTensors(tree, (x) => found.push(x), undefined, [op, name]);
  return found;
}

/** Every tensor that can be reached through containers and the fields of objects. */
export function reachableTensors(tree: unknown): Set<Tensor> {
  if (Array.isArray(tree) && tree.every((item) => item instanceof Tensor)) return new Set(tree);
  const found = new Set<Tensor>();
  const objects = new Set<unknown>([tree]);
  for (const item of objects) {
    if (item instanceof Tensor) found.add(item);
    else if (typeof item === "object" && item !== null && !ArrayBuffer.isView(item)) {
      const children = item instanceof Map ? [...item].flat() : item instanceof Set ? item : Object.values(item);
      for (const child of children) if (typeof child === "object") objects.add(child);
    }
  }
  return found;
}
