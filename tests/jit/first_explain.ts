// Run by jit.test.ts. The result is the first large tensor of its process, so making it asks how much memory there is.

import * as gb from "gabbro";

const spread = gb.jit((x) => x.broadcastTo([2 ** 23]).neg());
console.log(spread.explain(gb.ones([1])).kernels.length);
