import { test } from "node:test";
import * as gb from "gabbro";
import { testDevices } from "./devices.ts";

/** A test for each device, run with that device as the default. */
export function deviceTest(name: string, fn: (device: string) => void | Promise<void>): void {
  for (const device of testDevices) {
    test(`${name}, on ${device}`, async () => {
      const previous = gb.setDefaultDevice(device);
      try {
        await fn(gb.defaultDevice());
      } finally {
        gb.setDefaultDevice(previous);
      }
    });
  }
}

/** The value of `fn`, then its gradient for each parameter. */
export function valueAndGradients(fn: () => gb.Tensor, ...parameters: gb.Tensor[]): gb.Tensor[] {
  const [value, loss] = gb.withGradTape(() => {
    const value = fn();
    return [value, value.sum()];
  });
  const gradients = gb.backward(loss);
  return [value, ...parameters.map((parameter) => gradients.get(parameter) as gb.Tensor)];
}
