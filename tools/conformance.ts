#!/usr/bin/env bun
// Prints the conformance table. It is the checkout's `conformance` task and the npm package's command.
import process from "node:process";
import { main } from "../src/testing/cli.ts";

process.exitCode = await main(process.argv.slice(2));
