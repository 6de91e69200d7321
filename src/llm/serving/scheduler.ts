// Decides what the device does next. Calls wait for room in the cache, have their prompts read a chunk at a time, and
// then decode in one batch. Work is queued in flights, each before the one ahead of it is waited for.

import { setImmediate } from "node:timers/promises";
import { GabbroError } from "../../native/error.ts";
import { lateFailures } from "../../native/status.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Call } from "./call.ts";
import { type Batch, disposeBatch, type Passes, type Running, unread } from "./passes.ts";
import { type CacheLimits, commonPrefix, leastCopied, Ranges } from "./ranges.ts";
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
/** The event loop gets a turn once queueing has held it this long. */
const turnMilliseconds = 5;

const isReading = (member: Running): boolean => unread(member) > 0;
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
    while (this.#waiting.length + this.#running.length + this.#flights.length > 0) {
      await this.#fill();
      const [flight] = this.#flights;
      if (!flight) continue;
      this.#land(flight, await flight.outcome);
      this.#flights.shift();
      for (const { call } of flight.members) call.land();
    }
    this.#dropBatch();
    [this.#isBusy, this.#mostRunning, this.#largestChunk, this.#lastReader] = [false, mostRunning, Infinity, undefined];
  }

  async #fill(): Promise<void> {
    for (let start = performance.now(); this.#passes.queueing(() => this.#advance());) {
      if (performance.now() - start < turnMilliseconds) continue;
      // It has traced a plan, and may be about to trace another.
      await setImmediate();
      start = performance.now();
    }
  }

  /** Returns false if nothing more can be queued until a flight has landed. */
  #advance(): boolean {
    const revision = this.revision();
    if (revision !== this.#revision) this.#requeue();
    this.#revision = revision;
    this.#waiting = this.#waiting.filter(({ isOver }) => !isOver);
    for (const member of [...this.#running]) {
      if (member.call.isOver) this.#release(member);
      else if (member.range.isLong !== this.#isLong(member.call)) this.#suspend(member);
    }
    // A failure that one of them has yet to report would be taken for that of new work.
    if (this.#flights.some(({ isVoid }) => isVoid)) return false;
    this.#admit();
    if (this.#flights.length >= 2) return false;

    const readers = this.#running.filter(isReading), { largestChunk } = this.#passes;
    const decoders = this.#running.filter((member) => !isReading(member) && this.#stepsLeft(member) > 0);
    // Short prompts that come together are all read first, so that they decode in one batch from the start.
    const isBurst = readers.every((each) => unread(each) <= largestChunk) &&
      !decoders.some(({ call }) => call.hasBegun);
    if (readers.length > 0 && (decoders.length === 0 || isBurst || this.#readSinceStep < largestChunk)) {
      this.#read(readers);
      return true;
    }
    if (decoders.length > 0) return this.#attempt(decoders.map(({ call }) => call), () => this.#step(decoders)) ?? true;
    return this.#flights.length === 0 && this.#waiting.length > 0;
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
      const range = this.#attempt(
        [call],
        () => this.#ranges.claim(call.tokens, size, this.#isLong(call), call.failures === 0),
      );
      if (range) {
        call.cachedTokens ??= range.filled;
        this.#waiting.splice(this.#waiting.indexOf(call), 1);
        this.#running.push({ call, range });
      } else if (range === null || this.#running.length > 0) return;
      else call.fail(this.#ranges.shortage);
    }
  }

  /** Prompts take turns, so that a short one does not wait for the whole of a long one. */
  #read(readers: readonly Running[]): void {
    const last = this.#lastReader ? this.#running.indexOf(this.#lastReader) : -1;
    const first = Math.max(0, readers.findIndex((each) => this.#running.indexOf(each) > last));
    const inTurn = [...readers.slice(first), ...readers.slice(0, first)];
    this.#lastReader = inTurn[0];
    this.#attempt([inTurn[0].call], () => {
      const { members, cost, marker } = this.#passes.read(inTurn, this.#largestChunk);
      this.#readSinceStep += cost;
      this.#launch(members, 0, marker);
    });
  }

  #step(members: readonly Running[]): boolean {
    const known = this.#batch?.members, isAhead = this.#flights.some(({ steps }) => steps > 0);
    const isSame = known?.length === members.length && members.every((member, row) => member === known[row]);
    const isConstrained = members.some(({ call }) => call.constraint);
    // A new batch and a mask both need the latest tokens on the host.
    if (isAhead && (!isSame || isConstrained)) return false;
    const quick = Math.max(1, Math.min(Math.floor(flightMilliseconds / this.#stepMilliseconds), mostStepsInFlight));
    const steps = Math.min(isConstrained || !isSame ? 1 : quick, ...members.map((each) => this.#stepsLeft(each)));
    const hasRoom = ({ call, range }: Running) =>
      range.filled + steps <= range.size || this.#ranges.extend(range, roomFor(call, range.filled));
    const cramped = members.find((member) => !hasRoom(member));
    if (cramped && isAhead) return false;
    if (cramped) {
      // The latest calls go back to wait, until it has the room or has gone back itself.
      for (const latest of this.#running.toReversed()) {
        this.#suspend(latest);
        if (latest === cramped || hasRoom(cramped)) break;
      }
      return true;
    }
    const masks = isConstrained ? members.map(({ call }) => call.mask()) : undefined;
    if (!isSame) this.#dropBatch();
    this.#batch ??= this.#passes.batchOf(members);
    this.#readSinceStep = 0;
    this.#launch(members, steps, this.#passes.decode(this.#batch, steps, masks));
    return true;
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

  #land(flight: Flight, outcome: Awaited<Flight["outcome"]>): void {
    const { members, steps, failuresBefore, isVoid } = flight;
    const elapsed = -this.#lastLanding + (this.#lastLanding = performance.now());
    if (isVoid) return;
    if ("error" in outcome) return this.#recover(members.map(({ call }) => call), outcome.error);
    // A device reports a failure once, to whoever reads first, and it may have kept ours from writing to the cache.
    if (lateFailures.count !== failuresBefore) return this.#requeue();
    // Two flights land together after a busy event loop, so the estimate falls only by halves.
    if (steps > 0) this.#stepMilliseconds = Math.max(elapsed / steps, this.#stepMilliseconds / 2);
    const { tokens } = outcome, rows = tokens.length / steps;
    for (let step = 0; step < steps; step++) {
      members.forEach((member, row) => {
        const token = tokens[step * rows + row];
        if (token === noToken) this.#spoil(member);
        else member.call.accept(token);
      });
      if (flight.isVoid) return;
    }
  }

  /** Within a chunk a NaN can reach the keys of earlier tokens, so it may have come with another call's prefix. */
  #spoil({ call, range }: Running): void {
    range.filled = 0;
    if (call.isOver) return;
    if (call.cachedTokens && !call.hasBegun && call.failures++ === 0) this.#requeue();
    else call.fail(notFinite(call));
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
    // Our indices have been checked, so a bad one is most likely from other work on the device.
    const tries = error instanceof GabbroError && error.code === "index_out_of_range" ? 10 : 2;
    this.#requeue();
    if (calls.length > 1) this.#mostRunning = Math.ceil(calls.length / 2);
    else if (++calls[0].failures >= tries) calls[0].fail(error);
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
  const worthwhile = Math.max(range.filled + 1, leastCopied);
  return commonPrefix(reader.tokens, call.tokens, worthwhile) === worthwhile;
}

function notFinite({ op, tokens }: Call): GabbroError {
  const problem = `the model's logits after ${tokens.length} tokens hold a NaN or an infinity, or allow no token`;
  return new GabbroError("not_finite", `${op}: ${problem}; its weights may be damaged, or overflow in their dtype`);
}
