// What a loader is given: a path, or an `hf:` name, whose files are brought into the cache first.

import { stat } from "node:fs/promises";
import { GabbroError } from "../native/error.ts";
import {
  checkArguments,
  checkOptions,
  checkSignal,
  invalidArgument,
  shown,
  throwIfAborted,
} from "../tensor/arguments.ts";
import { checkPath, type FilePath, isHubName } from "./errors.ts";
import type { Purpose } from "./hub/choose.ts";
import { Input } from "./input.ts";

/** How far the loading of a model has come. */
export interface LoadProgress {
  /** The file in hand. */
  readonly file: string;
  /** The bytes that are done. */
  readonly loaded: number;
  /** The bytes of all the files that are known to be needed. */
  readonly total: number;
}

/** Options of every function that takes an `hf:` name. */
export interface LoadOptions {
  /** Called as bytes arrive, in place of the bar that a terminal would show. */
  onProgress?: (progress: LoadProgress) => void;
  /** Aborting it rejects the call with the code `"aborted"`. */
  signal?: AbortSignal;
}

export const loadOptions = ["onProgress", "signal"] as const;

export interface Located {
  readonly path: string;
  /** Downloads a file that the first one names, by its path in the cache. */
  readonly fetch?: (path: string) => Promise<void>;
}

export function checkLoadOptions(op: string, { onProgress, signal }: LoadOptions): void {
  if (onProgress !== undefined && typeof onProgress !== "function") {
    throw invalidArgument(op, `onProgress must be a function, not ${shown(onProgress)}`);
  }
  throwIfAborted(op, checkSignal(op, signal));
}

const hubPage = /^https:\/\/(?:huggingface|hf)\.co\/([\w.-]+\/[\w.-]+)(?:\/(?:blob|resolve|tree)\/([^/?#]+)([^?#]*))?/;

/** Other libraries take a repository's bare name, and a browser gives its address. */
async function checkNotOnHub(op: string, source: FilePath): Promise<void> {
  if (typeof source !== "string" && !(source instanceof URL)) return;
  const text = String(source), [, repo, revision = "main", path = ""] = hubPage.exec(text) ?? [];
  if (repo) {
    const name = `hf:${repo}${revision === "main" ? "" : `@${revision}`}${path}`;
    throw invalidArgument(op, `${text} is not a local file; name it as "${name}"`);
  }
  if (!/^\w[\w.-]*\/\w[\w.-]*$/.test(text) || /\.[a-z]+$/.test(text)) return;
  if (await stat(text).then(() => true, ({ code }) => code !== "ENOENT")) return;
  const advice = `if it is a repository on Hugging Face, write "hf:${text}"`;
  throw new GabbroError("io", `${op}: cannot read ${text}: there is no such file or folder; ${advice}`);
}

async function locate(op: string, source: FilePath, purpose: Purpose, options: LoadOptions): Promise<Located> {
  checkLoadOptions(op, options);
  if (!isHubName(source)) {
    await checkNotOnHub(op, source);
    return { path: checkPath(op, source) };
  }
  const { locateInHub } = await import("./hub/repository.ts");
  return await locateInHub(op, String(source), purpose, options);
}

/** The file or folder on this machine, with all the files that go with it. */
export async function localPath(op: string, source: FilePath, purpose: Purpose, options: LoadOptions): Promise<string> {
  return (await locate(op, source, purpose, options)).path;
}

/** Opens the file. Those that it names are downloaded when they are opened. */
export async function openSource(op: string, source: FilePath, purpose: Purpose, options: LoadOptions): Promise<Input> {
  const { path, fetch } = await locate(op, source, purpose, options);
  return Object.assign(await Input.open(op, path), { fetchBeside: fetch, signal: options.signal });
}

/**
 * Brings one file of a Hugging Face repository into the cache, with its shards or parts, and gives its local path. A
 * local path is given back as it is.
 *
 * @example
 * ```ts ignore
 * const path = await gb.downloadFile("hf:microsoft/resnet-50/config.json");
 * ```
 */
export async function downloadFile(source: FilePath, options: LoadOptions = {}): Promise<string> {
  const op = "downloadFile";
  checkArguments(op, arguments, 2);
  return await localPath(op, source, "file", checkOptions(op, options, loadOptions));
}
