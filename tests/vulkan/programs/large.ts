// Sizes past a device's limits on workgroups and buffer ranges. Prints what it found as JSON.

import * as gb from "gabbro";

gb.setDefaultDevice("vulkan");
const ends = (x: gb.Tensor) => [x.slice([0], [1]).item(), x.slice([x.size - 1], [x.size]).item()];

// 136 MiB, in more than 65,535 workgroups of 128 threads, and with a tail.
const count = 35_651_587;
const before = gb.zeros([count], { dtype: "i32" }), positions = gb.arange(count), after = gb.zeros([count]);
const steps = positions.slice([1], [count]).sub(positions.slice([0], [count - 1]));
console.log(JSON.stringify({
  ends: ends(positions),
  unitSteps: gb.equal(steps, 1).sum().item(),
  neighbours: [...ends(before), ...ends(after)],
}));
