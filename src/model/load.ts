// Rebuilds a model from its file. The file only names things; all code comes from Gabbro or from the caller.

import type { FilePath } from "../io/errors.ts";
import { readSafetensors, type Safetensors } from "../io/safetensors.ts";
import { type LoadOptions, loadOptions, localPath } from "../io/source.ts";
import { GabbroError } from "../native/error.ts";
import { type AnyLayer, checkLayer, Layer, type LayerOptions, registeredLayers } from "../nn/layer.ts";
import { replayFunction, type SavedFunction } from "../nn/saved_op.ts";
import { inFormOf, input, listOf, type SymbolicTensor, type Tensors } from "../nn/symbolic.ts";
import * as ops from "../ops/mod.ts";
import type { Optimizer } from "../optim/optimizer.ts";
import {
  checkArguments,
  checkBoolean,
  checkChoice,
  checkInteger,
  checkOptions,
  invalidArgument,
  isRecord,
  shown,
} from "../tensor/arguments.ts";
import { type Device, resolveModelDevice } from "../tensor/device.ts";
import { floatDtypes } from "../tensor/dtype.ts";
import { withModes } from "../tensor/modes.ts";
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
import { restoreTraining } from "./training_state.ts";
import { ChangedCode } from "./verify/fingerprint.ts";
import { buildAsSaved, builtInMaker, verifyLayer } from "./verify/layers.ts";
import { verifyFunction } from "./verify/objective.ts";

/** Options of {@linkcode loadModel}. */
export interface LoadModelOptions extends LoadOptions {
  /** `"auto"` unless given, or unless `setDefaultDevice` was called. */
  device?: Device;
  /** Your layers' classes, or functions that make them, by kind; and your activations, losses and metrics by name. */
  custom?: Record<string, ((...args: never[]) => unknown) | (new (options: never) => AnyLayer)>;
  /** False accepts code in `custom` that no longer computes what it did when the model was saved. */
  verify?: boolean;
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

function refuseUse({ advice }: Missing): never {
  throw new GabbroError("invalid_state", `${op}: the model was loaded for prediction only; ${advice}`);
}

function isLayerClass(value: unknown): value is new (options: LayerOptions) => AnyLayer {
  return typeof value === "function" && value.prototype instanceof Layer;
}

/** Errors that say nothing against the file. */
function isPassing(error: unknown): boolean {
  return error instanceof GabbroError && ["out_of_memory", "device_lost", "no_device", "library"].includes(error.code);
}

/** Says which layer an error came from, as one from a user's code would not. */
function naming<Result>(layer: string, run: () => Result): Result {
  try {
    return run();
  } catch (cause) {
    if (isPassing(cause) || !(cause instanceof Error)) throw cause;
    throw new Error(`the layer ${shown(layer)} fails with its saved options: ${cause.message}`, { cause });
  }
}

class Decoder {
  readonly layers: AnyLayer[] = [];
  readonly #custom: Map<string, unknown>;

  constructor(readonly tensors: Map<string, Tensor>, custom: LoadModelOptions["custom"], readonly device: string) {
    this.#custom = new Map(Object.entries(custom ?? {}));
  }

  value(saved: Encoded, standInFor?: (name: string) => unknown): unknown {
    if (Array.isArray(saved)) return saved.map((item) => this.value(item, standInFor));
    if (!isRecord(saved)) return saved;
    if ("$layer" in saved) return this.#earlierLayer(saved.$layer);
    if ("$bytes" in saved) return this.tensors.get(saved.$bytes as string)?.data("u8");
    if ("$number" in saved) return Number(saved.$number);
    if ("$op" in saved) {
      return ops[checkChoice("the options", "an op", saved.$op as "relu", Object.keys(ops) as "relu"[])];
    }
    if (!("$function" in saved)) {
      return Object.fromEntries(Object.entries(saved).map(([key, item]) => [key, this.value(item, standInFor)]));
    }
    const name = String(saved.$function);
    if (this.#custom.has(name)) return this.#custom.get(name);
    if (standInFor) return standInFor(name);
    throw missing("function", name);
  }

  /** Predicting needs neither the loss nor the metrics, so stand-ins take the place of those that are missing. */
  objective(saved: Encoded): { objective: ObjectiveOptions; firstMissing: Missing | undefined } {
    let firstMissing: Missing | undefined;
    const objective = this.value(saved, (name) => {
      const error = missing("function", name);
      firstMissing ??= error;
      const standIn = Object.defineProperty(() => refuseUse(error), "name", { value: name });
      this.#custom.set(name, standIn);
      return standIn;
    });
    return { objective: objective as ObjectiveOptions, firstMissing };
  }

  #earlierLayer(position: unknown): AnyLayer {
    return this.layers[checkInteger("a layer", "its position", position, 0, this.layers.length - 1)];
  }

  /** Weights are made as they were at first. They are about to be overwritten, so the random stream is put back. */
  async add(saved: SavedLayer, namesClasses: boolean): Promise<void> {
    const { kind, dtype, graph, recorded } = saved;
    const replay = (name: string) =>
      Object.defineProperty(replayFunction(this.value(recorded) as SavedFunction), "name", { value: name });
    const options = this.value(saved.options, recorded ? replay : undefined) as LayerOptions;
    const maker = graph ? () => new Model(kind, options, this.#graph(graph)) : this.#maker(saved, namesClasses);
    const defaults = { device: this.device, dtype: checkChoice(kind, "dtype", dtype, floatDtypes) };
    const made = withModes(defaults, () => withoutDrawing(() => maker(options)));
    const layer = checkLayer(op, await made, `what makes ${shown(kind)}`);
    layer.weightDtype = dtype;
    this.layers.push(layer);
  }

  /** A user's layer or function may share its name with a built-in kind, and a subclass its kind with its parent. */
  #maker({ kind, class: className }: SavedLayer, namesClasses: boolean): (options: LayerOptions) => unknown {
    const byKind = this.#custom.get(kind), byClass = this.#custom.get(className ?? kind);
    const standard = className === undefined ? builtInMaker(kind) ?? registeredLayers.get(kind) : undefined;
    const isSubclass = isLayerClass(byClass) && (!isLayerClass(byKind) || byClass.prototype instanceof byKind);
    const own = isSubclass ? byClass : byKind;
    const found = standard && (namesClasses || !isLayerClass(own)) ? standard : own;
    if (typeof found !== "function") {
      throw kind === "onnx"
        ? new Missing(`it contains an ONNX network, so import "gabbro/onnx" before loadModel`)
        : missing("layer", kind);
    }
    return (options) => naming(kind, () => isLayerClass(found) ? new found(options) : found(options));
  }

  #graph({ inputs, steps, outputs, inferred }: SavedGraph): Graph {
    const starts = inputs.map((each) => input(each)), values = [...starts];
    const valueAt = (number: number) => values[checkInteger("a value", "its number", number, 0, values.length - 1)];
    const valuesOf = (form: number | number[]) => inFormOf(form, listOf(form).map(valueAt));
    for (const { layer, inputs: given, training } of steps) {
      const earlier = this.#earlierLayer(layer);
      values.push(...listOf<SymbolicTensor>(naming(earlier.name, () => earlier.apply(valuesOf(given), { training }))));
    }
    return connect(op, starts, valuesOf(outputs), inferred === true);
  }
}

async function rebuild(
  decoder: Decoder,
  { writer, layers, frozenLayers, frozenWeights }: SavedArchitecture,
): Promise<Model<Tensors>> {
  for (const layer of layers) await decoder.add(layer, writer !== undefined);
  const model = decoder.layers.at(-1);
  if (!(model instanceof Model)) throw invalidArgument("the architecture", "its last layer is not a model");
  const isInFolder = (name: string) => Object.values(folders).some((each) => name.startsWith(each));
  const built = model.weights();
  if ([...decoder.tensors.keys()].some((name) => !isInFolder(name) && !Object.hasOwn(built, name))) {
    layers.forEach(({ fingerprints = [] }, i) => buildAsSaved(decoder.layers[i], fingerprints));
  }
  model.place(decoder.device);
  const weights = model.weights(), isWeight = (name: string) => Object.hasOwn(weights, name) || !isInFolder(name);
  model.loadWeights(Object.fromEntries([...decoder.tensors].filter(([name]) => isWeight(name))));
  for (const [layer, prefix] of model.allLayers()) layer.trainable = !frozenLayers.includes(prefix);
  for (const [name, weight] of Object.entries(weights)) weight.requiresGrad = !frozenWeights.includes(name);
  return model;
}

function optimizerOf({ name, options, lr }: SavedTraining["optimizer"], weights: Record<string, Tensor>): Optimizer {
  const named = (names: readonly string[]) => names.map((each) => weights[each]);
  const make = optimizers[checkChoice("training", "the optimizer", name, Object.keys(optimizers) as "adam"[])];
  const optimizer = make({
    ...options,
    params: options.params && named(options.params),
    // A group may have held only another model's weights.
    groups: options.groups.filter(({ params }) => params.length > 0)
      .map((group) => ({ ...group, params: named(group.params) })),
  });
  optimizer.lr = lr;
  return optimizer;
}

function resume(model: Model<Tensors>, decoder: Decoder, saved: SavedTraining): void {
  const { clipNorm, dtype, accumulate, ema } = saved;
  if (saved.splitSeed !== undefined) model.splitSeed = checkInteger("training", "splitSeed", saved.splitSeed);
  model.computeDtype = dtype && checkChoice("training", "dtype", dtype, floatDtypes);
  const { objective, firstMissing } = decoder.objective(saved.objective);
  const weights = model.weights();
  if (saved.optimizer.options.params?.length === 0) {
    model.compileAdvice = "its optimizer updated none of its weights, so call compile({ optimizer, loss }) first";
    return;
  }
  const optimizer = optimizerOf(saved.optimizer, weights);
  // A clipNorm of 0 was once accepted, and trained nothing.
  model.configure({
    ...objective,
    optimizer,
    clipNorm: clipNorm || undefined,
    dtype,
    accumulate,
    ema,
    device: decoder.device,
  }, false);
  const trainer = model.trainer as Trainer;
  if (firstMissing) {
    trainer.pendingChecks.push(() => refuseUse(firstMissing));
    trainer.fingerprintsOfMissingCode = saved.fingerprints ?? [];
  }
  restoreTraining(weights, trainer, saved, Object.fromEntries(decoder.tensors));
}

function verifyCode(
  model: Model<Tensors>,
  { layers, tensors }: Decoder,
  { layers: saved }: SavedArchitecture,
  training: SavedTraining | undefined,
): void {
  const prefixes = model.allLayers();
  layers.forEach((layer, i) => {
    const className = saved[i].class, prefix = prefixes.get(layer) ?? "";
    const origin = className && className !== layer.constructor.name ? `, saved from the class ${className},` : "";
    const what = `the layer ${shown(prefix.slice(0, -1) || layer.name)}${origin}`;
    for (const [name, weight] of className === undefined ? [] : Object.entries(layer.weights())) {
      const { dtype } = tensors.get(prefix + name) ?? weight;
      if (dtype === weight.dtype) continue;
      const detail = ` (${shown(prefix + name)} was ${dtype}, and is now ${weight.dtype})`;
      throw new ChangedCode(what, detail, "give custom a class or a function that makes it in that dtype");
    }
    verifyLayer(layer, what, saved[i]);
  });
  const { trainer } = model;
  if (!trainer || trainer.fingerprintsOfMissingCode) return;
  for (const each of training?.fingerprints ?? []) {
    const verify = (op: string) => verifyFunction(op, model, trainer, each);
    // A loss that reads the model's weights may find them through a variable that this call has yet to set.
    if (each.readsWeights) trainer.pendingChecks.push(verify);
    else verify(op);
  }
}

function checkVersion(file: string, { metadata }: Safetensors): void {
  const version = metadata[keys.version];
  if (version === undefined) {
    throw new GabbroError("invalid_file", `${op}: ${file} holds tensors but no model; read it with loadSafetensors`);
  }
  if (version === String(formatVersion)) return;
  const problem = `${file} is in format ${shown(version)}, and this Gabbro reads format ${formatVersion}`;
  throw new GabbroError("unsupported", `${op}: ${problem}; upgrade Gabbro`);
}

/**
 * Loads what `model.save` wrote, compiled as it was and ready to go on training. It runs no code from the file,
 * and refuses code in `custom` that does not compute what the model's did.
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
  checkArguments(op, arguments, 2);
  const { custom = {}, verify = true } = checkOptions(op, options, ["device", "custom", "verify", ...loadOptions]);
  if (!isRecord(custom) || Object.values(custom).some((each) => typeof each !== "function")) {
    throw invalidArgument(op, "custom must be a record of classes and functions, such as { MyLayer }");
  }
  checkBoolean(op, "verify", verify);
  const device = resolveModelDevice(op, options.device);
  const local = await localPath(op, path, "safetensors", options);
  const contents = await readSafetensors(op, local, { device: "cpu", signal: options.signal });
  const file = JSON.stringify(local), { metadata } = contents;
  const decoder = new Decoder(new Map(Object.entries(contents.tensors)), custom, device);
  try {
    checkVersion(file, contents);
    try {
      const architecture: SavedArchitecture = JSON.parse(metadata[keys.architecture]);
      const training: SavedTraining | undefined = keys.training in metadata
        ? JSON.parse(metadata[keys.training])
        : undefined;
      const model = await rebuild(decoder, architecture);
      if (training) resume(model, decoder, training);
      if (verify) verifyCode(model, decoder, architecture, training);
      model.metadata = Object.fromEntries(Object.entries(metadata).filter(([key]) => !key.startsWith(keys.prefix)));
      return model as Model<Out>;
    } catch (cause) {
      for (const layer of decoder.layers.toReversed()) layer.dispose();
      if (cause instanceof Missing || cause instanceof ChangedCode || isPassing(cause)) throw cause;
      const reason = cause instanceof Error ? cause.message : shown(cause);
      throw new GabbroError("invalid_file", `${op}: the model in ${file} cannot be rebuilt: ${reason}`, { cause });
    }
  } finally {
    for (const x of decoder.tensors.values()) x.dispose();
  }
}
