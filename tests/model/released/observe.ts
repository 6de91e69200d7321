import * as gb from "gabbro";

const numbers = (x) => Array.from(x.data("f32"), (value: number) => Number(value.toPrecision(9)));
const each = (tensors, read) => Object.fromEntries(Object.entries(tensors).map(([name, x]) => [name, read(x)]));

/** What a model is and predicts, and, given targets, where one more step takes it. */
export async function observe(model, x, y) {
  const weights = model.weights();
  const found = {
    completedEpochs: model.completedEpochs,
    weights: each(weights, ({ dtype, shape, requiresGrad }) => ({ dtype, shape, requiresGrad })),
    predictions: [await model.predict(x)].flat().map(numbers),
  };
  if (!y) return found;
  const logs = await model.evaluate(x, y);
  gb.seed(2);
  const history = await model.fit(x, y, { shuffle: false, verbose: false });
  const { lr: _, ...slots } = model.optimizer.state(weights);
  const stepped = each({ ...weights, ...slots }, numbers);
  return { ...found, logs, history: { ...history }, stepped };
}
