// Replaces each call of a function that the model defines with the function's body.

import type { Input } from "../../io/input.ts";
import type { AttributeProto, FunctionProto, GraphProto, NodeProto } from "./schema.ts";

/** Together they stop a function that calls itself, and calls that multiply. */
const deepestCalls = 64;
const mostNodes = 1_000_000;

export function inlineFunctions(file: Input, main: GraphProto, definitions: readonly FunctionProto[]): GraphProto {
  if (definitions.length === 0) return main;
  const functions = new Map(definitions.map((each) => [`${each.domain}:${each.name}:${each.overload}`, each]));
  let nodes = 0;

  function inGraph(graph: GraphProto, depth: number): GraphProto {
    return { ...graph, nodes: graph.nodes.flatMap((node) => inNode(node, depth)) };
  }

  function inNode(node: NodeProto, depth: number): NodeProto[] {
    if (depth > deepestCalls || ++nodes > mostNodes) throw file.damaged("its functions call each other without end");
    const called = functions.get(`${node.domain}:${node.type}:${node.overload}`);
    if (called) return body(called, node, `${node.type}#${nodes}/`).flatMap((each) => inNode(each, depth + 1));
    const attributes = node.attributes.map((each) => ({
      ...each,
      graph: each.graph && inGraph(each.graph, depth + 1),
    }));
    return [{ ...node, attributes }];
  }

  return inGraph(main, 0);
}

/** The function's nodes with the caller's values and attributes, and `prefix` before their own names. */
function body(called: FunctionProto, caller: NodeProto, prefix: string): NodeProto[] {
  const outside = new Map([
    ["", ""],
    ...called.inputs.map((name, i) => [name, caller.inputs[i] ?? ""] as const),
    ...called.outputs.map((name, i) => [name, caller.outputs[i] || prefix + name] as const),
  ]);
  const given = new Map([...called.defaults, ...caller.attributes].map((each) => [each.name, each]));
  const rename = (name: string) => outside.get(name) ?? prefix + name;
  const renamed = <Named extends { name: string }>(each: Named) => ({ ...each, name: rename(each.name) });

  function attribute(own: AttributeProto): AttributeProto[] {
    const { name, reference, graph } = own, passed = given.get(reference);
    if (reference) return passed ? [{ ...passed, name }] : [];
    if (!graph) return [own];
    const [inputs, outputs] = [graph.inputs.map(renamed), graph.outputs.map(renamed)];
    const initializers = graph.initializers.map(renamed);
    return [{ ...own, graph: { ...graph, inputs, outputs, initializers, nodes: graph.nodes.map(node) } }];
  }

  function node(own: NodeProto): NodeProto {
    const [inputs, outputs] = [own.inputs.map(rename), own.outputs.map(rename)];
    return { ...own, inputs, outputs, attributes: own.attributes.flatMap(attribute) };
  }

  return called.nodes.map(node);
}
