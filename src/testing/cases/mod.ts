import type { Case } from "../case.ts";
import { attentionCases } from "./attention.ts";
import { byteCases } from "./bytes.ts";
import { compositeCases } from "./composite.ts";
import { convolutionCases } from "./convolution.ts";
import { cpuPathCases } from "./cpu_paths.ts";
import { elementwiseCases } from "./elementwise.ts";
import { fusionCases } from "./fusion.ts";
import { matmulCases } from "./matmul.ts";
import { movementCases } from "./movement.ts";
import { quantizedCases } from "./quantized.ts";
import { reductionCases } from "./reduction.ts";
import { vulkanPathCases } from "./vulkan_paths.ts";

export const cases: readonly Case[] = [
  ...elementwiseCases,
  ...movementCases,
  ...reductionCases,
  ...matmulCases,
  ...quantizedCases,
  ...byteCases,
  ...convolutionCases,
  ...attentionCases,
  ...compositeCases,
  ...fusionCases,
  ...cpuPathCases,
  ...vulkanPathCases,
];
