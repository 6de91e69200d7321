import { assertEquals, assertStringIncludes } from "@std/assert";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { root } from "../../tools/lib/command.ts";
import { mustRun } from "../support/subprocess.ts";
import { assertTrains, bun, projectWith } from "./project.ts";

test("a git install fetches Zig and builds the library once, saying so", async () => {
  const commit = (await mustRun(["git", "rev-parse", "HEAD"], { cwd: root })).stdout.trim();
  using project = await projectWith(`git+${pathToFileURL(root).href.replace(/\/$/, "")}#${commit}`);
  const first = await assertTrains(project, [bun, "train.ts"]);
  assertStringIncludes(first.stderr, "building the native library");
  assertStringIncludes(first.stderr, "installing Zig");
  assertEquals((await assertTrains(project, [bun, "train.ts"])).stderr, "");
});
