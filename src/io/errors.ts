// What goes wrong with files, in words that say what to do next.

import { fileURLToPath } from "node:url";
import { GabbroError } from "../native/error.ts";
import { invalidArgument, shown } from "../tensor/arguments.ts";

/** A path, or a `file:` URL. Loaders also take `"hf:owner/name[@revision][/path/in/repo]"`. */
export type FilePath = string | URL;

export function isHubName(path: FilePath): boolean {
  return (path instanceof URL || typeof path === "string") && String(path).startsWith("hf:");
}

export function checkPath(op: string, path: FilePath): string {
  if (isHubName(path)) throw invalidArgument(op, `${path} names a repository; a local path is needed here`);
  // `import.meta.resolve` gives its URL as a string.
  if ((path instanceof URL || typeof path === "string") && String(path).startsWith("file://")) {
    try {
      return fileURLToPath(path);
    } catch {
      throw invalidArgument(op, `${path} is not the URL of a local file`);
    }
  }
  if (path instanceof URL || /^https?:\/\//.test(typeof path === "string" ? path : "")) {
    throw invalidArgument(op, `${path} is not a local file; download it first`);
  }
  if (typeof path === "string" && path !== "") return path;
  throw invalidArgument(op, `the path must be a string or a file URL, not ${shown(path)}`);
}

const causes: Record<string, string> = {
  ENOENT: "there is no such file or folder",
  ENOSPC: "the disk is full",
  EDQUOT: "the disk quota is used up",
  EACCES: "permission is denied",
  EPERM: "it is not permitted, or another program has the file open",
  EBUSY: "another program has the file open",
  EROFS: "the file system is read-only",
};

/** What to throw in place of an error from the operating system. */
export function ioError(op: string, doing: string, error: unknown): unknown {
  if (error instanceof GabbroError || !(error instanceof Error)) return error;
  const cause = causes[Reflect.get(error, "code")] ?? error.message;
  return new GabbroError("io", `${op}: cannot ${doing}: ${cause}`, { cause: error });
}

/** Runs `work`, and turns what the operating system refuses into a GabbroError. */
export async function withIo<Result>(op: string, doing: string, work: () => Promise<Result>): Promise<Result> {
  try {
    return await work();
  } catch (error) {
    throw ioError(op, doing, error);
  }
}

/** Each pattern is for a file's first bytes, read as Latin-1. */
const lookalikes: readonly (readonly [format: string, start: RegExp, description: string])[] = [
  ["placeholder", /^version https:\/\/git-lfs/, "a Git LFS pointer; fetch the real file with `git lfs pull`"],
  [
    "placeholder",
    /^(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)/i,
    "an HTML page, as a failed download leaves",
  ],
  ["GGUF", /^GGUF/, "a GGUF file; open it with openGguf"],
  ["", /^PK\cC\cD/, "a ZIP archive, such as a PyTorch or Keras checkpoint; export it as safetensors or ONNX"],
  ["safetensors", /^[^]{4}\0{4}\{/, "a safetensors file; read it with loadSafetensors or loadModel"],
  ["", /^\x80[\cB-\cE]/, "a Python pickle; export it as safetensors or ONNX"],
  ["", /^\c_\x8b/, "a gzip archive; unpack it first"],
  ["", /^\x89HDF/, "an HDF5 file; export it as safetensors or ONNX"],
  ["", /^\x93NUMPY/, "a NumPy array file"],
  ["ONNX", /^\cH[\cC-\cT][\cR\cZ"(:]/, "an ONNX model; read it with loadOnnx"],
  ["", /^(\xef\xbb\xbf)?\s*[{[]\s*["{[]/, "JSON text"],
];

/** What a file that begins with these bytes seems to be, if not of the format that was expected. */
export function otherFormat(expected: string, head: Uint8Array): { format: string; description: string } | undefined {
  const text = String.fromCharCode(...head);
  const found = lookalikes.find(([format, start]) => format !== expected && start.test(text));
  return found && { format: found[0], description: found[2] };
}
