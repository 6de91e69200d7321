/**
 * Data-parallel training on several processes, GPUs and machines, over the user's own MPI.
 *
 * ```ts ignore
 * // mpirun -n 4 deno run -A train.ts
 * import { join } from "gabbro/distributed";
 * const group = await join();
 * await model.fit(x, y, { batchSize: 256, group });
 * ```
 *
 * @module
 */

export type { AllReduceOptions, Group } from "./group.ts";
export { join } from "./join.ts";
