import { type Data, digestOf, disposeExamples, type Examples, mapColumns, rowCount } from "../data/examples.ts";
import { type Batches, type Feed, feedBatches, feedRows, isBatches, select, type Selection } from "../data/feed.ts";
import type { Portion, Sharing } from "../distributed/share.ts";
import type { Team } from "../distributed/team.ts";
import { allocateTensor, copyToHost, readBytes, writeBytes } from "../graph/storage.ts";
import { jit, type JitControls } from "../jit/jit.ts";
import { inFormOf, listOf, type Tensors } from "../nn/symbolic.ts";
import { persistent } from "../ops/create.ts";
import { withMask } from "../ops/mask.ts";
import { invalidArgument, isRecord, shapeMismatch, shown } from "../tensor/arguments.ts";
import { dtypeBytes, type FloatDtype, isFloat } from "../tensor/dtype.ts";
import { sameShape } from "../tensor/layout.ts";
import { withModes } from "../tensor/modes.ts";
import { overBatch } from "../tensor/share.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { forAnyLength } from "./even_sizes.ts";
import type { Intake } from "./intake.ts";
import type { Network } from "./network.ts";
import { askForRoom, pump } from "./pump.ts";

const op = "predict";

type Forward = (batch: Examples, dtype: FloatDtype | undefined, sharing?: Sharing) => Tensor[];

export interface Prediction {
  readonly batchSize: number;
  readonly dtype: FloatDtype | undefined;
  readonly signal: AbortSignal | undefined;
  readonly team: Team | undefined;
  /** Throws if it should not go on. */
  check(): void;
}

/** Runs a model on batches. It keeps nothing between calls but plans, so any number of them may overlap. */
export class Predictor {
  readonly forward: Forward & JitControls<Parameters<Forward>>;
  readonly #network: Network<Tensors>;
  readonly #intake: Intake;
  /** In a group: set just before each batch, which reads it at once. */
  #portion: Portion | undefined;

  constructor(network: Network<Tensors>, intake: Intake) {
    this.#network = network;
    this.#intake = intake;
    this.forward = jit<Forward>((batch, dtype, sharing) => {
      const share = sharing?.team.share(rowCount(batch), sharing, () => this.#portion as Portion);
      const apply = (inputs: readonly Tensor[]) => network.apply([...inputs], { training: false, dtype });
      const outputs = listOf(withModes({ share }, () => overBatch(intake.converted(batch), apply, network)));
      const results = outputs.map((y) => withMask(dtype && isFloat(y.dtype) ? y.cast("f32") : y, null));
      return forAnyLength(network, undefined, results);
    });
  }

  async predict(x: Data | Batches<Data | { x: Data }>, prediction: Prediction): Promise<Tensors> {
    const { team, batchSize } = prediction, network = this.#network;
    if (isBatches(x)) {
      team?.models.begin(op, network, {});
      const inputsOf = (batch: unknown) => (isRecord(batch) ? batch.x : batch) as Data;
      const prepare = (batch: unknown, index: number) =>
        Promise.resolve(this.#intake.inputs(`${op}: batch ${index + 1}`, inputsOf(batch)));
      return await this.#drain(feedBatches(op, x as Batches<unknown>, prepare, prediction.signal), prediction);
    }
    const examples = this.#intake.inputs(op, x as Data);
    try {
      const size = rowCount(examples);
      team?.models.begin(op, network, { settings: { batchSize }, data: { "the samples": await digestOf(examples) } });
      // One batch is queued at once, so it sees the weights as they are at the call.
      if (size <= batchSize && !team) {
        askForRoom();
        return await this.#collect((queue) => queue([{ examples, order: undefined, start: 0, size }]), prediction);
      }
      return await this.#drain(feedRows(examples, undefined, batchSize), prediction);
    } finally {
      disposeExamples(examples);
    }
  }

  async #drain(whole: Feed, prediction: Prediction): Promise<Tensors> {
    const { team } = prediction, room = () => mostBatchesInChunk;
    await using feed = team?.feed(op, whole, this.#network) ?? whole;
    return await this.#collect((queue) => pump(feed, { queue, room, agree: team?.agreeOnChunk }), prediction);
  }

  async #collect(run: (queue: Queue) => Promise<void>, { dtype, check }: Prediction): Promise<Tensors> {
    /** For each batch, its outputs on the CPU. */
    const parts: Tensor[][] = [];
    const queue: Queue = async (chunk) => {
      check();
      const copies: Promise<unknown>[] = [];
      try {
        for (const selection of chunk) {
          const own = parts[parts.length] = [] as Tensor[];
          copies.push(...this.#queueBatch(selection, dtype).map(async (copy, i) => own[i] = await copy));
        }
      } finally {
        await Promise.allSettled(copies);
      }
      await Promise.all(copies);
    };
    try {
      await run(queue);
      check();
      if (parts.length === 0) throw invalidArgument(op, "the iterable gave no samples");
      const outputs = parts.length === 1 ? parts.pop() as Tensor[] : joinOutputs(parts);
      return inFormOf(this.#network.graph(op).outputs, outputs);
    } finally {
      for (const part of parts.flat()) part.dispose();
    }
  }

  // Picking the rows is a plan of its own, so that the model's plan depends on the batch's shape alone.
  #queueBatch(selection: Selection, dtype: FloatDtype | undefined): Promise<Tensor>[] {
    const device = this.#network.place(), { sharing, portion } = selection;
    this.#portion = portion;
    const run = () => {
      const batch = mapColumns(select(op, selection, () => selection.start), (x) => x.to(device));
      return this.forward(batch, dtype, sharing).map((y) =>
        sharing && portion ? Promise.resolve(sharing.team.joinRows(op, y, portion)) : copyToHost(op, y)
      );
    };
    return persistent(() => withModes({ device, dtype: "f32", queued: !sharing }, run));
  }
}

type Queue = (chunk: Selection[]) => Promise<void>;

/** Few enough that queueing a chunk of tiny batches does not hold up the event loop. */
const mostBatchesInChunk = 64;

/** Copies bytes on the host: an op would have to wait behind whatever else the CPU has queued. */
function joinOutputs(parts: readonly Tensor[][]): Tensor[] {
  return persistent(() =>
    parts[0].map(({ shape, dtype }, i) => {
      const pieces = parts.map((outputs) => outputs[i]);
      const odd = pieces.find((piece) => !sameShape(piece.shape.slice(1), shape.slice(1)));
      if (odd) {
        throw shapeMismatch(op, `batches gave outputs ${shown(shape)} and ${shown(odd.shape)}; predict each alone`);
      }
      const whole = allocateTensor(
        op,
        shape.with(0, pieces.reduce((rows, piece) => rows + piece.shape[0], 0)),
        dtype,
        "cpu",
      );
      let offset = 0;
      for (const piece of pieces) {
        const bytes = new Uint8Array(piece.size * dtypeBytes[dtype]);
        readBytes(op, piece, 0, bytes);
        writeBytes(op, whole, offset, bytes);
        offset += bytes.length;
      }
      return whole;
    })
  );
}
