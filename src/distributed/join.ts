import { readFileSync } from "node:fs";
import { availableParallelism, cpus, hostname } from "node:os";
import process from "node:process";
import { isMainThread } from "node:worker_threads";
import { GabbroError } from "../native/error.ts";
import { library } from "../native/library.ts";
import { checkArguments } from "../tensor/arguments.ts";
import { resolveModelDevice, shareMachine } from "../tensor/device.ts";
import { Group } from "./group.ts";
import { findLauncher } from "./launcher.ts";
import { Link } from "./link.ts";
import { Mpi } from "./mpi.ts";
import { Team } from "./team.ts";

const op = "join";

let joined: Promise<Group> | undefined;

/**
 * The group of the processes that `mpirun` or `srun` has started. Without a launcher it is a group of one, which needs
 * no MPI. Each rank takes a GPU by its local rank, its share of the cores, and rank 0's random state. Later calls give
 * the same group.
 *
 * @example
 * ```ts
 * import { join } from "gabbro/distributed";
 * const group = await join();
 * const model = gb.sequential([gb.layers.dense({ units: 1 })]).compile({ loss: "mse" });
 * await model.fit(gb.randn([64, 4]), gb.randn([64]), { batchSize: 16, group });
 * ```
 */
export function join(): Promise<Group> {
  checkArguments(op, arguments, 0);
  return joined ??= new Promise((resolve) => resolve(makeGroup()));
}

function makeGroup(): Group {
  // First, so that it finishes its work at exit before MPI ends, and explains a permission that Deno lacks.
  library();
  const launcher = findLauncher();
  if (!launcher || launcher.size === 1) return new Group(undefined, 0, resolveModelDevice(op, undefined));
  if (!isMainThread) throw new GabbroError("unsupported", `${op}: call it on the main thread, not in a Worker`);
  const link = new Link(new Mpi(op, launcher)), team = new Team(link);
  const own = { host: hostname(), cores: allowedCores() }, places = link.gatherValues(op, own);
  const isLocal = ({ host }: typeof own): boolean => host === own.host;
  const localRank = places.slice(0, link.rank).filter(isLocal).length, neighbours = places.filter(isLocal);
  // A launcher that binds ranks to cores has done some or all of the sharing.
  const sharers = neighbours.filter(({ cores }) => cores.includes(own.cores[0])).length;
  link.mpi.alwaysYields = link.any(op, sharers > availableParallelism());
  shareMachine(localRank, sharers);
  const device = link.jointly(() => resolveModelDevice(op, undefined));
  if (link.rank === 0 && device === "cpu") adviseOnBinding(new Set(neighbours.flatMap(({ cores }) => cores)).size);
  team.shareRandomState(op);
  return new Group(link.size > 1 ? team : undefined, localRank, device);
}

/** The logical cores that this process may run on. */
function allowedCores(): number[] {
  const status = process.platform === "linux" ? readFileSync("/proc/self/status", "utf8") : "";
  const list = /^Cpus_allowed_list:\s*(\S+)/m.exec(status)?.[1] ?? `0-${cpus().length - 1}`;
  return list.split(",").flatMap((range) => {
    const [first, last = first] = range.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, i) => first + i);
  });
}

/** Open MPI gives each of two ranks one core unless told otherwise, however many the machine has. */
function adviseOnBinding(used: number): void {
  const { OMPI_MCA_orte_bound_at_launch, PRTE_MCA_prte_bound_at_launch, SLURM_JOB_ID } = process.env;
  const isBound = OMPI_MCA_orte_bound_at_launch || PRTE_MCA_prte_bound_at_launch;
  if (!isBound || SLURM_JOB_ID || 2 * used > cpus().length) return;
  console.warn(`gabbro: mpirun has bound the ranks to ${used} of ${cpus().length} cores; --bind-to none uses them all`);
}
