// What a computation is, apart from the values of its weights and inputs, the device and the runtime: which primitives
// it runs on what, and with which numbers. It is exact, so it shows a threshold that no sample would reach.

import type { Scalar } from "../../graph/node.ts";
import { beforeTransfers, liveNodes, snapshot, type TraceValue, type TraceView } from "../../graph/trace.ts";
import { sha256 } from "../../native/cache.ts";
import type { Layout } from "../../tensor/layout.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { withFixedDraws } from "../rehearsal.ts";
import type { Computation, Source } from "./computation.ts";

export interface Outline {
  /** A hash of the primitives, their operands and their shapes. */
  readonly structure: string;
  /** Its distinct numbers, as text since JSON lacks the infinities, and a hash of where each is used. */
  readonly numbers: readonly string[];
  readonly places: string;
  /** For each tensor that is neither an input nor a weight: its norm, then some projections. */
  readonly constants: readonly (readonly number[])[];
}

export function outlineOf(computation: Computation): Outline {
  const { graph, labels } = computation;
  const sources = new Map(graph.inputs.map(({ initial }, i) => [initial, computation.sources[i]]));
  const fed = withFixedDraws(() => new Map<Scalar, number>(graph.feeds.map((scalar) => [scalar, scalar.read()])));
  const names = new Map<TraceValue, string>(), numbers = new Map<string, number>();
  const places: number[] = [], constants: number[][] = [];

  function noteNumber(number: number): string {
    const text = String(number);
    if (!numbers.has(text)) numbers.set(text, numbers.size);
    places.push(numbers.get(text) as number);
    return "number";
  }

  function nameOf(value: TraceValue): string {
    if (value.origin.kind === "number") return noteNumber(fed.get(value.origin.scalar) ?? value.origin.scalar.read());
    if (!names.has(value)) {
      const source = sources.get(value) as Source;
      if (source.role === "constant") constants.push(digestOf(source.tensor));
      const id = source.role === "input" ? source.position : source.role === "weight" ? source.name : constants.length;
      names.set(value, `${source.role} ${id}`);
    }
    return names.get(value) as string;
  }

  const viewText = ({ value, layout: { shape, strides, start } }: TraceView) =>
    `${nameOf(beforeTransfers(value))} ${value.dtype} ${shape} ${strides} ${start}`;
  // Whole numbers among the attributes are sizes and codes. A fraction, such as an eps, is a number like any other.
  const attribute = (_key: string, item: unknown) => {
    if (typeof item === "number") return Number.isInteger(item) ? item : noteNumber(item);
    return typeof item === "object" && item !== null && "strides" in item ? snapshot(item as Layout) : item;
  };
  const lines = liveNodes(graph).map(({ primitive, operands, attributes, results }, position) => {
    results.forEach((value, i) => names.set(value, `node ${position}.${i}`));
    return `${primitive} ${JSON.stringify(attributes, attribute)} ${operands.map(viewText).join("; ")}`;
  });
  const ends = graph.results.map((view, i) => `${labels[i]} = ${viewText(view)}`);
  const hash = (text: string) => sha256(text).slice(0, 32);
  return {
    structure: hash([...lines, ...ends].join("\n")),
    numbers: [...numbers.keys()],
    places: hash(String(places)),
    constants,
  };
}

const projections = 4;
const digests = new WeakMap<Tensor, { version: number; digest: number[] }>();

/** Not a hash, since another device may compute a table with other last bits. */
function digestOf(x: Tensor): number[] {
  const known = digests.get(x);
  if (known?.version === x.version) return known.digest;
  const values = x.data("f32"), sums = new Float64Array(1 + projections);
  for (let i = 0; i < values.length; i++) {
    // The infinities of a mask must not drown its other values.
    const value = Number.isFinite(values[i]) ? values[i] : 7 + 1000 * (Math.sign(values[i]) || 0);
    const scrambled = Math.imul(i + 1, 0x9e3779b1), bytes = Math.imul(scrambled ^ scrambled >>> 15, 0x85ebca6b);
    sums[0] += value * value;
    for (let k = 0; k < projections; k++) sums[1 + k] += value * ((bytes >>> 8 * k & 255) / 127.5 - 1);
  }
  const digest = [Math.sqrt(sums[0]), ...sums.subarray(1)];
  digests.set(x, { version: x.version, digest });
  return digest;
}

/** Numbers that a runtime or a device computed may differ by this share, and constants that were rounded to 16 bits. */
const lastBits = 1e-6, coarseBits = 1e-2;

/** For outlines of one structure: `"close"` if only their constants differ, and those slightly. */
export function compareNumbers(saved: Outline, found: Outline): "same" | "close" | "different" {
  if (saved.places !== found.places || changedNumber(saved, found)) return "different";
  const worst = saved.constants.reduce((worst, digest, i) => {
    const gaps = digest.map((value, k) => Math.abs(value - found.constants[i][k]));
    return Math.max(worst, Math.max(...gaps) / Math.max(digest[0], Number.MIN_VALUE));
  }, 0);
  return worst <= lastBits ? "same" : worst <= coarseBits ? "close" : "different";
}

export function isSameOutline(saved: Outline, found: Outline | undefined): boolean {
  return saved.structure === found?.structure && compareNumbers(saved, found) !== "different";
}

function changedNumber(saved: Outline, found: Outline): boolean {
  return saved.numbers.some((text, i) => {
    const [was, is] = [Number(text), Number(found.numbers[i])];
    if (text === found.numbers[i]) return false;
    const mustBeExact = !Number.isFinite(was) || (Number.isInteger(was) && Number.isInteger(is));
    return mustBeExact || !(Math.abs(was - is) <= lastBits * Math.abs(was));
  });
}
