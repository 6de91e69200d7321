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
import { type Application, batchShapeText, inFormOf, listOf, SymbolicTensor, type Tensors } from "./symbolic.ts";

const probeBatch = 3;
/**
 * Pairs of sizes for an open axis; an output axis that follows them is open too. The first pair survives five halvings.
 * The others are for a layer that refuses it, such as a short table of positions or a long window.
 */
const probeSizes = [[64, 96], [8, 16], [2048, 3072]];

let applications = 0;

export function applySymbolically(
  layer: AnyLayer,
  inputs: SymbolicTensor | SymbolicTensor[],
  training: boolean | undefined,
): SymbolicTensor | SymbolicTensor[] {
  const isOpen = listOf(inputs).some(({ shape }) => shape.includes(null));
  const [first, again = first] = isOpen ? probeTwice(layer, inputs) : [probe(layer, inputs)];
  const second = listOf(again);
  const source: Application = {
    layer,
    inputs: inFormOf(inputs, listOf(inputs)),
    outputs: [],
    training,
    order: applications++,
  };
  listOf(first).forEach(({ shape, dtype }, i) => {
    const sizes = shape.map((size, axis) => size === second[i].shape[axis] ? size : null);
    source.outputs.push(new SymbolicTensor(sizes.slice(1), dtype, undefined, source));
  });
  return inFormOf(first, [...source.outputs]);
}

function probeTwice(layer: AnyLayer, inputs: SymbolicTensor | SymbolicTensor[]): Tensors[] {
  let cause: GabbroError | undefined, hasRun = false, doubtful: Tensors[] | undefined;
  for (const sizes of probeSizes) {
    try {
      const pair = sizes.map((size) => {
        const outputs = probe(layer, inputs, size);
        hasRun = true;
        return outputs;
      });
      if (!mayHideStride(pair)) return pair;
      doubtful ??= pair;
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
export function probe(layer: AnyLayer, inputs: SymbolicTensor | SymbolicTensor[], openSize = 1): Tensors {
  const device = layer.allWeights()[0]?.device ?? defaultDevice();
  const trace = new Trace();
  const outputs = withModes({ probing: true, taping: false, observer: undefined }, () =>
    trace.record(() => {
      const standIns = listOf(inputs).map(({ shape, dtype }) =>
        filled(layer.name, [probeBatch, ...shape.map((size) => size ?? openSize)], 0, dtype, device)
      );
      return layer.apply(inFormOf(inputs, standIns));
    }));
  for (const constant of trace.constants) constant.dispose();
  checkOwnership(layer, [...trace.inputs.keys()]);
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
