import { findZig } from "../src/native/zig.ts";
import { findBun } from "./lib/bun.ts";
import { run } from "./lib/command.ts";

if (!Deno.env.get("GABBRO_LIBRARY")) run(findZig(), ["build", "install", "test"]);
const paths = Deno.args.length > 0 ? Deno.args : ["./tests"];
run(Deno.execPath(), ["test", "-A", "--no-check", "--import-map=tests/support/import-map.json", ...paths]);
run(findBun(), ["test", "--timeout=600000", ...paths]);
