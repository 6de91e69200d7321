// deno run -A tools/onnx_speech.ts PEERS [--device D] [--filter REGEX]
//
// Compares the speech of Piper and Kokoro with onnxruntime's, by the error of its spectrogram. The yardstick is how far
// onnxruntime is from itself with optimisation off. In the folder PEERS, npm has installed onnxruntime-node,
// and kokoro-js for its voices.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { modelFile, modelJson } from "../examples/lib/hub.ts";
import { ljSpeech, phonemeIds, phonemesOf, piperVoices, type Voice } from "../examples/lib/piper.ts";

const { values: { device, filter }, positionals: [peers] } = parseArgs({
  allowPositionals: true,
  options: { device: { type: "string", default: "cpu" }, filter: { type: "string", default: "" } },
});
if (!peers) throw new Error("Name the folder in which onnxruntime-node is installed");
const ort = createRequire(resolve(peers, "package.json"))("onnxruntime-node");

const voice = await modelJson<Voice>(piperVoices, `${ljSpeech}.json`);
const sentences = ["Gabbro forms when magma cools slowly, deep in the crust.", "Is that so?", "Yes, it really is."];
const longs = (values: number[] | number[][]) => gb.tensor(values, { dtype: "i64" });

const kokoro = "onnx-community/Kokoro-82M-v1.0-ONNX";

type Inputs = (sentence: string) => Promise<Record<string, gb.Tensor>>;

/** With no noise, which the two sides would draw differently. */
const forPiper: Inputs = async (sentence) => {
  const ids = await phonemeIds(voice, sentence);
  return { input: longs([ids]), input_lengths: longs([ids.length]), scales: gb.tensor([0, 1, 0]) };
};

/** A voice has a style for each length. */
const forKokoro: Inputs = async (sentence) => {
  const { vocab } = (await modelJson<{ model: { vocab: Record<string, number> } }>(kokoro, "tokenizer.json")).model;
  const ids = [...await phonemesOf(sentence, "en-us")].flatMap((symbol) => vocab[symbol] ?? []);
  const styles = new Uint8Array(readFileSync(resolve(peers, "node_modules/kokoro-js/voices/af_heart.bin")));
  const style = gb.tensor([new Float32Array(styles.buffer, 4 * 256 * ids.length, 256)]);
  return { input_ids: longs([[0, ...ids, 0]]), style, speed: gb.tensor([1]) };
};

const models: [name: string, repository: string, file: string, Inputs][] = [
  ["Piper", piperVoices, ljSpeech, forPiper],
  ["Kokoro", kokoro, "onnx/model.onnx", forKokoro],
  ["Kokoro, quantised", kokoro, "onnx/model_quantized.onnx", forKokoro],
];

function spectrogram(samples: Float32Array): gb.Tensor {
  const size = 1024, hop = 256, frames = Math.floor((samples.length - size) / hop) + 1;
  const places = gb.arange(frames, { dtype: "i32" }).mul(hop).unsqueeze(1).add(gb.arange(size, { dtype: "i32" }));
  const window = gb.arange(size).mul(Math.PI / size).sin().square();
  return gb.fft.rfft(gb.tensor(samples).take(places).mul(window)).square().sum(-1).sqrt();
}

/** NaN if the two differ in length, as they do when a duration rounds the other way. */
function error(actual: Float32Array, expected: Float32Array): number {
  if (actual.length !== expected.length) return NaN;
  const [a, b] = [actual, expected].map(spectrogram);
  return a.sub(b).square().sum().item() / b.square().sum().item();
}

async function timed(speak: () => Promise<Float32Array>): Promise<[Float32Array, number]> {
  const start = performance.now();
  return [await speak(), Math.round(performance.now() - start)];
}

for (const [name, repository, file, inputsFor] of models.filter(([name]) => new RegExp(filter).test(name))) {
  const path = await modelFile(repository, file);
  using net = await loadOnnx(path, { device });
  const sessions = await Promise.all(["all", "disabled"].map((graphOptimizationLevel) => {
    return ort.InferenceSession.create(path, { graphOptimizationLevel, logSeverityLevel: 3 });
  }));
  for (const sentence of sentences) {
    const inputs = await inputsFor(sentence), output = net.outputs[0].name;
    const feeds = Object.fromEntries(
      Object.entries(inputs).map(([key, x]) => [key, new ort.Tensor(x.data(), [...x.shape])]),
    );
    const [own, time] = await timed(async () => (await net.run(inputs))[output].data("f32"));
    const [peer, peerTime] = await timed(async () => (await sessions[0].run(feeds))[output].data);
    const [found, yardstick] = [own, (await sessions[1].run(feeds))[output].data].map((each) => error(each, peer));
    const errors = `NMSE ${found.toExponential(1)}, onnxruntime from itself ${yardstick.toExponential(1)}`;
    console.log(`${name}, ${own.length} samples: ${errors}; ${time} ms against ${peerTime}`);
  }
}
