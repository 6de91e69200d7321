import { existsSync, realpathSync } from "node:fs";
import { delimiter, join } from "node:path";
import process from "node:process";

export const NO_MPI = `The tests of several processes were skipped: this machine has no MPI. Install one:
  Debian, Ubuntu   sudo apt-get install openmpi-bin
  macOS            brew install open-mpi`;

/** One for each MPI on the PATH, the default first. Debian can have two, each under a name of its own. */
export function installedLaunchers(): string[] {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const paths = ["mpiexec", "mpiexec.openmpi", "mpiexec.mpich"]
    .flatMap((name) => folders.map((folder) => join(folder, name))).filter((path) => existsSync(path));
  return [...Map.groupBy(paths, (path) => realpathSync(path)).values()].map(([first]) => first);
}
