// The public loop, whose carry, entries and outputs are tensors nested in arrays and records.

import { GabbroError } from "../native/error.ts";
import {
  checkArguments,
  checkDepth,
  checkSynchronous,
  invalidArgument,
  isRecord,
  refusePromise,
  shapeMismatch,
  shown,
} from "../tensor/arguments.ts";
import { sameShape } from "../tensor/layout.ts";
import { checkTensor, Tensor } from "../tensor/tensor.ts";
import { mapTensors } from "../tensor/tree.ts";
import { symbolicResult } from "./call.ts";
import { Placeholder } from "./call.ts";
import { repeat, type Step } from "./loop.ts";

const op = "scan";

/**
 * A loop over the first axis of `xs`, as JAX's: `step` takes the carry and one entry, and gives the next carry and an
 * output. The result is the last carry and the stacked outputs. Each of these is a tensor, or an array or record of
 * them, and the carry and the output may be null. The carry keeps its shapes and dtypes.
 *
 * `step` is called once, as `jit` would call it, so it cannot read values. The device then repeats it, with other
 * random numbers each time. Gradients of any order reach the carry, `xs` and the tensors that `step` captures.
 *
 * @example
 * ```ts
 * const [last, averages] = gb.scan((average, x) => {
 *   const next = average.mul(0.9).add(x.mul(0.1));
 *   return [next, next];
 * }, gb.zeros([3]), gb.randn([100, 3])); // shapes [3] and [100, 3]
 * ```
 */
export function scan<Carry, Entry, Output>(
  step: (carry: Carry, x: Entry) => readonly [NoInfer<Carry>, Output],
  carry: Carry,
  xs: Entry,
): [carry: Carry, ys: Output] {
  checkArguments(op, arguments, 3);
  checkSynchronous(op, step);
  const connected = symbolicResult<[Carry, Output]>(op, arguments);
  if (connected) return connected;
  const initial = leavesOf("carry", carry), sequences = leavesOf("xs", xs);
  checkLengths(sequences);
  let output: unknown;
  const flatStep: Step = (carries, entries) => {
    const result = refusePromise(op, step(withLeaves(carry, carries), withLeaves(xs, entries)));
    if (!Array.isArray(result) || result.length !== 2) {
      throw invalidArgument(op, `the function must return [carry, y], not ${shown(result)}; y may be null`);
    }
    output = result[1];
    return [matching(initial, leavesOf("carry", result[0])), [...leavesOf("y", output).values()]];
  };
  const [last, ys] = repeat(op, flatStep, [...initial.values()], [...sequences.values()]);
  return [withLeaves(carry, last), withLeaves(output as Output, ys)];
}

/** Each tensor by its path, such as `carry.h[0]`, in the order of `mapTensors`. */
function leavesOf(name: string, tree: unknown): Map<string, Tensor> {
  const leaves = new Map<string, Tensor>();
  const visit = (path: string, item: unknown, depth: number): void => {
    checkDepth(op, name, depth);
    if (item instanceof Tensor) leaves.set(path, checkTensor(op, item));
    else if (Array.isArray(item)) item.forEach((each, i) => visit(`${path}[${i}]`, each, depth + 1));
    else if (isRecord(item)) {
      for (const [key, each] of Object.entries(item)) {
        visit(/^\w+$/.test(key) ? `${path}.${key}` : `${path}[${JSON.stringify(key)}]`, each, depth + 1);
      }
    } else if (item instanceof Placeholder) {
      throw invalidArgument(op, `${path} is symbolic, and a model cannot store the function; put it in layers.lambda`);
    } else if (item !== null && item !== undefined) {
      throw invalidArgument(op, `${path} must be a tensor, or an array or record of them, not ${shown(item)}`);
    }
  };
  visit(name, tree, 0);
  return leaves;
}

function withLeaves<Tree>(tree: Tree, leaves: readonly Tensor[]): Tree {
  const each = leaves.values();
  return mapTensors(tree, () => each.next().value) as Tree;
}

function checkLengths(sequences: ReadonlyMap<string, Tensor>): void {
  const [first] = sequences;
  if (!first) throw invalidArgument(op, "xs holds no tensor; to run n steps with no input, pass arange(n)");
  for (const [path, { shape }] of sequences) {
    if (shape.length === 0) throw shapeMismatch(op, `${path} has shape [], and so no axis to loop over`);
    if (shape[0] === first[1].shape[0]) continue;
    throw shapeMismatch(
      op,
      `${first[0]} has ${first[1].shape[0]} entries along its first axis, but ${path} ${shape[0]}`,
    );
  }
}

/** The next carry's tensors in the order of the first one's. */
function matching(first: ReadonlyMap<string, Tensor>, next: ReadonlyMap<string, Tensor>): Tensor[] {
  if (next.size !== first.size || [...next.keys()].some((path) => !first.has(path))) {
    const [was, is] = [first, next].map((leaves) => [...leaves.keys()].join(", ") || "no tensor");
    throw invalidArgument(op, `the carry must keep its form, but the function is given ${was} and returns ${is}`);
  }
  return Array.from(first, ([path, { shape, dtype }]) => {
    const x = next.get(path) as Tensor;
    if (!sameShape(x.shape, shape)) {
      throw shapeMismatch(op, `${path} starts with shape ${shown(shape)}, but the function returns ${shown(x.shape)}`);
    }
    if (x.dtype === dtype) return x;
    const problem = `${path} starts as ${dtype}, but the function returns ${x.dtype}; cast one of them`;
    throw new GabbroError("dtype_mismatch", `${op}: ${problem}`);
  });
}
