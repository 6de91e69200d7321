// Layers connected into a graph, which is itself a layer.

import { GabbroError } from "../native/error.ts";
import { type AnyLayer, Layer, type LayerOptions } from "../nn/layer.ts";
import { Embedding } from "../nn/layers/embedding.ts";
import {
  type Application,
  batchShapeText,
  inFormOf,
  listOf,
  type SampleShape,
  SymbolicTensor,
  type Tensors,
} from "../nn/symbolic.ts";
import { relocate } from "../ops/convert.ts";
import { checkArguments, invalidArgument, shown } from "../tensor/arguments.ts";
import { defaultDevice } from "../tensor/device.ts";
import { withMode } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** @internal What a model computes. */
export interface Graph {
  readonly inputs: readonly SymbolicTensor[];
  readonly outputs: SymbolicTensor | SymbolicTensor[];
  /** In the order in which they run. */
  readonly steps: readonly Application[];
  /** The input's shape was taken from the first data, so other data is left to the layers to accept or refuse. */
  readonly isInferred: boolean;
}

export function connect(
  op: string,
  inputs: readonly SymbolicTensor[],
  outputs: Graph["outputs"],
  isInferred = false,
): Graph {
  const steps = new Set<Application>();
  const needed = new Set(listOf(outputs));
  for (const value of needed) {
    if (inputs.includes(value)) continue;
    if (!value.source) {
      const which = value.name === undefined ? `an input ${batchShapeText(value.shape)}` : shown(value.name);
      throw invalidArgument(op, `the outputs depend on ${which}, which is not among the inputs`);
    }
    steps.add(value.source);
    for (const earlier of listOf(value.source.inputs)) needed.add(earlier);
  }
  return { inputs, outputs, steps: [...steps].sort((a, b) => a.order - b.order), isInferred };
}

export function connectChain(op: string, start: SymbolicTensor, chain: readonly AnyLayer[], isInferred = false): Graph {
  const end = chain.reduce<Graph["outputs"]>((value, layer) => layer.apply(value), start);
  if (!Array.isArray(end)) return connect(op, [start], end, isInferred);
  throw invalidArgument(op, "the last layer gives a list of outputs; use the functional form, gb.model()");
}

/** A name for each layer. Those that have none get their kind, numbered from the second on. */
function nameLayers(op: string, layers: readonly AnyLayer[]): Map<AnyLayer, string> {
  const distinct = [...new Set(layers)];
  const given = distinct.flatMap(({ layerOptions }) => layerOptions.name ?? []);
  const taken = new Set<string>();
  for (const name of given) {
    if (taken.has(name)) throw invalidArgument(op, `two layers are named ${shown(name)}`);
    taken.add(name);
  }
  const freeName = (kind: string) => {
    let name = kind;
    for (let number = 1; taken.has(name); number++) name = `${kind}_${number}`;
    taken.add(name);
    return name;
  };
  return new Map(
    distinct.map((layer) => [layer, layer.layerOptions.name ?? freeName(layer.isOp ? layer.name : layer.kind)]),
  );
}

/** The layers of a model and how they connect. `Model` adds training, prediction and saving. */
export class Network<Out extends Tensors = Tensor> extends Layer<Tensors, Out> {
  readonly #names: Map<AnyLayer, string>;
  /** Layers that follow one another, until the shape of their input is known. */
  readonly #chain: readonly AnyLayer[] = [];
  #graph: Graph | undefined;
  #allWeights: readonly Tensor[] | undefined;
  /** For a model with no weights to tell. */
  #device: string | undefined;
  #holdsLayers = true;

  /** @internal */
  constructor(kind: string, options: LayerOptions, parts: Graph | readonly AnyLayer[]) {
    super(kind, options);
    if ("steps" in parts) this.#graph = parts;
    else this.#chain = parts;
    this.#names = nameLayers(kind, this.#graph?.steps.map(({ layer }) => layer) ?? this.#chain);
    const [first] = this.#chain;
    const shape = this.layerOptions.inputShape ?? first?.layerOptions.inputShape ??
      (first instanceof Network && !first.#graph?.isInferred ? first.#graph?.inputs[0].shape : undefined);
    if (first && shape) this.#connectChain(shape, false);
    if (!this.trainable) this.trainable = false;
    for (const layer of this.#names.keys()) layer.containers++;
  }

  #connectChain(shape: SampleShape, isInferred: boolean): void {
    const start = new SymbolicTensor(shape, this.#chain[0] instanceof Embedding ? "i32" : "f32");
    this.#graph = withMode("device", this.device, () => connectChain(this.kind, start, this.#chain, isInferred));
  }

  /** @internal The graph. A sequential model that has none yet makes it for data of this shape. */
  graph(op: string, shape?: SampleShape): Graph {
    this.checkLive(op);
    if (!this.#graph && shape) this.#connectChain(shape, true);
    if (this.#graph) return this.#graph;
    const advice = "give its first layer an inputShape, or call fit or predict first";
    throw new GabbroError("invalid_state", `${op}: the model does not know the shape of its input yet; ${advice}`);
  }

  /** @internal Whether it knows the shape of its input. */
  get isConnected(): boolean {
    return this.#graph !== undefined;
  }

  /** @internal */
  get inputCount(): number {
    return this.#graph?.inputs.length ?? 1;
  }

  /** @internal A distinct name for each output: that of the layer that gives it. */
  get outputNames(): string[] {
    const sources = this.#graph
      ? listOf(this.#graph.outputs).map(({ source }) => source?.layer)
      : this.#chain.slice(-1);
    const names = sources.map((layer) => (layer && this.#names.get(layer)) ?? "output");
    return names.map((name, i) => names.indexOf(name) === i ? name : `${name}_${i}`);
  }

  /** @internal How many ids an input may hold, if it goes straight into an embedding. */
  vocabularyOf(index: number): number | undefined {
    const value = this.#graph?.inputs[index];
    const uses =
      this.#graph?.steps.map(({ layer, inputs }) => ({ layer, at: listOf(inputs).findIndex((x) => x === value) })) ??
        [{ layer: this.#chain[0], at: 0 }];
    const sizes = uses.flatMap(({ layer, at }) => {
      if (at < 0) return [];
      return layer instanceof Embedding
        ? layer.vocabulary
        : layer instanceof Network
        ? layer.vocabularyOf(at) ?? []
        : [];
    });
    return sizes.length > 0 ? Math.min(...sizes) : undefined;
  }

  /** Its symbolic inputs, from which another model can start. */
  get inputs(): SymbolicTensor[] {
    return [...this.graph("inputs").inputs];
  }

  /** Its symbolic outputs. */
  get outputs(): SymbolicTensor[] {
    return listOf(this.graph("outputs").outputs);
  }

  /** Its layers in the order of their first use. */
  get layers(): Layer<Tensors>[] {
    return [...this.#names.keys()] as Layer<Tensors>[];
  }

  /** The layer that `summary()` shows under this name. */
  layer(name: string): Layer<Tensors> {
    checkArguments("layer", arguments, 1);
    const found = this.innerLayers().find(([each]) => each === name);
    if (found) return found[1] as Layer<Tensors>;
    throw invalidArgument(
      "layer",
      `there is no layer ${shown(name)}; there are ${[...this.#names.values()].join(", ")}`,
    );
  }

  /** The symbolic output of a layer's first use, for a model that ends there. */
  outputOf(name: string): SymbolicTensor {
    checkArguments("outputOf", arguments, 1);
    const wanted = this.layer(name);
    return (this.graph("outputOf").steps.find(({ layer }) => layer === wanted) as Application).outputs[0];
  }

  /** @internal */
  override innerLayers(): [string, AnyLayer][] {
    return Array.from(this.#names, ([layer, name]) => [name, layer]);
  }

  #weightList(): readonly Tensor[] {
    return this.#graph ? this.#allWeights ??= this.allWeights() : this.allWeights();
  }

  /** The id of the device that holds its weights, and to which it moves its inputs. */
  get device(): string {
    return this.#weightList()[0]?.device ?? this.#device ?? defaultDevice();
  }

  /** @internal Without a device, it only gathers weights that a model sharing them has moved. */
  place(device: string = this.device): string {
    for (const weight of this.#weightList()) relocate(weight, device);
    if (!this.#graph) { for (const weight of this.futureWeights()) relocate(weight, device); }
    return this.#device = device;
  }

  /** @internal */
  protected override checkInputs(inputs: readonly Tensor[]): void {
    if (inputs.length !== this.inputCount) {
      throw invalidArgument(this.name, `it has ${this.inputCount} inputs, but was given ${inputs.length}`);
    }
    this.graph(this.name, inputs[0].shape.slice(1));
  }

  /** Runs each layer in turn. */
  protected forward(x: Tensors): Out {
    const { inputs, outputs, steps } = this.graph(this.name);
    const device = this.place();
    const values = new Map(listOf(x).map((given, i) => [inputs[i], given.to(device)]));
    const valuesOf = (form: Graph["outputs"]) => inFormOf(form, listOf(form).map((each) => values.get(each) as Tensor));
    for (const step of steps) {
      listOf(step.layer.apply(valuesOf(step.inputs), { training: step.training })).forEach((y, i) => {
        if (!values.has(step.outputs[i])) values.set(step.outputs[i], y);
      });
    }
    return valuesOf(outputs) as Out;
  }

  /** Frees its layers now, but for those that another model also contains. */
  override dispose(): void {
    if (this.#holdsLayers) { for (const layer of this.#names.keys()) layer.containers--; }
    this.#holdsLayers = false;
    super.dispose();
  }
}
