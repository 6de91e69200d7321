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
