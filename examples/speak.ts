// Text to speech with a pretrained Piper voice, imported from ONNX.
//
//   deno run -A examples/speak.ts [TEXT] [--out FILE] [--model FOLDER] [--voice FILE] [--device D]

import { writeFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { loadOnnx } from "gabbro/onnx";
import wavefile from "wavefile";
import { inputError, main, printDevice } from "./lib/cli.ts";
import { modelFile, modelJson } from "./lib/hub.ts";
import { ljSpeech, phonemeIds, piperVoices, type Voice } from "./lib/piper.ts";

const pauseSeconds = 0.2;

await main(async () => {
  const { values: flags, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      out: { type: "string", default: "speech.wav" },
      model: { type: "string", default: piperVoices },
      voice: { type: "string", default: ljSpeech },
      device: { type: "string", default: "auto" },
    },
  });
  const text = positionals.join(" ") || "Gabbro forms when magma cools slowly, deep in the crust.";
  const voice = await modelJson<Voice>(flags.model, `${flags.voice}.json`), rate = voice.audio.sample_rate;
  using net = await loadOnnx(await modelFile(flags.model, flags.voice), { device: flags.device });
  printDevice(net.device);

  const { noise_scale, length_scale, noise_w } = voice.inference, parts: ArrayLike<number>[] = [];
  // The model's attention grows with the square of the length, and it was trained on single sentences.
  for (const { segment } of new Intl.Segmenter("en", { granularity: "sentence" }).segment(text)) {
    if (!/[\p{L}\p{N}]/u.test(segment)) continue;
    const ids = await phonemeIds(voice, segment), scales = [noise_scale, length_scale, noise_w];
    using speech = (await net.run({ input: [ids], input_lengths: [ids.length], scales })).output;
    parts.push(speech.clamp(-1, 1).mul(2 ** 15 - 1).data("i32"), new Int32Array(Math.round(pauseSeconds * rate)));
  }
  if (parts.length === 0) throw inputError("the text has nothing to say");

  const wave = new wavefile.WaveFile(), samples = parts.flatMap((part) => Array.from(part));
  wave.fromScratch(1, rate, "16", samples);
  writeFileSync(flags.out, wave.toBuffer());
  console.log("Wrote %s s of speech to %s", (samples.length / rate).toFixed(1), flags.out);
});
