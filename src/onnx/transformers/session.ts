// An ONNX model behind the part of onnxruntime's InferenceSession that transformers.js uses.

import { invalidArgument, isRecord, shown } from "../../tensor/arguments.ts";
import type { Device } from "../../tensor/device.ts";
import { tidy } from "../../tensor/scope.ts";
import type { OnnxValueInfo } from "../interface.ts";
import { loadOnnx } from "../load.ts";
import type { OnnxModel } from "../model.ts";
import { type Feed, SessionTensor, typeNames } from "./tensor.ts";

/** The rest tune onnxruntime, and are passed over. */
export interface SessionOptions {
  readonly executionProviders?: readonly unknown[];
  readonly externalData?: readonly (string | { readonly path: string; readonly data: Uint8Array | ArrayBuffer })[];
}

interface Metadata {
  readonly name: string;
  readonly isTensor: true;
  readonly type: string;
  readonly shape: readonly (number | string)[];
}

function metadataOf({ name, dtype, shape }: OnnxValueInfo): Metadata {
  return { name, isTensor: true, type: typeNames[dtype], shape };
}

/** transformers.js feeds the outputs with such names back in. */
const isCache = (name: string) => name.startsWith("present");

export class Session {
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly Metadata[];
  readonly outputMetadata: readonly Metadata[];
  readonly #model: OnnxModel;

  private constructor(model: OnnxModel) {
    this.#model = model;
    this.inputNames = model.inputs.map(({ name }) => name);
    this.outputNames = model.outputs.map(({ name }) => name);
    this.inputMetadata = model.inputs.map(metadataOf);
    this.outputMetadata = model.outputs.map(metadataOf);
  }

  static async create(source: string | Uint8Array, options: SessionOptions, device?: Device): Promise<Session> {
    // A plain name is of a file beside the model, which is found anyway.
    const given = (options.externalData ?? []).filter((each) => typeof each !== "string");
    const externalData = Object.fromEntries(given.map(({ path, data }) => [path, data]));
    // The single operators that transformers.js runs on its own arrays name no provider, and are not worth a transfer.
    const model = await loadOnnx(source, { device: options.executionProviders ? device : "cpu", externalData });
    return new Session(model);
  }

  async run(feeds: Readonly<Record<string, Feed>>): Promise<Record<string, SessionTensor>> {
    if (!isRecord(feeds)) throw invalidArgument("run", `expected a record of inputs by name, not ${shown(feeds)}`);
    // `run` has taken its inputs by the time that it returns, so the scope can end before the wait.
    const outputs = await tidy(() => {
      const inputs = Object.entries(feeds).map(([name, feed]) => [name, SessionTensor.contentsOf(name, feed)]);
      return this.#model.run(Object.fromEntries(inputs), { keepOnDevice: this.outputNames.filter(isCache) });
    });
    return Object.fromEntries(this.outputNames.map((name) => [name, new SessionTensor(outputs[name], isCache(name))]));
  }

  release(): Promise<void> {
    return Promise.try(() => this.#model.dispose());
  }
}
