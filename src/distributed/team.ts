// A group of several ranks, as the library's own loops see it.

import { AsyncLocalStorage } from "node:async_hooks";
import type { Gradients } from "../autograd/backward.ts";
import type { Feed } from "../data/feed.ts";
import { allocateTensor, readBytes } from "../graph/storage.ts";
import { identityOf } from "../graph/trace.ts";
import type { Network } from "../model/network.ts";
import type { Tensors } from "../nn/symbolic.ts";
import { persistent } from "../ops/create.ts";
import { zeros } from "../ops/mod.ts";
import { invalidArgument, shown } from "../tensor/arguments.ts";
import { outsideScopes } from "../tensor/scope.ts";
import { modes, type Observer, withModes } from "../tensor/modes.ts";
import { randomState, setRandomState } from "../tensor/random_state.ts";
import { type Tensor, tensorCount } from "../tensor/tensor.ts";
import { bytesOf, Collectives, writeParts } from "./collectives.ts";
import { dealtRows, joinedBatches } from "./feeds.ts";
import { outlastsTrace, sumGradients, type Summed, type SumOptions } from "./gradients.ts";
import type { Link } from "./link.ts";
import { Models } from "./models.ts";
import { type Portion, Share, type Sharing } from "./share.ts";

/** The calls that a task has started, or the program itself. */
interface Turns {
  last?: Promise<unknown>;
}

export class Team {
  readonly collectives: Collectives;
  readonly models: Models = new Models(this);
  /** Set once a step has needed the size of the whole batch, or all its rows. Each place then has a plan of its own. */
  plansForPlaces = false;
  readonly #turns = new AsyncLocalStorage<Turns>();
  readonly #programTurns: Turns = {};
  /** The tensors that have had rank 0's contents. Their numbers are the same on all ranks. */
  readonly #numbers = new WeakMap<Tensor, number>();
  #adopted = 0;

  constructor(readonly link: Link) {
    this.collectives = new Collectives(link);
  }

  get isLeader(): boolean {
    return this.link.rank === 0;
  }

  /**
   * Runs a call such as `fit`, which then succeeds on all ranks or on none. Calls that overlap take turns, since each
   * rank would interleave their exchanges in an order of its own. One from a callback runs within its caller's turn.
   */
  async task<Result>(op: string, run: () => Promise<Result>): Promise<Result> {
    const turns = this.#turns.getStore() ?? this.#programTurns;
    const start = () => this.#turns.run({}, () => this.#jointly(op, run));
    const turn = turns.last = turns.last ? turns.last.then(start, start) : start();
    try {
      return await turn;
    } finally {
      if (turns.last === turn) turns.last = undefined;
    }
  }

  async #jointly<Result>(op: string, run: () => Promise<Result>): Promise<Result> {
    try {
      this.link.meet(`the start of ${op}`);
      const result = await run();
      this.link.meet(`the end of ${op}`);
      return result;
    } catch (error) {
      this.link.fail(error);
      throw error;
    }
  }

  /** Throws on all ranks unless all state the same facts. `advice` may depend on the subject that differs. */
  checkSame(op: string, facts: Record<string, unknown>, advice: (subject: string) => string): void {
    const texts = Object.fromEntries(Object.entries(facts).map(([subject, fact]) => [subject, textOf(fact)]));
    const all = this.link.gatherValues(`${op}'s comparison of the ranks`, texts), [first] = all;
    for (const [rank, other] of all.entries()) {
      const subject = Object.keys({ ...first, ...other }).find((key) => first[key] !== other[key]);
      if (subject === undefined) continue;
      const [a, b] = [first, other].map((each) => each[subject] ?? "none");
      const problem = `the ranks differ in ${subject}: rank 0 has ${a}, but rank ${rank} has ${b}`;
      throw invalidArgument(op, `${problem}; ${advice(subject)}`);
    }
  }

  shareRandomState(op: string): void {
    setRandomState(this.link.gatherValues(`${op}'s random state`, randomState())[0]);
  }

  /** Gives a tensor rank 0's contents, now, even within a trace. */
  adopt(op: string, x: Tensor): void {
    if (!this.#numbers.has(x)) this.#numbers.set(x, this.#adopted++);
    persistent(() => {
      const contents = this.collectives.broadcast(op, x, () => 0);
      if (!this.isLeader) x.assign(contents);
    });
  }

  /** `adopt`, unless that has been done. Gives the tensor's number. */
  adoptOnce(op: string, given: Tensor): number {
    const x = identityOf(given);
    if (!this.#numbers.has(x)) this.adopt(op, x);
    return this.#numbers.get(x) as number;
  }

  /** The root's tensors, on the CPU of each other rank. The root itself gets none. */
  send(op: string, tensors: Record<string, Tensor>, root: number): Record<string, Tensor> {
    const isRoot = this.link.rank === root;
    const own = Object.entries(isRoot ? tensors : {}).map(([name, { shape, dtype }]) => ({ name, shape, dtype }));
    const received = this.link.gatherValues(op, own)[root].flatMap(({ name, shape, dtype }) =>
      persistent(() => {
        const x = isRoot ? tensors[name] : zeros(shape, { dtype, device: "cpu" });
        const contents = this.collectives.broadcast(op, x, () => root);
        return isRoot ? [] : [[name, contents] as const];
      })
    );
    return Object.fromEntries(received);
  }

  /** The rows that the ranks have of a step's result, in order, on the CPU. It frees `own`, which is dense. */
  joinRows(op: string, own: Tensor, { isIdle }: Portion): Tensor {
    using x = own;
    const text = `${op}'s rows of ${x.dtype} ${shown(x.shape.slice(1))}`;
    const bytes = new Uint8Array(isIdle ? 0 : bytesOf(x));
    readBytes(op, x, 0, bytes);
    const rows = this.link.meet(text, [isIdle ? 0 : x.shape[0]]).reduce((total, [count]) => total + count, 0);
    const parts = this.link.gatherBytes(text, bytes);
    const whole = outsideScopes(() => allocateTensor(op, x.shape.with(0, rows), x.dtype, "cpu"));
    writeParts(op, whole, parts);
    return whole;
  }

  /** This rank's portions of the batches. It takes over the feed. */
  feed(op: string, feed: Feed, model: Network<Tensors>): Feed {
    return feed.isOfIterable ? joinedBatches(op, this, feed, model) : dealtRows(this, feed);
  }

  /** The most batches that all ranks are ready to run next. */
  readonly agreeOnChunk = (most: number): number => Math.min(...this.link.meet("the next batches", [most]).flat());

  /** Within the trace of a step on so many rows. Each replay asks anew for its portion. */
  share(rows: number, sharing: Sharing, portion: () => Portion): Share {
    return new Share(this.link, rows, sharing, portion);
  }

  /** Sums gradients over the ranks, and with them some more f32 tensors. */
  sumGradients(op: string, gradients: Gradients, options: SumOptions): Summed {
    return sumGradients(op, this, gradients, options);
  }

  /**
   * Runs the loss of a hand-written step. Each parameter that the step may update has rank 0's contents before it is
   * first read, but for one that the loss itself makes, which may be a rank's own data.
   */
  onEqualShares<Result>(op: string, loss: () => Result, params: ReadonlySet<Tensor> | undefined): Result {
    const outer = modes.observer, { rank, size } = this.link, start = tensorCount();
    const isUpdated = (x: Tensor): boolean => x.isParameter && x.order < start && (params?.has(identityOf(x)) ?? true);
    const observer: Observer = {
      read: (x) => {
        if (isUpdated(x) && outlastsTrace(x)) this.adoptOnce(op, x);
        outer?.read(x);
      },
      assign: (target) => outer?.assign(target),
      draw: (fresh) => outer?.draw(fresh) ?? fresh(),
    };
    const portion = { first: rank, total: size, isIdle: false, lead: 0 };
    const share = this.share(1, { team: this, isUniform: true, totalIfFew: size }, () => portion);
    return withModes({ observer, share }, loss);
  }
}

function textOf(fact: unknown): string {
  if (typeof fact === "string") return fact;
  return JSON.stringify(fact, (_, value) => typeof value === "function" ? `function ${value.name}` : value) ?? "none";
}
