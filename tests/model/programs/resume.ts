// Resumes each random run from the file "interrupted" in its folder, and prints how they end.

import { join } from "node:path";
import process from "node:process";
import * as gb from "gabbro";
import { outcome, randomRun } from "../random_run.ts";

const [root, ...seeds] = process.argv.slice(2), outcomes = [];
for (const seed of seeds) {
  const folder = join(root, seed), { fit } = randomRun(Number(seed), folder);
  gb.seed(999);
  using model = await gb.loadModel(join(folder, "interrupted"), { device: "cpu" });
  await fit(model, { initialEpoch: model.completedEpochs });
  outcomes.push(await outcome(model, folder));
}
console.log(JSON.stringify(outcomes));
