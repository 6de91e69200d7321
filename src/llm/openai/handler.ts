// The routes, and the bounds on what clients may send.

import { createHash, timingSafeEqual } from "node:crypto";
import { checkArguments, checkInteger, checkOptions, invalidArgument, shown } from "../../tensor/arguments.ts";
import { Llm } from "../llm.ts";
import { Answer } from "./answer.ts";
import { Refusal, refusalFor } from "./errors.ts";
import { type Endpoint, jobFor } from "./parameters.ts";

/** Options of {@linkcode openAiHandler}. */
export interface OpenAiHandlerOptions {
  /** Every request must then carry it, as `Authorization: Bearer KEY`. */
  apiKey?: string;
  /** A longer body is refused with 413. 4 MiB unless given. */
  maxBodyBytes?: number;
  /** When this many requests are running or waiting, more are refused with 429. 256 unless given. */
  maxRequests?: number;
}

const endpoints: ReadonlyMap<string, Endpoint> = new Map([
  ["/v1/chat/completions", "chat"],
  ["/v1/completions", "completions"],
]);

/** What `Bun.serve` passes after the request. */
interface Server {
  timeout?(request: Request, seconds: number): void;
}

/**
 * Serves a model by OpenAI's protocol: `/v1/models`, `/v1/completions` and `/v1/chat/completions`. Give the result to
 * `Deno.serve`, or to `Bun.serve` as `fetch`.
 *
 * @example
 * ```ts ignore
 * Deno.serve({ hostname: "127.0.0.1" }, openAiHandler(llm));
 * ```
 */
export function openAiHandler(llm: Llm, options: OpenAiHandlerOptions = {}): (request: Request) => Promise<Response> {
  const op = "openAiHandler";
  checkArguments(op, arguments, 2);
  if (!(llm instanceof Llm)) throw invalidArgument(op, `expected the model that loadLlm gives, not ${shown(llm)}`);
  checkOptions(op, options, ["apiKey", "maxBodyBytes", "maxRequests"]);
  const { apiKey, maxBodyBytes = 2 ** 22, maxRequests = 256 } = options;
  if (apiKey !== undefined && !(typeof apiKey === "string" && /^[!-~]+$/.test(apiKey))) {
    throw invalidArgument(op, "apiKey must be a string of visible ASCII characters, with no spaces");
  }
  checkInteger(op, "maxBodyBytes", maxBodyBytes, 1);
  checkInteger(op, "maxRequests", maxRequests, 1);
  const model = { id: llm.name, object: "model", created: Math.floor(Date.now() / 1000), owned_by: "gabbro" };
  let requests = 0;

  async function complete(endpoint: Endpoint, request: Request, server?: Server): Promise<Response> {
    const busy = `the server is busy with ${maxRequests} requests`;
    if (requests >= maxRequests) throw new Refusal(429, busy, { code: "queue_full", headers: { "retry-after": "1" } });
    requests++;
    const controller = new AbortController(), stop = () => controller.abort();
    // The one way out, whether it is answered, refused or left.
    controller.signal.addEventListener("abort", () => {
      requests--;
      request.signal.removeEventListener("abort", stop);
    });
    request.signal.addEventListener("abort", stop);
    try {
      if (request.signal.aborted) stop();
      const job = jobFor(endpoint, await readJson(request, maxBodyBytes));
      // Bun would close a connection that has been silent for ten seconds.
      server?.timeout?.(request, 0);
      const replies = job.start(llm, controller.signal), answer = new Answer(endpoint, llm.name, job, replies);
      for (const { isAccepted, result } of replies) if (!await isAccepted) await result;
      if (job.isStreamed) return answer.streamed(stop);
      return await answer.whole().finally(stop);
    } catch (error) {
      stop();
      throw error;
    }
  }

  return async (request: Request, server?: Server): Promise<Response> => {
    try {
      if (apiKey !== undefined) checkKey(request, apiKey);
      const { pathname } = new URL(request.url), endpoint = endpoints.get(pathname);
      const isModel = [llm.name, encodeURIComponent(llm.name)].some((name) => pathname === `/v1/models/${name}`);
      if (!endpoint && !isModel && pathname !== "/v1/models") {
        const code = pathname.startsWith("/v1/models/") ? "model_not_found" : "unknown_url";
        const routes = ["/v1/models", ...endpoints.keys()].join(", ");
        throw new Refusal(404, `there is nothing at ${shown(pathname)}; the routes are ${routes}`, { code });
      }
      const allow = endpoint ? "POST" : "GET";
      if (request.method !== allow) throw new Refusal(405, `${pathname} takes only ${allow}`, { headers: { allow } });
      if (endpoint) return await complete(endpoint, request, server);
      return Response.json(isModel ? model : { object: "list", data: [model] });
    } catch (error) {
      return refusalFor(error).response;
    }
  };
}

function checkKey(request: Request, apiKey: string): void {
  const given = /^Bearer +(.*)$/i.exec(request.headers.get("authorization") ?? "")?.[1] ?? "";
  const [a, b] = [given, apiKey].map((key) => createHash("sha256").update(key).digest());
  if (timingSafeEqual(a, b)) return;
  const headers = { "www-authenticate": "Bearer" };
  throw new Refusal(401, "the API key is missing or wrong", { code: "invalid_api_key", headers });
}

async function readJson(request: Request, mostBytes: number): Promise<unknown> {
  const checkSize = (bytes: number) => {
    if (bytes > mostBytes) throw new Refusal(413, `the body is over ${mostBytes} bytes`, { code: "request_too_large" });
  };
  checkSize(Number(request.headers.get("content-length")));
  const decoder = new TextDecoder("utf-8", { fatal: true });
  let text = "", bytes = 0;
  try {
    for await (const chunk of request.body ?? []) {
      checkSize(bytes += chunk.length);
      text += decoder.decode(chunk, { stream: true });
    }
    return JSON.parse(text + decoder.decode());
  } catch (error) {
    if (error instanceof Refusal) throw error;
    throw new Refusal(400, `the body is not JSON in UTF-8: ${(error as Error).message}`, { code: "invalid_json" });
  }
}
