// Times one workload for every contestant, in alternating rounds, after checking that they agree.

import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import * as gb from "gabbro";
import { type Contestant, gabbro, liveBytes, type Peer, sampled } from "./contestant.ts";
import type { Workload } from "./workloads/workload.ts";

export interface Row {
  readonly workload: string;
  readonly flops?: number;
  readonly bytes?: number;
  readonly tokens?: number;
  /** Gabbro comes first. */
  readonly results: Result[];
}

/** `seconds` is the median for one call, or for one of its repeats. */
export type Result = Pick<Contestant, "name" | "flops" | "peakBytes"> & { readonly seconds: number };

const roundSeconds = 0.15;
/** Long enough for the other side's threads to stop spinning. */
const pauseMilliseconds = 40;
/** The normalised mean squared error allowed between Gabbro and a peer. */
const agreement = { f32: 1e-6, other: 1e-4 };

export function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}

export async function measure(
  workload: Workload,
  peers: readonly Peer[],
  rounds: number,
  explain: boolean,
): Promise<Row> {
  gb.seed(1);
  const bytesBefore = liveBytes();
  const tensors = gb.scope(workload.tensors);
  const rivals = await prepareRivals(workload, tensors, peers);
  using own = gabbro(workload, tensors, bytesBefore);
  const { expected, yardstick, repeats = 1 } = workload;
  if (expected) {
    // Quantised products may round their activations, and each repeat adds its own error.
    const check = gb.scope(() => sampled(expected(tensors)));
    checkAgreement(workload, own, { name: "its definition", check }, agreement.other * repeats);
  }
  using other = yardstick && gabbro({ ...workload, build: yardstick.build }, tensors, bytesBefore);
  const beside = other && { ...other, name: `Gabbro ${yardstick.name}`, flops: yardstick.flops };
  const results = await race(workload, own, rivals, rounds, beside);
  if (explain) console.error(`\n${workload.name}\n${own.explain()}\n`);
  for (const tensor of Object.values(tensors)) tensor.dispose();
  return { workload: workload.name, flops: workload.flops, bytes: workload.bytes, results };
}

type Work = Pick<Workload, "name" | "settings" | "repeats">;

export async function race(
  workload: Work,
  own: Contestant,
  rivals: readonly Contestant[],
  rounds: number,
  yardstick?: Contestant,
): Promise<Result[]> {
  const allowed = (workload.settings.dtype ?? "f32") === "f32" ? agreement.f32 : agreement.other;
  for (const rival of rivals) checkAgreement(workload, own, rival, allowed);

  const contestants = [own, ...rivals, ...yardstick ? [yardstick] : []];
  const calls: number[] = [];
  for (const contestant of contestants) {
    const few = Math.ceil(0.02 / await contestant.time(1));
    calls.push(Math.ceil(roundSeconds / (await contestant.time(few) / few)));
  }
  const times = contestants.map((): number[] => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, contestant] of contestants.entries()) {
      await setTimeout(pauseMilliseconds);
      if (calls[index] > 1) await contestant.time(Math.ceil(calls[index] / 8));
      times[index].push(await contestant.time(calls[index]) / calls[index]);
    }
  }
  return contestants.map(({ name, flops, peakBytes }, index) => {
    return { name, flops, peakBytes, seconds: median(times[index]) / (workload.repeats ?? 1) };
  });
}

async function prepareRivals(
  workload: Workload,
  tensors: Record<string, gb.Tensor>,
  peers: readonly Peer[],
): Promise<Contestant[]> {
  if (peers.length === 0 || !workload.kind) return [];
  const folder = await mkdtemp(join(tmpdir(), "gabbro-bench-"));
  try {
    const file = join(folder, "tensors.safetensors");
    await gb.saveSafetensors(file, tensors);
    const rivals: Contestant[] = [];
    for (const peer of peers) rivals.push(...await peer.prepare(workload, file));
    return rivals;
  } finally {
    await rm(folder, { recursive: true });
  }
}

type Checked = Pick<Contestant, "name" | "check">;

export function checkAgreement({ name }: Pick<Work, "name">, own: Checked, rival: Checked, allowed: number): void {
  const sumOf = (term: (value: number, index: number) => number) =>
    rival.check.reduce((total, value, i) => total + term(value, i), 0);
  const error = sumOf((value, i) => (value - own.check[i]) ** 2) / (sumOf((value) => value ** 2) || 1);
  if (own.check.length === rival.check.length && error <= allowed) return;
  throw new Error(
    `${name}: Gabbro gives ${own.check.slice(0, 3)} and ${rival.name} ${rival.check.slice(0, 3)} (NMSE ${error})`,
  );
}
