// Random kernels around products of a few rows, which zig-src/vulkan/chains.zig may join.

import { assert } from "@std/assert";
import * as gb from "gabbro";
import { quantizedFormats } from "../../src/tensor/quantized.ts";
import { seededUniform } from "../../src/testing/case.ts";
import { assertClose } from "../support/close.ts";

type Product = (which: number) => gb.Tensor;

const halvesOf = (y: gb.Tensor): gb.Tensor[] => gb.split(y, Array(2).fill(y.shape[1] / 2), 1);
const turned = (y: gb.Tensor, interleaved: boolean): gb.Tensor => {
  return gb.rope(y.reshape([y.shape[0], -1, 1, 4]), gb.tensor([3], { device: y.device }), { interleaved });
};

/** What reads the products. Their columns are a multiple of 8. */
const readers: Record<string, (product: Product, cache: gb.Tensor, place: gb.Tensor) => gb.Tensor[]> = {
  "a gate of two products": (product) => [product(0).silu().mul(product(1))],
  "a gate of two halves": (product) => [halvesOf(product(0)).reduce((a, b) => a.gelu().mul(b))],
  "RoPE by halves": (product) => [turned(product(0), false)],
  "RoPE of a part, and a write of the rest": (product, cache, place) => {
    const [q, v] = halvesOf(product(0));
    cache.assign(v.unsqueeze(1), { axis: 1, start: place });
    return [turned(q, true), cache.add(0)];
  },
  "a part read twice": (product) => halvesOf(product(0)).flatMap((y) => [y.exp(), y.sum(1)]),
  "a transpose and a flip": (product) => [product(0).transpose().neg(), gb.flip(product(1), 1).abs()],
};

/** The fused function must have the bits of one that keeps every intermediate, and be near the CPU's with floats. */
export function checkChain(seed: number, scale: number): void {
  const next = seededUniform(`chain ${seed}`);
  const pick = <Item>(items: readonly Item[]): Item => items[Math.floor(next() * items.length)];
  const upTo = (most: number): number => Math.ceil(most ** next());
  const [name, read] = Object.entries(readers)[seed % Object.keys(readers).length];
  const format = pick([...quantizedFormats, "f16", "f16", "bf16"] as const),
    dtype = pick(["f32", "f32", "f16"] as const);
  const [m, n] = [pick([1, 1, 1, 2, 3, 4, 5, 11]), 8 * upTo(8 * scale)];
  const k = /_k|xs/.test(format) ? 256 * upTo(scale) : 32 * upTo(8 * scale);
  const [hasNorm, hasGains, hasBias] = [0.8, 0.8, 0.4].map((chance) => next() < chance);
  const what = `seed ${seed}, ${name}: ${dtype} [${m}, ${k}] by ${format} [${n}, ${k}]`;
  gb.seed(seed);
  gb.scope(() => {
    const drawn = (shape: number[]): gb.Tensor => gb.randn(shape, { device: "cpu" });
    const weights = [0, 1].map(() => drawn([n, k]).mul(k ** -0.5)).map((w) => {
      return format === "f16" || format === "bf16" ? w.cast(format) : gb.quantize(w, format);
    });
    const floats = [drawn([m, k]), drawn([k]), drawn([n]), drawn([m, 3, n / 2])].map((each) => each.cast(dtype));
    const resultsOn = (device: string, keepsAll: boolean): gb.Tensor[] => {
      const [x, gains, bias, cache] = floats.map((each) => each.to(device).add(0));
      const own = weights.map((w) => device === "cpu" && w instanceof gb.Quantized ? w.dequantize() : w.to(device));
      using run = gb.jit((x: gb.Tensor, place: gb.Tensor) => {
        const kept = [hasNorm ? gb.rmsNorm(x, hasGains ? { weight: gains } : {}) : x];
        const results = read(
          (which) => kept[which + 1] = gb.linear(kept[0], own[which], hasBias ? bias : undefined),
          cache,
          place,
        );
        return { results, kept: keepsAll ? kept : [] };
      });
      return run(x, gb.tensor([1], { dtype: "i32", device })).results.map((y) => y.to("cpu").cast("f32"));
    };
    const [joined, apart, onCpu] = [resultsOn("vulkan", false), resultsOn("vulkan", true), resultsOn("cpu", false)];
    joined.forEach((y, i) => {
      assertClose(y, apart[i], 0, what);
      const error = y.sub(onCpu[i]).square().sum().div(onCpu[i].square().sum().add(1)).item() as number;
      assert(error < 1e-4, `${what}: an NMSE of ${error}`);
    });
  });
}
