// The tuned kernels at random sizes, views and dtypes, forward and backward, on Vulkan against the CPU. The two share
// no kernel, so a difference is a fault in one. The ABI fuzzer seldom makes a valid graph of an unusual shape.

import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { blockSizes } from "../../src/native/table.generated.ts";
import { quantizedFormats } from "../../src/tensor/quantized.ts";
import { type Case, forward, integers, normal, seededUniform, withBackward } from "../../src/testing/case.ts";
import { compare, isFailure } from "../../src/testing/compare.ts";

const product = (sizes: number[]) => sizes.reduce((a, b) => a * b, 1);

function randomCase(seed: number, mostElements: number): Case {
  const next = seededUniform(`shapes ${seed}`);
  const pick = <Item>(items: readonly Item[]) => items[Math.floor(next() * items.length)];
  /** Even in its logarithm, and often at the edge of a tile. */
  function size(most: number, least = 1): number {
    const free = Math.floor(least * ((most + 1) / least) ** next()), tile = pick([1, 1, 4, 16, 64]);
    return free < tile ? free : Math.max(least, Math.min(most, free - free % tile + pick([0, 0, 0, 1, -1])));
  }
  const dtype = pick(["f32", "f32", "f16", "bf16"] as const);
  // Sums of these are exact in any order, so that cancellation cannot excuse a difference.
  const whole = (shape: number[]) => integers(shape, -2, 3, dtype);
  const views = {
    dense: (x) => x,
    transposed: (x) => x.transpose().add(0).transpose(),
    flipped: (x) => x.flip(-1),
    offset: (x) => gb.pad(x, x.shape.map(() => [1, 0])).slice(x.shape.map(() => 1)),
  };
  const viewNames = [0, 1, 2].map(() => pick(["dense", "dense", ...Object.keys(views)]));
  const viewed = (run) => (...inputs) => run(...inputs.map((x, i) => views[viewNames[i] ?? "dense"](x)));
  const window = (taps: number[]) => ({
    stride: taps.map(() => pick([1, 1, 1, 2, 3])),
    padding: pick(["same", taps.map((each) => [size(each) - 1, size(each) - 1])]),
  });

  /** Each gives its inputs, its settings, the op, and the elements of its largest result or intermediate. */
  const families = {
    matmul() {
      const [batch, m, k, n] = [size(40), size(5000), size(20000), size(5000)];
      const inputs = [whole([batch, m, k]), whole([pick([1, batch]), k, n])];
      return [inputs, {}, (a, b) => gb.matmul(a, b), batch * m * n * Math.max(1, k / 200)];
    },
    experts() {
      const [tokens, used, count, k, n] = [size(3000), size(8), size(130), size(2000), size(2000)];
      const ids = integers([tokens, used], 0, pick([count, size(count)]));
      const inputs = [whole(pick([[tokens, k], [tokens, used, k]])), whole([count, k, n]), ids];
      return [inputs, {}, (x, w, ids) => gb.expertMatmul(x, w, ids), tokens * used * Math.max(k, n, k * n / 200)];
    },
    quantized() {
      const format = pick(quantizedFormats), count = pick([0, size(20)]);
      const [rows, n, k] = [size(1000), size(5000, 64), size(40, 2) * blockSizes[format].weights];
      const weights = count ? [normal([count, n, k]), integers([rows, 2], 0, count)] : [normal([n, k])];
      const run = (x, w, ids) =>
        count ? gb.expertMatmul(x, gb.quantize(w, format), ids) : gb.linear(x, gb.quantize(w, format));
      return [[normal([rows, k], dtype), ...weights], { format }, run, rows * n * k / 200];
    },
    conv2d() {
      const taps = pick([[3, 3], [3, 3], [1, 1], [size(7), size(7)]]), groups = pick([1, 1, 1, size(100)]);
      const [channels, filters] = [0, 1].map(() => size(groups > 1 ? pick([1, 20]) : 2500));
      const images = [size(64), taps[0] * 2 + size(60), taps[1] * 2 + size(60)];
      const options = pick([{ padding: 1 }, window(taps), { ...window(taps), dilation: [2, 1] }]);
      const inputs = [whole([...images, channels * groups]), whole([...taps, channels, filters * groups])];
      const work = product(images) * filters * groups * Math.max(1, product(taps) * channels / 200);
      return [inputs, { ...options, groups }, gb.conv2d, work];
    },
    pool() {
      const poolSize = [size(9), size(9)], kind = pick(["maxPool2d", "avgPool2d"]);
      const inputs = [whole([size(30), poolSize[0] + size(80), poolSize[1] + size(80), size(600)])];
      return [inputs, { kind, poolSize, ...window(poolSize) }, (x, { kind, ...rest }) => gb[kind](x, rest)];
    },
    attention() {
      const [keyHeads, group, queries, keys] = [size(6), pick([1, size(8)]), size(1500), size(3000, 8)];
      const heads = keyHeads * group, width = size(270, 4), valueWidth = pick([width, size(270, 4)]);
      const scores = [pick([1, heads]), pick([1, queries]), keys];
      const mask = pick([[], [integers(scores, 0, 8, "bool")], [integers(scores, -3, 3)]]);
      const shapes = [[2, heads, queries, width], [2, keyHeads, keys, width], [2, keyHeads, keys, valueWidth]];
      const inputs = [...shapes.map((shape) => normal(shape, dtype)), ...mask];
      const usable = (mask) => mask?.dtype === "i32" ? mask.cast("f32") : mask;
      const run = (q, k, v, ...rest) => gb.attention(q, k, v, { ...rest.pop(), mask: usable(rest[0]) });
      const options = {
        causal: pick([true, false]),
        lengths: pick([undefined, [size(keys, 8), size(keys) - 1]]),
        window: pick([undefined, size(keys, 8)]),
        softcap: pick([0, 0, 3]),
        dropout: pick([0, 0, 0.2]),
      };
      return [inputs, options, run, heads * queries * keys / 4];
    },
    rows() {
      const run = (x, { kind }) => gb[kind](x);
      const kind = pick(["softmax", "logSoftmax", "layerNorm", "rmsNorm"]);
      return [[normal([size(5000, 4), size(200000, 8)], dtype)], { kind }, run];
    },
    reduce() {
      const shape = [0, 1, 2].map(() => size(pick([4, 300, 300000]))), axis = pick([0, 1, 2]);
      const kind = pick(["sum", "max", "argMin", "cumsum"]);
      // A float cumsum's gradient grows along the axis, past what f16 holds or f32 sums exactly.
      return [[kind === "cumsum" ? integers(shape, -2, 3) : whole(shape)], { kind, axis }, (x) => gb[kind](x, axis)];
    },
    topK() {
      const shape = [size(2000), size(100000)], k = size(shape[1]);
      return [[integers(shape, -100, 100, dtype)], { k }, (x) => Object.values(gb.topK(x, k))];
    },
    take() {
      const shape = [size(5000), size(1000)], axis = pick([0, 1]), count = size(30000);
      const run = (x, indices) => gb.take(x, indices, axis);
      return [[whole(shape), integers([count], 0, shape[axis])], { axis }, run, count * shape[1 - axis]];
    },
  };

  const family = pick(["matmul", "conv2d", "conv2d", ...Object.keys(families)]);
  while (true) {
    const [inputs, settings, op, work = 0] = families[family]();
    if (Math.max(work, ...inputs.map(({ shape }) => product(shape))) > mostElements) continue;
    const details = JSON.stringify([inputs.map(({ shape }) => shape), viewNames, settings]);
    const precision = family === "quantized" ? "_quantized" : dtype === "f32" ? "" : `_as_${dtype}`;
    const name = `seed ${seed}: ${family} ${details}${precision}`;
    const hasGradient = inputs[0].dtype === dtype && settings.kind !== "argMin";
    return (hasGradient ? withBackward : forward)(name, inputs, viewed((...tensors) => op(...tensors, settings)));
  }
}

/** Returns the worst NMSE of a case in f32. */
export function compareRandomShapes(device: string, firstSeed: number, count: number, mostElements: number): number {
  const rows = Array.from({ length: count }, (_, i) => compare(randomCase(firstSeed + i, mostElements), device));
  const faults = rows.filter((row) => isFailure(row) || row.note);
  assertEquals(faults.map(({ op, nmse, note }) => `${op}: ${note ?? nmse}`).join("\n"), "");
  return Math.max(...rows.map(({ op, nmse }) => /_as_|_quantized/.test(op) ? 0 : nmse));
}
