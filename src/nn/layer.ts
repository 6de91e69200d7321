import { GabbroError } from "../native/error.ts";
import type { FilePath } from "../io/errors.ts";
import { relocate } from "../ops/convert.ts";
import { persistent } from "../ops/create.ts";
import { checkMask, maskOf } from "../ops/mask.ts";
import { reshape, tensor, withMask } from "../ops/mod.ts";
import { marked, sequenceMask } from "../ops/padding/views.ts";
import { noteRole } from "../optim/roles.ts";
import {
  checkArguments,
  checkBoolean,
  checkOptions,
  invalidArgument,
  isRecord,
  shapeMismatch,
  shown,
} from "../tensor/arguments.ts";
import { defaultDevice, defaultDtype, type Device, resolveDevice } from "../tensor/device.ts";
import type { Dtype, FloatDtype } from "../tensor/dtype.ts";
import { checkShape, sameShape, type Shape } from "../tensor/layout.ts";
import { modes, withModes } from "../tensor/modes.ts";
import { Quantized } from "../tensor/quantized.ts";
import { outsideScopes, tidy } from "../tensor/scope.ts";
import { asStep } from "../tensor/share.ts";
import { checkTensor, Tensor } from "../tensor/tensor.ts";
import { checkInitializer, type Initializer } from "./initializers.ts";
import { checkPenalty, type PenaltyOptions, penaltyOptions, penaltyTerms } from "./penalty.ts";
import { applySymbolically } from "./probe.ts";
import { weightsSummary } from "./summary.ts";
import {
  checkName,
  checkSampleShape,
  inFormOf,
  listOf,
  type SampleShape,
  SymbolicTensor,
  type Tensors,
} from "./symbolic.ts";

/** Options that every layer takes. */
export interface LayerOptions {
  /** Begins the names of its weights in a model. Its kind unless given, numbered if the model has several. */
  name?: string;
  /** For the first layer of a sequential model: the shape of one sample. */
  inputShape?: SampleShape;
  /** False starts it frozen. */
  trainable?: boolean;
}

/** Options of `Layer.apply`. A layer applied inside another takes `training` and `dtype` from that one. */
export interface ApplyOptions {
  /** Turns on dropout and batch statistics. False unless given. */
  training?: boolean;
  /** Bools `[n, steps]`, false at padding, in place of the mask that came with the input. */
  mask?: Tensor;
  /** Mixed precision: products are taken in this dtype, whatever the weights are stored in. */
  dtype?: FloatDtype;
}

/** What `Layer.forward` is told. */
export interface LayerContext {
  /** Whether this is a training step. */
  readonly training: boolean;
  /**
   * Bools `[n, steps]`, false at the padding of the first input that has any. Ops skip padding by themselves, and
   * refuse what would depend on it. A layer that reads this answers for those cases itself, and is not refused.
   */
  readonly mask: Tensor | undefined;
  /** The dtype to compute in: that of the weights, unless precision is mixed. */
  readonly dtype: FloatDtype;
}

/** Options of `Layer.addWeight`. */
export interface WeightOptions extends PenaltyOptions {
  /** `"glorotUniform"` unless given. */
  initializer?: Initializer;
  /** False makes it state, such as a running mean: saved and moved, but given no gradient. */
  trainable?: boolean;
  /** The default dtype unless given. */
  dtype?: Dtype;
}

/** Options of `Layer.save`. */
export interface SaveOptions {
  /** Strings to keep in the file; a model's `metadata` unless given. */
  metadata?: Record<string, string>;
}

/** Set by model/model.ts, which is built on layers. */
export const asModel = {} as {
  save(layer: AnyLayer, inputs: SymbolicTensor | SymbolicTensor[], path: FilePath, options: SaveOptions): Promise<void>;
};

/** A layer with any number of inputs and outputs. */
export type AnyLayer = Layer<Tensors, Tensors>;

/** The shape of a tensor, or of each in a list. */
export type Shapes<Real extends Tensors> = Real extends Tensor ? Shape : Shape[];

function contextFor(inputs: readonly Tensor[]): LayerContext {
  const { training, computeDtype: dtype = modes.dtype } = modes;
  if (!inputs.some(({ masks }) => masks)) return { training, dtype, mask: undefined };
  return {
    training,
    dtype,
    get mask(): Tensor | undefined {
      if (modes.maskUse === "unread") modes.maskUse = "read";
      return inputs.map(maskOf).find((mask) => mask !== undefined);
    },
  };
}

/**
 * A function with weights. Extend it to write your own: pass `super` a kind and the constructor's options, which a
 * model file stores, make weights in `build`, and compute in `forward`. Layers and tensors kept in its fields are
 * trained, moved and saved with it. Quantised weights there are moved and saved.
 *
 * @example
 * ```ts
 * class Scale extends gb.Layer {
 *   gain!: gb.Tensor;
 *   constructor(options: gb.LayerOptions = {}) {
 *     super("Scale", options);
 *   }
 *   override build(shape: gb.Shape) {
 *     this.gain = this.addWeight("gain", shape.slice(-1), { initializer: "ones" });
 *   }
 *   forward(x: gb.Tensor) {
 *     return x.mul(this.gain);
 *   }
 * }
 * new Scale().apply(gb.ones([2, 3]));
 * ```
 */
export abstract class Layer<In extends Tensors = Tensor, Out extends Tensors = Tensor> {
  /** What a model file calls this class. */
  readonly kind: string;
  /** As given, or else its kind. */
  readonly name: string;
  /** @internal What it was constructed with. */
  readonly layerOptions: LayerOptions;
  /** @internal The default dtype when it was first applied, which stays the default inside it. */
  weightDtype: FloatDtype | undefined = undefined;
  /** @internal How many live models contain it. */
  containers = 0;
  readonly #weights = new Map<string, Tensor>();
  /** The weights that are parameters unless it is frozen. */
  readonly #learned = new Set<Tensor>();
  readonly #penalties = new Map<Tensor, PenaltyOptions>();
  /** What it and the layers inside it passed to `addLoss` in its last `apply`. */
  #addedLosses: readonly Tensor[] = [];
  #trainable: boolean;
  /** The layers inside it that setting `trainable` has reached. */
  readonly #frozenWith = new Set<AnyLayer>();
  #isBuilt = false;
  /** Like those that it was built for. */
  #firstInputs: SymbolicTensor | SymbolicTensor[] | undefined;
  #isDisposed = false;

  /** `options` may hold {@linkcode LayerOptions} beside the layer's own. */
  constructor(kind: string, options: object = {}) {
    if (typeof kind !== "string" || !isRecord(options)) {
      throw invalidArgument("Layer", `call super(kind, options) with a string and an object, not ${shown(kind)}`);
    }
    const { name, inputShape, trainable = true }: LayerOptions = this.layerOptions = snapshotOf(options);
    if (inputShape !== undefined) this.layerOptions.inputShape = checkSampleShape(kind, "inputShape", inputShape);
    this.kind = kind;
    this.name = checkName(kind, name) ?? kind;
    this.#trainable = checkBoolean(kind, "trainable", trainable);
  }

  /** Makes the weights, once, before the first `forward`. The shape includes the batch. */
  protected build(_shape: Shapes<In>): void {}

  /** Computes the output with ordinary ops. */
  protected abstract forward(x: In, context: LayerContext): Out;

  /**
   * Runs the layer. The first call makes its weights, on the input's device. Given symbolic tensors, it connects the
   * layer in a model of the functional form, and takes only the option `training`.
   */
  apply(x: In, options?: ApplyOptions): Out;
  apply(x: Tensors, options: ApplyOptions = {}): Tensors {
    const op = this.name;
    checkArguments(op, arguments, 2);
    this.checkLive(op);
    const given = listOf<unknown>(x);
    if (given.length === 0) throw invalidArgument(op, "the list of inputs is empty");
    const isSymbolic = given.every((each) => each instanceof SymbolicTensor);
    checkOptions(op, options, isSymbolic ? ["training"] : ["training", "mask", "dtype"]);
    if (options.training !== undefined) checkBoolean(op, "training", options.training);
    if (isSymbolic) return applySymbolically(this as AnyLayer, x, options.training);

    const inputs = given.map((each) => checkTensor(op, each, "the input"));
    const { training = modes.training, dtype: computeDtype = modes.computeDtype } = options;
    const { device } = inputs[0], dtype = this.weightDtype ?? modes.dtype;
    const { addedLosses = [] } = modes, earlier = addedLosses.length;
    const run = (inputs: Tensor[], mask: Tensor | undefined) =>
      withModes(
        { device, dtype, training, computeDtype, addedLosses, maskUse: "unread", maskDropped: false },
        () => tidy(() => this.#run(x, inputs, mask)),
      );
    const isOneStep = modes.share?.intercept && modes.share.isRowwise(this as AnyLayer);
    const outputs = isOneStep ? asStep("rowwise", [inputs, options.mask], run) : run(inputs, options.mask);
    if (!modes.inGradientRule) this.#addedLosses = addedLosses.slice(earlier);
    return outputs;
  }

  #run(form: unknown, given: Tensor[], givenMask: Tensor | undefined): Tensors {
    const op = this.name;
    const inputs = this.prepare(
      givenMask === undefined ? given : given.with(0, withMask(given[0], checkMask(op, givenMask, given[0]))),
    );
    this.checkInputs(inputs, Array.isArray(form));
    if (!this.#isBuilt) {
      this.#build(inFormOf(form, inputs.map(({ shape }) => shape)) as Shapes<In>);
      this.#firstInputs = inFormOf(form, inputs.map(({ shape, dtype }) => new SymbolicTensor(shape.slice(1), dtype)));
    }
    const result = this.forward(inFormOf(form, inputs) as In, contextFor(inputs));
    const outputs = listOf<Tensor>(result).map((y) => {
      checkTensor(op, y, "what forward returns");
      // Where an op could not follow the first input's mask, that is still the mask of an output with the same steps.
      const mask = modes.maskDropped && !y.masks && y.shape.length > 2 ? maskOf(inputs[0]) : undefined;
      if (mask && sameShape(y.shape.slice(0, 2), mask.shape)) return marked(reshape(y, y.shape), [sequenceMask(mask)]);
      // The caller may dispose what it gets, so that is never an input.
      return given.includes(y) ? reshape(y, y.shape) : y;
    });
    return inFormOf(result, outputs);
  }

  #build(shapes: Shapes<In>): void {
    persistent(() => {
      this.build(shapes);
      for (const [name, x] of this.#fields()) {
        if (x instanceof Tensor && !this.allWeights().includes(x)) this.adoptWeight(name, x);
      }
      return this.allWeights();
    });
    // Only those that it did not have when it was frozen: the others may have been thawed since.
    for (const layer of this.allLayers().keys()) {
      if (!this.#trainable && layer !== this && !this.#frozenWith.has(layer)) layer.trainable = false;
    }
    this.weightDtype = defaultDtype();
    this.#isBuilt = true;
  }

  /** @internal Refuses inputs that it cannot take, before any weight is made for them. */
  protected checkInputs(_inputs: readonly Tensor[], _isList: boolean): void {}

  /** @internal The inputs as `forward` is to get them. */
  protected prepare(inputs: Tensor[]): Tensor[] {
    return inputs;
  }

  /** Makes a weight that is trained, moved and saved with the layer. */
  protected addWeight(name: string, shape: Shape, options: WeightOptions = {}): Tensor {
    const op = `${this.name}.addWeight`;
    checkArguments(op, arguments, 3);
    checkOptions(op, options, ["initializer", "trainable", "dtype", ...penaltyOptions]);
    const penalty = checkPenalty(op, options);
    const { initializer, trainable = true, dtype = defaultDtype() } = options;
    const sizes = checkShape(op, shape);
    const weight = persistent(() =>
      tensor(checkInitializer(op, initializer)(sizes), { shape: sizes, dtype, device: defaultDevice() })
    );
    weight.requiresGrad = trainable;
    this.adoptWeight(name, weight);
    noteRole(name, weight);
    if (penalty.l1 > 0 || penalty.l2 > 0) this.#penalties.set(weight, penalty);
    return weight;
  }

  /** In `forward`: adds a number to the loss of `fit` and `evaluate`. A tensor of several adds their sum. */
  protected addLoss(loss: Tensor): void {
    const op = `${this.name}.addLoss`;
    checkArguments(op, arguments, 1);
    checkTensor(op, loss, "the loss");
    if (!modes.addedLosses) throw new GabbroError("invalid_state", `${op}: call it in forward`);
    // `recompute` runs a layer again, for its gradient alone, and a group expects the same calls of both runs.
    const term = () => loss.cast("f32").sum();
    if (modes.inGradientRule) term();
    else modes.addedLosses.push(outsideScopes(term));
  }

  /**
   * The terms that it and the layers inside it add to the loss: those of `addLoss` in its last `apply`, then those of
   * `l1` and `l2`. `fit` adds them by itself. In your own loop, call this under the same tape as `apply`.
   */
  losses(): Tensor[] {
    checkArguments("losses", arguments, 0);
    this.checkLive("losses");
    const penalties = [...this.allLayers().keys()].flatMap((layer) => [...layer.#penalties]);
    return [
      ...this.#addedLosses.filter(({ traced }) => !traced || traced.trace === modes.trace),
      ...penalties.flatMap(([weight, penalty]) => weight.requiresGrad ? tidy(() => penaltyTerms(weight, penalty)) : []),
    ];
  }

  /** Makes an existing tensor one of its weights: a trained one if it is a parameter, otherwise state. */
  protected adoptWeight(name: string, weight: Tensor): Tensor {
    const op = this.name;
    checkArguments(`${op}.adoptWeight`, arguments, 2);
    if (this.#isBuilt) throw new GabbroError("invalid_state", `${op}: make weights in build, not in forward`);
    if (this.#weights.has(name)) throw invalidArgument(op, `it already has a weight named ${shown(name)}`);
    this.#weights.set(name, checkTensor(op, weight, "a weight"));
    if (weight.requiresGrad) this.#learned.add(weight);
    if (!this.#trainable) weight.requiresGrad = false;
    return weight;
  }

  /** The layers, tensors and quantised blocks in its fields, also those in lists, records and Maps at any depth. */
  #fields(): [string, unknown][] {
    const seen = new Set<unknown>([this.layerOptions]);
    const expand = (name: string, value: unknown): [string, unknown][] => {
      if (value instanceof Layer || value instanceof Tensor) return [[name, value]];
      // Formats of the same size would otherwise load each other's bytes.
      if (value instanceof Quantized) return [[`${name}.${value.format}`, value.blocks]];
      if (!(Array.isArray(value) || isRecord(value) || value instanceof Map) || seen.has(value)) return [];
      seen.add(value);
      const entries = value instanceof Map ? [...value] : Object.entries(value);
      return entries.flatMap(([key, item]) => typeof item === "object" ? expand(`${name}.${String(key)}`, item) : []);
    };
    return Object.entries(this).flatMap(([name, value]) => expand(name, value));
  }

  /** @internal The layers directly inside it, by name. */
  innerLayers(): [string, AnyLayer][] {
    return this.#fields().filter((field): field is [string, AnyLayer] => field[1] instanceof Layer);
  }

  /** @internal The tensors that constructors left in fields, which become weights when their layers are built. */
  futureWeights(): Tensor[] {
    const fields = [...this.allLayers().keys()].flatMap((layer) => layer.#isBuilt ? [] : layer.#fields());
    return fields.map(([, value]) => value).filter((x) => x instanceof Tensor).filter((x) => !x.isDisposed);
  }

  /** @internal Itself and every layer inside it, each once and outermost first, with the prefix of its weights. */
  allLayers(prefix = "", found: Map<AnyLayer, string> = new Map()): Map<AnyLayer, string> {
    found.set(this as AnyLayer, prefix);
    for (const [name, layer] of this.innerLayers()) if (!found.has(layer)) layer.allLayers(`${prefix}${name}.`, found);
    return found;
  }

  #namedWeights(): Map<Tensor, string> {
    const names = new Map<Tensor, string>();
    for (const [layer, prefix] of this.allLayers()) {
      for (const [name, weight] of layer.#weights) if (!names.has(weight)) names.set(weight, prefix + name);
    }
    return names;
  }

  /** @internal */
  allWeights(): Tensor[] {
    return [...this.#namedWeights().keys()];
  }

  /** The live weights and statistics by name, in layer order. It is empty until the layer has been applied. */
  weights(): Record<string, Tensor> {
    checkArguments("weights", arguments, 0);
    this.checkLive("weights");
    const named = Array.from(this.#namedWeights(), ([weight, name]) => [name, weight] as const);
    const record = Object.fromEntries(named);
    const hidden = named.find(([name, weight]) => record[name] !== weight);
    if (hidden) throw invalidArgument("weights", `two weights are named ${shown(hidden[0])}; rename a layer`);
    return record;
  }

  /** Overwrites every weight with the tensor of its name. Nothing changes unless all of them fit. */
  loadWeights(values: Record<string, Tensor>): void {
    const op = "loadWeights";
    checkArguments(op, arguments, 1);
    if (!isRecord(values)) throw invalidArgument(op, `expected a record of tensors by name, not ${shown(values)}`);
    const weights = this.weights();
    const unknown = Object.keys(values).find((name) => !Object.hasOwn(weights, name));
    if (unknown !== undefined) {
      throw invalidArgument(op, `there is no weight ${shown(unknown)}; there are ${shown(Object.keys(weights))}`);
    }
    for (const [name, { shape }] of Object.entries(weights)) {
      if (!Object.hasOwn(values, name)) throw invalidArgument(op, `there is no value for ${shown(name)}`);
      if (sameShape(checkTensor(op, values[name], shown(name)).shape, shape)) continue;
      throw shapeMismatch(op, `${shown(name)} has shape ${shown(shape)}, but its value ${shown(values[name].shape)}`);
    }
    for (const [name, weight] of Object.entries(weights)) weight.assign(values[name]);
  }

  /** Moves its weights to a device, as the same Tensor objects. Its inputs must then be there too. */
  to(device: Device): this {
    checkArguments("to", arguments, 1);
    this.checkLive("to");
    const id = resolveDevice("to", device ?? "undefined");
    for (const weight of [...this.allWeights(), ...this.futureWeights()]) relocate(weight, id);
    return this;
  }

  /** Prints each weight's shape and parameter count. */
  summary(): void {
    checkArguments("summary", arguments, 0);
    this.#checkApplied("summary");
    console.log("%s", weightsSummary(this.weights()));
  }

  /** Writes it as a model of this one layer, which `loadModel` opens. */
  async save(path: FilePath, options: SaveOptions = {}): Promise<void> {
    checkArguments("save", arguments, 2);
    await asModel.save(this as AnyLayer, this.#checkApplied("save"), path, options);
  }

  /** @internal */
  get firstInputs(): Tensors | undefined {
    return this.#firstInputs;
  }

  #checkApplied(op: string): SymbolicTensor | SymbolicTensor[] {
    this.checkLive(op);
    if (this.#firstInputs) return this.#firstInputs;
    throw new GabbroError("invalid_state", `${op}: ${shown(this.name)} does not know its input yet; apply it first`);
  }

  /** @internal Whether it is an op that was given symbolic tensors, whose first axis need not be the batch. */
  get isOp(): boolean {
    return false;
  }

  /** @internal The weights that it holds itself, by name. */
  ownWeights(): ReadonlyMap<string, Tensor> {
    return this.#weights;
  }

  /** Clear it to freeze the layer and those inside it. A frozen batch norm also keeps its statistics. */
  get trainable(): boolean {
    return this.#trainable;
  }

  set trainable(wanted: boolean) {
    checkBoolean(this.name, "trainable", wanted);
    for (const layer of this.allLayers().keys()) {
      layer.#trainable = wanted;
      for (const inner of layer.allLayers().keys()) layer.#frozenWith.add(inner);
      for (const weight of layer.#learned) weight.requiresGrad = wanted;
    }
  }

  /** Frees its weights now, and the layers inside it that no other model contains. */
  dispose(): void {
    checkArguments("dispose", arguments, 0);
    if (this.#isDisposed) return;
    this.#isDisposed = true;
    for (const weight of this.#weights.values()) weight.dispose();
    for (const [, layer] of this.innerLayers()) if (layer.containers === 0) layer.dispose();
  }

  /** Frees it at the end of a `using` block. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  /** @internal */
  get isLive(): boolean {
    return !this.#isDisposed;
  }

  /** @internal */
  checkLive(op: string): void {
    if (this.#isDisposed) throw new GabbroError("disposed", `${op}: ${shown(this.name)} has been disposed`);
  }
}

/** A copy of the arrays and records in `value`, so that a model file gets options as they were at construction. */
function snapshotOf<Value>(value: Value, copies: Map<unknown, unknown> = new Map()): Value {
  if (!Array.isArray(value) && !isRecord(value)) return value;
  if (copies.has(value)) return copies.get(value) as Value;
  const copy = (Array.isArray(value) ? [...value] : { ...value }) as Record<string, unknown>;
  copies.set(value, copy);
  for (const [key, item] of Object.entries(copy)) if (typeof item === "object") copy[key] = snapshotOf(item, copies);
  return copy as Value;
}

export function checkLayer(op: string, layer: unknown, name: string): AnyLayer {
  if (layer instanceof Layer) return layer;
  throw invalidArgument(op, `${name} must be a layer, not ${shown(layer)}`);
}

/** How `loadModel` makes layers of kinds that other entry points add, from their saved options. */
export const registeredLayers: Map<string, (options: never) => AnyLayer | Promise<AnyLayer>> = new Map();
