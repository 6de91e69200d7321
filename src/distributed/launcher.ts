// What started this process, and where that launcher's own MPI library is likely to lie.

import { existsSync, readFileSync, readlinkSync, realpathSync } from "node:fs";
import { basename, delimiter, dirname, join } from "node:path";
import process from "node:process";

const openMpi = ["libmpi.so.40", "libmpi.40.dylib"];
const mpich = ["libmpi.so.12", "libmpich.so.12", "libmpi.12.dylib"];
const anyMpi = [...openMpi, ...mpich];
const standardAbi = ["libmpi_abi.so.1", "libmpi_abi.so.0", "libmpi_abi.1.dylib"];

export interface Launcher {
  readonly name: string;
  /** The names that a library which works under it may have. */
  readonly libraries: readonly string[];
  /** What to do when none does. */
  readonly advice: string;
  readonly rank: number;
  /** NaN if the launcher does not say. */
  readonly size: number;
}

/** Each is known by the variables in which it gives a process its rank and the size. One may run within a later one. */
const launchers = [{
  name: "Open MPI's launcher",
  variables: ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
  libraries: openMpi,
  advice: "install Open MPI 4 or later (Debian's openmpi-bin, or conda-forge's openmpi)",
}, {
  name: "MPICH's launcher or another that speaks PMI",
  variables: ["PMI_RANK", "PMI_SIZE"],
  libraries: mpich,
  advice: "install MPICH 4 or later (Debian's mpich, or conda-forge's)",
}, {
  name: "Slurm",
  variables: ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
  libraries: anyMpi,
  advice: "install or load Open MPI and use srun --mpi=pmix, or MPICH and srun --mpi=pmi2",
}, {
  name: "a launcher that speaks PMIx",
  variables: ["PMIX_RANK"],
  libraries: anyMpi,
  advice: "install Open MPI 4 or later, or an MPICH that was built for PMIx",
}];

export function findLauncher(): Launcher | undefined {
  const found = launchers.find(({ variables }) => variables.every((name) => process.env[name]));
  const [rank, size = NaN] = found?.variables.map((name) => Number(process.env[name])) ?? [];
  return found && { ...found, rank, size };
}

/** Paths and bare names to try, the likeliest first. */
export function libraryCandidates({ libraries }: Launcher): string[] {
  const named = process.env.GABBRO_MPI_LIBRARY;
  if (named) return [named];
  const suffix = process.platform === "darwin" ? ".dylib" : ".so.";
  const names = [...libraries, ...standardAbi].filter((name) => name.includes(suffix));
  const beside = (programs: string[]): string[] =>
    programs.flatMap((program) => ["lib", "lib64"].map((folder) => join(dirname(program), "..", folder)))
      .flatMap((folder) => names.map((name) => join(folder, name))).filter((path) => existsSync(path));
  const onPath = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "mpiexec"))
    .filter((path) => existsSync(path)).map((path) => realpathSync(path));
  return [...new Set([...beside(launchingPrograms()), ...names, ...beside(onPath)])];
}

/** The programs of an MPI among this process's ancestors, as far as Linux lets it see them. */
function launchingPrograms(): string[] {
  const programs: string[] = [];
  try {
    for (let pid = process.ppid; pid > 1;) {
      programs.push(readlinkSync(`/proc/${pid}/exe`));
      pid = Number(/^PPid:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]);
    }
  } catch {
    // Another user's process, or no /proc.
  }
  return programs.filter((path) => /^(mpirun|mpiexec|orte|prte|hydra)/.test(basename(path)));
}
