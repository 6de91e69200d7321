// Constant folding: keeps the results of a trace's invariant work until one of the tensors behind them changes.

import { Replay } from "../graph/replay.ts";
import type { Program } from "../graph/stages.ts";
import { type Graph, tensorOf } from "../graph/trace.ts";
import { GabbroError } from "../native/error.ts";
import { lateFailures } from "../native/status.ts";
import { capacityOf, memory } from "../tensor/device.ts";
import { dtypeBytes } from "../tensor/dtype.ts";
import { outsideScopes } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { identity } from "./signature.ts";

/** Versions only rise, so the sum changes whenever one does. */
function versionOf(sources: readonly Tensor[]): number {
  let version = 0;
  for (const source of sources) version += source.version;
  return version;
}

/** One invariant graph on its sources. */
export class Fold {
  users = 0;
  /** Empty until they are computed. */
  results: Tensor[] = [];
  #version = NaN;
  #failures = NaN;

  constructor(
    readonly key: string,
    readonly replay: Replay,
    readonly sources: readonly Tensor[],
    readonly device: string,
    readonly bytes: number,
  ) {}

  /** Whether it has been computed, and a source has been assigned since. */
  get isOutdated(): boolean {
    return this.#version < versionOf(this.sources);
  }

  /** Work that was queued may have failed since, and would then spoil every later result. */
  get isCurrent(): boolean {
    return this.results.length > 0 && !this.isOutdated && this.#failures === lateFailures.count;
  }

  compute(): void {
    this.results = outsideScopes(() => this.replay.run(this.sources));
    this.#version = versionOf(this.sources);
    this.#failures = lateFailures.count;
  }

  free(): void {
    for (const result of this.results.splice(0)) result.dispose();
  }
}

const bytesOf = (folds: readonly Fold[]) => folds.reduce((total, { bytes }) => total + bytes, 0);

/** Enough for weights of one byte that are kept as f32, and in two layouts. */
const mostBytesPerSourceByte = 8;
/** So little is kept whatever its sources are. */
const freeBytes = 2 ** 24;

/** The folds of one function. Plans for different shapes share those that compute the same from the same tensors. */
export class FoldTable {
  readonly #folds = new Map<string, Fold>();

  /** It lasts while a plan uses it. */
  foldFor(graph: Graph): Fold {
    const replay = new Replay("jit", graph);
    const sources = graph.inputs.map(({ initial }) => tensorOf(initial) as Tensor);
    const key = `${sources.map(identity)} ${replay.fingerprint()}`;
    const bytes = graph.results.reduce((total, { value }) => total + value.count * dtypeBytes[value.dtype], 0);
    const fold = this.#folds.get(key) ?? new Fold(key, replay, sources, graph.results[0].value.device, bytes);
    this.#folds.set(key, fold);
    return fold;
  }

  /** Kept results only save time, so they stay in proportion to their sources, and leave half of a device free. */
  hasRoomFor(due: readonly Fold[]): boolean {
    const held = [...this.#folds.values().filter(({ results }) => results.length > 0), ...due];
    let sourceBytes = 0;
    for (const { size, dtype } of new Set(held.flatMap(({ sources }) => sources))) {
      sourceBytes += size * dtypeBytes[dtype];
    }
    if (bytesOf(held) > Math.max(freeBytes, mostBytesPerSourceByte * sourceBytes)) return false;
    return Map.groupBy(due, ({ device }) => device).entries().every(([device, own]) =>
      memory(device).bytes + bytesOf(own) <= capacityOf(device) / 2
    );
  }

  hold(folds: readonly Fold[]): readonly Fold[] {
    for (const fold of folds) fold.users++;
    return folds;
  }

  release(folds: readonly Fold[]): void {
    for (const fold of folds) {
      if (--fold.users > 0) continue;
      fold.free();
      this.#folds.delete(fold.key);
    }
  }
}

/** A plan that leaves out its invariant work, and reads the kept results as further inputs. */
export class FoldedPlan {
  readonly replay: Replay;
  readonly #table: FoldTable;
  readonly #folds: readonly Fold[];
  readonly #sources: readonly Tensor[];
  #results: Tensor[] | undefined;
  /** As they were at the last call. */
  #version: number;
  #failures = NaN;

  constructor(varying: Graph | Program, folds: readonly Fold[], table: FoldTable) {
    this.replay = new Replay("jit", varying, { fuse: true });
    this.#table = table;
    this.#folds = table.hold(folds);
    this.#sources = [...new Set(this.#folds.flatMap(({ sources }) => sources))];
    this.#version = versionOf(this.#sources);
  }

  /** The further inputs for this call. Undefined if it should run the whole trace instead. */
  keptResults(): Tensor[] | undefined {
    const version = versionOf(this.#sources), isSteady = version === this.#version;
    if (isSteady && this.#results && this.#failures === lateFailures.count) return this.#results;
    this.#results = undefined;
    this.#version = version;
    this.#failures = lateFailures.count;
    if (this.#refresh(isSteady)) this.#results = this.#folds.flatMap(({ results }) => results);
    return this.#results;
  }

  #refresh(isSteady: boolean): boolean {
    // A trace that does the same work twice has that fold twice.
    const all = [...new Set(this.#folds)], due = all.filter(({ isCurrent }) => !isCurrent);
    // Weights in training change before every call, and the whole plan then does the same work in fewer kernels.
    if (!isSteady && bytesOf(due.filter(({ isOutdated }) => isOutdated)) > bytesOf(all) / 2) return false;
    for (const fold of due) fold.free();
    if (due.length > 0 && !this.#table.hasRoomFor(due)) return false;
    try {
      for (const fold of due) fold.compute();
      return true;
    } catch (error) {
      for (const fold of due) fold.free();
      if (error instanceof GabbroError && error.code === "out_of_memory") return false;
      throw error;
    }
  }

  dispose(): void {
    this.replay.dispose();
    this.#table.release(this.#folds);
  }
}
