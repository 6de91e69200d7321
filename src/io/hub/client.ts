// Requests to the hub, and what its refusals mean.

import { setTimeout as sleep } from "node:timers/promises";
import { downloadFile, listFiles, modelInfo } from "@huggingface/hub";
import { GabbroError } from "../../native/error.ts";
import { invalidArgument, throwIfAborted } from "../../tensor/arguments.ts";
import { isCommit, type Listed, type Listing } from "./cache.ts";
import type { HubName } from "./name.ts";
import { accessToken, endpoint, patienceSeconds } from "./settings.ts";

/** In milliseconds, before each new try at a download that has come no further. */
const pauses = [100, 1000];

/** The hub gave no answer, or one that may be different later. */
class Unreachable extends GabbroError {}

/** One exchange with the hub, which ends if the hub falls silent. */
class Exchange {
  readonly #controller = new AbortController();
  readonly signal: AbortSignal;
  /** The library's streams reduce an error to its message. */
  refusal: GabbroError | undefined;
  status = 0;

  constructor(signal: AbortSignal | undefined) {
    this.signal = AbortSignal.any([this.#controller.signal, ...signal ? [signal] : []]);
  }

  async wait<Result>(answer: Promise<Result>): Promise<Result> {
    const seconds = patienceSeconds();
    const timer = setTimeout(() => this.#controller.abort(new Error(`no answer for ${seconds} s`)), seconds * 1000);
    try {
      return await answer;
    } finally {
      clearTimeout(timer);
    }
  }

  [Symbol.dispose](): void {
    this.#controller.abort();
  }
}

export class Client {
  readonly #hubUrl = endpoint();

  constructor(readonly op: string, readonly name: HubName, readonly signal: AbortSignal | undefined) {}

  /** The commit that the revision names now, and its files. */
  async list(): Promise<{ commit: string; listing: Listing }> {
    const { repo, revision } = this.name;
    using exchange = new Exchange(this.signal);
    const route = this.#route(exchange);
    try {
      const commit = isCommit(revision)
        ? revision
        : (await exchange.wait(modelInfo({ name: repo, revision, additionalFields: ["sha"], ...route }))).sha;
      if (!isCommit(commit)) throw new Error("its answer names no commit");
      const files = listFiles({ repo, revision: commit, recursive: true, ...route });
      const listing = new Map<string, Listed>();
      for (let next; !(next = await exchange.wait(files.next())).done;) {
        const { type, path, size, oid, lfs, xetHash } = next.value;
        if (type !== "file") continue;
        listing.set(path, { size, blob_id: oid, lfs_sha256: lfs?.oid, lfs_size: lfs?.size, xet_hash: xetHash });
      }
      return { commit, listing };
    } catch (error) {
      throw this.#failure(exchange, `list ${repo}`, error);
    }
  }

  /** A file's bytes, in order. A connection that breaks is taken up where it stopped. */
  async *read(commit: string, path: string, size: number): AsyncGenerator<Uint8Array> {
    const { repo } = this.name;
    const url = `${this.#hubUrl}/${repo}/resolve/${commit}/${path.split("/").map(encodeURIComponent).join("/")}`;
    for (let done = 0, failures = 0; done < size;) {
      using exchange = new Exchange(this.signal);
      const start = done;
      try {
        const blob = await downloadFile({
          repo,
          path,
          downloadInfo: { url, size, etag: "" },
          ...this.#route(exchange),
        });
        const reader = blob!.slice(start).stream().getReader();
        for (let received = 0, next; !(next = await exchange.wait(reader.read())).done; received += next.value.length) {
          // A server that knows no ranges starts again from the first byte.
          const fresh = next.value.subarray(Math.max(0, done - received - (exchange.status === 206 ? start : 0)));
          if ((done += fresh.length) > size) throw (exchange.refusal = this.damaged(path));
          if (fresh.length > 0) yield fresh;
        }
        if (done < size) throw new Error(`it ended after ${done} of ${size} bytes`);
      } catch (error) {
        const failure = this.#failure(exchange, `download ${path} of ${repo}`, error);
        if (done > start) failures = 0;
        if (!(failure instanceof Unreachable) || failures === pauses.length) throw failure;
        await sleep(pauses[failures++], undefined, { signal: this.signal }).catch(() => {});
      }
    }
  }

  damaged(path: string): GabbroError {
    const problem = `what arrived is not the file that ${this.#hubUrl} lists; try again`;
    return new GabbroError("io", `${this.op}: cannot download ${path} of ${this.name.repo}: ${problem}`);
  }

  gated(): GabbroError {
    const { repo } = this.name, advice = `ask for access at ${this.#hubUrl}/${repo}, and set HF_TOKEN to your token`;
    return new GabbroError("io", `${this.op}: the repository ${repo} is gated; ${advice}`);
  }

  /** The library's options. It has none for a signal, and takes only tokens of huggingface.co's own form. */
  #route(exchange: Exchange): { hubUrl: string; fetch: typeof fetch } {
    const send = async (url: string | URL | Request, init?: RequestInit): Promise<Response> => {
      const headers = new Headers(init?.headers), token = await accessToken();
      if (token && !/^[!-~]+$/.test(token)) {
        throw exchange.refusal = invalidArgument(this.op, "the Hugging Face token has characters that no token has");
      }
      if (token && new URL(String(url)).origin === new URL(this.#hubUrl).origin) {
        headers.set("Authorization", `Bearer ${token}`);
      }
      const response = await fetch(url, { ...init, headers, signal: exchange.signal });
      exchange.status = response.status;
      if (response.ok) return response;
      exchange.refusal = this.#refusal(response, token !== undefined);
      throw new Error(`the server answered ${response.status}`);
    };
    return { hubUrl: this.#hubUrl, fetch: send as typeof fetch };
  }

  #refusal({ status, headers }: Response, hasToken: boolean): GabbroError | undefined {
    const { repo, revision } = this.name, code = headers.get("X-Error-Code");
    const refusal = (problem: string) => new GabbroError("io", `${this.op}: ${problem}`);
    if (code === "GatedRepo") return this.gated();
    if (code === "RevisionNotFound") return refusal(`the repository ${repo} has no revision ${revision}`);
    if (code === "EntryNotFound" || ![401, 403, 404].includes(status)) return undefined;
    const access = hasToken
      ? "your token (HF_TOKEN) gives no access to it"
      : "it is private or gated and needs HF_TOKEN";
    return refusal(`the repository ${repo} was not found, or ${access} (${this.#hubUrl} answered ${status})`);
  }

  #failure(exchange: Exchange, doing: string, error: unknown): GabbroError {
    throwIfAborted(this.op, this.signal);
    const cause = exchange.signal.aborted ? exchange.signal.reason : error;
    const problem = `cannot ${doing} from ${this.#hubUrl}: ${cause instanceof Error ? cause.message : cause}`;
    return exchange.refusal ?? new Unreachable("io", `${this.op}: ${problem}`, { cause });
  }
}
