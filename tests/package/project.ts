// A user's project in a temporary folder, with an empty cache and no Zig on its PATH.
import { assertEquals } from "@std/assert";
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import process from "node:process";
import { findBun } from "../../tools/lib/bun.ts";
import { bases, writeWithTokenizer } from "../llm/lora/tuned.ts";
import { mockHub } from "../support/hub.ts";
import { mustRun, runCommand, temporaryFolder } from "../support/subprocess.ts";

export const deno = Deno.execPath();
export const bun = (await mustRun([findBun(), "--print", "process.execPath"])).stdout.trim();

const hasZig = (folder) => ["zig", "zig.exe"].some((name) => existsSync(join(folder, name)));
const PATH = process.env.PATH.split(delimiter).filter((folder) => !hasZig(folder)).join(delimiter);

export function newProject(extraEnv = {}) {
  const folder = temporaryFolder();
  const path = join(folder.path, "project");
  const cache = join(folder.path, "cache");
  mkdirSync(path);
  cpSync(new URL("programs", import.meta.url), path, { recursive: true });
  const options = (env) => ({
    cwd: path,
    env: { PATH, GABBRO_LIBRARY: undefined, GABBRO_CACHE: cache, DENO_NO_PROMPT: "1", ...extraEnv, ...env },
  });
  return {
    path,
    cache,
    run: (command, env = {}) => runCommand(command, options(env)),
    mustRun: (command, env = {}) => mustRun(command, options(env)),
    write: (name, text) => writeFileSync(join(path, name), text),
    [Symbol.dispose]: folder[Symbol.dispose],
  };
}

/** A project that has run `bun add` of a tarball or a git URL. */
export async function projectWith(source) {
  const project = newProject();
  project.write("package.json", '{ "type": "module" }');
  await project.mustRun([bun, "add", source]);
  return project;
}

/** Runs a command that ends in programs/train.ts, and checks what it learned. */
export async function assertTrains(project, command) {
  const finished = await project.mustRun(command);
  assertEquals(finished.stdout.trim(), "0 1 1 0");
  return finished;
}

/** Runs a command that ends in programs/chat.ts, with its model on a hub of this process's. */
export async function assertChats(project, command) {
  using folder = temporaryFolder();
  const names = readdirSync(await writeWithTokenizer(folder.path, bases.llama));
  await using _hub = await mockHub(
    Object.fromEntries(names.map((name) => [name, readFileSync(join(folder.path, name))])),
  );
  assertEquals((await project.mustRun(command)).stdout.trim(), "fine");
}

/** The permissions that docs/install.md gives, with reading and writing limited to the folders named. */
export function leastPermissions(...folders) {
  return [
    "--allow-ffi",
    "--allow-env=GABBRO_*,HOME,XDG_CACHE_HOME,LOCALAPPDATA",
    `--allow-read=${folders}`,
    `--allow-write=${folders}`,
  ];
}
