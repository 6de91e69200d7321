// What is exported, be it a model, a layer, an imported graph or a function, as a function of named inputs.

import { isEven } from "../../model/even_sizes.ts";
import { Network } from "../../model/network.ts";
import { type AnyLayer, Layer } from "../../nn/layer.ts";
import { inFormOf, listOf, type Tensors } from "../../nn/symbolic.ts";
import { GabbroError } from "../../native/error.ts";
import {
  checkInteger,
  checkList,
  checkOptions,
  checkRecord,
  checkSynchronous,
  invalidArgument,
  isRecord,
  refusePromise,
  shown,
} from "../../tensor/arguments.ts";
import { defaultDevice } from "../../tensor/device.ts";
import { checkDtype, type Dtype } from "../../tensor/dtype.ts";
import { withModes } from "../../tensor/modes.ts";
import { checkTensor, type Tensor } from "../../tensor/tensor.ts";
import type { OnnxValueInfo } from "../interface.ts";
import { OnnxModel } from "../model.ts";
import { op } from "./graph.ts";

/** An input of what is exported. */
export interface ExportedInput {
  /** With the batch. A size that can vary is a name, such as `"batch"`, or null. Axes of one name have one size. */
  shape: readonly (number | string | null)[];
  /** That of the model's input, or else `"f32"`, unless given. */
  dtype?: Dtype;
}

/** From tensors by name to the same. It may also give one tensor, named `output`, or a list: `output_0` and so on. */
export type ExportedFunction = (inputs: Record<string, Tensor>) => object;

export interface Source {
  readonly inputs: readonly OnnxValueInfo[];
  /** The names of the sizes that can vary. */
  readonly axes: readonly string[];
  readonly weightNames: ReadonlyMap<Tensor, string>;
  /** Undefined if it is all built-in layers. `numbers` are those at which its code may be seen to branch. */
  readonly code?: { readonly numbers: readonly number[] };
  /** Where its inputs must be. */
  device: string;
  /** Its outputs by name, as at inference. */
  run(inputs: readonly Tensor[]): Record<string, Tensor>;
}

type Inputs = Record<string, ExportedInput>;

/** What tells the kinds of source apart. */
interface Parts {
  /** Undefined if it does not know them. */
  readonly declared?: Inputs;
  readonly weights?: Record<string, Tensor>;
  readonly device?: string;
  readonly code?: Source["code"];
  run(inputs: Record<string, Tensor>): unknown;
}

function numbered<Item>(name: string, items: readonly Item[]): Record<string, Item> {
  return Object.fromEntries(items.map((item, i) => [items.length > 1 ? `${name}_${i}` : name, item]));
}

const comparedNumber = /(?:[=!]==?|(?<!=)[<>]=?|case)\s*(\d[\d_e]*)\b|\b(\d[\d_e]*)\s*(?:[=!]==?|[<>])/g;

/** Whole numbers, and those that the text of a function or a class compares something with. */
function numbersIn(item: unknown): number[] {
  if (typeof item !== "function") return Number.isSafeInteger(item) ? [item as number] : [];
  const texts = Array.from(String(item).matchAll(comparedNumber), ([, right, left]) => right ?? left);
  return texts.flatMap((text) => numbersIn(Number(text.replaceAll("_", ""))));
}

function codeOf(layer: AnyLayer): Source["code"] {
  const own = [...layer.allLayers().keys()].filter((each) => !isEven(each));
  const items = own.flatMap((each) => [each.constructor, ...Object.values(each), ...Object.values(each.layerOptions)]);
  return own.length > 0 ? { numbers: [...new Set(items)].flatMap(numbersIn) } : undefined;
}

function ofLayer(layer: AnyLayer): Parts {
  layer.checkLive(op);
  const isNetwork = layer instanceof Network;
  const form = isNetwork ? layer.isConnected ? layer.inputs : undefined : layer.firstInputs;
  const symbols = Object.entries(numbered("input", listOf(form ?? []))).map(([usual, x]) => {
    return [(x as { name?: string }).name ?? usual, { shape: ["batch", ...x.shape], dtype: x.dtype }] as const;
  });
  const declared = Object.fromEntries(symbols);
  if (Object.keys(declared).length < symbols.length) {
    throw invalidArgument(op, "two of the model's inputs have one name");
  }
  const run = (inputs: Record<string, Tensor>): Tensors | Record<string, Tensor> => {
    const given = form ? symbols.map(([name]) => inputs[name]) : Object.values(inputs);
    const outputs = layer.apply(form ? inFormOf(form, given) : given.length > 1 ? given : given[0]);
    if (!isNetwork) return outputs;
    const names = layer.outputNames.map((name) => Object.hasOwn(inputs, name) ? `${name}_output` : name);
    return Object.fromEntries(listOf(outputs).map((y, i) => [names[i], y]));
  };
  const device = isNetwork ? layer.device : layer.allWeights()[0]?.device;
  return { declared: form && declared, weights: layer.weights(), device, code: codeOf(layer), run };
}

function partsOf(model: unknown): Parts {
  if (model instanceof Layer) return ofLayer(model);
  if (model instanceof OnnxModel) {
    const declared = Object.fromEntries(model.inputs.map(({ name, shape, dtype }) => {
      return [name, { shape: shape.map((size) => size === "?" ? null : size), dtype }];
    }));
    const { device } = model, code = { numbers: [] };
    return { declared, weights: model.weights(), device, code, run: (inputs) => model.apply(inputs) };
  }
  if (typeof model !== "function") {
    throw invalidArgument(op, `expected a model, a layer or a function, not ${shown(model)}`);
  }
  checkSynchronous(op, model);
  return { code: { numbers: numbersIn(model) }, run: (inputs) => refusePromise(op, model(inputs)) };
}

function described(name: string, input: ExportedInput, otherwise: Dtype = "f32"): OnnxValueInfo {
  const where = `${op}: the input ${shown(name)}`;
  if (name === "") throw invalidArgument(op, "an input needs a name");
  const { shape, dtype = otherwise } = checkOptions(where, input, ["shape", "dtype"]);
  const sizes = Array.from(checkList(where, "its shape", shape), (size, axis) => {
    if (size === null) return `${name}_axis${axis}`;
    return typeof size === "string" && size ? size : checkInteger(where, "each size that has no name", size, 0);
  });
  return { name, dtype: checkDtype(where, dtype), shape: sizes };
}

function inputsOf(declared: Inputs | undefined, given: Inputs | undefined): OnnxValueInfo[] {
  if (!declared && !given) {
    const example = '{ inputs: { x: { shape: ["batch", 8] } } }';
    throw new GabbroError("invalid_argument", `${op}: the shapes of the inputs are not known; pass ${example}`);
  }
  const names = Object.keys(given === undefined ? {} : checkRecord(op, "inputs", given));
  const unknown = declared && names.find((name) => !Object.hasOwn(declared, name));
  if (declared && unknown !== undefined) {
    throw invalidArgument(op, `there is no input ${shown(unknown)}; the inputs are ${shown(Object.keys(declared))}`);
  }
  return Object.entries({ ...declared, ...given }).map(([name, input]) =>
    described(name, input, declared?.[name].dtype)
  );
}

function checkOutputs(result: unknown, inputs: readonly OnnxValueInfo[]): Record<string, Tensor> {
  const entries = Object.entries(isRecord(result) ? result : numbered("output", listOf(result)));
  if (entries.length === 0) throw invalidArgument(op, "the function gives no output");
  return Object.fromEntries(entries.map(([name, y]) => {
    if (name === "" || inputs.some((input) => input.name === name)) {
      throw invalidArgument(op, `an output cannot be named ${shown(name)}: each input and output needs its own name`);
    }
    return [name, checkTensor(op, y, `the output ${shown(name)}`)];
  }));
}

export function sourceOf(model: unknown, given: Inputs | undefined): Source {
  const { declared, weights = {}, device = defaultDevice(), code, run } = partsOf(model);
  const inputs = inputsOf(declared, given);
  return {
    inputs,
    axes: [...new Set(inputs.flatMap(({ shape }) => shape).filter((size) => typeof size === "string"))],
    weightNames: new Map(Object.entries(weights).map(([name, x]) => [x, name])),
    code,
    device,
    run(tensors): Record<string, Tensor> {
      const named = Object.fromEntries(inputs.map(({ name }, i) => [name, tensors[i]]));
      const inference = { device: this.device, training: false, computeDtype: undefined, addedLosses: undefined };
      return checkOutputs(withModes(inference, () => run(named)), inputs);
    },
  };
}

/** The shape of each input, given a size for each of the source's axes. */
export function shapesAt({ inputs, axes }: Source, sizes: readonly number[]): number[][] {
  return inputs.map(({ shape }) => shape.map((size) => typeof size === "string" ? sizes[axes.indexOf(size)] : size));
}

/** For errors. */
export function sizesText({ axes }: Source, sizes: readonly number[]): string {
  return axes.map((name, i) => `${name} = ${sizes[i]}`).join(", ");
}
