import { test } from "node:test";
import * as gb from "gabbro";
import { assertClose } from "../support/close.ts";
import { valueAndGradients } from "../support/each_device.ts";

for (const kind of ["lstm", "gru", "simpleRnn"]) {
  test(`dropout in ${kind} is, for one sequence, the same rows of its kernels zeroed at every step`, () => {
    const options = { units: 6, returnSequences: true }, x = gb.randn([1, 5, 8]);
    const dropping = gb.layers[kind]({ ...options, dropout: 0.5, recurrentDropout: 0.4 });
    const plain = gb.layers[kind](options), predicted = dropping.apply(x);
    plain.apply(x);
    plain.loadWeights(dropping.weights());
    assertClose(predicted, plain.apply(x));

    gb.seed(3);
    const scales = [gb.dropout(gb.ones([8, 1]), 0.5), gb.dropout(gb.ones([6, 1]), 0.4)];
    const kernelsOf = (layer) => Object.values(layer.weights()).slice(0, 2);
    kernelsOf(plain).forEach((kernel, i) => kernel.assign(kernel.mul(scales[i])));
    const [y, ...gradients] = valueAndGradients(() => plain.apply(x), ...kernelsOf(plain));
    gb.seed(3);
    const found = valueAndGradients(() => dropping.apply(x, { training: true }), ...kernelsOf(dropping));
    [y, ...gradients.map((each, i) => each.mul(scales[i]))].forEach((each, i) => assertClose(found[i], each, 1e-5));
  });
}
