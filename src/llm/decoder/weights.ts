// The weights that a decoder will have: checked against its checkpoint, and sized, before any is read.

import type { FloatDtype, Quantized, QuantizedFormat, Shape, Tensor } from "../../../mod.ts";
import { blockSizes } from "../../native/table.generated.ts";
import { shown } from "../../tensor/arguments.ts";
import { sameShape } from "../../tensor/layout.ts";
import type { Checkpoint } from "../checkpoint/checkpoint.ts";
import { invalidCheckpoint, type StoredWeight, type WeightType } from "../checkpoint/stored.ts";

/** The rows of one or more stored weights, end to end. It has its `value` once it has been read. */
export class Weight<Value extends Tensor | Quantized = Tensor | Quantized> {
  value!: Value;

  /** `offset` is added to each element. */
  constructor(
    readonly sources: readonly StoredWeight[],
    readonly shape: Shape,
    readonly type: WeightType,
    readonly offset = 0,
  ) {}
}

/** What the matrices become. They stay as they are stored unless this says otherwise. */
export interface Precision {
  readonly dtype?: FloatDtype;
  readonly quantize?: QuantizedFormat;
}

/** For rows that are no whole number of large blocks: a format of small ones that is at least as precise. */
const withSmallBlocks: Partial<Record<QuantizedFormat, QuantizedFormat>> = {
  q2_k: "q4_0",
  q3_k: "q4_0",
  iq4_xs: "iq4_nl",
  q4_k: "q5_0",
  q5_k: "q5_1",
  q6_k: "q8_0",
};

export class WeightPlan {
  readonly weights: Weight[] = [];
  readonly #unused: Set<string>;

  constructor(private readonly checkpoint: Checkpoint, private readonly precision: Precision) {
    this.#unused = new Set(checkpoint.weights.keys());
  }

  has(name: string): boolean {
    return this.checkpoint.weights.has(name);
  }

  /** Refuses a weight that is missing or has another shape. */
  stored(name: string, shape: Shape): StoredWeight {
    const { path, weights, storedName } = this.checkpoint, found = weights.get(name);
    if (!found) throw invalidCheckpoint(path, `lacks the weight "${storedName(name)}"`);
    if (!sameShape(found.shape, shape)) {
      const problem = `has the weight "${found.name}" of shape ${shown(found.shape)}`;
      throw invalidCheckpoint(path, `${problem}, but its settings call for ${shown(shape)}`);
    }
    this.#unused.delete(name);
    return found;
  }

  /** The type that a stored matrix will have. */
  typeOf({ shape, type }: StoredWeight): WeightType {
    const { dtype, quantize } = this.precision, formats = [quantize, quantize && withSmallBlocks[quantize]];
    return formats.find((each) => each && shape[shape.length - 1] % blockSizes[each].weights === 0) ?? dtype ?? type;
  }

  /** Sources whose types differ meet in f32, which holds them all. */
  matrix(sources: readonly StoredWeight[], shape: Shape): Weight {
    const type = this.typeOf(sources[0]), agree = sources.every((each) => this.typeOf(each) === type);
    return this.#add(new Weight(sources, shape, agree ? type : "f32"));
  }

  /** For norms, biases and routers, which are small and sensitive. */
  floats(sources: readonly StoredWeight[], shape: Shape, offset?: number): Weight<Tensor> {
    return this.#add(new Weight<Tensor>(sources, shape, "f32", offset));
  }

  /** A weight that nothing reads means that the model is not the one that its settings describe. */
  refuseUnused(): void {
    const { path, weights } = this.checkpoint, [first, ...rest] = this.#unused;
    if (first === undefined) return;
    const names = `"${weights.get(first)?.name}"${rest.length > 0 ? ` and ${rest.length} more` : ""}`;
    throw invalidCheckpoint(path, `has weights that its architecture and settings have no use for: ${names}`);
  }

  #add<Added extends Weight>(weight: Added): Added {
    this.weights.push(weight);
    return weight;
  }
}
