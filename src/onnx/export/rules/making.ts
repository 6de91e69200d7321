// Ops that make a tensor from numbers.

import { equal } from "../../../ops/binary.ts";
import { arange } from "../../../ops/create.ts";
import { unsqueeze } from "../../../ops/shape.ts";
import { classOf, isFloat } from "../../../tensor/dtype.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import { scalar, tableValue } from "../builder.ts";
import type { Rules } from "./rule.ts";

export const makingRules: Rules<"upload" | "tensor" | "full" | "arange" | "eye" | "randn"> = {
  upload(g, _y, { shape, bytes, stored }) {
    return tableValue(g.weights.tableOf(shape, bytes as Float32Array), isFloat(stored) ? "f32" : stored);
  },
  tensor: (g, y, values) => values instanceof Tensor ? g.reshape(g.wide(values, y), y.shape) : undefined,
  full: (g, y, _shape, value) =>
    g.expand(scalar(Number(value), y.dtype === "bool" ? "bool" : classOf(y.dtype)), y.shape),
  arange(g, y, ...args) {
    const given = args.filter((each) => typeof each === "number");
    const [start, stop, step = 1] = given.length === 1 ? [0, given[0]] : given;
    if (isFloat(y.dtype)) {
      const places = g.cast(g.range(y.size), "f32");
      return given.length === 1 ? places : g.node("Add", [g.node("Mul", [places, step]), start]);
    }
    return [start, stop, step].every(Number.isInteger) ? g.node("Range", [start, stop, step]) : undefined;
  },
  eye: (_g, { shape: [rows, columns], device }) =>
    equal(unsqueeze(arange(rows, { device }), 1), arange(columns, { device })),
  randn: (g, y) => g.node("RandomNormalLike", [g.expand(scalar(0, "f32"), y.shape)]),
};
