import { test } from "node:test";
import { assertEquals } from "@std/assert";
import * as gb from "gabbro";

const device = "cpu";

test("weights that one count of rows has packed give every other count its eager bits", () => {
  gb.seed(3);
  for (const [k, n] of [[70, 270], [300, 333], [1100, 290], [1536, 300]]) {
    for (const dtype of ["f32", "f16", "bf16"] as const) {
      for (const counts of [[9, 40, 23], [130, 5, 40]]) {
        gb.scope(() => {
          const w = gb.randn([k, n], { dtype, device }), eager = (x) => x.matmul(w);
          using jitted = gb.jit(eager);
          for (const rows of counts) {
            const x = gb.randn([rows, k], { dtype, device }), expected = eager(x).data("f32");
            for (let call = 0; call < 4; call++) assertEquals(jitted(x).data("f32"), expected, `${rows}x${k} ${dtype}`);
          }
        });
      }
    }
  }
});
