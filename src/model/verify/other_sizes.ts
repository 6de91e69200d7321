// JavaScript may branch on the length of a sequence or the size of a batch, which a trace of one shape cannot show.

import type { AnyLayer } from "../../nn/layer.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { sizeOf } from "../../tensor/layout.ts";
import { firstThatWorks } from "../rehearsal.ts";
import { type Computation, layerCall, type LayerUse, traceCall } from "./computation.ts";
import { isSameOutline, type Outline, outlineOf } from "./outline.ts";

export interface OutlineAtLength extends Outline {
  readonly length: number;
}

const shortLength = 2, longLength = 512;
const largestThreshold = 8192;
/** Stand-ins take memory. */
const mostElements = 2 ** 24;

/** What `inspect` makes of the layer's computation with this size along an axis. Undefined if the layer refuses it. */
function inspectAt<Result>(
  layer: AnyLayer,
  use: LayerUse,
  axis: number,
  size: number,
  inspect: (computation: Computation) => Result,
): Result | undefined {
  const usual = use.inputs[0].shape[axis];
  const inputs = use.inputs.map((x) => x.shape[axis] === usual ? { ...x, shape: x.shape.with(axis, size) } : x);
  if (inputs.some(({ shape }) => sizeOf(shape) > mostElements)) return undefined;
  return firstThatWorks([{ ...use, inputs }], (resized) => {
    using computation = traceCall(layerCall(layer, resized));
    return inspect(computation);
  });
}

function outlineAt(layer: AnyLayer, use: LayerUse, axis: number, size: number): Outline | undefined {
  return inspectAt(layer, use, axis, size, outlineOf);
}

/** A layer that has nodes for each step would take a second to trace at a great length. */
function unrollsSteps(layer: AnyLayer, use: LayerUse): boolean {
  const [fewer, more] = [8, 16].map((length) => inspectAt(layer, use, 1, length, ({ graph }) => graph.nodes.length));
  return fewer !== undefined && more !== undefined && more - fewer >= 8;
}

export function outlinesAtOtherLengths(layer: AnyLayer, use: LayerUse): OutlineAtLength[] | undefined {
  const { shape, dtype } = use.inputs[0];
  if (use.training || use.masked || shape.length !== (isFloat(dtype) ? 3 : 2)) return undefined;
  return (unrollsSteps(layer, use) ? [shortLength] : [shortLength, longLength]).flatMap((length) => {
    const outline = outlineAt(layer, use, 1, length);
    return outline ? [{ length, ...outline }] : [];
  });
}

/** Code that has been rewritten passes, since there are no samples here to tell a harmless change. */
export function matchesAtOtherLengths(
  layer: AnyLayer,
  saved: LayerUse & Outline,
  outlines: readonly OutlineAtLength[],
): boolean {
  return outlines.every((each) => isSameOutline(each, outlineAt(layer, saved, 1, each.length))) ||
    outlineAt(layer, saved, 1, saved.inputs[0].shape[1])?.structure !== saved.structure;
}

/** Those of these fields that `run` reads and leaves alone, as it does a setting, but not a counter or an id. */
export function settingsAmong(layer: AnyLayer, keys: readonly string[], run: () => void): Set<string> {
  const read = new Set<string>(), written = new Set<string>();
  const fields = Object.entries(Object.getOwnPropertyDescriptors(layer))
    .filter(([key, field]) => keys.includes(key) && field.configurable && field.writable) as [
      string,
      PropertyDescriptor,
    ][];
  for (const [key, field] of fields) {
    Object.defineProperty(layer, key, {
      // A layer lists its fields to find its weights, which is no use of them.
      enumerable: false,
      get(): unknown {
        read.add(key);
        return field.value;
      },
      set(value: unknown): void {
        written.add(key);
        field.value = value;
      },
    });
  }
  try {
    run();
  } finally {
    for (const [key, field] of fields) Object.defineProperty(layer, key, field);
  }
  return new Set([...read].filter((key) => !written.has(key)));
}

/** Whether a field that held another whole number is a threshold for some size, as a longest length is. */
export function mattersAtSomeSize(layer: AnyLayer, use: LayerUse, key: string, was: number): boolean {
  const now: unknown = Reflect.get(layer, key), least = Math.min(was, Number(now ?? Infinity));
  if (!Number.isInteger(least) || least < 1 || least > largestThreshold) return false;
  const outlineWith = (value: unknown, axis: number, size: number) => {
    Reflect.set(layer, key, value);
    const outline = outlineAt(layer, use, axis, size);
    Reflect.set(layer, key, now);
    return outline;
  };
  return use.inputs[0].shape.some((_, axis) =>
    [least, least + 1].some((size) => {
      const before = outlineWith(was, axis, size);
      return before !== undefined && !isSameOutline(before, outlineWith(now, axis, size));
    })
  );
}
