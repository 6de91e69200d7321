import process from "node:process";
import { main } from "../src/testing/cli.ts";

process.exitCode = await main(process.argv.slice(2));
