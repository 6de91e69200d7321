// Every reader, on files that are not what they should be. GABBRO_TEST_MUTATIONS asks for a longer run.

import { Buffer } from "node:buffer";
import { readFileSync } from "node:fs";
import process from "node:process";
import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { assertRefuses, fixture, scratch } from "../support/files.ts";
import { readFixtures } from "../support/fixtures.ts";
import { settledMemory } from "../support/memory.ts";

const onnxCases = readFixtures("onnx");

/** Each reads all of a file, and frees what it made. */
const formats = {
  safetensors: {
    samples: [readFileSync(fixture("dtypes.safetensors"))],
    async read(path: string) {
      for (const x of Object.values((await gb.loadSafetensors(path)).tensors)) x.dispose();
    },
  },
  GGUF: {
    samples: [readFileSync(fixture("types.gguf"))],
    async read(path: string) {
      using gguf = await gb.openGguf(path);
      for (const { name } of gguf.tensors) if (name !== "TQ2_0") (await gguf.tensor(name)).dispose();
    },
  },
  ONNX: {
    samples: onnxCases.map(({ model }) => Buffer.from(model, "base64")),
    async read(path: string, sample = 0) {
      using net = await loadOnnx(path, { device: "cpu" });
      const { inputs } = onnxCases[sample];
      const given = net.inputs.map(({ name, dtype }) =>
        [name, gb.ones(inputs[name]?.shape ?? [1], { dtype })] as const
      );
      try {
        for (const y of Object.values(await net.run(Object.fromEntries(given)))) y.dispose();
      } finally {
        for (const [, x] of given) x.dispose();
      }
    },
  },
};

for (const [format, { samples, read }] of Object.entries(formats)) {
  test(`a ${format} file that is cut short anywhere says so`, async () => {
    using folder = scratch();
    // GGUF pads its last tensor, here by 8 bytes.
    const whole = format === "GGUF" ? samples[0].subarray(0, -8) : samples[0];
    await read(folder.file("a", whole));
    await assertRefuses(read(folder.file("a", samples[0].subarray(0, -1))), "invalid_file", /cut short/);
    for (let length = whole.length - 1; length > 0; length = Math.floor(length * 0.9)) {
      await assertRefuses(read(folder.file("a", whole.subarray(0, length))), "invalid_file", /cut short/);
    }
  });

  test(`what is not ${format} is named for what it is`, async () => {
    using folder = scratch();
    const others = Object.entries(formats).filter(([other]) => other !== format);
    for (
      const [contents, message] of [
        ["", "is empty"],
        ["version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"],
        ["\ufeff\n<!DOCTYPE html><html><body>Not Found</body></html>", "HTML page"],
        ["PK\x03\x04\0\0\x08\x08\0\0\0\0", "ZIP archive"],
        ["Entry not found", `not in the ${format} format`],
        ...others.map(([other, { samples }]) => [samples[0], `it is an? ${other}`]),
      ]
    ) await assertRefuses(read(folder.file("a", contents)), "invalid_file", new RegExp(message));
    await assertRefuses(read(folder.file("none")), "io", /no such file/);
    await assertRefuses(read(folder.path), "io", /it is a folder/);
    await assertRefuses(read("Some/Model-0.5B"), "io", /no such file.*write "hf:Some\/Model-0\.5B"/);
    const page = "https://huggingface.co/me/model/resolve/v1/a/b.bin?download=true";
    await assertRefuses(read(page), "invalid_argument", /name it as "hf:me\/model@v1\/a\/b\.bin"/);
  });

  test(`a mutated ${format} file gives a result or a clean error, and leaks nothing`, async () => {
    using folder = scratch();
    const before = settledMemory("cpu").tensors, outcomes = new Set<string>();
    let state = 1;
    const below = (limit: number) => (state = state * 48271 % 2147483647) % limit;
    for (let round = 0; round < Number(process.env.GABBRO_TEST_MUTATIONS ?? 300); round++) {
      const sample = below(samples.length), bytes = Uint8Array.from(samples[sample]);
      for (let change = below(3); change >= 0; change--) {
        const at = below(Math.min(bytes.length, 1000));
        bytes[at] = [below(256), bytes[at] ^ 1 << below(8), below(10), 255][below(4)];
      }
      try {
        await read(folder.file("a", bytes), sample);
        outcomes.add("result");
      } catch (error) {
        // An error that wraps a TypeError or the like is a check that is missing.
        const isClean = error instanceof gb.GabbroError &&
          (!error.cause || error.cause instanceof gb.GabbroError || error.code === "io");
        assert(isClean, `round ${round}: ${error.stack}`);
        outcomes.add("error");
      }
    }
    assertEquals(outcomes.size, 2);
    assert(gb.memory("cpu").tensors <= before);
  });
}
