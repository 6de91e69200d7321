import { assert, assertAlmostEquals, assertEquals, assertNotEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, flat } from "../support/close.ts";
import { deviceTest, valueAndGradients } from "../support/each_device.ts";

deviceTest("the generator is Threefry-2x32-20", () => {
  gb.seed(0);
  // Random123's known answer for a zero key and counter is 0x6b200159.
  assertEquals(gb.rand([1]).item(), 0x6b2001 / 2 ** 24);
});

deviceTest("a seed gives one stream on every device, eager or jitted, and its state can be restored", () => {
  const draw = (device?) => [gb.rand([5], { device }), gb.randn([5], { device })];
  const stream = (fn) => (gb.seed(7), [...fn(), ...fn()].flatMap(flat));
  const onCpu = stream(() => draw("cpu"));
  assertEquals(new Set(onCpu).size, 20);
  assertClose(stream(draw), onCpu);
  assertClose(stream(gb.jit(draw)), onCpu);

  const state = JSON.parse(JSON.stringify(gb.randomState()));
  const next = flat(gb.rand([3]));
  gb.setRandomState(state);
  assertEquals(flat(gb.rand([3])), next);
  assertNotEquals((gb.seed(1), flat(gb.rand([3]))), (gb.seed(2 ** 32 + 1), flat(gb.rand([3]))));
});

deviceTest("the distributions have the right moments", () => {
  gb.seed(1);
  const n = 100_000, normal = gb.randn([n]), uniform = gb.rand([n]);
  const moments = [
    normal.mean(),
    normal.variance(),
    normal.pow(4).mean().div(3),
    uniform.mean(),
    uniform.variance().mul(12),
  ];
  assertClose(gb.stack(moments), [0, 1, 1, 0.5, 1], 0.03);
  for (const dtype of ["f16", "bf16"]) assert(gb.rand([n], { dtype }).max().item() < 1);
  const logits = gb.tensor([0.1, 0, 0.6, 0.3]).log().broadcastTo([n, 4]);
  const shares = flat(gb.oneHot(gb.categorical(logits), 4).mean(0));
  assertClose(shares, [0.1, 0, 0.6, 0.3], 0.01);
  assertEquals(shares[1], 0);
});

deviceTest("dropout scales what it keeps, and its gradient has the same mask", () => {
  gb.seed(2);
  const x = gb.param(gb.ones([10_000]));
  const [y, gradient] = valueAndGradients(() => gb.dropout(x, 0.75), x);
  assertEquals([...new Set(flat(y))].sort(), [0, 4]);
  assertAlmostEquals(y.mean().item(), 1, 0.06);
  assertEquals(flat(gradient), flat(y));
  assertEquals([0, 1].map((rate) => gb.dropout(x, rate).sum().item()), [10_000, 0]);
});
