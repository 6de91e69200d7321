// An eager op that is made of other ops would pay for each call and store each intermediate. Where no gradient is
// wanted, it is traced once for each signature instead, and runs as one fused graph with the same bits.

import { isTaped } from "../autograd/tape.ts";
import { type Dtype, dtypeBytes } from "../tensor/dtype.ts";
import type { Shape } from "../tensor/layout.ts";
import { modes, withMode } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import { Tensor } from "../tensor/tensor.ts";
import { Replay } from "./replay.ts";
import { allocateTensor, readBytes, writeBytes } from "./storage.ts";
import { snapshot, Trace } from "./trace.ts";

/** A table that the op uploads. It waits on the host, so that a signature holds no memory of any device. */
interface Constant {
  readonly shape: Shape;
  readonly dtype: Dtype;
  readonly device: string;
  readonly bytes: Uint8Array;
}

interface Recorded {
  readonly replay: Replay;
  readonly constants: readonly Constant[];
  readonly isSingle: boolean;
}

type Body<Result> = (...inputs: Tensor[]) => Result;

const mostSignatures = 256;
const mostConstantBytes = 2 ** 18;
const signatures = new Map<string, Recorded>();

function recordBody(op: string, inputs: readonly Tensor[], body: Body<Tensor | Tensor[]>): Recorded {
  const trace = new Trace();
  try {
    const views = inputs.map((x, i) => trace.tensor(trace.valueOf(op, trace.standIn(x, i), x.device), snapshot(x)));
    const result = trace.record(() => body(...views));
    const replay = new Replay(op, trace.graph(op, [result].flat()));
    const constants = [...trace.inputs.keys()].slice(inputs.length).map((x): Constant => {
      const bytes = new Uint8Array(x.size * dtypeBytes[x.dtype]);
      readBytes(op, x, 0, bytes);
      return { shape: x.shape, dtype: x.dtype, device: x.device, bytes };
    });
    return { replay, constants, isSingle: result instanceof Tensor };
  } finally {
    for (const x of trace.constants) x.dispose();
  }
}

/**
 * What `body` gives for these checked inputs. It may read no other tensor, and `settings` must tell apart all else on
 * which its work depends.
 */
export function composite<Result extends Tensor | Tensor[]>(
  op: string,
  settings: string,
  inputs: readonly Tensor[],
  body: Body<Result>,
): Result {
  if (modes.trace || isTaped(inputs) || inputs.some((x) => x.masks)) return tidy(() => body(...inputs));
  let key = `${op} ${settings} ${modes.dtype}`;
  for (const { device, dtype, stored, start, shape, strides } of inputs) {
    key += `;${device} ${dtype} ${stored} ${start}`;
    for (let axis = 0; axis < shape.length; axis++) key += ` ${shape[axis]}*${strides[axis]}`;
  }
  let recorded = signatures.get(key);
  if (!recorded) {
    // An observer has seen the inputs, and must not take their stand-ins for tensors that its function reads.
    recorded = withMode("observer", undefined, () => tidy(() => recordBody(op, inputs, body)));
    if (signatures.size === mostSignatures) signatures.delete(signatures.keys().next().value as string);
    const constantBytes = recorded.constants.reduce((total, { bytes }) => total + bytes.length, 0);
    if (constantBytes <= mostConstantBytes) signatures.set(key, recorded);
  }
  const operands = inputs.slice();
  try {
    for (const { shape, dtype, device, bytes } of recorded.constants) {
      operands.push(allocateTensor(op, shape, dtype, device));
      writeBytes(op, operands[operands.length - 1], 0, bytes);
    }
    const results = recorded.replay.run(operands);
    return (recorded.isSingle ? results[0] : results) as Result;
  } finally {
    for (let i = inputs.length; i < operands.length; i++) operands[i].dispose();
  }
}
