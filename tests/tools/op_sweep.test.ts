import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { ops } from "../../bench/ops/families/mod.ts";
import * as publicOps from "../../src/ops/mod.ts";

test("the sweep of single ops has an entry for every public op, layer and transfer", () => {
  const swept = new Set(ops.map(({ name }) => name.split(" ")[0]));
  const { fft, linalg, layers, scan, loadSafetensors, saveSafetensors, imageFolder } = gb;
  const { assign, data, read, toArray, item } = gb.Tensor.prototype;
  const spaces = {
    "": { ...publicOps, scan, loadSafetensors, saveSafetensors, imageFolder, assign, data, read, toArray, item },
    "fft.": fft,
    "linalg.": linalg,
    "layers.": layers,
  };
  const functions = Object.entries(spaces).flatMap(([prefix, space]) =>
    Object.entries(space).flatMap(([name, fn]) => typeof fn === "function" ? [{ name: prefix + name, fn }] : [])
  );
  // A layer may have two names.
  const covered = new Set(functions.filter(({ name }) => swept.has(name)).map(({ fn }) => fn));
  assertEquals(functions.filter(({ fn }) => !covered.has(fn)).map(({ name }) => name), []);
  assertEquals([...swept].filter((name) => !functions.some((each) => each.name === name)), []);
});
