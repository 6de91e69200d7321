// The layers and functions of a user, as the models in tests/fixtures/models were saved with them. Only add to it.

import * as gb from "gabbro";

/** Inner layers in a list and a record, a weight, and a parameter made without addWeight. */
class Block extends gb.Layer {
  constructor(options) {
    super("Block", options);
    this.stack = Array.from({ length: options.depth }, () => gb.layers.dense({ units: 3, activation: "tanh" }));
    this.parts = { norm: gb.layers.layerNorm() };
    this.shift = gb.param([0.1, 0.2, 0.3]);
  }

  build(shape) {
    this.gain = this.addWeight("gain", shape.slice(-1), { initializer: "ones" });
  }

  forward(x) {
    const deep = this.stack.reduce((y, layer) => layer.apply(y), x);
    return this.parts.norm.apply(x.add(deep.mul(this.gain))).add(this.shift);
  }
}

/** State of two dtypes, which training assigns. */
class Centering extends gb.Layer {
  constructor(options = {}) {
    super("Centering", options);
  }

  build(shape) {
    this.mean = this.addWeight("mean", shape.slice(-1), { initializer: "zeros", trainable: false });
    this.calls = this.addWeight("calls", [], { initializer: "zeros", trainable: false, dtype: "i32" });
  }

  forward(x, { training }) {
    const centred = x.sub(this.mean);
    if (training) {
      this.mean.assign(this.mean.mul(0.5).add(x.mean(0).mul(0.5)));
      this.calls.assign(this.calls.add(1));
    }
    return centred;
  }
}

/** A layer, a function and bytes among its options, and two outputs. */
class Fork extends gb.Layer {
  constructor(options) {
    super("Fork", options);
    this.branch = options.layer;
    this.squash = options.squash;
    this.scale = options.bytes[1] / 4;
  }

  forward(x) {
    return [this.branch.apply(x), this.squash(x).mul(this.scale)];
  }
}

const softsign = (x) => x.div(x.abs().add(1));
const logCosh = (output, target) => output.sub(target).exp().add(target.sub(output).exp()).div(2).log().mean(-1);
const worst = (output, target) => output.sub(target).abs().max(-1);

export const custom = { Block, Centering, Fork, softsign, logCosh, worst };
