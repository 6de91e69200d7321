// Where the links beside a model file may lead. A file that names another must not reach the rest of the disk by them.

import { realpath, stat } from "node:fs/promises";
import { basename, dirname, isAbsolute, join, relative, sep } from "node:path";

const sharedBlobsMarker = ".huggingface-shared-blobs";

export function isWithin(folder: string, path: string): boolean {
  const way = relative(folder, path);
  return !isAbsolute(way) && way.split(sep)[0] !== "..";
}

/** Whether `target`, a real path, belongs with the file at `naming`: in its folder, or where that file is stored. */
export async function belongsWith(naming: string, target: string): Promise<boolean> {
  const homes = [await realpath(dirname(naming)), dirname(await realpath(naming))];
  if (homes.some((home) => isWithin(home, target))) return true;
  const users = await usersOfBlob(target);
  return users !== undefined && homes.some((home) => isWithin(users, home));
}

/**
 * The folder whose files may link to a blob of Hugging Face's cache. Those in `CACHE/REPO/snapshots` link to
 * `CACHE/REPO/blobs/HASH`, which may link on to `CACHE/blobs/XX/HASH`, a store that all repositories share.
 */
async function usersOfBlob(path: string): Promise<string | undefined> {
  const parent = dirname(path), grandparent = dirname(parent);
  if (basename(parent) === "blobs") return join(grandparent, "snapshots");
  if (basename(grandparent) !== "blobs") return undefined;
  const marker = await stat(join(grandparent, sharedBlobsMarker)).catch(() => undefined);
  return marker?.isFile() ? dirname(grandparent) : undefined;
}
