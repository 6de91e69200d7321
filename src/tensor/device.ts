import { GabbroError } from "../native/error.ts";
import { deviceAccounts } from "../native/handles.ts";
import { library } from "../native/library.ts";
import { checked, nativeText } from "../native/status.ts";
import { checkChoice, checkInteger, invalidArgument, shown } from "./arguments.ts";
import { type FloatDtype, floatDtypes } from "./dtype.ts";

/**
 * `"cpu"`; `"vulkan:N"`; `"vulkan"` or `"gpu"` for the best Vulkan device, a software one if there is no other;
 * or `"auto"` for the best hardware GPU, else the CPU. Any string is accepted, so that it can come from a flag.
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
const defaults = { device: "cpu", deviceWasSet: false, dtype: "f32" as FloatDtype };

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
  return [...describe("devices", false), ...structuredClone(vulkanDevices())];
}

/** The id of the device that a name stands for; of the default device if there is no name. */
export function resolveDevice(op: string, device: Device | undefined): string {
  if (device === undefined) return defaults.device;
  if (device === "cpu") return device;
  if (typeof device !== "string" || !/^(auto|gpu|vulkan(:\d+)?)$/.test(device)) {
    throw invalidArgument(op, `unknown device ${shown(device)}; use "cpu", "vulkan", "vulkan:N", "gpu" or "auto"`);
  }
  const kinds = ["discrete", "integrated", "software"];
  const ranked = vulkanDevices().toSorted((a, b) =>
    kinds.indexOf(a.kind) - kinds.indexOf(b.kind) || b.memory - a.memory
  );
  if (device === "auto") return ranked.find(({ kind }) => kind !== "software")?.id ?? "cpu";
  const found = device.includes(":") ? ranked.find(({ id }) => id === device) : ranked[0];
  if (found) return found.id;
  const present = ["cpu", ...vulkanDevices().map(({ id }) => id)].join(", ");
  throw new GabbroError(
    "no_device",
    `${op}: there is no device "${device}". ${vulkan?.whyNone ?? `There are: ${present}`}`,
  );
}

/** Where a model goes: the device given, else the default if one was set, else the best there is. */
export function resolveModelDevice(op: string, device: Device | undefined): string {
  return resolveDevice(op, device ?? (defaults.deviceWasSet ? defaults.device : "auto"));
}

/** The number by which the native library knows a device id. */
export function deviceNumber(id: string): number {
  return id === "cpu" ? 0 : Number(id.slice("vulkan:".length)) + 1;
}

/** The id of the device on which new tensors start. At first it is `"cpu"`. */
export function defaultDevice(): string {
  return defaults.device;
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
  const previous = defaults.device;
  defaults.device = resolveDevice("setDefaultDevice", device ?? "undefined");
  defaults.deviceWasSet = true;
  return previous;
}

/** The dtype that plain numbers become. At first it is `"f32"`. */
export function defaultDtype(): FloatDtype {
  return defaults.dtype;
}

/** Sets the float dtype that plain numbers become, and returns the previous one. */
export function setDefaultDtype(dtype: FloatDtype): FloatDtype {
  const previous = defaults.dtype;
  defaults.dtype = checkChoice("setDefaultDtype", "the dtype", dtype, floatDtypes);
  return previous;
}

/** Runs `fn` with other defaults. Unlike `setDefaultDevice`, it is no choice of where models go. */
export function withDefaults<Result>(device: string, dtype: FloatDtype, fn: () => Result): Result {
  const before = { ...defaults };
  Object.assign(defaults, { device, dtype });
  try {
    return fn();
  } finally {
    Object.assign(defaults, before);
  }
}

/**
 * Sets how many threads the CPU uses, for the whole process, and returns the previous number. It starts as
 * the physical cores that the process may use. Results do not depend on it.
 */
export function setThreads(count: number): number {
  return checked("setThreads", library().threads(checkInteger("setThreads", "the count", count, 1, 1024)));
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
  const [tensors, bytes, peakBytes] = deviceAccounts(deviceNumber(resolveDevice("memory", device)));
  return { tensors, bytes, peakBytes };
}

/** Waits until a device, the default one unless named, has done its work, and throws what went wrong there. */
export function synchronize(device?: Device): void {
  checked("synchronize", library().synchronize(library().context, deviceNumber(resolveDevice("synchronize", device))));
}
