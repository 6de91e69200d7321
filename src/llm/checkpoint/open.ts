import { stat } from "node:fs/promises";
import { resolve } from "node:path";
import { checkPath, type FilePath, withIo } from "../../io/errors.ts";
import type { Checkpoint } from "./checkpoint.ts";
import { op } from "./fields.ts";
import { openFolder } from "./folder.ts";
import { openGgufCheckpoint } from "./gguf.ts";

/** Reads all but the weights of a Hugging Face folder or a GGUF file, which may be the first part of a split one. */
export async function openCheckpoint(source: FilePath): Promise<Checkpoint> {
  const path = resolve(checkPath(op, source)), found = await withIo(op, `read ${path}`, () => stat(path));
  return await (found.isDirectory() ? openFolder(path) : openGgufCheckpoint(path));
}
