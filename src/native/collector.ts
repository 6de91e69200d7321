// Makes dead WeakRefs visible in the middle of synchronous code. Neither runtime runs a finalizer there,
// and both keep a WeakRef's target alive until the current job ends. This rests on engine behaviour,
// which tests/tensor/memory.test.ts guards.

import process from "node:process";
import { isBun } from "./runtime.ts";

interface Collector {
  /** Lets go of the targets that new and dereferenced WeakRefs hold. Cheap. */
  releaseWeakRefs(): void;
  /** A full collection: milliseconds. */
  collect(): void;
}

let found: Collector | undefined;

export function collector(): Collector {
  return found ??= isBun ? bunCollector() : denoCollector();
}

function bunCollector(): Collector {
  const { releaseWeakRefs } = process.getBuiltinModule("bun:jsc") as { releaseWeakRefs(): void };
  const bun = Reflect.get(globalThis, "Bun") as { gc(synchronous: boolean): void };
  return { releaseWeakRefs, collect: () => bun.gc(true) };
}

function denoCollector(): Collector {
  const vm = process.getBuiltinModule("node:vm");
  process.getBuiltinModule("node:v8").setFlagsFromString("--expose-gc");
  // V8 drops its hold after any microtask checkpoint, and this context has one of its own after each script.
  const context = vm.createContext({}, { microtaskMode: "afterEvaluate" });
  const nothing = new vm.Script("");
  return { releaseWeakRefs: () => nothing.runInContext(context), collect: vm.runInContext("gc", context) };
}
