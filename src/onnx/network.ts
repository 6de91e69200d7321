// From a file to a graph with its tensors on a device.

import type { Input } from "../io/input.ts";
import { persistent, zeros } from "../ops/create.ts";
import { type Dtype, isFloat } from "../tensor/dtype.ts";
import { sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { cutAt } from "./file/cut.ts";
import { readModel } from "./file/decode.ts";
import { encode } from "./file/encode.ts";
import { inlineFunctions } from "./file/functions.ts";
import { packNarrowIntegers } from "./file/narrow_integers.ts";
import { messages, type ModelProto } from "./file/schema.ts";
import { withOwnStatistics } from "./file/statistics.ts";
import { dtypeOfType, rawData, TensorReader } from "./file/tensors.ts";
import { Binder, type Pending } from "./graph/bind.ts";
import { isStandard } from "./graph/domains.ts";
import type { Graph } from "./graph/graph.ts";
import { ModelTensors } from "./graph/model_tensors.ts";
import { masksKey, rolesIn } from "./graph/roles.ts";
import { Known } from "./graph/value.ts";
import { describe, type OnnxValueInfo } from "./interface.ts";

const oldestOpset = 7;
const newestOpset = 26;
/** A constant of more elements stays on the device, and takes no part in shape arithmetic. */
const mostKnownElements = 4096;

export interface Network {
  readonly graph: Graph;
  readonly inputs: readonly OnnxValueInfo[];
  /** The inputs that have an initializer, which is their value unless one is given. */
  readonly optionalInputs: readonly OnnxValueInfo[];
  readonly outputs: readonly OnnxValueInfo[];
  readonly metadata: Readonly<Record<string, string>>;
  readonly tensors: ModelTensors;
  readonly weights: ReadonlyMap<string, Tensor>;
  /** The weights that are trained unless they are frozen. */
  readonly parameters: ReadonlySet<Tensor>;
  /** The other tensors of the file that are on the device, such as quantised weights. */
  readonly constants: readonly Tensor[];
  /** The model with no data for the weights and those constants. A Gabbro model's file holds it beside them. */
  readonly skeleton: Uint8Array;
}

/** What the bytes are: a file, whose folder may hold external data; a whole model in memory; or a skeleton. */
export type Origin = "file" | "memory" | "skeleton";

function checkOpset(file: Input, { opsets, functions }: ModelProto): number {
  // A graph of nothing but calls need not import the standard operators itself.
  const imports = [...opsets, ...functions.flatMap((each) => each.opsets)];
  const opset = imports.find(({ domain }) => isStandard(domain))?.version ?? newestOpset;
  if (opset >= oldestOpset && opset <= newestOpset) return opset;
  throw file.unsupported(`has opset ${opset}; Gabbro supports ${oldestOpset} to ${newestOpset}`);
}

/** `outputs` are the values at which to cut the graph. */
export async function readNetwork(
  file: Input,
  origin: Origin,
  device: string,
  outputs?: readonly string[],
): Promise<Network> {
  const model = await readModel(file);
  const whole = inlineFunctions(file, model.graph, model.functions);
  const inlined = outputs ? cutAt(file, whole, outputs) : whole;
  // A skeleton's tensors must stay those that were saved beside it.
  const main = origin === "skeleton" ? inlined : withOwnStatistics(inlined);
  packNarrowIntegers(main);
  const opset = checkOpset(file, model), binder = new Binder(file, opset);
  const graph = binder.main(main), roles = rolesIn(graph, main);
  const tensors = new ModelTensors(device), weights = new Map<string, Tensor>(), constants: Tensor[] = [];
  const masks: string[] = [];
  await using reader = new TensorReader(file, origin === "file");

  async function read({ proto, name, into, isInitializer }: Pending): Promise<Uint8Array | undefined> {
    const shape = file.checkShape(name, proto.dims), dtype = dtypeOfType[proto.type] as Dtype;
    const size = sizeOf(shape), isSmall = size <= mostKnownElements;
    // In a skeleton, the small tensors without data are those that were saved as weights.
    const isSettled = origin === "skeleton" && isSmall && size > 0;
    const isWeight = isInitializer && isFloat(dtype) && (isSettled ? !proto.raw?.length : roles.isWeight(name, shape));
    if (!isWeight && isSmall) {
      using x = await reader.read(proto, isInitializer, "cpu");
      into.set(name, persistent(() => Known.read(x, true)));
      return rawData(file.op, proto.type, x);
    }
    const blank = () => persistent(() => zeros(shape, { dtype, device }));
    const x = origin === "skeleton" ? blank() : await reader.read(proto, isInitializer, device);
    tensors.all.add(x);
    into.set(name, x);
    if (!isWeight) return void constants.push(x);
    weights.set(name, x);
    const role = roles.of(name, x);
    x.requiresGrad = role === "parameter";
    if (role === "statistic") tensors.statistics.add(x);
    if (role === "mask") masks.push(name);
  }

  try {
    const kept = new Map<object, Uint8Array | undefined>();
    for (const pending of binder.pending) kept.set(pending.proto, await read(pending));
    const noData = { floats: [], int32s: [], int64s: [], doubles: [], uint64s: [], external: [], location: 0 };
    for (const proto of [...main.initializers, ...kept.keys()]) Object.assign(proto, noData, { raw: kept.get(proto) });
    if (masks.length > 0 && origin !== "skeleton") main.metadata.push({ key: masksKey, value: masks.join("\n") });
    main.values = main.values.filter(({ name }) => weights.has(name));
    const { required = [], optional = [] } = Object.groupBy(main.inputs, ({ name }) => {
      return graph.inputs.includes(name) ? "required" : "optional";
    });
    return {
      graph,
      inputs: required.map((input) => describe(file, input)),
      optionalInputs: optional.filter(({ type }) => type).map((input) => describe(file, input)),
      outputs: main.outputs.map((output) => describe(file, output)),
      metadata: Object.fromEntries(model.metadata.map(({ key, value }) => [key, value])),
      tensors,
      weights,
      parameters: new Set([...weights.values()].filter((x) => x.requiresGrad)),
      constants,
      skeleton: encode(messages.model, { ...model, graph: main, opsets: [{ version: opset }], functions: [] }),
    };
  } catch (error) {
    tensors.dispose();
    throw error;
  }
}
