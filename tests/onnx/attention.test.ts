// Attention as exporters spell it out, and spellings that only look like it. The same graph with its softmax as a
// further output fits no pattern, and is the reference.

import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { seededUniform } from "../../src/testing/case.ts";
import { assertClose } from "../support/close.ts";
import { deviceTest, valueAndGradients } from "../support/each_device.ts";
import { floats, int64s, model, node, types, value } from "../support/onnx.ts";

/** There are as many steps as the width, so that a missing transpose changes no shape. */
const [heads, group, width] = [2, 2, 3];

interface Spelling {
  /** Where the keys' and the values' new axis goes: at 2 each head is repeated, at 1 all of them in turn. */
  repeats: [number, number];
  turn: "Transpose" | "through three axes" | "Reshape";
  factor: number[];
  casts: number;
}

function graphOf({ repeats, turn, factor, casts }: Spelling, outputs = ["y"], batch: number | string = "n") {
  const repeated = ["k", "v"].flatMap((x) => [
    node("Unsqueeze", [x, `${x} axis`], `${x} wide`),
    node("Expand", [`${x} wide`, `${x} repeats`], `${x} expanded`),
    node("Reshape", [`${x} expanded`, "whole"], `${x} repeated`),
  ]);
  const turned = {
    "Transpose": [node("Transpose", ["k repeated"], "turned", { perm: [0, 1, 3, 2] })],
    "through three axes": [
      node("Reshape", ["k repeated", "flat"], "k flat"),
      node("Transpose", ["k flat"], "flat turned", { perm: [0, 2, 1] }),
      node("Reshape", ["flat turned", "whole"], "turned"),
    ],
    "Reshape": [node("Reshape", ["k repeated", "whole"], "turned")],
  }[turn];
  return model([
    ...repeated,
    ...turned,
    node("Mul", ["turned", "factor"], "scaled"),
    node("MatMul", ["q", "scaled"], "scores"),
    node("Cast", ["scores"], "wide scores", { to: types.f32 }),
    node("Softmax", [casts > 0 ? "wide scores" : "scores"], "shares"),
    node("Cast", ["shares"], "narrow shares", { to: types.f32 }),
    node("MatMul", [casts > 1 ? "narrow shares" : "shares", "v repeated"], "y"),
  ], {
    inputs: ["q", "k", "v"].map((name) => value(name, [batch, "heads", "steps", width])),
    outputs: outputs.map((name) => value(name)),
    initializers: [
      ...["k", "v"].flatMap((x, i) => [
        int64s(`${x} axis`, [repeats[i]]),
        int64s(`${x} repeats`, [1, 1, 1, 1, 1].with(repeats[i], group)),
      ]),
      int64s("whole", [-1, heads * group, width, width]),
      int64s("flat", [-1, width, width]),
      floats("factor", factor.length > 1 ? [width] : [], factor),
    ],
  });
}

function inputsOf(batch: number) {
  const keys = () => gb.randn([batch, heads, width, width]);
  return { q: gb.randn([batch, heads * group, 2, width]), k: keys(), v: keys() };
}

const usual: Spelling = { repeats: [2, 2], turn: "Transpose", factor: [0.6], casts: 0 };

deviceTest("repeated and scaled keys cost no kernel", async () => {
  for (const spelling of [usual, { ...usual, turn: "through three axes", casts: 2 }] as Spelling[]) {
    using net = await loadOnnx(graphOf(spelling));
    const inputs = inputsOf(1), { q, k, v } = inputs;
    const [keys, values] = [k, v].map((x) => x.take([0, 0, 1, 1], 1));
    assertClose(
      (await net.run(inputs)).y,
      q.matmul(keys.transpose([0, 1, 3, 2])).mul(0.6).softmax().matmul(values),
      1e-5,
    );
    // A map may put the output in row-major order.
    const kernels = net.explain(inputs).kernels.map(({ op }) => op);
    assert(kernels[0] === "attention" && kernels.length <= 2, `${kernels}`);
  }
});

test("any spelling gives the values and gradients of its nodes", async () => {
  const random = seededUniform("attention"),
    pick = <T>(...options: T[]) => options[Math.floor(random() * options.length)];
  gb.seed(1);
  for (let trial = 0; trial < 40; trial++) {
    const spelling: Spelling = {
      repeats: [pick(2, 2, 1), pick(2, 2, 1)],
      turn: pick("Transpose", "through three axes", "Reshape"),
      factor: pick([0.6], [1], [-0.5], [0], [0.2, 0.4, 0.9]),
      casts: pick(0, 1, 2),
    };
    using net = await loadOnnx(graphOf(spelling, ["y"], pick<number | string>(1, "n")), { device: "cpu" });
    using reference = await loadOnnx(graphOf(spelling, ["y", "shares"]), { device: "cpu" });
    const inputs = Object.entries(inputsOf(pick(1, 2))).map(([name, x]) => [name, gb.param(x.to("cpu"))] as const);
    const [actual, expected] = [net, reference].map((each) =>
      valueAndGradients(() => each.apply(Object.fromEntries(inputs)).y.square(), ...inputs.map(([, x]) => x))
    );
    actual.forEach((x, i) => assertClose(x, expected[i], 1e-4, JSON.stringify(spelling)));
    assertEquals(Object.keys(net.weights()), Object.keys(reference.weights()));
  }
});
