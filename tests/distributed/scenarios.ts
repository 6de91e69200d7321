// Each runs in a group, and without one as the single process that the group must match.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as gb from "gabbro";
import type { Group } from "gabbro/distributed";
import { flat } from "../support/close.ts";
import { hardestNegative, infoNce, mixers, randomMixer, wholeMixers } from "./mixing.ts";

export interface Setting {
  readonly group?: Group;
  /** Of the group, or of the one that this process stands for. */
  readonly size: number;
  /** The same for all ranks. */
  readonly folder: string;
}

type Numbers = Record<string, number[]>;
export type Scenario = (setting: Setting) => Numbers | Promise<Numbers>;

const { layers } = gb, quiet = { verbose: false };
const sgd = () => gb.sgd({ lr: 0.05, momentum: 0.9 });

const numbersOf = (tensors: Record<string, gb.Tensor>): Numbers =>
  Object.fromEntries(Object.entries(tensors).map(([name, x]) => [name, flat(x.cast("f32"))]));

async function fitted(model: gb.Model<gb.Tensor | gb.Tensor[]>, fit: Promise<gb.History>): Promise<Numbers> {
  return { ...await fit, ...numbersOf(model.weights()) } as Numbers;
}

const listed = (logs: object): number[] => Object.values(logs);

/** Rows of ids, each with so many real steps. */
function padded(lengths: number[], steps: number): gb.Tensor {
  const ids = gb.randInt(1, 12, [lengths.length, steps]);
  return gb.where(gb.arange(steps).less(gb.tensor(lengths, { dtype: "i32" }).unsqueeze(1)), ids, 0);
}

function tagger(): gb.Model {
  return gb.sequential([
    layers.embedding({ inputDim: 12, outputDim: 4, maskZero: true, inputShape: [null] }),
    layers.dropout({ rate: 0.2 }),
    layers.batchNorm(),
    layers.transformerBlock({ numHeads: 2, ffDim: 4, dropout: 0.2 }),
    layers.dense({ units: 3 }),
  ]).compile({ optimizer: sgd(), loss: "sparseCategoricalCrossentropy", metrics: ["accuracy"] });
}

/** Sums and means over the batch, noise along several axes, and state of its own. */
class Latent extends gb.Layer {
  level!: gb.Tensor;

  constructor() {
    super("Latent");
  }

  override build(shape: gb.Shape): void {
    this.level = this.addWeight("level", shape.slice(-1), { initializer: "zeros", trainable: false });
  }

  forward(x: gb.Tensor, { training }: gb.LayerContext): gb.Tensor {
    const [rows, width] = x.shape, centred = x.sub(x.mean(0));
    this.addLoss(x.square().mul(0.01));
    this.addLoss(x.abs().sum().div(rows).add(x.max(0).mean()).mul(0.1));
    this.addLoss(x.variance(0, { correction: 0 }).square().mean());
    if (!training) return x;
    this.level.assign(this.level.mul(0.5).add(x.mean(0)));
    return centred.add(gb.randn([width, rows]).transpose().add(gb.rand([width])).add(gb.randn(x.shape)).mul(0.1));
  }
}

/** Batches of 5, 5 and 2: ranks have unequal rows, and then one has none. */
async function trainedWith(middle: gb.Layer[], group: Group | undefined, loss: gb.Loss = "mse"): Promise<number[]> {
  const dense = () => layers.dense({ units: 4 });
  const model = gb.sequential([dense(), ...middle, dense()]).compile({ optimizer: gb.sgd({ lr: 0.02 }), loss });
  const x = gb.randn([12, 3]), y = gb.randn([12, 4]), options = { batchSize: 5, group };
  return Object.values(await fitted(model, model.fit(x, y, { ...options, ...quiet }))).flat();
}

async function trainedWithEach(all: typeof mixers, group: Group | undefined): Promise<Numbers> {
  const results: Numbers = {};
  for (const [name, mix] of Object.entries(all)) results[name] = await trainedWith([layers.lambda(mix)], group);
  return results;
}

export const scenarios: Record<string, Scenario> = {
  async "shuffling, dropout, weights, clipping, metrics and a last batch of one sample"({ group }) {
    const x = gb.randn([17, 5]), y = gb.randInt(0, 2, [17]), sampleWeight = gb.rand([17]);
    const model = gb.sequential([
      layers.dense({ units: 6, activation: "tanh", l2: 0.01 }),
      layers.dropout({ rate: 0.3 }),
      layers.dense({ units: 1, activation: "sigmoid" }),
    ]).compile({ optimizer: sgd(), loss: "binaryCrossentropy", metrics: ["accuracy", "auc"], clipNorm: 0.5 });
    const options = { epochs: 2, batchSize: 4, validationSplit: 0.25, sampleWeight, classWeight: { 1: 3 }, group };
    return {
      ...await fitted(model, model.fit(x, y, { ...options, ...quiet, callbacks: [gb.callbacks.cosineDecay()] })),
      evaluated: listed(await model.evaluate(x, y, { batchSize: 4, group })),
      predicted: flat(await model.predict(x, { batchSize: 4, group })),
    };
  },

  async "batch norm, augmentation, accumulation and averaging"({ group }) {
    const model = gb.sequential([
      layers.randomFlip(),
      layers.conv2d({ filters: 3, kernelSize: 2 }),
      layers.batchNorm(),
      layers.globalMaxPool2d(),
      layers.batchNorm(),
      layers.dense({ units: 2 }),
    ]).compile({ optimizer: sgd(), loss: "mse", accumulate: 2, ema: 0.5 });
    const x = gb.randn([16, 3, 3, 2]).add(3), y = gb.randn([16, 2]);
    return await fitted(model, model.fit(x, y, { epochs: 2, batchSize: 7, group, ...quiet }));
  },

  async "padding and ignored labels"({ group }) {
    const model = tagger(), x = padded([5, 1, 2, 0, 4, 5, 3, 1], 5), labels = gb.randInt(0, 3, [8, 5]);
    const y = gb.where(gb.rand([8, 5]).less(0.3), -100, labels);
    return await fitted(model, model.fit(x, y, { epochs: 2, batchSize: 4, group, ...quiet }));
  },

  async "iterables of unequal length, with batches of different shapes"({ group, size }) {
    const model = tagger();
    // Rank 1 has one batch fewer than rank 0, and any later rank has none.
    const own = [[[3, 2], [3, 1]], [[5, 4]]].slice(0, size).map((batches) =>
      batches.map((lengths) => ({ x: padded(lengths, lengths[0]), y: gb.randInt(0, 3, [2, lengths[0]]) }))
    );
    const join = (parts: gb.Tensor[]) => gb.concat(parts.map((x) => gb.pad(x, [[0, 0], [0, 5 - x.shape[1]]])));
    const whole = own[0].map((_, step) => {
      const parts = own.flatMap((batches) => batches[step] ?? []);
      return { x: join(parts.map(({ x }) => x)), y: join(parts.map(({ y }) => y)) };
    });
    const batches = group ? own[group.rank] ?? [] : whole;
    const evaluated = listed(await model.evaluate(() => batches, { group }));
    return { evaluated, ...await fitted(model, model.fit(() => batches, { epochs: 2, group, ...quiet })) };
  },

  async "layers and losses of the user's that reduce over the batch"({ group }) {
    const input = gb.input({ shape: [4] }), latent = new Latent().apply(layers.dense({ units: 2 }).apply(input));
    const outputs = [3, 2].map((units) => layers.dense({ units }).apply(latent));
    const dice = (output: gb.Tensor, target: gb.Tensor) =>
      gb.sub(1, output.sigmoid().mul(target).sum().mul(2).div(output.sigmoid().sum().add(target.sum())));
    const entropy = (output: gb.Tensor, target: gb.Tensor) =>
      gb.crossEntropy(output, target, { ignoreIndex: 1 }).sqrt();
    const model = gb.model({ inputs: input, outputs }).compile({ optimizer: sgd(), loss: [entropy, dice] });
    const x = gb.randn([6, 4]), y = [gb.tensor([1, 1, 0, 2, 0, 1], { dtype: "i32" }), gb.rand([6, 2])];
    return await fitted(model, model.fit(x, y, { epochs: 2, batchSize: 4, shuffle: false, group, ...quiet }));
  },

  "layers that mix the samples": ({ group }) => trainedWithEach(mixers, group),

  "random chains of ops"({ group }) {
    const seeds = Array.from({ length: 8 }, (_, seed) => seed);
    return trainedWithEach(Object.fromEntries(seeds.map((seed) => [`seed ${seed}`, randomMixer(seed)])), group);
  },

  async "imported graphs"({ group, folder }) {
    const { exportOnnx, loadOnnx } = await import("gabbro/onnx"), results: Numbers = {};
    for (const [batch, axis] of [["n", 1], [1, 1], ["n", 0]] as const) {
      const path = join(folder, `${batch} ${axis} ${group?.rank}.onnx`), w = gb.randn([4, 4]);
      await exportOnnx(({ x }) => x.matmul(w).softmax(axis), path, {
        inputs: { x: { shape: [batch, 4], dtype: "f32" } },
      });
      const net = await loadOnnx(path, { device: gb.defaultDevice() }), x = gb.input({ shape: [4] });
      const layer = gb.model({ inputs: x, outputs: net.apply({ x }).output });
      results[`${batch} ${axis}`] = await trainedWith([layer as gb.Layer], group);
    }
    return results;
  },

  "layers that need the whole batch": ({ group }) => trainedWithEach(wholeMixers, group),

  async "contrastive losses and metrics"({ group }) {
    const model = gb.sequential([layers.dense({ units: 4 })]);
    model.compile({ optimizer: sgd(), loss: hardestNegative, metrics: [infoNce] });
    // With three ranks, rank 1 has two rows of both batches.
    const x = gb.randn([11, 3]), y = gb.randn([11, 4]), options = { sampleWeight: gb.rand([11]), batchSize: 6, group };
    return {
      ...await fitted(model, model.fit(x, y, { ...options, epochs: 2, ...quiet })),
      infoNce: await trainedWith([layers.batchNorm()], group, infoNce),
    };
  },

  async "a rank whose rows stay the same while the others' change"({ group, size }) {
    const mix = layers.lambda((x) => x.cumsum(0).div(x.shape[0] ** 2 - 1));
    const model = gb.sequential([layers.dense({ units: 2 }), mix]).compile({ optimizer: sgd(), loss: infoNce });
    const steps = [16, 18, 17].map((rows) => {
      const sizes = Array.from({ length: size }, (_, rank) => rank === 0 ? rows : 2);
      const whole = gb.randn([rows + 2 * size - 2, 2]), x = group ? gb.split(whole, sizes)[group.rank] : whole;
      return { x, y: x.sin() };
    });
    return await fitted(model, model.fit(steps, { group, ...quiet }));
  },

  async "padding, probabilities and symbolic ops across the samples"({ group }) {
    const ids = gb.input({ shape: [5], dtype: "i32" });
    const words = layers.embedding({ inputDim: 12, outputDim: 4, maskZero: true }).apply(ids);
    const pooled = layers.lambda((x) => x.flip(0).mean(1)).apply(words);
    const scores = layers.dense({ units: 3 }).apply(pooled.matmul(pooled.transpose()).softmax().matmul(pooled));
    // So sharp that only the logits give the loss of a mistake.
    const outputs = scores.mul(2000).softmax().flip(0);
    const model = gb.model({ inputs: ids, outputs });
    model.compile({ optimizer: gb.sgd({ lr: 1e-6 }), loss: "sparseCategoricalCrossentropy", metrics: ["accuracy"] });
    const x = padded([5, 1, 2, 3, 4, 5, 3], 5), y = gb.randInt(0, 3, [7]), options = { batchSize: 4, group };
    const predicted = flat(await model.predict(x, options));
    return { predicted, ...await fitted(model, model.fit(x, y, { ...options, ...quiet })) };
  },

  async "a lazy optimizer, and recurrent dropout"({ group }) {
    const model = gb.sequential([
      layers.embedding({ inputDim: 30, outputDim: 3 }),
      layers.gru({ units: 3, dropout: 0.2, recurrentDropout: 0.2 }),
      layers.dense({ units: 1 }),
    ]).compile({ optimizer: gb.sgd({ lr: 0.05, momentum: 0.9, weightDecay: 0.1, lazy: true }), loss: "mse" });
    const x = gb.randInt(0, 30, [12, 2]), y = gb.randn([12]);
    return await fitted(model, model.fit(x, y, { batchSize: 3, group, ...quiet }));
  },

  async "the steps that f16 skips"({ group }) {
    const model = gb.sequential([layers.dense({ units: 1, kernelInitializer: "zeros" })]);
    model.compile({ optimizer: gb.sgd({ lr: 1 / 64 }), loss: "mae", dtype: "f16" });
    // The kernel's gradient is 8, which overflows until the scale has halved thrice. A rank's part would do so less.
    const x = gb.full([20, 1], 8), y = gb.full([20], 100);
    return await fitted(model, model.fit(x, y, { batchSize: 4, group, ...quiet }));
  },

  "hand-written steps, eager and jitted"({ group, size }) {
    const w = gb.param(gb.randn([3, 2])), statistics = { runningMean: gb.zeros([2]), runningVar: gb.ones([2]) };
    const x = gb.randn([2 * size, 3]), optimizer = sgd(), rank = group?.rank ?? 0;
    if (rank > 0) w.assign(gb.zeros([3, 2]));
    const own = group ? x.slice([2 * rank], [2 * rank + 2]) : x;
    const block = gb.recompute((x) => gb.batchNorm(gb.dropout(x, 0.3).matmul(w), { ...statistics, training: true }));
    const step = (x: gb.Tensor) =>
      optimizer.minimize(() => gb.mse(block(x).tanh(), x.slice([0, 0], [null, 2])), { group });
    const jitted = gb.jit(step), losses = [step, jitted, jitted, step].map((each) => each(own).item());
    return { losses, ...numbersOf({ w, ...statistics }) };
  },

  "a penalty on the slope through a batch norm"({ group, size }) {
    const w = gb.param(gb.randn([2, 2])), whole = gb.randn([3 * size, 2]), rank = group?.rank ?? 0;
    const x = group ? whole.slice([3 * rank], [3 * rank + 3]) : whole;
    const slope = gb.grad((x) => gb.batchNorm(x.matmul(w)).tanh().square().sum());
    gb.sgd({ lr: 10 }).minimize(() => slope(x).square().mean(), { group });
    return numbersOf({ w });
  },

  "a lazy step, and a slope that is taken of each rank's own samples"({ group, size }) {
    const table = gb.param(gb.randn([6, 2])), rank = group?.rank ?? 0;
    const optimizer = gb.sgd({ params: [table], lr: 0.1, momentum: 0.9, weightDecay: 0.1, lazy: true });
    const step = (ids: gb.Tensor, x: gb.Tensor) =>
      optimizer.minimize(() => {
        const own = x.detach();
        own.requiresGrad = true;
        const slopes = gb.backward(table.take(ids).mul(own).tanh().sum());
        return (slopes.get(own) as gb.Tensor).square().mean();
      }, { group });
    for (const each of [step, gb.jit(step), step]) {
      const whole = [gb.randInt(-6, 6, [size]), gb.randn([size, 2])];
      const [ids, x] = whole.map((column) => group ? column.slice([rank], [rank + 1]) : column);
      each(ids, x);
    }
    return numbersOf({ table });
  },

  async "a run that rank 0 alone resumes, in the middle of an epoch"({ group, folder }) {
    const make = () =>
      gb.sequential([layers.dropout({ rate: 0.2, inputShape: [3] }), layers.dense({ units: 2 })])
        .compile({ optimizer: sgd(), loss: "mse", accumulate: 2, ema: 0.5 });
    const x = gb.randn([12, 3]), y = gb.randn([12, 2]), first = make(), path = join(folder, "resumed.safetensors");
    const options = { epochs: 3, batchSize: 3, validationSplit: 0.25, ...quiet }, isLeader = !group?.rank;
    if (!group) return numbersOf((await first.fit(x, y, options), first.weights()));
    const saving: gb.Callback = {
      onBatchEnd: (batch, _logs, { model }) =>
        isLeader && batch === 0 && model.completedEpochs === 1 && model.save(path),
    };
    await first.fit(x, y, { ...options, callbacks: [saving], group });
    const model = isLeader ? await gb.loadModel(path) : make();
    await model.fit(x, y, { ...options, initialEpoch: model.completedEpochs, group });
    return numbersOf(model.weights());
  },

  async "a folder of images, and calls that overlap"({ group, folder }) {
    const root = join(folder, `images ${group?.rank}`);
    for (let i = 0; i < 7; i++) {
      mkdirSync(join(root, `${i % 2}`), { recursive: true });
      writeFileSync(join(root, `${i % 2}`, `${i}.png`), Uint8Array.of(i));
    }
    const decode = (data: Uint8Array) => ({ data, width: 1, height: 1 });
    const { training } = gb.imageFolder(root, { decode, size: 1, channels: 1, batchSize: 2, group });
    const model = gb.sequential([layers.flatten(), layers.dense({ units: 2 })]);
    model.compile({ optimizer: sgd(), loss: "sparseCategoricalCrossentropy" });
    const results = await fitted(model, model.fit(training, { epochs: 2, group, ...quiet }));
    const both = [0, 1].map(() => model.predict(gb.randn([9, 1, 1, 1]), { batchSize: 3, group }));
    return { ...results, predicted: (await Promise.all(both)).flatMap(flat) };
  },

  async "fine-tuning, with and without dropout"({ group, folder }) {
    const { conversations, loadBase } = await import("../llm/lora/tuned.ts"), results: Numbers = {};
    for (const dropout of [0, 0.2]) {
      const path = join(folder, `llama ${dropout} ${group?.rank}`);
      mkdirSync(path);
      using llm = await loadBase(path, "llama", { device: gb.defaultDevice() });
      const parameters = llm.addLora({ rank: 2, dropout, targets: ["1.mlp.down_proj"] });
      // With dropout the ranks take whole rows, so a batch must fill several.
      const given = dropout ? Array(4).fill(conversations).flat() : conversations.slice(0, 5);
      const options = { epochs: 2, lr: 1e-2, batchSize: dropout ? given.length : 4, group, ...quiet };
      const { loss } = await llm.fineTune(given, options);
      results[`dropout ${dropout}`] = [...loss, ...Object.values(parameters).flatMap(flat)];
    }
    return results;
  },
};

export async function runScenarios(names: readonly string[], setting: Setting): Promise<Record<string, Numbers>> {
  const results: Record<string, Numbers> = {};
  for (const name of names) {
    gb.seed(7);
    results[name] = await scenarios[name](setting);
  }
  return results;
}
