// Replaces a file all at once: whatever happens, its name holds either the old contents or the new.

import { type FileHandle, open, readdir, realpath, rm, stat } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { renameWithRetries } from "../native/rename.ts";
import { withIo } from "./errors.ts";

export type Write = (bytes: Uint8Array) => Promise<void>;

/** A temporary file that nobody has written to for this long was left by a process that died. */
const abandonedAfterMs = 60_000;

/** The last save begun to each path. Saves take turns, so the one called last is the one that stays. */
const lastSave = new Map<string, Promise<unknown>>();

export async function replaceFile(op: string, path: string, fill: (write: Write) => Promise<void>): Promise<void> {
  const absolute = resolve(path);
  const save = () => withIo(op, `write ${path}`, () => writeAndRename(absolute, fill));
  const turn = Promise.resolve(lastSave.get(absolute)).then(save, save);
  lastSave.set(absolute, turn);
  try {
    await turn;
  } finally {
    if (lastSave.get(absolute) === turn) lastSave.delete(absolute);
  }
}

async function writeAndRename(path: string, fill: (write: Write) => Promise<void>): Promise<void> {
  const old = await stat(path).catch(() => undefined);
  if (old && !old.isFile()) throw new Error(old.isDirectory() ? "it is a folder" : "it is not a regular file");
  const target = old ? await realpath(path) : path;
  const folder = dirname(target), prefix = `.${basename(target).slice(0, 50)}.gabbro-`;
  await removeAbandoned(folder, prefix).catch(() => {});
  const temporary = join(folder, prefix + crypto.randomUUID());
  const handle = await open(temporary, "wx", old ? old.mode & 0o777 : undefined);
  try {
    try {
      // The umask has had its say in `open`. Some file systems have no modes to set.
      if (old) await handle.chmod(old.mode & 0o777).catch(() => {});
      await fill((bytes) => writeAll(handle, bytes));
      await handle.sync();
    } finally {
      await handle.close();
    }
    await renameWithRetries(temporary, target);
  } catch (error) {
    // What locked it against the rename may lock it against this too. A later save removes it.
    await rm(temporary, { force: true }).catch(() => {});
    throw error;
  }
  // This makes the new name last through a power cut. Windows and some network file systems cannot do it.
  await open(folder).then((opened) => opened.sync().finally(() => opened.close())).catch(() => {});
}

async function writeAll(handle: FileHandle, bytes: Uint8Array): Promise<void> {
  for (let done = 0; done < bytes.length;) done += (await handle.write(bytes, done, bytes.length - done)).bytesWritten;
}

async function removeAbandoned(folder: string, prefix: string): Promise<void> {
  for (const name of await readdir(folder)) {
    const path = join(folder, name);
    if (name.startsWith(prefix) && (await stat(path)).mtimeMs < Date.now() - abandonedAfterMs) await rm(path);
  }
}
