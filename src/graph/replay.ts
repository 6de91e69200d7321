// Runs a finished trace on real tensors.

import { allocating, release, watch } from "../native/handles.ts";
import { library } from "../native/library.ts";
import { nativeText } from "../native/status.ts";
import { deviceNumber } from "../tensor/device.ts";
import { rowMajor } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { adoptHandle } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { handleOf, runOptions } from "./eager.ts";
import type { Scalar } from "./node.ts";
import { partFromViews } from "./slices.ts";
import { cutIntoStages, type Program, type Stage } from "./stages.ts";
import { copyToDevice } from "./storage.ts";
import type { Graph } from "./trace.ts";
import { Words } from "./words.ts";

export interface PlanOptions {
  readonly fuse: boolean;
}

/** What a sweep should take a plan to hold, beyond the graph: recorded commands and packed weights. */
const nominalPlanBytes = 2 ** 20;

const io = new Words();

export class Replay {
  /** Positions among the inputs of those that it assigns. */
  readonly written: readonly number[];
  readonly #stages: readonly Stage[];
  readonly #resultRegisters: readonly number[];
  readonly #feeds: readonly Scalar[];
  readonly #plans: number[] = [];

  /** With options it has plans of its own, made at its first run. Without, it shares the cache of eager ops. */
  constructor(readonly op: string, graph: Graph | Program, readonly planOptions?: PlanOptions) {
    const program = "stages" in graph ? graph : cutIntoStages(graph);
    this.#stages = program.stages;
    this.#resultRegisters = program.resultRegisters;
    this.#feeds = program.feeds;
    this.written = program.written;
  }

  /** The same for two replays only if they compute the same from the same inputs. */
  fingerprint(): string {
    const stages = this.#stages.map((
      { device, inputs, words },
    ) => [device, inputs, words.array.subarray(0, words.length)]);
    return [this.#resultRegisters, ...stages.flat()].join(" ");
  }

  /** Makes its own plans, unless it has them or shares the cache. */
  compile(): void {
    if (!this.planOptions || this.#plans.length === this.#stages.length) return;
    const native = library(), { fuse } = this.planOptions;
    for (const { device, words } of this.#stages.slice(this.#plans.length)) {
      const number = deviceNumber(device);
      const plan = allocating(
        this.op,
        () => native.compile(native.context, number, words.array, words.length, Number(fuse)),
      );
      watch(this, plan, number, nominalPlanBytes);
      this.#plans.push(plan);
    }
  }

  /** `inputs` are dense, and in the order of the trace's. `timed` runs each stage under the profiler and is then called. */
  run(inputs: readonly Tensor[], timed?: (device: string, report: string) => void): Tensor[] {
    this.compile();
    for (const x of inputs) if (x.rows) handleOf(this.op, x);
    for (const position of this.written) partFromViews(this.op, inputs[position], inputs);
    const registers = inputs.slice();
    const fed = this.#feeds.map((scalar) => scalar.read());
    let results: Tensor[] = [], exchanges = 0;
    try {
      this.#stages.forEach((stage, index) => {
        for (const { from, to, device, exchange } of stage.transfers) {
          if (exchange) exchanges++;
          registers[to] = exchange ? exchange.run(registers[from]) : copyToDevice(this.op, registers[from], device);
        }
        this.#runStage(stage, this.#plans[index], registers, fed, timed);
      });
      for (const position of this.written) inputs[position].version++;
      return results = this.#resultRegisters.map((register) => registers[register]);
    } catch (error) {
      const all = this.#stages.flatMap(({ transfers }) => transfers.flatMap(({ exchange }) => exchange ?? []));
      all[exchanges]?.abandon(error);
      throw error;
    } finally {
      if (registers.length > inputs.length + results.length) {
        for (const x of new Set(registers.slice(inputs.length)).difference(new Set(results))) x?.dispose();
      }
    }
  }

  #runStage(
    stage: Stage,
    plan: number | undefined,
    registers: Tensor[],
    fed: number[],
    timed?: (device: string, report: string) => void,
  ): void {
    // Without a plan, the arguments follow the graph's own words.
    const words = plan ? io : stage.words;
    const start = words.length = plan ? 0 : words.length;
    for (const register of stage.inputs) words.push(handleOf(this.op, registers[register]));
    for (const feed of stage.feeds) words.number(fed[feed], this.#feeds[feed].dtype);
    const firstOutput = words.length;
    for (let i = 0; i < stage.outputs.length; i++) words.push(0);
    const { array, length } = words;
    words.length = start;

    const native = library();
    allocating(this.op, () => {
      if (!plan) return native.evaluate(native.context, deviceNumber(stage.device), array, start, length, runOptions());
      return timed
        ? native.explain(native.context, plan, array, length)
        : native.run(native.context, plan, array, length, runOptions() | Number(modes.awaited) << 2);
    });
    // Before any other native call replaces the text.
    const report = timed ? nativeText() : "";
    stage.outputs.forEach(({ register, shape, dtype }, i) => {
      registers[register] = adoptHandle(array[firstOutput + i], rowMajor(shape), dtype, stage.device);
    });
    timed?.(stage.device, report);
  }

  dispose(): void {
    this.#plans.splice(0).forEach(release);
  }
}
