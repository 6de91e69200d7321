import { assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { primitive } from "../../src/graph/dispatch.ts";
import { assertClose } from "../support/close.ts";
import { vulkanTest } from "../support/devices.ts";

const device = "vulkan";

// The ops check their ids first, so only a hand-made graph gets this far.
vulkanTest("on every path, an id out of range counts as 0", () => {
  const [experts, k, n] = [5, 32, 64], wrong = [-1, experts, 3, 2 ** 31 - 1, -(2 ** 31)];
  const floats = gb.randn([experts, k, n], { device }), { blocks } = gb.quantize(floats.transpose([0, 2, 1]), "q4_0");
  for (const m of [5, 45]) {
    const x = gb.randn([m, k], { device }), grad = gb.randn([m, n], { device });
    const resultsFor = (values) => {
      const ids = gb.tensor(Array(m / values.length).fill(values).flat(), { dtype: "i32", device });
      const run = (name, operands, attributes, shape) =>
        primitive("test", name, [...operands, ids], { m, repeats: 1, ...attributes }, shape, "f32");
      return [
        run("linear", [x, floats], { transposed: false }, [m, n]),
        run("linear", [x, blocks], { format: "q4_0", transposed: true }, [m, n]),
        run("expert_grad", [x, grad], { experts, n, k }, floats.shape),
        run("dequantize", [blocks], { format: "q4_0", shape: { rows: experts, columns: n * k } }, [m, n * k]),
      ];
    };
    const expected = resultsFor([0, 0, 3, 0, 0]);
    resultsFor(wrong).forEach((y, i) => assertClose(y, expected[i], 0, `result ${i} of ${m} rows`));
  }
});

vulkanTest("every exponent byte dequantises to the CPU's bits, subnormal or infinite", () => {
  const blockOf = (exponent) => [exponent, ...Array.from({ length: 16 }, (_, code) => code * 17)];
  const bytes = gb.tensor(Array.from({ length: 256 }, (_, exponent) => blockOf(exponent)), { dtype: "u8" });
  const bitsOn = (place) => {
    const weights = new gb.Quantized(bytes.to(place), "mxfp4", [256, 32]);
    return new Uint32Array(weights.dequantize().data().buffer);
  };
  assertEquals(bitsOn(device), bitsOn("cpu"));
});
