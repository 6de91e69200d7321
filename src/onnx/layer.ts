import { Layer, type LayerContext } from "../nn/layer.ts";
import { to } from "../ops/convert.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { OnnxModel } from "./model.ts";
import type { Network } from "./network.ts";

/** An imported graph within a Gabbro model, which lists, moves and saves the file's tensors that are on the device. */
export class OnnxLayer extends Layer<Tensor[], Tensor[]> {
  readonly #model: OnnxModel;

  constructor(model: OnnxModel, { skeleton, weights, parameters, constants }: Network, options: object) {
    super("onnx", { ...options, skeleton });
    this.#model = model;
    for (const [name, weight] of weights) {
      // One that is frozen now is still a parameter, which `trainable = true` must reach.
      const isFrozen = parameters.has(weight) && !weight.requiresGrad;
      if (isFrozen) weight.requiresGrad = true;
      this.adoptWeight(name, weight);
      if (isFrozen) weight.requiresGrad = false;
    }
    constants.forEach((constant, i) => this.adoptWeight(`constant#${i}`, constant));
  }

  protected forward(inputs: Tensor[], { training }: LayerContext): Tensor[] {
    const model = this.#model, named = Object.fromEntries(model.inputs.map(({ name }, i) => [name, inputs[i]]));
    const outputs = model.apply(named, { training });
    return model.outputs.map(({ name }) => to(outputs[name], inputs[0].device));
  }

  override dispose(): void {
    super.dispose();
    this.#model.dispose();
  }
}
