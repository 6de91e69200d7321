// A decoder-only transformer, as ordinary ops: it traces under `jit`, and gradients flow through it.

import { attention, type Device, recompute, scope, take, type Tensor } from "../../../mod.ts";
import type { LoadOptions } from "../../io/source.ts";
import { checkChoice } from "../../tensor/arguments.ts";
import { resolveModelDevice } from "../../tensor/device.ts";
import { floatDtypes } from "../../tensor/dtype.ts";
import { withMode } from "../../tensor/modes.ts";
import { quantizedFormats } from "../../tensor/quantized.ts";
import type { Checkpoint } from "../checkpoint/checkpoint.ts";
import { op } from "../checkpoint/fields.ts";
import { type Attend, type Block, block, type Norm, norm } from "./block.ts";
import type { DecoderConfig } from "./config.ts";
import { type Projection, Projections } from "./projection.ts";
import { readWeights, totalBytes } from "./reading.ts";
import { rotation } from "./rotary.ts";
import { type Precision, type Weight, WeightPlan } from "./weights.ts";

/** Attention over the given steps alone. */
export const causalAttention: Attend = (_layer, q, k, v, settings) => attention(q, k, v, { causal: true, ...settings });

export interface HiddenOptions {
  /** i32 `[n]`: those of the whole sequences, which otherwise end at these steps. Only LongRoPE reads them. */
  readonly lengths?: Tensor;
  /** Keeps only each layer's input for the gradient, and runs the layer again. */
  readonly recomputes?: boolean;
}

/** Whatever the weights' types, all that passes between its parts is f32. */
export class Decoder {
  /** By transformers' names. Routers and experts are not among them. */
  readonly projections: ReadonlyMap<string, Projection>;
  /** What the weights take on the device. */
  readonly bytes: number;
  readonly #weights: readonly Weight[];
  readonly #embeddings: Weight;
  readonly #blocks: readonly Block[];
  readonly #norm: Norm;
  readonly #head: Projections;

  /** Adds its weights to the plan, and can run once they have been read. */
  constructor(readonly config: DecoderConfig, readonly device: string, plan: WeightPlan) {
    const { vocabulary, width, layers, isTied } = config, shape = [vocabulary, width];
    // Of two tied weights, a file may keep either.
    const names = ["model.embed_tokens.weight", "lm_head.weight"], kept = names.filter((name) => plan.has(name));
    const isShared = isTied && kept.length === 1;
    this.#embeddings = plan.matrix([plan.stored(isShared ? kept[0] : names[0], shape)], shape);
    this.#blocks = Array.from({ length: layers }, (_, layer) => block(plan, config, layer));
    this.#norm = norm(plan, config, "model.norm");
    this.#head = new Projections(plan, config, width, { lm_head: vocabulary }, isShared ? this.#embeddings : undefined);
    const projections = [...this.#blocks.flatMap(({ projections }) => projections), ...this.#head.members];
    this.projections = new Map(projections.map((each) => [each.name, each]));
    this.#weights = plan.weights;
    this.bytes = totalBytes(plan.weights);
  }

  /** The residual stream after the last layer, `[n, steps, width]`, from i32 `ids` and `positions` of `[n, steps]`. */
  hidden(ids: Tensor, positions: Tensor, attend: Attend = causalAttention, options: HiddenOptions = {}): Tensor {
    const { lengths, recomputes } = options;
    const { rotary, windowRotary, windows, isInterleaved = false, embeddingScale } = this.config;
    return inF32(() => {
      const rotate = rotation(rotary, isInterleaved, positions, lengths);
      const rotateInWindow = windowRotary ? rotation(windowRotary, isInterleaved, positions, lengths) : rotate;
      const embedded = take(this.#embeddings.value, ids).cast("f32");
      return this.#blocks.reduce((x, block, layer) => {
        const step = (x: Tensor): Tensor =>
          scope(() => block.apply(x, windows[layer] ? rotateInWindow : rotate, attend));
        return (recomputes ? recompute(step) : step)(x);
      }, embeddingScale ? embedded.mul(embeddingScale) : embedded);
    });
  }

  /** `[..., vocabulary]`, from any rows of what `hidden` gave. */
  logits(hidden: Tensor): Tensor {
    return inF32(() => {
      const [logits] = this.#head.apply(this.#norm(hidden)), cap = this.config.logitSoftcap;
      return cap ? logits.div(cap).tanh().mul(cap) : logits;
    });
  }

  dispose(): void {
    for (const { value } of this.#weights) value.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}

/** The program's default dtype would otherwise be that of quantised embeddings. */
function inF32(compute: () => Tensor): Tensor {
  return withMode("dtype", "f32", () => scope(compute));
}

export interface LoadDecoderOptions extends Precision, LoadOptions {
  /** The best there is, unless given or unless a default has been set. */
  readonly device?: Device;
}

/** Before it reads anything, it refuses weights that are missing, misshapen, unused or too large for the device. */
export async function loadDecoder(checkpoint: Checkpoint, options: LoadDecoderOptions = {}): Promise<Decoder> {
  const { dtype, quantize, signal, onProgress } = options, device = resolveModelDevice(op, options.device);
  if (dtype !== undefined) checkChoice(op, "dtype", dtype, floatDtypes);
  if (quantize !== undefined) checkChoice(op, "quantize", quantize, quantizedFormats);
  const plan = new WeightPlan(checkpoint, { dtype, quantize }), decoder = new Decoder(checkpoint.config, device, plan);
  plan.refuseUnused();
  await readWeights(checkpoint.path, plan.weights, device, { signal, onProgress });
  return decoder;
}
