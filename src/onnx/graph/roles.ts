// ONNX does not say which of its initializers were trained, so that is worked out from how they are used.

import { type Graph, usesOf } from "./graph.ts";

export type Role =
  /** It decides a shape, or how an operator works. */
  | "setting"
  /** The running mean or variance of one batch norm. */
  | "statistic"
  /** A statistic that an exporter has merged with an equal tensor, so that training must leave it alone. */
  | "shared statistic"
  | "parameter";

export function rolesIn({ inputs, steps }: Graph): (name: string) => Role {
  const varying = new Set(inputs);
  for (const { inputs, outputs, operator } of steps) {
    if (!operator.isFree && inputs.some((name) => name && varying.has(name))) {
      outputs.forEach((name) => varying.add(name));
    }
  }
  const settings = new Set<string>();
  for (const { inputs, outputs, operator } of steps.toReversed()) {
    const makesSetting = !operator.isFree && outputs.some((name) => settings.has(name));
    inputs.forEach((name, input) => {
      if (name && !varying.has(name) && (makesSetting || operator.settings?.includes(input))) settings.add(name);
    });
  }
  const uses = usesOf(steps);
  return (name) => {
    const own = uses.get(name) ?? [];
    if (settings.has(name)) return "setting";
    if (!own.some(({ step, input }) => step.operator.statistics?.includes(input))) return "parameter";
    return own.length === 1 ? "statistic" : "shared statistic";
  };
}
