// A split GGUF file's parts are named like `model-00001-of-00003.gguf`.

import { basename } from "node:path";
import type { Input } from "../input.ts";
import { type Header, readHeader } from "./header.ts";

const numbered = /^(.*)-\d{5}-of-(\d{5})\.gguf$/s;

/** The paths of all the parts, in order, given any of them. A file that is not split is its own only part. */
export function ggufParts(path: string): string[] {
  const [, stem, count] = numbered.exec(path) ?? [];
  if (!Number(count)) return [path];
  return Array.from({ length: Number(count) }, (_, i) => `${stem}-${String(i + 1).padStart(5, "0")}-of-${count}.gguf`);
}

/** The parts after the first, each open until the next is asked for. Any other file than a first is refused at once. */
export function laterParts(first: Input, { metadata }: Header): AsyncIterable<[Input, Header]> {
  const count = Number(metadata["split.count"] ?? 1), index = Number(metadata["split.no"] ?? 0);
  if (!(count > 1)) return opened(first, []);
  const [own, ...later] = ggufParts(basename(first.name));
  if (index > 0) throw first.invalid(`is part ${index + 1} of ${count}; name the first part`);
  if (own === basename(first.name) && later.length === count - 1) return opened(first, later);
  const ending = `-00001-of-${String(count).padStart(5, "0")}.gguf`;
  throw first.invalid(`is the first of ${count} parts, so its name must end in ${ending} for the rest to be found`);
}

async function* opened(first: Input, names: readonly string[]): AsyncGenerator<[Input, Header]> {
  for (const [i, name] of names.entries()) {
    await using part = await first.openBeside(name);
    const header = await readHeader(part);
    if (header.metadata["split.no"] !== i + 1) throw part.invalid(`is not part ${i + 2} of a split model`);
    yield [part, header];
  }
}
