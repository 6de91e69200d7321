// A part of a trace that is kept to be run again as an eager op. It holds no tensor, and no memory of any device.

import { type Dtype, dtypeBytes } from "../tensor/dtype.ts";
import { isRowMajor, type Layout, type Shape, sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { Replay } from "./replay.ts";
import { aliasTensor, allocateTensor, readBytes, writeBytes } from "./storage.ts";
import { beforeTransfers, tensorOf, type Trace, type TraceNode, type TraceValue, type TraceView } from "./trace.ts";
import { whole } from "./wiring.ts";

/** A table that the op uploads. It waits on the host. */
interface Constant {
  readonly shape: Shape;
  readonly dtype: Dtype;
  readonly device: string;
  readonly bytes: Uint8Array;
}

/** Where a result comes from: an input or an output, by its place among them all, and perhaps a view of that. */
interface Origin {
  readonly place: number;
  readonly layout?: Layout;
}

/** The values that nodes and results read. */
export function valuesRead(nodes: readonly TraceNode[], results: readonly TraceView[]): Set<TraceValue> {
  const views = [...nodes.flatMap(({ operands }) => operands), ...results];
  return new Set(views.map(({ value }) => beforeTransfers(value)));
}

export class FusedGraph {
  readonly constantBytes: number;
  readonly #replay: Replay;
  readonly #constants: readonly Constant[];
  /** Undefined if the results are the outputs. */
  readonly #origins: readonly Origin[] | undefined;

  /** With `keepsViews`, a result that is one of the inputs, or is broadcast or transposed, stays a view. */
  constructor(
    readonly op: string,
    trace: Trace,
    nodes: readonly TraceNode[],
    sources: readonly TraceValue[],
    results: readonly TraceView[],
    keepsViews = false,
  ) {
    const tables = [...valuesRead(nodes, results)].filter((value) => tensorOf(value) && !sources.includes(value));
    this.#constants = tables.map((value) => {
      const x = tensorOf(value) as Tensor, bytes = new Uint8Array(x.size * dtypeBytes[x.dtype]);
      readBytes(op, x, 0, bytes);
      return { shape: x.shape, dtype: x.dtype, device: x.device, bytes };
    });
    this.constantBytes = this.#constants.reduce((total, { bytes }) => total + bytes.length, 0);

    const outputs: TraceView[] = [];
    const output = (view: TraceView): number => sources.length + outputs.push(view) - 1;
    const origins = results.map(({ value, layout }): Origin => {
      if (keepsViews && sources.includes(value)) return { place: sources.indexOf(value), layout };
      const isRearranged = value.count <= sizeOf(layout.shape) && !isRowMajor(layout);
      if (keepsViews && isRearranged) return { place: output(whole(value)), layout };
      return { place: output({ value, layout }) };
    });
    this.#origins = origins.some(({ layout }) => layout) ? origins : undefined;
    const inputs = [...sources, ...tables].map((initial) => ({ initial, current: initial }));
    this.#replay = new Replay(op, { nodes, inputs, feeds: [...trace.feeds], results: outputs });
  }

  run(inputs: readonly Tensor[]): Tensor[] {
    const outputs = this.#constants.length === 0 ? this.#replay.run(inputs) : this.#runWithConstants(inputs);
    if (!this.#origins) return outputs;
    const all = [...inputs, ...outputs];
    return this.#origins.map(({ place, layout }) => {
      if (!layout) return all[place];
      using _viewed = outputs[place - inputs.length];
      return aliasTensor(this.op, all[place], layout);
    });
  }

  #runWithConstants(inputs: readonly Tensor[]): Tensor[] {
    const operands = inputs.slice();
    try {
      for (const { shape, dtype, device, bytes } of this.#constants) {
        operands.push(allocateTensor(this.op, shape, dtype, device));
        writeBytes(this.op, operands[operands.length - 1], 0, bytes);
      }
      return this.#replay.run(operands);
    } finally {
      for (let i = inputs.length; i < operands.length; i++) operands[i].dispose();
    }
  }
}
