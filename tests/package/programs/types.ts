// Checked, never run: each entry point has types, and they are not `any`.
import * as gb from "gabbro";
import { join } from "gabbro/distributed";
import { loadLlm, loadTokenizer, openAiHandler } from "gabbro/llm";
import { loadOnnx } from "gabbro/onnx";
import { testBackendOps } from "gabbro/testing";

export const slopes: gb.Tensor[] = [gb.grad(gb.jit((x) => x.sum())), gb.grad(gb.recompute((x) => x.sum()))]
  .map((slope) => slope(gb.ones([2])));
export const total: number = gb.jit((x: gb.Tensor) => gb.sum(x))(gb.ones([2])).item();
export const outputs: Record<string, gb.Tensor> = await (await loadOnnx("net.onnx")).run({ x: gb.ones([1]) });
export const options: gb.FitOptions = { group: await join() };
export const op: string = (await testBackendOps("cpu"))[0].op;
export const ids: number[] = (await loadTokenizer("model.gguf")).encode("Hello");
export const handler: (request: Request) => Promise<Response> = openAiHandler(await loadLlm("model.gguf"));

// @ts-expect-error: a root is a number.
(await join()).broadcast(gb.ones([1]), "first");
// @ts-expect-error: a context is a number.
loadLlm("model.gguf", { context: "long" });
// @ts-expect-error: a shape is a list of numbers.
gb.zeros("2x2");
// @ts-expect-error: a model is a path or bytes.
loadOnnx(1);
// @ts-expect-error: a device is a string.
testBackendOps(1);
