import { assert, assertEquals, assertMatch, assertNotEquals, assertStringIncludes, assertThrows } from "@std/assert";
import { Buffer } from "node:buffer";
import {
  chmodSync,
  chownSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { brotliCompressSync } from "node:zlib";
import { sha256 } from "../../src/native/cache.ts";
import { GabbroError } from "../../src/native/error.ts";
import { loadFailure, unpack } from "../../src/native/locate.ts";
import { temporaryFolder } from "../support/subprocess.ts";

const packed = (text) => {
  const data = brotliCompressSync(Buffer.from(`before${text}after`)).toString("base64");
  return { sha256: sha256(text), data, start: 6, end: 6 + text.length };
};
const unpackText = (text) => unpack({ "linux-x64": packed(text) }, "linux-x64");

function cacheTest(name, fn) {
  test(name, () => {
    using folder = temporaryFolder();
    const before = process.env.GABBRO_CACHE;
    process.env.GABBRO_CACHE = join(folder.path, "cache");
    try {
      fn(process.env.GABBRO_CACHE);
    } finally {
      if (before === undefined) delete process.env.GABBRO_CACHE;
      else process.env.GABBRO_CACHE = before;
    }
  });
}

cacheTest("a library is unpacked once, and each content has its own file", (cache) => {
  const path = unpackText("first");
  assertEquals([dirname(path), readFileSync(path, "utf8")], [cache, "first"]);
  const { ino } = statSync(path);
  assertEquals(statSync(unpackText("first")).ino, ino);
  assertNotEquals(unpackText("second"), path);
  assertEquals(readdirSync(cache).length, 2);
});

cacheTest("a cut or swapped library is replaced before it is loaded", () => {
  const path = unpackText("genuine");
  for (const contents of ["", "genu", "swapped"]) {
    writeFileSync(path, contents);
    assertEquals(readFileSync(unpackText("genuine"), "utf8"), "genuine");
  }
});

cacheTest("a package whose library does not match its digest is refused", (cache) => {
  const libraries = { "linux-x64": { ...packed("other"), sha256: sha256("genuine") } };
  assertThrows(() => unpack(libraries, "linux-x64"), GabbroError, "Install the package again");
  assertEquals(readdirSync(cache), []);
});

cacheTest("the cache drops its oldest libraries and nothing else", (cache) => {
  mkdirSync(cache, { mode: 0o700 });
  writeFileSync(join(cache, "library-notes.txt"), "kept");
  utimesSync(join(cache, "library-notes.txt"), 1, 1);
  const paths = Array.from({ length: 20 }, (_, i) => {
    const path = unpackText(`version ${i}`);
    utimesSync(path, 1000 + i, 1000 + i);
    return path;
  });
  const left = readdirSync(cache).map((name) => join(cache, name));
  assertEquals(left.sort(), [...paths.slice(4), join(cache, "library-notes.txt")].sort());
});

cacheTest("a cache folder that cannot be made names the setting that moves it", (cache) => {
  writeFileSync(cache, "a file is in the way");
  assertThrows(() => unpackText("library"), GabbroError, "Set GABBRO_CACHE");
});

if (process.platform !== "win32") {
  cacheTest("the cache is made private, and one that others can write is refused", (cache) => {
    unpackText("library");
    assertEquals(statSync(cache).mode & 0o777, 0o700);
    for (const mode of [0o770, 0o777]) {
      chmodSync(cache, mode);
      assertThrows(() => unpackText("library"), GabbroError, "other users can change");
    }
  });

  cacheTest("a link in place of the library is not followed", (cache) => {
    const path = unpackText("library");
    const elsewhere = join(dirname(cache), "elsewhere");
    writeFileSync(elsewhere, "library");
    rmSync(path);
    symlinkSync(elsewhere, path);
    assert(lstatSync(unpackText("library")).isFile());
  });

  // Only root can give a folder away, and only others can be kept from writing.
  if (process.geteuid() === 0) {
    cacheTest("a cache folder of another user is refused", (cache) => {
      unpackText("library");
      chownSync(cache, 65534, 65534);
      assertThrows(() => unpackText("library"), GabbroError, "other users can change");
    });
  } else {
    cacheTest("a read-only cache serves what it holds, and says what to do about the rest", (cache) => {
      const path = unpackText("held");
      chmodSync(cache, 0o500);
      assertEquals(unpackText("held"), path);
      assertThrows(() => unpackText("missing"), GabbroError, "Set GABBRO_CACHE");
      chmodSync(cache, 0o700);
    });
  }
}

test("an unsupported platform is told what is supported and how to build", () => {
  const error = assertThrows(() => unpack({ "linux-x64": packed("library") }, "freebsd-x64"), GabbroError);
  assertEquals(error.code, "library");
  for (const text of ["freebsd-x64", "linux-x64", "GABBRO_LIBRARY"]) assertStringIncludes(error.message, text);
});

test("a library that will not load gets the advice of its own system", () => {
  const cases = [
    ["linux", "/cache/library.so: failed to map segment from shared object", /noexec/],
    ["linux", "/lib/libc.so.6: version `GLIBC_2.28' not found", /glibc 2.28/],
    ["darwin", "dlopen(library.dylib): code signature not valid for use in process", /macOS will not run it/],
    ["darwin", "Symbol not found: ___ulock_wait2", /macOS 13/],
    ["win32", "An Application Control policy has blocked this file.", /Windows will not run it/],
    ["win32", "Failed to open library: error code 225", /Windows will not run it/],
    ["win32", "The specified procedure could not be found.", /Windows 10/],
    ["freebsd", "unsupported file layout", /library\. Run "zig build"/],
  ];
  const chosen = process.env.GABBRO_LIBRARY ?? "";
  process.env.GABBRO_LIBRARY = "";
  const messages = cases.map(([system, reason]) => loadFailure("library", new Error(reason), system).message);
  process.env.GABBRO_LIBRARY = chosen;
  cases.forEach(([system, reason, advice], i) => {
    assertMatch(messages[i], advice);
    assertStringIncludes(messages[i], reason);
    if (system !== "linux") assert(!/glibc|noexec/.test(messages[i]), messages[i]);
  });
});
