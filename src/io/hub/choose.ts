// Which of a repository's files a loader needs.

import { posix } from "node:path";
import { GabbroError } from "../../native/error.ts";
import { invalidArgument } from "../../tensor/arguments.ts";
import { ggufParts } from "../gguf/parts.ts";

export type Purpose = "file" | "onnx" | "safetensors" | "gguf" | "llm" | "tokenizer" | "lora";

export interface Choice {
  /** The file or folder that the loader opens. */
  readonly path: string;
  /** Shards and external data are not among them: the files that name those must be read first. */
  readonly files: readonly string[];
}

const mostShown = 40;
const usualWeights = ["model.safetensors", "model.safetensors.index.json"];
const textFiles = [
  ...["config.json", "generation_config.json", "tokenizer_config.json", "special_tokens_map.json"],
  ...["chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja"],
];

const isShard = (path: string): boolean => /-\d+-of-\d+\.safetensors$/.test(path);

/** A projector for images is not a model of its own. */
function isGgufModel(path: string): boolean {
  return /\.gguf$/i.test(path) && ggufParts(path)[0] === path && !/mmproj/i.test(posix.basename(path));
}

function listText(paths: readonly string[]): string {
  const more = paths.length > mostShown ? `, and ${paths.length - mostShown} more` : "";
  return paths.slice(0, mostShown).join(", ") + more;
}

export function chooseFile(path: string, purpose: Purpose): Choice {
  return { path, files: purpose === "tokenizer" ? [path] : ggufParts(path) };
}

/** `path` is the file or folder that `name` asks for, and `all` are the paths of the repository's files. */
export function choose(op: string, name: string, path: string, all: readonly string[], purpose: Purpose): Choice {
  if (all.includes(path)) return chooseFile(path, purpose);
  const within = all.filter((each) => path === "" || each.startsWith(`${path}/`));
  if (within.length === 0) {
    const alike = all.filter((each) => posix.extname(each) === posix.extname(path));
    const has = listText(alike.length > 0 ? alike : all) || "no files";
    throw new GabbroError("io", `${op}: there is no such file or folder as ${name}; the repository has ${has}`);
  }
  const present = (names: readonly string[]) => {
    return names.map((each) => posix.join(path, each)).filter((each) => within.includes(each));
  };
  const vocabulary = present(["tokenizer.json", "tokenizer.model"]).slice(0, 1);
  const lacks = (what: string) => new GabbroError("io", `${op}: ${name} has no ${what}; it has ${listText(within)}`);
  const only = (what: string, matches: (path: string) => boolean): Choice => {
    const found = within.filter(matches);
    if (found.length === 1) return chooseFile(found[0], purpose);
    if (found.length === 0) throw lacks(what);
    throw invalidArgument(op, `${name} has several models, so add the path of one to the name: ${listText(found)}`);
  };

  switch (purpose) {
    case "file":
      throw invalidArgument(op, `${name} is a folder, so add the path of a file to it: ${listText(within)}`);
    case "onnx": {
      const [usual] = present(["model.onnx", "onnx/model.onnx"]);
      return usual ? chooseFile(usual, purpose) : only("ONNX file", (each) => each.endsWith(".onnx"));
    }
    case "safetensors": {
      const [usual] = present(usualWeights);
      const isWhole = (each: string) => /\.safetensors(\.index\.json)?$/.test(each) && !isShard(each);
      return usual ? chooseFile(usual, purpose) : only("safetensors file", isWhole);
    }
    case "gguf":
      return only("GGUF file", isGgufModel);
    case "llm": {
      const [weights] = present(usualWeights);
      if (weights && present(["config.json"]).length > 0) {
        return { path, files: [...present(textFiles), ...vocabulary, weights] };
      }
      return only("GGUF file, nor config.json with model.safetensors", isGgufModel);
    }
    case "tokenizer":
      if (vocabulary.length > 0) return { path, files: [...present(textFiles), ...vocabulary] };
      return only("tokenizer.json or GGUF file", isGgufModel);
    case "lora": {
      const files = present(["adapter_config.json", "adapter_model.safetensors"]);
      if (files.length < 2) throw lacks("adapter_config.json with adapter_model.safetensors");
      return { path, files };
    }
  }
}
