import { GabbroError } from "./error.ts";
import { library } from "./library.ts";
import { StatusCode } from "./table.generated.ts";

const statusNames = Object.keys(StatusCode) as Exclude<keyof typeof StatusCode, "ok">[];

/** The library's last message or JSON answer on this thread. */
export function nativeText(): string {
  const bytes = new Uint8Array(library().text(new Uint8Array(1), 0) + 1);
  return new TextDecoder().decode(bytes.subarray(0, library().text(bytes, bytes.length)));
}

/** Counts the failures that may be reported long after the run that met them, whose results stay unreadable. */
export const lateFailures = { count: 0 };

/** Returns a native call's result, or throws its failure under the name of `op`. */
export function checked(op: string, result: number): number {
  if (result >= 0) return result;
  const status = statusNames[-result];
  if (["was_out_of_memory", "index_out_of_range", "singular_matrix"].includes(status)) lateFailures.count++;
  throw new GabbroError(status === "was_out_of_memory" ? "out_of_memory" : status, `${op}: ${nativeText()}`);
}
