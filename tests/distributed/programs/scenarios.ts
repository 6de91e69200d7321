import { writeFileSync } from "node:fs";
import process from "node:process";
import * as gb from "gabbro";
import { join } from "gabbro/distributed";
import { runScenarios } from "../scenarios.ts";

const [folder, ...names] = process.argv.slice(2), group = await join();
gb.setDefaultDevice(group.device);
const results = await runScenarios(names, { group, size: group.size, folder });
writeFileSync(`${folder}/${group.rank}.json`, JSON.stringify(results));
