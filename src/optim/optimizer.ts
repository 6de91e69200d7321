// What all optimizers share: per-parameter state, groups, f32 masters, and one fused graph for a step.

import { type Gradients, gradientsOf } from "../autograd/backward.ts";
import { type Rows, rowsOf } from "../autograd/rows.ts";
import { untaped, withGradTape } from "../autograd/tape.ts";
import type { Group } from "../distributed/group.ts";
import type { Team } from "../distributed/team.ts";
import { asOneGraph, filled, input, map, overwrite } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { identityOf, type Trace } from "../graph/trace.ts";
import { GabbroError } from "../native/error.ts";
import { relocate } from "../ops/convert.ts";
import { persistent } from "../ops/create.ts";
import { cast, detach, tensor, to, where, zeros } from "../ops/mod.ts";
import {
  checkArguments,
  checkBoolean,
  checkNumber,
  checkOptions,
  checkSynchronous,
  invalidArgument,
  isRecord,
  shapeMismatch,
  shown,
} from "../tensor/arguments.ts";
import { sameShape } from "../tensor/layout.ts";
import { modes, withModes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import { teamOf } from "../tensor/share.ts";
import { checkTensor, type Tensor } from "../tensor/tensor.ts";
import { Assignments } from "./assignments.ts";
import { allFinite, checkGradients } from "./gradients.ts";
import { type Stepper, turnTaker } from "./turns.ts";

/** Parameters with settings of their own. */
export interface ParameterGroup {
  /** A list, or a record such as `model.weights()`. */
  params: readonly Tensor[] | Record<string, Tensor>;
  /** When the optimizer's `lr` is changed, this changes in proportion. */
  lr?: number;
  /** In place of the optimizer's. */
  weightDecay?: number;
}

/** Options that every optimizer takes. */
export interface OptimizerOptions {
  /** It updates these alone, and computes no other gradient: a list, or a record such as `model.weights()`. */
  params?: readonly Tensor[] | Record<string, Tensor>;
  /** The learning rate. */
  lr?: number;
  /** For AdamW, a shrinking of the weights; for the others, an L2 term added to the gradient. */
  weightDecay?: number;
  /** Parameters in no group use the settings above. */
  groups?: readonly ParameterGroup[];
  /**
   * Of a parameter that the loss reads only through `take` or `slice`, such as an embedding, a step updates only the rows
   * that were read. The others then neither decay nor move with their momentum.
   */
  lazy?: boolean;
}

/** Options of `Optimizer.step`. */
export interface StepOptions {
  /** A bool of one element. If it is false, nothing changes. */
  onlyIf?: Tensor;
}

/** Options of `Optimizer.minimize`. */
export interface MinimizeOptions {
  /** Minimises and returns the mean of the ranks' losses. All start from rank 0's parameters, and use its rate. */
  group?: Group;
}

/** One optimizer's arithmetic. Everything that it is given and gives is f32, but for a step count. */
export interface UpdateRule {
  readonly name: "sgd" | "adam" | "adamw" | "rmsprop" | "muon";
  /** Every option but `params`, `groups` and `lazy`, with its default filled in. */
  readonly settings: { readonly lr: number; readonly weightDecay: number };
  /** Its state for each parameter, all zeros at first. `step` is one i32; the rest have the parameter's shape. */
  readonly slots: readonly string[];
  /** New contents for each slot, and for `weight`. */
  update(old: Record<string, Tensor>, gradient: Tensor, lr: Scalar, weightDecay: number): Record<string, Tensor>;
  /** The rule for this parameter, if they are not all alike. */
  for?(parameter: Tensor): ParameterRule;
}

export type ParameterRule = Pick<UpdateRule, "slots" | "update">;

/** The master, unless the parameter has been set from outside since: then the two no longer agree. */
const currentMaster = {
  f16: new Formula((master, weight) => master.storedAs("f16").eq(weight).select(master, weight)),
  bf16: new Formula((master, weight) => master.storedAs("bf16").eq(weight).select(master, weight)),
};

/** The key of the learning rate in an optimizer's state. Every other key has a dot. */
const rateKey = "lr";

/** Updates parameters in place. Make one with {@linkcode adam}, {@linkcode adamw}, {@linkcode sgd} or {@linkcode rmsprop}. */
export class Optimizer {
  /** @internal */
  readonly rule: UpdateRule;
  /** @internal */
  readonly groups: readonly (ParameterGroup & { params: readonly Tensor[] })[];
  /** @internal */
  readonly params: ReadonlySet<Tensor> | undefined;
  /** @internal */
  readonly isLazy: boolean;
  readonly #stepper: Stepper;
  readonly #groupOf = new Map<Tensor, ParameterGroup>();
  readonly #states = new WeakMap<Tensor, Record<string, Tensor>>();
  #lr: number;

  /** @internal */
  constructor(rule: UpdateRule, { params, groups = [], lazy = false }: OptimizerOptions) {
    const op = rule.name;
    this.rule = rule;
    this.isLazy = checkBoolean(op, "lazy", lazy);
    this.params = params === undefined ? undefined : checkParameters(op, "params", params);
    this.#lr = checkNumber(op, "lr", rule.settings.lr, 0);
    checkNumber(op, "weightDecay", rule.settings.weightDecay, 0);
    if (!Array.isArray(groups)) throw invalidArgument(op, `groups must be an array, not ${shown(groups)}`);
    this.groups = groups.map((given) => {
      const { params, lr, weightDecay } = checkOptions<ParameterGroup>(op, given, ["params", "lr", "weightDecay"]);
      checkNumber(op, "a group's lr", lr ?? 0, 0);
      checkNumber(op, "a group's weightDecay", weightDecay ?? 0, 0);
      const group = { params: [...checkParameters(op, "a group's params", params)], lr, weightDecay };
      for (const parameter of group.params) {
        if (this.#groupOf.has(parameter)) throw invalidArgument(op, "a parameter is in two groups");
        if (this.params?.has(parameter) === false) {
          const problem = `a group holds a parameter of shape ${shown(parameter.shape)} that params leaves out`;
          throw invalidArgument(op, `${problem}, so it would never be updated; add it to params`);
        }
        this.#groupOf.set(parameter, group);
      }
      return group;
    });
    this.#stepper = { name: op, grouped: new WeakSet(this.#groupOf.keys()) };
  }

  /** The learning rate. A new one takes effect in a jitted step too. */
  get lr(): number {
    return this.#lr;
  }

  set lr(rate: number) {
    this.#lr = checkNumber(this.rule.name, "lr", rate, 0);
  }

  /**
   * Updates each parameter in the Map, or those of them that are in `params`, in place. If any is f16 and a gradient is
   * not finite, the step is skipped, which the device decides without being waited for.
   */
  step(gradients: Gradients, options: StepOptions = {}): void {
    const op = this.rule.name;
    checkArguments("step", arguments, 2);
    const { onlyIf } = checkOptions(op, options, ["onlyIf"]);
    if (onlyIf !== undefined && checkTensor(op, onlyIf, "onlyIf").size !== 1) {
      throw shapeMismatch(op, "onlyIf must have one element");
    }
    this.applyGradients(gradients, onlyIf, this.params !== undefined);
  }

  /**
   * @internal `isChosen` says that the user has said which parameters it updates, so others may update them too. A step
   * that is skipped takes back the `assignments`.
   */
  applyGradients(gradients: Gradients, onlyIf: Tensor | undefined, isChosen: boolean, assignments?: Assignments): void {
    const op = this.rule.name;
    const live = checkGradients(op, gradients)
      .filter(([parameter]) => parameter.requiresGrad && (this.params?.has(identityOf(parameter)) ?? true));
    const rows = live.map(([, gradient]) => rowsOf(gradient));
    // Like a gradient rule, an update is no part of the record of a trace.
    withModes({ taping: false, insideOp: true }, () =>
      asOneGraph(op, (trace) => {
        if (!isChosen) trace.beforeRun.push(turnTaker(this.#stepper, live.map(([each]) => identityOf(each))));
        const mayOverflow = live.some(([parameter]) => parameter.dtype === "f16");
        const finite = mayOverflow ? allFinite(live.map(([, gradient], i) => rows[i]?.values ?? gradient)) : undefined;
        const asked = onlyIf?.reshape([]);
        const condition = finite && asked ? finite.mul(to(asked, finite.device)) : finite ?? asked;
        if (condition) assignments?.keepOnlyIf(op, () => condition);
        for (const [i, [parameter, gradient]] of live.entries()) {
          this.#update(trace, parameter, gradient, rows[i], condition && to(condition, parameter.device));
        }
      }));
  }

  /**
   * Tapes `loss`, differentiates it and takes a step. Returns the loss. Tensors that `loss` makes stay usable; outside
   * `jit`, a `scope` around the call frees them at once, which is quicker. A step that is skipped also takes back what
   * `loss` assigned, such as running statistics.
   */
  minimize(loss: () => Tensor, options: MinimizeOptions = {}): Tensor {
    const op = "minimize";
    checkArguments(op, arguments, 2);
    checkSynchronous(op, loss);
    const team = teamOf(op, checkOptions(op, options, ["group"]).group);
    return team ? team.link.jointly(() => this.#minimize(op, loss, team)) : this.#minimize(op, loss);
  }

  #minimize(op: string, loss: () => Tensor, team?: Team): Tensor {
    using assignments = new Assignments();
    const forward = () => assignments.record(() => withGradTape(loss));
    const value = checkTensor(op, team ? team.onEqualShares(op, forward, this.params) : forward(), "the loss");
    return tidy(() => {
      const own = { result: detach(value), gradients: untaped(() => this.gradientsFor(op, value)) };
      const { result, gradients } = team ? this.#averaged(op, team, own.result, own.gradients) : own;
      this.applyGradients(gradients, undefined, this.params !== undefined, assignments);
      return result;
    });
  }

  #averaged(op: string, team: Team, loss: Tensor, own: Gradients): { result: Tensor; gradients: Gradients } {
    const mean = (sum: Tensor, like: Tensor) => sum.div(team.link.size).cast(like.dtype);
    const { gradients, more } = team.sumGradients(op, own, { more: [loss], keepsRows: this.isLazy, finish: mean });
    for (const parameter of gradients.keys()) {
      for (const slot of Object.values(this.#stateOf(identityOf(parameter)))) team.adoptOnce(op, slot);
    }
    const takeRate = () => void (this.#lr = team.link.leading(`${op}'s learning rate`, this.#lr));
    if (modes.trace) modes.trace.beforeRun.push(takeRate);
    else takeRate();
    return { result: mean(more[0], loss), gradients };
  }

  /** @internal The gradients of a taped loss for the parameters that it updates. */
  gradientsFor(op: string, loss: Tensor): Gradients {
    const { params } = this;
    if (!params) return gradientsOf(loss);
    // Under jit, the tape knows a parameter that was passed as an argument by its stand-in.
    const standIns = [...modes.trace?.inputs.keys() ?? []].filter((x) => x.isParameter && params.has(identityOf(x)));
    const gradients = gradientsOf(loss, new Set([...params, ...standIns]));
    if (gradients.size > 0) return gradients;
    const advice = "give it the weights that the loss is computed from, and see that they are not frozen";
    throw new GabbroError("invalid_state", `${op}: the loss depends on none of the optimizer's params; ${advice}`);
  }

  /**
   * A snapshot of what it keeps for these weights, as `"name.slot"`, and of its learning rate, as `"lr"`. A weight that
   * has had no step has no slots.
   */
  state(weights: Record<string, Tensor>): Record<string, Tensor> {
    checkArguments("state", arguments, 1);
    return { ...this.slots(weights), [rateKey]: tensor(inThreeFloats(this.#lr), { dtype: "f32", device: "cpu" }) };
  }

  /** @internal `state` without the learning rate. */
  slots(weights: Record<string, Tensor>): Record<string, Tensor> {
    const entries = this.#named(weights).flatMap(([name, weight]) => {
      return Object.entries(this.#states.get(weight) ?? {}).map(([slot, x]) => [`${name}.${slot}`, detach(x)]);
    });
    return Object.fromEntries(entries);
  }

  /** Restores what `state` gave, the learning rate included. Nothing changes unless all of it fits. */
  loadState(weights: Record<string, Tensor>, state: Record<string, Tensor>): void {
    const op = "loadState";
    checkArguments(op, arguments, 2);
    const unused = new Map(this.#named(state));
    const rate = unused.get(rateKey)?.data("f32").reduce((sum, part) => sum + part, 0) ?? this.#lr;
    checkNumber(op, shown(rateKey), rate, 0);
    unused.delete(rateKey);
    const loads = this.#named(weights).map(([name, weight]) => {
      const slots = this.#slotsOf(weight).filter((slot) => unused.has(`${name}.${slot}`));
      const missing = this.#ruleFor(weight).slots.find((slot) => !slots.includes(slot));
      if (slots.length > 0 && missing) {
        throw invalidArgument(op, `the state lacks "${name}.${missing}", which ${this.rule.name} needs`);
      }
      const saved = Object.fromEntries(slots.map((slot) => [slot, state[`${name}.${slot}`]]));
      for (const [slot, { shape }] of Object.entries(saved)) {
        if (!sameShape(shape, slot === "step" ? [] : weight.shape)) {
          throw shapeMismatch(
            op,
            `"${name}.${slot}" has shape ${shown(shape)}, which does not fit the weight's ${shown(weight.shape)}`,
          );
        }
        unused.delete(`${name}.${slot}`);
      }
      return { weight, saved };
    });
    if (unused.size > 0) {
      throw invalidArgument(
        op,
        `${shown([...unused.keys()])} is not state that ${this.rule.name} keeps for these weights`,
      );
    }
    this.#lr = rate;
    for (const { weight, saved } of loads) {
      if (Object.keys(saved).length === 0 && !this.#states.has(weight)) continue;
      for (const [slot, contents] of Object.entries(this.#stateOf(weight))) {
        tidy(() => void contents.assign(saved[slot] ?? zeros(contents.shape)));
      }
    }
  }

  /** @internal Frees what it keeps for these weights. */
  forget(weights: Iterable<Tensor>): void {
    for (const weight of weights) {
      for (const contents of Object.values(this.#states.get(weight) ?? {})) contents.dispose();
      this.#states.delete(weight);
    }
  }

  #named(record: Record<string, Tensor>): [string, Tensor][] {
    if (!isRecord(record)) {
      throw invalidArgument(this.rule.name, `expected a record of tensors by name, not ${shown(record)}`);
    }
    return Object.entries(record).map(([name, x]) => [name, checkTensor(this.rule.name, x, shown(name))]);
  }

  #ruleFor(parameter: Tensor): ParameterRule {
    return this.rule.for?.(parameter) ?? this.rule;
  }

  #slotsOf(parameter: Tensor): readonly string[] {
    const { slots } = this.#ruleFor(parameter);
    return parameter.dtype === "f32" ? slots : [...slots, "master"];
  }

  /** Made at first use, and kept on the parameter's device. */
  #stateOf(parameter: Tensor): Record<string, Tensor> {
    const { shape, device } = parameter;
    const fresh = (slot: string) =>
      slot === "step" ? zeros([], { dtype: "i32", device }) : zeros(shape, { dtype: "f32", device });
    const state = this.#states.get(parameter) ??
      persistent(() => Object.fromEntries(this.#slotsOf(parameter).map((slot) => [slot, fresh(slot)])));
    this.#states.set(parameter, state);
    for (const contents of Object.values(state)) if (contents.device !== device) relocate(contents, device);
    return state;
  }

  #update(
    trace: Trace,
    parameter: Tensor,
    gradient: Tensor,
    used: Rows | undefined,
    condition: Tensor | undefined,
  ): void {
    const op = this.rule.name;
    const identity = identityOf(parameter);
    const { master, ...slots } = this.#stateOf(identity);
    const group = this.#groupOf.get(identity);
    const initial = this.rule.settings.lr;
    const lr = new Scalar(() => group?.lr === undefined ? this.#lr : group.lr * (initial > 0 ? this.#lr / initial : 1));
    const weightDecay = group?.weightDecay ?? this.rule.settings.weightDecay;
    // With no state and no decay, a step depends on the gradient alone, and is 0 where that is.
    const isPlain = this.rule.slots.length === 0 && weightDecay === 0 && used?.values !== undefined;
    if (isPlain && !master) {
      // Adding -0 changes no bit.
      const none = filled(op, [], -0, "f32", parameter.device);
      const { weight: step } = this.rule.update({ weight: none }, cast(used.values, "f32"), lr, 0);
      const taken = condition ? where(condition, step, none) : step;
      return overwrite(op, trace, parameter, used.written(input(op, parameter), taken, "add"));
    }
    const rows = this.isLazy || isPlain ? used : undefined;
    const read = (x: Tensor) => rows && x.shape.length > 0 ? rows.read(input(op, x)) : x;
    const weight = master
      ? map(op, currentMaster[parameter.dtype as "f16" | "bf16"], [read(master), read(parameter)], "f32")
      : read(parameter);
    const old: Record<string, Tensor> = { weight };
    for (const [slot, contents] of Object.entries(slots)) old[slot] = read(contents);
    const updated = this.#ruleFor(identity).update(old, cast(rows?.values ?? read(gradient), "f32"), lr, weightDecay);
    for (const [slot, value] of Object.entries(updated)) {
      const contents = condition ? where(condition, value, old[slot]) : value;
      for (const target of slot !== "weight" ? [slots[slot]] : master ? [master, parameter] : [parameter]) {
        const stored = cast(contents, target.dtype);
        overwrite(op, trace, target, rows && target.shape.length > 0 ? rows.written(target, stored) : stored);
      }
    }
  }
}

function checkParameters(op: string, name: string, params: ParameterGroup["params"]): Set<Tensor> {
  if (!Array.isArray(params) && !isRecord(params)) {
    throw invalidArgument(op, `${name} must be a list of tensors, or a record such as weights(), not ${shown(params)}`);
  }
  const tensors = Object.values(params).map((each) => identityOf(checkTensor(op, each, `each of ${name}`)));
  if (tensors.length > 0) return new Set(tensors);
  const advice = "a model has no weights until it knows its input, so give it an inputShape or apply it first";
  throw invalidArgument(op, `${name} is empty; ${advice}`);
}

/** Three f32 values whose sum is exactly this f64, so that a rate that is scaled later rounds as it would have. */
function inThreeFloats(value: number): number[] {
  const high = Math.fround(value), middle = Math.fround(value - high);
  return [high, middle, value - high - middle];
}
