import { assert } from "@std/assert";
import * as gb from "gabbro";
import { sweep } from "../../src/native/handles.ts";
import { library } from "../../src/native/library.ts";
import { deviceNumber } from "../../src/tensor/device.ts";

/** Host allocations and pieces of device memory, once all that is unreachable or merely cached has gone. */
export function liveAllocations(device: string): number {
  const native = library();
  sweep();
  for (const each of new Set(["cpu", device])) native.trim(native.context, deviceNumber(each));
  return native.live_allocations();
}

/** Tables that grow once, and Vulkan's pipelines, which are kept up to a bound, are not leaks. */
export function assertNoLeak(device: string, fn: () => void): void {
  gb.ones([1], { device }).add(1).item();
  const before = liveAllocations(device), tensors = gb.memory(device).tensors;
  fn();
  const grown = liveAllocations(device) - before;
  assert(gb.memory(device).tensors <= tensors, "tensors leaked");
  if (device === "cpu") assert(grown <= 4, `${grown} native allocations leaked`);
}
