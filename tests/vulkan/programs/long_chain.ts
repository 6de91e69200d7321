// 500 matmuls in one plan, small ones and then large ones. Prints how each ended.

import * as gb from "gabbro";

gb.setDefaultDevice("vulkan");
const isSoftware = gb.devices().find(({ id }) => id === gb.defaultDevice())?.kind === "software";
const chain = gb.jit((size: number) => {
  const mean = gb.full([size, size], 1 / size);
  return Array(500).fill(mean).reduce((x, each) => x.matmul(each), gb.ones([size, size])).max();
});
for (const size of [4, isSoftware ? 512 : 4096]) {
  try {
    console.log(chain(size).item());
  } catch (error) {
    console.log(error.code);
  }
}
