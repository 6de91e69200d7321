// Trains for ever, but the last rank goes in the third epoch, in the way that it is told to.

import process from "node:process";
import * as gb from "gabbro";
import { join } from "gabbro/distributed";

const [path, way] = process.argv.slice(2), group = await join();
const ways: Record<string, () => void> = {
  throws() {
    throw new Error("it has had enough");
  },
  "is killed": () => process.kill(process.pid, "SIGKILL"),
  "exits with 0": () => process.exit(0),
};
const going: gb.Callback = { onEpochEnd: (epoch) => epoch === 2 && group.rank === group.size - 1 && ways[way]() };
const model = gb.sequential([gb.layers.dense({ units: 1 })]).compile({ loss: "mse" });
const callbacks = [gb.callbacks.checkpoint({ path }), going];
await model.fit(gb.randn([8, 2]), gb.randn([8]), { epochs: 1e9, callbacks, verbose: false, group });
