// Times single ops beside eager PyTorch. There are thousands of cases, so each gets a few rounds of milliseconds.

import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as gb from "gabbro";
import { type Contestant, type Peer, sampled } from "../contestant.ts";
import { checkAgreement, type Row } from "../measure.ts";
import { type Case, casesOf, drawnInput, inputNames, nameOf, Trial } from "./cases.ts";
import { ops } from "./families/mod.ts";
import { inputs } from "./inputs.ts";

export interface SweepOptions {
  readonly filter: RegExp;
  /** Every dtype and view. Otherwise an op has its dense f32 cases, and one other. */
  readonly all: boolean;
  /** It takes the cases in a random order, and stops after this long. */
  readonly seconds?: number;
  /** For that order, and for the short form's other cases. */
  readonly seed: number;
  readonly explain: boolean;
}

/** The least speed that an op should have, as PyTorch's time over ours. */
export const floor = 0.8;

const largeSide = { cpu: 1024, gpu: 4096 };
const checkedElements = 256;
const roundSeconds = 0.0015;
/** A case that seems slow is timed again in more rounds, and only that timing counts. */
const rounds = { first: 3, second: 8 };
const warmingSeconds = 0.02;
/** In seconds. Slow work gets fewer rounds. */
const longestRace = 0.15;
/** Normalised mean squared errors. In 16 bits PyTorch rounds each step, so only forward passes are compared. */
const agreement = { f32: 1e-6, other: 1e-2 };

function shuffled<Item>(items: readonly Item[]): Item[] {
  using order = gb.randPerm(items.length, { device: "cpu" });
  return Array.from(order.data("i32"), (index) => items[index]);
}

async function chosenCases({ filter, all, seconds, seed }: SweepOptions, folder: string): Promise<Case[]> {
  const device = gb.defaultDevice(), side = device === "cpu" ? largeSide.cpu : largeSide.gpu, byOp: Case[][] = [];
  // Listing an op's cases calls it, for which a GPU would compile its shaders.
  gb.setDefaultDevice("cpu");
  for (const op of ops) byOp.push((await casesOf(op, side, folder)).filter((each) => filter.test(nameOf(each))));
  gb.setDefaultDevice(device);
  gb.seed(seed);
  const isPlain = ({ dtype, view }: Case): boolean => dtype === "f32" && view === "dense";
  const chosen = all ? byOp.flat() : byOp.flatMap((cases) => [
    ...cases.filter(isPlain),
    ...shuffled(cases.filter((each) => !isPlain(each))).slice(0, 1),
  ]);
  return seconds === undefined ? chosen : shuffled(chosen);
}

function free(result: unknown): void {
  if (result instanceof gb.Tensor) result.dispose();
  else if (Array.isArray(result) && result[0] instanceof gb.Tensor) result.forEach(free);
}

function checkOf(result: unknown): number[] {
  if (result === undefined) return [];
  const isList = Array.isArray(result) && result[0] instanceof gb.Tensor;
  const parts = (isList ? result : [result]) as gb.Tensor[];
  return gb.scope(() => parts.flatMap((part) => sampled(gb.tensor(part), checkedElements)))
    .map((value) => Number.isFinite(value) ? value : 0);
}

async function contestant(name: string, call: () => unknown): Promise<Contestant> {
  const first = call(), isAsync = first instanceof Promise, result = await first, check = checkOf(result);
  free(result);
  return {
    name,
    check,
    async time(calls) {
      const start = performance.now();
      if (isAsync) { for (let i = 0; i < calls; i++) free(await call()); }
      else for (let i = 0; i < calls; i++) free(call());
      gb.synchronize();
      return (performance.now() - start) / 1000;
    },
  };
}

/** The seconds for a call in each one's best round: on a busy machine, rounds this short are only ever too slow. */
async function race(contestants: readonly Contestant[], rounds: number, hasThreads: boolean): Promise<number[]> {
  const best = contestants.map(() => Infinity);
  for (let round = 0, spent = 0; round < rounds && (round < 2 || spent < longestRace); round++) {
    for (const [index, each] of contestants.entries()) {
      // Its threads wake, and the other side's stop spinning.
      const isSwitch = hasThreads && (index === 0 || each.name === "PyTorch");
      if (isSwitch) await each.time(Math.floor(roundSeconds / best[index]));
      for (let elapsed = 0; elapsed < roundSeconds / 2; spent += elapsed) {
        const calls = Math.max(1, Math.ceil(roundSeconds / best[index]));
        elapsed = await each.time(calls);
        best[index] = Math.min(best[index], elapsed / calls);
      }
    }
  }
  return best;
}

/** Each input's file is written once. */
async function requestFor(trial: Trial, written: Set<string>): Promise<object> {
  const { op, n, folder, dtype, view, pass, size } = trial.of, { weights } = trial;
  const described = [];
  for (const name of inputNames(op)) {
    const file = join(folder, `${name}-${n}`);
    if (!written.has(file)) await gb.saveSafetensors(file, { value: drawnInput(name, n) });
    written.add(file);
    described.push({ name, file, layout: inputs[name].layout });
  }
  const weightList = Object.entries(weights).map(([name, { requiresGrad }]) => ({ name, learns: requiresGrad }));
  if (weightList.length > 0) await gb.saveSafetensors(join(folder, "weights"), weights);
  const { python, setup = "" } = op, needsProducts = op.isProduct && size === "large";
  const settings = {
    python,
    setup,
    n,
    folder,
    dtype,
    view,
    pass,
    needsProducts,
    inputs: described,
    weights: weightList,
  };
  return { kind: "op", ...settings, checkedElements };
}

/** Whether its results take no memory. They have no work for `jit`, whose own results are always copies. */
function isView(call: () => unknown): boolean {
  const { bytes } = gb.memory(), result = call(), hasGrown = gb.memory().bytes > bytes;
  free(result);
  return !hasGrown;
}

async function measureCase(of: Case, peer: Peer | undefined, written: Set<string>, explain: boolean): Promise<Row[]> {
  using trial = await Trial.start(of);
  const { call, inputs } = trial, name = nameOf(of);
  const [rival] = await peer?.contestants(await requestFor(trial, written)) ?? [];
  const own = [await contestant("eager", () => call(inputs))];
  const names = Object.keys(inputs), given = Object.values(inputs);
  using jitted = gb.jit((...tensors: gb.Tensor[]) =>
    call(Object.fromEntries(names.map((key, i) => [key, tensors[i]])))
  );
  // jit makes its arguments dense for good, so each call takes a new view.
  const onView = (): unknown => {
    using view = given[0].detach();
    view.requiresGrad = given[0].requiresGrad;
    return jitted(view, ...given.slice(1));
  };
  try {
    if (!of.op.isTransfer && !isView(() => call(inputs))) {
      own.push(await contestant("jit", of.view === "dense" ? () => jitted(...given) : onView));
    }
  } catch (error) {
    // The size of its result depends on the values.
    if ((error as gb.GabbroError).code !== "tracing") throw error;
  }
  if (explain && own.length > 1) {
    console.error(`\n${name}\n${jitted.explain(...given.map((x) => x.requiresGrad ? x : x.detach()))}\n`);
  }
  const allowed = of.dtype === "f32" ? agreement.f32 : agreement.other;
  const isPrecise = of.dtype === "f32" || (of.pass === "forward" && !of.op.isCheckedOnlyInF32);
  const isChecked = rival && !of.op.isUnchecked && isPrecise;
  for (const each of isChecked ? own : []) checkAgreement({ name }, each, rival, allowed);

  const contestants = rival ? [...own, rival] : own;
  const hasThreads = of.size === "large" && gb.defaultDevice() === "cpu";
  let times = await race(contestants, rounds.first, hasThreads);
  if (times[own.length] < floor * Math.max(...times)) {
    // JavaScript takes thousands of calls to reach its full speed.
    for (const [index, each] of own.entries()) await each.time(Math.floor(warmingSeconds / times[index]));
    times = await race(contestants, rounds.second, hasThreads);
  }
  const theirs = rival ? [{ name: rival.name, seconds: times[own.length] }] : [];
  return own.map((each, index) => {
    return { workload: `${name}, ${each.name}`, results: [{ name: "Gabbro", seconds: times[index] }, ...theirs] };
  });
}

/** Gives each case's rows to `record`, which waits for them. */
export async function sweepOps(
  options: SweepOptions,
  peer: Peer | undefined,
  record: (name: string, measured: Promise<Row[]>) => Promise<unknown>,
): Promise<void> {
  const folder = await mkdtemp(join(tmpdir(), "gabbro-bench-")), written = new Set<string>();
  const deadline = performance.now() + 1000 * (options.seconds ?? Infinity);
  try {
    for (const each of await chosenCases(options, folder)) {
      if (performance.now() > deadline) break;
      await record(nameOf(each), measureCase(each, peer, written, options.explain));
      if (peer?.hasStopped) peer = await peer.restarted();
    }
  } finally {
    peer?.stop();
    await rm(folder, { recursive: true });
  }
}
