// Products with a model's matrices.

import { linear, Quantized, split, type Tensor } from "../../../mod.ts";
import { quantizedLinear } from "../../ops/linear.ts";
import { modes } from "../../tensor/modes.ts";
import type { StoredWeight } from "../checkpoint/stored.ts";
import type { DecoderConfig } from "./config.ts";
import type { Weight, WeightPlan } from "./weights.ts";

/** One of transformers' linear layers. */
export interface Projection {
  /** Such as `"model.layers.0.self_attn.q_proj"`. */
  readonly name: string;
  readonly inputs: number;
  readonly outputs: number;
  /** What it gives is added to the result. Both sides are f32, in transformers' order whatever the file's. */
  adapter?: (x: Tensor) => Tensor;
}

/** Projections whose matrices are stored as one. */
interface Product {
  readonly members: readonly Projection[];
  readonly matrix: Weight;
  readonly bias?: Weight<Tensor>;
}

/**
 * Projections of one input. A token on a GPU costs by the kernel, so neighbours of one type are joined into one
 * product.
 */
export class Projections {
  readonly members: readonly Projection[];
  readonly #config: DecoderConfig;
  readonly #products: readonly Product[];

  /** `outputs` are by name. With `tied`, that is the matrix. */
  constructor(plan: WeightPlan, config: DecoderConfig, inputs: number, outputs: Record<string, number>, tied?: Weight) {
    this.#config = config;
    this.members = Object.entries(outputs).map(([name, outputs]) => ({ name, inputs, outputs }));
    const matrixOf = ({ name, outputs }: Projection): StoredWeight => plan.stored(`${name}.weight`, [outputs, inputs]);
    const hasBias = ({ name }: Projection): boolean => config.biases.some((kind) => `.${name}`.endsWith(`.${kind}`));
    const runs = runsOf(this.members, (each) => tied ? "" : `${plan.typeOf(matrixOf(each))} ${hasBias(each)}`);
    this.#products = runs.map((members) => {
      const rows = members.reduce((total, { outputs }) => total + outputs, 0);
      const matrix = tied ?? plan.matrix(members.map(matrixOf), [rows, inputs]);
      if (!hasBias(members[0])) return { members, matrix };
      const biases = members.map(({ name, outputs }) => plan.stored(`${name}.bias`, [outputs]));
      return { members, matrix, bias: plan.floats(biases, [rows]) };
    });
  }

  /** Each member's result, in f32. */
  apply(x: Tensor): Tensor[] {
    return this.#products.flatMap(({ members, matrix, bias }) => {
      const rows = members[0].name === "lm_head" ? x : narrowedFor(matrix, x), { value } = matrix;
      const product = value instanceof Quantized
        ? quantizedLinear(rows, value, "f32")
        : linear(rows, value).cast("f32");
      const joined = bias ? product.add(bias.value) : product;
      const results = members.length > 1 ? split(joined, members.map(({ outputs }) => outputs), -1) : [joined];
      return members.map(({ name, adapter }, i) => {
        return adapter ? results[i].add(this.#asStored(name, adapter(x.cast("f32")))) : results[i];
      });
    });
  }

  #asStored(name: string, y: Tensor): Tensor {
    const { isInterleaved, headWidth } = this.#config;
    if (!isInterleaved || !/\.[qk]_proj$/.test(name)) return y;
    return y.reshape([-1, 2, headWidth / 2]).transpose([0, 2, 1]).reshape(y.shape);
  }
}

/** Up to this many rows, a product costs what reading its matrix does. */
const fewRows = 16;

/**
 * A GPU's matrix units take many rows only in the weights' own 16 bits. The result is then rounded too, which is too
 * coarse for logits. Under a tape, f16 would lose small gradients.
 */
export function narrowedFor({ type }: Weight, x: Tensor): Tensor {
  const isQuicker = x.device !== "cpu" && x.size / x.shape[x.shape.length - 1] > fewRows;
  return isQuicker && (type === "bf16" || (type === "f16" && !modes.taping)) ? x.cast(type) : x;
}

/** Cuts a list wherever the key changes. */
export function runsOf<Item>(items: readonly Item[], keyOf: (item: Item) => string): Item[][] {
  const keys = items.map(keyOf), starts = [...keys.keys()].filter((i) => keys[i] !== keys[i - 1]);
  return starts.map((start, i) => items.slice(start, starts[i + 1]));
}
