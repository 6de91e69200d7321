import type { Data } from "../data/examples.ts";
import { type Batches, isBatches } from "../data/feed.ts";
import type { FilePath } from "../io/errors.ts";
import { GabbroError } from "../native/error.ts";
import { type AnyLayer, asModel, checkLayer, type LayerOptions, type SaveOptions } from "../nn/layer.ts";
import "../nn/op_layer.ts";
import { checkBatched } from "../nn/probe.ts";
import { inFormOf, listOf, SymbolicTensor, type Tensors } from "../nn/symbolic.ts";
import { Optimizer } from "../optim/optimizer.ts";
import { adam, adamw, checkDecay, muon, rmsprop, sgd } from "../optim/rules.ts";
import {
  checkArguments,
  checkChoice,
  checkInteger,
  checkList,
  checkNumber,
  checkOptions,
  checkSignal,
  invalidArgument,
  isRecord,
  shown,
  throwIfAborted,
} from "../tensor/arguments.ts";
import { type Device, resolveDevice, resolveModelDevice } from "../tensor/device.ts";
import { type FloatDtype, floatDtypes } from "../tensor/dtype.ts";
import { inTurn, teamOf } from "../tensor/share.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { evaluate, fit } from "./fit.ts";
import type { History } from "./history.ts";
import { Intake } from "./intake.ts";
import { connect, connectChain, type Graph, Network } from "./network.ts";
import { type Logs, Objective, type ObjectiveOptions } from "./objective.ts";
import {
  defaultBatchSize,
  type EvaluateOptions,
  evaluateOptions,
  type FitOptions,
  fitOptions,
  type PredictOptions,
  predictOptions,
} from "./options.ts";
import { checkOutputs } from "./outputs/check.ts";
import { refuseForBatches, type Session, type Source } from "./passes.ts";
import { Predictor } from "./predictor.ts";
import { saveModel } from "./save.ts";
import { summaryText } from "./summary.ts";
import { Trainer } from "./trainer.ts";

/** Options of `Model.compile`. */
export interface CompileOptions extends ObjectiveOptions {
  /** An optimizer, or the name of one with its defaults; `"adam"` unless given. */
  optimizer?: "adam" | "adamw" | "sgd" | "rmsprop" | "muon" | Optimizer;
  /** `"auto"` unless given, or unless `setDefaultDevice` was called. */
  device?: Device;
  /** Mixed precision: layers multiply in this dtype, while weights and losses stay as they are. f16 scales the loss. */
  dtype?: FloatDtype;
  /** Scales the gradients down together whenever their joint L2 norm exceeds this. */
  clipNorm?: number;
  /** Takes one step for every so many batches: 4 with batches of 8 is a batch of 32, in the memory of 8. */
  accumulate?: number;
  /**
   * Keeps a moving average of the trained weights, with this decay at each step; true is 0.99. Validation, callbacks at
   * the end of an epoch, and all that follows `fit` get the averages.
   */
  ema?: number | boolean;
}

export const optimizers = { adam, adamw, sgd, rmsprop, muon };

/**
 * A network that can be trained, run and saved. Make one with {@linkcode sequential}, {@linkcode model} or
 * {@linkcode loadModel}. It is also a layer, so it can be part of another model or serve a hand-written loop.
 */
export class Model<Out extends Tensors = Tensor> extends Network<Out> {
  /** The strings that were saved with it. */
  metadata: Record<string, string> = {};
  /** @internal Picks the rows of `validationSplit`. It is saved, so that a resumed run holds out the same ones. */
  splitSeed: number | undefined = undefined;
  /** @internal */
  trainer: Trainer | undefined = undefined;
  /** @internal What to tell someone who needs it compiled. */
  compileAdvice = "call compile({ optimizer, loss }) first";
  /** @internal Mixed precision. */
  computeDtype: FloatDtype | undefined = undefined;
  readonly #intake: Intake;
  readonly #predictor: Predictor;
  /** One that `compile` made from a name, and that nobody has asked for, so its state can go with it. */
  #ownOptimizer: Optimizer | undefined;
  #isTraining = false;

  /** @internal */
  constructor(kind: string, options: LayerOptions, parts: Graph | readonly AnyLayer[]) {
    super(kind, options, parts);
    this.#intake = new Intake(this);
    this.#predictor = new Predictor(this, this.#intake);
  }

  /** Sets how it is trained and evaluated, and moves it to its device. Its weights stay the same Tensor objects. */
  compile(options: CompileOptions): this {
    checkArguments("compile", arguments, 1);
    return this.configure(options, this.isConnected);
  }

  /** @internal A loaded model's outputs are checked only once it is trained or evaluated, so that it always opens. */
  configure(options: CompileOptions, checksOutputs: boolean): this {
    const op = "compile";
    this.#checkIdle(op);
    checkOptions(op, options, [
      ...["optimizer", "loss", "lossWeights", "metrics", "labelSmoothing"] as const,
      ...["device", "dtype", "clipNorm", "accumulate", "ema"] as const,
    ]);
    const { optimizer: given = "adam", dtype, clipNorm } = options;
    const names = Object.keys(optimizers) as (keyof typeof optimizers)[];
    const optimizer = given instanceof Optimizer ? given : optimizers[checkChoice(op, "optimizer", given, names)]();
    if (dtype !== undefined) checkChoice(op, "dtype", dtype, floatDtypes);
    if (clipNorm !== undefined && checkNumber(op, "clipNorm", clipNorm, 0) === 0) {
      throw invalidArgument(op, "a clipNorm of 0 would zero every gradient; leave it out for no clipping");
    }
    const accumulate = checkInteger(op, "accumulate", options.accumulate ?? 1, 1) > 1 ? options.accumulate : undefined;
    if (accumulate && optimizer.isLazy) {
      throw invalidArgument(op, "accumulated gradients are dense, so the optimizer cannot be lazy; use larger batches");
    }
    const ema = options.ema === true
      ? 0.99
      : checkDecay(op, "ema", options.ema === false ? 0 : options.ema ?? 0) || undefined;
    const objective = new Objective(op, this.outputNames, options);
    if (checksOutputs) checkOutputs(this.graph(op), this.device, objective);
    this.place(resolveModelDevice(op, options.device));
    if (this.#ownOptimizer !== optimizer) this.#ownOptimizer?.forget(this.allWeights());
    this.#ownOptimizer = given === optimizer ? undefined : optimizer;
    this.trainer?.dispose();
    this.trainer = new Trainer(this, this.#intake, { objective, optimizer, clipNorm, dtype, accumulate, ema });
    this.computeDtype = dtype;
    return this;
  }

  /** Moves it to a device. */
  override to(device: Device): this {
    checkArguments("to", arguments, 1);
    this.#checkIdle("to");
    this.place(resolveDevice("to", device ?? "undefined"));
    return this;
  }

  /** The optimizer that it was compiled with. */
  get optimizer(): Optimizer {
    this.#ownOptimizer = undefined;
    return this.#compiled("optimizer").settings.optimizer;
  }

  /** The epochs that the last `fit` had finished, counting its `initialEpoch`. A saved model remembers them. */
  get completedEpochs(): number {
    return this.trainer?.run.epochs ?? 0;
  }

  /** How many plans each method has made: one for each shape of batch that it has met. */
  get traces(): { fit: number; evaluate: number; predict: number } {
    const { trainStep, testStep } = this.trainer ?? {};
    return { fit: trainStep?.traces ?? 0, evaluate: testStep?.traces ?? 0, predict: this.#predictor.forward.traces };
  }

  /** Trains on batches from an iterable. Each is checked as it comes, and prepared while the one before it runs. */
  fit(batches: Batches, options?: Omit<FitOptions, "sampleWeight" | "validationSplit">): Promise<History>;
  /**
   * Trains on samples and their targets, all of which are checked before any weight changes.
   *
   * @example
   * ```ts
   * const model = gb.sequential([gb.layers.dense({ units: 8, activation: "tanh" }), gb.layers.dense({ units: 1 })]);
   * model.compile({ optimizer: gb.adam({ lr: 0.05 }), loss: "binaryCrossentropy", metrics: ["accuracy"] });
   * const history = await model.fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0], { epochs: 100, verbose: false });
   * console.log(history.accuracy.at(-1));
   * ```
   */
  fit(x: Data, y: Data, options?: FitOptions): Promise<History>;
  async fit(x: Data | Batches, y?: Data | FitOptions, last?: FitOptions): Promise<History> {
    const op = "fit";
    checkArguments(op, arguments, 3);
    this.#checkIdle(op);
    const [source, options] = sourceOf(op, x, y, last);
    const session = this.#session(op, checkOptions(op, options, fitOptions));
    this.#isTraining = true;
    try {
      return await inTurn(op, session.team, () => fit(session, source, options));
    } finally {
      this.#isTraining = false;
    }
  }

  /** The loss and metrics over batches from an iterable. */
  evaluate(batches: Batches, options?: Pick<EvaluateOptions, "signal" | "group">): Promise<Logs>;
  /** The loss and metrics over all the samples. */
  evaluate(x: Data, y: Data, options?: EvaluateOptions): Promise<Logs>;
  async evaluate(x: Data | Batches, y?: Data | EvaluateOptions, last?: EvaluateOptions): Promise<Logs> {
    const op = "evaluate";
    checkArguments(op, arguments, 3);
    const [source, options] = sourceOf(op, x, y, last);
    const session = this.#session(op, checkOptions(op, options, evaluateOptions));
    return await inTurn(op, session.team, () => evaluate(session, source, options));
  }

  /** The outputs for these samples, or for batches of them, on the CPU. Calls may overlap, and may run during `fit`. */
  async predict(x: Data | Batches<Data | { x: Data }>, options: PredictOptions = {}): Promise<Out> {
    const op = "predict";
    checkArguments(op, arguments, 2);
    const { batchSize = defaultBatchSize, signal, group } = checkOptions(op, options, predictOptions);
    checkInteger(op, "batchSize", batchSize, 1);
    if (isBatches(x)) refuseForBatches(op, options, ["batchSize"]);
    const team = teamOf(op, group), check = this.#guard(op, signal);
    const prediction = { batchSize, dtype: this.computeDtype, signal, check, team };
    return await inTurn(op, team, () => this.#predictor.predict(x, prediction)) as Out;
  }

  /**
   * Writes the architecture, weights and training state, as they are at this call, to one safetensors file. The file
   * is replaced atomically.
   */
  override async save(path: FilePath, options: SaveOptions = {}): Promise<void> {
    checkArguments("save", arguments, 2);
    await saveModel(this, path, checkOptions("save", options, ["metadata"]).metadata ?? this.metadata);
  }

  /** Prints each layer's output shape and parameter count. */
  override summary(): void {
    checkArguments("summary", arguments, 0);
    console.log("%s", summaryText(this));
  }

  /** The table that `summary` and `console.log` print, or the model's name until it knows the shape of its input. */
  override toString(): string {
    return this.isConnected ? summaryText(this) : this.name;
  }

  /** Frees its plans, its optimizer's state and the layers that no other model contains. Calls under way reject. */
  override dispose(): void {
    checkArguments("dispose", arguments, 0);
    super.dispose();
    this.#predictor.forward.dispose();
    this.trainer?.dispose();
    const weights = this.allWeights();
    this.trainer?.settings.optimizer.forget(this.#ownOptimizer ? weights : weights.filter((x) => x.isDisposed));
  }

  #checkIdle(op: string): void {
    this.checkLive(op);
    if (this.#isTraining) throw new GabbroError("invalid_state", `${op}: the model is training; await that fit first`);
  }

  #compiled(op: string): Trainer {
    this.checkLive(op);
    if (this.trainer) return this.trainer;
    throw new GabbroError("invalid_state", `${op}: the model is not compiled; ${this.compileAdvice}`);
  }

  /** A function that throws once the call should not go on. */
  #guard(op: string, signal: AbortSignal | undefined): () => void {
    checkSignal(op, signal);
    return () => {
      this.checkLive(op);
      throwIfAborted(op, signal);
    };
  }

  #session(op: string, { signal, group }: PredictOptions): Session {
    const trainer = this.#compiled(op), guard = this.#guard(op, signal);
    for (const verify of trainer.pendingChecks) verify(op);
    if (op === "fit") trainer.pendingChecks.length = 0;
    const check = () => {
      guard();
      if (trainer !== this.trainer) {
        throw new GabbroError("invalid_state", `${op}: the model was compiled again meanwhile`);
      }
    };
    return { model: this, trainer, intake: this.#intake, signal, check, team: teamOf(op, group) };
  }
}

Object.defineProperty(Model.prototype, Symbol.for("nodejs.util.inspect.custom"), {
  value(this: Model): string {
    return this.isLive ? this.toString() : `${this.name} (disposed)`;
  },
});

asModel.save = (layer, inputs, path, options) => {
  const graph = connect("save", listOf(inputs), layer.apply(inputs), true);
  // Held once more, so that it outlives the model.
  layer.containers++;
  try {
    using model = new Model<Tensors>("model", {}, graph);
    return model.save(path, options);
  } finally {
    layer.containers--;
  }
};

function sourceOf<Options extends object>(
  op: string,
  x: Data | Batches,
  y: Data | Options | undefined,
  last: Options | undefined,
): [Source, Options] {
  if (y !== undefined && !isRecord(y)) {
    return [{ x: x as Data, y: y as Data }, last === undefined ? {} as Options : last];
  }
  const isListOfPairs = Array.isArray(x) && Array.isArray(x[0]) && typeof x[0][0] === "object";
  if (last === undefined && (isBatches(x) || isListOfPairs)) return [{ batches: x as Batches }, (y ?? {}) as Options];
  throw invalidArgument(op, "it takes x and y, or an iterable of { x, y } batches, and then the options");
}

/**
 * A model whose layers follow one another. Without an {@linkcode input} before them or an `inputShape` on the first,
 * the weights are made when it first meets data.
 *
 * @example
 * ```ts
 * const model = gb.sequential([
 *   gb.layers.dense({ units: 32, activation: "relu", inputShape: [8] }),
 *   gb.layers.dense({ units: 3, activation: "softmax" }),
 * ]);
 * console.log(await model.predict(gb.randn([2, 8])));
 * ```
 */
export function sequential(
  layers: readonly AnyLayer[] | readonly [SymbolicTensor, ...AnyLayer[]],
  options: LayerOptions = {},
): Model {
  const op = "sequential";
  checkArguments(op, arguments, 2);
  const entries = Array.from(checkList<unknown>(op, "the layers", layers));
  const start = entries[0] instanceof SymbolicTensor ? entries[0] : undefined;
  const chain = entries.flatMap((layer, i) => start && i === 0 ? [] : [checkLayer(op, layer, `entry ${i}`)]);
  if (chain.length === 0) throw invalidArgument(op, "it needs at least one layer");
  checkOptions(op, options, ["name", "trainable", ...start ? [] : ["inputShape" as const]]);
  return new Model(op, options, start ? connectChain(op, start, chain) : chain);
}

/** Options of {@linkcode model}. */
export interface ModelOptions<Outputs> extends Omit<LayerOptions, "inputShape"> {
  /** From `input()`. Data is given in this order. */
  inputs: SymbolicTensor | readonly SymbolicTensor[];
  /** From layers applied to the inputs. With a list, predictions are a list too. */
  outputs: Outputs;
}

/**
 * A model of the functional form: whatever leads from some symbolic inputs to some outputs.
 *
 * @example
 * ```ts
 * const input = gb.input({ shape: [16] });
 * const hidden = gb.layers.dense({ units: 16, activation: "relu" }).apply(input);
 * const output = gb.layers.dense({ units: 1 }).apply(gb.layers.add().apply([input, hidden]));
 * gb.model({ inputs: input, outputs: output }).summary();
 * ```
 */
export function model(options: ModelOptions<SymbolicTensor>): Model;
/** With several outputs. */
export function model(options: ModelOptions<readonly SymbolicTensor[]>): Model<Tensor[]>;
export function model(options: ModelOptions<SymbolicTensor | readonly SymbolicTensor[]>): Model<Tensors> {
  const op = "model";
  checkArguments(op, arguments, 1);
  const { inputs, outputs, ...rest } = checkOptions(op, options, ["inputs", "outputs", "name", "trainable"]);
  const [starts, ends] = Object.entries({ inputs, outputs }).map(([name, given]) => {
    const values = listOf(given);
    if (values.length > 0 && values.every((value) => value instanceof SymbolicTensor)) return values;
    throw invalidArgument(op, `${name} must be symbolic tensors, from input() and layer.apply(), not ${shown(given)}`);
  });
  if (new Set(starts).size < starts.length) throw invalidArgument(op, "one input is listed twice");
  checkBatched(op, "an input or an output", [...starts, ...ends]);
  return new Model(op, rest, connect(op, starts, inFormOf(outputs, ends)));
}
