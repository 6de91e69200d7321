// Solves the heat equation u_t = u_xx / 4 with a physics-informed loss: the network sees no solution, only how far its
// own derivatives are from obeying the equation. The rod from x = 0 to 1 starts as sin(pi x), and its ends stay at 0.
//
//   deno run -A examples/heat.ts [--steps N] [--device D]

import { parseArgs } from "node:util";
import { main, percent, printDevice, wholeNumber } from "./lib/cli.ts";
import * as gb from "gabbro";

const diffusivity = 0.25;
const points = 256;

await main(() => {
  const { values: flags } = parseArgs({
    options: { steps: { type: "string", default: "3000" }, device: { type: "string", default: "auto" } },
  });
  const steps = wholeNumber("steps", flags.steps);
  gb.setDefaultDevice(flags.device);
  printDevice(gb.defaultDevice());
  gb.seed(1);

  const net = gb.sequential([
    gb.layers.dense({ units: 32, activation: "tanh", inputShape: [2] }),
    gb.layers.dense({ units: 32, activation: "tanh" }),
    gb.layers.dense({ units: 1 }),
  ]);
  const u = (x: gb.Tensor, t: gb.Tensor): gb.Tensor => net.apply(gb.concat([x, t], 1).mul(2).sub(1));
  // Each point's value depends on that point alone, so the gradient of the sum holds each one's derivative.
  const ut = gb.grad((t, x: gb.Tensor) => u(x, t).sum());
  const ux = gb.grad((x, t: gb.Tensor) => u(x, t).sum());
  const uxx = gb.grad((x, t: gb.Tensor) => ux(x, t).sum());

  const optimizer = gb.adam();
  const step = gb.jit(() =>
    optimizer.minimize(() => {
      const x = gb.rand([points, 1]), t = gb.rand([points, 1]), zeros = gb.zeros([points, 1]);
      const equation = gb.mse(ut(t, x), uxx(x, t).mul(diffusivity));
      const start = gb.mse(u(x, zeros), x.mul(Math.PI).sin());
      const ends = gb.mse(u(x.round(), t), zeros);
      return equation.add(start.add(ends).mul(10));
    })
  );
  for (let done = 1; done <= steps; done++) {
    optimizer.lr = 0.01 * (1 + Math.cos(Math.PI * done / steps)) / 2;
    using loss = step();
    if (done % Math.ceil(steps / 5) === 0) console.log(`Step ${done}: loss ${loss.item().toExponential(2)}`);
  }

  const x = gb.rand([10_000, 1]), t = gb.rand([10_000, 1]);
  const exact = x.mul(Math.PI).sin().mul(t.mul(-diffusivity * Math.PI ** 2).exp());
  const error = gb.mse(u(x, t), exact).div(exact.square().mean()).sqrt().item();
  console.log(`Error against the exact solution: ${percent(error)}`);
});
