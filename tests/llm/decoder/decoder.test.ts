import { test } from "node:test";
import { assert, assertEquals, assertNotEquals, assertRejects } from "@std/assert";
import * as gb from "gabbro";
import type { Attend } from "../../../src/llm/decoder/block.ts";
import { causalAttention } from "../../../src/llm/decoder/decoder.ts";
import { rotation } from "../../../src/llm/decoder/rotary.ts";
import { ggufFile, type GgufTensor } from "../../../tools/lib/gguf.ts";
import { assertClose, flat } from "../../support/close.ts";
import { deviceTest } from "../../support/each_device.ts";
import { assertRefuses, scratch } from "../../support/files.ts";
import { settledMemory } from "../../support/memory.ts";
import { seededWeight, writeTinyLlama } from "../../support/tiny_llm.ts";
import {
  assertNmse,
  forward,
  ggufTensors,
  ids,
  load,
  logitsOf,
  recorded,
  row,
  transformersLogits,
  writeFolder,
} from "./recorded.ts";

deviceTest("angles are exact at any position", (device) => {
  const frequencies = [1, 0.7123, 1e-3, 3.3e-7, 4.5], positions = [0, 1, 4095, 100_000, 10_000_019, 2 ** 31 - 1];
  const x = gb.tensor([1, 1, 1, 1, 1, 0, 0, 0, 0, 0]).broadcastTo([1, positions.length, 1, 10]);
  using turn = gb.jit((at: gb.Tensor) => rotation({ frequencies, magnitude: 1 }, false, at)(x));
  const exact = positions.flatMap((at) => [Math.cos, Math.sin].flatMap((f) => frequencies.map((each) => f(at * each))));
  assertClose(turn(row(positions, device)), exact, 2e-6);
});

test("a bf16 model gives at position 100,000 the logits that it gives at 0", async () => {
  using folder = scratch();
  const model = recorded("Llama 2");
  using decoder = await load(await writeFolder(folder.path, model, "bf16"));
  const logits = decoder.logits(decoder.hidden(row(ids), row(ids.map((_, i) => 100_000 + i))));
  assertNmse(flat(logits), transformersLogits(model));
});

test("with a window of 4, position 9 sees 6 to 9", async () => {
  using folder = scratch();
  const settings = { model_type: "mistral", sliding_window: 4, num_hidden_layers: 1 };
  using decoder = await load(await writeTinyLlama(folder.path, settings));
  const atNine = (tokens: number[]): number[] => flat(forward(decoder, tokens)).slice(9 * 96, 10 * 96);
  const seen = ids.keys().filter((i) => `${atNine(ids.with(i, 50))}` !== `${atNine(ids)}`);
  assertEquals([...seen], [6, 7, 8, 9]);
});

for (const name of ["Gemma 3", "Phi-3 past LongRoPE's short range, turning part of each head"]) {
  test(`a prompt read one token at a time gives the logits of the whole: ${name}`, async () => {
    using folder = scratch();
    using decoder = await load(await writeFolder(folder.path, recorded(name)));
    const { layers, kvHeads, headWidth } = decoder.config, lengths = gb.tensor([ids.length], { dtype: "i32" });
    const caches = Array.from(
      { length: layers },
      () => [0, 1].map(() => gb.zeros([1, kvHeads, ids.length, headWidth])),
    );
    using step = gb.jit((id: gb.Tensor, position: gb.Tensor) => {
      const start = position.reshape([1]);
      const attend: Attend = (layer, q, k, v, settings) => {
        const [keys, values] = [k, v].map((x, i) => caches[layer][i].assign(x, { axis: 2, start }));
        return gb.attention(q, keys, values, { causal: true, lengths: start.add(1), ...settings });
      };
      return decoder.logits(decoder.hidden(id, position, attend, { lengths }));
    });
    assertNmse(ids.flatMap((id, i) => flat(step(row([id]), row([i])))), transformersLogits(recorded(name)));
  });
}

test("weights stay in their stored type unless dtype says otherwise, whatever the default dtype", async () => {
  using folder = scratch();
  const model = recorded("Qwen3 MoE"), path = await writeFolder(folder.path, model, "bf16");
  const previous = gb.setDefaultDtype("f16");
  try {
    for (const [dtype, matrixBytes] of [[undefined, 2], ["f16", 2], ["f32", 4]] as const) {
      const bytes = Object.entries(model.shapes).map(([name, shape]) => {
        return shape.reduce((a, b) => a * b) * (/norm|mlp\.gate\./.test(name) ? 4 : matrixBytes);
      });
      const before = settledMemory("cpu").bytes;
      using decoder = await load(path, { dtype });
      assertEquals(decoder.bytes, bytes.reduce((a, b) => a + b));
      assert(gb.memory("cpu").bytes - before <= decoder.bytes);
      assertNmse(await logitsOf(path, { dtype }), transformersLogits(model));
    }
  } finally {
    gb.setDefaultDtype(previous);
  }
});

test("quantize gives each matrix the format, or one of smaller blocks, or none, as its rows allow", async () => {
  using folder = scratch();
  const settings = { hidden_size: 256, num_hidden_layers: 1, num_key_value_heads: 1 };
  for (const [mlpWidth, downFormat] of [[96, "q5_0"], [40, undefined]] as const) {
    const path = await writeTinyLlama(folder.path, { ...settings, intermediate_size: mlpWidth });
    const actual = await logitsOf(path, { quantize: "q4_k" });
    using decoder = await load(path, { quantize: "q4_k" });
    const { tensors } = await gb.loadSafetensors(folder.file("model.safetensors"));
    let bytes = 0;
    for (const [name, x] of Object.entries(tensors)) {
      const format = x.shape.length === 1 ? undefined : name.includes("down_proj") ? downFormat : "q4_k";
      const blocks = format && gb.quantize(x, format);
      bytes += blocks ? blocks.bytes : 4 * x.size;
      if (blocks) tensors[name] = blocks.dequantize();
    }
    await gb.saveSafetensors(folder.file("model.safetensors"), tensors);
    assertEquals(decoder.bytes, bytes);
    assertNmse(actual, await logitsOf(path), 2e-3);
  }
});

for (const name of ["Llama with biases and linear scaling", "Qwen3 MoE"]) {
  test(`a GGUF that mixes formats gives the logits of its weights' values: ${name}`, async () => {
    using folder = scratch();
    const model = recorded(name), formats = ["q8_0", "q8_0", "q5_1", "q4_0", "q8_0"] as const;
    const stored: GgufTensor[] = [], values: GgufTensor[] = [];
    for (const [i, tensor] of ggufTensors(model).entries()) {
      const { shape, data } = tensor, fits = shape.length > 1 && shape.at(-1)! % 32 === 0;
      const blocks = fits ? gb.quantize(gb.tensor(data, { shape }), formats[i % formats.length]) : undefined;
      stored.push(blocks ? { ...tensor, type: blocks.format, data: blocks.blocks.data() } : tensor);
      values.push(blocks ? { ...tensor, data: blocks.dequantize().data() } : tensor);
    }
    const [mixed, plain] = [stored, values].map((each, i) =>
      folder.file(`${i}.gguf`, ggufFile(model.gguf!.metadata, each))
    );
    const expected = await logitsOf(plain);
    assertNmse(await logitsOf(mixed, { dtype: "f32" }), expected);
    assertNmse(await logitsOf(mixed), expected, 2e-3);
  });
}

test("a weight of several chunks is read whole, with progress, and leaves nothing behind if that fails", async () => {
  using folder = scratch();
  const vocabulary = 70_000,
    path = await writeTinyLlama(folder.path, { vocab_size: vocabulary, tie_word_embeddings: true });
  const reports: gb.LoadProgress[] = [], table = seededWeight("model.embed_tokens.weight", [vocabulary, 32]);
  for (const dtype of [undefined, "bf16"] as const) {
    reports.length = 0;
    using decoder = await load(path, { dtype, onProgress: (progress) => reports.push(progress) });
    const hidden = gb.ones([1, 32]), scales = seededWeight("model.norm.weight", [32]);
    const expected = Array.from(
      { length: vocabulary },
      (_, id) => scales.reduce((sum, x, i) => sum + x * table[32 * id + i], 0),
    );
    assertNmse(flat(decoder.logits(hidden)), expected);
    assert(reports.every(({ loaded }, i) => loaded > (reports[i - 1]?.loaded ?? 0)));
    assertEquals(reports.at(-1)!.loaded, reports[0].total);
  }

  const controller = new AbortController(), before = settledMemory("cpu").bytes;
  const aborted = load(path, { quantize: "q8_0", signal: controller.signal, onProgress: () => controller.abort() });
  await assertRefuses(aborted, "aborted", /loadLlm/);
  await assertRejects(() => load(path, { onProgress: () => JSON.parse("{") }), SyntaxError);
  assert(gb.memory("cpu").bytes <= before);
});

test("an adapter acts as a change to its own weight would, however the file orders the rows", async () => {
  using folder = scratch();
  const model = recorded("Llama 2"), path = await writeFolder(folder.path, model);
  const { tensors } = await gb.loadSafetensors(folder.file("model.safetensors"));
  using decoder = await load(folder.file("a.gguf", ggufFile(model.gguf!.metadata, ggufTensors(model))));
  assertEquals(decoder.projections.size, 15);
  for (const projection of decoder.projections.values()) {
    const { name, inputs, outputs } = projection, shape = [outputs, inputs];
    const change = gb.tensor(seededWeight(`${name}.change`, shape), { shape }).mul(0.25);
    projection.adapter = (x) => gb.linear(x, change);
    tensors[`${name}.weight`] = tensors[`${name}.weight`].add(change);
  }
  await gb.saveSafetensors(folder.file("model.safetensors"), tensors);
  assertNmse(flat(forward(decoder)), await logitsOf(path));
});

test("gradients reach an adapter through experts, and are the same when layers are recomputed", async () => {
  using folder = scratch();
  using decoder = await load(await writeFolder(folder.path, recorded("Qwen3 MoE")));
  const gain = gb.param([0]);
  decoder.projections.get("model.layers.0.self_attn.o_proj")!.adapter = (x) => x.slice([0, 0, 0], [1, 4, 32]).mul(gain);
  const loss = (recomputes?: boolean): gb.Tensor =>
    decoder.logits(decoder.hidden(row(ids.slice(0, 4)), row([0, 1, 2, 3]), causalAttention, { recomputes })).square()
      .mean();
  const [kept, recomputed] = [false, true].map((each) => gb.backward(gb.withGradTape(() => loss(each))).get(gain)!);
  const [above, below] = [1e-3, -1e-3].map((value) => (gain.assign([value]), loss().item() as number));
  assertNotEquals(above, below);
  assertClose(kept, [(above - below) / 2e-3], 1e-2);
  assertEquals(flat(recomputed), flat(kept));
});
