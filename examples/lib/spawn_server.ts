import { spawn } from "node:child_process";
import process from "node:process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { inputError } from "./cli.ts";

/** Starts examples/server.ts under this runtime, on a free port of loopback. Disposing the result ends it. */
export async function spawnServer(model: string, device: string): Promise<{ url: string } & Disposable> {
  const script = fileURLToPath(new URL("../server.ts", import.meta.url));
  const args = [
    ..."Deno" in globalThis ? ["run", "-A"] : [],
    script,
    "--model",
    model,
    "--device",
    device,
    "--port",
    "0",
  ];
  const child = spawn(process.execPath, args, { stdio: ["ignore", "pipe", "inherit"] });
  for await (const line of createInterface(child.stdout)) {
    const url = /http:\S+/.exec(line)?.[0];
    if (url) return { url, [Symbol.dispose]: () => void child.kill() };
  }
  throw inputError("the server did not start");
}
