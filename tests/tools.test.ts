// A tool that has checked or measured nothing must not look as if all were well.

import { test } from "node:test";
import { assertEquals, assertMatch } from "@std/assert";
import { runCommand, scriptCommand, temporaryFolder } from "./support/subprocess.ts";

test("a tool that is left with nothing to do fails, and says so", async () => {
  using empty = temporaryFolder();
  for (
    const [script, args, message] of [
      ["tools/onnx_models.ts", [empty.path], /No .onnx file/],
      ["tools/onnx_node_tests.ts", ["--data", empty.path], /No case/],
      ["bench/main.ts", ["--alone", "--filter", "no such work"], /Nothing that can run here/],
      ["bench/main.ts", ["--alone", "--rounds", "0"], /--rounds must be a whole number/],
    ]
  ) {
    const { status, stderr } = await runCommand(scriptCommand(new URL(`../${script}`, import.meta.url), ...args));
    assertEquals(status, 1, script);
    assertMatch(stderr, message);
  }
});

test("the benchmark goes on without a peer that is not installed", async () => {
  const flags = ["--python", "no-such-python", "--filter", "^matmul 64$", "--sweep", "--rounds", "1"];
  const { status, stdout, stderr } = await runCommand(
    scriptCommand(new URL("../bench/main.ts", import.meta.url), ...flags),
  );
  assertEquals(status, 0, stderr);
  assertMatch(stderr, /Without PyTorch/);
  assertMatch(stdout, /matmul 64 .* ms/);
});
