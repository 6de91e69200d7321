import { type ChildProcess, spawn } from "node:child_process";
import process from "node:process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { inputError } from "./cli.ts";

export interface SpawnedServer extends Disposable {
  url: string;
  child: ChildProcess;
}

/** Starts examples/server.ts under this runtime, on a free port of loopback. Disposing the result ends it. */
export async function spawnServer(model: string, device: string): Promise<SpawnedServer> {
  const script = fileURLToPath(new URL("../server.ts", import.meta.url));
  const runtimeFlags = "Deno" in globalThis ? ["run", "-A"] : [];
  const args = [...runtimeFlags, script, "--model", model, "--device", device, "--port", "0"];
  const child = spawn(process.execPath, args, { stdio: ["ignore", "pipe", "inherit"] });
  for await (const line of createInterface(child.stdout)) {
    const url = /http:\S+/.exec(line)?.[0];
    if (url) return { url, child, [Symbol.dispose]: () => void child.kill() };
  }
  throw inputError("the server did not start");
}
