// A stand-in for Hugging Face's hub on 127.0.0.1, and an empty cache, which the environment names while it lives.

import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import process from "node:process";
import { scratch } from "./files.ts";

export type Files = Record<string, Uint8Array | string>;

const digest = (kind: string, bytes: Uint8Array | string) => createHash(kind).update(bytes).digest("hex");

function entry([path, contents]: [string, Uint8Array | string]) {
  const size = Buffer.byteLength(contents);
  const lfs = typeof contents === "string" ? undefined : { oid: digest("sha256", contents), size, pointerSize: 130 };
  return { type: "file", path, size, oid: digest("sha1", contents), lfs };
}

/** It has the one repository `me/model`. Text is stored in git, and bytes in LFS. */
export async function mockHub(files: Files) {
  const folder = scratch(), commits = new Map<string, Files>(), revisions = new Map<string, string>();
  const hub = {
    folder,
    requests: 0,
    /** The path and any range of each file that was asked for. */
    downloads: [] as string[],
    /** If set, the repository is gated, and this opens it. */
    token: undefined as string | undefined,
    /** Sends a file, or the range that was asked for. */
    send: (response: ServerResponse, bytes: Buffer, start: number): unknown => {
      return response.writeHead(start > 0 ? 206 : 200).end(bytes.subarray(start));
    },
    commit(files: Files, revision = "main"): string {
      const commit = digest("sha1", `${commits.size}`);
      commits.set(commit, files);
      revisions.set(revision, commit);
      return commit;
    },
  };
  hub.commit(files);

  function answer({ url, headers }: IncomingMessage, response: ServerResponse): unknown {
    hub.requests++;
    const { pathname, searchParams } = new URL(url!, origin);
    const [, repo, route, written, path] = pathname.match(
      /^(?:\/api\/models)?\/([^/]+\/[^/]+)\/(\w+)\/([^/]+)\/?(.*)/,
    )!;
    const refuse = (status: number, code: string) => response.writeHead(status, { "X-Error-Code": code }).end();
    const revision = decodeURIComponent(written), sha = revisions.get(revision) ?? revision, files = commits.get(sha);
    if (repo !== "me/model") return refuse(401, "RepoNotFound");
    if (!files) return refuse(404, "RevisionNotFound");
    if (route === "revision") return response.end(JSON.stringify({ sha }));
    if (route === "tree") {
      const first = Number(searchParams.get("cursor")), all = Object.entries(files), next = first + 4;
      if (next < all.length) response.setHeader("Link", `<${origin}${pathname}?cursor=${next}>; rel="next"`);
      return response.end(JSON.stringify(all.slice(first, next).map(entry)));
    }
    if (hub.token && headers.authorization !== `Bearer ${hub.token}`) return refuse(401, "GatedRepo");
    hub.downloads.push([decodeURIComponent(path), headers.range ?? []].flat().join(" "));
    hub.send(response, Buffer.from(files[decodeURIComponent(path)]), Number(headers.range?.match(/\d+/) ?? 0));
  }

  const server = createServer(answer);
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const isSetting = (name: string) => /^(HF|HUGGINGFACE|TRANSFORMERS)_/.test(name);
  const clear = () => Object.keys(process.env).filter(isSetting).forEach((name) => delete process.env[name]);
  const before = Object.fromEntries(Object.entries(process.env).filter(([name]) => isSetting(name)));
  clear();
  Object.assign(process.env, { HF_ENDPOINT: origin, HF_HOME: folder.path });
  return Object.assign(hub, {
    async [Symbol.asyncDispose]() {
      clear();
      Object.assign(process.env, before);
      const closed = new Promise((resolve) => server.close(resolve));
      server.closeAllConnections();
      await closed;
      folder[Symbol.dispose]();
    },
  });
}
