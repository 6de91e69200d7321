import type { FilePath } from "../io/errors.ts";
import { checkSafetensorsPath, writeSafetensors } from "../io/safetensors.ts";
import { type AnyLayer, Layer } from "../nn/layer.ts";
import { Lambda } from "../nn/layers/wrappers.ts";
import { Operand } from "../nn/op_layer.ts";
import { inFormOf, listOf, type SymbolicTensor, type Tensors } from "../nn/symbolic.ts";
import { persistent } from "../ops/create.ts";
import * as ops from "../ops/mod.ts";
import { checkDepth, invalidArgument, isRecord, shown } from "../tensor/arguments.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { version } from "../version.ts";
import {
  type Encoded,
  folders,
  formatVersion,
  keys,
  type SavedArchitecture,
  type SavedGraph,
  type SavedLayer,
  type SavedRun,
  type SavedTraining,
} from "./format.ts";
import type { Model } from "./model.ts";
import { type Graph, Network } from "./network.ts";
import { encodeRun } from "./run_file.ts";
import type { Trainer } from "./trainer.ts";
import { trainingTensors } from "./training_state.ts";
import { fieldsOf, fingerprintLayers, isBuiltIn } from "./verify/layers.ts";
import { fingerprintObjective } from "./verify/objective.ts";

const op = "save";

class Encoder {
  readonly #layers: SavedLayer[] = [];
  readonly tensors: [string, Tensor][] = [];
  readonly #positions = new Map<AnyLayer, number>();
  readonly #functions = new Map<string, unknown>();

  layer(layer: AnyLayer): number {
    let position = this.#positions.get(layer);
    if (position === undefined) {
      const graph = layer instanceof Network ? this.#graph(layer.graph(op)) : undefined;
      const options = this.value(layer.layerOptions, `the options of ${shown(layer.name)}`);
      const recorded = this.value(
        layer instanceof Lambda ? layer.recorded() : undefined,
        `the ops of ${shown(layer.name)}`,
      );
      position = this.#layers.push({ kind: layer.kind, options, dtype: layer.weightDtype ?? "f32", graph, recorded }) -
        1;
      this.#positions.set(layer, position);
    }
    return position;
  }

  /** Every layer that it has met, with what it takes to verify the user's code in them. */
  layers(): SavedLayer[] {
    const met = [...this.#positions.keys()], networks = met.filter((layer) => layer instanceof Network);
    const own = new Set(met.filter((layer) => !isBuiltIn(layer)));
    const holdsFunction = (position: number) => JSON.stringify(this.#layers[position].options).includes(`"$function":`);
    const fingerprints = fingerprintLayers(met.filter((layer, i) => own.has(layer) || holdsFunction(i)), networks);
    return met.map((layer, position) => ({
      ...this.#layers[position],
      ...own.has(layer) && { class: layer.constructor.name, fields: fieldsOf(layer) },
      fingerprints: fingerprints.get(layer),
    }));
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
    if (typeof value === "number" && !Number.isFinite(value)) return { $number: String(value) };
    if (value === undefined || value === null || /number|string|boolean/.test(typeof value)) return value;
    throw invalidArgument(op, `${where} hold ${shown(value)}, which a model file cannot; use JSON values`);
  }
}

function trainingOf(model: Model<Tensors>, trainer: Trainer, encoder: Encoder): Omit<SavedTraining, keyof SavedRun> {
  const { optimizer, objective, clipNorm, dtype, accumulate, ema } = trainer.settings;
  const names = new Map(Object.entries(model.weights()).map(([name, weight]) => [weight, name]));
  const groups = optimizer.groups.map((group) => ({
    ...group,
    params: group.params.flatMap((x) => names.get(x) ?? []),
  }));
  const params = optimizer.params && [...optimizer.params].flatMap((x) => names.get(x) ?? []);
  const options = { ...optimizer.rule.settings, params, groups, lazy: optimizer.isLazy || undefined };
  return {
    optimizer: { name: optimizer.rule.name, options, lr: optimizer.lr },
    objective: encoder.value(objective.settings, "the compile options"),
    fingerprints: fingerprintObjective(model, trainer),
    clipNorm,
    dtype,
    accumulate,
    accumulated: trainer.accumulation?.batches,
    ema,
    splitSeed: model.splitSeed,
  };
}

/** Saves reach the writer in the order of their calls, so that the last one to a path is the one that stays. */
let lastHandOver: Promise<unknown> = Promise.resolve();

/** Everything is gathered before the first await, so the file holds one moment of a model that is training. */
export async function saveModel(model: Model<Tensors>, path: FilePath, given: Record<string, string>): Promise<void> {
  const file = checkSafetensorsPath(op, path);
  if (!isRecord(given)) throw invalidArgument(op, `the metadata must be a record of strings, not ${shown(given)}`);
  const reserved = Object.keys(given).find((key) => key.startsWith(keys.prefix));
  if (reserved) throw invalidArgument(op, `the metadata key ${shown(reserved)} is reserved for the file's format`);
  const { tensors, metadata } = persistent(() => gather(model, { ...given }));
  const handOver = lastHandOver.then(async () => {
    try {
      return { writing: writeSafetensors(op, file, tensors, { metadata: await metadata }) };
    } finally {
      // The writer has views of its own, which it frees one by one.
      for (const x of Object.values(tensors)) x.dispose();
    }
  });
  lastHandOver = handOver.catch(() => {});
  await (await handOver).writing;
}

interface Contents {
  /** Views that later steps leave alone. */
  readonly tensors: Record<string, Tensor>;
  readonly metadata: Promise<Record<string, string>>;
}

/** A file gives each weight to one layer, so loading would part an op from a weight that it borrows. */
function checkOperands(model: Model<Tensors>): void {
  const layers = [...model.allLayers()];
  const operands = new Set(layers.flatMap(([layer]) => layer instanceof Operand ? [layer.value] : []));
  for (const [layer, prefix] of layers) {
    const borrowed = layer instanceof Operand ? undefined : [...layer.ownWeights()].find(([, x]) => operands.has(x));
    if (!borrowed) continue;
    const advice = "use it in your own layer, which keeps the layer that has it in a field";
    throw invalidArgument(op, `an op on symbolic tensors uses the weight ${shown(prefix + borrowed[0])}; ${advice}`);
  }
}

function gather(model: Model<Tensors>, given: Record<string, string>): Contents {
  const encoder = new Encoder();
  encoder.layer(model);
  checkOperands(model);
  // Before the weights are listed: tracing a layer in training may make more.
  const layers = encoder.layers();
  const weights = model.weights(), { trainer } = model;
  const architecture: SavedArchitecture = {
    writer: version,
    layers,
    frozenLayers: [...model.allLayers()].filter(([layer]) => !layer.trainable).map(([, prefix]) => prefix),
    frozenWeights: Object.keys(weights).filter((name) => !weights[name].requiresGrad),
  };
  const training = trainer && trainingOf(model, trainer, encoder);
  const state = Object.entries(trainer ? trainingTensors(weights, trainer) : {});
  const named = [...Object.entries(weights), ...state, ...encoder.tensors];
  const metadata = Promise.resolve(trainer && encodeRun(trainer.run)).then((run) => ({
    ...given,
    [keys.version]: String(formatVersion),
    [keys.architecture]: JSON.stringify(architecture),
    ...training && { [keys.training]: JSON.stringify({ ...training, ...run }) },
  }));
  return { tensors: Object.fromEntries(named.map(([name, x]) => [name, x.detach()])), metadata };
}
