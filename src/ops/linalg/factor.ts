// The door from `gb.linalg` to the `factor` primitive, which takes f32 on the CPU, and what its gradients share.

import { untaped } from "../../autograd/tape.ts";
import type { Attributes } from "../../graph/attributes.generated.ts";
import { input, primitive, view } from "../../graph/dispatch.ts";
import { shapeMismatch, shown } from "../../tensor/arguments.ts";
import { rowMajor, type Shape, sizeOf } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { add } from "../binary.ts";
import { swapAxes, unsqueeze } from "../shape.ts";
import { eye } from "../triangle.ts";

export function checkMatrices(op: string, a: Tensor): Tensor {
  if (input(op, a).shape.length >= 2) return a;
  throw shapeMismatch(op, `it needs a matrix, or a batch of them, not shape ${shown(a.shape)}`);
}

export function checkSquare(op: string, a: Tensor): Tensor {
  if (checkMatrices(op, a).shape.at(-1) === a.shape.at(-2)) return a;
  throw shapeMismatch(op, `it needs a square matrix, or a batch of them, not shape ${shown(a.shape)}`);
}

/** The primitive's results, untaped. `parts` are their shapes for one matrix. */
export function factor(op: string, kind: Attributes["factor"]["kind"], operands: Tensor[], parts: Shape[]): Tensor[] {
  const [a, b] = operands.map((x) => input(op, x)), batch = a.shape.slice(0, -2), [rows, columns] = a.shape.slice(-2);
  const attributes = { kind, batch: sizeOf(batch), shape: { rows, columns }, sides: b?.shape.at(-1) ?? 0 };
  const shapes = parts.map((part) => [...batch, ...part]);
  if (shapes.length === 1) return [primitive(op, "factor", operands, attributes, shapes[0], "f32")];
  const before = (count: number): number => shapes.slice(0, count).reduce((total, shape) => total + sizeOf(shape), 0);
  using all = primitive(op, "factor", operands, attributes, [before(shapes.length)], "f32");
  return shapes.map((shape, i) => view(op, all, { ...rowMajor(shape), start: sizeOf(shape) > 0 ? before(i) : 0 }));
}

export function transposed(a: Tensor): Tensor {
  return swapAxes(a, a.shape.length - 2, a.shape.length - 1);
}

/** The transpose of a result that is about to be taped. */
export function fromRows(rows: Tensor): Tensor {
  return untaped(() => transposed(rows));
}

export function identity(n: number): Tensor {
  return eye(n, { dtype: "f32", device: "cpu" });
}

/** Vectors as matrices of one row, which scale the columns of what they multiply. */
export function asRow(x: Tensor): Tensor {
  return unsqueeze(x, -2);
}

/** Of the terms that are there; at least one is. */
export function sumOf(...terms: (Tensor | undefined | false)[]): Tensor {
  return terms.filter((term): term is Tensor => Boolean(term)).reduce((total, term) => add(total, term));
}
