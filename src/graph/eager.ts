// Runs one node now, as a graph of its own. Numbers are fed, so that a changing one reuses the plan.

import { GabbroError } from "../native/error.ts";
import { allocating } from "../native/handles.ts";
import { library } from "../native/library.ts";
import { deviceNumber } from "../tensor/device.ts";
import { rowMajor, sizeOf } from "../tensor/layout.ts";
import { modes } from "../tensor/modes.ts";
import { adoptHandle } from "../tensor/scope.ts";
import { isDense, replaceStorage, Tensor } from "../tensor/tensor.ts";
import { Formula } from "./formula.ts";
import { type Node, operand, type Scalar } from "./node.ts";
import { Words } from "./words.ts";

export function runOptions(): number {
  return Number(modes.queued) | Number(modes.poison) << 1;
}

/** The handle of a tensor that has real contents. It may run a graph, so no other may be half encoded. */
export function handleOf(op: string, x: Tensor): number {
  if (x.handle !== 0) return x.handle;
  if (!x.traced && x.rows) {
    replaceStorage(x, x.rows.dense());
    return x.handle;
  }
  if (!x.traced) throw new GabbroError("disposed", `${op}: a tensor that it needs has been disposed`);
  throw escapedTrace(op);
}

export function escapedTrace(op: string): GabbroError {
  const advice = "return it from the function, or assign it to a tensor made outside";
  return new GabbroError("tracing", `${op}: this tensor was made inside jit and has no contents outside; ${advice}`);
}

const words = new Words();

export function runNow(node: Node): Tensor[] {
  const { op, operands, results, device } = node;
  const tensors: Tensor[] = [], scalars: Scalar[] = [];
  for (let i = 0; i < operands.length; i++) {
    const { source } = operands[i];
    if (source instanceof Tensor) tensors.push(source);
    else scalars.push(source);
  }
  for (let i = 0; i < tensors.length; i++) handleOf(op, tensors[i]);

  words.header(tensors.length, scalars.length, 1, results.length, 0);
  for (let i = 0; i < tensors.length; i++) words.input(tensors[i].dtype, tensors[i].stored);
  words.node(node.primitive, results[0].dtype, operands.length);
  let input = 0, feed = 0;
  for (let i = 0; i < operands.length; i++) {
    const { source, layout } = operands[i];
    if (source === tensors[input]) words.valueOperand(input++, layout);
    else words.feedOperand(feed++, source.dtype, layout);
  }
  words.attributes(node.primitive, node.attributes);
  for (let i = 0; i < results.length; i++) words.wholeOperand(input++, sizeOf(results[i].layout.shape));
  const graphLength = words.length;

  for (let i = 0; i < tensors.length; i++) words.push(tensors[i].handle);
  for (let i = 0; i < scalars.length; i++) words.number(scalars[i].read(), scalars[i].dtype);
  const firstOutput = words.length;
  for (let i = 0; i < results.length; i++) words.push(0);

  const native = library();
  allocating(
    op,
    () => native.evaluate(native.context, deviceNumber(device), words.array, graphLength, words.length, runOptions()),
  );
  // Reading `node` here keeps the operands reachable during a sweep for memory.
  return node.results.map(({ layout, dtype }, i) => adoptHandle(words.array[firstOutput + i], layout, dtype, device));
}

export const identity: Formula = new Formula((x) => x);

/** Gives a view storage of its own, in row-major order. Its contents stay the same. */
export function densify(op: string, x: Tensor): void {
  const [copy] = runNow({
    op,
    primitive: "map",
    operands: [operand(x)],
    attributes: { count: x.size, instructions: identity.program([x], x.dtype).words },
    results: [{ layout: rowMajor(x.shape), dtype: x.dtype }],
    device: x.device,
  });
  replaceStorage(x, copy);
}

/** Readies tensors to be a plan's inputs. One that escaped from a trace is refused by the copy. */
export function makeDense(op: string, tensors: readonly Tensor[]): void {
  for (const x of tensors) if (!isDense(x) || x.traced) densify(op, x);
}
