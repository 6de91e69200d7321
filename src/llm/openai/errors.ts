// Failures, as the protocol reports them.

import { type ErrorCode, GabbroError } from "../../native/error.ts";
import { PromptTooLong } from "../request.ts";

interface Details {
  /** The request's field that is at fault. */
  readonly param?: string;
  readonly code?: string;
  readonly headers?: Record<string, string>;
}

export class Refusal extends Error {
  constructor(readonly status: number, message: string, readonly details: Details = {}) {
    super(message);
  }

  get body(): object {
    const { status, message, details: { param = null, code = null } } = this;
    const type = status >= 500 ? "server_error" : status === 429 ? "rate_limit_error" : "invalid_request_error";
    return { error: { message, type, param, code } };
  }

  get response(): Response {
    return Response.json(this.body, { status: this.status, headers: this.details.headers });
  }
}

const statuses: Partial<Record<ErrorCode, number>> = {
  invalid_argument: 400,
  index_out_of_range: 400,
  unsupported: 400,
  // No client is there to read it, but a log may.
  aborted: 499,
  out_of_memory: 503,
  disposed: 503,
};

export function refusalFor(error: unknown, param?: string): Refusal {
  if (error instanceof Refusal) return error;
  if (!(error instanceof GabbroError)) return new Refusal(500, `the server failed: ${error}`);
  const code = error instanceof PromptTooLong ? "context_length_exceeded" : error.code;
  return new Refusal(statuses[error.code] ?? 500, error.message, { param, code });
}
