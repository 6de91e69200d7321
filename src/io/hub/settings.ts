// The environment variables of Python's huggingface_hub, with its defaults.

import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import process from "node:process";

const isOn = (name: string): boolean => /^(1|on|yes|true)$/i.test(process.env[name] ?? "");

function pathIn(name: string): string | undefined {
  const path = process.env[name];
  return path ? resolve(path.replace(/^~(?=$|[\\/])/, homedir)) : undefined;
}

function home(): string {
  return pathIn("HF_HOME") ?? join(pathIn("XDG_CACHE_HOME") ?? join(homedir(), ".cache"), "huggingface");
}

export function cacheFolder(): string {
  return pathIn("HF_HUB_CACHE") ?? pathIn("HUGGINGFACE_HUB_CACHE") ?? join(home(), "hub");
}

export function endpoint(): string {
  return (process.env.HF_ENDPOINT || "https://huggingface.co").replace(/\/+$/, "");
}

export function isOffline(): boolean {
  return isOn("HF_HUB_OFFLINE") || isOn("TRANSFORMERS_OFFLINE");
}

export function showsProgress(): boolean {
  return process.stderr.isTTY === true && !isOn("HF_HUB_DISABLE_PROGRESS_BARS");
}

/** How long the hub may stay silent. */
export function patienceSeconds(): number {
  const seconds = Number(process.env.HF_HUB_DOWNLOAD_TIMEOUT);
  return seconds > 0 ? Math.min(seconds, 86_400) : 30;
}

export async function accessToken(): Promise<string | undefined> {
  if (isOn("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return undefined;
  const saved = () => readFile(pathIn("HF_TOKEN_PATH") ?? join(home(), "token"), "utf8").catch(() => "");
  return process.env.HF_TOKEN?.trim() || (await saved()).trim() || undefined;
}
