// Builds the native library. Arguments go to `zig build`. Deno installs the npm dependencies as it starts.
import { findZig } from "../src/native/zig.ts";
import { run } from "./lib/command.ts";

run(findZig(), ["build", ...Deno.args]);
