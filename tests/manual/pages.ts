// Reads the manual's pages, and the programs in them.
import { readdirSync, readFileSync } from "node:fs";
import { join, sep } from "node:path";
import { fileURLToPath } from "node:url";

export const root: string = fileURLToPath(new URL("../..", import.meta.url));

/** Every Markdown page, by its path from the root. */
export const pages: string[] = [
  ...readdirSync(root),
  ...readdirSync(join(root, "docs"), { recursive: true, encoding: "utf8" }).map((name) => join("docs", name)),
].map((path) => path.replaceAll(sep, "/")).filter((path) => path.endsWith(".md")).sort();

/** The pages for users. Those on internals show pieces of Gabbro's own sources. */
export const guides: string[] = pages.filter((page) => /^(README|docs\/[^/]+)\.md$/.test(page));

export const textOf = (page: string): string => readFileSync(join(root, page), "utf8").replaceAll("\r\n", "\n");

export interface Program {
  /** The page and the line at which it starts. */
  place: string;
  /** Its blocks, each on the lines that it has in the page, so that errors point there. */
  code: string;
  /** It fetches a model from Hugging Face. */
  downloads: boolean;
  /** What the page sends it with curl, if it is a server. */
  requests: { url: string; body: string }[];
}

/** A `ts` block with an import starts a program, and one without goes on with the last. */
export function programsOf(page: string): Program[] {
  const text = textOf(page), programs: Program[] = [];
  for (const { 1: language, 2: block, index } of text.matchAll(/^ *```(.*)\n([^]*?)^ *```$/gm)) {
    const line = text.slice(0, index).split("\n").length + 1, place = `${page}:${line}`;
    if (!["ts", "sh", "json", "text"].includes(language)) throw new Error(`${place}: no test runs "${language}"`);
    const curl = language === "sh" && /^curl (\S+) -d '(.*)'$/m.exec(block);
    if (language !== "ts" && !curl) continue;
    if (/^import /m.test(block)) programs.push({ place, code: "", downloads: false, requests: [] });
    const program = programs.at(-1);
    if (!program) throw new Error(`${place}: the first block of a page must have its imports`);
    if (curl) program.requests.push({ url: curl[1], body: curl[2] });
    else program.code += "\n".repeat(line - program.code.split("\n").length) + block;
    program.downloads = /"hf:|"@huggingface\/transformers"/.test(program.code);
  }
  return programs;
}
