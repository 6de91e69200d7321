// Prints where "auto" puts a model and a tensor, a sum computed there, and the Vulkan devices.

import * as gb from "gabbro";

try {
  const model = gb.sequential([gb.layers.dense({ units: 1, inputShape: [1] })]);
  model.compile({ optimizer: "sgd", loss: "mse" });
  const x = gb.tensor([2, 3], { device: "auto" });
  const gpus = x.device === "cpu" ? [] : gb.devices().slice(1);
  console.log(JSON.stringify({ places: [model.device, x.device], sum: x.sum().item(), gpus }));
} catch (error) {
  console.log(JSON.stringify({ error: `${error.code}: ${error.message}` }));
}
