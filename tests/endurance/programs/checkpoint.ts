// Saves a model over and over, with all its weights equal to the number of the save. Argument: the file.

import process from "node:process";
import * as gb from "gabbro";

const model = gb.sequential([gb.layers.dense({ units: 1024, inputShape: [1024] })]);
for (let number = 1; number <= 500; number++) {
  for (const weight of Object.values(model.weights())) {
    gb.scope(() => void weight.assign(gb.full(weight.shape, number)));
  }
  await model.save(process.argv[2], { metadata: { number: String(number) } });
  console.log(number);
}
