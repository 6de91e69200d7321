// A graph that ends at other values than the file's outputs, less all that those do not need.

import type { Input } from "../../io/input.ts";
import { invalidArgument, shown } from "../../tensor/arguments.ts";
import { elementTypes } from "./element_types.ts";
import type { GraphProto, NodeProto, ValueInfoProto } from "./schema.ts";

const suggestions = 3;

/** Its inputs, and all that its subgraphs read. */
function namesReadBy({ inputs, attributes }: NodeProto): string[] {
  const inner = attributes.flatMap(({ graph }) => graph ?? []);
  return [...inputs, ...inner.flatMap(({ nodes, outputs }) => [...nodes.flatMap(namesReadBy), ...outputs.map(nameOf)])];
}

const nameOf = ({ name }: { name: string }) => name;

function pairsIn(name: string): Set<string> {
  const text = ` ${name.slice(-200).toLowerCase()} `;
  return new Set(Array.from({ length: text.length - 1 }, (_, i) => text.slice(i, i + 2)));
}

/** The names that share the greatest part of their pairs of letters with the wrong one. */
function nearest(wrong: string, names: readonly string[]): string[] {
  const wanted = pairsIn(wrong);
  const ranked = names.map((name) => {
    const own = pairsIn(name);
    return { name, likeness: own.intersection(wanted).size / (own.size + wanted.size) };
  });
  return ranked.sort((a, b) => b.likeness - a.likeness).slice(0, suggestions).map(nameOf);
}

function unknownValue(file: Input, name: string, { nodes }: GraphProto, names: readonly string[]): Error {
  const node = nodes.find((node) => node.name === name), near = node?.outputs ?? nearest(name, names);
  const hint = `${node ? "that is a node, which makes" : "the nearest are"} ${
    near.map((each) => shown(each)).join(", ")
  }`;
  return invalidArgument(file.op, `the main graph of ${file.name} has no value ${shown(name)}; ${hint}`);
}

export function cutAt(file: Input, graph: GraphProto, wanted: readonly string[]): GraphProto {
  const makers = new Map(graph.nodes.flatMap((node) => node.outputs.filter(Boolean).map((name) => [name, node])));
  const names = new Set([...makers.keys(), ...[...graph.inputs, ...graph.initializers].map(nameOf)]);
  const infos = [...graph.values, ...graph.inputs, ...graph.outputs].filter(({ type }) => type?.tensor?.type);
  const declared = new Map(infos.map((info) => [info.name, info.type])), types = elementTypes(graph).byName;
  const outputs = wanted.map((name): ValueInfoProto => {
    if (!names.has(name)) throw unknownValue(file, name, graph, [...names]);
    return { name, type: declared.get(name) ?? { tensor: { type: types.get(name) ?? 0 } } };
  });
  const needed = new Set(wanted), live = new Set<NodeProto>();
  for (const name of needed) {
    const node = makers.get(name);
    if (!node || live.has(node)) continue;
    live.add(node);
    for (const read of namesReadBy(node)) needed.add(read);
  }
  const isNeeded = ({ name }: { name: string }) => needed.has(name);
  const [inputs, initializers] = [graph.inputs.filter(isNeeded), graph.initializers.filter(isNeeded)];
  return { ...graph, inputs, initializers, outputs, nodes: graph.nodes.filter((node) => live.has(node)) };
}
