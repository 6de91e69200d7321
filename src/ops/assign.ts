import { untaped } from "../autograd/tape.ts";
import { assignFrom } from "../graph/assignment.ts";
import { commonDevice, input, mapTo } from "../graph/dispatch.ts";
import { type Expression, Formula, position } from "../graph/formula.ts";
import { operand, Scalar } from "../graph/node.ts";
import { GabbroError } from "../native/error.ts";
import { checkInteger, checkOptions, shapeMismatch, shown } from "../tensor/arguments.ts";
import { checkAxis, sameShape, withSize } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import { checkTensor, Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { cast, to } from "./convert.ts";
import { upload } from "./create.ts";
import { indexTensor, type Indices, scatterUntaped } from "./indexing.ts";
import { hostData, type Values } from "./values.ts";

/** The range that `assign` overwrites. */
export interface AssignOptions {
  /** The axis along which the range lies; 0 unless given. */
  axis?: number;
  /**
   * Where it begins: one position, or `[n]` with one for each row of axis 0. Under `jit`, pass a start that changes as
   * an integer tensor.
   */
  start?: Indices;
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
        const moved = given.device === device ? given : to(given, device);
        if (axis !== undefined || start !== undefined) {
          return assignRange(target, moved, checkAxis(op, axis ?? 0, shape), start ?? 0);
        }
        if (!sameShape(shape, moved.shape)) {
          throw shapeMismatch(op, `cannot overwrite ${shown(shape)} with ${shown(moved.shape)}`);
        }
        assignFrom(op, "", [target, moved], () => cast(moved, dtype));
      })
    );
    return target;
  });
}

/** A graph that is kept reads the start anew at each run. */
let latestStart = 0;
const fedStart = new Scalar(() => latestStart, "i32");

/** The start as numbers that have been checked, or as a tensor that the device will check. */
function startOf(target: Tensor, axis: number, length: number, start: Indices): Scalar | Tensor {
  const op = "assign", extent = target.shape[axis];
  const checked = (from: unknown): number => {
    const first = checkInteger(op, "start", from);
    if (first >= 0 && first + length <= extent) return first;
    const problem = `${length} entries from ${first} do not fit an axis of size ${extent}`;
    throw new GabbroError("index_out_of_range", `${op}: ${problem}`);
  };
  if (typeof start !== "object") {
    const first = checked(start);
    latestStart = first;
    return modes.trace ? new Scalar(() => first, "i32") : fedStart;
  }
  const given = indexTensor(op, start, target), rows = target.shape.slice(0, axis > 0 ? 1 : 0);
  if (given.size !== 1 && !sameShape(given.shape, rows)) {
    const wanted = axis > 0 ? `one element or ${shown(rows)}, one for each row` : "one element, as axis 0 needs";
    throw shapeMismatch(op, `start has shape ${shown(given.shape)}, not ${wanted}`);
  }
  if (!(start instanceof Tensor)) Array.from(start as ArrayLike<number>, Number).forEach(checked);
  return to(given, target.device);
}

function assignRange(target: Tensor, patch: Tensor, axis: number, start: Indices): void {
  const op = "assign";
  const { shape } = patch, length = shape[axis], extent = target.shape[axis];
  if (!sameShape(withSize(target.shape, axis, length), shape) || length > extent) {
    throw shapeMismatch(op, `${shown(shape)} is no range of ${shown(target.shape)} along axis ${axis}`);
  }
  const first = startOf(target, axis, length, start), rows = first instanceof Tensor ? first.size : 1;
  const tensors = first instanceof Tensor ? [target, patch, first] : [target, patch];
  assignFrom(op, `${axis} ${start instanceof Tensor}`, tensors, () => {
    // The end of the range is what overruns, so that is the index an error should name.
    const checked = (from: Expression) => from.lt(0).select(from, from.add(length - 1)).bound(extent).sub(length - 1);
    const step = rows === 1 ? position : position.sub(position.div(length).mul(length));
    const positions = new Formula((from) => (start instanceof Tensor ? checked(from) : from).add(step));
    const from = first instanceof Tensor ? input(op, first) : first;
    const starts = { shape: [rows, length], strides: [rows === 1 ? 0 : from.strides[0], 0], start: from.start };
    const table = mapTo(op, positions, [operand(from, starts)], starts.shape, "i32", commonDevice(op, [target, from]));
    const strides = shape.map((_, each) => each === axis ? 1 : each === 0 && rows > 1 ? length : 0);
    const indices = operand(table, { shape, strides, start: 0 });
    return scatterUntaped(op, "set", target, indices, cast(patch, target.dtype), axis);
  });
}
