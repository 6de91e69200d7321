// The plans that one jitted function keeps.

import { lastTicket } from "../native/wait.ts";
import { deviceNumber } from "../tensor/device.ts";
import { modes } from "../tensor/modes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { FoldTable } from "./folding.ts";
import { LatestSignature } from "./signature.ts";
import { SizeStream } from "./size_stream.ts";
import type { TracedCall } from "./traced_call.ts";
import { traceCall } from "./tracing.ts";

/** The one unused for longest goes first. */
const mostPlans = 64;
/** Sizes of 0 and 1, short lists and each branch have nodes of their own. */
const mostResizableTraces = 4;
const mostOnTrial = 4;

export class PlanCache {
  traces = 0;
  /** In order of last use. Calls share a signature when they are tied to different tensors as arguments. */
  readonly #calls = new Map<TracedCall, string>();
  readonly #bySignature = new Map<string, TracedCall[]>();
  readonly #folds = new FoldTable();
  /** The one used last comes first. */
  readonly #resizable: SizeStream[] = [];
  /** Resized plans that have served one call, oldest first; and the signatures of the last that were dropped so. */
  readonly #onTrial = new Set<TracedCall>();
  readonly #passedOver = new Set<string>();
  readonly #signature = new LatestSignature();
  #latest: TracedCall | undefined;
  #isLatestResized = false;

  constructor(readonly fn: (...args: never[]) => unknown, readonly fuse: boolean) {}

  callFor(receiver: unknown, args: unknown[], tensors: Tensor[]): TracedCall {
    const key = this.#signature.of(receiver, args, tensors);
    let found: TracedCall | undefined;
    for (const call of this.#bySignature.get(key) ?? []) {
      const fit = call.guards.fit(tensors);
      if (fit === "stale") this.#drop(call);
      else if (fit === "fits") found = call;
    }
    if (found) this.#onTrial.delete(found);
    this.#isLatestResized = false;
    if (!found) {
      this.traces++;
      const resized = this.#resized(args, tensors);
      this.#isLatestResized = resized !== undefined;
      found = resized ?? this.#traced(receiver, args, tensors);
      if (resized && !this.#passedOver.delete(key)) this.#putOnTrial(resized);
      if (this.#calls.size === mostPlans) this.#drop(this.#calls.keys().next().value as TracedCall);
      this.#bySignature.set(key, [...this.#bySignature.get(key) ?? [], found]);
    }
    if (found !== this.#latest) {
      this.#calls.delete(found);
      this.#calls.set(this.#latest = found, key);
    }
    return found;
  }

  /** For what `callFor` has just given. If that is queued for a caller who will wait, it plans the next meanwhile. */
  run(call: TracedCall, args: unknown[], tensors: Tensor[]): unknown {
    if (!modes.awaited || !this.#isLatestResized) return call.run(tensors);
    const device = deviceNumber(tensors[0].device), before = lastTicket(device), result = call.run(tensors);
    if (lastTicket(device) !== before) this.#resizable[0].foresee(args, tensors);
    return result;
  }

  clear(): void {
    for (const call of this.#calls.keys()) this.#drop(call);
    for (const trace of this.#resizable.splice(0)) trace.dispose();
  }

  #resized(args: unknown[], tensors: Tensor[]): TracedCall | undefined {
    for (const [place, trace] of this.#resizable.entries()) {
      const call = trace.callFor(args, tensors);
      if (!call) continue;
      this.#resizable.unshift(...this.#resizable.splice(place, 1));
      return call;
    }
  }

  /** A size that never comes again, as each of a growing cache's, should not hold a plan's memory for long. */
  #putOnTrial(call: TracedCall): void {
    if (this.#onTrial.add(call).size <= mostOnTrial) return;
    const [oldest] = this.#onTrial;
    if (this.#passedOver.add(this.#calls.get(oldest) as string).size > mostPlans) {
      this.#passedOver.delete(this.#passedOver.values().next().value as string);
    }
    this.#drop(oldest);
  }

  #traced(receiver: unknown, args: unknown[], tensors: Tensor[]): TracedCall {
    const invoke = (standIns: unknown[]) => Reflect.apply(this.fn, receiver, standIns);
    const [call, trace] = traceCall(invoke, args, tensors, this.fuse, this.#folds);
    if (trace && this.#resizable.unshift(new SizeStream(trace)) > mostResizableTraces) this.#resizable.pop()?.dispose();
    return call;
  }

  #drop(call: TracedCall): void {
    const key = this.#calls.get(call) as string;
    const others = this.#bySignature.get(key)?.filter((other) => other !== call) ?? [];
    if (others.length > 0) this.#bySignature.set(key, others);
    else this.#bySignature.delete(key);
    this.#calls.delete(call);
    this.#onTrial.delete(call);
    if (this.#latest === call) this.#latest = undefined;
    call.dispose();
  }
}
