// A split GGUF file's parts are named like `model-00001-of-00003.gguf`.

const numbered = /^(.*)-\d{5}-of-(\d{5})\.gguf$/s;

/** The paths of all the parts, in order, given any of them. A file that is not split is its own only part. */
export function ggufParts(path: string): string[] {
  const [, stem, count] = numbered.exec(path) ?? [];
  if (!Number(count)) return [path];
  return Array.from({ length: Number(count) }, (_, i) => `${stem}-${String(i + 1).padStart(5, "0")}-of-${count}.gguf`);
}
