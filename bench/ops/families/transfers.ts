// Every way that data gets into a tensor or out of one.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as gb from "gabbro";
import { type Op, op } from "../op.ts";

/** `read` and `setup` run once, so that a call times the way in alone. */
function fromHost(name: string, setup: string, read: (x: gb.Tensor) => gb.Values, python = "values"): Op {
  return {
    name: `tensor from ${name}`,
    setup: `values = ${setup}`,
    python: `torch.tensor(${python}, dtype=dtype, device=device)`,
    limit: name === "arrays" ? 512 : undefined,
    build({ x }, { dtype }) {
      const values = gb.scope(() => read(x));
      return { call: () => gb.tensor(values, { dtype }) };
    },
  };
}

const floats = "x.float().cpu().contiguous().numpy()";
const rowsOf = (x: gb.Tensor) => gb.split(x, Array(x.shape[0]).fill(1)).map((row) => row.data("f32"));

const loading: Op = {
  name: "loadSafetensors",
  setup: 'save_file({"x": x.contiguous()}, f"{folder}/theirs")',
  // The file is only mapped until something reads it.
  python: 'load_file(f"{folder}/theirs")["x"].to(device, copy=True)',
  async build({ x }, { folder }) {
    await gb.saveSafetensors(join(folder, "ours"), { x });
    return { call: async () => (await gb.loadSafetensors(join(folder, "ours"))).tensors.x };
  },
};

const photoCount = 8;

/** Decoding is the user's, so every file stands for one image that is decoded already. */
const readingImages: Op = {
  name: "imageFolder",
  setup: "pixels = torch.randint(0, 256, (1, n >> 1, n >> 1, 3), dtype=torch.uint8).movedim(3, 1)",
  python: `read_images(f"{folder}/images/all", pixels, n >> 2).to(device)`,
  isUnchecked: true,
  limit: 1024,
  build(_, { n, folder }) {
    mkdirSync(join(folder, "images", "all"), { recursive: true });
    for (let i = 0; i < photoCount; i++) writeFileSync(join(folder, "images", "all", `${i}.png`), "?");
    const side = n >> 1, data = Uint8Array.from({ length: side * side * 3 }, (_, i) => i * 37);
    const decode = () => ({ data, width: side, height: side });
    const { training } = gb.imageFolder(join(folder, "images"), { decode, size: n >> 2, batchSize: photoCount });
    return {
      async call() {
        for await (const { x, y } of training) for (const each of [x, y]) each.dispose();
      },
    };
  },
};

export const transfers: Op[] = [
  fromHost("floats", floats, (x) => x.data("f32")),
  fromHost("doubles", `${floats}.astype("f8")`, (x) => Float64Array.from(x.data("f32"))),
  fromHost("bytes", "(x > 0).byte().cpu().numpy()", (x) => x.greater(0).data("u8")),
  fromHost("rows", `list(${floats})`, rowsOf, "np.stack(values)"),
  fromHost("arrays", "x.tolist()", (x) => x.toArray()),
  op("tensor from a tensor", "x.clone(memory_format=torch.contiguous_format)", ({ x }) => gb.tensor(x)),
  op("param", "torch.nn.Parameter(x.clone(memory_format=torch.contiguous_format))", ({ x }) => gb.param(x)),
  op("assign", "x.copy_(y)", ({ x, y }) => void x.assign(y), { isUnchecked: true }),
  op(
    "assign a range",
    "x[3:4].copy_(row)",
    ({ x, row }) => gb.scope(() => void x.assign(row.unsqueeze(0), { start: 3 })),
    {
      isUnchecked: true,
    },
  ),
  op("to", 'x.to("cpu")', ({ x }) => x.device === "cpu" ? void x.to("cpu") : x.to("cpu"), { isUnchecked: true }),
  op("data", "to_host(x)", ({ x }) => x.data()),
  op("read", "to_host(x)", ({ x }) => x.read()),
  op("toArray", "x.tolist()", ({ x }) => x.toArray(), { limit: 512 }),
  op("item", "scalar.item()", ({ scalar }) => scalar.item()),
  op("quantize", "quantize(wide)", ({ wide }) => gb.quantize(wide, "q8_0").dispose(), { isUnchecked: true }),
  op(
    "saveSafetensors",
    'save_durably(x, f"{folder}/theirs")',
    ({ x }, { folder }) => gb.saveSafetensors(join(folder, "ours"), { x }),
    { isUnchecked: true },
  ),
  loading,
  readingImages,
].map((each) => ({ ...each, isTransfer: true }));
