// Which operator a node names.

import type { NodeProto } from "../file/schema.ts";
import { inputCounts, microsoftOperators } from "../operators/microsoft/mod.ts";
import { operators } from "../operators/mod.ts";
import type { Operator } from "./operator.ts";

export function isStandard(domain: string): boolean {
  return domain === "" || domain === "ai.onnx";
}

/** The operator's name, after its domain unless that is the standard one. */
export function typeOf({ domain, type }: NodeProto): string {
  return isStandard(domain) ? type : `${domain}.${type}`;
}

export function operatorOf({ domain, type }: NodeProto): Operator | undefined {
  const table = isStandard(domain) ? operators : domain === "com.microsoft" ? microsoftOperators : {};
  return Object.hasOwn(table, type) ? table[type] : undefined;
}

/** The place of the first input that the node gives and its operator does not know, or -1. */
export function unknownInput({ domain, type, inputs }: NodeProto): number {
  return domain === "com.microsoft" ? inputs.findIndex((name, i) => name !== "" && i >= inputCounts[type]) : -1;
}

/** How a refusal names a node that has no operator. */
export function unsupportedOperator(node: NodeProto): string {
  if (node.domain !== "com.microsoft.nchwc") return `the operator ${typeOf(node)}`;
  return "the operators of com.microsoft.nchwc, which are laid out for one CPU (optimise without the layout " +
    "optimisation, at onnxruntime's level ORT_ENABLE_EXTENDED or below)";
}
