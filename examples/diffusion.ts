// A small diffusion model that learns to draw each of MNIST's digits, and writes a picture of its samples.
// A classifier, trained on real digits, then says how many of them show the digit that was asked for.
//
//   deno run -A examples/diffusion.ts [--device D] [--steps N] [--rows N] [--out FILE]

import { writeFileSync } from "node:fs";
import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { main, percent, printDevice, wholeNumber } from "./lib/cli.ts";
import { readDigits } from "./lib/digits.ts";
import { encodeGrey } from "./lib/images.ts";

const { layers } = gb;
const side = 28, batchSize = 64, samplingSteps = 25;
const conv = (x: gb.Tensor, filters: number, kernelSize = 3, stride = 1) =>
  layers.conv2d({ filters, kernelSize, stride, padding: "same" }).apply(x);

/** A noisy image is `cos(angle) * image + sin(angle) * noise`. The network gives its derivative by the angle. */
function uNet(): gb.Model {
  const noisy = gb.input({ shape: [side, side, 1] }), angle = gb.input({ shape: [1] }), digit = gb.input({ shape: [] });
  const phases = angle.mul(gb.tensor([1, 2, 4, 8, 16, 32]));
  const condition = layers.dense({ units: 64 }).apply(gb.concat([phases.sin(), phases.cos()], 1))
    .add(layers.embedding({ inputDim: 10, outputDim: 64 }).apply(digit)).silu();
  const block = (x: gb.Tensor) => {
    const width = x.shape[2], shift = layers.dense({ units: width }).apply(condition).reshape([-1, 1, 1, width]);
    return x.add(conv(layers.groupNorm({ groups: 4 }).apply(conv(x, width)).add(shift).silu(), width));
  };
  const enlarge = (x: gb.Tensor, filters: number) =>
    layers.convTranspose2d({ filters, kernelSize: 2, stride: 2 }).apply(x);
  const fine = block(conv(noisy, 32, 4, 2)), coarse = block(block(conv(fine, 48, 3, 2)));
  const outputs = conv(gb.concat([enlarge(block(enlarge(coarse, 32).add(fine)), 8).silu(), noisy], 3), 1);
  return gb.model({ inputs: [noisy, angle, digit], outputs });
}

function turned(image: gb.Tensor, noise: gb.Tensor, angles: gb.Tensor): [noisy: gb.Tensor, slope: gb.Tensor] {
  const angle = angles.reshape([-1, 1, 1, 1]), cos = angle.cos(), sin = angle.sin();
  return [image.mul(cos).add(noise.mul(sin)), noise.mul(cos).sub(image.mul(sin))];
}

/** From pure noise, turns back to an angle of 0 along the slopes that the model gives. */
function sample(model: gb.Model, digits: gb.Tensor): gb.Tensor {
  const turn = Math.PI / 2 / samplingSteps;
  const step = gb.jit((x: gb.Tensor, angle: gb.Tensor) =>
    x.mul(Math.cos(turn)).sub(model.apply([x, angle, digits]).mul(Math.sin(turn)))
  );
  let x = gb.randn([digits.size, side, side, 1]);
  for (let left = samplingSteps; left > 0; left--) x = step(x, gb.full([digits.size, 1], left * turn));
  return x.clamp(-1, 1);
}

await main(async () => {
  const { values: flags } = parseArgs({
    options: {
      device: { type: "string", default: "auto" },
      steps: { type: "string", default: "2000" },
      rows: { type: "string", default: "10" },
      out: { type: "string", default: "samples.png" },
    },
  });
  gb.setDefaultDevice(flags.device);
  gb.seed(1);
  const steps = wholeNumber("steps", flags.steps), data = readDigits("train", undefined, steps * batchSize);
  const images = data.images.div(127.5).sub(1), labels = data.labels.cast("i32");
  const drawBatch = gb.jit(() => {
    const rows = gb.randInt(0, labels.size, [batchSize]), angle = gb.rand([batchSize, 1]).mul(Math.PI / 2);
    const [noisy, slope] = turned(images.take(rows), gb.randn([batchSize, side, side, 1]), angle);
    return { x: [noisy, angle, labels.take(rows)], y: slope };
  });
  const epochs = 10;
  function* batches() {
    for (let step = 0; step < steps / epochs; step++) yield drawBatch();
  }
  const model = uNet().compile({ optimizer: gb.adam({ lr: 4e-3 }), loss: "mse", ema: 0.99 });
  printDevice(model.device);
  await model.fit(batches, { epochs, callbacks: [gb.callbacks.warmup({ steps: 50 }), gb.callbacks.cosineDecay()] });

  const rows = wholeNumber("rows", flags.rows),
    digits = gb.tile(gb.arange(10), [rows]),
    samples = sample(model, digits);
  const sheet = samples.reshape([rows, 10, side, side]).transpose([0, 2, 1, 3]).reshape([rows * side, 10 * side]);
  writeFileSync(flags.out, encodeGrey(sheet.add(1).mul(127.5).round()));

  const judge = gb.sequential([
    layers.flatten(),
    layers.dense({ units: 128, activation: "relu" }),
    layers.dense({ units: 10 }),
  ])
    .compile({ loss: gb.crossEntropy, metrics: ["accuracy"] });
  await judge.fit(images, labels, { epochs: 2, verbose: false });
  const { accuracy } = await judge.evaluate(samples, digits);
  console.log(`Wrote ${flags.out}. Samples that show their digit: ${percent(accuracy)}; chance is 10%`);
});
