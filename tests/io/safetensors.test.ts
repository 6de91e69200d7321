import { Buffer } from "node:buffer";
import { chmodSync, lstatSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, utimesSync } from "node:fs";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { assert, assertEquals, assertRejects } from "@std/assert";
import * as gb from "gabbro";
import { replaceFile } from "../../src/io/output.ts";
import { deviceTest } from "../support/each_device.ts";
import { assertRefuses, fixture, scratch } from "../support/files.ts";
import { settledMemory } from "../support/memory.ts";

function written(header: object, data: number[]): Uint8Array {
  const json = Buffer.from(JSON.stringify(header));
  return Buffer.concat([new Uint8Array(BigUint64Array.of(BigInt(json.length)).buffer), json, Uint8Array.from(data)]);
}

/** The metadata, and each tensor's dtype, shape and bytes. */
function contents(path: string | URL) {
  const bytes = readFileSync(path), start = 8 + bytes.readUInt32LE(0);
  const { __metadata__, ...entries } = JSON.parse(bytes.toString("utf8", 8, start));
  const tensors = Object.keys(entries).map((name) => {
    const { dtype, shape, data_offsets: [begin, end] } = entries[name];
    return [name, [dtype, shape, bytes.toString("hex", start + begin, start + end)]];
  });
  return [__metadata__, Object.fromEntries(tensors)];
}

deviceTest("every dtype is read as Python wrote it, and written as Python does", async (device) => {
  using folder = scratch();
  const { tensors, metadata } = await gb.loadSafetensors(fixture("dtypes.safetensors"));
  assertEquals([Object.keys(tensors).length, metadata], [8, { note: "grüße" }]);
  for (const [name, x] of Object.entries(tensors)) {
    assertEquals([x.dtype, x.device], [name, device]);
    assertEquals(x.toArray(), name === "bool" ? [[0, 1, 1], [1, 1, 1]] : [[0, 1, 2], [3, 100, 127]]);
  }
  await gb.saveSafetensors(folder.file("copy"), tensors, { metadata });
  assertEquals(contents(folder.file("copy")), contents(fixture("dtypes.safetensors")));
});

deviceTest("views, empty tensors, odd names and tensors of several chunks come back", async () => {
  using folder = scratch();
  const grid = gb.arange(6).reshape([2, 3]), long = gb.arange(2_500_001).slice([1]);
  const tensors = {
    grid: grid.transpose(),
    ["__proto__"]: grid.slice([1]),
    'a "b"\n': gb.zeros([0, 2]),
    one: gb.tensor(7),
  };
  await gb.saveSafetensors(folder.file("a"), { ...tensors, long });
  const { long: loaded, ...rest } = (await gb.loadSafetensors(folder.file("a"))).tensors;
  const listed = (record) => Object.entries<gb.Tensor>(record).map(([name, x]) => [name, x.shape, x.toArray()]);
  assertEquals(listed(rest), listed(tensors));
  assertEquals(loaded.notEqual(long).sum().item(), 0);
});

deviceTest("a save holds the tensors as they were at the call, and the last one called stays", async (device) => {
  using folder = scratch();
  const w = gb.param([1, 2]), large = gb.zeros([2 ** 21]), before = settledMemory(device).tensors;
  const saves = [gb.saveSafetensors(folder.file("a"), { w, large }), gb.saveSafetensors(folder.file("b"), { w })];
  w.assign([3, 4]);
  saves.push(gb.saveSafetensors(folder.file("a"), { w }));
  w.dispose();
  await Promise.all(saves);
  assertEquals(gb.memory(device).tensors, before - 1);
  assertEquals((await gb.loadSafetensors(folder.file("a"))).tensors.w.toArray(), [3, 4]);
  assertEquals((await gb.loadSafetensors(folder.file("b"))).tensors.w.toArray(), [1, 2]);
});

test("a save that fails leaves the old file whole, and nothing else", async () => {
  using folder = scratch();
  const path = folder.file("a", "old");
  const fillsTheDisk = replaceFile("save", path, async (write) => {
    await write(new Uint8Array(100));
    throw Object.assign(new Error("write failed"), { code: "ENOSPC" });
  });
  await assertRefuses(fillsTheDisk, "io", /the disk is full/);
  await assertRefuses(
    gb.saveSafetensors(path, { x: gb.ones([1]) }, { metadata: { step: 1 } }),
    "invalid_argument",
    /strings/,
  );
  await assertRefuses(gb.saveSafetensors(path, { x: [1] }), "invalid_argument", /"x" must be a Tensor/);
  await assertRefuses(gb.saveSafetensors(folder.path, {}), "io", /it is a folder/);
  await assertRefuses(gb.saveSafetensors(folder.file("none/a"), {}), "io", /no such file or folder/);
  assertEquals([readdirSync(folder.path), readFileSync(path, "utf8")], [["a"], "old"]);
});

test("a save keeps a link and the file's permissions, and clears up after a process that died", async () => {
  using folder = scratch();
  const path = folder.file("a", "old");
  chmodSync(path, 0o660);
  // Windows keeps only whether a file is read-only.
  const { mode } = statSync(path);
  symlinkSync(path, folder.file("link"));
  utimesSync(folder.file(".a.gabbro-dead", "half"), 0, 0);
  folder.file(".a.gabbro-busy", "half");
  await gb.saveSafetensors(folder.file("link"), { x: gb.ones([1]) });
  assert(lstatSync(folder.file("link")).isSymbolicLink());
  assertEquals([statSync(path).mode, Object.keys(contents(path)[1])], [mode, ["x"]]);
  assertEquals(readdirSync(folder.path).sort(), [".a.gabbro-busy", "a", "link"]);
});

test("shards are read through their index, which cannot reach outside its folder", async () => {
  using folder = scratch();
  mkdirSync(folder.file("model"));
  await gb.saveSafetensors(folder.file("model/1"), { a: gb.tensor([1]) }, { metadata: { format: "pt" } });
  for (const name of ["model/2", "outside"]) await gb.saveSafetensors(folder.file(name), { b: gb.tensor([2]) });
  const load = (weight_map) =>
    gb.loadSafetensors(folder.file("model/m.index.json", `\ufeff${JSON.stringify({ weight_map })}`));
  const { tensors: { a, b }, metadata } = await load({ a: "1", b: "2" }), before = settledMemory().tensors;
  assertEquals([a.item(), b.item(), metadata], [1, 2, { format: "pt" }]);
  await assertRefuses(load({ a: "1", b: "../outside" }), "invalid_file", /outside its folder/);
  await assertRefuses(load({ a: "1", c: "2" }), "invalid_file", /lacks the tensor "c"/);
  await assertRefuses(load({ a: "1", b: "3" }), "io", /no such file/);
  assertEquals(gb.memory().tensors, before);
});

test("a header that does not match its data is refused before anything is allocated", async () => {
  using folder = scratch();
  const load = (header: object, data = [0, 2]) => gb.loadSafetensors(folder.file("a", written(header, data)));
  const bytes = (begin: number, end: number, dtype = "U8") => ({
    dtype,
    shape: [end - begin],
    data_offsets: [begin, end],
  });
  assertEquals((await load({ x: bytes(0, 2, "BOOL") })).tensors.x.data(), Uint8Array.of(0, 1));
  await assertRefuses(load({ x: bytes(0, 2 ** 30) }), "invalid_file", /cut short/);
  await assertRefuses(load({ x: bytes(0, 2), y: bytes(1, 2) }), "invalid_file", /"y" overlaps/);
  await assertRefuses(load({ x: bytes(1, 2) }), "invalid_file", /gap/);
  await assertRefuses(load({ x: bytes(0, 1) }), "invalid_file", /1 bytes follow/);
  await assertRefuses(load({ x: bytes(0, 2, "F32") }), "invalid_file", /needs 8 bytes/);
  await assertRefuses(load({ x: bytes(0, 2, "F6_E2M3") }), "unsupported", /"x" as "F6_E2M3"/);
});

test("a type that Gabbro lacks is read as the nearest dtype, and a number that does not fit is an error", async () => {
  using folder = scratch();
  const load = async (dtype: string, stored) => {
    const header = { x: { dtype, shape: [stored.length], data_offsets: [0, stored.byteLength] } };
    return (await gb.loadSafetensors(folder.file("a", written(header, [...new Uint8Array(stored.buffer)])))).tensors.x;
  };
  const cases = [
    ["F64", Float64Array.of(0.1, -1e300), "f32", [Math.fround(0.1), -Infinity]],
    ["I16", Int16Array.of(-32768, 7), "i32", [-32768, 7]],
    ["U16", Uint16Array.of(65535), "i32", [65535]],
    ["U32", Uint32Array.of(2 ** 32 - 1), "i64", [2 ** 32 - 1]],
    ["U64", BigUint64Array.of(2n ** 52n), "i64", [2 ** 52]],
    ["F8_E4M3", Uint8Array.of(0x01, 0x38, 0xfe, 0x7f), "f16", [2 ** -9, 1, -448, NaN]],
    ["F8_E5M2", Uint8Array.of(0x01, 0x3c, 0x7b, 0xfc), "f16", [2 ** -16, 1, 57344, -Infinity]],
    ["F8_E4M3FNUZ", Uint8Array.of(0x01, 0x7f, 0x80), "f16", [2 ** -10, 240, NaN]],
    ["F8_E5M2FNUZ", Uint8Array.of(0x01, 0xff, 0x80), "f16", [2 ** -17, -57344, NaN]],
    ["F8_E8M0", Uint8Array.of(127, 254, 255), "bf16", [1, 2 ** 127, NaN]],
  ];
  for (const [code, stored, dtype, expected] of cases) {
    const x = await load(code, stored);
    assertEquals([x.dtype, Array.from(x.data(), Number)], [dtype, expected], code);
  }
  await assertRefuses(load("U64", BigUint64Array.of(2n ** 63n)), "unsupported", /"x" that does not fit i64/);
});

test("a file URL may be a string, as import.meta.resolve gives it", async () => {
  using folder = scratch();
  const path = folder.file("my weights.safetensors");
  await gb.saveSafetensors(pathToFileURL(path).href, { w: gb.tensor([7]) });
  assertEquals((await gb.loadSafetensors(path)).tensors.w.toArray(), [7]);
});

test("another format's extension is refused", async () => {
  using folder = scratch();
  const error = await assertRejects(
    () => gb.saveSafetensors(folder.file("m.onnx"), { x: gb.ones([1]) }),
    gb.GabbroError,
  );
  assertEquals([error.code, error.message.endsWith("name it m.safetensors")], ["invalid_argument", true]);
});
