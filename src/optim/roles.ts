import type { Tensor } from "../tensor/tensor.ts";

/** What a layer uses a weight for, where its shape does not tell. A kernel is `[..., in, out]`. */
export type Role = "kernel" | "vectors";

export const roles: WeakMap<Tensor, Role> = new WeakMap();

/** By the names that weights have in Gabbro's layers, as in Keras's. */
export function noteRole(name: string, weight: Tensor): void {
  if (/kernel$/i.test(name)) roles.set(weight, "kernel");
  else if (/(embeddings|bias)$/i.test(name)) roles.set(weight, "vectors");
}
