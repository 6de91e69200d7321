// Keeps the ranks in step. Before any data moves they meet: each says what it has come for, or that it has failed or is
// exiting. All meetings are the same call of MPI, so one matches any other, and whatever has gone wrong on one rank is
// an error on all at the same point, rather than a hang.

import { writeSync } from "node:fs";
import process from "node:process";
import { type ErrorCode, GabbroError } from "../native/error.ts";
import { isBun } from "../native/runtime.ts";
import type { Mpi } from "./mpi.ts";
import { system } from "./system.ts";

/** Why a rank has come. */
interface Purpose {
  readonly kind: "call" | "failure" | "exit";
  /** What is called, or the error's message. */
  readonly text: string;
  readonly code?: ErrorCode;
}

/** A rank's header is a hash of its purpose, and then numbers for the others. */
const headerLength = 6;

/** Two FNV-1a hashes with different primes, as 53 bits. */
export function hashOf(text: string): number {
  let low = 0x811c9dc5, high = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) {
    low = Math.imul(low ^ text.charCodeAt(i), 0x01000193);
    high = Math.imul(high ^ text.charCodeAt(i), 0x5bd1e995);
  }
  return (high >>> 11) * 2 ** 32 + (low >>> 0);
}

export class Link {
  readonly rank: number;
  readonly size: number;
  readonly #headers: Float64Array;
  /** The last error that every rank knows of. */
  #shared: { error: unknown } | undefined;
  #isClosed = false;

  constructor(readonly mpi: Mpi) {
    [this.rank, this.size] = [mpi.rank, mpi.size];
    this.#headers = new Float64Array(new ArrayBuffer(8 * mpi.size * headerLength));
    process.on("exit", this.#leave);
  }

  /** Waits until every rank has come for the same thing, and gives the few numbers that each has brought. */
  meet(text: string, numbers: readonly number[] = []): number[][] {
    if (this.#isClosed) throw new GabbroError("invalid_state", `${text}: the group has ended, as it does at exit`);
    this.#shared = undefined;
    const purposes = this.#attend({ kind: "call", text }, numbers);
    if (purposes) throw (this.#shared = { error: this.#errorFor(purposes) }).error;
    return Array.from({ length: this.size }, (_, rank) => {
      return Array.from(numbers, (_, i) => this.#headers[rank * headerLength + 1 + i]);
    });
  }

  /** Whether it is true on any rank. */
  any(text: string, isTrue: boolean): boolean {
    return this.meet(text, [Number(isTrue)]).some(([each]) => each === 1);
  }

  /** Rank 0's number. */
  leading(text: string, own: number): number {
    return this.meet(text, [own])[0][0];
  }

  /** Every rank's bytes. */
  gatherBytes(text: string, bytes: Uint8Array): Uint8Array[] {
    return this.#gatherRuns(bytes, this.meet(text, [bytes.length]).flat());
  }

  /** Every rank's value, which is plain JSON. */
  gatherValues<Value>(text: string, value: Value): Value[] {
    return this.gatherBytes(text, encoded(value)).map(decoded<Value>);
  }

  /** Has the others throw at their next meeting, unless that is where the error came from. */
  fail(error: unknown): void {
    if (this.#isClosed || (this.#shared && this.#shared.error === error)) return;
    this.#shared = { error };
    const text = error instanceof Error ? error.message : String(error);
    this.#attend({ kind: "failure", text, code: error instanceof GabbroError ? error.code : undefined });
  }

  /** Runs `fn`, whose failure on any rank is one on all. */
  jointly<Result>(fn: () => Result): Result {
    try {
      return fn();
    } catch (error) {
      this.fail(error);
      throw error;
    }
  }

  /** Gives the purposes of all if they differ. */
  #attend(purpose: Purpose, numbers: readonly number[] = []): Purpose[] | undefined {
    const hash = hashOf(`${purpose.kind} ${purpose.text}`);
    this.#exchangeHeaders([hash, ...numbers]);
    if (this.#headers.every((each, i) => i % headerLength > 0 || each === hash)) return undefined;
    const bytes = encoded(purpose);
    this.#exchangeHeaders([bytes.length]);
    const lengths = Array.from({ length: this.size }, (_, rank) => this.#headers[rank * headerLength]);
    return this.#gatherRuns(bytes, lengths).map(decoded<Purpose>);
  }

  #exchangeHeaders(own: readonly number[]): void {
    this.#headers.set(own, this.rank * headerLength);
    this.mpi.gather(this.#headers);
  }

  #gatherRuns(own: Uint8Array, lengths: readonly number[]): Uint8Array[] {
    const longest = Math.max(...lengths), all = new Uint8Array(new ArrayBuffer(this.size * longest));
    all.set(own, this.rank * longest);
    if (longest > 0) this.mpi.gather(all);
    return lengths.map((length, rank) => all.subarray(rank * longest, rank * longest + length));
  }

  #errorFor(purposes: readonly Purpose[]): GabbroError {
    const failed = purposes.findIndex(({ kind }) => kind === "failure");
    if (failed >= 0) {
      const { code = "aborted", text } = purposes[failed];
      return new GabbroError(code, `rank ${failed} of the group failed: ${text}`);
    }
    const other = purposes.findIndex(({ text }) => text !== purposes[0].text);
    const [first, second] = [0, other].map((rank) => {
      return `rank ${rank} ${purposes[rank].kind === "exit" ? "is exiting" : `is at ${purposes[rank].text}`}`;
    });
    const advice = "every rank must make the same calls with the group, in the same order";
    return new GabbroError("invalid_state", `the ranks are out of step: ${first}, but ${second}; ${advice}`);
  }

  /** Finalizing waits for the others, so only a job that has ended well on every rank may do it. */
  readonly #leave = (status: number): void => {
    if (this.#isClosed) return;
    this.#isClosed = true;
    const purposes = status === 0 ? this.#attend({ kind: "exit", text: "" }) : undefined;
    if (purposes) writeSync(process.stderr.fd, `gabbro: ${this.#errorFor(purposes).message}\n`);
    if (status !== 0 || purposes) return this.mpi.abort(status || 1);
    this.mpi.finalize();
    if (!isBun) return;
    // Bun would skip MPICH's atexit handler, and its launcher would take that for a crash.
    const listeners = process.listeners("exit");
    for (const listener of listeners.slice(listeners.indexOf(this.#leave) + 1)) listener(status);
    system().exit(Number(process.exitCode ?? 0));
  };
}

function encoded(value: unknown): Uint8Array {
  return new TextEncoder().encode(JSON.stringify(value ?? null));
}

function decoded<Value>(bytes: Uint8Array): Value {
  return JSON.parse(new TextDecoder().decode(bytes));
}
