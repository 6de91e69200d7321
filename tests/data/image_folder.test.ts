import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { assertRefuses, scratch } from "../support/files.ts";
import { numbers } from "../support/fixtures.ts";

/** An image file here is its height, its width and its bytes. */
function decode(bytes) {
  if (bytes.length < 3) throw new Error("it is cut short");
  return { height: bytes[0], width: bytes[1], data: bytes.subarray(2) };
}

function folderOf(files) {
  const folder = scratch();
  for (const [name, bytes] of Object.entries(files)) {
    mkdirSync(dirname(join(folder.path, name)), { recursive: true });
    writeFileSync(join(folder.path, name), Uint8Array.from(bytes));
  }
  return folder;
}

const shades = (count) =>
  folderOf(Object.fromEntries(Array.from({ length: count }, (_, i) => [`${i % 4 ? "b" : "a"}/${i}.png`, [1, 1, i]])));
const seen = async (batches) => (await Array.fromAsync(batches)).flatMap(({ x }) => flat(x));

test("a folder is read as people keep it", async () => {
  using folder = folderOf({
    "dogs/grey.PNG": [2, 1, 7, 7],
    "dogs/old/alpha.Jpeg": [1, 1, 1, 2, 3, 0],
    "cats/grey and alpha.webp": [1, 2, 9, 255, 9, 100],
    "cats/rgb.JPG": [1, 1, 4, 5, 6],
    ...Object.fromEntries(
      ["cats/._rgb.JPG", "cats/Thumbs.db", "cats/.thumbnails/a.png", "__MACOSX/cats/a.jpg", "notes/a.txt", "cover.jpg"]
        .map((name) => [name, [0]]),
    ),
  });
  symlinkSync(folder.path, join(folder.path, "dogs/up"), "junction");
  const { classes, training, validation } = gb.imageFolder(folder.path, {
    size: 1,
    batchSize: 3,
    decode,
    shuffle: false,
  });
  assertEquals([classes, training.length, validation], [["cats", "dogs"], 2, undefined]);
  const [{ x, y }, last] = await Array.fromAsync(training);
  assertEquals([x.dtype, x.shape, flat(y), flat(last.y)], ["u8", [3, 1, 1, 3], [0, 0, 1], [1]]);
  assertEquals(await seen(training), [9, 9, 9, 4, 5, 6, 7, 7, 7, 1, 2, 3]);
  const given = gb.imageFolder(folder.path, { size: 1, decode, shuffle: false, classes: ["dogs", "emus", "cats"] });
  assertEquals(flat((await Array.fromAsync(given.training))[0].y), [2, 2, 0, 0]);
});

test("images of any size are scaled as resize does with antialias", async () => {
  for (let seed = 0; seed < 30; seed++) {
    const [height, width, ...size] = numbers(seed, { shape: [4], low: 1, high: 24, whole: true });
    const shape = [1, height, width, 3], pixels = numbers(seed, { shape, low: 0, high: 256, whole: true });
    using folder = folderOf({ "a/a.png": [height, width, ...pixels] });
    const expected = flat(gb.resize(gb.tensor(pixels, { shape }), size, { mode: "bilinear", antialias: true }));
    const found = await seen(gb.imageFolder(folder.path, { size, decode }).training);
    assertClose(found.map((value, i) => value - expected[i]), expected.map(() => 0), 0.501, `seed ${seed}`);
  }
});

test("the split is the same every time and even across classes, and the order follows the seed", async () => {
  using folder = shades(40);
  const open = () => gb.imageFolder(folder.path, { size: 1, channels: 1, batchSize: 7, decode, validationSplit: 0.2 });
  const { training, validation } = open(), heldOut = await seen(validation);
  assertEquals([heldOut.length, heldOut.filter((i) => i % 4 === 0).length], [8, 2]);
  gb.seed(5);
  const [first, second] = [await seen(training), await seen(training)];
  assert(String(first) !== String(second));
  assertEquals([...first, ...heldOut].sort((a, b) => a - b), Array.from({ length: 40 }, (_, i) => i));
  gb.seed(5);
  assertEquals([await seen(open().training), await seen(open().validation)], [first, heldOut]);
});

test("it decodes a few batches ahead, and stops when its reader does", async () => {
  using folder = shades(200);
  const { promise: isAhead, resolve } = Promise.withResolvers();
  let decoded = 0;
  const counting = (bytes) => (++decoded === 12 && resolve(), Promise.resolve(decode(bytes)));
  for await (const _ of gb.imageFolder(folder.path, { size: 1, batchSize: 4, decode: counting }).training) {
    await isAhead;
    break;
  }
  await sleep(10);
  assertEquals(decoded, 12);
});

test("fit learns from it, and names a file that cannot be decoded", async () => {
  using folder = folderOf({
    "dark/1.png": [1, 1, 0],
    "dark/2.png": [1, 1, 9],
    "light/1.png": [1, 1, 200],
    "light/2.png": [1, 1, 250],
  });
  const open = (options) => gb.imageFolder(folder.path, { size: 2, decode, ...options });
  const { training, validation } = open({ validationSplit: 0.5 });
  const model = gb.sequential([
    gb.layers.rescaling({ scale: 1 / 128, offset: -1 }),
    gb.layers.flatten(),
    gb.layers.dense({ units: 2, kernelInitializer: "zeros" }),
  ]).compile({ loss: "sparseCategoricalCrossentropy", metrics: ["accuracy"], device: "cpu" });
  const callbacks = [gb.callbacks.cosineDecay()];
  assertEquals((await model.fit(training, { validationData: validation, callbacks, verbose: false })).valAccuracy, [1]);
  assertEquals((await model.predict(validation)).shape, [2, 2]);
  await assertRefuses(seen(open({ decode: () => ({ pixels: [] }) }).training), "invalid_file", /decode must give/);
  folder.file("light/broken.png", "x");
  await assertRefuses(model.fit(open().training, { verbose: false }), "invalid_file", /broken\.png": it is cut short/);
  assertFails(
    () => gb.imageFolder(join(folder.path, "dark"), { decode }),
    "invalid_argument",
    /a folder for each class/,
  );
  assertFails(() => gb.imageFolder(join(folder.path, "nowhere"), { decode }), "io", /no such file/);
});
