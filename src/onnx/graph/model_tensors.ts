// The tensors that a model holds on its device: those of its file, and the small constants that its nodes have needed.

import { relocate } from "../../ops/convert.ts";
import { persistent } from "../../ops/create.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Known } from "./value.ts";

export class ModelTensors {
  readonly all: Set<Tensor> = new Set();
  /** The running means and variances that each belong to one batch norm alone. */
  readonly statistics: Set<Tensor> = new Set();
  readonly #uploaded = new Map<Known, Tensor>();

  constructor(public device: string) {}

  upload(constant: Known): Tensor {
    const x = this.#uploaded.get(constant) ?? persistent(() => constant.upload(this.device));
    this.#uploaded.set(constant, x);
    this.all.add(x);
    return x;
  }

  moveTo(device: string): void {
    for (const x of this.all) persistent(() => relocate(x, device));
    this.device = device;
  }

  dispose(): void {
    for (const x of this.all) x.dispose();
  }
}
