// Serves the new sizes that one trace meets. Each is worked out from the trace until a few of them lie on a line, and
// from then on from the trend along that line, which runs no op at all. Where sizes advance by equal strides, as a
// decoder's cache does, the next can be planned while the device works on this one.

import { makeDense } from "../graph/eager.ts";
import type { Program } from "../graph/stages.ts";
import { Trace } from "../graph/trace.ts";
import { Words } from "../graph/words.ts";
import { GabbroError } from "../native/error.ts";
import { rowMajor, sameShape, sizeOf } from "../tensor/layout.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { mapTensors } from "../tensor/tree.ts";
import type { ResizableTrace, Resized } from "./resizing.ts";
import { signature } from "./signature.ts";
import type { TracedCall } from "./traced_call.ts";
import { Line, type Point, type Sample, Trend } from "./trend.ts";

interface Call {
  readonly args: readonly unknown[];
  readonly tensors: readonly Tensor[];
  /** The signature without its sizes. */
  readonly family: string;
  readonly point: Point;
}

interface Followed {
  readonly family: string;
  readonly line: Line;
  readonly trend: Trend;
  /** At the line's origin. */
  readonly first: Resized;
}

/** A plan that was made before its sizes were asked for. */
interface Foreseen extends Pick<Call, "family" | "point"> {
  readonly resized: Resized;
  readonly traced: TracedCall;
}

export class SizeStream {
  readonly #trace: ResizableTrace;
  #followed: Followed | undefined;
  /** The last calls that no trend has served. */
  #recent: Pick<Call, "family" | "point">[] = [];
  /** A fit costs several resizes, so each that serves few calls doubles the wait for the next. */
  #patience = 3;
  #served = 0;
  /** The sizes of the last three calls. */
  #points: Point[] = [];
  #foreseen: Foreseen | undefined;

  constructor(trace: ResizableTrace) {
    this.#trace = trace;
  }

  callFor(args: readonly unknown[], tensors: readonly Tensor[]): TracedCall | undefined {
    if (this.#trace.guards.fit(tensors) !== "fits") return undefined;
    makeDense("jit", tensors);
    const family = signature(undefined, args, [], false);
    const call = { args, tensors, family, point: tensors.flatMap(({ shape }) => shape) };
    this.#points = [...this.#points.slice(-2), call.point];
    const followed = this.#takeForeseen(call) ?? this.#callByTrend(call);
    if (followed) {
      this.#recent = [];
      this.#served++;
      return followed;
    }
    const resized = this.#trace.resize(args, tensors), traced = resized && this.#trace.callOf(resized);
    if (resized && this.#recent.push({ family, point: call.point }) >= this.#patience) this.#follow(call, resized);
    return traced;
  }

  /** Plans the sizes that are likely to come next. The arguments are those of the last call that it served. */
  foresee(args: readonly unknown[], tensors: readonly Tensor[]): void {
    const [a, b, c] = this.#points;
    const isSteady = c && this.#recent.length === 0 && c.every((size, i) => size - b[i] === b[i] - a[i]);
    if (!isSteady || !this.#followed || this.#foreseen) return;
    const { family, line, trend } = this.#followed, point = c.map((size, i) => 2 * size - b[i]);
    // A further check may run ops on the host, and reading their results would block until the device is done.
    if (!trend.isCheckedAt(line.placeOf(point) ?? NaN)) return;
    try {
      const resized = this.#byTrend({ args, tensors, family, point });
      if (!resized) return;
      this.#foreseen = { family, point, resized, traced: this.#trace.callOf(resized) };
      this.#foreseen.traced.compile();
    } catch (error) {
      // A call of those sizes will meet it again, if one comes.
      if (!(error instanceof GabbroError)) throw error;
    }
  }

  dispose(): void {
    this.#foreseen?.traced.dispose();
    this.#trace.dispose();
  }

  #takeForeseen({ family, point }: Call): TracedCall | undefined {
    const foreseen = this.#foreseen;
    this.#foreseen = undefined;
    const fits = foreseen?.family === family && sameShape(foreseen.point, point);
    if (fits && this.#trace.isCurrent(foreseen.resized)) return foreseen.traced;
    foreseen?.traced.dispose();
  }

  #callByTrend(call: Call): TracedCall | undefined {
    const resized = this.#byTrend(call);
    return resized && this.#trace.callOf(resized);
  }

  #byTrend(call: Call): Resized | undefined {
    if (this.#followed?.family !== call.family) return undefined;
    const { line, trend, first } = this.#followed, place = line.placeOf(call.point);
    if (place === undefined || !trend.reaches(place, line.start, (each) => this.#sample(call, line.at(each), first))) {
      return undefined;
    }
    const words = this.#trace.isCurrent(first) ? trend.wordsAt(place) : undefined;
    const whole = () => (this.#resizedTo(call, call.point) as Resized).whole();
    return words && { ...first, program: programOf(words, first.program), whole };
  }

  #follow(call: Call, first: Resized): void {
    const [a, b, c] = this.#recent = this.#recent.slice(-3), { family } = c;
    const line = a.family === family && b.family === family ? Line.through(c.point, b.point) : undefined;
    if (line?.placeOf(a.point) === undefined) return;
    this.#patience = this.#served > 8 * this.#patience ? 3 : 2 * this.#patience;
    this.#served = 0;
    const trend = Trend.fit((place) =>
      place === 0 ? sampleOf(first, first) : this.#sample(call, line.at(place), first)
    );
    if (trend) this.#followed = { family, line, trend, first };
  }

  #sample(call: Call, point: Point, first: Resized): Sample | undefined {
    const resized = this.#resizedTo(call, point);
    for (const constant of resized?.own ?? []) constant.dispose();
    return resized && sampleOf(resized, first);
  }

  #resizedTo({ args, tensors }: Call, point: Point): Resized | undefined {
    const trace = new Trace(), sizes = point.slice();
    const standIns = tensors.map(({ shape: { length }, dtype, deviceId }) => {
      const shape = sizes.splice(0, length);
      return trace.tensor(trace.placeholder(dtype, sizeOf(shape), deviceId), rowMajor(shape));
    });
    return this.#trace.resize(mapTensors(args, (x) => standIns[tensors.indexOf(x)]) as unknown[], standIns);
  }
}

/** The words are followed by the sizes of the outputs. Undefined unless it reads the same tensors as `first`. */
function sampleOf({ program, folding, captured, own, evidence }: Resized, first: Resized): Sample | undefined {
  const isAlike = own.length === 0 && folding === first.folding && captured.every((x, i) => x === first.captured[i]);
  const found = isAlike ? evidence() : undefined, [{ words: { array, length }, outputs }] = program.stages;
  if (!found) return undefined;
  const sizes = outputs.flatMap(({ shape }) => shape), words = new Int32Array(length + sizes.length);
  words.set(array.subarray(0, length));
  words.set(sizes, length);
  return { ...found, words };
}

function programOf(words: Int32Array, like: Program): Program {
  const [stage] = like.stages;
  let end = stage.words.length;
  const outputs = stage.outputs.map(({ register, dtype, shape }) => {
    return { register, dtype, shape: shape.map(() => words[end++]) };
  });
  return { ...like, stages: [{ ...stage, outputs, words: new Words(words.subarray(0, stage.words.length)) }] };
}
