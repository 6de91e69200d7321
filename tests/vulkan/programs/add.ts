import * as gb from "gabbro";

try {
  console.log(gb.tensor([1, 2], { device: "vulkan" }).add(1).sum().item());
} catch (error) {
  if (!(error instanceof gb.GabbroError)) throw error;
  console.log(`${error.code}: ${error.message}`);
}
