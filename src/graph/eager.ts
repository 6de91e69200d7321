// Runs one node now, as a graph of its own. Numbers are fed, so that a changing one reuses the plan.

import { GabbroError } from "../native/error.ts";
import { allocating } from "../native/handles.ts";
import { library } from "../native/library.ts";
import { deviceNumber } from "../tensor/device.ts";
import { rowMajor, sizeOf } from "../tensor/layout.ts";
import { adoptHandle } from "../tensor/scope.ts";
import { replaceStorage, Tensor } from "../tensor/tensor.ts";
import { Formula } from "./formula.ts";
import { type Node, operand } from "./node.ts";
import { Words } from "./words.ts";

/** How runs are submitted. Each is set only for a synchronous stretch, so tasks never see each other's. */
export const runMode = { queued: false, poison: false };

export function runOptions(): number {
  return Number(runMode.queued) | Number(runMode.poison) << 1;
}

/** Runs `fn` with a part of `runMode` switched on. */
export function withRunMode<Result>(flag: keyof typeof runMode, fn: () => Result): Result {
  const before = runMode[flag];
  runMode[flag] = true;
  try {
    return fn();
  } finally {
    runMode[flag] = before;
  }
}

/** The handle of a tensor that has real contents. */
export function handleOf(op: string, x: Tensor): number {
  if (x.handle !== 0) return x.handle;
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
  let inputs = 0;
  for (const { source } of operands) if (source instanceof Tensor) inputs++;

  words.header(inputs, operands.length - inputs, 1, results.length, 0);
  for (const { source } of operands) if (source instanceof Tensor) words.input(source.dtype, source.stored);
  words.node(node.primitive, results[0].dtype, operands.length);
  let input = 0, feed = 0;
  for (const { source, layout } of operands) {
    if (source instanceof Tensor) words.valueOperand(input++, layout);
    else words.feedOperand(feed++, source.dtype, layout);
  }
  words.append(node.attributes);
  if (node.program) words.append(node.program);
  for (const { layout } of results) words.wholeOperand(input++, sizeOf(layout.shape));
  const graphLength = words.length;

  for (const { source } of operands) if (source instanceof Tensor) words.push(handleOf(op, source));
  for (const { source } of operands) if (!(source instanceof Tensor)) words.number(source.read(), source.dtype);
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
    attributes: [x.size, ...identity.program([x], x.dtype).words],
    results: [{ layout: rowMajor(x.shape), dtype: x.dtype }],
    device: x.device,
  });
  replaceStorage(x, copy);
}
