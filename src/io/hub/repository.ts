// From an `hf:` name to files in the cache. The hub is asked only when the cache cannot answer.

import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join, posix, relative, sep } from "node:path";
import { GabbroError } from "../../native/error.ts";
import { shown, throwIfAborted } from "../../tensor/arguments.ts";
import { readHeader } from "../gguf/header.ts";
import { Input } from "../input.ts";
import type { LoadOptions, Located } from "../source.ts";
import { blobName, Cache, isFile, type Listed, type Listing } from "./cache.ts";
import { type Choice, choose, chooseFile, type Purpose } from "./choose.ts";
import type { Client } from "./client.ts";
import { type HubName, isPlainPath, parseName } from "./name.ts";
import { Downloads } from "./progress.ts";
import { isOffline } from "./settings.ts";

/** Far more than any GGUF file's vocabulary takes. */
const mostMetadataBytes = 2 ** 26;

/** The download of each blob that this process is making, so that calls that overlap make it once. */
const inFlight = new Map<string, Promise<void>>();

/** Waits for another call's work, whatever comes of it. */
async function settled(op: string, work: Promise<void>, signal: AbortSignal | undefined): Promise<void> {
  const { promise, resolve } = Promise.withResolvers<unknown>();
  signal?.addEventListener("abort", resolve);
  work.then(resolve, resolve);
  if (!signal?.aborted) await promise;
  signal?.removeEventListener("abort", resolve);
  throwIfAborted(op, signal);
}

export async function locateInHub(op: string, text: string, purpose: Purpose, options: LoadOptions): Promise<Located> {
  const repository = new Repository(op, text, purpose, options), { cache, name } = repository;
  const cached = await cache.commit(name.revision);
  if (cached) {
    const found = await repository.fromCache(cached, await cache.listing(cached));
    if (found) return found;
  }
  let latest: { commit: string; listing: Listing };
  try {
    latest = await (await repository.client()).list();
  } catch (error) {
    if (!cached || (error as GabbroError).code === "aborted") throw error;
    // Other programs keep no listing. What they downloaded is then all there is to choose from.
    const listing = await cache.listing(cached);
    const paths = listing ? [...listing.keys()] : await cache.downloaded(cached);
    if (listing) choose(op, text, name.path, paths, purpose);
    return await repository.fromCache(
      cached,
      new Map(paths.map((path) => [path, listing?.get(path) ?? { size: 0 }])),
    ) ??
      Promise.reject(error);
  }
  const { commit, listing } = latest;
  const path = await repository.fetch(commit, listing, choose(op, text, name.path, [...listing.keys()], purpose));
  await cache.remember(name.revision, commit, listing);
  return repository.located(commit, listing, path);
}

class Repository {
  readonly name: HubName;
  readonly cache: Cache;
  readonly #downloads: Downloads;

  constructor(readonly op: string, readonly text: string, readonly purpose: Purpose, readonly options: LoadOptions) {
    this.name = parseName(op, text);
    this.cache = new Cache(op, this.name.repo);
    this.#downloads = new Downloads(options.onProgress);
  }

  async client(revision = this.name.revision): Promise<Client> {
    const { op, text, cache } = this;
    if (isOffline()) {
      throw new GabbroError(
        "io",
        `${op}: ${text} needs files that are not in ${cache.folder}, and HF_HUB_OFFLINE is set`,
      );
    }
    const { Client } = await import("./client.ts");
    return new Client(op, { ...this.name, revision }, this.options.signal);
  }

  /** Undefined unless all that is needed is there. With no listing, that is known only of a file that is named. */
  async fromCache(commit: string, listing: Listing | undefined): Promise<Located | undefined> {
    const { op, text, name, purpose } = this, snapshot = this.cache.snapshot(commit);
    let choice = chooseFile(name.path, purpose);
    try {
      if (listing) choice = choose(op, text, name.path, [...listing.keys()], purpose);
    } catch {
      return undefined;
    }
    const vocabulary = this.#vocabularyPath(listing, choice);
    if (vocabulary && await isFile(vocabulary)) return { path: vocabulary };
    for (const path of [...choice.files, ...await this.#shards(commit, choice)]) {
      if (!await isFile(this.#place(commit, path))) return undefined;
    }
    return this.located(commit, listing, join(snapshot, choice.path));
  }

  /** Downloads what is missing, and gives the path for the loader. */
  async fetch(commit: string, listing: Listing, choice: Choice): Promise<string> {
    const path = join(this.cache.snapshot(commit), choice.path), vocabulary = this.#vocabularyPath(listing, choice);
    if (vocabulary && !await isFile(path)) {
      await this.#downloadVocabulary(commit, choice.path, listing.get(choice.path)!, vocabulary);
      return vocabulary;
    }
    await this.#download(commit, listing, choice.files);
    await this.#download(commit, listing, await this.#shards(commit, choice));
    return path;
  }

  located(commit: string, listing: Listing | undefined, path: string): Located {
    const fetch = async (beside: string) => {
      if (await isFile(beside)) return;
      listing ??= (await (await this.client(commit)).list()).listing;
      await this.#download(commit, listing, [relative(this.cache.snapshot(commit), beside).replaceAll(sep, "/")]);
    };
    return { path, fetch };
  }

  #place(commit: string, path: string): string {
    if (path === "" || isPlainPath(path)) return join(this.cache.snapshot(commit), path);
    throw new GabbroError("invalid_file", `${this.op}: ${this.text} names the file ${shown(path)}, outside its folder`);
  }

  /** Those of the choice's index, once that is there. Its loader says what is wrong with one that is damaged. */
  async #shards(commit: string, { files }: Choice): Promise<string[]> {
    const index = files.find((path) => path.endsWith(".index.json"));
    if (!index) return [];
    try {
      const places: string[] = Object.values(JSON.parse(await readFile(this.#place(commit, index), "utf8")).weight_map);
      return [...new Set(places)].filter(isPlainPath).map((shard) => posix.join(posix.dirname(index), shard));
    } catch {
      return [];
    }
  }

  async #download(commit: string, listing: Listing, paths: readonly string[]): Promise<void> {
    const { op, cache } = this, missing: { path: string; file: Listed; blob: string }[] = [];
    for (const path of paths) {
      const place = this.#place(commit, path), file = listing.get(path);
      if (await isFile(place)) continue;
      if (!file) throw new GabbroError("io", `${op}: ${this.text} needs ${path}, which is not in its repository`);
      const name = blobName(file);
      if (!name && /^\*+$/.test(file.lfs_sha256 ?? "")) throw (await this.client()).gated();
      if (!name) {
        throw new GabbroError("invalid_file", `${op}: the hub lists ${path} of ${this.text} with no valid hash`);
      }
      const blob = join(cache.folder, "blobs", name);
      if (await isFile(blob)) await cache.link(place, blob);
      else missing.push({ path, file, blob });
    }
    using _bar = this.#downloads.expecting(missing.reduce((sum, { file }) => sum + file.size, 0));
    for (const { path, file, blob } of missing) {
      while (inFlight.has(blob)) await settled(op, inFlight.get(blob)!, this.options.signal);
      const download = this.#downloadBlob(commit, path, file, blob).finally(() => inFlight.delete(blob));
      inFlight.set(blob, download);
      await download;
      await cache.link(this.#place(commit, path), blob);
    }
  }

  async #downloadBlob(commit: string, path: string, file: Listed, blob: string): Promise<void> {
    if (await isFile(blob)) return this.#downloads.add(path, file.size);
    const client = await this.client(), hash = createHash("sha256");
    await this.cache.write(blob, async (write) => {
      for await (const bytes of client.read(commit, path, file.size)) {
        hash.update(bytes);
        await write(bytes);
        this.#downloads.add(path, bytes.length);
      }
      if (file.lfs_sha256 && hash.digest("hex") !== file.lfs_sha256) throw client.damaged(path);
    });
  }

  /** Where the metadata of a GGUF file are kept, if a tokenizer is all that is wanted of it. */
  #vocabularyPath(listing: Listing | undefined, { path }: Choice): string | undefined {
    const file = this.purpose === "tokenizer" && /\.gguf$/i.test(path) ? listing?.get(path) : undefined;
    const name = file && blobName(file);
    return name && join(this.cache.folder, "vocabularies", `${name}.gguf`);
  }

  /** Keeps the start of a GGUF file, as a file that has no tensors. Only reading it tells how much is enough. */
  async #downloadVocabulary(commit: string, path: string, { size }: Listed, target: string): Promise<void> {
    const pieces: Uint8Array[] = [], most = Math.min(size, mostMetadataBytes);
    const start = () => Buffer.concat(pieces).fill(0, Math.min(8, length), Math.min(16, length));
    let length = 0, nextTry = 2 ** 16;
    for await (const bytes of (await this.client()).read(commit, path, size)) {
      pieces.push(bytes);
      if ((length += bytes.length) >= most) break;
      if (length < nextTry) continue;
      if (await readHeader(Input.of(this.op, start())).then(() => true, () => false)) break;
      nextTry = length * 2;
    }
    await this.cache.write(target, (write) => write(start()));
  }
}
