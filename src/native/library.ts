// Opens the native library. zig-src/abi.zig documents each function.

import process from "node:process";
import { bind, type Bound } from "./ffi.ts";
import { libraryPath, loadFailure } from "./locate.ts";
import { isBun } from "./runtime.ts";
import { abiVersion } from "./table.generated.ts";

const signatures = {
  abi_version: [[], "u32"],
  text: [["buffer", "u32"], "u32"],
  open: [[], "i32"],
  leave: [["u32"], "i32"],
  describe: [["u32"], "i32"],
  threads: [["u32"], "i32"],
  memory: [["u32", "u32", "buffer"], "i32"],
  trim: [["u32", "u32"], "i32"],
  allocate: [["u32", "u32", "f64"], "i32"],
  alias: [["u32", "u32"], "i32"],
  release: [["u32", "u32"], "i32"],
  write: [["u32", "u32", "f64", "buffer", "f64", "u32"], "i32"],
  read: [["u32", "u32", "f64", "buffer", "f64"], "i32"],
  move: [["u32", "u32", "f64", "f64", "u32"], "i32"],
  stage: [["u32", "u32", "f64", "f64"], "i32"],
  synchronize: [["u32", "u32"], "i32"],
  ticket: [["u32", "u32"], "f64"],
  wait: [["u32", "f64", "i32"], "i32"],
  compile: [["u32", "u32", "buffer", "u32", "u32"], "i32"],
  run: [["u32", "u32", "buffer", "u32", "u32"], "i32"],
  evaluate: [["u32", "u32", "buffer", "u32", "u32", "u32"], "i32"],
  explain: [["u32", "u32", "buffer", "u32"], "i32"],
  fail_allocations: [["u32", "u32", "u32"], "f64"],
  live_allocations: [[], "u32"],
} as const;

type Signatures = typeof signatures;
type Functions = Bound<Signatures>;

export interface Library extends Functions {
  /** `wait` on another thread. Only Deno has such calls. */
  waitElsewhere?: (device: number, ticket: number, microseconds: number) => Promise<number>;
  /** This realm's context, the first argument of most functions. */
  context: number;
}

let loaded: Library | undefined;

/** Opened at first use, so that importing Gabbro needs no permission. */
export function library(): Library {
  return loaded ??= load();
}

function load(): Library {
  const path = libraryPath();
  try {
    // Alone first: a library of another version may lack the rest.
    const found = open(path, ["abi_version"]).abi_version();
    if (found !== abiVersion) throw new Error(`it has ABI version ${found}, and this Gabbro needs ${abiVersion}`);
    const opened = open(path, Object.keys(signatures) as (keyof Signatures)[]);
    opened.context = opened.open();
    if (opened.context < 0) throw new Error("the host is out of memory");
    process.on("exit", () => opened.leave(opened.context));
    // All that a file under `deno test` or `deno bench` gets.
    if (!isBun) addEventListener("unload", () => opened.leave(opened.context));
    return opened;
  } catch (cause) {
    throw loadFailure(path, cause);
  }
}

function open(path: string, names: (keyof Signatures)[]): Library {
  const [parameters, result] = signatures.wait;
  const elsewhere = { gabbro_waitElsewhere: { name: "gabbro_wait", parameters, result, nonblocking: true } };
  const more = !isBun && names.includes("wait") ? elsewhere : {};
  const declared = Object.fromEntries(names.map((name) => [`gabbro_${name}`, signatures[name]]));
  const symbols = bind(path, declared, more);
  const entries = Object.keys({ ...declared, ...more }).map((
    symbol,
  ) => [symbol.slice("gabbro_".length), symbols[symbol]]);
  return { ...Object.fromEntries(entries), context: 0 } as Library;
}
