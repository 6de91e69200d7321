import process from "node:process";
import { test } from "node:test";
import { devices } from "gabbro";

const wanted = (process.env.GABBRO_TEST_DEVICES || "cpu,vulkan").split(",");
const hasVulkan = wanted.includes("vulkan") && devices().some((device) => device.kind !== "cpu");

/** The devices to test on: "cpu", and "vulkan" if there is one. GABBRO_TEST_DEVICES narrows the list. */
export const testDevices: ("cpu" | "vulkan")[] = [
  ...(wanted.includes("cpu") ? ["cpu" as const] : []),
  ...(hasVulkan ? ["vulkan" as const] : []),
];

/** A test that needs a Vulkan device. It is skipped without one, and left out when only the CPU was asked for. */
export function vulkanTest(name: string, fn: () => void | Promise<void>): void {
  if (wanted.includes("vulkan")) test(name, { skip: !hasVulkan && "no Vulkan driver" }, fn);
}
