// Runs the conformance table, and on the CPU the op tests, on every path that the plain suite leaves out: other
// subgroup sizes, the lowest device limits, each CPU level, Zig's safety checks, and NEON under qemu. It needs lavapipe.
// An argument keeps the stages whose name contains it.
import process from "node:process";
import { devices } from "../mod.ts";
import { libraryPath } from "../src/native/locate.ts";
import { PLATFORMS } from "./lib/platforms.ts";
import { safeBuild } from "./lib/safe_build.ts";
import {
  bunTests,
  denoTests,
  finish,
  knownShaders,
  type Outcome,
  runStage,
  type Stage,
  zigTests,
} from "./lib/stages.ts";

const OPS = ["./tests/ops"];
/** With the op tests on the CPU, these reach every part of the native library. */
const NATIVE = ["jit", "testing", "endurance", "tensor", "native"].map((name) => `./tests/${name}`);
const INSTRUCTION_SETS = ["baseline", "avx2", "avx2_vnni", "avx512", "avx512_vnni", "avx512_bf16", "amx"];

function conformance(name: string, device: string, env: Record<string, string>): Stage {
  return {
    name: `${name}: conformance`,
    command: [Deno.execPath(), "run", "-A", "tools/conformance.ts", "--device", device],
    env,
  };
}

/** A run of the whole matrix gives each size half of the cases. One that names its stages gives each all of them. */
function atSubgroupSize(size: number, place: number): Stage {
  const env = { LP_NATIVE_VECTOR_WIDTH: `${size * 32}`, GABBRO_TEST_PART: Deno.args[0] ? "1/1" : `${place + 1}/2` };
  return denoTests(`subgroups of ${size}: conformance`, ["./tests/testing/subgroups.ts"], env);
}

function onCpuLevel(level: string): Stage[] {
  const name = `CPU ${level}`, env = { GABBRO_CPU: level };
  return [conformance(name, "cpu", env), denoTests(`${name}: ops`, OPS, { ...env, GABBRO_TEST_DEVICES: "cpu" })];
}

function withSafetyChecks(): Stage[] {
  // The suite runs on the widest kernels, so the others need not be compiled.
  const widest = cpuSets.findLast((set) => set === "avx2" || set === "avx512");
  const { command, library } = safeBuild(widest ? [`-Disa=${widest}`] : []);
  return [
    { name: "safety checks: build", command },
    bunTests("safety checks: ops", OPS, { GABBRO_LIBRARY: library, GABBRO_TEST_DEVICES: "cpu" }),
    bunTests("safety checks: suite", NATIVE, { ...knownShaders, GABBRO_LIBRARY: library }),
  ];
}

function arm64UnderQemu(): Stage[] {
  // Debian's libc6-arm64-cross puts the arm64 C library in /usr/aarch64-linux-gnu.
  const options = [`-Dtarget=${PLATFORMS["linux-arm64"].target}`, "-fqemu", "--libc-runtimes", "/usr"];
  return [zigTests("arm64 under qemu: Zig", options)];
}

process.env.GABBRO_LIBRARY = libraryPath();
const cpuSets = INSTRUCTION_SETS.filter((set) => set === "baseline" || devices()[0].features.includes(set));

// The stages of a job run in order. The suite with safety checks comes late, so that in CI it finds its shaders
// already compiled by the plain suite.
const allJobs = [
  ...(process.platform === "linux" && process.arch === "x64" ? [arm64UnderQemu()] : []),
  // Each of these compiles every shader anew. The suite has already run at lavapipe's own size of 8.
  ...[4, 16].map((size, place) => [atSubgroupSize(size, place)]),
  [conformance("minimum limits", "vulkan", { GABBRO_VULKAN_LIMITS: "minimum" })],
  withSafetyChecks(),
  ...cpuSets.map((set) => onCpuLevel(set)),
];
const jobs = allJobs.filter((job) => job.some((stage) => stage.name.includes(Deno.args[0] ?? "")));
if (jobs.length === 0) {
  const names = allJobs.flat().map(({ name }) => name);
  console.error(`No stage has "${Deno.args[0]}" in its name. This machine's are:\n${names.join("\n")}`);
  Deno.exit(1);
}

const outcomes: Outcome[] = [];
async function lane(): Promise<void> {
  for (let job = jobs.shift(); job; job = jobs.shift()) {
    for (const stage of job) outcomes.push(await runStage(stage, { quiet: true }));
  }
}
await Promise.all([lane(), lane()]);
finish(outcomes);
