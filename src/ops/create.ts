import { untaped } from "../autograd/tape.ts";
import { copy, filled, mapTo, view } from "../graph/dispatch.ts";
import { Formula, position } from "../graph/formula.ts";
import { Scalar } from "../graph/node.ts";
import { Replay } from "../graph/replay.ts";
import { liveNodes } from "../graph/trace.ts";
import { allocateTensor, copyToDevice, writeBytes } from "../graph/storage.ts";
import { GabbroError } from "../native/error.ts";
import {
  checkChoice,
  checkInteger,
  checkNumber,
  checkOptions,
  invalidArgument,
  isRecord,
  shapeMismatch,
  shown,
} from "../tensor/arguments.ts";
import { defaultDtype, type Device, resolveDevice } from "../tensor/device.ts";
import { checkDtype, classOf, type Dtype, fitsDtype, floatDtypes, isFloat } from "../tensor/dtype.ts";
import { checkShape, rowMajor, type Shape, sizeOf } from "../tensor/layout.ts";
import { modes, withModes } from "../tensor/modes.ts";
import { withoutDrawing } from "../tensor/random_state.ts";
import { tidy } from "../tensor/scope.ts";
import { checkTensor, Tensor } from "../tensor/tensor.ts";
import { runOp } from "./call.ts";
import { cast, to } from "./convert.ts";
import { type HostData, hostData, type Values } from "./values.ts";

/** Where and how a new tensor is stored. */
export interface CreationOptions {
  /** The default dtype, unless the values say otherwise. */
  dtype?: Dtype;
  /** The default device unless given. */
  device?: Device;
}

/** Options of {@linkcode tensor} and {@linkcode param}. */
export interface TensorOptions extends CreationOptions {
  /** Reads the values, in row-major order, as this shape. */
  shape?: Shape;
}

/** Runs `fn` now, outside any trace, tape and scope. It is how weights and state are made. */
export function persistent<Result>(fn: () => Result): Result {
  const outside = { trace: undefined, taping: false, observer: undefined, share: undefined, scope: undefined };
  return withModes(outside, () => tidy(fn));
}

export function creation(op: string, options: CreationOptions, fallback: Dtype = defaultDtype()): [Dtype, string] {
  const { dtype = fallback, device } = checkOptions(op, options, ["dtype", "device"]);
  return [checkDtype(op, dtype), resolveDevice(op, device)];
}

/** Equal data up to this size is one constant of a trace, so that what each layer derives from it is computed once. */
const largestSharedBytes = 1024;

export function upload(op: string, { shape, bytes, stored, dtype }: HostData, device: string): Tensor {
  const send = () => {
    const raw = allocateTensor(op, shape, stored, device);
    writeBytes(op, raw, 0, bytes);
    if (stored === dtype) return raw;
    using unconverted = raw;
    return copy(op, unconverted, dtype);
  };
  // In a trace the data is a constant of the plan, and the caller gets a view that is its own to assign or dispose.
  const trace = modes.trace;
  if (!trace) return send();
  const raw = new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  const key = raw.length <= largestSharedBytes ? `${device} ${stored} ${dtype} ${shape} ${raw}` : undefined;
  let constant = trace.smallConstants.get(key ?? "");
  if (!constant) {
    constant = persistent(send);
    trace.constants.push(constant);
    if (key) trace.smallConstants.set(key, constant);
  }
  const y = view(op, constant, rowMajor(shape));
  modes.exporter?.saw(op, "upload", [{ shape, bytes, stored, dtype }], y);
  return y;
}

/** Fewer are rounded as quickly in JavaScript, which would need an array for the results. */
const manyDoubles = 2048;

function uploadDoubles(op: string, values: Float64Array, shape: Shape, dtype: Dtype, device: string): Tensor {
  return tidy(() => {
    const floats = allocateTensor(op, shape, "f32", "cpu");
    writeBytes(op, floats, 0, values, true);
    const moved = device === "cpu" ? floats : copyToDevice(op, floats, device);
    return dtype === "f32" ? moved : copy(op, moved, dtype);
  });
}

function fromValues(op: string, values: Values | Tensor, options: TensorOptions): Tensor {
  checkOptions(op, options, ["shape", "dtype", "device"]);
  const dtype = options.dtype === undefined ? undefined : checkDtype(op, options.dtype);
  const shapeOf = (found: Shape) => {
    const shape = checkShape(op, options.shape ?? found);
    if (sizeOf(shape) === sizeOf(found)) return shape;
    throw shapeMismatch(op, `${sizeOf(found)} values do not fill shape ${shown(shape)}, which holds ${sizeOf(shape)}`);
  };
  const wanted = dtype ?? defaultDtype();
  if (values instanceof Float64Array && values.length >= manyDoubles && isFloat(wanted) && !modes.trace) {
    return uploadDoubles(op, values, shapeOf([values.length]), wanted, resolveDevice(op, options.device));
  }
  if (!(values instanceof Tensor)) {
    const data = hostData(op, values, dtype);
    return upload(op, { ...data, shape: shapeOf(data.shape) }, resolveDevice(op, options.device));
  }
  checkTensor(op, values);
  if (options.shape === undefined && options.device === undefined && !modes.trace) return copy(op, values, dtype);
  const shape = shapeOf(values.shape);
  using dense = copy(op, values, dtype);
  using moved = untaped(() => to(dense, options.device ?? values.device));
  return view(op, moved, rowMajor(shape));
}

/**
 * A tensor with a copy of the values. Plain numbers and a `Float64Array` become the default dtype, booleans
 * `bool` and bigints `i64`; any other typed array keeps its own type.
 *
 * @example
 * ```ts
 * gb.tensor([[1, 2], [3, 4]]);
 * gb.tensor(new Uint8Array(28 * 28), { shape: [28, 28, 1] });
 * gb.tensor([2, 0, 1], { dtype: "i32" });
 * ```
 */
export function tensor(values: Values | Tensor, options: TensorOptions = {}): Tensor {
  return runOp("tensor", arguments, [values, options], (op) => fromValues(op, values, options));
}

/**
 * Like {@linkcode tensor}, but `requiresGrad` is true and no scope frees it. From a tensor, it keeps that
 * tensor's dtype and device unless told otherwise.
 *
 * @example
 * ```ts
 * const w = gb.param(gb.randn([4, 2]).mul(0.1));
 * console.log(w.requiresGrad); // true
 * ```
 */
export function param(values: Values | Tensor, options: TensorOptions = {}): Tensor {
  return runOp("param", arguments, [values, options], (op) => {
    const made = persistent(() => fromValues(op, values instanceof Tensor ? realized(values) : values, options));
    if (!isFloat(made.dtype)) {
      throw new GabbroError("dtype_mismatch", `param: a parameter needs a float dtype, not ${made.dtype}`);
    }
    made.isParameter = true;
    return made;
  });
}

/** The contents that a traced tensor has for the arguments being traced. */
function realized(x: Tensor): Tensor {
  if (!x.traced) return x;
  checkTensor("param", x);
  const { trace } = x.traced;
  trace.initializesFromArguments ||= trace.dependsOnArguments(x);
  const graph = trace.graph("param", [x]);
  const unassigned = graph.inputs.map(({ initial }) => ({ initial, current: initial }));
  const replay = new Replay("param", { ...graph, nodes: liveNodes({ ...graph, inputs: [] }), inputs: unassigned });
  return withoutDrawing(() => replay.run(Array.from(trace.inputs.values(), (input) => input.tensor))[0]);
}

function fill(op: string, shape: Shape, value: number | boolean, options: CreationOptions): Tensor {
  const [dtype, device] = creation(op, options, typeof value === "boolean" ? "bool" : undefined);
  if (typeof value !== "number" && typeof value !== "boolean") {
    throw invalidArgument(op, `${shown(value)} is not a number`);
  }
  if (!fitsDtype(Number(value), dtype)) throw invalidArgument(op, `${dtype} cannot hold ${value}`);
  return filled(op, checkShape(op, shape), Number(value), dtype, device);
}

/** A tensor of zeros. */
export function zeros(shape: Shape, options: CreationOptions = {}): Tensor {
  return runOp("zeros", arguments, [shape, options], (op) => fill(op, shape, 0, options));
}

/** A tensor of ones. */
export function ones(shape: Shape, options: CreationOptions = {}): Tensor {
  return runOp("ones", arguments, [shape, options], (op) => fill(op, shape, 1, options));
}

/** A tensor with one value everywhere. */
export function full(shape: Shape, value: number | boolean, options: CreationOptions = {}): Tensor {
  return runOp("full", arguments, [shape, value, options], (op) => fill(op, shape, value, options));
}

function fillLike(op: string, x: Tensor, value: number | boolean, options: CreationOptions): Tensor {
  const { dtype = checkTensor(op, x).dtype, device = x.device } = checkOptions(op, options, ["dtype", "device"]);
  return fill(op, checkTensor(op, x).shape, value, { dtype, device });
}

/** Zeros in the shape of `x`, and with its dtype and device unless told otherwise. */
export function zerosLike(x: Tensor, options: CreationOptions = {}): Tensor {
  return runOp("zerosLike", arguments, [x, options], (op) => fillLike(op, x, 0, options));
}

/** Ones in the shape of `x`, and with its dtype and device unless told otherwise. */
export function onesLike(x: Tensor, options: CreationOptions = {}): Tensor {
  return runOp("onesLike", arguments, [x, options], (op) => fillLike(op, x, 1, options));
}

/** One value in the shape of `x`, and with its dtype and device unless told otherwise. */
export function fullLike(x: Tensor, value: number | boolean, options: CreationOptions = {}): Tensor {
  return runOp("fullLike", arguments, [x, value, options], (op) => fillLike(op, x, value, options));
}

/** Each half is measured from its own end, so that both ends are exact. */
const evenlySpaced = new Formula((from, to, span, gaps) => {
  const left = gaps.sub(position), isEarly = position.lt(left);
  return isEarly.select(from, to).add(span.mul(isEarly.select(position, left.neg())).div(gaps));
});

/**
 * `count` evenly spaced numbers, with both ends among them.
 *
 * @example
 * ```ts
 * gb.linspace(0, 1, 5); // [0, 0.25, 0.5, 0.75, 1]
 * ```
 */
export function linspace(from: number, to: number, count: number, options: CreationOptions = {}): Tensor {
  return runOp("linspace", arguments, [from, to, count, options], (op) => {
    const [dtype, device] = creation(op, options), shape = checkShape(op, [checkInteger(op, "the count", count, 0)]);
    const span = checkNumber(op, "the end", to) - checkNumber(op, "the start", from), gaps = Math.max(1, count - 1);
    checkChoice(op, "dtype", dtype, floatDtypes);
    const numbers = [new Scalar(from), new Scalar(to), new Scalar(span), new Scalar(gaps, "i32")];
    return mapTo(op, evenlySpaced, numbers, shape, dtype, device);
  });
}

const steps = new Formula((start, step) => step.mul(position).add(start));

/**
 * `start`, `start + step` and so on, up to but not including `stop`. With one number, from 0 to that.
 * The dtype is i32 when all are integers.
 *
 * @example
 * ```ts
 * gb.arange(4); // [0, 1, 2, 3]
 * gb.arange(0, 1, 0.25); // [0, 0.25, 0.5, 0.75]
 * ```
 */
export function arange(stop: number, options?: CreationOptions): Tensor;
/** From `start` in steps of 1. */
export function arange(start: number, stop: number, options?: CreationOptions): Tensor;
/** From `start` in steps of `step`, which may be negative. */
export function arange(start: number, stop: number, step?: number, options?: CreationOptions): Tensor;
export function arange(...args: (number | CreationOptions | undefined)[]): Tensor {
  return runOp("arange", arguments, args.slice(0, 4), (op) => range(op, args));
}

function range(op: string, args: readonly (number | CreationOptions | undefined)[]): Tensor {
  const given = args.filter((each) => each !== undefined);
  const options = isRecord(given.at(-1)) ? given.pop() as CreationOptions : {};
  const [start, stop, step] = [...given.length === 1 ? [0] : [], ...given, ...given.length < 3 ? [1] : []]
    .map((number) => checkNumber(op, "each of start, stop and step", number));
  if (given.length === 0 || given.length > 3 || step === 0) {
    throw invalidArgument(op, "give a stop, and a step other than 0");
  }
  const whole = Number.isInteger(start) && Number.isInteger(step);
  const [dtype, device] = creation(op, options, whole && Number.isInteger(stop) ? "i32" : undefined);
  const shape = checkShape(op, [Math.max(0, Math.ceil((stop - start) / step))]);
  const ends = [start, start + Math.max(0, shape[0] - 1) * step];
  if (!ends.every((end) => fitsDtype(end, dtype))) {
    throw invalidArgument(op, `${dtype} cannot hold ${ends.join(" to ")}`);
  }
  if (whole && ends.every((end) => fitsDtype(end, "i32")) && classOf(dtype) !== "i64") {
    return mapTo(op, steps, [new Scalar(start, "i32"), new Scalar(step, "i32")], shape, dtype, device);
  }
  // In f64, so that each value is rounded once.
  return upload(op, hostData(op, new Float64Array(shape[0]).map((_, i) => start + i * step), dtype), device);
}

/** A tensor as it is, or plain values on the device and in the float dtype of `like`. */
export function tensorLike(op: string, values: Values | Tensor, like: Tensor): Tensor {
  if (values instanceof Tensor) return checkTensor(op, values);
  return upload(op, hostData(op, values, isFloat(like.dtype) ? like.dtype : undefined), like.device);
}

/** A float tensor as it is; any other in the default dtype. */
export function asFloat(x: Tensor): Tensor {
  return isFloat(x.dtype) ? x : cast(x, defaultDtype());
}
