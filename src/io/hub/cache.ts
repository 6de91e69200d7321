// A repository's folder in the cache that Python's huggingface_hub keeps:
//
//   refs/REVISION           the commit that it named when it was last asked for
//   trees/COMMIT.json       the commit's files
//   blobs/HASH              a file's contents
//   snapshots/COMMIT/PATH   a link to its blob
//
// Each appears whole or not at all, so processes share the folder without locks.

import { link, mkdir, readdir, readFile, rm, stat, symlink } from "node:fs/promises";
import { dirname, join, relative, sep } from "node:path";
import { renameWithRetries } from "../../native/rename.ts";
import { withIo } from "../errors.ts";
import { replaceFile, type Write } from "../output.ts";
import { cacheFolder } from "./settings.ts";

/** A file of a commit, as `trees/` has it. */
export interface Listed {
  readonly size: number;
  readonly blob_id?: string;
  readonly lfs_sha256?: string;
  readonly lfs_size?: number;
  readonly xet_hash?: string;
}

/** By path in the repository. */
export type Listing = ReadonlyMap<string, Listed>;

const treeVersion = 1;

export const isCommit = (text: string): boolean => /^[0-9a-f]{40}$/.test(text);

/** Undefined if the hub hides it, as it does for a gated file. */
export function blobName(file: Listed): string | undefined {
  return (file.lfs_sha256 ?? file.blob_id)?.match(/^[0-9a-f]+$/)?.[0];
}

export async function isFile(path: string): Promise<boolean> {
  return (await stat(path).catch(() => undefined))?.isFile() ?? false;
}

export class Cache {
  readonly folder: string;

  constructor(readonly op: string, repo: string) {
    this.folder = join(cacheFolder(), `models--${repo.replace("/", "--")}`);
  }

  snapshot(commit: string): string {
    return join(this.folder, "snapshots", commit);
  }

  async commit(revision: string): Promise<string | undefined> {
    if (isCommit(revision)) return revision;
    const commit = (await readFile(join(this.folder, "refs", revision), "utf8").catch(() => "")).trim();
    return isCommit(commit) ? commit : undefined;
  }

  /** Undefined if it was never kept, or cannot be read. */
  async listing(commit: string): Promise<Listing | undefined> {
    try {
      const tree = JSON.parse(await readFile(join(this.folder, "trees", `${commit}.json`), "utf8"));
      return tree.format_version === treeVersion ? new Map(Object.entries(tree.files)) : undefined;
    } catch {
      return undefined;
    }
  }

  /** The paths of the commit's files that have been downloaded. */
  async downloaded(commit: string): Promise<string[]> {
    const folder = this.snapshot(commit), found: string[] = [];
    for (const path of await readdir(folder, { recursive: true }).catch(() => [])) {
      if (await isFile(join(folder, path))) found.push(path.replaceAll(sep, "/"));
    }
    return found;
  }

  async remember(revision: string, commit: string, listing: Listing): Promise<void> {
    const writeText = (path: string, text: string) => {
      return this.write(join(this.folder, path), (write) => write(new TextEncoder().encode(text)));
    };
    if ([...listing.values()].every(blobName)) {
      const tree = { format_version: treeVersion, files: Object.fromEntries(listing) };
      await writeText(`trees/${commit}.json`, JSON.stringify(tree));
    }
    if (await this.commit(revision) !== commit) await writeText(`refs/${revision}`, commit);
  }

  async write(path: string, fill: (write: Write) => Promise<void>): Promise<void> {
    await withIo(this.op, `write ${path}`, () => mkdir(dirname(path), { recursive: true }));
    await replaceFile(this.op, path, fill);
  }

  link(path: string, blob: string): Promise<void> {
    return withIo(this.op, `write ${path}`, async () => {
      await mkdir(dirname(path), { recursive: true });
      const temporary = `${blob}.${crypto.randomUUID()}`;
      try {
        // On Windows, few users may make symbolic links.
        await symlink(relative(dirname(path), blob), temporary, "file").catch(() => link(blob, temporary));
        await renameWithRetries(temporary, path);
      } finally {
        await rm(temporary, { force: true });
      }
    });
  }
}
