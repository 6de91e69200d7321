// The device's part of fine-tuning: the gradients of a batch, summed a row at a time, and the update.

import * as gb from "../../../mod.ts";
import type { Tensor } from "../../../mod.ts";
import type { Team } from "../../distributed/team.ts";
import { persistent } from "../../ops/create.ts";
import { capacityOf } from "../../tensor/device.ts";
import { withModes } from "../../tensor/modes.ts";
import type { Attend } from "../decoder/block.ts";
import type { Decoder } from "../decoder/decoder.ts";
import { bucket, dealt, type Example, packed, type Row, rowOf, total } from "./packing.ts";

/** The gradients' joint norm is held to this, as in transformers' Trainer. */
const mostNorm = 1;
/** Logits are made for this many bytes' worth of targets at a time. */
const mostLogitBytes = 2 ** 26;
/** Under dropout each row has this many draws to itself, so that they do not depend on which rank takes it. */
const drawsPerRow = 2 ** 16;

interface StepOptions {
  readonly hasDropout?: boolean;
  readonly team?: Team;
}

interface RowTensors extends Row<Tensor> {
  /** Each target's share of the batch's loss. */
  readonly weights: Tensor;
  /** `[1]`: the length of the row's longest conversation. */
  readonly lengths: Tensor;
}

type RowPlan = ((row: RowTensors) => Tensor) & Disposable;

export class Steps {
  readonly #optimizer: gb.Optimizer;
  /** The batch's gradients so far, by parameter. */
  readonly #sums: Map<Tensor, Tensor>;
  /** By a row's length. Each has room for the most targets that such a row has had. */
  readonly #plans = new Map<number, { targetCount: number; run: RowPlan }>();
  /** Long enough that a row is bound by arithmetic, and not by reading the weights. */
  readonly #rowLength: number;

  readonly #update = gb.jit((): Tensor => {
    const all = this.options.team?.sumGradients("fineTune", this.#sums, { more: [] }).gradients ?? this.#sums;
    const { grads, norm } = gb.clipGradNorm(all, mostNorm);
    this.#optimizer.step(grads, { onlyIf: norm.less(Infinity) });
    for (const sum of this.#sums.values()) sum.assign(gb.zeros(sum.shape));
    return norm;
  });

  constructor(
    readonly decoder: Decoder,
    parameters: readonly Tensor[],
    lr: number,
    readonly options: StepOptions = {},
  ) {
    this.#optimizer = gb.adam({ params: parameters, lr });
    this.#sums = this.#queueing(() => persistent(() => new Map(parameters.map((x) => [x, gb.zeros(x.shape)]))));
    this.#rowLength = decoder.device === "cpu" ? 384 : 1024;
  }

  /**
   * Takes a step on the mean loss of the batch's targets, and gives that loss. If it or the gradient is not finite,
   * nothing changes, and this gives NaN. `check` is called before each piece of work.
   */
  async take(batch: readonly Example[], check: () => void): Promise<number> {
    const { hasDropout, team } = this.options, { seed, draws } = gb.randomState(), rows = this.#rowsOf(batch);
    const goToRow = (row: number) => hasDropout && gb.setRandomState({ seed, draws: draws + row * drawsPerRow });
    let loss = 0;
    for (const [at, row] of rows.entries()) {
      if (!row) continue;
      check();
      goToRow(at);
      loss += await this.#run(() => this.#accumulate(row, 1 / total(batch, "targets")));
    }
    goToRow(rows.length);
    check();
    if (team) loss = team.link.meet("fineTune's loss", [loss]).reduce((sum, [each]) => sum + each, 0);
    return Number.isFinite(loss) && Number.isFinite(await this.#run(this.#update)) ? loss : NaN;
  }

  /** Undefined for a row of another rank's. Dropout's draws follow the rows, so with it ranks take whole ones. */
  #rowsOf(batch: readonly Example[]): (Example[] | undefined)[] {
    const { hasDropout, team } = this.options, { rank, size } = team?.link ?? { rank: 0, size: 1 };
    const pack = (examples: readonly Example[]) =>
      packed(examples, this.#rowLength, this.decoder.config.rotary.long?.after);
    if (!hasDropout) return pack(team ? dealt(batch, size)[rank] : batch);
    return pack(batch).map((row, at) => at % size === rank ? row : undefined);
  }

  #queueing<Result>(fn: () => Result): Result {
    return withModes({ queued: true, training: true, device: this.decoder.device, dtype: "f32" }, fn);
  }

  async #run(fn: () => Tensor): Promise<number> {
    using result = this.#queueing(() => persistent(() => gb.scope(fn)));
    return (await result.read("f32"))[0];
  }

  #accumulate(examples: readonly Example[], weight: number): Tensor {
    const steps = bucket(total(examples, "ids")), count = total(examples, "targets");
    let plan = this.#plans.get(steps);
    if (!plan || plan.targetCount < count) {
      plan?.run[Symbol.dispose]();
      const run = gb.jit((row: RowTensors) => this.#addGradients(row));
      this.#plans.set(steps, plan = { targetCount: Math.min(bucket(count), steps), run });
    }
    const { ids, positions, places, targets } = rowOf(examples, steps, plan.targetCount);
    return plan.run({
      ids: gb.tensor(ids),
      positions: gb.tensor(positions),
      places: gb.tensor(places),
      targets: gb.tensor(targets),
      weights: gb.tensor(new Float32Array(plan.targetCount).fill(weight, 0, count)),
      lengths: gb.tensor(Int32Array.of(examples[0].ids.length + 1)),
    });
  }

  #addGradients(row: RowTensors): Tensor {
    const loss = gb.withGradTape(() => this.#loss(row));
    for (const [parameter, gradient] of gb.backward(loss)) {
      const sum = this.#sums.get(parameter);
      sum?.assign(sum.add(gradient));
    }
    return loss.detach();
  }

  #loss({ ids, positions, places, targets, weights, lengths }: RowTensors): Tensor {
    const { decoder } = this, steps = gb.arange(ids.size), starts = steps.sub(positions);
    const mask = steps.greaterEqual(starts.unsqueeze(1));
    const attend: Attend = (_layer, q, k, v, settings) => gb.attention(q, k, v, { causal: true, mask, ...settings });
    const options = { lengths, recomputes: this.#recomputes(ids.size) };
    const hidden = decoder.hidden(ids.unsqueeze(0), positions.unsqueeze(0), attend, options).squeeze(0);

    const most = Math.ceil(mostLogitBytes / (4 * decoder.config.vocabulary)), pieces = Math.ceil(targets.size / most);
    const pieceLoss = (rows: Tensor, targets: Tensor, weights: Tensor): Tensor => {
      return gb.crossEntropy(decoder.logits(rows), targets, { reduction: "none" }).mul(weights).sum();
    };
    const chosen = gb.take(hidden, places),
      edge = (piece: number): number[] => [Math.floor(targets.size * piece / pieces)];
    return Array.from({ length: pieces }, (_, piece) => {
      const [rows, ofRows, shares] = [chosen, targets, weights].map((x) => x.slice(edge(piece), edge(piece + 1)));
      return (pieces > 1 ? gb.recompute(pieceLoss) : pieceLoss)(rows, ofRows, shares);
    }).reduce((sum, each) => sum.add(each));
  }

  /** Running each layer again takes half as long again, so it is only for a row whose activations would be large. */
  #recomputes(steps: number): boolean {
    const { device, config: { layers, width, mlpWidth, experts } } = this.decoder;
    const inner = Math.max(mlpWidth, experts ? experts.used * (experts.mlpWidth + width) : 0);
    const bytes = 4 * steps * layers * (8 * width + 4 * inner), memory = capacityOf(device);
    return bytes > (device === "cpu" ? Math.min(2 ** 30, memory / 16) : (memory - this.decoder.bytes) / 8);
  }

  [Symbol.dispose](): void {
    for (const { run } of this.#plans.values()) run[Symbol.dispose]();
    this.#update.dispose();
    this.#optimizer.forget(this.#sums.keys());
    for (const sum of this.#sums.values()) sum.dispose();
  }
}
