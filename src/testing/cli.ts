// The conformance table on the command line.

import process from "node:process";
import { parseArgs } from "node:util";
import { devices, resolveDevice } from "../tensor/device.ts";
import { isFailure, nmseLimit, type OpRow } from "./compare.ts";
import { adamwLimit, testAdamwSteps, testBackendOps } from "./harness.ts";

const usage = `Compares a device with the CPU, and exits with 1 if they disagree.

  --device D   cpu, vulkan, vulkan:N, gpu or auto; the best Vulkan device, else the CPU, unless given
  --filter F   only the cases whose name contains F
  --json       the rows as JSON, not a table`;

function table(rows: readonly OpRow[]): string {
  const width = Math.max(...rows.map(({ op }) => op.length));
  const line = (...cells: string[]) => `| ${cells.map((text, i) => text.padEnd([width, 7, 5, 6][i])).join(" | ")} |`;
  const body = rows.map((row) => {
    const verdict = [isFailure(row) ? "FAILED" : row.note ? "" : "ok", row.note].filter(Boolean).join(": ");
    return line(
      row.op,
      row.nmse === 0 ? "0" : row.nmse?.toExponential(1) ?? "",
      nmseLimit(row.op).toExponential(),
      verdict,
    );
  });
  return [line("Case", "NMSE", "Limit", "Result"), line("---", "---", "---", "---"), ...body].join("\n");
}

async function report(device: string | undefined, filter: string, json: boolean): Promise<number> {
  const id = resolveDevice("conformance", device ?? (devices().length > 1 ? "vulkan" : "cpu"));
  const rows = await testBackendOps(id, { filter });
  if (rows.length === 0) throw new Error(`no case has "${filter}" in its name`);
  const drift = filter ? 0 : Math.max(...(await testAdamwSteps(id)).map(({ absDiff }) => absDiff));
  const failures = rows.filter(isFailure).length;
  if (json) console.log(JSON.stringify(rows, null, 2));
  else {
    const described = [id, "cpu"].map((wanted) => devices().find((each) => each.id === wanted))
      .map((info) => `${info?.id}, ${info?.name} (${info?.features.join(", ")})`);
    console.log(
      `${described.join("\nagainst ")}\n${navigator.userAgent} on ${process.platform} ${process.arch}\n\n${
        table(rows)
      }\n`,
    );
    if (!filter) {
      console.log(
        `AdamW steps: the sums of the weights differ by at most ${drift.toExponential(1)} (limit ${adamwLimit})`,
      );
    }
    const unsupported = rows.filter((row) => row.nmse === null && !isFailure(row)).length;
    console.log(
      `${rows.length} cases: ${
        rows.length - failures - unsupported
      } agree, ${failures} fail, ${unsupported} unsupported`,
    );
  }
  return failures > 0 || !(drift <= adamwLimit) ? 1 : 0;
}

/** Returns the exit code: 1 for a failure, and 2 if the cases could not be run. */
export async function main(args: string[]): Promise<number> {
  try {
    const { values } = parseArgs({
      args,
      options: {
        device: { type: "string" },
        filter: { type: "string" },
        json: { type: "boolean" },
        help: { type: "boolean" },
      },
    });
    if (!values.help) return await report(values.device, values.filter ?? "", values.json ?? false);
    console.log(usage);
    return 0;
  } catch (error) {
    console.error(`${(error as Error).message}\n\n${usage}`);
    return 2;
  }
}
