// Decides what the device does next. Calls wait for room in the cache, have their prompts read a chunk at a time, and
// then decode in one batch. Work is queued in flights, each before the one ahead of it is waited for.

import { GabbroError } from "../../native/error.ts";
import { lateFailures } from "../../native/status.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Call } from "./call.ts";
import { type Batch, disposeBatch, type Passes, type Running } from "./passes.ts";
import { type CacheLimits, commonPrefix, Ranges } from "./ranges.ts";
import { noToken } from "./sampler.ts";

/** Work that has been queued, and ends in one read. */
interface Flight {
  readonly members: readonly Running[];
  /** Of decoding. 0 for a chunk of a prompt. */
  readonly steps: number;
  readonly outcome: Promise<{ tokens: Int32Array } | { error: unknown }>;
  readonly failuresBefore: number;
  /** The cache has been given up since, and with it all that was queued. */
  isVoid: boolean;
}

export const mostRunning = 32;
/** A range is given this much room beyond the tokens that it has. */
const headroom = 256;
/** A device idles while it is read, so quick steps share a read, for about this long. */
const flightMilliseconds = 5;
const mostStepsInFlight = 8;

const isReading = ({ call, range }: Running): boolean => range.filled < call.tokens.length - 1;
/** A token's keys are stored by the step that chooses the next, so the last token has none. */
const roomFor = (call: Call, filled: number): number => Math.min(call.mostTokens - 1, filled + headroom);

export class Scheduler {
  readonly #passes: Passes;
  readonly #ranges: Ranges;
  /** A sequence of more tokens than this is long, and must be read again when it becomes so. */
  readonly #longestShort: number;
  /** Both are in order of arrival. */
  #waiting: Call[] = [];
  #running: Running[] = [];
  readonly #flights: Flight[] = [];
  #batch: Batch | undefined;
  #isBusy = false;
  #lastReader: Running | undefined;
  /** What prompts have cost since the batch last had a step, in tokens. */
  #readSinceStep = 0;
  #stepMilliseconds = flightMilliseconds;
  #lastLanding = 0;
  /** Both fall when work fails, as it does when memory runs out, until there is nothing to do. */
  #mostRunning = mostRunning;
  #largestChunk = Infinity;
  #revision: unknown;

  /** `revision` must change whenever the model's weights do. */
  constructor(passes: Passes, limits: CacheLimits, readonly revision: () => unknown) {
    this.#passes = passes;
    this.#ranges = new Ranges(passes.cache, limits);
    this.#longestShort = passes.decoder.config.rotary.long?.after ?? Infinity;
    this.#revision = revision();
  }

  /** The call is told what becomes of it. */
  add(call: Call): void {
    this.#waiting.push(call);
    if (!this.#isBusy) void this.#serve();
  }

  /** Forgets the cache's contents and the plans. Calls that are running read their tokens again, and go on. */
  restart(): void {
    this.#requeue();
    this.#passes.dropPlans();
  }

  /** The calls must have been ended. */
  dispose(): void {
    this.restart();
    this.#passes.cache.dispose();
  }

  async #serve(): Promise<void> {
    this.#isBusy = true;
    // So that calls which are made together start together.
    await undefined;
    this.#lastLanding = performance.now();
    while (this.#passes.queueing(() => this.#fill())) {
      const flight = this.#flights[0], outcome = await flight.outcome;
      this.#flights.shift();
      this.#land(flight, outcome);
      for (const { call } of flight.members) call.land();
      for (const { call } of flight.members) if (call.constraint && flight.steps > 0) await call.updateMask();
    }
    this.#dropBatch();
    [this.#isBusy, this.#mostRunning, this.#largestChunk, this.#lastReader] = [false, mostRunning, Infinity, undefined];
  }

  /** Returns whether there is a flight to wait for. */
  #fill(): boolean {
    const revision = this.revision();
    if (revision !== this.#revision) this.#requeue();
    this.#revision = revision;
    do {
      this.#waiting = this.#waiting.filter(({ isOver }) => !isOver);
      for (const member of [...this.#running]) {
        if (member.call.isOver) this.#release(member);
        else if (member.range.isLong !== this.#isLong(member.call)) this.#suspend(member);
      }
      this.#admit();
    } while (this.#flights.length < 2 && this.#queueNext());
    return this.#flights.length > 0;
  }

  #isLong(call: Call): boolean {
    return call.tokens.length > this.#longestShort;
  }

  #stepsLeft({ call, range }: Running): number {
    return Math.min(call.mostTokens - 1, range.isLong ? Infinity : this.#longestShort) - range.filled;
  }

  #admit(): void {
    for (const call of [...this.#waiting]) {
      if (this.#running.length >= this.#mostRunning) return;
      // What it has in common with a prompt that is being read will soon be there.
      if (this.#running.some((other) => isReading(other) && isAhead(other, call))) continue;
      const size = roomFor(call, call.tokens.length);
      const range = this.#attempt([call], () => this.#ranges.claim(call.tokens, size, this.#isLong(call)));
      if (range) {
        call.cachedTokens ??= range.filled;
        this.#waiting.splice(this.#waiting.indexOf(call), 1);
        this.#running.push({ call, range });
      } else if (range === null || this.#running.length > 0) return;
      else call.fail(this.#ranges.shortage);
    }
  }

  /** Returns false if nothing can be queued until a flight has landed. */
  #queueNext(): boolean {
    const readers = this.#running.filter(isReading);
    const decoders = this.#running.filter((member) => !isReading(member) && this.#stepsLeft(member) > 0);
    if (readers.length > 0 && (decoders.length === 0 || this.#readSinceStep < this.#passes.largestChunk)) {
      // Prompts take turns, so that a short one does not wait for the whole of a long one.
      const last = this.#lastReader ? this.#running.indexOf(this.#lastReader) : -1;
      const reader = this.#lastReader = readers.find((each) => this.#running.indexOf(each) > last) ?? readers[0];
      this.#attempt([reader.call], () => {
        const { cost, marker } = this.#passes.read(reader, this.#largestChunk);
        this.#readSinceStep += cost;
        this.#launch([reader], 0, marker);
      });
      return true;
    }
    if (decoders.length > 0) return this.#attempt(decoders.map(({ call }) => call), () => this.#step(decoders)) ?? true;
    return this.#flights.length === 0 && this.#waiting.length > 0;
  }

  #step(members: readonly Running[]): boolean {
    const known = this.#batch?.members, isAhead = this.#flights.some(({ steps }) => steps > 0);
    const isSame = known?.length === members.length && members.every((member, row) => member === known[row]);
    const isConstrained = members.some(({ call }) => call.constraint);
    // A new batch and a mask both need the latest tokens on the host.
    if (isAhead && (!isSame || isConstrained)) return false;
    const quick = Math.max(1, Math.min(Math.floor(flightMilliseconds / this.#stepMilliseconds), mostStepsInFlight));
    const steps = Math.min(isConstrained || !isSame ? 1 : quick, ...members.map((each) => this.#stepsLeft(each)));
    for (const { call, range } of members) {
      if (range.filled + steps <= range.size || this.#ranges.extend(range, roomFor(call, range.filled))) continue;
      if (isAhead) return false;
      this.#makeRoom();
      return true;
    }
    const masks = isConstrained ? members.map(({ call }) => call.mask) : undefined;
    if (!isSame) this.#dropBatch();
    this.#batch ??= this.#passes.batchOf(members);
    this.#readSinceStep = 0;
    this.#launch(members, steps, this.#passes.decode(this.#batch, steps, masks));
    return true;
  }

  /** The cache is full, so the latest call goes back to wait for the others. */
  #makeRoom(): void {
    const latest = this.#running[this.#running.length - 1];
    if (this.#running.length === 1) latest.call.fail(this.#ranges.shortage);
    else this.#suspend(latest);
  }

  #suspend(member: Running): void {
    this.#release(member);
    this.#waiting.unshift(member.call);
  }

  #launch(members: readonly Running[], steps: number, result: Tensor): void {
    using _ = result;
    const outcome = result.read("i32").then((tokens) => ({ tokens }), (error: unknown) => ({ error }));
    for (const { call } of members) call.flights++;
    this.#flights.push({ members, steps, outcome, failuresBefore: lateFailures.count, isVoid: false });
  }

  #land({ members, steps, failuresBefore, isVoid }: Flight, outcome: Awaited<Flight["outcome"]>): void {
    const elapsed = -this.#lastLanding + (this.#lastLanding = performance.now());
    if (isVoid) return;
    if ("error" in outcome) return this.#recover(members.map(({ call }) => call), outcome.error);
    // A device reports a failure once, to whoever reads first, and it may have kept ours from writing to the cache.
    if (lateFailures.count !== failuresBefore) return this.#requeue();
    // Two flights land together after a busy event loop, so the estimate falls only by halves.
    if (steps > 0) this.#stepMilliseconds = Math.max(elapsed / steps, this.#stepMilliseconds / 2);
    const { tokens } = outcome, rows = tokens.length / steps;
    for (let step = 0; step < steps; step++) {
      members.forEach(({ call }, row) => {
        const token = tokens[step * rows + row];
        if (token === noToken) call.fail(notFinite(call));
        else call.accept(token);
      });
    }
  }

  /** Gives null if `work` failed. */
  #attempt<Result>(calls: readonly Call[], work: () => Result): Result | null {
    try {
      return work();
    } catch (error) {
      this.#recover(calls, error);
      return null;
    }
  }

  /** Work for these calls has failed, at some point that is not known. They try again, with less at a time. */
  #recover(calls: readonly Call[], error: unknown): void {
    this.#requeue();
    if (calls.length > 1) this.#mostRunning = Math.ceil(calls.length / 2);
    else if (++calls[0].failures > 1) calls[0].fail(error);
    else this.#largestChunk = 16;
  }

  #requeue(): void {
    this.#waiting.unshift(...this.#running.splice(0).map(({ call }) => call));
    this.#ranges.clear();
    for (const flight of this.#flights) flight.isVoid = true;
    this.#dropBatch();
  }

  #release(member: Running): void {
    this.#running.splice(this.#running.indexOf(member), 1);
    this.#ranges.release(member.range);
  }

  #dropBatch(): void {
    if (this.#batch) disposeBatch(this.#batch);
    this.#batch = undefined;
  }
}

/** Whether a prompt that is being read has yet to reach the end of what it shares with a call. */
function isAhead({ call: reader, range }: Running, call: Call): boolean {
  return commonPrefix(reader.tokens, call.tokens, range.filled + 1) > range.filled;
}

function notFinite({ op, tokens }: Call): GabbroError {
  const problem = `the model's logits after ${tokens.length} tokens hold a NaN or an infinity, or allow no token`;
  return new GabbroError("not_finite", `${op}: ${problem}; its weights may be damaged, or overflow in their dtype`);
}
