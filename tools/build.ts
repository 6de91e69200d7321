// Builds the native library into zig-out. Arguments go to `zig build`. Deno installs the npm dependencies as it starts.
import { libraryFromSource } from "../src/native/source.ts";
import { findZig } from "../src/native/zig.ts";
import { run } from "./lib/command.ts";

run(findZig(), ["build", ...Deno.args]);
// Hands the build to the loader's cache, so that the next script starts at once.
if (Deno.args.length === 0) libraryFromSource();
