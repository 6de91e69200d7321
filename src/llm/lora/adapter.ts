// LoRA: a projection's result gains `x A^T B^T * scale`, where A and B are thin, and its own weights stay as they are.

import { dropout, linear, param, rand, scope, type Tensor, zeros } from "../../../mod.ts";
import { persistent } from "../../ops/create.ts";
import { checkInteger, checkList, checkNumber, checkOptions, invalidArgument, shown } from "../../tensor/arguments.ts";
import { modes } from "../../tensor/modes.ts";
import type { Decoder } from "../decoder/decoder.ts";
import type { Projection } from "../decoder/projection.ts";

/** Options of `Llm.addLora`. */
export interface LoraOptions {
  /** The inner size of each pair of matrices: 8 unless given. */
  rank?: number;
  /** What the adapter adds is scaled by `alpha / rank`. It is the rank unless given. */
  alpha?: number;
  /** The share of the adapter's inputs that are dropped in training: 0 unless given. */
  dropout?: number;
  /**
   * The projections to adapt, by the ends of their names in transformers, such as `["q_proj", "v_proj"]`. Unless given,
   * all but `lm_head`. The experts of a mixture cannot be adapted.
   */
  targets?: readonly string[];
}

/** What is added to one projection. */
export interface Pair {
  readonly projection: Projection;
  /** f32 `[rank, inputs]` and `[outputs, rank]`. */
  readonly a: Tensor;
  readonly b: Tensor;
  readonly alpha: number;
}

export interface Adapter {
  readonly pairs: readonly Pair[];
  readonly dropout: number;
  /** rsLoRA divides by the rank's square root. */
  readonly isRankStabilized: boolean;
}

export const mostRank = 4096;

export const rankOf = ({ a }: Pair): number => a.shape[0];

export const lastPart = (name: string): string => name.slice(name.lastIndexOf(".") + 1);

/** By the names that they have in PEFT's file. */
export function parametersOf(
  { pairs }: Adapter,
  moduleOf = ({ name }: Projection): string => name,
): Record<string, Tensor> {
  return Object.fromEntries(pairs.flatMap(({ projection, a, b }) => [
    [`base_model.model.${moduleOf(projection)}.lora_A.weight`, a],
    [`base_model.model.${moduleOf(projection)}.lora_B.weight`, b],
  ]));
}

export function attach(adapter: Adapter): void {
  for (const pair of adapter.pairs) {
    const scale = pair.alpha / rankOf(pair) ** (adapter.isRankStabilized ? 0.5 : 1);
    pair.projection.adapter = (x) => {
      const kept = modes.training && adapter.dropout > 0 ? dropout(x, adapter.dropout) : x;
      return linear(linear(kept, pair.a).mul(scale), pair.b);
    };
  }
}

/** As in PEFT, B starts at zero, so a new adapter changes nothing. */
export function newAdapter(op: string, decoder: Decoder, options: LoraOptions): Adapter {
  const { rank = 8, alpha = rank, dropout = 0, targets } = checkOptions(op, options, [
    "rank",
    "alpha",
    "dropout",
    "targets",
  ]);
  checkInteger(op, "rank", rank, 1, mostRank);
  if (checkNumber(op, "alpha", alpha) <= 0) throw invalidArgument(op, `alpha must be above 0, not ${alpha}`);
  if (checkNumber(op, "dropout", dropout, 0, 1) === 1) throw invalidArgument(op, "dropout must be below 1");
  const where = { dtype: "f32", device: decoder.device } as const;
  const parameter = (make: () => Tensor): Tensor => persistent(() => scope(() => param(make())));
  const pairs = targeted(op, [...decoder.projections.values()], targets).map((projection): Pair => {
    const { inputs, outputs } = projection, bound = inputs ** -0.5;
    const a = parameter(() => rand([rank, inputs], where).mul(2 * bound).sub(bound));
    return { projection, a, b: parameter(() => zeros([outputs, rank], where)), alpha };
  });
  return { pairs, dropout, isRankStabilized: false };
}

function targeted(op: string, all: readonly Projection[], targets: readonly string[] | undefined): Projection[] {
  if (targets === undefined) return all.filter(({ name }) => name !== "lm_head");
  const isTarget = ({ name }: Projection, target: string): boolean => `.${name}`.endsWith(`.${target}`);
  const kinds = `its projections are ${[...new Set(all.map(({ name }) => lastPart(name)))].join(", ")}`;
  if (checkList(op, "targets", targets).length === 0) throw invalidArgument(op, `targets is empty; ${kinds}`);
  for (const target of targets) {
    if (typeof target === "string" && all.some((each) => isTarget(each, target))) continue;
    throw invalidArgument(op, `the model has no target ${shown(target)}; ${kinds}`);
  }
  return all.filter((each) => targets.some((target) => isTarget(each, target)));
}
