import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { localPath } from "../../src/io/source.ts";
import { assertRefuses, fixture, scratch } from "../support/files.ts";
import { mockHub } from "../support/hub.ts";
import { floats, model, node, types } from "../support/onnx.ts";
import { mustRun, scriptCommand } from "../support/subprocess.ts";

const repo = "hub/models--me--model";
const gguf = readFileSync(fixture("types.gguf"));
const large = Buffer.from(Uint32Array.from({ length: 100_000 }, (_, i) => i).buffer);

async function safetensors(name: string, value: number): Promise<Uint8Array> {
  using folder = scratch();
  await gb.saveSafetensors(folder.file("a"), { [name]: gb.tensor([value]) });
  return readFileSync(folder.file("a"));
}

async function values(name: string, options?: gb.LoadOptions) {
  const { tensors } = await gb.loadSafetensors(name, options);
  return Object.values(tensors).map((x) => x.item());
}

const index = (places: Record<string, string>) => JSON.stringify({ weight_map: places });

test("only the files needed are downloaded, into Python's layout, and never again", async () => {
  const weights = await safetensors("w", 1), sha256 = createHash("sha256").update(weights).digest("hex");
  await using hub = await mockHub({});
  const commit = hub.commit({ "README.md": "", "pytorch_model.bin": large, "model.safetensors": weights });
  const reports: gb.LoadProgress[] = [];
  assertEquals(await values("hf:me/model", { onProgress: (progress) => reports.push(progress) }), [1]);
  assertEquals(reports.at(-1), { file: "model.safetensors", loaded: weights.length, total: weights.length });
  assertEquals(hub.downloads, ["model.safetensors"]);
  assertEquals(readFileSync(hub.folder.file(`${repo}/refs/main`), "utf8"), commit);
  const link = readlinkSync(hub.folder.file(`${repo}/snapshots/${commit}/model.safetensors`));
  assertEquals(link, join("..", "..", "blobs", sha256));
  hub.requests = 0;
  for (const name of ["", "/model.safetensors", `@${commit}`]) assertEquals(await values(`hf:me/model${name}`), [1]);
  assertEquals(hub.requests, 0);
});

test("a cache that another program filled is used, and offline nothing is asked", async () => {
  await using hub = await mockHub({});
  const commit = "a".repeat(40);
  for (const name of ["refs", `snapshots/${commit}`]) {
    mkdirSync(hub.folder.file(`other/models--me--model/${name}`), { recursive: true });
  }
  hub.folder.file("other/models--me--model/refs/main", commit);
  hub.folder.file(`other/models--me--model/snapshots/${commit}/model.safetensors`, await safetensors("w", 2));
  process.env.HF_HUB_CACHE = hub.folder.file("other");
  assertEquals(await values("hf:me/model/model.safetensors"), [2]);
  process.env.HF_HUB_OFFLINE = "1";
  assertEquals(await values("hf:me/model"), [2]);
  await assertRefuses(values("hf:me/model@v2"), "io", /not in .*other.*HF_HUB_OFFLINE/);
  assertEquals(hub.requests, 0);
});

test("revisions are kept apart and share their blobs, and a new file moves the branch", async () => {
  const one = await safetensors("w", 1), two = await safetensors("w", 2);
  await using hub = await mockHub({ "model.safetensors": one });
  hub.commit({ "model.safetensors": two }, "refs/pr/7");
  hub.commit({ "a b/#.safetensors": two }, "topic/x");
  assertEquals(await values("hf:me/model"), [1]);
  assertEquals(await values("hf:me/model@refs/pr/7/model.safetensors"), [2]);
  assertEquals(await values("hf:me/model@topic%2Fx/a b"), [2]);
  assertEquals(hub.downloads.length, 2);
  hub.commit({ "model.safetensors": one, "new #1.txt": "new", "empty": "" });
  assertEquals(readFileSync(await gb.downloadFile("hf:me/model/new #1.txt"), "utf8"), "new");
  assertEquals(readFileSync(await gb.downloadFile("hf:me/model/empty"), "utf8"), "");
});

test("shards, split parts and external data come with the file that needs them", async () => {
  const external = [{ key: "location", value: "weights/w.bin" }];
  const initializers = [{ name: "w", dims: [2], type: types.f32, location: 1, external }];
  await using hub = await mockHub({
    "model.safetensors.index.json": index({ a: "model-1-of-2.safetensors", b: "model-2-of-2.safetensors" }),
    "model-1-of-2.safetensors": await safetensors("a", 1),
    "model-2-of-2.safetensors": await safetensors("b", 2),
    "q8/m-00001-of-00002.gguf": gguf,
    "q8/m-00002-of-00002.gguf": large,
    "mmproj-f16.gguf": gguf,
    "onnx/model_fp16.onnx": large,
    "onnx/model.onnx": model([node("Mul", ["x", "w"], "y")], { initializers }),
    "onnx/weights/w.bin": floats("", [], [2, 3]).raw,
    "saved/digits.safetensors": readFileSync(fixture("model-format-1.safetensors")),
  });
  const loaded: number[] = [];
  for (const _ of ["downloaded", "cached"]) {
    hub.requests = 0;
    assertEquals(await values("hf:me/model", { onProgress: (progress) => loaded.push(progress.loaded) }), [1, 2]);
    using file = await gb.openGguf("hf:me/model"), net = await loadOnnx("hf:me/model", { device: "cpu" });
    assertEquals(file.metadata["general.architecture"], "test");
    assertEquals(net.weights().w.toArray(), [2, 3]);
    (await gb.loadModel("hf:me/model/saved", { device: "cpu" })).dispose();
  }
  assertEquals([hub.downloads.length, hub.requests], [8, 0]);
  assert(loaded.length >= 3 && loaded.every((bytes, i) => bytes > (loaded[i - 1] ?? 0)));
  assert(hub.downloads.includes("q8/m-00002-of-00002.gguf"));
});

test("a tokenizer needs no weights, from a folder or from a GGUF file", async () => {
  const text = { "config.json": "{}", "tokenizer.json": "{ }", "chat_template.jinja": "" };
  const padded = Buffer.concat([gguf, ...Array(20).fill(large)]);
  await using hub = await mockHub({ ...text, "model.safetensors": large, "vocab.json": "[]", "gguf/a.gguf": padded });
  assertEquals(readdirSync(await localPath("test", "hf:me/model", "tokenizer", {})).sort(), Object.keys(text).sort());
  assertEquals(readdirSync(await localPath("test", "hf:me/model", "llm", {})).length, 4);
  const path = await localPath("test", "hf:me/model/gguf", "tokenizer", {});
  using start = await gb.openGguf(path), whole = await gb.openGguf(fixture("types.gguf"));
  assertEquals([start.metadata, start.tensors], [whole.metadata, []]);
  assert(statSync(path).size < padded.length / 2);
  hub.requests = 0;
  assertEquals([await localPath("test", "hf:me/model/gguf", "tokenizer", {}), hub.requests], [path, 0]);
});

test("a gated, missing or ambiguous repository is told apart", async () => {
  await using hub = await mockHub({ "a-q4.gguf": gguf, "a-q8.gguf": gguf, "b.txt": "b" });
  await assertRefuses(gb.openGguf("hf:me/model"), "invalid_argument", /several.*: a-q4\.gguf, a-q8\.gguf$/);
  await assertRefuses(gb.openGguf("hf:me/model/a-q5.gguf"), "io", /no such file.*has a-q4\.gguf, a-q8\.gguf$/);
  await assertRefuses(loadOnnx("hf:me/model"), "io", /has no ONNX file/);
  await assertRefuses(gb.openGguf("hf:me/modl"), "io", /me\/modl was not found, or it is private.*HF_TOKEN/);
  await assertRefuses(gb.openGguf("hf:me/model@v9"), "io", /no revision v9/);
  hub.token = "secret";
  await assertRefuses(gb.openGguf("hf:me/model/a-q4.gguf"), "io", /is gated.*HF_TOKEN/);
  hub.folder.file("token", "secret\r\n");
  await gb.openGguf("hf:me/model/a-q4.gguf");
  hub.token = process.env.HF_TOKEN = "hf_other";
  await gb.downloadFile("hf:me/model/b.txt");
});

test("no name, listed path or index leads out of the cache", async () => {
  await using hub = await mockHub({ "../../../../a.gguf": gguf, "model.safetensors.index.json": index({ w: "../w" }) });
  const names = ["me", "../model", "me/..", "me--a/model", "me/model@..", "me/model@%2Fa", "me/model@a%2F..%2F..%2Fb"];
  for (const name of [...names, "me/model/../a", "me/model//a", "me/model/..\\a", "me/model/c:a", "me/model@"]) {
    await assertRefuses(gb.openGguf(`hf:${name}`), "invalid_argument", /not of the form hf:owner\/name/);
  }
  assertEquals(hub.requests, 0);
  await assertRefuses(gb.openGguf("hf:me/model"), "invalid_file", /outside its folder/);
  await assertRefuses(values("hf:me/model"), "invalid_file", /outside its folder/);
  assertEquals([hub.downloads, readdirSync(hub.folder.path)], [["model.safetensors.index.json"], ["hub"]]);
  await assertRefuses(gb.saveSafetensors("hf:me/model/a.safetensors", {}), "invalid_argument", /local path/);
});

for (const knowsRanges of [true, false]) {
  test(`a broken connection is taken up again, ${knowsRanges ? "with" : "without"} ranges`, async () => {
    await using hub = await mockHub({ "a.bin": large });
    const { send } = hub;
    hub.send = (response, bytes, start) => {
      if (hub.downloads.length > 1) return send(response, bytes, knowsRanges ? start : 0);
      response.writeHead(200, { "Content-Length": bytes.length }).write(bytes.subarray(0, 1000));
      broken = () => response.destroy();
    };
    let broken = () => {};
    const path = await gb.downloadFile("hf:me/model/a.bin", { onProgress: () => broken() });
    assert(large.equals(readFileSync(path)));
    assertEquals(hub.downloads, ["a.bin", `a.bin bytes=1000-${large.length - 1}`]);
  });
}

test("a download that is damaged, too long, aborted or stalled leaves nothing", async () => {
  await using hub = await mockHub({ "a.bin": large });
  const { send } = hub, controller = new AbortController(), { signal } = controller;
  const download = (options?: gb.LoadOptions) => gb.downloadFile("hf:me/model/a.bin", options);
  hub.send = (response, bytes) => response.end(bytes.fill(1, 5, 6));
  await assertRefuses(download(), "io", /not the file that/);
  hub.send = (response, bytes) => response.end(Buffer.concat([bytes, bytes]));
  await assertRefuses(download(), "io", /not the file that/);
  hub.send = (response, bytes) => response.write(bytes.subarray(0, 1000));
  await assertRefuses(download({ signal, onProgress: () => controller.abort() }), "aborted", /was aborted/);
  await assertRefuses(download({ signal }), "aborted", /was aborted/);
  hub.send = (response, bytes, start) => {
    process.env.HF_HUB_DOWNLOAD_TIMEOUT = "0.01";
    if (start === 0) response.write(bytes.subarray(0, 1000));
  };
  await assertRefuses(download(), "io", /cannot download a\.bin.*no answer for 0\.01 s/);
  assertEquals(readdirSync(hub.folder.file(`${repo}/blobs`)), []);
  assert(!existsSync(hub.folder.file(`${repo}/snapshots`)));
  hub.send = send;
  delete process.env.HF_HUB_DOWNLOAD_TIMEOUT;
  assert(large.equals(readFileSync(await download())));
});

test("calls that overlap download once, and two processes at once leave one whole file", async () => {
  await using hub = await mockHub({ "a.bin": large });
  const name = "hf:me/model/a.bin", rest: (() => void)[] = [];
  hub.send = (response, bytes) => {
    response.write(bytes.subarray(0, 1000));
    if (rest.push(() => response.end(bytes.subarray(1000))) === 2) rest.forEach((finish) => finish());
  };
  const other = mustRun(scriptCommand(new URL("programs/download.ts", import.meta.url), name));
  const [path, again, { stdout }] = await Promise.all([gb.downloadFile(name), gb.downloadFile(name), other]);
  assertEquals([again, stdout.trim(), hub.downloads.length], [path, path, 2]);
  assert(large.equals(readFileSync(path)));
  assertEquals([readdirSync(dirname(path)).length, readdirSync(hub.folder.file(`${repo}/blobs`)).length], [1, 1]);
});
