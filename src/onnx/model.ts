import { isRecording } from "../autograd/tape.ts";
import { rowMajorCopy } from "../graph/dispatch.ts";
import { allocateTensor, copyToHost } from "../graph/storage.ts";
import { activeTrace } from "../graph/trace.ts";
import { Explanation } from "../jit/explain.ts";
import { GabbroError } from "../native/error.ts";
import { SymbolicTensor } from "../nn/symbolic.ts";
import { detach } from "../ops/convert.ts";
import { persistent } from "../ops/create.ts";
import { inBackground } from "../ops/read.ts";
import { withShape } from "../ops/shape.ts";
import type { Values } from "../ops/values.ts";
import { checkBoolean, checkOptions, invalidArgument, isRecord, shapeMismatch, shown } from "../tensor/arguments.ts";
import { sameShape } from "../tensor/layout.ts";
import { tidy } from "../tensor/scope.ts";
import { checkTensor, Tensor } from "../tensor/tensor.ts";
import { Evaluator, lookUp, type Scope, scopeFor } from "./graph/evaluate.ts";
import { PlanningEvaluator } from "./graph/plans.ts";
import type { Value } from "./graph/value.ts";
import { checkInput, inOrder, type OnnxValueInfo } from "./interface.ts";
import { OnnxLayer } from "./layer.ts";
import type { Network } from "./network.ts";

/** Inputs by name: tensors on any device, or nested arrays, which take the dtype that the model declares. */
export type OnnxInputs = Record<string, Tensor | Values>;

/** Options of `OnnxModel.apply`. */
export interface OnnxApplyOptions {
  /** Turns on the graph's Dropout nodes and batch statistics. False unless given; in a model, `fit` decides. */
  training?: boolean;
}

/**
 * Waits for the work queued so far, and rejects if that failed. A device reports a bad index to whoever reads next, and
 * skips stores until then, so a run must queue a read of its own before it lets another task go on.
 */
async function settle(device: string): Promise<void> {
  using nothing = persistent(() => allocateTensor("run", [0], "u8", device));
  (await copyToHost("run", nothing)).dispose();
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
  readonly #planner: PlanningEvaluator;
  #layer: OnnxLayer | undefined;
  #isDisposed = false;

  /** @internal */
  constructor(network: Network) {
    this.#network = network;
    this.#planner = new PlanningEvaluator(network.store);
    this.inputs = Object.freeze(network.inputs);
    this.outputs = Object.freeze(network.outputs);
    this.metadata = network.metadata;
  }

  /** Where its weights are. A model that contains it may move them. */
  get device(): string {
    const { weights, constants, store } = this.#network;
    return (weights.values().next().value ?? constants[0] ?? store).device;
  }

  /**
   * Runs the graph without blocking the event loop, and gives its outputs on the CPU. It plans once for each set of
   * input shapes, and sees every change to the weights.
   */
  async run(inputs: OnnxInputs): Promise<Record<string, Tensor>> {
    if (activeTrace() || isRecording()) throw invalidArgument("run", "inside jit or a tape, use apply");
    const { graph } = this.#network, scope = inBackground(() => this.#begin("run", inputs));
    const outputs: Promise<Tensor>[] = [];
    try {
      for (let position = 0; position < graph.steps.length;) {
        const from = position;
        position = inBackground(() => this.#advance("run", scope, from));
        // The next node may read a tensor, and would block until that is made.
        if (position > from && position < graph.steps.length) await settle(this.device);
      }
      persistent(() =>
        inBackground(() => {
          for (const name of graph.outputs) {
            outputs.push(
              copyToHost("run", rowMajorCopy("run", this.#planner.tensor(lookUp(graph, scope, name) as Value))),
            );
          }
        })
      );
      this.#release(scope);
      return this.#named(await Promise.all(outputs));
    } catch (error) {
      this.#release(scope);
      const [, ...copies] = await Promise.allSettled([settle(this.device), ...outputs]);
      for (const copy of copies) if (copy.status === "fulfilled") copy.value.dispose();
      throw error;
    }
  }

  /** The kernels that `run` becomes for these inputs, each timed. */
  explain(inputs: OnnxInputs): Explanation {
    const scope = this.#begin("explain", inputs), parts: Explanation[] = this.#planner.explanations = [];
    try {
      for (let position = 0; position < this.#network.graph.steps.length;) {
        position = this.#advance("explain", scope, position);
      }
      return new Explanation(
        parts.flatMap(({ kernels }) => kernels),
        parts.reduce((sum, part) => sum + part.arenaBytes, 0),
      );
    } finally {
      this.#planner.explanations = undefined;
      this.#release(scope);
    }
  }

  /** The graph as ordinary ops, on the model's device, so that it can be taped, jitted and trained. */
  apply(inputs: OnnxInputs, options?: OnnxApplyOptions): Record<string, Tensor>;
  /** Connects the graph in a model of the functional form, which then trains, moves and saves it. */
  apply(inputs: Record<string, SymbolicTensor>, options?: OnnxApplyOptions): Record<string, SymbolicTensor>;
  apply(inputs: OnnxInputs | Record<string, SymbolicTensor>, options: OnnxApplyOptions = {}): Record<string, unknown> {
    const op = "apply", { graph, store } = this.#network;
    const training = checkBoolean(op, "training", checkOptions(op, options, ["training"]).training ?? false);
    const given = inOrder<unknown>(op, this.inputs, inputs);
    this.#follow(op);
    if (given.some((each) => each instanceof SymbolicTensor)) {
      return this.#named(this.asLayer({}).apply(given as SymbolicTensor[], options));
    }
    return tidy(() => {
      const evaluator = new Evaluator(op, store, training);
      const tensors = this.inputs.map((info, i) => checkInput(op, info, given[i] as Tensor, store.device, true));
      const outputs = evaluator.evaluate(graph, tensors).map((value) => evaluator.tensor(value));
      this.#checkBatch(tensors, outputs);
      // The caller may dispose what it gets, so that is never an input or a weight.
      return this.#named(outputs.map((y) => withShape(op, y, y.shape)));
    });
  }

  /**
   * The live weights, in the file's names and layout: its float initializers, less single numbers and those that
   * only configure an operator. All are parameters but the statistics of batch norms.
   */
  weights(): Record<string, Tensor> {
    this.#checkLive("weights");
    return Object.fromEntries(this.#network.weights);
  }

  /** Overwrites the weights that are named, and leaves the rest. Nothing changes unless all of them fit. */
  loadWeights(values: Record<string, Tensor>): void {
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
    this.#isDisposed = true;
    this.#planner.dispose();
    this.#network.store.dispose();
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

  /** Brings what was derived from the weights to wherever they now are. */
  #follow(op: string): void {
    this.#checkLive(op);
    const { store } = this.#network;
    if (store.device === this.device) return;
    this.#planner.dispose();
    store.moveTo(this.device);
  }

  /** The scope owns its tensors, so the caller is free to change or dispose the inputs at once. */
  #begin(op: string, inputs: OnnxInputs): Scope {
    const given = inOrder(op, this.inputs, inputs);
    this.#follow(op);
    return persistent(() => {
      const tensors = this.inputs.map((info, i) => detach(checkInput(op, info, given[i], this.device, false)));
      return scopeFor(this.#network.graph, tensors);
    });
  }

  #advance(op: string, scope: Scope, position: number): number {
    this.#checkLive(op);
    let next = position;
    persistent(() => {
      if (!this.#network.store.refresh()) this.#planner.dispose();
      next = this.#planner.advance(this.#network.graph, scope, position);
      return [...scope.values()];
    });
    return next;
  }

  #release(scope: Scope): void {
    for (const value of scope.values()) {
      if (value instanceof Tensor && !this.#network.store.holds(value)) value.dispose();
    }
  }

  /** A file that fixes its batch size may have written that size into its nodes too. */
  #checkBatch(inputs: readonly Tensor[], outputs: readonly Tensor[]): void {
    const odd = this.inputs.findIndex(({ shape }, i) =>
      typeof shape[0] === "number" && shape[0] !== inputs[i].shape[0]
    );
    if (odd < 0) return;
    const fixed = this.inputs[odd].shape[0], batch = inputs[odd].shape[0];
    if (outputs.every(({ shape }, i) => this.outputs[i].shape[0] !== fixed || shape[0] === batch)) return;
    throw shapeMismatch(
      "apply",
      `the graph only works for a batch of ${fixed}, not ${batch}; export it with a dynamic batch`,
    );
  }

  #named<Item>(outputs: readonly Item[]): Record<string, Item> {
    return Object.fromEntries(this.outputs.map(({ name }, i) => [name, outputs[i]]));
  }
}
