// Sums, gathers and broadcasts of tensors, eager or in a trace. Each is an exchange, which passes the tensor's bytes
// through a buffer on the host. The gradients are those of the sum of all the ranks' losses.

import { untaped, withGradient } from "../autograd/tape.ts";
import { asOneGraph, exchanged } from "../graph/dispatch.ts";
import { readBytes, writeBytes } from "../graph/storage.ts";
import { broadcastTo, concat, mul, slice, split, squeeze, zeros } from "../ops/mod.ts";
import { shapeMismatch, shown } from "../tensor/arguments.ts";
import { dtypeBytes } from "../tensor/dtype.ts";
import { withMode } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { hashOf, type Link } from "./link.ts";

/** A tensor passes through the host in pieces of this size. */
const bytesInPiece = 2 ** 24;
/** Small tensors are joined up to this many elements, so that they share one exchange. */
const elementsInBucket = bytesInPiece / 4;

let staging: ArrayBuffer | undefined;

export const bytesOf = (x: Tensor): number => x.size * dtypeBytes[x.dtype];

/** Runs ops that are no part of the user's own: they follow no mask, and are not recorded. */
export function internally<Result>(fn: () => Result): Result {
  return withMode("insideOp", true, () => tidy(fn));
}

export class Collectives {
  /** An idle rank has no rows of the batch. It computes on a borrowed one, and brings zeros in place of its results. */
  constructor(readonly link: Link, readonly isIdle: () => boolean = () => false) {}

  /** Of an f32 tensor. `what` tells it from other sums of the same shape. */
  sum(op: string, x: Tensor, what: string = "sum"): Tensor {
    const y = this.#exchange(op, textOf(op, what, x), x, (text, given) => {
      this.#inPieces(
        op,
        text,
        given,
        ({ buffer, length }) => this.link.mpi.sum(new Float32Array(buffer, 0, length / 4)),
      );
    });
    return withGradient(op, y, { of: x, gradient: (g) => this.#sumOfGradients(op, g) });
  }

  /** The f32 sums of many tensors, in few exchanges. Not taped. */
  sumAll(op: string, tensors: readonly Tensor[], what: string): readonly Tensor[] {
    const buckets = bucketsOf(tensors), sums: Tensor[] = [];
    return untaped(() =>
      internally(() =>
        asOneGraph(op, () => {
          // All are joined before the first exchange, which ends the stage that computes them.
          const joined = buckets.map((members) => concat(members.map((i) => tensors[i].cast("f32").reshape([-1]))));
          buckets.forEach((members, bucket) => {
            const parts = split(this.sum(op, joined[bucket], what), members.map((i) => tensors[i].size));
            members.forEach((i, place) => sums[i] = parts[place].reshape(tensors[i].shape));
          });
          return sums;
        })
      )
    );
  }

  /** Every rank's tensor, along a new first axis. */
  stack(op: string, x: Tensor): Tensor {
    const { rank, size, mpi } = this.link, bytesEach = bytesOf(x), most = 8 * Math.floor(bytesInPiece / size / 8);
    using copies = internally(() => untaped(() => broadcastTo(x, [size, ...x.shape])));
    const y = this.#exchange(op, textOf(op, "gather", x), copies, (text, given) => {
      for (let at = 0; at === 0 || at < bytesEach; at += most) {
        const length = Math.min(most, bytesEach - at), all = stagingOf(size * length);
        const partOf = (each: number): Uint8Array => all.subarray(each * length, (each + 1) * length);
        this.#bring(op, text, given, rank * bytesEach + at, partOf(rank));
        if (length > 0) mpi.gather(all);
        for (let each = 0; each < size; each++) writeBytes(op, given, each * bytesEach + at, partOf(each));
      }
    });
    const gradient = (g: Tensor): Tensor => squeeze(slice(this.#sumOfGradients(op, g), [rank], [rank + 1]), 0);
    return withGradient(op, y, { of: x, gradient });
  }

  /** The ranks' tensors, joined along their first axis into `total` entries, of which this rank's begin at `first`. */
  join(op: string, x: Tensor, first: number, total: number): Tensor {
    const { link } = this, { shape, dtype, device } = x, [own, ...sample] = shape, ownBytes = bytesOf(x);
    const room = () => concat([x, zeros(shape.with(0, total - own), { dtype, device })]);
    using start = internally(() => untaped(room));
    const y = this.#exchange(op, `${op}'s rows of ${dtype}`, start, (text, given) => {
      const bytes = new Uint8Array(this.isIdle() ? 0 : ownBytes);
      readBytes(op, given, 0, bytes);
      if (new Set(link.meet(text, [hashOf(String(sample))]).flat()).size > 1) {
        const problem = `it mixes the samples of a batch, but their shapes differ between the ranks' batches`;
        throw shapeMismatch(op, `${problem}; pad those to one shape`);
      }
      writeParts(op, given, link.gatherBytes(text, bytes));
    });
    return withGradient(op, y, { of: x, gradient: (g) => slice(this.#sumOfGradients(op, g), [first], [first + own]) });
  }

  /** Each replay asks anew for the root. */
  broadcast(op: string, x: Tensor, root: () => number): Tensor {
    const { rank, mpi } = this.link;
    const y = this.#exchange(op, textOf(op, "copy", x), x, (text, given) => {
      this.#inPieces(op, `${text} from rank ${root()}`, given, (bytes) => mpi.broadcast(bytes, root()));
    });
    return withGradient(op, y, { of: x, gradient: (g) => mul(this.#sumOfGradients(op, g), Number(rank === root())) });
  }

  #sumOfGradients(op: string, g: Tensor): Tensor {
    return this.sum(op, g.cast("f32"), "gradient");
  }

  /** `text` is what the ranks compare. `change` works in place. */
  #exchange(op: string, text: string, x: Tensor, change: (text: string, x: Tensor) => void): Tensor {
    const { link } = this;
    const run = (given: Tensor): Tensor => {
      link.jointly(() => change(text, given));
      return given;
    };
    return internally(() => exchanged(op, x, { run, abandon: (error) => link.fail(error) }));
  }

  #inPieces(op: string, text: string, x: Tensor, change: (bytes: Uint8Array) => void): void {
    for (let at = 0; at === 0 || at < bytesOf(x); at += bytesInPiece) {
      const bytes = stagingOf(Math.min(bytesInPiece, bytesOf(x) - at));
      this.#bring(op, text, x, at, bytes);
      if (bytes.length > 0) change(bytes);
      writeBytes(op, x, at, bytes);
    }
  }

  /** Reading may fail, so it comes before the meeting: after that, the others are committed to a call of MPI. */
  #bring(op: string, text: string, x: Tensor, at: number, into: Uint8Array): void {
    readBytes(op, x, at, into);
    if (this.isIdle()) into.fill(0);
    this.link.meet(text);
  }
}

function textOf(op: string, what: string, { dtype, shape }: Tensor): string {
  return `${op}'s ${what} of ${dtype} ${shown(shape)}`;
}

/** Fills a tensor with the bytes of each rank in turn. */
export function writeParts(op: string, whole: Tensor, parts: readonly Uint8Array[]): void {
  let at = 0;
  for (const part of parts) {
    writeBytes(op, whole, at, part);
    at += part.length;
  }
}

function stagingOf(length: number): Uint8Array {
  return new Uint8Array(staging ??= new ArrayBuffer(bytesInPiece), 0, length);
}

/** Positions among the tensors. Each bucket is on one device. */
function bucketsOf(tensors: readonly Tensor[]): number[][] {
  const buckets: number[][] = [];
  let room = 0;
  tensors.forEach(({ size, device }, i) => {
    if (size > room || device !== tensors[i - 1]?.device) {
      buckets.push([]);
      room = elementsInBucket;
    }
    buckets[buckets.length - 1].push(i);
    room -= size;
  });
  return buckets;
}
