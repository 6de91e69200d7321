import { assert, assertEquals, assertMatch, assertStringIncludes } from "@std/assert";
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { LIBRARY_EXTENSION } from "../../src/native/cache.ts";
import { findZig } from "../../src/native/zig.ts";
import { tarball, tsc } from "../../tools/lib/dist.ts";
import { mustRun } from "../support/subprocess.ts";
import { assertChats, assertTrains, bun, deno, leastPermissions, projectWith } from "./project.ts";

const RUNTIMES = [[bun], [deno, "run", "-A"]];
const cachedLibraries = (project) => readdirSync(project.cache).filter((name) => name.startsWith("library-"));

function installed(name, fn) {
  test(name, async () => {
    using project = await projectWith(tarball);
    await fn(project);
  });
}

installed(
  "the tarball has no install script, and trains a model under Bun without a word on stderr",
  async (project) => {
    assertEquals(
      JSON.parse(readFileSync(join(project.path, "node_modules/gabbro/package.json"), "utf8")).scripts,
      undefined,
    );
    assertEquals((await assertTrains(project, [bun, "train.ts"])).stderr, "");
  },
);

installed("the tarball trains a model under Deno with the documented permissions", async (project) => {
  await assertTrains(project, [deno, "run", ...leastPermissions(project.cache, project.path), "train.ts"]);
});

installed("gabbro/llm works with its dependencies, and gabbro alone loads none of them", async (project) => {
  for (const runtime of RUNTIMES) await assertChats(project, [...runtime, "chat.ts"]);
  rmSync(join(project.path, "node_modules/@huggingface"), { recursive: true });
  assertEquals((await project.mustRun([bun, "--no-install", "sum.ts"])).stdout.trim(), "6");
});

installed("each missing Deno permission is named", async (project) => {
  const flags = leastPermissions(project.cache);
  for (const missing of flags) {
    rmSync(project.cache, { recursive: true, force: true });
    const { status, stderr } = await project.run([deno, "run", ...flags.filter((flag) => flag !== missing), "sum.ts"]);
    assertEquals(status, 1, stderr);
    assertStringIncludes(stderr, "Gabbro needs --allow-ffi --allow-env --allow-read --allow-write");
    assertStringIncludes(stderr, `run again with the ${missing.split("=")[0]} flag`);
  }
});

installed("once the library is unpacked, Deno needs no permission to write", async (project) => {
  await project.mustRun([bun, "sum.ts"]);
  const flags = leastPermissions(project.cache).filter((flag) => !flag.startsWith("--allow-write"));
  assertEquals((await project.mustRun([deno, "run", ...flags, "sum.ts"])).stdout.trim(), "6");
});

installed("processes that start together on an empty cache all succeed", async (project) => {
  const runs = Array.from({ length: 8 }, (_, i) => project.mustRun([...RUNTIMES[i % 2], "sum.ts"]));
  assertEquals((await Promise.all(runs)).map(({ stdout }) => stdout.trim()), Array(8).fill("6"));
  assertEquals(readdirSync(project.cache).length, 1);
});

installed("a damaged library in the cache is replaced", async (project) => {
  await project.mustRun([bun, "sum.ts"]);
  const path = join(project.cache, cachedLibraries(project)[0]);
  const genuine = readFileSync(path);
  for (const runtime of RUNTIMES) {
    writeFileSync(path, genuine.subarray(0, genuine.length / 2));
    assertEquals((await project.mustRun([...runtime, "sum.ts"])).stdout.trim(), "6");
    assert(readFileSync(path).equals(genuine));
  }
});

installed("a missing library, or one of another ABI version, is an error that says what to do", async (project) => {
  project.write("old.zig", "export fn gabbro_abi_version() u32 { return 999999; }");
  const old = join(project.path, `old${LIBRARY_EXTENSION}`);
  await mustRun([findZig(), "build-lib", "-dynamic", `-femit-bin=${old}`, "old.zig"], { cwd: project.path });
  for (const runtime of RUNTIMES) {
    for (const [library, cause] of [[old, /ABI version 999999/], [`${old}.absent`, /\.absent/]]) {
      const { status, stderr } = await project.run([...runtime, "sum.ts"], { GABBRO_LIBRARY: library });
      assertEquals(status, 1, stderr);
      assertMatch(stderr, cause);
      assertStringIncludes(stderr, "Correct it, or unset it");
    }
  }
});

installed("under Node, the error names the runtimes that work", async (project) => {
  project.write("node.mjs", 'import * as gb from "gabbro"; gb.ones([1]);');
  assertStringIncludes((await project.run(["node", "node.mjs"])).stderr, "Gabbro needs the FFI of Deno or Bun");
});

if (process.platform === "linux") {
  installed("importing and computing on the CPU never loads Vulkan", async (project) => {
    project.write(
      "maps.ts",
      `import "./sum.ts"; import { readFileSync } from "node:fs"; console.log(readFileSync("/proc/self/maps", "utf8"));`,
    );
    for (const runtime of RUNTIMES) {
      const { stdout } = await project.mustRun([...runtime, "maps.ts"]);
      assertStringIncludes(stdout, cachedLibraries(project)[0]);
      assert(!stdout.includes("libvulkan"));
    }
  });
}

installed("types resolve under tsc and deno check", async (project) => {
  await project.mustRun([deno, "check", "train.ts", "chat.ts", "types.ts"]);
  for (const module of ["nodenext", "preserve"]) {
    const compilerOptions = { strict: true, noEmit: true, target: "es2022", module, types: [] };
    project.write("tsconfig.json", JSON.stringify({ compilerOptions, files: ["train.ts", "chat.ts", "types.ts"] }));
    await mustRun([deno, ...tsc, "--project", project.path]);
  }
});

installed("the installed package prints the conformance table", async (project) => {
  const commands = [[bun, "run", "--bun", "gabbro-conformance"], [deno, "run", "-A", "npm:gabbro/gabbro-conformance"]];
  for (const command of commands) {
    const { stdout } = await project.mustRun([...command, "--device", "cpu", "--filter", "mul_mat_vec"]);
    assertStringIncludes(stdout, "mul_mat_vec_nc");
  }
});

installed("bun build --compile makes one executable that needs nothing beside it", async (project) => {
  await project.mustRun([bun, "build", "--compile", "train.ts", "--outfile", "train.exe"]);
  rmSync(join(project.path, "node_modules"), { recursive: true });
  await assertTrains(project, [join(project.path, "train.exe")]);
});
