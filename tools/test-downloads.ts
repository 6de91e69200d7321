// Runs the manual's programs that download a model from Hugging Face. The suite only checks their types.
import { denoTests, finish, runStage } from "./lib/stages.ts";

finish([await runStage(denoTests("Downloads", ["tests/manual/downloads.ts"]))]);
