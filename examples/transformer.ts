// A character-level transformer, trained in a hand-written jitted loop, which then writes. It learns from the fiction
// in the Brown Corpus, or from any text file.
//
//   deno run -A examples/transformer.ts [--device D] [--steps N] [--text FILE] [--length N]

import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { readBrown } from "./lib/brown.ts";
import { inputError, main, printDevice, readText, wholeNumber } from "./lib/cli.ts";

const context = 64, width = 96, heads = 4, depth = 3, batchSize = 16;

/** Adds a learned vector to each position. */
class Positions extends gb.Layer {
  vectors!: gb.Tensor;

  constructor(options: gb.LayerOptions = {}) {
    super("Positions", options);
  }

  override build(shape: gb.Shape): void {
    this.vectors = this.addWeight("vectors", shape.slice(1));
  }

  forward(x: gb.Tensor): gb.Tensor {
    return x.add(this.vectors);
  }
}

class Block extends gb.Layer {
  beforeAttention = gb.layers.layerNorm();
  attention = gb.layers.multiHeadAttention({ numHeads: heads, keyDim: width / heads, causal: true });
  mlp = gb.sequential([
    gb.layers.layerNorm(),
    gb.layers.dense({ units: 4 * width, activation: "gelu" }),
    gb.layers.dense({ units: width }),
  ]);

  constructor(options: gb.LayerOptions = {}) {
    super("Block", options);
  }

  forward(x: gb.Tensor): gb.Tensor {
    const attended = x.add(this.attention.apply(this.beforeAttention.apply(x)));
    return attended.add(this.mlp.apply(attended));
  }
}

await main(() => {
  const { values: flags } = parseArgs({
    options: {
      device: { type: "string", default: "auto" },
      steps: { type: "string", default: "1500" },
      text: { type: "string" },
      length: { type: "string", default: "400" },
    },
  });
  const steps = wholeNumber("steps", flags.steps), length = wholeNumber("length", flags.length);
  const characters = Array.from(
    flags.text === undefined
      ? readBrown().filter(({ isFiction }) => isFiction).flatMap(({ sentences }) => sentences).join(" ")
      : readText(flags.text).replaceAll("\r\n", "\n"),
  );
  if (characters.length < 20 * context) throw inputError(`the text needs at least ${20 * context} characters`);
  const alphabet = [...new Set(characters)], ids = new Map(alphabet.map((character, id) => [character, id]));

  gb.seed(1);
  gb.setDefaultDevice(flags.device);
  printDevice(gb.defaultDevice());
  const text = gb.tensor(Int32Array.from(characters, (character) => ids.get(character) ?? 0));
  const heldOut = Math.floor(text.size / 10);
  const [train, test] = gb.split(text, [text.size - heldOut, heldOut]);
  const model = gb.sequential([
    gb.layers.embedding({ inputDim: alphabet.length, outputDim: width, inputShape: [context] }),
    new Positions(),
    ...Array.from({ length: depth }, () => new Block()),
    gb.layers.layerNorm(),
    gb.layers.dense({ units: alphabet.length }),
  ]);

  /** On windows from random places, which the device picks anew at each replay. */
  function loss(source: gb.Tensor, training: boolean): gb.Tensor {
    const starts = gb.rand([batchSize, 1]).mul(source.size - context - 1).cast("i32");
    const places = starts.add(gb.arange(context));
    return gb.crossEntropy(model.apply(source.take(places), { training }), source.take(places.add(1)));
  }

  const peakRate = 4e-3, optimizer = gb.adamw({ lr: peakRate });
  const trainStep = gb.jit(() => {
    const value = gb.withGradTape(() => loss(train, true));
    optimizer.step(gb.clipGradNorm(gb.backward(value), 1).grads);
    return value;
  });
  const began = performance.now();
  for (let step = 1; step <= steps; step++) {
    optimizer.lr = peakRate * Math.min(step / 20, 1) * (1 - (step - 1) / steps);
    const value = trainStep();
    if (step % 250 === 0 || step === steps) console.log(`Step ${step}: loss ${value.item().toFixed(3)}`);
  }
  console.log(
    `Speed: ${Math.round(steps * batchSize * context / (performance.now() - began) * 1000)} characters a second`,
  );
  const testStep = gb.jit(() => loss(test, false));
  const testLoss = gb.stack(Array.from({ length: Math.min(steps, 50) }, () => testStep())).mean().item();
  console.log(`Test loss: ${testLoss.toFixed(3)} (guessing gets ${Math.log(alphabet.length).toFixed(3)})\n`);

  const window = gb.tensor(test.slice([0], [context]));
  const temperature = 0.7;
  const nextCharacter = gb.jit(() => {
    const next = gb.categorical(model.apply(window.unsqueeze(0)).squeeze(0).slice([-1]).div(temperature));
    window.assign(gb.concat([window.slice([1]), next]));
    return next;
  });
  const written = gb.concat(Array.from({ length }, () => nextCharacter())).data("i32");
  console.log("%s", Array.from(written, (id) => alphabet[id]).join(""));
});
