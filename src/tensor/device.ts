import process from "node:process";
import { type ErrorCode, GabbroError } from "../native/error.ts";
import { deviceAccounts } from "../native/handles.ts";
import { library } from "../native/library.ts";
import { checked, nativeText } from "../native/status.ts";
import { checkArguments, checkChoice, checkInteger, invalidArgument, shown } from "./arguments.ts";
import { type FloatDtype, floatDtypes } from "./dtype.ts";
import { modes } from "./modes.ts";

/**
 * `"cpu"`; `"vulkan:N"`; `"vulkan"` or `"gpu"` for the best Vulkan device, a software one if there is no other;
 * or `"auto"` for what `GABBRO_DEVICE` names, else the best conformant GPU that opens, else the CPU. Any string is
 * accepted, so that it can come from a flag.
 */
export type Device = "cpu" | "vulkan" | "gpu" | "auto" | (string & Record<never, never>);

/** One entry of {@linkcode devices}. */
export interface DeviceInfo {
  /** `"cpu"` or `"vulkan:N"`. */
  readonly id: string;
  /** As its maker gives it. */
  readonly name: string;
  /** A `"software"` device runs Vulkan on the CPU. */
  readonly kind: "cpu" | "discrete" | "integrated" | "software";
  /** In bytes. */
  readonly memory: number;
  /** The instruction sets or Vulkan features that Gabbro can use on it. */
  readonly features: readonly string[];
  /** False for a driver, other than MoltenVK, that has not passed Vulkan's own tests. `"auto"` avoids those. */
  readonly conformant: boolean;
}

/** What {@linkcode memory} reports. */
export interface MemoryUse {
  /** Tensors not yet freed, views included. */
  tensors: number;
  /** The storage behind them. */
  bytes: number;
  /** The most there has been at once, counting the intermediates of jitted calls. */
  peakBytes: number;
}

let vulkan: { devices: readonly DeviceInfo[]; whyNone?: string } | undefined;
/** Until it is, models go to the best device rather than to the default one. */
let deviceWasSet = false;
/** What `"auto"` found. It is kept, so that all of a program's tensors meet on one device. */
let bestDevice: string | undefined;
/** This process's number among those of a group on its machine. */
let localRank = 0;
let threadsWereSet = false;

function describe(op: string, ofVulkan: boolean): DeviceInfo[] {
  checked(op, library().describe(Number(ofVulkan)));
  const found: Omit<DeviceInfo, "id">[] = JSON.parse(nativeText());
  return found.map((info, index) => ({ id: ofVulkan ? `vulkan:${index}` : "cpu", ...info }));
}

function vulkanDevices(): readonly DeviceInfo[] {
  try {
    vulkan ??= { devices: describe("Vulkan", true) };
  } catch (error) {
    if (!(error instanceof GabbroError && error.code === "no_device")) throw error;
    vulkan = { devices: [], whyNone: error.message };
  }
  return vulkan.devices;
}

/**
 * The CPU, then each usable Vulkan device.
 *
 * @example
 * ```ts
 * for (const { id, name } of gb.devices()) console.log(id, name);
 * ```
 */
export function devices(): DeviceInfo[] {
  checkArguments("devices", arguments, 0);
  return [...describe("devices", false), ...structuredClone(vulkanDevices())];
}

/** The id of the device that a name stands for; of the default device if there is no name. */
export function resolveDevice(op: string, device: Device | undefined): string {
  if (device === undefined) return modes.device;
  if (device === "cpu") return device;
  if (device === "auto") return automaticDevice(op);
  if (typeof device !== "string" || !/^(gpu|vulkan(:\d+)?)$/.test(device)) {
    throw invalidArgument(op, `unknown device ${shown(device)}; use "cpu", "vulkan", "vulkan:N", "gpu" or "auto"`);
  }
  const ranked = rankedVulkanDevices();
  const found = device.includes(":") ? ranked.find(({ id }) => id === device) : ranked[0];
  if (found) return found.id;
  const present = ["cpu", ...vulkanDevices().map(({ id }) => id)].join(", ");
  throw new GabbroError(
    "no_device",
    `${op}: there is no device "${device}". ${vulkan?.whyNone ?? `There are: ${present}`}`,
  );
}

/** The best first. The ranks of a group on one machine start at different ones among those of the best kind. */
function rankedVulkanDevices(): DeviceInfo[] {
  const rank = ({ kind, conformant }: DeviceInfo): number => {
    if (kind === "software") return 3;
    if (!conformant) return 2;
    return kind === "discrete" ? 0 : 1;
  };
  const ranked = vulkanDevices().toSorted((a, b) => rank(a) - rank(b) || b.memory - a.memory);
  const best = ranked.filter((each) => rank(each) === rank(ranked[0]));
  return ranked.map((each, i) => i < best.length ? best[(i + localRank) % best.length] : each);
}

/** Makes this process one of several on its machine, of which `sharers` may run on the same cores. */
export function shareMachine(rank: number, sharers: number): void {
  [localRank, bestDevice] = [rank, undefined];
  if (threadsWereSet) return;
  const all = checked("join", library().threads(0));
  checked("join", library().threads(Math.max(1, Math.floor(all / sharers))));
}

function automaticDevice(op: string): string {
  // Loading it first explains a permission that Deno lacks.
  library();
  const named = process.env.GABBRO_DEVICE;
  if (named && named !== "auto") return resolveDevice(`${op} (GABBRO_DEVICE)`, named);
  bestDevice ??= openBestGpu() ?? "cpu";
  return bestDevice;
}

function openBestGpu(): string | undefined {
  const gpus = unlessDriverFails(rankedVulkanDevices)?.filter((each) => each.kind !== "software" && each.conformant);
  for (const { id } of gpus ?? []) {
    // A device is opened when it is first asked about.
    const accounts = unlessDriverFails(() => deviceAccounts(deviceNumber(id)));
    if (accounts) return id;
  }
}

const driverFailures: readonly ErrorCode[] = ["no_device", "device_lost", "out_of_memory"];

function unlessDriverFails<Result>(call: () => Result): Result | undefined {
  try {
    return call();
  } catch (error) {
    if (!(error instanceof GabbroError && driverFailures.includes(error.code))) throw error;
  }
}

/** Where a model goes: the device given, else the default if one was set, else the best there is. */
export function resolveModelDevice(op: string, device: Device | undefined): string {
  return resolveDevice(op, device ?? (deviceWasSet ? modes.device : "auto"));
}

let hostMemory: number | undefined;

/** The bytes that a device has in all. */
export function capacityOf(id: string): number {
  if (id !== "cpu") return vulkanDevices()[deviceNumber(id) - 1].memory;
  hostMemory ??= describe("memory", false)[0].memory;
  return hostMemory;
}

/** The number by which the native library knows a device id. */
export function deviceNumber(id: string): number {
  return id === "cpu" ? 0 : Number(id.slice("vulkan:".length)) + 1;
}

/** The id of the device on which new tensors start. At first it is `"cpu"`. */
export function defaultDevice(): string {
  checkArguments("defaultDevice", arguments, 0);
  return modes.device;
}

/**
 * Sets the device on which new tensors and models start, and returns the previous one.
 *
 * @example
 * ```ts
 * const previous = gb.setDefaultDevice("auto");
 * console.log(gb.ones([2]).device);
 * gb.setDefaultDevice(previous);
 * ```
 */
export function setDefaultDevice(device: Device): string {
  checkArguments("setDefaultDevice", arguments, 1);
  const previous = modes.device;
  modes.device = resolveDevice("setDefaultDevice", device ?? "undefined");
  deviceWasSet = true;
  return previous;
}

/** The dtype that plain numbers become. At first it is `"f32"`. */
export function defaultDtype(): FloatDtype {
  checkArguments("defaultDtype", arguments, 0);
  return modes.dtype;
}

/** Sets the float dtype that plain numbers become, and returns the previous one. */
export function setDefaultDtype(dtype: FloatDtype): FloatDtype {
  checkArguments("setDefaultDtype", arguments, 1);
  const previous = modes.dtype;
  modes.dtype = checkChoice("setDefaultDtype", "the dtype", dtype, floatDtypes);
  return previous;
}

/**
 * Sets how many threads the CPU uses, for the whole process, and returns the previous number. It starts as
 * the physical cores that the process may use. Results do not depend on it.
 */
export function setThreads(count: number): number {
  checkArguments("setThreads", arguments, 1);
  const previous = checked("setThreads", library().threads(checkInteger("setThreads", "the count", count, 1, 1024)));
  threadsWereSet = true;
  return previous;
}

/**
 * What this program's tensors hold on a device, the default one unless named.
 *
 * @example
 * ```ts
 * using x = gb.zeros([1024]);
 * console.log(gb.memory(x.device).bytes);
 * ```
 */
export function memory(device?: Device): MemoryUse {
  checkArguments("memory", arguments, 1);
  const [tensors, bytes, peakBytes] = deviceAccounts(deviceNumber(resolveDevice("memory", device)));
  return { tensors, bytes, peakBytes };
}

/** Waits until a device, the default one unless named, has done its work, and throws what went wrong there. */
export function synchronize(device?: Device): void {
  checkArguments("synchronize", arguments, 1);
  checked("synchronize", library().synchronize(library().context, deviceNumber(resolveDevice("synchronize", device))));
}
