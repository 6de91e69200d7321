import { assertEquals, assertMatch, assertRejects } from "@std/assert";
import * as gb from "gabbro";

export const quiet = { verbose: false };
export const sparse = "sparseCategoricalCrossentropy";

export async function assertRefused(fn: () => Promise<unknown>, code: gb.ErrorCode, message: RegExp = /./) {
  const error = await assertRejects(fn, gb.GabbroError);
  assertEquals(error.code, code, error.message);
  assertMatch(error.message, message);
  return error;
}

/** Samples of 4 features, whose class is the largest of the first 3. */
export function classes(count: number): [gb.Tensor, gb.Tensor] {
  const x = gb.randn([count, 4], { device: "cpu" });
  return [x, x.slice([0, 0], [null, 3]).argMax(1)];
}

export function classifier(options: Partial<gb.CompileOptions> = {}, ...middle: gb.Layer[]): gb.Model {
  return gb.sequential([
    gb.layers.dense({ units: 8, activation: "tanh", inputShape: [4] }),
    ...middle,
    gb.layers.dense({ units: 3, activation: "softmax" }),
  ]).compile({ optimizer: gb.adam({ lr: 0.02 }), loss: sparse, device: "cpu", ...options });
}

/** A model whose output is its input, so that a test chooses what losses and metrics see. */
export function passThrough(options: gb.CompileOptions, activation: gb.Activation = "linear"): gb.Model {
  return gb.sequential([gb.layers.activation({ activation })]).compile({ device: "cpu", ...options });
}

export function contents(tensors: Record<string, gb.Tensor>): Record<string, number[]> {
  return Object.fromEntries(Object.entries(tensors).map(([name, x]) => [name, Array.from(x.data("f32"))]));
}

/** What the function prints. */
export async function printed(fn: () => unknown): Promise<string> {
  const { log } = console, lines: string[] = [];
  console.log = (_format, line) => lines.push(line);
  try {
    await fn();
  } finally {
    console.log = log;
  }
  return lines.join("\n");
}

/** One weight, which each step raises by the learning rate. The validation loss is its distance from 3. */
export function climber({ model = newClimber(), ...options } = {}) {
  const fit = (callbacks, epochs, more = {}) =>
    model.fit([[1]], [1000], { validationData: [[[1]], [3]], callbacks, epochs, ...options, ...more, ...quiet });
  return { model, fit };
}

function newClimber() {
  return gb.sequential([gb.layers.dense({ units: 1, useBias: false, kernelInitializer: "zeros" })])
    .compile({ optimizer: gb.sgd({ lr: 1 }), loss: "mae", device: "cpu" });
}

export const height = (model) => model.weights()["dense.kernel"].item();

/** The share of pairs of a yes and a no that are in order, from the ranks of the scores. */
export function exactAuc(scores: ArrayLike<number>, truth: ArrayLike<number>): number {
  const sorted = (answer: number) => Float64Array.from(scores).filter((_, i) => truth[i] === answer).sort();
  const noes = sorted(0), yeses = sorted(1);
  let ordered = 0, below = 0, atMost = 0;
  for (const score of yeses) {
    while (noes[below] < score) below++;
    while (noes[atMost] <= score) atMost++;
    ordered += (below + atMost) / 2;
  }
  return ordered / (noes.length * yeses.length);
}
