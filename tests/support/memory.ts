import * as gb from "gabbro";
import { sweep } from "../../src/native/handles.ts";

/**
 * The memory in use, as a baseline for a later reading. What earlier tests dropped is freed first: a sweep between the
 * two readings would hide a leak, or fail a test that has none.
 */
export function settledMemory(device?: string): ReturnType<typeof gb.memory> {
  sweep();
  return gb.memory(device);
}
