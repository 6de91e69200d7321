import { add, diag, linalg, mul, ones, rand, randn, where, zeros } from "../ops/mod.ts";
import { checkChoice, shapeMismatch, shown } from "../tensor/arguments.ts";
import { type Shape, sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** How a weight starts: a name, or a function that gives its values. */
export type Initializer =
  | "glorotUniform"
  | "glorotNormal"
  | "heUniform"
  | "heNormal"
  | "orthogonal"
  | "zeros"
  | "ones"
  | ((shape: Shape) => Tensor);

/** The last two axes are the channels in and out, and any before them a window. */
const fanIn = (shape: Shape) => shape.length < 2 ? sizeOf(shape) : sizeOf(shape, 0, shape.length - 1);
const fanOut = (shape: Shape) => sizeOf(shape) / (shape.at(-2) ?? 1);
const glorot = (shape: Shape) => 2 / (fanIn(shape) + fanOut(shape));
const he = (shape: Shape) => 2 / fanIn(shape);

function uniform(shape: Shape, variance: number): Tensor {
  const limit = Math.sqrt(3 * variance);
  return add(mul(rand(shape, { dtype: "f32" }), 2 * limit), -limit);
}

function normal(shape: Shape, variance: number): Tensor {
  return mul(randn(shape, { dtype: "f32" }), Math.sqrt(variance));
}

/** As a matrix whose columns are the last axis, its columns are orthonormal, or its rows if they are fewer. */
function orthogonal(shape: Shape): Tensor {
  if (shape.length < 2) {
    throw shapeMismatch("orthogonal", `it is for matrices and kernels, not for shape ${shown(shape)}`);
  }
  const rows = fanIn(shape), columns = shape[shape.length - 1];
  const { q, r } = linalg.qr(randn([Math.max(rows, columns), Math.min(rows, columns)], { dtype: "f32" }));
  // The factorisation favours some signs, and with these every such matrix is as likely as any other.
  const tall = where(diag(r).less(0), q.neg(), q);
  return (rows < columns ? tall.transpose() : tall).reshape(shape);
}

const initializers: Record<Extract<Initializer, string>, (shape: Shape) => Tensor> = {
  glorotUniform: (shape) => uniform(shape, glorot(shape)),
  glorotNormal: (shape) => normal(shape, glorot(shape)),
  heUniform: (shape) => uniform(shape, he(shape)),
  heNormal: (shape) => normal(shape, he(shape)),
  orthogonal,
  zeros: (shape) => zeros(shape),
  ones: (shape) => ones(shape),
};

export function checkInitializer(op: string, initializer: Initializer = "glorotUniform"): (shape: Shape) => Tensor {
  if (typeof initializer === "function") return initializer;
  const names = Object.keys(initializers) as (keyof typeof initializers)[];
  return initializers[checkChoice(op, "the initializer", initializer, names)];
}
