// The two sides of a measurement: Gabbro in this process, and a peer in a process of its own.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import process from "node:process";
import { createInterface } from "node:readline";
import * as gb from "gabbro";
import { sweep } from "../src/native/handles.ts";
import { isTraining, type Tensors, type Workload } from "./workloads/workload.ts";

export interface Prepared {
  /** The losses of the first steps, or evenly spaced elements of the output. */
  readonly check: number[];
  /** Weights, optimizer state, inputs and intermediates at their peak. */
  readonly peakBytes?: number;
}

export interface Contestant extends Prepared {
  readonly name: string;
  /** If it does other work than its row. */
  readonly flops?: number;
  /** The seconds that this many calls take, with the device waited for. */
  time(calls: number): Promise<number>;
}

/** Runs a script in the runtime that runs this one. */
export const runtimeCommand = "Deno" in globalThis ? [process.execPath, "run", "-A"] : [process.execPath];

export const checkedSteps = 3;
export const checkedElements = 4096;

export function sampled(output: gb.Tensor, count = checkedElements): number[] {
  return [...output.reshape([-1]).slice([0], [null], [Math.ceil(output.size / count) | 1]).data("f32")];
}

/** Without dead tensors, which an earlier workload may have left and a later sweep would take off this one's count. */
export function liveBytes(): number {
  sweep();
  return gb.memory().bytes;
}

export function gabbro(
  workload: Workload,
  tensors: Tensors,
  bytesBefore: number,
): Contestant & { explain(): gb.Explanation } & Disposable {
  // A kernel is timed as a user would call it, eagerly; a jitted one could keep its operands packed.
  const eager = workload.build(tensors);
  const jitted = gb.jit(eager);
  const call = isTraining(workload) || workload.repeats ? jitted : eager;
  const check = gb.scope(() => {
    if (isTraining(workload)) return Array.from({ length: checkedSteps }, () => call().item());
    return sampled(call());
  });
  return {
    name: "Gabbro",
    check,
    peakBytes: isTraining(workload) ? liveBytes() - bytesBefore + jitted.explain().arenaBytes : undefined,
    time(calls) {
      const start = performance.now();
      for (let i = 0; i < calls; i++) call().dispose();
      gb.synchronize();
      return Promise.resolve((performance.now() - start) / 1000);
    },
    explain: jitted.explain,
    [Symbol.dispose]: jitted.dispose,
  };
}

/** Speaks one line of JSON each way. Its first line is its version. */
export class Peer {
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #lines: AsyncIterator<string>;
  #errors = "";
  version = "";
  hasStopped = false;

  private constructor(readonly name: string, readonly command: string[]) {
    this.#child = spawn(command[0], command.slice(1));
    this.#child.stderr.on("data", (text) => this.#errors += text);
    // A peer that has died is reported by the answer that never comes, with what it printed.
    this.#child.stdin.on("error", () => {});
    const lines = createInterface({ input: this.#child.stdout });
    this.#lines = lines[Symbol.asyncIterator]();
    this.#child.on("error", (error) => {
      this.#errors += error.message;
      // Under Deno, the output of a program that never started does not end.
      lines.close();
    });
  }

  /** Rejects if the peer is not installed. */
  static async start(name: string, command: string[]): Promise<Peer> {
    const peer = new Peer(name, command);
    peer.version = await peer.#answer<string>();
    return peer;
  }

  restarted(): Promise<Peer> {
    return Peer.start(this.name, this.command);
  }

  /** One contestant for each way in which it runs the workload; none if it has no such workload. */
  prepare(
    { kind, settings, repeats }: Pick<Workload, "kind" | "settings" | "repeats">,
    file: string,
  ): Promise<Contestant[]> {
    return this.contestants({ kind, settings, repeats, file, checkedSteps, checkedElements });
  }

  async contestants(request: object): Promise<Contestant[]> {
    const modes = await this.#ask<Record<string, Prepared | { failure: string }>>(request);
    return Object.entries(modes).flatMap(([mode, prepared]): Contestant[] => {
      const name = `${this.name} ${mode}`.trim();
      if ("check" in prepared) return [{ ...prepared, name, time: (calls) => this.#ask<number>({ mode, calls }) }];
      console.error(`Without ${name}: ${prepared.failure}`);
      return [];
    });
  }

  stop(): void {
    this.#child.stdin.end();
  }

  #ask<Answer>(request: object): Promise<Answer> {
    this.#child.stdin.write(`${JSON.stringify(request)}\n`);
    return this.#answer();
  }

  async #answer<Answer>(): Promise<Answer> {
    const { done, value } = await this.#lines.next();
    this.hasStopped = done ?? false;
    if (done) throw new Error(`${this.name} stopped: ${this.#errors.trim().split("\n").at(-1)}`);
    return JSON.parse(value);
  }
}
