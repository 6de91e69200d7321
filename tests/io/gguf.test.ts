import { Buffer } from "node:buffer";
import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { assertRefuses, fixture, scratch } from "../support/files.ts";
import { settledMemory } from "../support/memory.ts";

const u32 = (value: number) => new Uint8Array(Uint32Array.of(value).buffer);
const u64 = (value: number) => new Uint8Array(BigUint64Array.of(BigInt(value)).buffer);
const text = (value: string) => Buffer.concat([u64(value.length), Buffer.from(value)]);

/** One tensor, whose name is as long as makes the header end at `headerEnd`. Its data begin at `dataStart`. */
function written(
  { version = 3, alignment = 64, headerEnd = 200, dataStart = 256, type = 0, size = 1, data = u32(0x40400000) },
) {
  const header = (name: string) =>
    Buffer.concat([
      ...[Buffer.from("GGUF"), u32(version), u64(1), u64(1)],
      ...[text("general.alignment"), u32(4), u32(alignment)],
      ...[text(name), u32(1), u64(size), u32(type), u64(0)],
    ]);
  return Buffer.concat([
    header("x".repeat(headerEnd - header("").length)),
    new Uint8Array(dataStart - headerEnd),
    data,
  ]);
}

async function onlyTensor(bytes: Uint8Array): Promise<number[]> {
  using folder = scratch();
  using gguf = await gb.openGguf(folder.file("a.gguf", bytes));
  return (await gguf.tensor(gguf.tensors[0].name)).toArray() as number[];
}

test("metadata and the tensor list are read as Python wrote them", async () => {
  using gguf = await gb.openGguf(fixture("types.gguf"));
  assertEquals(gguf.metadata, {
    "general.architecture": "test",
    "test.tokens": ["\ufeffa", "grüße", ""],
    "test.nested": [[1, 2], [3]],
    "test.large": 2n ** 63n + 1n,
    "test.small": -5,
    "test.float": 0.25,
    "test.flag": true,
  });
  assertEquals([gguf.tensors.length, gguf.tensors[10]], [20, { name: "Q4_K", shape: [2, 256], type: "Q4_K" }]);
});

deviceTest(
  "each type has exactly the values that Python gives it, and any other is refused by name",
  async (device) => {
    using gguf = await gb.openGguf(fixture("types.gguf"));
    const { TQ2_0: _, I8, I32, I64, ...expected } = (await gb.loadSafetensors(fixture("types.safetensors"))).tensors;
    const before = settledMemory(device).tensors;
    for (const [name, values] of Object.entries(expected)) {
      using x = await gguf.tensor(name, { dtype: "f32" });
      assertEquals([x.shape, x.device], [values.shape, device]);
      assertClose(x, values, 0, name);
    }
    assertEquals(gb.memory(device).tensors, before);
    assertEquals([(await gguf.tensor("BF16")).dtype, (await gguf.tensor("Q6_K")).dtype], ["bf16", "f32"]);
    assertClose(await gguf.tensor("Q8_0", { dtype: "bf16" }), expected.Q8_0.cast("bf16"), 0);
    for (const [name, values] of Object.entries({ I8, I32, I64 })) {
      assertEquals((await gguf.tensor(name)).data(), values.data());
    }
    await assertRefuses(gguf.tensor("TQ2_0"), "unsupported", /as TQ2_0/);
  },
);

deviceTest("a quantised tensor can be read as it is stored, and no other", async (device) => {
  using gguf = await gb.openGguf(fixture("types.gguf"));
  const expected = (await gb.loadSafetensors(fixture("types.safetensors"))).tensors;
  using w = await gguf.quantized("Q6_K");
  assertEquals([w.shape, w.format, w.bytes, w.device], [[2, 256], "q6_k", 420, device]);
  assertClose(w.dequantize(), expected.Q6_K, 0);
  assertEquals((await gguf.quantized("MXFP4", { device: "cpu" })).device, "cpu");
  await assertRefuses(gguf.quantized("F16"), "invalid_argument", /F16, which is not quantised; use tensor\(\)/);
  await assertRefuses(gguf.quantized("TQ2_0"), "unsupported", /as TQ2_0/);
});

deviceTest("a byte holds elements 0 and 16, and a scale may be subnormal or infinite", async () => {
  const block = async (type: number, ...head: number[]) => {
    const values = await onlyTensor(
      written({ type, size: 32, data: Uint8Array.of(...head, 0xa3, ...Array(15).fill(0)) }),
    );
    return [values[0], values[16]];
  };
  assertEquals(await block(2, 0x00, 0x38), [-2.5, 1]);
  assertEquals(await block(3, 0x00, 0x38, 0x00, 0xbc), [0.5, 4]);
  assertEquals(await block(2, 0x01, 0x80), [5 * 2 ** -24, -2 * 2 ** -24]);
  assertEquals(await block(2, 0x00, 0x7c), [-Infinity, Infinity]);
});

test("data begin at the next multiple of general.alignment, however long the header", async () => {
  assertEquals(await onlyTensor(written({ headerEnd: 200 })), [3]);
  assertEquals(await onlyTensor(written({ headerEnd: 256, version: 2 })), [3]);
  assertEquals(await onlyTensor(written({ headerEnd: 2 ** 21 - 1, dataStart: 2 ** 21 })), [3]);
  await assertRefuses(onlyTensor(written({ alignment: 0 })), "invalid_file", /general\.alignment is 0/);
});

test("other versions, and sizes that the file cannot hold, are refused", async () => {
  await assertRefuses(onlyTensor(written({ version: 1 })), "unsupported", /version 1/);
  await assertRefuses(onlyTensor(written({ version: 3 << 24 })), "unsupported", /big-endian/);
  await assertRefuses(onlyTensor(written({ size: 2 ** 50 })), "invalid_file", /cut short/);
  await assertRefuses(onlyTensor(written({ type: 2, size: 33 })), "invalid_file", /blocks of 32/);
  await assertRefuses(onlyTensor(written({ type: 999 })), "unsupported", /as type 999/);
  const nested = [
    Buffer.from("GGUF"),
    u32(3),
    u64(0),
    u64(1),
    text("a"),
    u32(9),
    ...Array(99).fill([u32(9), u64(1)]).flat(),
  ];
  await assertRefuses(onlyTensor(Buffer.concat(nested)), "invalid_file", /nested too deeply/);
});

test("tensors that overlap are refused, since one of them would get the other's bytes", async () => {
  const entry = (name: string, size: number, offset: number) => [text(name), u32(1), u64(size), u32(0), u64(offset)];
  const twoTensors = (size: number) =>
    Buffer.concat([Buffer.from("GGUF"), u32(3), u64(2), u64(0), ...entry("a", size, 0), ...entry("b", 8, 32)], 160);
  assertEquals(await onlyTensor(twoTensors(8)), Array(8).fill(0));
  await assertRefuses(onlyTensor(twoTensors(9)), "invalid_file", /"b" overlaps/);
});

test("the first part of a split file stands for all of them, and a missing part is named", async () => {
  using folder = scratch();
  const part = (index: number) => {
    const header = Buffer.concat([
      ...[Buffer.from("GGUF"), u32(3), u64(1), u64(2)],
      ...[text("split.no"), u32(4), u32(index), text("split.count"), u32(4), u32(2)],
      ...[text(`part ${index}`), u32(1), u64(1), u32(26), u64(0)],
    ]);
    const bytes = Buffer.concat([header, new Uint8Array(-header.length & 31), u32(10 + index)]);
    return folder.file(`a-0000${index + 1}-of-00002.gguf`, bytes);
  };
  const first = part(0);
  await assertRefuses(gb.openGguf(first), "io", /a-00002-of-00002/);
  using second = await gb.openGguf(part(1)), whole = await gb.openGguf(first);
  assertEquals([second, whole].map(({ tensors }) => tensors.length), [1, 2]);
  assertEquals([(await whole.tensor("part 0")).toArray(), (await whole.tensor("part 1")).toArray()], [[10], [11]]);
});

test("a tensor is refused if it is unknown, or its file was replaced or disposed", async () => {
  using folder = scratch();
  const gguf = await gb.openGguf(folder.file("a.gguf", written({}))), { name } = gguf.tensors[0];
  await assertRefuses(gguf.tensor("y"), "invalid_argument", /no tensor "y"/);
  folder.file("a.gguf", written({ data: u64(0) }));
  await assertRefuses(gguf.tensor(name), "invalid_file", /has changed/);
  gguf.dispose();
  await assertRefuses(gguf.tensor(name), "disposed", /disposed/);
});
