import { test } from "node:test";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { assertClose, assertFails } from "../support/close.ts";
import { floats, model, node, value } from "../support/onnx.ts";

const initializers = [
  floats("weight", [3, 3], [1, -2, 0.5, 3, 0, -1, 2, 1, -3]),
  floats("two", [], [2]),
  floats("half", [], [0.5]),
];
const softmax = node("Softmax", ["x"], "p"), product = node("MatMul", ["x", "weight"], "z");

async function asModel(nodes) {
  const net = await loadOnnx(model(nodes, { initializers, inputs: [value("x", ["n", 3])] }), { device: "cpu" });
  const x = gb.input({ shape: [3] });
  return gb.model({ inputs: x, outputs: net.apply({ x }).y });
}

test("a loss knows whether an imported graph ends in probabilities or logits", async () => {
  const other = [product, node("Softmax", ["z"], "q"), node("Add", ["p", "q"], "both")];
  const graphs = [
    [true, [product, node("Softmax", ["z"], "y")]],
    [true, [product, node("Sigmoid", ["z"], "s"), node("Flatten", ["s"], "f"), node("Identity", ["f"], "y")]],
    [true, [softmax, ...other, node("Div", ["both", "two"], "y")]],
    [true, [softmax, ...other, node("Mul", ["half", "both"], "y")]],
    [true, [softmax, ...other, node("Mean", ["p", "q"], "y")]],
    [true, [product, node("HardSigmoid", ["z"], "h", { alpha: 0.01 }), node("Dropout", ["h"], "y")]],
    [false, [product, node("LogSoftmax", ["z"], "y")]],
    [false, [softmax, node("Gemm", ["p", "weight"], "y")]],
    [false, [product, node("Sigmoid", ["z"], "s"), node("Mul", ["s", "z"], "y")]],
  ];
  const x = gb.tensor([[1, 0, -1], [0.5, 2, 0]]), labels = [0, 2];
  for (const [i, [isProbabilities, nodes]] of graphs.entries()) {
    using imported = await asModel(nodes);
    const y = await imported.compile({ loss: "sparseCategoricalCrossentropy", device: "cpu" }).predict(x);
    const expected = gb.crossEntropy(isProbabilities ? y.log() : y, labels);
    assertClose([(await imported.evaluate(x, labels)).loss], expected, 1e-5, `graph ${i}`);
  }
  using doubled = await asModel([softmax, node("Mul", ["p", "two"], "y")]);
  assertFails(() => doubled.compile({ loss: "sparseCategoricalCrossentropy" }), "invalid_argument", /cannot be told/);
});
