// Which initializers of a graph without an exporter's notes are trained.

import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { scratch } from "../support/files.ts";
import { floats, int64s, model, node, value } from "../support/onnx.ts";

const shapes = { MatMul: [3, 3], Gather: [3] };

/** Each step is an operator, the name of its initializer, and maybe that one's shape and contents. */
function chain(steps) {
  const nodes = steps.map(([type, name], i) => {
    const inputs = [i === 0 ? "x" : `v${i}`, ...name ? [name] : []];
    return node(type, inputs, i === steps.length - 1 ? "y" : `v${i + 1}`, type === "Gather" ? { axis: 2 } : {});
  });
  const initializers = steps.filter(([, name]) => name).map(([type, name, dims = shapes[type] ?? [3], contents]) => {
    if (type === "Gather") return int64s(name, [2, 1, 0]);
    const size = dims.reduce((a, b) => a * b, 1);
    return floats(name, dims, contents ?? Array.from({ length: size }, (_, i) => 1.5 + i));
  });
  return model(nodes, { inputs: [value("x", ["n", 2, 3])], initializers });
}

/** The names in capitals are those that must be trained. */
const cases = {
  "standardised by a difference and a ratio": [["Sub", "p"], ["Div", "q"], ["MatMul", "R"], ["Add", "S"]],
  "standardised by a product and a sum": [["Mul", "p", [2, 3]], ["Add", "q", [2, 3]], ["MatMul", "R"]],
  "standardised after the colours are reordered": [["Gather", "order"], ["Add", "p"], ["Mul", "q"], ["MatMul", "R"]],
  "standardised by the statistics of logarithms": [["Sub", "log_mean"], ["Div", "log_std"], ["MatMul", "R"]],
  "scaled and standardised, with no layer": [["Mul", "p", [1]], ["Sub", "q"], ["Mul", "r"]],
  "scaled and shifted by the whole model": [["Sub", "p"], ["Div", "q"], ["Mul", "R"], ["Add", "S"]],
  "restored to its range": [["MatMul", "P"], ["Add", "Q"], ["Mul", "r"], ["Add", "s"]],
  "given positions": [["Add", "P", [1, 2, 3]], ["MatMul", "Q"]],
  "gated by one number": [["MatMul", "P"], ["Tanh"], ["Mul", "Q", [1]], ["Add", "const_1", [1]], ["MatMul", "R"]],
  "scaled at the end": [["MatMul", "P"], ["Tanh"], ["Mul", "Q"], ["Div", "R", [1]], ["Mul", "onnx::Mul_7"]],
  "measured from centres": [["MatMul", "P"], ["Sub", "Q"], ["Abs"], ["Add", "r", [1]], ["Sqrt"]],
  "shifted by a bias of zeros and ones": [["MatMul", "P"], ["Identity"], ["Add", "Q", [3], [0, 1, 0]]],
  "masked": [["MatMul", "P"], ["Add", "q", [3], [0, -1e4, 0]], ["Softmax"], ["Mul", "r", [3], [0, 1, 1]]],
  "turned into a mean by a layer": [["MatMul", "MEAN_W"], ["Add", "MEAN_B"]],
  "shifted by a bias with no axis": [["MatMul", "P"], ["Add", "BIAS", []], ["Mul", "q", []]],
};

const trained = (weights) => Object.keys(weights).filter((name) => weights[name].requiresGrad).sort();

for (const [title, steps] of Object.entries(cases)) {
  test(`what is trained where the data are ${title}`, async () => {
    const expected = steps.map(([, name]) => name).filter((name) => name && name === name.toUpperCase()).sort();
    const net = await loadOnnx(chain(steps)), x = gb.input({ shape: [2, 3] });
    assertEquals(trained(net.weights()), expected);

    using folder = scratch(), built = gb.model({ inputs: x, outputs: net.apply({ x }).y });
    await built.save(folder.file("chain.safetensors"));
    using loaded = await gb.loadModel(folder.file("chain.safetensors"));
    loaded.trainable = true;
    assertEquals(trained(loaded.weights()), expected.map((name) => `onnx.${name}`));
  });
}
