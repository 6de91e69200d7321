// The user's code may do something else at one size alone, which a few dozen tracings would miss. So it is also run at
// every size in turn, making no graph, and the sizes at which its calls stand out are then traced in full.

import { Trace } from "../../../graph/trace.ts";
import { persistent } from "../../../ops/create.ts";
import type { Exporter } from "../../../ops/exporter.ts";
import { isRecord } from "../../../tensor/arguments.ts";
import { withMode } from "../../../tensor/modes.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import { tensorsIn } from "../../../tensor/tree.ts";
import { op } from "../graph.ts";
import type { Source } from "../source.ts";
import { standInsAt } from "../tracing.ts";

/** Every size up to `sizes` is tried, unless the calls of an axis's runs would come to more than `calls`. */
export const sweepLimits: { sizes: number; calls: number } = { sizes: 512, calls: 2 ** 17 };

/** A longer list is a table, of which only the start is compared. */
const mostListed = 8;
/** A table of so many numbers costs about as much as a call. */
const numbersPerCall = 1024;

/** What the code did at one size. */
interface Sketch {
  readonly size: number;
  /** Its calls, what each was given, and its outputs, without their numbers. */
  readonly wiring: string;
  readonly numbers: readonly number[];
  readonly cost: number;
}

function sketchOf(traces: readonly Trace[], inputs: readonly Tensor[], outputs: object): Omit<Sketch, "size"> {
  const names = new Map(inputs.map((x, i) => [x, `#${i}`])), numbers: number[] = [];
  const textOf = (item: unknown): string => {
    if (item instanceof Tensor) return names.get(item) ?? (item.traced ? "?" : `w${item.order}`);
    if (typeof item === "number") return numbers.push(item) ? "#" : "";
    if (ArrayBuffer.isView(item)) return textOf(Array.from((item as Uint8Array).subarray(0, mostListed)));
    if (Array.isArray(item)) {
      return `[${item.slice(0, item[0] instanceof Tensor ? undefined : mostListed).map(textOf)}]`;
    }
    if (isRecord(item)) return `{${Object.entries(item).map(([key, value]) => `${key}:${textOf(value)}`)}}`;
    return typeof item === "object" ? "" : String(item);
  };
  const lines = traces.flatMap(({ calls }) => calls).map(({ name, args, result }) => {
    const line = `${name}(${args.map(textOf)})`;
    for (const y of tensorsIn(op, "a result", result)) if (!names.has(y)) names.set(y, `#${names.size}`);
    return line;
  });
  const tables = traces[0].constants.reduce((sum, { size }) => sum + size, 0);
  return { wiring: [...lines, textOf(outputs)].join(), numbers, cost: lines.length + tables / numbersPerCall };
}

/** Undefined if the source does not take these sizes. */
function sketchAt(source: Source, sizes: readonly number[]): Omit<Sketch, "size"> | undefined {
  const trace = new Trace(), traces = [trace];
  const exporter: Exporter = {
    saw(_op: string, name: string, _args: unknown, result: unknown): void {
      if (name === "ports") traces.push((result as Tensor[])[0].traced?.trace as Trace);
    },
  };
  try {
    return persistent(() =>
      trace.record(() => {
        const inputs = standInsAt(trace, source, sizes);
        return sketchOf(traces, inputs, withMode("exporter", exporter, () => source.run(inputs)));
      })
    );
  } catch {
    return undefined;
  } finally {
    for (const constant of trace.constants) constant.dispose();
  }
}

/** The places of the numbers that neither stay nor pass smoothly from one neighbour's to the other's. */
function jumpsOf(before: Sketch, own: Sketch, after: Sketch): number[] {
  if (before.wiring !== own.wiring || after.wiring !== own.wiring) return [];
  return own.numbers.flatMap((number, i) => {
    const [a, b] = [before.numbers[i], after.numbers[i]];
    return (Object.is(a, b) ? Object.is(a, number) : (number - a) * (b - number) > 0) ? [] : [i];
  });
}

export interface OddSize {
  readonly size: number;
  /** Whether the source makes the same calls on both sides of it. */
  readonly isAlone: boolean;
}

/**
 * The sizes of one axis at which the source first does something new. `sizesWith` gives those of all the axes, and
 * `largest` is the most that it can be traced at in good time.
 */
export function oddSizes(source: Source, sizesWith: (size: number) => number[], largest: number): OddSize[] {
  if (!source.code) return [];
  const sketches: Sketch[] = [];
  const visit = (size: number): number => {
    const sizes = sizesWith(size), sketch = sizes.every((each) => each > 0) && sketchAt(source, sizes);
    if (sketch) sketches.push({ ...sketch, size });
    return sketch ? sketch.cost : 1;
  };
  let swept = 1;
  for (let cost = 0; swept <= sweepLimits.sizes && cost < sweepLimits.calls;) cost += visit(++swept);
  const named = new Set(source.code.numbers.flatMap((number) => [number - 1, number, number + 1]));
  for (const size of [...named].sort((a, b) => a - b)) if (size > swept && size <= largest) visit(size);

  const seen = new Set<string>();
  return sketches.flatMap((sketch, i) => {
    const jumps = i > 0 && i + 1 < sketches.length ? jumpsOf(sketches[i - 1], sketch, sketches[i + 1]) : [];
    const known = seen.size;
    for (const novelty of [sketch.wiring, ...jumps.map((place) => `${place} ${sketch.wiring}`)]) seen.add(novelty);
    if (seen.size === known) return [];
    const isAlone = i > 0 && sketches[i - 1].wiring === sketches[i + 1]?.wiring;
    return sketches.slice(i, i + (jumps.length > 0 ? 2 : 1)).map(({ size }) => ({ size, isAlone }));
  });
}
