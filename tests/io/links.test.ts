import { mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertRefuses, scratch } from "../support/files.ts";

function write(path, contents) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, contents);
  return path;
}

function link(path, target) {
  mkdirSync(dirname(path), { recursive: true });
  symlinkSync(relative(dirname(path), target), path);
  return path;
}

/** Lays files out as huggingface_hub 2.9 does. Each is kept by its repository or shared by all. */
function hubCache(cache) {
  const marker = write(join(cache, "blobs/.huggingface-shared-blobs"), "1\n");
  let count = 0;
  function add(name, contents, store, repository = "models--a--b") {
    count += 1;
    const hash = String(count).padStart(2, "0").repeat(32), blob = join(cache, repository, "blobs", hash);
    if (store === "shared") link(blob, write(join(cache, "blobs", hash.slice(0, 2), hash), contents));
    else write(blob, contents);
    return link(join(cache, repository, "snapshots/main", name), blob);
  }
  return { marker, add };
}

async function shardBytes(folder) {
  await gb.saveSafetensors(folder.file("shard"), { w: gb.tensor([7]) });
  return readFileSync(folder.file("shard"));
}

const index = JSON.stringify({ weight_map: { w: "shard" } });
const loaded = async (path) => (await gb.loadSafetensors(path)).tensors.w.item();

test("a file in Hugging Face's cache finds the files that it names, whichever store holds each", async () => {
  using folder = scratch();
  const { add } = hubCache(folder.file("hub")), shard = await shardBytes(folder);
  for (const ofIndex of ["own", "shared"]) {
    for (const ofShard of ["own", "shared"]) {
      const place = `${ofIndex}/${ofShard}`, path = add(`${place}/index.json`, index, ofIndex);
      add(`${place}/shard`, shard, ofShard);
      assertEquals(await loaded(path), 7);
      assertEquals(await loaded(join(link(folder.file(`project/${place}`), dirname(path)), "index.json")), 7);
    }
  }
});

test("a link to anywhere else is refused", async () => {
  using folder = scratch();
  const { marker, add } = hubCache(folder.file("hub")), shard = await shardBytes(folder);
  const elsewhere = [
    folder.file("shard"),
    write(folder.file("hub/token"), shard),
    add("shard", shard, "own", "models--other--repository"),
    hubCache(folder.file("another hub")).add("shard", shard, "shared"),
    link(folder.file("hub/blobs/ab/abab"), folder.file("shard")),
  ];
  for (const [i, target] of elsewhere.entries()) {
    const path = add(`${i}/index.json`, index, "own");
    link(join(dirname(path), "shard"), target);
    await assertRefuses(loaded(path), "invalid_file", /outside its folder/);
  }
  const shared = add("shard", shard, "shared");
  link(folder.file("download/shard"), shared);
  await assertRefuses(loaded(write(folder.file("download/index.json"), index)), "invalid_file", /outside its folder/);
  rmSync(marker);
  await assertRefuses(loaded(add("index.json", index, "own")), "invalid_file", /outside its folder/);
});
