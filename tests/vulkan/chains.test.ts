import { vulkanTest } from "../support/devices.ts";
import { checkChain } from "./random_chains.ts";

vulkanTest("joining a product of a few rows with its norm and its readers changes no bit", () => {
  for (let seed = 0; seed < 4; seed++) checkChain(seed, 4);
});
