// The few functions of the C library with which MPI is opened and waited for.

import process from "node:process";
import { bind, type Bound } from "../native/ffi.ts";

const signatures = {
  dlopen: [["buffer", "i32"], "u64"],
  dlsym: [["u64", "buffer"], "u64"],
  sched_yield: [[], "i32"],
  usleep: [["u32"], "i32"],
  exit: [["i32"], "void"],
} as const;

let opened: Bound<typeof signatures> | undefined;

/** Before glibc 2.34, `dlopen` lay in libdl, through which the rest are found too. */
export function system(): Bound<typeof signatures> {
  return opened ??= bind(process.platform === "darwin" ? "libSystem.B.dylib" : "libdl.so.2", signatures);
}

export function cString(text: string): Uint8Array {
  return new TextEncoder().encode(`${text}\0`);
}
