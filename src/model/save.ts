import type { FilePath } from "../io/errors.ts";
import { writeSafetensors } from "../io/safetensors.ts";
import { type AnyLayer, Layer } from "../nn/layer.ts";
import { inFormOf, listOf, type SymbolicTensor, type Tensors } from "../nn/symbolic.ts";
import * as ops from "../ops/mod.ts";
import { checkDepth, invalidArgument, isRecord, shown } from "../tensor/arguments.ts";
import { tidy } from "../tensor/scope.ts";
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
import type { Model } from "./model.ts";
import { type Graph, Network } from "./network.ts";
import type { Trainer } from "./trainer.ts";

const op = "save";

class Encoder {
  readonly layers: SavedLayer[] = [];
  readonly tensors: [string, Tensor][] = [];
  readonly #positions = new Map<AnyLayer, number>();
  readonly #functions = new Map<string, unknown>();

  layer(layer: AnyLayer): number {
    let position = this.#positions.get(layer);
    if (position === undefined) {
      const graph = layer instanceof Network ? this.#graph(layer.graph(op)) : undefined;
      const options = this.value(layer.layerOptions, `the options of ${shown(layer.name)}`);
      position = this.layers.push({ kind: layer.kind, options, dtype: layer.weightDtype ?? "f32", graph }) - 1;
      this.#positions.set(layer, position);
    }
    return position;
  }

  #graph({ inputs, steps, outputs, isInferred }: Graph): SavedGraph {
    const values = [...inputs, ...steps.flatMap((step) => step.outputs)];
    const numbers = (form: SymbolicTensor | SymbolicTensor[]) =>
      inFormOf(form, listOf(form).map((x) => values.indexOf(x)));
    return {
      inputs: inputs.map(({ shape, dtype, name }) => ({ shape, dtype, name })),
      steps: steps.map((step) => ({
        layer: this.layer(step.layer),
        inputs: numbers(step.inputs),
        training: step.training,
      })),
      outputs: numbers(outputs),
      inferred: isInferred,
    };
  }

  value(value: unknown, where: string, depth = 0): Encoded {
    checkDepth(op, `a value in ${where}`, depth);
    if (value instanceof Layer) return { $layer: this.layer(value) };
    if (typeof value === "function") {
      const own = Object.entries(ops).find(([, each]) => each === value);
      if (own) return { $op: own[0] };
      // Two functions with one name, as anonymous ones have, must not be loaded as one.
      let name = value.name;
      for (let number = 1; (this.#functions.get(name) ?? value) !== value; number++) name = `${value.name}_${number}`;
      this.#functions.set(name, value);
      return { $function: name };
    }
    if (value instanceof Uint8Array) {
      const name = `${folders.bytes}${this.tensors.length}`;
      this.tensors.push([name, ops.tensor(value, { device: "cpu" })]);
      return { $bytes: name };
    }
    if (Array.isArray(value)) return value.map((item) => this.value(item, where, depth + 1));
    if (isRecord(value)) {
      // An initializer has done its work, and need not be at hand for loading.
      const kept = Object.entries(value).filter(([key, item]) =>
        !(key.endsWith("Initializer") && typeof item === "function")
      );
      return Object.fromEntries(kept.map(([key, item]) => [key, this.value(item, where, depth + 1)]));
    }
    if (value === undefined || value === null || Number.isFinite(value) || /string|boolean/.test(typeof value)) {
      return value;
    }
    throw invalidArgument(op, `${where} hold ${shown(value)}, which a model file cannot; use JSON values`);
  }
}

function trainingOf(model: Model<Tensors>, trainer: Trainer, encoder: Encoder): SavedTraining {
  const { optimizer, objective, clipNorm, dtype } = trainer.settings;
  const names = new Map(Object.entries(model.weights()).map(([name, weight]) => [weight, name]));
  const groups = optimizer.groups.map((group) => ({
    ...group,
    params: group.params.flatMap((x) => names.get(x) ?? []),
  }));
  return {
    optimizer: { name: optimizer.rule.name, options: { ...optimizer.rule.settings, groups }, lr: optimizer.lr },
    objective: encoder.value(objective.settings, "the compile options"),
    clipNorm,
    dtype,
    epochs: trainer.epochs,
    steps: trainer.steps,
    splitSeed: model.splitSeed,
  };
}

/** Everything is gathered before the first await, so the file holds one moment of a model that is training. */
export function saveModel(model: Model<Tensors>, path: FilePath, given: Record<string, string>): Promise<void> {
  if (!isRecord(given)) throw invalidArgument(op, `the metadata must be a record of strings, not ${shown(given)}`);
  const reserved = Object.keys(given).find((key) => key.startsWith(keys.prefix));
  if (reserved) throw invalidArgument(op, `the metadata key ${shown(reserved)} is reserved for the file's format`);
  return tidy(() => {
    const encoder = new Encoder();
    encoder.layer(model);
    const weights = model.weights(), { trainer } = model;
    const architecture: SavedArchitecture = {
      layers: encoder.layers,
      frozenLayers: [...model.allLayers()].filter(([layer]) => !layer.trainable).map(([, prefix]) => prefix),
      frozenWeights: Object.keys(weights).filter((name) => !weights[name].requiresGrad),
    };
    const metadata = {
      ...given,
      [keys.version]: String(formatVersion),
      [keys.architecture]: JSON.stringify(architecture),
      ...trainer && { [keys.training]: JSON.stringify(trainingOf(model, trainer, encoder)) },
    };
    const within = (folder: string, tensors: Record<string, Tensor> = {}) =>
      Object.entries(tensors).map(([name, x]) => [folder + name, x]);
    const tensors = Object.fromEntries([
      ...Object.entries(weights),
      ...within(folders.optimizer, trainer?.settings.optimizer.state(weights)),
      ...within(folders.lossScale, trainer?.lossScale.state),
      ...encoder.tensors,
    ]);
    return writeSafetensors(op, path, tensors, { metadata });
  });
}
