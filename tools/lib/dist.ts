import { join } from "node:path";
import manifest from "../../deno.json" with { type: "json" };
import { root } from "./command.ts";

/** The two things that `deno task package` makes. */
export const tarball: string = join(root, "dist", `gabbro-${manifest.version}.tgz`);
export const jsrTree: string = join(root, "dist", "jsr");

/** The arguments with which Deno runs the TypeScript compiler. */
export const tsc: string[] = ["run", "-A", join(root, "node_modules", "typescript", "bin", "tsc")];
