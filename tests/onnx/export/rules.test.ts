// Each op and layer gives Gabbro's answers when its file is read back. tools/export_peer.ts asks onnxruntime too.

import { test } from "node:test";
import { assert, assertEquals, assertMatch } from "@std/assert";
import * as gb from "gabbro";
import { assertClose } from "../../support/close.ts";
import { exportOnnx, loadOnnx } from "gabbro/onnx";
import { exportCases, programCase, randomCase, stageCase, stageNames } from "../../support/export_cases.ts";
import { scratch } from "../../support/files.ts";
import { chooser } from "../../support/random_model.ts";
import { assertNotExported, assertRoundTrip, ofSteps } from "../../support/round_trip.ts";

const sizeSets = [[1, 1, 1], [6, 19, 14]];

const idioms = {
  perceptron: /Gemm Relu BatchNormalization Gemm Softmax$/,
  residual: /^Transpose Conv BatchNormalization Relu Conv Conv Conv Add Mul Concat AveragePool Resize ConvTranspose Re/,
  recurrent: /^Transpose LSTM Squeeze GRU Squeeze RNN Squeeze .* Scan$/,
  masking: /LSTM .* LSTM/,
  encoder: /LayerNormalization .* Softmax .* Gelu/,
  quantized: /DequantizeLinear/,
};

for (const [name, given] of Object.entries(exportCases)) {
  test(`exports ${name}`, async () => {
    const { operators, graph } = await assertRoundTrip(given, sizeSets);
    assert(graph.nodes.every(({ domain }) => domain === ""));
    if (idioms[name]) assertMatch(operators, idioms[name]);
  });
}

test("exports random models", async () => {
  for (let seed = 0; seed < 8; seed++) await assertRoundTrip(randomCase(seed), sizeSets);
});

test("exports random programs of any dtypes and layouts", async () => {
  for (let seed = 0; seed < 16; seed++) await assertRoundTrip(programCase(seed), sizeSets);
});

test("exports random stages of padded sequences", async () => {
  for (let seed = 0; seed < 8; seed++) {
    const { pick } = chooser(seed);
    await assertRoundTrip(stageCase([pick(...stageNames), pick(...stageNames)], true, seed), sizeSets);
  }
});

test("random ops draw anew, from the same distributions", async () => {
  using folder = scratch();
  const draws = ({ x }) => ({
    uniform: gb.rand(x.shape),
    normal: gb.randn(x.shape).square(),
    whole: gb.randInt(2, 7, x.shape),
    kept: gb.dropout(x, 0.25).greater(0),
    classes: gb.categorical(gb.tensor([0.2, 0.8]).log().mul(x.unsqueeze(1))),
    order: gb.randPerm(x.size).sort().values.equal(gb.arange(x.size)),
    apart: gb.rand(x.shape).less(gb.rand(x.shape)),
  });
  await exportOnnx(draws, folder.file("draws.onnx"), { inputs: { x: { shape: ["count"] } } });
  using net = await loadOnnx(folder.file("draws.onnx"), { device: "cpu" });
  gb.seed(1);
  const means = Object.values(await net.run({ x: gb.ones([20_000]) })).map((y) => y.mean().item());
  assertClose(means, [0.5, 1, 4, 0.75, 0.8, 1, 0.5], 0.03);
});

test("an op that cannot be exported is named, unless no output needs it", async () => {
  const refused = [
    [(x) => gb.linalg.svd(x).s.add(1), /linalg\.svd cannot be exported/],
    [(x) => gb.ctc(x, gb.ones([x.shape[0], 1], { dtype: "i32" })), /ctc cannot be exported/],
    [(x) => gb.grad((x) => gb.layerNorm(x).sin().sum())(x), /layerNorm cannot be exported: .* its gradient/],
    [(x) => gb.nonzero(x), /nonzero reads a tensor's values/],
    [(x) => x.mul(x.sum().item()), /item reads a tensor's values/],
    [(x) => x.mul(gb.param(x.mean())), /param reads a tensor's values/],
  ];
  for (const [fn, message] of refused) {
    const { make, inputs } = ofSteps(fn);
    await assertNotExported(make(), { inputs }, "unsupported", message);
  }
  const { operators } = await assertRoundTrip(ofSteps((x) => [gb.linalg.svd(x), x.relu()][1]), sizeSets);
  assertEquals(operators, "Relu");
});

test("state from outside is refused, and stays as it was", async () => {
  const count = gb.zeros([1]), { make, inputs } = ofSteps((x) => x.add(count.assign(count.add(1))));
  await assertNotExported(make(), { inputs }, "unsupported", /assign changes .* an input and an output/);
  assertClose(count, [0]);
});
