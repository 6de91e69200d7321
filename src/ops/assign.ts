import { untaped } from "../autograd/tape.ts";
import { asOneGraph, commonDevice, input, mapTo, overwrite } from "../graph/dispatch.ts";
import { Formula, position } from "../graph/formula.ts";
import { operand, Scalar } from "../graph/node.ts";
import { GabbroError } from "../native/error.ts";
import { checkInteger, checkOptions, shapeMismatch, shown } from "../tensor/arguments.ts";
import { checkAxis, sameShape } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import { checkTensor, Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { cast, to } from "./convert.ts";
import { upload } from "./create.ts";
import { alongAxis, indexTensor, scatterUntaped } from "./indexing.ts";
import { hostData, type Values } from "./values.ts";

/** The range that `assign` overwrites. */
export interface AssignOptions {
  /** The axis along which the range lies; 0 unless given. */
  axis?: number;
  /** Where it begins. Under `jit`, pass a start that changes as an integer tensor of one element. */
  start?: number | Tensor;
}

export function assign(target: Tensor, values: Tensor | Values, options: AssignOptions = {}): Tensor {
  return runOp("assign", arguments, [target, values, options], (op) => {
    const { dtype, device, shape } = checkTensor(op, target);
    const { axis, start } = checkOptions(op, options, ["axis", "start"]);
    if ((axis !== undefined || start !== undefined) && target.node && modes.taping) {
      const problem = "it is never taped, so the rest of this taped result would lose its gradient";
      throw new GabbroError("autograd", `${op}: ${problem}; use concat or where, or detach() it first`);
    }
    untaped(() =>
      tidy(() => {
        const given = values instanceof Tensor
          ? checkTensor(op, values)
          : upload(op, hostData(op, values, dtype), device);
        const moved = to(given, device);
        if (axis !== undefined || start !== undefined) {
          return assignRange(target, moved, checkAxis(op, axis ?? 0, shape), start ?? 0);
        }
        if (!sameShape(shape, moved.shape)) {
          throw shapeMismatch(op, `cannot overwrite ${shown(shape)} with ${shown(moved.shape)}`);
        }
        asOneGraph(op, (trace) => overwrite(op, trace, target, cast(moved, dtype)));
      })
    );
    return target;
  });
}

function assignRange(target: Tensor, patch: Tensor, axis: number, start: number | Tensor): void {
  const op = "assign";
  const length = patch.shape[axis], extent = target.shape[axis];
  if (!sameShape(target.shape.with(axis, length), patch.shape) || length > extent) {
    throw shapeMismatch(op, `${shown(patch.shape)} is no range of ${shown(target.shape)} along axis ${axis}`);
  }
  if (start instanceof Tensor) {
    if (indexTensor(op, start, target).size !== 1) {
      throw shapeMismatch(op, `start has shape ${shown(start.shape)}, not one element`);
    }
  } else if (checkInteger(op, "start", start) < 0 || start + length > extent) {
    throw new GabbroError(
      "index_out_of_range",
      `${op}: ${length} entries from ${start} do not fit an axis of size ${extent}`,
    );
  }
  const first = start instanceof Tensor ? to(start, target.device) : new Scalar(() => start, "i32");
  // The end of the range is what overruns, so that is the index an error should name.
  const positions = first instanceof Scalar
    ? new Formula((from) => from.add(position))
    : new Formula((from) => from.lt(0).select(from, from.add(length - 1)).bound(extent).sub(length - 1).add(position));
  asOneGraph(op, (trace) => {
    const from = first instanceof Tensor ? input(op, first) : first;
    const everywhere = operand(from, { shape: [length], strides: [0], start: from.start });
    const indices = mapTo(op, positions, [everywhere], [length], "i32", commonDevice(op, [target, from]));
    overwrite(
      op,
      trace,
      target,
      scatterUntaped(op, "set", target, alongAxis(indices, patch.shape, axis), cast(patch, target.dtype), axis),
    );
  });
}
