// Prints one element of an f16 product that is large enough for cooperative matrices.

import * as gb from "gabbro";

const ones = gb.ones([64, 64], { dtype: "f16", device: "vulkan" });
console.log(gb.matmul(ones, ones).cast("f32").data()[0]);
