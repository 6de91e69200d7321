// The user's own MPI, opened at run time. Its three ABIs differ only in their constants: a handle is an int in MPICH's
// and a pointer in the others', and either is passed as 64 bits.

import process from "node:process";
import { GabbroError } from "../native/error.ts";
import { bind, type Bound } from "../native/ffi.ts";
import { type Launcher, libraryCandidates } from "./launcher.ts";
import { cString, system } from "./system.ts";

/** The parameters of each. It also has a form that returns at once, and takes a request after those. */
const collectives = {
  allgather: ["u64", "i32", "u64", "buffer", "i32", "u64", "u64"],
  allgatherv: ["buffer", "i32", "u64", "buffer", "buffer", "buffer", "u64", "u64"],
  reduceScatter: ["buffer", "buffer", "buffer", "u64", "u64", "u64"],
  bcast: ["buffer", "i32", "u64", "i32", "u64"],
} as const;

const signatures = {
  MPI_Init_thread: [["u64", "u64", "i32", "buffer"], "i32"],
  MPI_Comm_rank: [["u64", "buffer"], "i32"],
  MPI_Comm_size: [["u64", "buffer"], "i32"],
  MPI_Iallgather: [[...collectives.allgather, "buffer"], "i32"],
  MPI_Allgatherv: [collectives.allgatherv, "i32"],
  MPI_Iallgatherv: [[...collectives.allgatherv, "buffer"], "i32"],
  MPI_Reduce_scatter: [collectives.reduceScatter, "i32"],
  MPI_Ireduce_scatter: [[...collectives.reduceScatter, "buffer"], "i32"],
  MPI_Bcast: [collectives.bcast, "i32"],
  MPI_Ibcast: [[...collectives.bcast, "buffer"], "i32"],
  MPI_Test: [["buffer", "buffer", "buffer"], "i32"],
  MPI_Abort: [["u64", "i32"], "i32"],
  MPI_Finalize: [[], "i32"],
} as const;

const immediate = {
  MPI_Allgatherv: "MPI_Iallgatherv",
  MPI_Reduce_scatter: "MPI_Ireduce_scatter",
  MPI_Bcast: "MPI_Ibcast",
} as const;

interface Abi extends Record<"world" | "byte" | "float" | "sum" | "inPlace", bigint> {
  /** MPI_THREAD_FUNNELED: the process has threads, of which only this one calls. */
  readonly funneled: number;
}

const mpichAbi: Abi = {
  world: 0x44000000n,
  byte: 0x4c00010dn,
  float: 0x4c00040an,
  sum: 0x58000003n,
  inPlace: BigInt.asUintN(64, -1n),
  funneled: 1,
};
const standardAbi: Abi = { world: 0x101n, byte: 0x247n, float: 0x210n, sum: 0x21n, inPlace: 1n, funneled: 1024 };

function abiOf(path: string, handle: bigint): Abi {
  const symbol = (name: string): bigint => system().dlsym(handle, cString(name));
  if (symbol("MPI_Abi_get_version")) {
    const [major, minor] = [new Int32Array(1), new Int32Array(1)];
    bind(path, { MPI_Abi_get_version: [["buffer", "buffer"], "i32"] } as const).MPI_Abi_get_version(major, minor);
    if (major[0] >= 0) return standardAbi;
  }
  const [world, byte, float, sum] = ["comm_world", "byte", "float", "op_sum"].map((name) => symbol(`ompi_mpi_${name}`));
  return world ? { world, byte, float, sum, inPlace: 1n, funneled: 1 } : mpichAbi;
}

/** RTLD_NOW and RTLD_GLOBAL, without which Open MPI's plugins may not find it. */
const openFlags = process.platform === "darwin" ? 0xa : 0x102;

/** A sum goes in pieces of this many floats, so that MPI's own buffers stay small and in the cache. */
const floatsInPiece = 2 ** 18;
/** A waiting rank that has a core to itself spins at first: on a busy machine, each yield costs a whole time slice. */
const spinMilliseconds = 2;
/** It then yields, and after this long it sleeps. */
const yieldMilliseconds = 50;

/**
 * MPI_COMM_WORLD. An error in any call ends the whole job, as MPI does unless told otherwise. An array that a call is
 * given must have been made on an ArrayBuffer: the engine may move the bytes of a small one that was not.
 */
export class Mpi {
  readonly rank: number;
  readonly size: number;
  /** Set on all ranks or none. MPI's own waits spin, which starves the other ranks if they must share a core. */
  alwaysYields = false;
  readonly #calls: Bound<typeof signatures>;
  readonly #abi: Abi;
  readonly #piece = new Float32Array(floatsInPiece);
  readonly #counts: Int32Array;
  readonly #starts: Int32Array;
  readonly #request = new BigUint64Array(new ArrayBuffer(8));
  readonly #isDone = new Int32Array(1);
  readonly #status = new Int32Array(16);

  constructor(op: string, launcher: Launcher) {
    const advice = `${launcher.advice}, or name that launcher's library in GABBRO_MPI_LIBRARY`;
    const started = `${launcher.name} started this process`;
    if (process.platform === "win32") {
      throw new GabbroError("unsupported", `${op}: ${started}, but groups need Linux or macOS; on Windows use WSL`);
    }
    const candidates = libraryCandidates(launcher), open = (path: string) => system().dlopen(cString(path), openFlags);
    const path = candidates.find((each) => open(each) && system().dlsym(open(each), cString("MPI_Iallgather")));
    if (!path) {
      const problem = `${started}, but no MPI library opens (tried ${candidates.join(", ")})`;
      throw new GabbroError("library", `${op}: ${problem}; ${advice}`);
    }
    this.#abi = abiOf(path, open(path));
    this.#calls = bind(path, signatures);
    const [level, rank, size] = [new Int32Array(1), new Int32Array(1), new Int32Array(1)];
    this.#calls.MPI_Init_thread(0n, 0n, this.#abi.funneled, level);
    this.#calls.MPI_Comm_rank(this.#abi.world, rank);
    this.#calls.MPI_Comm_size(this.#abi.world, size);
    [this.rank, this.size] = [rank[0], size[0]];
    [this.#counts, this.#starts] = [0, 1].map(() => new Int32Array(new ArrayBuffer(4 * this.size)));
    if (this.size === (launcher.size || this.size) && this.size > launcher.rank) return;
    this.finalize();
    const problem = `${started} as rank ${launcher.rank} of ${launcher.size || "several"}, but ${path} sees a group ` +
      `of ${this.size}, so it is another MPI's library`;
    throw new GabbroError("library", `${op}: ${problem}; ${advice}`);
  }

  /** `all` has an equal part for each rank. Each has filled in its own, and gets the others. It may wait long. */
  gather(all: ArrayBufferView): void {
    const { inPlace, byte, world } = this.#abi;
    this.#calls.MPI_Iallgather(inPlace, 0, byte, all, all.byteLength / this.size, byte, world, this.#request);
    this.#wait();
  }

  broadcast(bytes: Uint8Array, root: number): void {
    const { byte, world } = this.#abi;
    this.#collective("MPI_Bcast", bytes, bytes.length, byte, root, world);
  }

  /**
   * Sums in place. MPI_Allreduce may add in another order on each rank, and so give each other bits. Here one rank
   * makes each sum, and the rest get a copy.
   */
  sum(values: Float32Array): void {
    const { float, sum, world } = this.#abi, { rank, size } = this;
    const own = this.#piece, counts = this.#counts, starts = this.#starts;
    for (let at = 0; at < values.length; at += size * floatsInPiece) {
      const part = values.subarray(at, at + size * floatsInPiece);
      for (let each = 0; each < size; each++) {
        starts[each] = Math.floor(part.length * each / size);
        counts[each] = Math.floor(part.length * (each + 1) / size) - starts[each];
      }
      this.#collective("MPI_Reduce_scatter", part, own, counts, float, sum, world);
      this.#collective("MPI_Allgatherv", own, counts[rank], float, part, counts, starts, float, world);
    }
  }

  /** An MPI's blocking calls have its best algorithms. */
  #collective<Name extends keyof typeof immediate>(
    name: Name,
    ...args: Parameters<Bound<typeof signatures>[Name]>
  ): void {
    if (!this.alwaysYields) return void Reflect.apply(this.#calls[name], undefined, args);
    Reflect.apply(this.#calls[immediate[name]], undefined, [...args, this.#request]);
    this.#wait();
  }

  /** It leaves the core to whoever needs it. */
  #wait(): void {
    for (const began = performance.now();;) {
      this.#calls.MPI_Test(this.#request, this.#isDone, this.#status);
      if (this.#isDone[0]) return;
      const waited = performance.now() - began;
      if (waited > yieldMilliseconds) system().usleep(200);
      else if (waited > spinMilliseconds || this.alwaysYields) system().sched_yield();
    }
  }

  /** Ends every process of the job. */
  abort(status: number): void {
    // MPICH's launcher drops what it has not yet passed on, which would be the very message that says why.
    system().usleep(100_000);
    this.#calls.MPI_Abort(this.#abi.world, status);
  }

  finalize(): void {
    this.#calls.MPI_Finalize();
  }
}
