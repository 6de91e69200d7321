import { stat } from "node:fs/promises";
import { resolve } from "node:path";
import { type FilePath, withIo } from "../../io/errors.ts";
import { type LoadOptions, localPath } from "../../io/source.ts";
import type { Checkpoint } from "./checkpoint.ts";
import { op } from "./fields.ts";
import { openFolder } from "./folder.ts";
import { openGgufCheckpoint } from "./gguf.ts";

/** Reads all but the weights of a Hugging Face folder or a GGUF file, which may be the first part of a split one. */
export async function openCheckpoint(source: FilePath, options: LoadOptions = {}): Promise<Checkpoint> {
  const path = resolve(await localPath(op, source, "llm", options));
  const found = await withIo(op, `read ${path}`, () => stat(path));
  return await (found.isDirectory() ? openFolder(path) : openGgufCheckpoint(path));
}
