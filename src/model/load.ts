// Rebuilds a model from its file. The file only names things; all code comes from Gabbro or from the caller.

import { checkPath, type FilePath } from "../io/errors.ts";
import { readSafetensors, type Safetensors } from "../io/safetensors.ts";
import { GabbroError } from "../native/error.ts";
import { type AnyLayer, checkLayer, Layer, type LayerOptions, registeredLayers } from "../nn/layer.ts";
import * as builtIn from "../nn/layers/mod.ts";
import { inFormOf, input, listOf, type SymbolicTensor, type Tensors } from "../nn/symbolic.ts";
import * as ops from "../ops/mod.ts";
import { checkChoice, checkInteger, checkOptions, invalidArgument, isRecord, shown } from "../tensor/arguments.ts";
import { type Device, resolveModelDevice, withDefaults } from "../tensor/device.ts";
import { floatDtypes } from "../tensor/dtype.ts";
import { withoutDrawing } from "../tensor/random_state.ts";
import type { Tensor } from "../tensor/tensor.ts";
import {
  type Encoded,
  folders,
  formatVersion,
  keys,
  type SavedArchitecture,
  type SavedGraph,
  type SavedLayer,
  type SavedTraining,
} from "./format.ts";
import { Model, optimizers } from "./model.ts";
import { connect, type Graph } from "./network.ts";
import type { ObjectiveOptions } from "./objective.ts";
import type { Trainer } from "./trainer.ts";

/** Options of {@linkcode loadModel}. */
export interface LoadModelOptions {
  /** `"auto"` unless given, or unless `setDefaultDevice` was called. */
  device?: Device;
  /** Your own layer classes by kind, and your own activations, losses and metrics by function name. */
  custom?: Record<string, ((...args: never[]) => unknown) | (new (options: never) => AnyLayer)>;
}

const op = "loadModel";

/** The file is sound, but needs code that the caller has not given. */
class Missing extends GabbroError {
  constructor(readonly advice: string) {
    super("invalid_argument", `${op}: ${advice}`);
  }
}

function missing(what: string, name: string): Missing {
  const option = `{ custom: { ${shown(name)}: ... } }`;
  return new Missing(`it uses the ${what} ${shown(name)}, so give that to loadModel as ${option}`);
}

class Decoder {
  readonly layers: AnyLayer[] = [];
  readonly #custom: Map<string, unknown>;

  constructor(readonly tensors: Map<string, Tensor>, custom: LoadModelOptions["custom"], readonly device: string) {
    this.#custom = new Map(Object.entries(custom ?? {}));
  }

  value(saved: Encoded): unknown {
    if (Array.isArray(saved)) return saved.map((item) => this.value(item));
    if (!isRecord(saved)) return saved;
    if ("$layer" in saved) return this.#earlierLayer(saved.$layer);
    if ("$bytes" in saved) return this.tensors.get(saved.$bytes as string)?.data("u8");
    if ("$op" in saved) {
      return ops[checkChoice("the options", "an op", saved.$op as "relu", Object.keys(ops) as "relu"[])];
    }
    if (!("$function" in saved)) {
      return Object.fromEntries(Object.entries(saved).map(([key, item]) => [key, this.value(item)]));
    }
    const name = String(saved.$function);
    if (this.#custom.has(name)) return this.#custom.get(name);
    throw missing("function", name);
  }

  #earlierLayer(position: unknown): AnyLayer {
    return this.layers[checkInteger("a layer", "its position", position, 0, this.layers.length - 1)];
  }

  /** Weights are made as they were at first. They are about to be overwritten, so the random stream is put back. */
  async add({ kind, options: encoded, dtype, graph }: SavedLayer): Promise<void> {
    const options = this.value(encoded) as LayerOptions;
    const make = () => graph ? new Model(kind, options, this.#graph(graph)) : this.#maker(kind)(options);
    const made = withDefaults(this.device, checkChoice(kind, "dtype", dtype, floatDtypes), () => withoutDrawing(make));
    const layer = checkLayer(op, await made, `what makes ${shown(kind)}`);
    layer.weightDtype = dtype;
    this.layers.push(layer);
  }

  #maker(kind: string): (options: LayerOptions) => unknown {
    const found = this.#custom.get(kind) ?? new Map(Object.entries(builtIn)).get(kind) ?? registeredLayers.get(kind);
    if (typeof found !== "function") {
      throw kind === "onnx"
        ? new Missing(`it contains an ONNX network, so import "gabbro/onnx" before loadModel`)
        : missing("layer", kind);
    }
    return (options) => found.prototype instanceof Layer ? Reflect.construct(found, [options]) : found(options);
  }

  #graph({ inputs, steps, outputs, inferred }: SavedGraph): Graph {
    const starts = inputs.map((each) => input(each)), values = [...starts];
    const valueAt = (number: number) => values[checkInteger("a value", "its number", number, 0, values.length - 1)];
    const valuesOf = (form: number | number[]) => inFormOf(form, listOf(form).map(valueAt));
    for (const { layer, inputs: given, training } of steps) {
      values.push(...listOf<SymbolicTensor>(this.#earlierLayer(layer).apply(valuesOf(given), { training })));
    }
    return connect(op, starts, valuesOf(outputs), inferred === true);
  }

  /** The tensors under a folder, without it. */
  within(folder: string): Record<string, Tensor> {
    const inside = [...this.tensors].filter(([name]) => name.startsWith(folder));
    return Object.fromEntries(inside.map(([name, x]) => [name.slice(folder.length), x]));
  }
}

async function rebuild(
  decoder: Decoder,
  { layers, frozenLayers, frozenWeights }: SavedArchitecture,
): Promise<Model<Tensors>> {
  for (const layer of layers) await decoder.add(layer);
  const model = decoder.layers.at(-1);
  if (!(model instanceof Model)) throw invalidArgument("the architecture", "its last layer is not a model");
  model.place(decoder.device);
  const weights = model.weights();
  const isWeight = (name: string) =>
    Object.hasOwn(weights, name) || !Object.values(folders).some((each) => name.startsWith(each));
  model.loadWeights(Object.fromEntries([...decoder.tensors].filter(([name]) => isWeight(name))));
  for (const [layer, prefix] of model.allLayers()) layer.trainable = !frozenLayers.includes(prefix);
  for (const [name, weight] of Object.entries(weights)) weight.requiresGrad = !frozenWeights.includes(name);
  return model;
}

function resume(model: Model<Tensors>, decoder: Decoder, saved: SavedTraining): void {
  const { optimizer: { name, options, lr }, clipNorm, dtype } = saved;
  if (saved.splitSeed !== undefined) model.splitSeed = checkInteger("training", "splitSeed", saved.splitSeed);
  model.computeDtype = dtype && checkChoice("training", "dtype", dtype, floatDtypes);
  let objective: ObjectiveOptions;
  try {
    objective = decoder.value(saved.objective) as ObjectiveOptions;
  } catch (error) {
    // Predicting needs neither the loss nor the metrics.
    if (!(error instanceof Missing)) throw error;
    model.compileAdvice = error.advice;
    return;
  }
  const weights = model.weights();
  const groups = options.groups.map((group) => ({ ...group, params: group.params.map((each) => weights[each]) }));
  const make = optimizers[checkChoice("training", "the optimizer", name, Object.keys(optimizers) as "adam"[])];
  const optimizer = make({ ...options, groups });
  optimizer.lr = lr;
  const trainer = model.compile({ ...objective, optimizer, clipNorm, dtype, device: decoder.device })
    .trainer as Trainer;
  optimizer.loadState(weights, decoder.within(folders.optimizer));
  const lossScale = decoder.within(folders.lossScale);
  for (const [slot, contents] of Object.entries(trainer.lossScale.state)) contents.assign(lossScale[slot]);
  trainer.epochs = checkInteger("training", "epochs", saved.epochs, 0);
  trainer.steps = checkInteger("training", "steps", saved.steps, 0);
}

function checkVersion(file: string, { metadata }: Safetensors): void {
  const version = metadata[keys.version];
  if (version === undefined) {
    throw new GabbroError("invalid_file", `${op}: ${file} holds tensors but no model; read it with loadSafetensors`);
  }
  if (version === String(formatVersion)) return;
  const problem = `${file} is in format ${
    shown(version)
  }, and this Gabbro reads format ${formatVersion}; upgrade Gabbro`;
  throw new GabbroError("unsupported", `${op}: ${problem}`);
}

/** Errors that say nothing against the file. */
const passingCodes = ["out_of_memory", "device_lost", "no_device", "library"];

/**
 * Loads what `model.save` wrote, compiled as it was and ready to go on training. It runs no code from the file.
 * For a model with several outputs, write `loadModel<gb.Tensor[]>(path)`.
 *
 * @example
 * ```ts
 * await gb.sequential([gb.layers.dense({ units: 2, inputShape: [4] })]).save("model.safetensors");
 * const model = await gb.loadModel("model.safetensors");
 * console.log(await model.predict([[1, 2, 3, 4]]));
 * ```
 */
export async function loadModel<Out extends Tensors = Tensor>(
  path: FilePath,
  options: LoadModelOptions = {},
): Promise<Model<Out>> {
  const { custom = {} } = checkOptions(op, options, ["device", "custom"]);
  if (!isRecord(custom) || Object.values(custom).some((each) => typeof each !== "function")) {
    throw invalidArgument(op, "custom must be a record of classes and functions, such as { MyLayer }");
  }
  const device = resolveModelDevice(op, options.device);
  const contents = await readSafetensors(op, path, { device: "cpu" });
  const file = JSON.stringify(checkPath(op, path)), { metadata } = contents;
  const decoder = new Decoder(new Map(Object.entries(contents.tensors)), custom, device);
  try {
    checkVersion(file, contents);
    try {
      const model = await rebuild(decoder, JSON.parse(metadata[keys.architecture]));
      if (keys.training in metadata) resume(model, decoder, JSON.parse(metadata[keys.training]));
      model.metadata = Object.fromEntries(Object.entries(metadata).filter(([key]) => !key.startsWith(keys.prefix)));
      return model as Model<Out>;
    } catch (cause) {
      for (const layer of decoder.layers.toReversed()) layer.dispose();
      if (cause instanceof Missing || (cause instanceof GabbroError && passingCodes.includes(cause.code))) throw cause;
      const problem = `the model in ${file} cannot be rebuilt: ${
        cause instanceof Error ? cause.message : shown(cause)
      }`;
      throw new GabbroError("invalid_file", `${op}: ${problem}`, { cause });
    }
  } finally {
    for (const x of decoder.tensors.values()) x.dispose();
  }
}
