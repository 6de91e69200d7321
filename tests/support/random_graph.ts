// Random programs over the public ops, as JavaScript text, so that a failing one can be pasted and run.

import * as gb from "gabbro";
import { seededUniform } from "../../src/testing/case.ts";

export interface RandomGraph {
  /** Fresh inputs: four tensors, the last of which the program may assign. */
  inputs(device: string): gb.Tensor[];
  run: (...inputs: gb.Tensor[]) => gb.Tensor[];
  /** Whether anything is rounded to 16 bits. */
  isNarrow: boolean;
  text: string;
}

export function randomGraph(seed: number): RandomGraph {
  const next = seededUniform(`graph ${seed}`);
  const below = (limit: number) => Math.floor(next() * limit);
  const pick = <Item>(items: readonly Item[]) => items[below(items.length)];
  const json = JSON.stringify;

  const base = Array.from({ length: 1 + below(4) }, () => pick([1, 2, 3, 4, 5, 8, 9]));
  const dtypes = ["f32", pick(["f32", "f32", "f16", "bf16"]), pick(["i32", "i64", "i8", "u8", "bool"]), "f32"];
  const specs = dtypes.map((dtype, i) => {
    const shape = i === 1 || i === 2 ? base.slice(below(base.length)).map((size) => below(4) === 0 ? 1 : size) : base;
    const values = Array.from(
      { length: shape.reduce((a, b) => a * b, 1) },
      () => i === 2 ? below(4) : (below(33) - 16) / 8,
    );
    return { values, options: { shape, dtype: dtype as gb.Dtype } };
  });
  const inputs = (device: string) =>
    specs.map(({ values, options }, i) => (i < 2 ? gb.param : gb.tensor)(values, { ...options, device }));

  // Steps that jump (comparisons, ties) act on the exact inputs alone, so a last-bit difference stays small.
  const steps: ((a: string, b: string, shape: readonly number[], axis: number) => string)[] = [
    (a, b) => `${a}.${pick(["add", "sub", "mul"])}(${b})`,
    (a, b) => `${a}.add(${b}.mul(${pick([2, -0.5])}))`,
    (a, b) => `${a}.div(${b}.square().add(1.5))`,
    (a) => `${a}.${pick(["tanh", "sigmoid", "sin", "gelu", "softplus", "neg"])}()`,
    (a, b) => `gb.where(v0.${pick(["less", "greaterEqual"])}(v2), ${a}, ${b})`,
    () => `v0.${pick(["maximum", "minimum"])}(v1).relu()`,
    (a) => `${a}.cast("f32")`,
    (a, _, shape) => `${a}.transpose(${json(shape.map((_, axis) => [next(), axis]).sort().map(([, axis]) => axis))})`,
    (a, _, _shape, axis) => `${a}.flip(${axis})`,
    (a, _, shape) => `${a}.slice(${json(shape.map(below))}, [], ${json(shape.map(() => pick([1, 1, 2, -1])))})`,
    (a, _, shape) => `${a}.reshape(${json(pick([[-1], [pick(shape), -1], [-1, 1, pick(shape)], base]))})`,
    (a, _, shape) => `${a}.broadcastTo(${json([2, ...shape])})`,
    (a, _, _shape, axis) => `${a}.${pick(["sum", "mean", "logSumExp"])}(${axis}, { keepDims: ${next() < 0.7} })`,
    (a, _, _shape, axis) => `${a}.${pick(["softmax", "logSoftmax", "cumsum"])}(${axis})`,
    (a) => `gb.${pick(["layerNorm", "rmsNorm"])}(${a}, { eps: 1 })`,
    (a, b) => `${a}.matmul(${b})`,
    (a, b) => `${a}.matmul(${b}.transpose())`,
    (a, b, _shape, axis) => `gb.concat([${a}, ${b}], ${axis})`,
    (a, _, shape) => `gb.pad(${a}, ${json(shape.map(() => [below(2), below(2)]))})`,
    (a, _, shape, axis) => `${a}.take(${json([0, 0, 0].map(() => below(shape[axis])))}, ${axis})`,
    (a, b) => `gb.conv1d(${a}, ${b}, { padding: "same" })`,
    (a) => `gb.avgPool2d(${a}, { padding: "same" })`,
    (a, b, shape, axis) => {
      const half = shape[axis] >> 1, parts = `gb.split(${a}.add(${b}), ${json([half, half])}, ${axis})`;
      return pick([
        `${parts}.reduce((gate, up) => gate.silu().mul(up))`,
        `gb.concat(${parts}.map((part, i) => i ? part.neg() : part).reverse(), ${axis}).mul(${b}).add(${a})`,
      ]);
    },
    (a, b, _shape, axis) => `gb.stack([${a}.sin(), ${a}.add(${b})], ${pick([axis, -1])})`,
    (a, _, shape) =>
      `gb.rope(${a}, gb.arange(${shape.at(-2)}, { device: v0.device }), { interleaved: ${next() < 0.5} })`,
    (a, b) => `gb.${pick(["layerNorm", "rmsNorm"])}(${a}, { weight: ${b}, eps: 1 })`,
    (a, _, shape) =>
      `gb.crossEntropy(${a}.cast("f32"), v2.cast("i32").min().minimum(${shape.at(-1) - 1}).broadcastTo(${
        json(shape.slice(0, -1))
      }), { reduction: "none" })`,
    (a) => {
      const axis = below(base.length), step = `${a}.slice([], ${json(base.with(axis, 1))})`;
      const turned = `gb.concat(gb.split(${step}, ${json([0, 0].map(() => base.at(-1) >> 1))}, -1).reverse(), -1)`;
      const patch = pick([`${step}.tanh()`, turned, `${turned}.add(${step})`]);
      return `v3.assign(${patch}, { axis: ${axis}, start: ${below(base[axis])} }).detach()`;
    },
    (a) => {
      const rows = `gb.tile(${a}.detach(), [16]).reshape([${pick([1, 1, 2])}, -1])`;
      return `[${rows}].map((x) => x.div(x.${pick(["sum", "max"])}(1, { keepDims: true }).square().add(1)))[0]`;
    },
    (a) => `gb.dropout(${a}, 0.25)`,
    (a) => `v3.assign(${a}).detach()`,
    () => `v3.assign(v3.flip(0).add(v0)).detach()`,
  ];

  const values = inputs("cpu");
  const lines: string[] = [];
  while (lines.length < 12) {
    const [a, b] = [0, 1].map(() => next() < 0.6 ? values.length - 1 - below(2) : below(values.length));
    const operand = (index: number) => index === 3 ? "v3.detach()" : `v${index}`;
    const expression = pick(steps)(operand(a), operand(b), values[a].shape, below(values[a].shape.length));
    try {
      const value = new Function("gb", ...values.map((_, i) => `v${i}`), `return ${expression}`)(gb, ...values);
      if (value.size > 5000 || value.abs().max().item() > 50) continue;
      lines.push(`const v${values.push(value) - 1} = ${expression};`);
    } catch (error) {
      // The step does not suit these operands.
      if (!["shape_mismatch", "invalid_argument", "dtype_mismatch"].includes((error as gb.GabbroError).code)) {
        throw error;
      }
    }
  }
  const results = values.map((_, i) => `v${i}`).filter((_, i) => i === values.length - 1 || (i > 3 && next() < 0.3));
  const body = `const [loss, ...results] = gb.withGradTape(() => {
  ${lines.join("\n  ")}
  const results = [${results.join(", ")}];
  return [results.reduce((total, y) => total.add(y.cast("f32").sin().sum()), v0.sum()), ...results];
});
return [...results, ...gb.backward(loss).values()];`;
  const run = new Function("gb", "v0", "v1", "v2", "v3", body).bind(null, gb);
  return {
    inputs,
    run,
    isNarrow: dtypes[1] !== "f32",
    text: `seed ${seed}, inputs ${json(specs.map(({ options }) => options))}\n${body}`,
  };
}
