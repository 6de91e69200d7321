// A model file names a user's code but cannot hold it. It holds fingerprints instead, by which `loadModel` tells
// whether the code that it is given computes the same.

import { GabbroError } from "../../native/error.ts";
import { shown } from "../../tensor/arguments.ts";
import { version } from "../../version.ts";
import { type Call, traceCall } from "./computation.ts";
import { compareNumbers, type Outline, outlineOf } from "./outline.ts";
import { givesSamples, type Samples, takeSamples } from "./samples.ts";

export interface Fingerprint extends Outline {
  /** The version of Gabbro that took it. */
  readonly writer: string;
  readonly givesMask: boolean;
  readonly samples: Samples;
}

/** Samples follow from the outline, so each checkpoint, and each of many equal blocks, costs only a tracing. */
const samplesByOutline = new Map<string, Samples>();
const mostOutlines = 256;

export function fingerprintOf(call: Call): Fingerprint {
  using computation = traceCall(call);
  const outline = outlineOf(computation), key = JSON.stringify(outline);
  const samples = samplesByOutline.get(key) ?? takeSamples(computation);
  if (samplesByOutline.size === mostOutlines) samplesByOutline.clear();
  samplesByOutline.set(key, samples);
  const givesMask = computation.labels.some((label) => label.startsWith("mask "));
  return { writer: version, ...outline, givesMask, samples };
}

interface MatchOptions {
  readonly isMasked?: boolean;
  /** Then other primitives are a setting that was lost, and no rewrite, even if no sample shows it. */
  readonly hasOtherFields?: boolean;
}

/**
 * Another version of Gabbro may build an op from other primitives and numbers, draw its random numbers in another
 * order, or leave other values at padding. So there only samples count, and only those that none of this can change.
 */
export function matches(call: Call, saved: Fingerprint, { isMasked, hasOtherFields }: MatchOptions = {}): boolean {
  using computation = traceCall(call);
  const outline = outlineOf(computation), isSameVersion = saved.writer === version;
  if (outline.structure === saved.structure) {
    const numbers = compareNumbers(saved, outline);
    if (numbers === "same") return true;
    return (numbers === "close" || !isSameVersion) && givesSamples(computation, saved.samples);
  }
  if (!isSameVersion) {
    return isMasked || saved.givesMask || computation.graph.feeds.length > 0 ||
      givesSamples(computation, saved.samples);
  }
  return !hasOtherFields && Object.keys(saved.samples).length > 0 && givesSamples(computation, saved.samples);
}

/** The file is sound, but the code that it was given is not the code that it was saved with. */
export class ChangedCode extends GabbroError {
  constructor(what: string, detail: string, advice: string, cause?: unknown) {
    const problem = `${what} does not compute what it did when the model was saved${detail}`;
    super("invalid_argument", `loadModel: ${problem}; ${advice}; or if the change is meant, pass { verify: false }`, {
      cause,
    });
  }
}

export function mismatch(isSame: () => boolean): { message: string; cause?: unknown } | undefined {
  try {
    return isSame() ? undefined : { message: "" };
  } catch (cause) {
    if (cause instanceof GabbroError && cause.code === "out_of_memory") throw cause;
    return { message: `it now fails: ${cause instanceof Error ? cause.message : shown(cause)}`, cause };
  }
}
