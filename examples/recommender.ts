// A recommender whose table of users has a million rows. Its optimizer is lazy, so a step touches only the rows of its
// batch. The ratings are made up from hidden tastes, plus noise that no model can predict.
//
//   deno run -A examples/recommender.ts [--device D] [--users N] [--epochs N]

import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { main, printDevice, wholeNumber } from "./lib/cli.ts";

const items = 2000, ratingsPerUser = 20, tastes = 4, noise = 0.3, width = 8, batchSize = 8192;

function ratingsOf(userTastes: gb.Tensor, itemTastes: gb.Tensor, count: number): [x: gb.Tensor[], y: gb.Tensor] {
  return gb.jit((): [gb.Tensor[], gb.Tensor] => {
    const user = gb.randInt(0, userTastes.shape[0], [count]), item = gb.randInt(0, items, [count]);
    const liking = userTastes.take(user).mul(itemTastes.take(item)).sum(1).div(Math.sqrt(tastes));
    return [[user, item], liking.add(gb.randn([count]).mul(noise)).add(3)];
  })();
}

await main(async () => {
  const { values: flags } = parseArgs({
    options: {
      device: { type: "string", default: "auto" },
      users: { type: "string", default: "1000000" },
      epochs: { type: "string", default: "4" },
    },
  });
  gb.setDefaultDevice(flags.device);
  gb.seed(1);
  const users = wholeNumber("users", flags.users),
    hidden = [gb.randn([users, tastes]), gb.randn([items, tastes])] as const;
  const training = ratingsOf(...hidden, users * ratingsPerUser), test = ratingsOf(...hidden, 100_000);

  const inputs = [gb.input({ shape: [], name: "user" }), gb.input({ shape: [], name: "item" })];
  const embeddingsInitializer = (shape: gb.Shape) => gb.randn(shape).mul(0.05);
  const [user, item] = [users, items].map((inputDim, i) =>
    gb.layers.embedding({ inputDim, outputDim: width, embeddingsInitializer }).apply(inputs[i])
  );
  const model = gb.model({ inputs, outputs: user.mul(item).sum(1).add(gb.param(training[1].mean())) })
    .compile({ optimizer: gb.adam({ lr: 0.03, lazy: true }), loss: "mse", metrics: ["rmse"] });
  model.summary();
  printDevice(model.device);

  await model.fit(...training, {
    epochs: wholeNumber("epochs", flags.epochs),
    batchSize,
    callbacks: [gb.callbacks.cosineDecay()],
  });
  const { rmse } = await model.evaluate(...test, { batchSize });
  console.log(
    `Test RMSE: ${rmse.toFixed(3)}; the mean gets ${gb.std(test[1]).item().toFixed(3)}, and the noise is ${noise}`,
  );
});
