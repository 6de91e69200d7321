// A user's program: learns XOR, saves the model, loads it again and prints the four answers.
import * as gb from "gabbro";

gb.seed(1);
const x = [[0, 0], [0, 1], [1, 0], [1, 1]];
const model = gb.sequential([
  gb.layers.dense({ units: 16, activation: "tanh", inputShape: [2] }),
  gb.layers.dense({ units: 2, activation: "softmax" }),
]);
model.compile({ optimizer: gb.adam({ lr: 0.05 }), loss: "sparseCategoricalCrossentropy", device: "cpu" });
await model.fit(x, [0, 1, 1, 0], { epochs: 100, batchSize: 4, verbose: false });
await model.save("xor.safetensors");

const again = await gb.loadModel("xor.safetensors", { device: "cpu" });
using answers: gb.Tensor = gb.argMax(await again.predict(x), 1);
console.log(answers.data("f32").join(" "));
