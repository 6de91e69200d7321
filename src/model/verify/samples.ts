// What a computation gives for fixed inputs and weights. Unlike its outline, this survives a rewrite of the code or of
// Gabbro's ops. The weights are made up, so a gain that is still zero hides nothing, and training changes no sample.
// It all runs on the CPU, whatever the model's device.

import { Replay } from "../../graph/replay.ts";
import { liveNodes, type TraceNode } from "../../graph/trace.ts";
import { persistent } from "../../ops/create.ts";
import { arange, rand, zeros } from "../../ops/mod.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { sizeOf } from "../../tensor/layout.ts";
import { withModes } from "../../tensor/modes.ts";
import { seed } from "../../tensor/random_state.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { isRefusalOfValues, onCpu, withFixedDraws } from "../rehearsal.ts";
import type { Computation, Source } from "./computation.ts";

/** For each result by its label: the mean size of its elements, then some of them. Null is not finite. */
export type Sample = Record<string, (number | null)[]>;

type InputKind = "signed" | "positive" | "ids" | "large" | "small" | "huge";

/** From uniform numbers to float inputs. Saved files depend on these, and on `madeUp`: change neither. */
const inputKinds: Record<InputKind, (uniform: Tensor) => Tensor> = {
  signed: (u) => u.sub(0.5).mul(6),
  positive: (u) => u,
  ids: (u) => u.round(),
  large: (u) => u.sub(0.5).mul(1000),
  small: (u) => u.sub(0.5).div(100),
  huge: (u) => u.sub(0.5).mul(1e9),
};

/** By the kind of input. A kind that the code refuses, as an embedding does fractions, is left out. */
export type Samples = Partial<Record<InputKind, Sample>>;

/** In multiplications. The usual work takes a tenth of a second, and a computation beyond the most is not sampled. */
const usualWork = 2e9, mostWork = 1e10;
const workOfElement = 100;

export function takeSamples(computation: Computation): Samples {
  const work = workOf(computation), count = work > mostWork ? 0 : Math.max(1, Math.floor(usualWork / work));
  const samples: Samples = {};
  using sampler = new Sampler(computation);
  for (const kind of Object.keys(inputKinds) as InputKind[]) {
    const sample = Object.keys(samples).length < count && sampler.take(kind);
    if (sample) samples[kind] = sample;
  }
  return samples;
}

/**
 * Whether the computation gives these samples, as far as rounding lets one tell. How far that is, is measured by
 * nudging the inputs and weights, so code that amplifies errors or has steps in it is not refused for that.
 */
export function givesSamples(computation: Computation, samples: Samples): boolean {
  using sampler = new Sampler(computation);
  const isNarrow = liveNodes(computation.graph).some(({ results }) => /^b?f16$/.test(results[0].dtype));
  return (Object.keys(inputKinds) as InputKind[]).every((kind) => {
    const saved = samples[kind];
    if (!saved) return true;
    const found = sampler.take(kind);
    const perturbed = [1, 2].map((round) => sampler.take(kind, { round, size: isNarrow ? 2 ** -9 : 2 ** -18 }));
    return found !== undefined &&
      agree(saved, found, perturbed.map((each) => each ?? found), isNarrow ? 2 ** -5 : 1e-5);
  });
}

function agree(saved: Sample, found: Sample, perturbed: readonly Sample[], rounding: number): boolean {
  const largest = (values: readonly (number | null)[]) =>
    values.reduce<number>((a, b) => Math.max(a, Math.abs(b ?? 0)), 0);
  const labels = [...new Set([...Object.keys(saved), ...Object.keys(found)])];
  // A gradient that cancels, as that of a bias before a norm, is left with the rounding errors of the others.
  const largestGradient = largest(labels.filter(isGradient).flatMap((label) => saved[label] ?? []));
  return labels.every((label) => {
    const count = (saved[label] ?? found[label]).length;
    if (!isGradient(label) && !(label in saved && label in found)) return false;
    const valuesOf = (sample: Sample) => sample[label] ?? Array<number>(count).fill(0);
    const gaps = (a: Sample, b: Sample) =>
      valuesOf(a).map((value, i) => value === null || valuesOf(b)[i] === null ? 0 : value - (valuesOf(b)[i] as number));
    const size = Math.max(1, isGradient(label) ? largestGradient : largest(valuesOf(saved)));
    return largest(gaps(saved, found)) <=
      rounding * size + 16 * largest(perturbed.flatMap((each) => gaps(each, found)));
  });
}

const isGradient = (label: string) => label.startsWith("gradient ");

/** Changes each float by up to half this share of itself, differently in each round. */
interface Perturbation {
  readonly round: number;
  readonly size: number;
}

class Sampler {
  readonly #computation: Computation;
  readonly #replay: Replay;

  constructor(computation: Computation) {
    this.#computation = computation;
    this.#replay = new Replay("save", onCpu(computation.graph), { fuse: true });
  }

  take(kind: InputKind, perturbation?: Perturbation): Sample | undefined {
    const { sources, labels } = this.#computation;
    const run = () => {
      const inputs = sources.map((source) => withFixedDraws(() => madeUp(source, kind, perturbation)));
      const results = withFixedDraws(() => this.#replay.run(inputs));
      return Object.fromEntries(
        labels.map((label, i) => [label, picked(results[i], /^output|input \d/.test(label) ? 16 : 2)]),
      );
    };
    try {
      return persistent(() => withModes({ device: "cpu", dtype: "f32" }, run));
    } catch (error) {
      if (isRefusalOfValues(error)) return undefined;
      throw error;
    }
  }

  [Symbol.dispose](): void {
    this.#replay.dispose();
  }
}

function madeUp(source: Source, kind: InputKind, perturbation: Perturbation | undefined): Tensor {
  const { shape, dtype } = source.tensor;
  if (source.role === "constant") return source.tensor.to("cpu");
  if (source.role === "weight" && !isFloat(dtype)) return zeros(shape, { dtype });
  // As a mask, it leaves the first row whole and pads the others more and more.
  if (dtype === "bool" && shape.length === 2) return arange(shape[1]).add(arange(shape[0]).unsqueeze(1)).less(shape[1]);
  // By name, so that the order in which the code reads its weights does not matter.
  const name = source.role === "input" ? `${source.position}` : source.name;
  const key = Array.from(name).reduce((hash, letter) => Math.imul(hash, 31) + letter.charCodeAt(0) | 0, 1);
  seed(key);
  const uniform = rand(shape);
  if (source.role === "input" && (kind === "ids" || !isFloat(dtype))) return inputKinds.ids(uniform).cast(dtype);
  const values = source.role === "input" ? inputKinds[kind](uniform) : weightLike(uniform);
  if (!perturbation) return values.cast(dtype);
  seed(key + perturbation.round * 2 ** 32);
  return values.mul(rand(shape).sub(0.5).mul(perturbation.size).add(1)).cast(dtype);
}

/** A kernel keeps the size of its input. A vector is positive, since it may be a variance. */
function weightLike(uniform: Tensor): Tensor {
  const { shape } = uniform;
  return shape.length < 2 ? uniform.add(0.5) : uniform.sub(0.5).mul(Math.sqrt(12 / sizeOf(shape, 0, shape.length - 1)));
}

function picked(x: Tensor, most: number): (number | null)[] {
  const values = x.data("f32"), count = Math.min(most, values.length);
  let total = 0;
  for (let i = 0; i < values.length; i++) total += Math.abs(values[i]);
  // Steps of the golden ratio reach every row and column, where even ones might stay in one column.
  const place = (i: number) => count === values.length ? i : Math.floor((i + 1) * 0.6180339887 % 1 * values.length);
  const some = Array.from({ length: count }, (_, i) => values[place(i)]);
  return [total / values.length, ...some].map((value) => Number.isFinite(value) ? Number(value.toPrecision(7)) : null);
}

function workOf(computation: Computation): number {
  const made = computation.sources.reduce((total, { tensor }) => total + workOfElement * tensor.size, 0);
  return liveNodes(computation.graph).reduce((total, node) => total + workOfNode(node), made);
}

/** For a product, the root of its three sizes' product is the number of multiplications. Others come near that. */
function workOfNode({ primitive, operands, results: [{ count }] }: TraceNode): number {
  const [first = 1, second = 1] = operands.map(({ layout }) => sizeOf(layout.shape));
  const products = /^(matmul|linear|conv|attention)/.test(primitive) ? Math.sqrt(first * second * count) : 0;
  return products + workOfElement * count / (primitive === "map" ? 10 : 1);
}
