// Works out a layer's output shapes by tracing it on stand-ins, which costs no memory and runs no kernel.
// So no layer has a shape rule to write, or to get wrong.

import { filled } from "../graph/dispatch.ts";
import { Trace } from "../graph/trace.ts";
import { GabbroError } from "../native/error.ts";
import { invalidArgument, shapeMismatch, shown } from "../tensor/arguments.ts";
import { defaultDevice } from "../tensor/device.ts";
import { sameShape } from "../tensor/layout.ts";
import { withModes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { AnyLayer } from "./layer.ts";
import {
  type Application,
  batchShapeText,
  inFormOf,
  isUnbatched,
  listOf,
  type SampleShape,
  SymbolicTensor,
  type Tensors,
} from "./symbolic.ts";

const probeBatch = 3;
/** Tells an op's first axis that is the batch from one that has its size by chance. */
const otherBatch = 7;
/**
 * Pairs of sizes for an open axis; an output axis that follows them is open too. The first pair survives five halvings.
 * The others are for a layer that refuses it, such as a short table of positions or a long window.
 */
const probeSizes = [[64, 96], [8, 16], [2048, 3072], [2, 4]];

let applications = 0;

export function hasOpenAxis(x: SymbolicTensor): boolean {
  return isUnbatched(x) ? listOf(x.source?.inputs ?? []).some(hasOpenAxis) : (x.shape as SampleShape).includes(null);
}

export function checkBatched(op: string, name: string, values: SymbolicTensor | SymbolicTensor[]): void {
  const odd = listOf(values).find(isUnbatched);
  if (!odd) return;
  const problem = `${name}, from ${odd.source?.layer.name}, has shape ${shown(odd.shape)}`;
  throw shapeMismatch(op, `${problem}; only between ops may the first axis be other than the batch`);
}

export function applySymbolically(
  layer: AnyLayer,
  inputs: SymbolicTensor | SymbolicTensor[],
  training: boolean | undefined,
): SymbolicTensor | SymbolicTensor[] {
  const isOpen = listOf(inputs).some(hasOpenAxis);
  if (!layer.isOp) checkBatched(layer.name, "its input", inputs);
  const { pair: [first, again = first], openSize } = isOpen
    ? probeTwice(layer, inputs)
    : { pair: [probe(layer, inputs)], openSize: 1 };
  const second = listOf(again), third = layer.isOp ? listOf(probe(layer, inputs, openSize, otherBatch)) : undefined;
  const source: Application = {
    layer,
    inputs: inFormOf(inputs, listOf(inputs)),
    outputs: [],
    training,
    order: applications++,
    unbatched: new Set(),
  };
  listOf(first).forEach(({ shape, dtype }, i) => {
    const sizes = shape.map((size, axis) => size === second[i].shape[axis] ? size : null);
    const other = third?.[i].shape ?? shape;
    const isBatched = !third || (sizes[0] === probeBatch && sameShape(other, shape.with(0, otherBatch)));
    const own = isBatched ? sizes.slice(1) : sizes.map((size, axis) => size === other[axis] ? size : null);
    source.outputs.push(new SymbolicTensor(own, dtype, undefined, source));
    if (!isBatched) source.unbatched.add(source.outputs[i]);
  });
  return inFormOf(first, [...source.outputs]);
}

/** The outputs for two sizes of the open axes, and the first of those sizes. */
interface Probes {
  readonly pair: Tensors[];
  readonly openSize: number;
}

function probeTwice(layer: AnyLayer, inputs: SymbolicTensor | SymbolicTensor[]): Probes {
  let cause: GabbroError | undefined, hasRun = false, doubtful: Probes | undefined;
  for (const sizes of probeSizes) {
    try {
      const pair = sizes.map((size) => {
        const outputs = probe(layer, inputs, size);
        hasRun = true;
        return outputs;
      });
      if (!mayHideStride(pair)) return { pair, openSize: sizes[0] };
      doubtful ??= { pair, openSize: sizes[0] };
    } catch (error) {
      if (!(error instanceof GabbroError && error.code === "shape_mismatch")) throw cause ?? error;
      cause ??= error;
    }
  }
  if (doubtful) return doubtful;
  if (!hasRun) throw cause;
  const shapes = listOf(inputs).map(({ shape }) => batchShapeText(shape)).join(" and ");
  const problem = `it needs a fixed size where ${shapes} has an open one; give the input's shape in full`;
  throw new GabbroError("shape_mismatch", `${layer.name}: ${problem}`, { cause });
}

/** A long stride leaves the same one or two steps of both sizes, which then look fixed. */
function mayHideStride([first, second]: Tensors[]): boolean {
  return listOf(first).some(({ shape }, i) =>
    shape.length > 2 && shape[1] <= 2 && sameShape(shape, listOf(second)[i].shape)
  );
}

/** The layer's outputs, good only for their shapes and dtypes. It makes its weights if it has none yet. */
export function probe(
  layer: AnyLayer,
  inputs: SymbolicTensor | SymbolicTensor[],
  openSize = 1,
  batch = probeBatch,
): Tensors {
  const device = layer.allWeights()[0]?.device ?? defaultDevice();
  const trace = new Trace();
  // Only the op that made it knows how a tensor without a batch axis follows the size of the batch.
  const replayed = new Map<Application, Tensor[]>();
  const standIn = (x: SymbolicTensor): Tensor => {
    const { source, shape, dtype } = x;
    if (!source || !isUnbatched(x)) {
      return filled(
        layer.name,
        [batch, ...shape.map((size) => size ?? openSize)],
        0,
        dtype,
        device,
      );
    }
    if (!replayed.has(source)) replayed.set(source, listOf(run(source.layer, source.inputs)));
    return (replayed.get(source) as Tensor[])[source.outputs.indexOf(x)];
  };
  const run = (layer: AnyLayer, inputs: SymbolicTensor | SymbolicTensor[]): Tensors =>
    layer.apply(inFormOf(inputs, listOf(inputs).map(standIn)));
  const outputs = withModes(
    { probing: true, taping: false, observer: undefined, addedLosses: undefined },
    () => trace.record(() => run(layer, inputs)),
  );
  for (const constant of trace.constants) constant.dispose();
  const ofEarlierOps = new Set([...replayed.keys()].flatMap((source) => source.layer.allWeights()));
  checkOwnership(layer, [...trace.inputs.keys()].filter((x) => !ofEarlierOps.has(x)));
  if (layer.isOp) return outputs;
  const odd = listOf(outputs).find(({ shape }) => shape[0] !== probeBatch);
  if (!odd) return outputs;
  const problem = `a batch of ${probeBatch} gave an output of shape ${shown(odd.shape)}`;
  throw shapeMismatch(layer.name, `${problem}; in a model, the first axis must stay the batch`);
}

/** A parameter that the layer does not list would be trained, but neither moved nor saved. */
function checkOwnership(layer: AnyLayer, used: readonly Tensor[]): void {
  const owned = new Set(layer.allWeights());
  const stray = used.find((x) => x.isParameter && !owned.has(x));
  if (!stray) return;
  const advice = "make it with addWeight, and keep inner layers in fields that are not #private";
  throw invalidArgument(
    layer.name,
    `it uses a parameter of shape ${shown(stray.shape)} that is not its own; ${advice}`,
  );
}
