import { rowMajorCopy } from "../graph/dispatch.ts";
import { settle } from "../graph/storage.ts";
import { Explanation } from "../jit/explain.ts";
import { GabbroError } from "../native/error.ts";
import { SymbolicTensor } from "../nn/symbolic.ts";
import { detach } from "../ops/convert.ts";
import { persistent } from "../ops/create.ts";
import { inBackground } from "../ops/read.ts";
import type { Values } from "../ops/values.ts";
import {
  checkArguments,
  checkBoolean,
  checkOptions,
  invalidArgument,
  isRecord,
  shapeMismatch,
  shown,
} from "../tensor/arguments.ts";
import { isRowMajor, sameShape } from "../tensor/layout.ts";
import { modes, withMode } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import { asStep } from "../tensor/share.ts";
import { checkTensor, Tensor } from "../tensor/tensor.ts";
import { deliver, keptOutputs } from "./delivery.ts";
import { ExportEvaluator } from "./export/imported.ts";
import { Evaluator, lookUp, type Scope, scopeFor } from "./graph/evaluate.ts";
import { type Graph, withInputs } from "./graph/graph.ts";
import { RowEvaluator } from "./graph/rows.ts";
import { JittedEvaluator } from "./graph/segments.ts";
import { Switches } from "./graph/switches.ts";
import { Known, type Value } from "./graph/value.ts";
import { checkInput, inOrder, type OnnxValueInfo } from "./interface.ts";
import { OnnxLayer } from "./layer.ts";
import type { Network } from "./network.ts";

/** Inputs by name: tensors on any device, or nested arrays, which take the dtype that the model declares. */
export type OnnxInputs = Record<string, Tensor | Values>;

/** Options of `OnnxModel.run`. */
export interface OnnxRunOptions {
  /** The outputs to leave on the model's device, such as a cache that is fed back: their names, or true for all. */
  keepOnDevice?: boolean | readonly string[];
}

/** Options of `OnnxModel.apply`. */
export interface OnnxApplyOptions {
  /** Turns on the graph's Dropout nodes and batch statistics. False unless given; in a model, `fit` decides. */
  training?: boolean;
}

/** An imported ONNX graph with its weights. {@linkcode loadOnnx} makes one. */
export class OnnxModel {
  /** What `run` takes. */
  readonly inputs: readonly OnnxValueInfo[];
  /** What `run` gives. */
  readonly outputs: readonly OnnxValueInfo[];
  /** The file's `metadata_props`, where exporters often put class names. */
  readonly metadata: Readonly<Record<string, string>>;
  readonly #network: Network;
  readonly #jitted: JittedEvaluator;
  readonly #switches: Switches;
  #layer: OnnxLayer | undefined;
  #isDisposed = false;

  /** @internal */
  constructor(network: Network) {
    this.#network = network;
    this.#jitted = new JittedEvaluator("run", network.tensors, false);
    this.#switches = new Switches(network.graph, network.inputs);
    this.inputs = Object.freeze(network.inputs);
    this.outputs = Object.freeze(network.outputs);
    this.metadata = network.metadata;
  }

  /** Where its weights are. A model that contains it may move them. */
  get device(): string {
    const { weights, constants, tensors } = this.#network;
    return (weights.values().next().value ?? constants[0] ?? tensors).device;
  }

  /** Clear it to freeze the parameters and the batch statistics, and to turn Dropout off. */
  get trainable(): boolean {
    return this.#layer?.trainable ?? true;
  }

  set trainable(wanted: boolean) {
    this.asLayer({}).trainable = wanted;
    // A constant that was made trainable by hand is frozen too.
    if (!wanted) { for (const weight of this.#network.weights.values()) weight.requiresGrad = false; }
  }

  /**
   * Runs the graph without blocking the event loop, and gives its outputs on the CPU, but for those that it is told to
   * keep on the device. It plans once for each set of input shapes, and sees every change to the weights.
   */
  async run(inputs: OnnxInputs, options: OnnxRunOptions = {}): Promise<Record<string, Tensor>> {
    checkArguments("run", arguments, 2);
    if (modes.trace || modes.taping) throw invalidArgument("run", "inside jit or a tape, use apply");
    const { keepOnDevice } = checkOptions("run", options, ["keepOnDevice"]);
    const isKept = keptOutputs("run", this.#network.graph.outputs, keepOnDevice);
    const { graph, scope } = inBackground(() => this.#begin("run", inputs));
    let results: Tensor[] = [];
    try {
      for (let position = 0; position < graph.steps.length;) {
        const from = position;
        position = inBackground(() => withMode("awaited", true, () => this.#advance("run", graph, scope, from)));
        // The next node may read a tensor, and would block until that is made.
        if (position > from && position < graph.steps.length) await settle("run", this.device);
      }
      results = persistent(() => inBackground(() => this.#takeResults(graph, scope)));
      this.#release(scope);
      return this.#named(await deliver("run", results, isKept));
    } catch (error) {
      this.#release(scope);
      for (const y of results) y.dispose();
      await Promise.allSettled([settle("run", this.device)]);
      throw error;
    }
  }

  /** The kernels that `run` becomes for these inputs, each timed. */
  explain(inputs: OnnxInputs): Explanation {
    checkArguments("explain", arguments, 1);
    if (modes.trace || modes.taping) throw invalidArgument("explain", "it cannot run inside jit or a tape");
    const { graph, scope } = this.#begin("explain", inputs), parts: Explanation[] = this.#jitted.explanations = [];
    try {
      for (let position = 0; position < graph.steps.length;) {
        position = this.#advance("explain", graph, scope, position);
      }
      return new Explanation(
        parts.flatMap(({ kernels }) => kernels),
        parts.reduce((sum, part) => sum + part.arenaBytes, 0),
      );
    } finally {
      this.#jitted.explanations = undefined;
      this.#release(scope);
    }
  }

  /** The graph as ordinary ops, on the model's device, so that it can be taped, jitted and trained. */
  apply(inputs: OnnxInputs, options?: OnnxApplyOptions): Record<string, Tensor>;
  /** Connects the graph in a model of the functional form, which then trains, moves and saves it. */
  apply(inputs: Record<string, SymbolicTensor>, options?: OnnxApplyOptions): Record<string, SymbolicTensor>;
  apply(inputs: OnnxInputs | Record<string, SymbolicTensor>, options: OnnxApplyOptions = {}): Record<string, unknown> {
    checkArguments("apply", arguments, 2);
    const op = "apply", { tensors } = this.#network, { graph, infos } = this.#graphFor(inputs);
    const training = checkBoolean(op, "training", checkOptions(op, options, ["training"]).training ?? false);
    const given = inOrder<unknown>(op, infos, inputs);
    this.#follow(op);
    if (given.some((each) => each instanceof SymbolicTensor)) {
      if (infos.length > this.inputs.length) {
        throw invalidArgument(op, `in a model, ${shown(infos.at(-1)?.name)} keeps the value of its initializer`);
      }
      return this.#named(this.asLayer({}).apply(given as SymbolicTensor[], options));
    }
    return tidy(() => {
      const checked = infos.map((info, i) =>
        checkInput(op, info, given[i] as Tensor, tensors.device, i < this.inputs.length)
      );
      const plain = new (modes.exporter ? ExportEvaluator : Evaluator)(op, tensors, training && this.trainable);
      const isForOneRow = this.inputs.every(({ shape }) => shape[0] === 1);
      const finished = asStep(isForOneRow ? "rowwise" : "compound", [checked], (checked) => {
        const evaluator = this.#evaluatorFor(plain, checked);
        const outputs = evaluator.evaluate(graph, checked).map((value) => evaluator.tensor(value));
        return evaluator instanceof RowEvaluator ? outputs.map((y) => evaluator.finish(y)) : outputs;
      });
      // The caller may dispose what it gets, so that is never an input or a weight.
      return this.#named(finished.map((y) => y.reshape(y.shape)));
    });
  }

  /**
   * The live weights, in the file's names and layout: its float initializers, less plain numbers and those that
   * only configure an operator. Statistics, masks and the constants of preprocessing have `requiresGrad` false.
   */
  weights(): Record<string, Tensor> {
    checkArguments("weights", arguments, 0);
    this.#checkLive("weights");
    return Object.fromEntries(this.#network.weights);
  }

  /** Overwrites the weights that are named, and leaves the rest. Nothing changes unless all of them fit. */
  loadWeights(values: Record<string, Tensor>): void {
    checkArguments("loadWeights", arguments, 1);
    const op = "loadWeights", { weights } = this.#network;
    this.#checkLive(op);
    if (!isRecord(values)) throw invalidArgument(op, `expected a record of tensors by name, not ${shown(values)}`);
    tidy(() => {
      const pairs = Object.entries(values).map(([name, value]) => {
        const weight = weights.get(name);
        if (!weight) {
          throw invalidArgument(op, `there is no weight ${shown(name)}; there are ${shown([...weights.keys()])}`);
        }
        if (sameShape(checkTensor(op, value, shown(name)).shape, weight.shape)) return [weight, detach(value)];
        throw shapeMismatch(op, `${shown(name)} has shape ${shown(weight.shape)}, but its value ${shown(value.shape)}`);
      });
      for (const [weight, value] of pairs) weight.assign(value);
    });
  }

  /** Frees its weights and plans now. */
  dispose(): void {
    checkArguments("dispose", arguments, 0);
    this.#isDisposed = true;
    this.#jitted.dispose();
    this.#network.tensors.dispose();
  }

  /** Frees it at the end of a `using` block. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  /** @internal The one layer that stands for it in models. */
  asLayer(options: object): OnnxLayer {
    return this.#layer ??= new OnnxLayer(this, this.#network, options);
  }

  #checkLive(op: string): void {
    if (this.#isDisposed) throw new GabbroError("disposed", `${op}: the ONNX model has been disposed`);
  }

  /** Brings the small constants to wherever the weights now are. */
  #follow(op: string): void {
    this.#checkLive(op);
    const { tensors } = this.#network;
    if (tensors.device === this.device) return;
    this.#jitted.dispose();
    tensors.moveTo(this.device);
  }

  /** What is given for an input with an initializer takes its place, after the other inputs. */
  #graphFor(inputs: object): { graph: Graph; infos: readonly OnnxValueInfo[] } {
    const { graph, optionalInputs } = this.#network;
    const given = isRecord(inputs) ? optionalInputs.filter(({ name }) => Object.hasOwn(inputs, name)) : [];
    return { graph: withInputs(graph, given.map(({ name }) => name)), infos: [...this.inputs, ...given] };
  }

  /** The scope owns its tensors, so the caller is free to change or dispose the inputs at once. */
  #begin(op: string, inputs: OnnxInputs): { graph: Graph; scope: Scope } {
    const { graph, infos } = this.#graphFor(inputs), given = inOrder(op, infos, inputs);
    this.#follow(op);
    const values = persistent(() => infos.map((info, i) => this.#valueOf(op, info, given[i])));
    return { graph, scope: scopeFor(graph, values) };
  }

  #valueOf(op: string, info: OnnxValueInfo, given: Tensor | Values): Value {
    const known = this.#switches.includes(info.name, given) &&
      this.#switches.known(info.name, checkInput(op, info, given, "cpu", false));
    return known || detach(checkInput(op, info, given, this.#network.tensors.device, false));
  }

  #advance(op: string, graph: Graph, scope: Scope, position: number): number {
    this.#checkLive(op);
    let next = position;
    persistent(() => {
      next = this.#jitted.advance(graph, scope, position);
      return [...scope.values()];
    });
    return next;
  }

  /** The outputs, each a row-major tensor of its own. Those that are so already leave the scope. */
  #takeResults(graph: Graph, scope: Scope): Tensor[] {
    const taken = new Set<string>();
    const results = graph.outputs.map((name) => {
      const value = scope.get(name);
      if (!(value instanceof Tensor) || !isRowMajor(value) || taken.has(name)) {
        return rowMajorCopy("run", this.#jitted.tensor(lookUp(graph, scope, name) as Value));
      }
      taken.add(name);
      return value;
    });
    for (const name of taken) scope.delete(name);
    return results;
  }

  #release(scope: Scope): void {
    for (const value of scope.values()) {
      if (!(value instanceof Known)) value.dispose();
    }
  }

  /** A file that fixes its batch size may have written that size into its nodes too. */
  #evaluatorFor(plain: Evaluator, inputs: readonly Tensor[]): Evaluator {
    const sizes = this.inputs.map(({ shape }, i) => [shape[0], inputs[i].shape[0]] as const);
    const odd = sizes.filter(([declared, batch]) => typeof declared === "number" && declared !== batch);
    const [declared, batch] = odd[0] ?? [];
    if (typeof declared !== "number" || !batch) return plain;
    if (odd.some(([otherDeclared, otherBatch]) => otherDeclared !== declared || otherBatch !== batch)) {
      const given = shown(inputs.map(({ shape }) => shape));
      throw shapeMismatch(plain.op, `the inputs ${given} differ in their batch, which the file fixes at ${declared}`);
    }
    const evaluator = new RowEvaluator(plain, declared, batch);
    for (const [i, [own, size]] of sizes.entries()) if (size === batch && own !== batch) evaluator.join(inputs[i]);
    return evaluator;
  }

  #named<Item>(outputs: readonly Item[]): Record<string, Item> {
    return Object.fromEntries(this.outputs.map(({ name }, i) => [name, outputs[i]]));
  }
}
