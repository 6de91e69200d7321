// The profiler: what a jitted call becomes, and where its time goes.

import type { Replay } from "../graph/replay.ts";
import { aliasTensor } from "../graph/storage.ts";
import { checkArguments } from "../tensor/arguments.ts";
import { withoutDrawing } from "../tensor/random_state.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** One kernel of a plan. */
export interface KernelReport {
  /** The primitive, such as `"matmul"`; `"map"` for elementwise work alone. */
  readonly op: string;
  /** Its sizes, for people to read. */
  readonly size: string;
  /** The elementwise operations fused into it; of a `"loop"`, the kernels of a step. */
  readonly fused: readonly string[];
  /** Where it runs. */
  readonly device: string;
  /** The median of a few runs. On Vulkan it comes from timestamps on the device. */
  readonly milliseconds: number;
  /** The multiplies and adds of the direct method; 0 for a kernel that memory limits. */
  readonly flops: number;
  /** The size of what it reads and writes. */
  readonly bytes: number;
  /** `flops` over the time. */
  readonly flopsPerSecond: number;
  /** `bytes` over the time. */
  readonly bytesPerSecond: number;
}

/** What `explain` gives. Printing it shows a table. */
export class Explanation {
  /** After fusion, in the order they run. */
  readonly kernels: readonly KernelReport[];
  /** The memory planned for intermediates, beyond the inputs and results. */
  readonly arenaBytes: number;
  /** The sum over the kernels. A GPU may overlap them in a real run. */
  readonly milliseconds: number;

  /** @internal */
  constructor(kernels: readonly KernelReport[], arenaBytes: number) {
    this.kernels = kernels;
    this.arenaBytes = arenaBytes;
    this.milliseconds = kernels.reduce((total, { milliseconds }) => total + milliseconds, 0);
  }

  /** A table with a row for each kernel. */
  toString(): string {
    checkArguments("toString", arguments, 0);
    const rate = (perSecond: number) => perSecond > 0 ? (perSecond / 1e9).toFixed(1) : "";
    const rows = this.kernels.map(({ op, size, device, milliseconds, flopsPerSecond, bytesPerSecond, fused }) => {
      const names = fused.length > 8 ? [...fused.slice(0, 7), `and ${fused.length - 7} more`] : fused;
      return [
        op,
        size,
        device,
        (milliseconds * 1000).toFixed(1),
        rate(flopsPerSecond),
        rate(bytesPerSecond),
        names.join(" "),
      ];
    });
    rows.unshift(["kernel", "size", "device", "µs", "GFLOP/s", "GB/s", "fused"]);
    const widths = rows[0].map((_, column) => rows.reduce((widest, row) => Math.max(widest, row[column].length), 0));
    const pad = (text: string, column: number) =>
      column >= 3 && column <= 5 ? text.padStart(widths[column]) : text.padEnd(widths[column]);
    const total = `${this.kernels.length} kernels, ${this.milliseconds.toFixed(3)} ms, ${
      (this.arenaBytes / 2 ** 20).toFixed(2)
    } MiB planned`;
    return [...rows.map((row) => row.map(pad).join("  ").trimEnd()), total].join("\n");
  }

  /** JSON that Perfetto and `chrome://tracing` open, with the kernels laid end to end. */
  chromeTrace(): string {
    checkArguments("chromeTrace", arguments, 0);
    let end = 0;
    const traceEvents = this.kernels.map(({ op, device, milliseconds, ...args }) => {
      const dur = milliseconds * 1000;
      return { name: op, cat: device, ph: "X", pid: 0, tid: 0, ts: (end += dur) - dur, dur, args };
    });
    return JSON.stringify({ traceEvents });
  }
}

Object.defineProperty(Explanation.prototype, Symbol.for("nodejs.util.inspect.custom"), {
  value(this: Explanation): string {
    return this.toString();
  },
});

interface NativeReport {
  arenaBytes: number;
  kernels: { op: string; size: string; fused: string; flops: number; bytes: number; nanoseconds: number }[];
}

/** The first run warms up. More follow while they fit in the time. */
const mostRuns = 8;
const timeBudgetMilliseconds = 500;

export function explain(replay: Replay, inputs: readonly Tensor[]): Explanation {
  const runs: (NativeReport["kernels"][number] & { device: string })[][] = [];
  let arenaBytes = 0;
  const collect = (device: string, text: string) => {
    const report: NativeReport = JSON.parse(text);
    arenaBytes = Math.max(arenaBytes, report.arenaBytes);
    runs.push((runs.pop() ?? []).concat(report.kernels.map((kernel) => ({ ...kernel, device }))));
  };
  tidy(() => {
    // Writing to a second handle copies first, which leaves the real weights alone.
    const copies = inputs.map((x, position) => replay.written.includes(position) ? aliasTensor("explain", x, x) : x);
    const deadline = performance.now() + timeBudgetMilliseconds;
    while (runs.length < 2 || (runs.length < mostRuns && performance.now() < deadline)) {
      runs.push([]);
      for (const result of withoutDrawing(() => replay.run(copies, collect))) result.dispose();
    }
  });
  const kernels = runs[0].map(({ op, size, fused, device, flops, bytes }, index): KernelReport => {
    const times = runs.slice(1).map((run) => run[index].nanoseconds).sort((a, b) => a - b);
    const seconds = Math.max(1, times[times.length >> 1]) / 1e9;
    const rates = { flopsPerSecond: flops / seconds, bytesPerSecond: bytes / seconds };
    return {
      op,
      size,
      fused: fused.split(" ").filter(Boolean),
      device,
      milliseconds: seconds * 1000,
      flops,
      bytes,
      ...rates,
    };
  });
  return new Explanation(kernels, arenaBytes);
}
