import { spawn } from "node:child_process";
import { mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { assertEquals } from "@std/assert";

export interface Finished {
  status: number | null;
  stdout: string;
  stderr: string;
}

export interface RunOptions {
  cwd?: string;
  /** Laid over this process's environment. `undefined` removes a variable. */
  env?: Record<string, string | undefined>;
}

/** The command that runs a script in the runtime that is running this. */
export function scriptCommand(script: URL, ...args: (string | number)[]): string[] {
  const importMap = fileURLToPath(new URL("import-map.json", import.meta.url));
  const options = "Deno" in globalThis ? ["run", "-A", `--import-map=${importMap}`] : [];
  return [process.execPath, ...options, fileURLToPath(script), ...args.map(String)];
}

/** Runs a command to its end without blocking, so that a server in this process can answer it. */
export function runCommand([command, ...args]: string[], { cwd, env }: RunOptions = {}): Promise<Finished> {
  const variables = Object.entries({ ...process.env, NO_COLOR: "1", ...env }).filter(([, value]) =>
    value !== undefined
  );
  const child = spawn(command, args, { cwd, env: Object.fromEntries(variables), stdio: ["ignore", "pipe", "pipe"] });
  let [stdout, stderr] = ["", ""];
  child.stdout.setEncoding("utf8").on("data", (text: string) => stdout += text);
  child.stderr.setEncoding("utf8").on("data", (text: string) => stderr += text);
  return new Promise((resolve, reject) => {
    child.on("error", reject).on("close", (status) => {
      if (stderr.includes("Vulkan validation:")) reject(new Error(stderr));
      else resolve({ status, stdout, stderr });
    });
  });
}

/** As `runCommand`, and asserts that the command succeeded. */
export async function mustRun(command: string[], options?: RunOptions): Promise<Finished> {
  const finished = await runCommand(command, options);
  assertEquals(finished.status, 0, `${command.join(" ")}\n${finished.stdout}${finished.stderr}`);
  return finished;
}

/** A new empty folder outside the checkout, removed when it is disposed. */
export function temporaryFolder(): { path: string } & Disposable {
  const path = realpathSync(mkdtempSync(join(tmpdir(), "gabbro-")));
  return { path, [Symbol.dispose]: () => rmSync(path, { recursive: true, force: true }) };
}
